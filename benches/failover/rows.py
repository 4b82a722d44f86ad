"""One function for each target. Each yields the lines of a Markdown table.

takeover: from the signal to the standby's first STORED, for a client that tries every 5 ms. Each
signal is tried while idle, and under writes with one client that has stopped reading. The slowest
try must meet the target. The new primary must have every pair, and the last write from before the
signal.

commits: writes alone, with no standby. A store in the bucket and one in a directory share the etcd,
and take turns to go first.

lag: the standby's own kvsev_standby_lag_seconds and kvsev_standby_lag_epochs, read every 50 ms
under writes. Each third of the time gives its mean.

requests: each server reaches the bucket through a relay that counts. There are writes on a fixed
schedule, then reads, and then rest. The listings are the primary's audits, which go by the clock
and not by reads, so the reads begin once the last write's audit is over.
"""

import random
import signal
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import product
from statistics import fmean, median

from cluster import Server
from counting import KINDS
from memcached import Connection, ServerError
from rig import COMMITS, LAG, LAG_EPOCHS, PATIENCE, Rig, metrics, rate
from sandbox import Failure

WRITES_A_SECOND, WRITERS = 100, 20
# A primary lists the bucket 5 s after its last write. The reads must not be charged with that.
AFTERMATH = 7


def line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(*names: str) -> str:
    return line(*names) + "\n" + "|---" * len(names) + "|"


def spread(values: Sequence[float], form: str = ".2f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def judged(figure: str, is_met: bool) -> str:
    return figure if is_met else f"**{figure}**"


def store(connection: Connection, key: str, value: str) -> None:
    if (reply := connection.set(key, value)) != "STORED":
        raise Failure(f"a set was answered with {reply}")


def first_write(server: Server) -> None:
    deadline = time.monotonic() + PATIENCE
    while server.process.is_running() and time.monotonic() < deadline:
        with suppress(OSError, ServerError), closing(Connection(server.port)) as client:
            return store(client, "first", "x")
        time.sleep(0.005)
    raise Failure(f"{server.name} did not take over:\n{server.process.output()}")


def one_takeover(
    rig: Rig, old: Server, new: Server, number: signal.Signals, is_loaded: bool
) -> float:
    # No try should meet the seat's lease at the same point of its renewal as the last.
    pause = 1 + random.random()
    load = rig.load(old, reads=0, seconds=10) if is_loaded else None
    stalled = Connection(old.port)
    if is_loaded:
        store(stalled, "large", "x" * 1_000_000)
        stalled.socket.sendall(b"get large\r\n" * 50)
    time.sleep(pause)
    with closing(Connection(old.port)) as client:
        store(client, "last", str(pause))
    if new.role() != "standby" or (load and not load.is_running()):
        raise Failure("the roles changed, or the load ended, before the signal")

    began = time.monotonic()
    old.process.signal(number)
    first_write(new)
    seconds = time.monotonic() - began
    stalled.close()

    with closing(Connection(new.port)) as client:
        last = client.get("last")
    if not last or last.value != str(pause) or metrics(new)["kvsev_items"] < rig.pairs:
        raise Failure(f"{new.name} took over without all that was acknowledged")
    if load:
        load.kill()
    old.process.wait(PATIENCE)
    rig.start(old, "standby")
    return seconds


def takeover(rig: Rig, args: Namespace) -> Iterator[str]:
    yield heading("Takeover", "Seconds to the first acknowledged write", "Target")
    signals = [(signal.SIGKILL, 5), (signal.SIGTERM, 1)]
    with rig.pair("a", "b") as servers:
        for (number, target), is_loaded in product(signals, [False, True]):
            times = []
            for _ in range(args.rounds):
                old, new = servers
                times.append(one_takeover(rig, old, new, number, is_loaded))
                servers.reverse()
            what = f"{number.name}, {'under load' if is_loaded else 'idle'}"
            yield line(what, judged(spread(times), max(times) <= target), target)


def turn(rig: Rig, server: Server, seconds: float) -> tuple[float, float]:
    """Sets a second, and commits a second."""
    load = rig.load(server, reads=0, seconds=seconds)
    before, began = metrics(server)[COMMITS], time.monotonic()
    # The count ends before the load does.
    time.sleep(seconds * 0.9)
    commits = (metrics(server)[COMMITS] - before) / (time.monotonic() - began)
    return rate(load), commits


def commits(rig: Rig, args: Namespace) -> Iterator[str]:
    yield heading("A second", "S3", "A directory", "Ratio", "Target")
    local, remote = rig.local_server(), rig.cluster.server("a")
    with rig.alone(local), rig.alone(remote):
        rig.fill(local)
        turns: dict[Server, list[tuple[float, float]]] = {remote: [], local: []}
        for nth in range(args.rounds):
            for server in (local, remote) if nth % 2 else (remote, local):
                turns[server].append(turn(rig, server, args.turn_seconds))
    for column, what in enumerate(["acknowledged sets", "commits"]):
        ours, theirs = ([it[column] for it in each] for each in turns.values())
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        ratio = judged(spread(ratios), median(ratios) >= 0.5)
        yield line(what, spread(ours, ",.0f"), spread(theirs, ",.0f"), ratio, 0.5)


def lag(rig: Rig, args: Namespace) -> Iterator[str]:
    yield heading("A standby's lag", "Greatest", "First third", "Last third", "Target")
    with rig.pair("a", "b") as (primary, standby):
        load = rig.load(primary, reads=0, seconds=args.seconds)
        began = time.monotonic()
        thirds: list[list[dict[str, float]]] = [[], [], []]
        while (nth := int((time.monotonic() - began) / args.seconds * 3)) < 3:
            thirds[nth].append(metrics(standby))
            if LAG not in thirds[nth][-1]:
                raise Failure(f"the standby left its role:\n{standby.process.output()}")
            time.sleep(0.05)
        sets = rate(load)
    for unit, name in ("seconds", LAG), ("epochs", LAG_EPOCHS):
        first, middle, last = ([it[name] for it in third] for third in thirds)
        greatest, is_target = max(first + middle + last), name == LAG
        yield line(
            f"{unit}, at {sets:,.0f} sets a second",
            judged(f"{greatest:.2f}", greatest < 1 or not is_target),
            *[f"{fmean(third):.2f}" for third in (first, last)],
            "under 1, and level" if is_target else "",
        )


def write_on_schedule(server: Server, seconds: float) -> str:
    count, began = round(seconds * WRITES_A_SECOND), time.monotonic()

    def write(writer: int) -> None:
        with closing(Connection(server.port)) as client:
            for nth in range(writer, count, WRITERS):
                time.sleep(max(0, began + nth / WRITES_A_SECOND - time.monotonic()))
                store(client, f"paced:{nth:010}", "x" * 128)

    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(write, range(WRITERS)))
    return f"{count:,} writes"


