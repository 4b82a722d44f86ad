"""Processes, loopback ports and a directory. The processes never outlive their owner."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")

# It leads the sandbox's process group. Its input ends when the owner does, even by SIGKILL.
GUARD = "trap '' HUP INT TERM; read -r _; kill -s KILL 0"


class Failure(Exception):
    """Something did not happen as it should have."""


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 60) -> T:
    """Returns the first true result of `probe`. An `OSError` means not yet."""
    deadline, reason = time.monotonic() + seconds, ""
    while True:
        try:
            if result := probe():
                return result
        except OSError as error:
            reason = f" ({error})"
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}{reason}")
        time.sleep(0.05)


class Process:
    """A program that can be started again and again. Every run appends to one log."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], log: Path, group: int
    ) -> None:
        self.command, self.env, self.log, self.group = [*command], {**env}, log, group
        self.child: subprocess.Popen[bytes] | None = None
        self.log_start, self.may_start = 0, True

    def start(self, *more: str) -> None:
        if not self.may_start:
            raise Failure(f"the sandbox of {self.log.stem} has closed")
        self.kill()
        with self.log.open("ab") as log:
            self.log_start = log.tell()
            self.child = subprocess.Popen(
                [*self.command, *more],
                # Nothing is inherited, so no proxy or cloud account can be reached by mistake.
                env={"PATH": os.environ["PATH"], **self.env},
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self.group,
            )

    def is_running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def pid(self) -> int | None:
        return self.child.pid if self.child else None

    def signal(self, number: signal.Signals) -> None:
        if self.child:
            self.child.send_signal(number)

    def wait(self, seconds: float = 60) -> int:
        """Returns the exit status."""
        if not self.child:
            raise Failure(f"{self.log.stem} was never started")
        try:
            return self.child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.log.stem} still runs after {seconds:g} s") from None

    def kill(self) -> None:
        if self.child:
            self.child.kill()
            self.child.wait()

    def output(self) -> str:
        """What the latest run has written."""
        with self.log.open("rb") as log:
            log.seek(self.log_start)
            return log.read().decode(errors="replace")

    def wait_until(self, what: str, probe: Callable[[], object]) -> None:
        """As `wait_for`, but gives up as soon as the program ends."""

        def probe_while_running() -> object:
            if not self.is_running():
                raise Failure(f"{self.log.stem} ended:\n{self.output()[-2000:]}")
            return probe()

        wait_for(f"{self.log.stem} {what}", probe_while_running)


class Sandbox:
    """A context manager. Logs go to `logs`, which is kept, or else vanish with the data."""

    def __init__(self, logs: Path | None = None) -> None:
        self.temporary = tempfile.TemporaryDirectory(prefix="kvsev-")
        self.folder = Path(self.temporary.name)
        self.logs = (logs or self.folder).resolve()
        self.logs.mkdir(parents=True, exist_ok=True)
        self.guard = subprocess.Popen(
            ["sh", "-c", GUARD], stdin=subprocess.PIPE, process_group=0
        )
        self.processes: list[Process] = []
        self.ports: list[socket.socket] = []
        self.litter: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.may_start = False
        self.guard.communicate()
        for process in self.processes:
            process.kill()
        for path in self.litter:
            with suppress(FileNotFoundError):
                path.unlink()
        for port in self.ports:
            port.close()
        self.temporary.cleanup()

    def port(self) -> int:
        """A free port, which stays ours while its server is down.

        Linux gives a bound port to nobody who asks for any, yet lets a server listen on it.
        """
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.ports.append(holder)
        return int(holder.getsockname()[1])

    def process(
        self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Process:
        """A process that is yet to be started."""
        log = self.logs / f"{name}.log"
        self.processes.append(Process(command, env or {}, log, self.guard.pid))
        return self.processes[-1]
