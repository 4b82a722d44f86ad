"""Soaks a durable `kvsev serve` on KVM. client.py and census.py say what it demands."""

from __future__ import annotations

import argparse
import asyncio
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import census
from client import PATIENCE, Client
from model import Failure

CLIENTS = 8
SAMPLES = 360
FEWEST_SNAPSHOTS = 4


class Program:
    def __init__(self, command: list[str], log: Path) -> None:
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file)
        self.log = log

    def wait_for(self, pattern: str) -> str:
        deadline = time.monotonic() + PATIENCE
        while True:
            is_over = self.process.poll() is not None or time.monotonic() > deadline
            if found := re.search(pattern, self.log.read_text()):
                return found[1]
            if is_over:
                raise Failure(f"no {pattern!r} in:\n{self.log.read_text()}")
            time.sleep(0.1)

    def port(self) -> int:
        return int(self.wait_for(r"listening on .*:(\d+)\n"))


@contextmanager
def running(command: list[str], log: Path) -> Iterator[Program]:
    program = Program(command, log)
    try:
        yield program
    finally:
        program.process.kill()
        program.process.wait()
        print(*re.findall(r".*(?:WARN|ERROR).*\n", log.read_text()), sep="", end="")


def start_witness(folder: Path, stack: ExitStack) -> str:
    """Starts one etcd member, and returns a store's address in it."""
    with socket.socket() as one, socket.socket() as other:
        for each in one, other:
            each.bind(("127.0.0.1", 0))
        clients, peers = (f"127.0.0.1:{it.getsockname()[1]}" for it in (one, other))
    command = [
        "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls=http://{clients}",
        f"--advertise-client-urls=http://{clients}",
        f"--listen-peer-urls=http://{peers}",
        f"--initial-advertise-peer-urls=http://{peers}",
        f"--initial-cluster=default=http://{peers}",
        "--auto-compaction-mode=revision",
        "--auto-compaction-retention=10000",
    ]
    etcd = stack.enter_context(running(command, folder / "etcd.log"))
    etcd.wait_for(r"(ready to serve client requests)")
    return f"etcd://{clients}/soak"


async def watch(pids: list[int], data: Path, seconds: float) -> list[str]:
    """Prints what the processes held, and returns what was wrong with it."""
    samples, snapshots = [], set()
    for _ in range(SAMPLES):
        await asyncio.sleep(seconds / SAMPLES)
        samples.append(census.sample(pids, data))
        snapshots |= set(data.glob("snapshot-*[0-9]"))
    print(f"{'':12}{'median in each quarter':>36}{'highest':>9}")
    for name in census.SLACK:
        row = *census.quarters(samples, name), max(each[name] for each in samples)
        print(f"{name:12}" + "".join(f"{value:9}" for value in row))
    print(f"{len(snapshots)} snapshots")
    if seconds < 60:
        print("NOT JUDGED: growth, since the run was under a minute.")
        return []
    faults = [f"{name} grew" for name in census.SLACK if census.grows(samples, name)]
    if len(snapshots) < FEWEST_SNAPSHOTS:
        faults.append("too few snapshots: raise --minutes or --rate")
    return faults


async def soak(args: argparse.Namespace, folder: Path, stack: ExitStack) -> None:
    data, key, pids = folder / "data", folder / "owner.key", []
    with running([args.kvsev, "keygen", str(key)], folder / "keygen.log") as keygen:
        keygen.wait_for(r"([0-9a-f]{64})\n")
    store = ["--require", "kvm", f"--data-dir={data}", f"--owner-key={key}"]
    if args.daemon:
        address = f"unix:{folder}/host.sock"
        host = [args.kvsev, "host", "--platform", "kvm", "--listen", address]
        daemon = stack.enter_context(running(host, folder / "host.log"))
        daemon.wait_for(r"(keeper) ")
        pids.append(daemon.process.pid)
        store += ["--host", address]
    if args.witness:
        store += ["--witness", start_witness(folder, stack)]
    with running([args.kvsev, "init", *store], folder / "init.log") as init:
        first = ["--expect-head", init.wait_for(r"([0-9a-f]{224})\n")]
    # Without -r, only root could count what the server holds.
    serve = [args.kvsev, "serve", "-l127.0.0.1", "-p", "-1", "-r", "-m1024", *store]
    server = stack.enter_context(running(serve + first, folder / "first.log"))
    pids.append(server.process.pid)
    print(f"process {server.process.pid} serves port {server.port()}", flush=True)

    counts: Counter[str] = Counter()
    clients = [Client(number, args.seed, counts) for number in range(CLIENTS)]
    for client in clients:
        await client.connect(server.port())
        await client.fill()
    seconds = 60 * args.minutes
    end, rate = time.monotonic() + seconds, args.rate / CLIENTS
    load = asyncio.gather(*(client.run(end, rate) for client in clients))
    faults, _ = await asyncio.gather(watch(pids, data, seconds), load)

    if args.daemon:
        server.process.kill()
    else:
        server.process.terminate()
        serve += ["--expect-head", server.wait_for(r"--expect-head (\S+)\n")]
    server.process.wait()
    server = stack.enter_context(running(serve, folder / "second.log"))
    for client in clients:
        client.writer.close()
        await client.connect(server.port())
        await client.check_everything()
    counts["epochs"] = int(server.wait_for(r"in epoch (\d+)"))
    print(*(f"{count} {name}" for name, count in sorted(counts.items())), sep="\n")
    if faults:
        raise Failure("; ".join(faults))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvsev", required=True, help="the command to soak")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=500, help="commands a second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--daemon", action="store_true", help="with `kvsev host`, as root"
    )
    parser.add_argument("--witness", action="store_true", help="with one etcd member")
    args = parser.parse_args()
    try:
        with TemporaryDirectory() as folder, ExitStack() as stack:
            asyncio.run(soak(args, Path(folder), stack))
    except (Failure, EOFError, OSError) as failure:
        sys.exit(f"FAILED: {type(failure).__name__}: {failure}")
    print("Every reply was right, before and after a restart, and nothing grew.")


if __name__ == "__main__":
    main()