def requests(rig: Rig, args: Namespace) -> Iterator[str]:
    yield heading("Requests to S3", "From", "Commits", *KINDS)
    roles = ["primary", "standby"]
    relays = [rig.counted(role) for role in roles]
    with rig.pair(*roles) as (primary, _):

        def phase(act: Callable[[], str]) -> Iterator[str]:
            for relay in relays:
                relay.take()
            before, began = metrics(primary)[COMMITS], time.monotonic()
            what = f"{act()} in {time.monotonic() - began:.0f} s"
            counts = [relay.take() for relay in relays]
            made = f"{metrics(primary)[COMMITS] - before:,.0f}"
            for role, count, commits in zip(roles, counts, [made, ""], strict=True):
                yield line(what, role, commits, *[f"{count[it]:,}" for it in KINDS])

        def read() -> str:
            with closing(Connection(primary.port)) as client:
                before = int(client.stats()["get_hits"])
                time.sleep(args.seconds)
                return f"{int(client.stats()['get_hits']) - before:,} reads"

        def rest() -> str:
            time.sleep(args.idle_seconds)
            return "nothing"

        yield from phase(partial(write_on_schedule, primary, args.seconds))
        load = rig.load(primary, reads=100, seconds=AFTERMATH + args.seconds + 1)
        time.sleep(AFTERMATH)
        yield from phase(read)
        rate(load)
        yield from phase(rest)


ROWS = {it.__name__: it for it in [takeover, commits, lag, requests]}
