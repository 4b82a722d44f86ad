"""The faults in which the bucket goes back to an earlier moment.

A rollback hides the newer objects and puts back the deleted ones: under both servers, under the
standby alone, or with both dead. A server that has the data must heal the bucket, so that a fresh
start reads it. Otherwise the rollback must be refused by name, until the objects are put back.
"""

import time
from contextlib import contextmanager

from cluster import fetch
from sandbox import Failure

REFUSAL = "rollback: the witness is at epoch"


def earlier_moment(scene, dice):
    moment = scene.archive.capture()
    time.sleep(dice.uniform(0, 1))
    scene.wait_for_write(scene.servers)
    return moment


def roll_back(scene, moment):
    hidden, put_back = scene.archive.restore(moment)
    scene.note(f"{hidden} objects hidden, and {put_back} put back")
    if not hidden:
        raise Failure("the rollback hid nothing")
    scene.counts["objects hidden"] += hidden
    scene.counts["deleted objects put back"] += put_back


def wait_until_healed(scene, moment):
    """Until a process with no memory can rebuild the witness's head from the bucket."""

    def is_healed():
        if scene.archive.snapshots() <= moment.keys():
            return time.sleep(0.25)
        fresh = scene.fresh
        fresh.start("--standby")
        scene.wait_for(
            "a fresh start", lambda: fresh.has_begun() or not fresh.process.is_running()
        )
        fresh.process.kill()
        return fresh.has_begun()

    scene.wait_for("the bucket to be healed", is_healed)
    scene.counts["rollbacks healed from memory"] += 1


@contextmanager
def under_both(scene, dice):
    moment = earlier_moment(scene, dice)
    # The second time hides the snapshot that healed the first, and puts back what that replaced.
    for _ in range(2):
        roll_back(scene, moment)
        wait_until_healed(scene, moment)
    yield


@contextmanager
def under_the_standby(scene, dice):
    """Whether the standby can go on depends on whether it had read the last record."""
    primary, standby = scene.roles["primary"], scene.roles["standby"]
    moment = earlier_moment(scene, dice)
    scene.archive.capture()
    primary.process.kill()
    latest = scene.archive.capture()
    time.sleep(dice.choice([0, 1]))
    roll_back(scene, moment)

    def verdict():
        health = fetch(standby.metrics, "/health")
        return (health.strip() == "ok" or REFUSAL in health) and health

    if REFUSAL in scene.wait_for("the standby to go on or refuse", verdict):
        scene.counts["rollbacks refused by name"] += 1
        scene.archive.add(latest)
    else:
        wait_until_healed(scene, moment)
        scene.counts["rollbacks healed from a standby's memory"] += 1
    yield
    scene.restart("primary")


@contextmanager
def under_neither(scene, dice):
    moment = earlier_moment(scene, dice)
    for server in scene.servers:
        server.process.kill()
    # For their last requests to land.
    time.sleep(0.5)
    latest = scene.archive.capture()
    roll_back(scene, moment)
    for server, flags in zip(scene.servers, [[], ["--standby"]], strict=True):
        server.start(*flags)
        if server.process.wait(30) == 0 or REFUSAL not in server.process.output():
            raise Failure(f"{server.name} did not refuse the rollback by name")
    if changed := scene.archive.names() ^ moment.keys():
        raise Failure(f"a refused start changed the bucket: {changed}")
    scene.counts["rollbacks refused by name"] += 1
    scene.archive.add(latest)
    yield
    for role in scene.roles:
        scene.restart(role)
