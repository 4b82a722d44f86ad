"""Drives clients through seeded faults, and checks their history.

A cluster is a primary and a standby, with three etcd members and SeaweedFS, all on loopback. The
run needs `etcd`, `weed`, Go, a C compiler and Python 3.11.

    tests/faults/run                                      # each kind of fault once, as in CI
    tests/faults/run --faults 500 --clusters 4 --seed 2   # the long run
    tests/faults/run --control                            # a build without the fence must be caught

Porcupine must find the clients' whole history linearizable, and a checker that runs out of time
fails the run. scene.py says what else must hold. There must also have been enough takeovers,
overlaps, answers, refusals and unknown outcomes for the run to mean something, and it prints each
count.

The seed fixes the faults, their order and their lengths, but not how the processes interleave. The
logs, the faults' times and the histories stay in target/faults.

The control is a build with kvsev-cli's feature `danger-unfenced`, in which a server that has made
one swap believes its own last head, and ignores who wins the election. Porcupine must accept its
history while nothing fails, and reject it after one freeze of the primary.
"""

import argparse
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import plan
from cluster import require_programs
from faults import KINDS
from network import spawn
from sandbox import Failure, Sandbox
from scene import Scene

ACCEPTED, REJECTED = 0, 1


def check(args, scene):
    with scene.history.path.open() as history:
        return subprocess.run(
            [args.tools / "checker"], stdin=history, check=False
        ).returncode


def open_scene(args, sandbox):
    seed = f"{args.seed} {sandbox.logs.name}"
    return Scene(sandbox, args.kvsev, args.tools / "still_clock.so", seed)


def control(args):
    """One freeze must be enough to catch a build that has no fence."""
    kind = next(it for it in KINDS if it.name == "freeze the primary and its clock")
    with Sandbox(args.logs) as sandbox:
        scene = open_scene(args, sandbox)
        time.sleep(2)
        scene.clients.stop()
        if check(args, scene) != ACCEPTED:
            raise Failure("The control went wrong before its fault.")
        scene.start_clients()
        print(f"Now: {kind.name}.")
        scene.play([plan.Fault(kind, 0, 0, random.Random(args.seed), deposes=True)])
        time.sleep(1)
        scene.stop()
    if check(args, scene) != REJECTED:
        raise Failure("The checker did not reject a build without the fence.")
    print("The control is rejected, as it must be.")


def run_cluster(args, sandbox, rounds, scenes, problems):
    try:
        scene = open_scene(args, sandbox)
        scenes.append(scene)
        try:
            scene.run(rounds)
        finally:
            scene.stop()
        scene.read_all_from_cold()
    except Exception as error:  # noqa: BLE001
        problem = error if isinstance(error, Failure) else traceback.format_exc()
        problems.append(f"{sandbox.logs}: {problem}")
        print(problems[-1])


def shortfalls(faults, counts, total):
    """What there was too little of for the run to mean anything."""
    decks = total // len(KINDS)
    least = {kind.name: decks for kind in KINDS} | {
        "takeovers": 3 * decks,
        "faults that overlapped": 2 * decks,
        "late requests to a deposed primary": 4 * decks,
        "freezes that its uptime missed": max(1, decks // 4),
        "rollbacks healed from memory": 2 * decks,
        "rollbacks healed from a standby's memory": decks // 4,
        "rollbacks refused by name": decks,
        "deleted objects put back": decks,
        "reads answered": 10 * total,
        "writes answered": 10 * total,
        "writes refused": decks,
        "writes unknown": decks,
    }
    found = faults + counts
    return [
        f"too few: {name}: {found[name]}, and not {number}"
        for name, number in least.items()
        if found[name] < number
    ]


def report(scenes, faults, counts):
    print(f"\n{faults.total():7} faults")
    for kind in KINDS:
        print(f"{faults[kind.name]:7}   {kind.name}")
    for name, number in sorted(counts.items()):
        print(f"{number:7} {name}")
    print("\n median longest, in seconds")
    for what in sorted({what for scene in scenes for what in scene.waits}):
        waits = [wait for scene in scenes for wait in scene.waits.get(what, [])]
        print(f"{statistics.median(waits):7.1f} {max(waits):7.1f} {what}")
    print()


def run(args):
    rounds = plan.rounds(args.seed, args.faults)
    scenes, problems, threads = [], [], []
    with ExitStack() as stack:
        for number in range(args.clusters):
            sandbox = stack.enter_context(Sandbox(args.logs / f"cluster{number}"))
            share = rounds[number :: args.clusters]
            threads.append(spawn(run_cluster, args, sandbox, share, scenes, problems))
        for thread in threads:
            thread.join()
    faults = sum((scene.faults for scene in scenes), Counter())
    counts = sum((it.counts + it.history.outcomes for it in scenes), Counter())
    report(scenes, faults, counts)
    for scene in scenes:
        if check(args, scene) != ACCEPTED:
            problems.append(f"{scene.history.path} was not accepted")
    if problems := problems or shortfalls(faults, counts, args.faults):
        raise Failure("\n".join(problems))


def main():
    parser = argparse.ArgumentParser(
        prog="tests/faults/run",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--faults", type=int, default=len(KINDS), help="default: one of each kind"
    )
    parser.add_argument(
        "--clusters", type=int, default=2, help="how many share the faults"
    )
    parser.add_argument(
        "--control",
        action="store_true",
        help="expect a build without the fence to be caught",
    )
    parser.add_argument("--kvsev", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.faults < len(KINDS) or args.clusters < 1:
        parser.error(f"it takes at least {len(KINDS)} faults and one cluster")
    require_programs()
    args.logs = args.tools / ("control" if args.control else f"seed-{args.seed}")
    shutil.rmtree(args.logs, ignore_errors=True)
    print(f"The logs and histories go to {args.logs}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    (control if args.control else run)(args)
    print(f"Passed in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"FAILED\n{failure}")
    except KeyboardInterrupt:
        sys.exit(130)
