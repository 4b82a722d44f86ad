"""Three etcd members, an S3 server and kvsev servers, all on loopback in a sandbox.

with Sandbox() as sandbox:
    cluster = Cluster(sandbox, Path("target/debug/kvsev"))
    server = cluster.server("a")
    server.start()
    server.wait_as("primary")
"""

import http.client
import json
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from s3 import REGION, Bucket, S3Error
from sandbox import Failure, Process, Sandbox, wait_for

STORE = "store"
MEMBERS = ["etcd0", "etcd1", "etcd2"]
PACKAGES = {
    "etcd": "`apt install etcd-server`, or etcd from conda-forge",
    "weed": "SeaweedFS: `micromamba create -p DIR -c conda-forge seaweedfs`, and put DIR/bin on PATH",
}

# Given who connects, to whom, and the latter's port, it gives the port to connect to.
# All members dial one address for each peer, so who connects is then just "etcd".
Route = Callable[[str, str, int], int]


def directly(_source: str, _target: str, port: int) -> int:
    return port


def require_programs() -> None:
    missing = [
        f"{program} is not on PATH. Install {package}."
        for program, package in PACKAGES.items()
        if not shutil.which(program)
    ]
    if missing:
        raise Failure("\n".join(missing))


def fetch(port: int, path: str, body: str | None = None) -> str:
    """The body of the answer, whatever its status."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3)
    try:
        connection.request("GET" if body is None else "POST", path, body)
        return connection.getresponse().read().decode()
    except http.client.HTTPException as error:
        raise ConnectionError(repr(error)) from error
    finally:
        connection.close()


class Etcd:
    def __init__(self, sandbox: Sandbox, route: Route = directly) -> None:
        self.ports = {name: sandbox.port() for name in MEMBERS}
        peer_ports = {name: sandbox.port() for name in MEMBERS}
        peers = {
            name: f"http://127.0.0.1:{route('etcd', name, port)}"
            for name, port in peer_ports.items()
        }
        everyone = ",".join(f"{name}={url}" for name, url in peers.items())
        self.members: dict[str, Process] = {}
        for name in MEMBERS:
            clients = f"http://127.0.0.1:{self.ports[name]}"
            command = [
                "etcd",
                f"--name={name}",
                f"--data-dir={sandbox.folder / name}",
                f"--listen-client-urls={clients}",
                f"--advertise-client-urls={clients}",
                f"--listen-peer-urls=http://127.0.0.1:{peer_ports[name]}",
                f"--initial-advertise-peer-urls={peers[name]}",
                f"--initial-cluster={everyone}",
                "--auto-compaction-mode=revision",
                "--auto-compaction-retention=10000",
            ]
            self.members[name] = sandbox.process(name, command)
            self.members[name].start()

    def is_healthy(self, name: str) -> bool:
        return '"health":"true"' in fetch(self.ports[name], "/health")

    def wait(self) -> None:
        for name, member in self.members.items():
            member.wait_until("to be healthy", partial(self.is_healthy, name))

    def leader(self) -> str:
        return wait_for("etcd to have a leader", self.find_leader)

    def find_leader(self) -> str | None:
        for name, port in self.ports.items():
            with suppress(OSError, KeyError, ValueError):
                status = json.loads(fetch(port, "/v3/maintenance/status", "{}"))
                if status["leader"] == status["header"]["member_id"]:
                    return name
        return None


class S3:
    """SeaweedFS. `process` has the S3 gateway, the names and the data.

    The master, which only hands out space, runs apart: it holds writes up for 15 s after each start.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        parts = ["master", "volume", "filer", "s3"]
        ports = {part: sandbox.port() for part in parts}
        grpc = {part: sandbox.port() for part in parts}
        self.bucket = Bucket(ports["s3"], "kvsev", "kvsev", secrets.token_hex(16))
        self.credentials = {
            "AWS_ACCESS_KEY_ID": self.bucket.key_id,
            "AWS_SECRET_ACCESS_KEY": self.bucket.secret,
        }
        folder = sandbox.folder / "s3"
        folder.mkdir()
        master = [
            *["weed", "master", "-ip=127.0.0.1", "-telemetry=false", "-peers=none"],
            *[f"-port={ports['master']}", f"-port.grpc={grpc['master']}"],
            *[f"-mdir={folder}", "-volumeSizeLimitMB=256"],
        ]
        server = [
            *["weed", "server", "-ip=127.0.0.1", "-master.telemetry=false"],
            "-master=false",
            f"-master.peers=127.0.0.1:{ports['master']}.{grpc['master']}",
            *["-s3", "-s3.port.iceberg=0", f"-dir={folder}", "-volume.max=100"],
            "-volume.minFreeSpace=100MiB",
        ]
        for part in parts:
            server += f"-{part}.port={ports[part]}", f"-{part}.port.grpc={grpc[part]}"
            sandbox.litter += [
                Path(f"/tmp/seaweedfs-{part}-{ports[part]}.sock"),
                Path(f"/tmp/seaweedfs-{part}-grpc-{grpc[part]}.sock"),
            ]
        sandbox.process("s3-master", master).start()
        self.process = sandbox.process("s3", server, self.credentials)
        self.process.start()

    def wait(self) -> None:
        """Makes the bucket if need be, and waits until it takes an object."""

        def takes_an_object() -> bool:
            with suppress(S3Error):
                self.bucket.create()
            # A new master lets one object through before its 15 s begin.
            for _ in range(2):
                self.bucket.put("probe", b"probe")
            self.bucket.delete("probe")
            return True

        self.process.wait_until("to take an object", takes_an_object)


