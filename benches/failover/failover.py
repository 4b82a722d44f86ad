"""Measures a primary and a standby on real etcd and SeaweedFS.

It starts three etcd members, SeaweedFS and both servers on loopback, so `etcd` and `weed` must be
on the PATH. Nothing has TLS. Values have 128 bytes, and each server has default settings but for
-m. The load is `kvsev bench` at 256 connections, on up to 100,000 of the pairs. A figure is a
median, with the least and the greatest. rows.py has each row's method.

SeaweedFS answers from the same machine and does not sync each object, while a directory syncs each
commit. A cloud's object store adds its own latency to every commit.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from memcached import ServerError
from rig import Rig
from rows import ROWS
from sandbox import Failure, Sandbox


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "benches/run failover",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", help=f"any of {', '.join(ROWS)}; all by default")
    add("--kvsev", type=Path, required=True, help="a program in place of a new build")
    add("--disk", type=Path, default=Path("/var/tmp"), help="where all data lies")
    add("--logs", type=Path, help="keep the programs' logs in this directory")
    sizes = [
        ("--pairs", int, 1_000_000, "in each store"),
        ("--rounds", int, 5, "tries of each takeover, and rounds of commits"),
        ("--turn-seconds", float, 10, "a server's turn in a round of commits"),
        (
            "--seconds",
            float,
            60,
            "of the lag, the counted writes and the counted reads",
        ),
        ("--idle-seconds", float, 120, "of the counted rest"),
    ]
    for flag, kind, default, meaning in sizes:
        add(flag, type=kind, default=default, help=f"{meaning} [{default}]")
    args = parser.parse_intermixed_args()
    for flag, *_ in sizes:
        if not 1 <= getattr(args, flag[2:].replace("-", "_")) < math.inf:
            parser.error(f"{flag} must be at least 1")
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    return args


def main() -> None:
    args = arguments()
    tempfile.tempdir = str(args.disk.resolve())
    with Sandbox(args.logs) as sandbox:
        rig = Rig(sandbox, args.kvsev, args.pairs)
        print(f"{args.pairs:,} pairs. A figure in **bold** misses its target.")
        for name, row in ROWS.items():
            if name in args.rows or not args.rows:
                print()
                for line in row(rig, args):
                    print(line, flush=True)


if __name__ == "__main__":
    try:
        main()
    except (Failure, ServerError, OSError) as error:
        sys.exit(f"failover: {error}")
