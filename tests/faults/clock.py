"""Freezes a server with or without its clocks, and has the server itself say which it was.

A preloaded library takes the length of the freeze off clock_gettime, and off the deadlines of timed
futex waits. The primary's `uptime` must miss such a freeze, and show an ordinary one.

The library cannot stop the CPU's counter, rustix's direct calls to the vDSO, or the kernel's own
timers, so a sleep or a socket's timeout may end at the thaw. Leases and --witness-interval go by
the first two. The run has neither, like any server with a witness and default settings on a machine
without Secure TSC.
"""

import signal
import struct
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from clients import connect
from network import spawn
from sandbox import Failure, wait_for


def is_still(process):
    """`waitid` may never say so: a thread that closes a VM waits in the kernel for one that has stopped."""
    threads = Path(f"/proc/{process.pid()}/task").glob("*/stat")
    return all(it.read_text().rpartition(") ")[2][0] in "TD" for it in threads)


class Clock:
    """The other side of still_clock.c."""

    def __init__(self, path, library):
        self.path, self.lost = path, 0
        path.write_bytes(bytes(8))
        self.env = {"LD_PRELOAD": str(library), "STILL_CLOCK": str(path)}

    @contextmanager
    def frozen(self, process, stands_still, watch):
        process.signal(signal.SIGSTOP)
        wait_for("a server to stop", lambda: is_still(process), 10)
        began = time.monotonic_ns()
        yield
        if watch:
            watch.ask()
        span = time.monotonic_ns() - began
        if stands_still:
            self.lost += span
            with self.path.open("r+b") as file:
                file.write(struct.pack("q", self.lost))
        process.signal(signal.SIGCONT)
        if watch:
            watch.judge(span / 1e9, stands_still)


class Watch:
    """Compares a primary's `stats` uptime before a freeze with the first thing that it says after."""

    def __init__(self, server, counts):
        self.counts, self.connection = counts, connect(server.port)
        self.began, self.before, self.after = time.monotonic(), self.uptime(), None

    def uptime(self):
        return int(self.connection.stats()["uptime"])

    def ask(self):
        def hear():
            with suppress(OSError), closing(self.connection):
                self.after = self.uptime()

        self.thread = spawn(hear)
        time.sleep(0.02)

    def judge(self, frozen, stands_still):
        self.thread.join()
        awake = time.monotonic() - self.began - frozen
        # Uptime is in whole seconds, so a brief freeze proves nothing.
        if self.after is None or frozen < awake + 2:
            return
        seen = self.after - self.before
        if (seen <= awake + 1) != stands_still:
            raise Failure(f"the server saw {seen} s pass in a freeze of {frozen:.1f} s")
        self.counts[
            f"freezes that its uptime {'missed' if stands_still else 'showed'}"
        ] += 1
