"""The kinds of fault. Each is a context manager that takes the scene and some dice.

A kill or a freeze hits either server, etcd's leader, or S3, which is SeaweedFS's gateway, filer and
volume server but not its master. A handover is SIGTERM to the primary, or a second start without
--standby. A partition cuts either server from S3, from its clients, or from one etcd member or all;
or two members from each other; or etcd's leader from its peers. A round has up to three faults at
once.
"""

import signal
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import rollbacks
from cluster import MEMBERS
from network import MANNERS
from sandbox import Failure


@dataclass
class Kind:
    name: str
    inflict: Callable
    # No two faults at once have the same one, and "all" goes with no other.
    victim: str | None = None
    # If it lasts and nothing else is wrong, the standby must take over.
    deposes: bool = False


@contextmanager
def kill(victim, scene, _dice):
    process = scene.process(victim)
    process.kill()
    yield
    scene.restart(victim)


@contextmanager
def terminate(scene, _dice):
    process = scene.process("primary")
    process.signal(signal.SIGTERM)
    yield
    # Another fault may have kept it from confirming its last head, which is status 2.
    if (status := process.wait(30)) not in ([0] if scene.is_alone else [0, 2]):
        raise Failure(f"the primary ended with {status} after SIGTERM")
    scene.restart("primary")


@contextmanager
def freeze(victim, scene, _dice):
    process = scene.process(victim)
    process.signal(signal.SIGSTOP)
    yield
    process.signal(signal.SIGCONT)


@contextmanager
def freeze_server(role, stops_clock, scene, _dice):
    server = scene.roles[role]
    watch = scene.watch if role == "primary" else None
    with scene.clocks[server.name].frozen(server.process, stops_clock, watch):
        yield


@contextmanager
def usurp(scene, _dice):
    """A start without --standby takes the store from a primary that is alive and well."""
    scene.roles["standby"].start()
    scene.wait_for_write([scene.roles["standby"]])
    yield


@contextmanager
def partition(sides, scene, dice):
    ones, others = sides(scene, dice)
    manner = dice.choice(MANNERS)
    scene.note(f"{manner} between {ones} and {others}")
    with scene.network.partition(ones, others, manner):
        yield


def between(role, others):
    return partial(partition, lambda scene, _: ([scene.roles[role].name], others))


def either_and_one_of(others):
    def sides(scene, dice):
        role = dice.choice(["primary", "primary", "standby"])
        return [scene.roles[role].name], [dice.choice(others)]

    return partial(partition, sides)


def two_members(_scene, dice):
    one, other = dice.sample(MEMBERS, 2)
    return [one], [other]


def leader_and_peers(scene, _dice):
    return [scene.leader], [name for name in MEMBERS if name != scene.leader]


KINDS = [
    Kind("kill the primary", partial(kill, "primary"), "primary", deposes=True),
    Kind("kill the standby", partial(kill, "standby"), "standby"),
    Kind("kill etcd's leader", partial(kill, "leader"), "leader"),
    Kind("kill S3", partial(kill, "s3"), "s3"),
    Kind("stop the primary with SIGTERM", terminate, "primary", deposes=True),
    Kind("start a second primary", usurp, "all"),
    Kind(
        "freeze the primary",
        partial(freeze_server, "primary", False),
        "primary",
        deposes=True,
    ),
    Kind(
        "freeze the primary and its clock",
        partial(freeze_server, "primary", True),
        "primary",
        deposes=True,
    ),
    Kind("freeze the standby", partial(freeze_server, "standby", False), "standby"),
    Kind(
        "freeze the standby and its clock",
        partial(freeze_server, "standby", True),
        "standby",
    ),
    Kind("freeze etcd's leader", partial(freeze, "leader"), "leader"),
    Kind("freeze S3", partial(freeze, "s3"), "s3"),
    Kind("part the primary from etcd", between("primary", MEMBERS), deposes=True),
    Kind("part the primary from S3", between("primary", ["s3"]), deposes=True),
    Kind("part a server from its clients", either_and_one_of(["clients"])),
    Kind("part the standby from etcd", between("standby", MEMBERS)),
    Kind("part the standby from S3", between("standby", ["s3"])),
    Kind("part a server from one member", either_and_one_of(MEMBERS)),
    Kind("part two members", partial(partition, two_members)),
    Kind("part etcd's leader from its peers", partial(partition, leader_and_peers)),
    Kind("roll the bucket back", rollbacks.under_both, "all"),
    Kind("roll it back with the primary dead", rollbacks.under_the_standby, "all"),
    Kind("roll it back with both dead", rollbacks.under_neither, "all"),
]