class Server:
    """A `kvsev serve`. `port` is for memcached clients, and `metrics` for HTTP."""

    def __init__(self, process: Process, port: int, metrics: int) -> None:
        self.process, self.port, self.metrics = process, port, metrics
        self.name = process.log.stem

    def start(self, *more: str) -> None:
        self.process.start(f"-p{self.port}", f"--metrics={self.metrics}", *more)

    def role(self) -> str | None:
        """Either "primary" or "standby", or None if it is neither or does not say."""
        with suppress(OSError):
            health = fetch(self.metrics, "/health")
            if health.startswith("standby"):
                return "standby"
            if health.strip() == "ok":
                return "primary"
        return None

    def has_begun(self) -> bool:
        """Whether its latest run has had a role."""
        log = self.process.output()
        return "standing by" in log or "listening on" in log

    def wait_as(self, role: str) -> None:
        self.process.wait_until(f"to be {role}", lambda: self.role() == role)


class Cluster:
    """Starts etcd and S3, and makes an empty store in them."""

    def __init__(self, sandbox: Sandbox, kvsev: Path, route: Route = directly) -> None:
        require_programs()
        self.sandbox, self.kvsev, self.route = sandbox, kvsev.resolve(), route
        self.etcd, self.s3 = Etcd(sandbox, route), S3(sandbox)
        self.etcd.wait()
        self.s3.wait()
        self.key = sandbox.folder / "owner.key"
        keygen = sandbox.process("keygen", [str(self.kvsev), "keygen", str(self.key)])
        for step in keygen, self.command("init", "init"):
            step.start()
            if step.wait() != 0:
                raise Failure(f"{step.log.stem} failed:\n{step.output()}")

    def command(self, name: str, verb: str) -> Process:
        """`kvsev VERB` on the store, yet to be started."""
        members = ",".join(
            f"127.0.0.1:{self.route(name, member, port)}"
            for member, port in self.etcd.ports.items()
        )
        command = [
            *[str(self.kvsev), verb, f"--owner-key={self.key}"],
            f"--data-url=s3://{self.s3.bucket.name}/{STORE}",
            f"--witness=etcd://{members}/{STORE}",
        ]
        endpoint = f"http://127.0.0.1:{self.route(name, 's3', self.s3.bucket.port)}"
        env = {
            **self.s3.credentials,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT": endpoint,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }
        return self.sandbox.process(name, command, env)

    def server(self, name: str) -> Server:
        """A server of the store, yet to be started."""
        process = self.command(name, "serve")
        return Server(process, self.sandbox.port(), self.sandbox.port())
