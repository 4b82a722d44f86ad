"""A filled store in a bucket, its servers, and the load on them."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import Cluster, Server, fetch
from counting import Relay
from sandbox import Failure, Process, Sandbox, wait_for

CONNECTIONS = 256
# `kvsev bench` stores its keys again before each run, which must not take long.
MOST_HOT_PAIRS = 100_000
PATIENCE = 600
COMMITS, WRITES = "kvsev_renewals_total", "kvsev_batch_size_sum"
LAG, LAG_EPOCHS = "kvsev_standby_lag_seconds", "kvsev_standby_lag_epochs"


def metrics(server: Server) -> dict[str, float]:
    lines = fetch(server.metrics, "/metrics").splitlines()
    pairs = (line.rpartition(" ") for line in lines if line.startswith("kvsev_"))
    return {name: float(value) for name, _, value in pairs}


def finish(process: Process) -> None:
    if process.wait(PATIENCE) != 0:
        raise Failure(f"{process.log.stem} failed:\n{process.output()[-2000:]}")


def stop(server: Server) -> None:
    server.process.signal(signal.SIGTERM)
    finish(server.process)


def rate(load: Process) -> float:
    """Waits for a load's end, and gives the requests that were answered in a second."""
    finish(load)
    output = load.output()
    return float(json.loads(output[output.index("{") :])["runs"][0]["per_second"])


class Rig:
    def __init__(self, sandbox: Sandbox, kvsev: Path, pairs: int) -> None:
        self.sandbox, self.pairs = sandbox, pairs
        self.relays: dict[str, Relay] = {}
        self.cluster = Cluster(sandbox, kvsev, self.route)
        with self.alone(self.cluster.server("filler")) as server:
            self.fill(server)

    def route(self, source: str, target: str, port: int) -> int:
        is_counted = target == "s3" and source in self.relays
        return self.relays[source].server_port if is_counted else port

    def counted(self, name: str) -> Relay:
        """Servers of this name will reach the bucket through a relay."""
        self.relays[name] = Relay(self.cluster.s3.bucket.port)
        return self.relays[name]

    def kvsev(self, name: str, *arguments: str) -> Process:
        return self.sandbox.process(name, [str(self.cluster.kvsev), *arguments])

    def local_server(self) -> Server:
        """That of a new store in a directory, with the same etcd."""
        members = ",".join(f"127.0.0.1:{it}" for it in self.cluster.etcd.ports.values())
        key = str(self.sandbox.folder / "local.key")
        store = [
            f"--data-dir={self.sandbox.folder / 'local'}",
            f"--owner-key={key}",
            f"--witness=etcd://{members}/local",
        ]
        for step in ["keygen", key], ["init", *store]:
            process = self.kvsev(step[0], *step)
            process.start()
            finish(process)
        process = self.kvsev("local", "serve", *store)
        return Server(process, self.sandbox.port(), self.sandbox.port())

    def start(self, server: Server, role: str) -> None:
        """A standby has caught up when this returns."""
        is_standby = role == "standby"
        server.start(f"-m{256 + self.pairs // 500}", *["--standby"] * is_standby)

        def is_ready() -> bool:
            if not server.process.is_running():
                raise Failure(f"{server.name} ended:\n{server.process.output()}")
            is_level = not is_standby or metrics(server).get(LAG_EPOCHS) == 0
            return is_level and server.role() == role

        wait_for(f"{server.name} to be {role}", is_ready, PATIENCE)

    @contextmanager
    def alone(self, server: Server) -> Iterator[Server]:
        self.start(server, "primary")
        yield server
        stop(server)

    @contextmanager
    def pair(self, *names: str) -> Iterator[list[Server]]:
        """The primary, and then the standby. Whoever changes their roles reverses the list."""
        servers = [self.cluster.server(name) for name in names]
        for server, role in zip(servers, ["primary", "standby"], strict=True):
            self.start(server, role)
        yield servers
        for server in reversed(servers):
            stop(server)

    def bench(self, server: Server, pairs: int, reads: int, seconds: float) -> Process:
        load = self.kvsev("load", "bench", f"--memcached=127.0.0.1:{server.port}")
        load.start(
            *[f"--pairs={pairs}", f"--reads={reads}", f"--seconds={seconds}"],
            *[f"--connections={CONNECTIONS}", "--json"],
        )
        return load

    def fill(self, server: Server) -> None:
        finish(self.bench(server, self.pairs, reads=100, seconds=0.1))

    def load(self, server: Server, reads: int, seconds: float) -> Process:
        """Returns when `kvsev bench` has stored its keys and warmed up, with `seconds` to go."""
        hot, before = min(self.pairs, MOST_HOT_PAIRS), metrics(server)[WRITES]
        load = self.bench(server, hot, reads, seconds)

        def has_stored() -> bool:
            if not load.is_running():
                finish(load)
            return metrics(server)[WRITES] >= before + hot

        wait_for("the load to store its keys", has_stored, PATIENCE)
        time.sleep(seconds / 10)
        return load
