"""Starts three etcd members, an S3 server, a primary and a standby on loopback,
and shows them surviving a kill and a rollback. It leaves nothing behind."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from cluster import STORE, Cluster, Server, require_programs
from memcached import Connection, ServerError
from rollback import Archive
from sandbox import Failure, Sandbox, wait_for

CHECKOUT = Path(__file__).resolve().parent.parent


def find_kvsev() -> Path:
    if shutil.which("cargo"):
        print("Building kvsev")
        build = ["cargo", "build", "--quiet", "--locked", "-p", "kvsev-cli"]
        if subprocess.run(build, cwd=CHECKOUT, check=False).returncode != 0:
            raise Failure("kvsev did not build.")
        return CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/kvsev"
    if installed := shutil.which("kvsev"):
        return Path(installed)
    raise Failure("Neither cargo nor kvsev is on PATH. Install Rust, or give --kvsev.")


def write(server: Server, key: str, value: str) -> None:
    def is_stored() -> bool:
        with suppress(ServerError), closing(Connection(server.port)) as connection:
            return connection.set(key, value) == "STORED"
        return False

    server.process.wait_until("to take a write", is_stored)
    print(f"  {server.name}: set {key} {value}")


def expect(server: Server, key: str, value: str) -> None:
    with closing(Connection(server.port)) as connection:
        item = connection.get(key)
    if item is None or item.value != value:
        raise Failure(f"{server.name} has {item} for {key}, and not {value}.")
    print(f"  {server.name}: get {key} -> {value}")


def start(server: Server, role: str) -> None:
    server.start("--standby")
    server.wait_as(role)
    print(f"  {server.name} starts, and is the {role}")


def show_kill(primary: Server, standby: Server) -> None:
    print("\nA kill")
    write(primary, "balance", "100")
    primary.process.kill()
    killed = time.monotonic()
    print(f"  {primary.name} gets SIGKILL")
    standby.wait_as("primary")
    print(f"  {standby.name} takes over after {time.monotonic() - killed:.1f} s")
    expect(standby, "balance", "100")
    start(primary, "standby")


def show_rollback(cluster: Cluster, primary: Server, standby: Server) -> None:
    print("\nA rollback")
    archive = Archive(cluster.s3.bucket, STORE)
    earlier = archive.capture()
    write(primary, "balance", "0")

    standby.process.kill()
    primary.process.signal(signal.SIGSTOP)
    print(f"  {standby.name} gets SIGKILL, and {primary.name} is paused")
    archive.restore(earlier)
    print("  the bucket goes back to when the balance was 100")
    standby.start("--standby")
    status, lines = standby.process.wait(), standby.process.output().splitlines()
    refusal = next((line for line in lines if "rollback: " in line), None)
    if status == 0 or refusal is None or archive.names() != earlier.keys():
        raise Failure("The start was not refused cleanly:\n" + "\n".join(lines))
    print(f"  {standby.name} refuses to start: {refusal[refusal.index('rollback') :]}")

    snapshots = archive.snapshots()
    primary.process.signal(signal.SIGCONT)
    print(f"  {primary.name} goes on")
    # An idle primary looks at the bucket only once a minute.
    write(primary, "motd", "hello")
    wait_for("the bucket to be healed", lambda: archive.snapshots() - snapshots)
    print(f"  {primary.name} notices, and heals the bucket from its memory")
    primary.process.kill()
    print(f"  {primary.name} gets SIGKILL, so only the bucket has the data")
    start(standby, "primary")
    expect(standby, "balance", "0")
    start(primary, "standby")


def stay(cluster: Cluster, servers: list[Server]) -> None:
    print(f"\nThe logs are in {cluster.sandbox.logs}. Only the primary takes clients.")
    for server in servers:
        print(
            f"  {server.name}: {server.role()}, process {server.process.pid()},"
            f" memcached at 127.0.0.1:{server.port},"
            f" http://127.0.0.1:{server.metrics}/health"
        )
    another = cluster.command("another", "serve")
    settings = [f"{name}={value}" for name, value in another.env.items()]
    print("To start another, which is yours to stop:")
    print(f"  {shlex.join([*settings, *another.command, '--standby', '-p', '-1'])}")
    print("Ctrl-C ends the rest, and removes the data.")
    with suppress(KeyboardInterrupt):
        signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(prog="deploy/demo", description=__doc__)
    parser.add_argument("--kvsev", type=Path, help="use this program, and build none")
    parser.add_argument("--stay", action="store_true", help="then run until Ctrl-C")
    args = parser.parse_args()
    require_programs()
    kvsev = args.kvsev or find_kvsev()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Sandbox() as sandbox:
        print("Starting three etcd members and SeaweedFS, which takes about 20 s")
        cluster = Cluster(sandbox, kvsev)
        a, b = cluster.server("a"), cluster.server("b")
        start(a, "primary")
        start(b, "standby")
        show_kill(a, b)
        show_rollback(cluster, b, a)
        print("\nNo acknowledged write was lost, and no old value was served.")
        if args.stay:
            stay(cluster, [a, b])


if __name__ == "__main__":
    try:
        main()
    except (Failure, ServerError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
