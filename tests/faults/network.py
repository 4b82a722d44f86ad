"""Loopback proxies between a cluster's parts, and partitions of them."""

import os
import re
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

# A black hole delivers late what it swallowed, as TCP would, even if the sender has given up.
# One way, the first side is heard but hears nothing: its requests take effect and time out.
MANNERS = ["black hole", "one way", "reset"]


def spawn(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def dialler(connection, processes):
    """The name of the process that has the other end of a loopback connection."""
    far, near = connection.getpeername()[1], connection.getsockname()[1]
    row = rf":{far:04X} \w+:{near:04X} 01(?: +\S+){{5}} +(\d+)"
    if found := re.search(row, Path("/proc/net/tcp").read_text()):
        for process in processes:
            with suppress(OSError):
                for file in os.scandir(f"/proc/{process.pid()}/fd"):
                    with suppress(OSError):
                        if os.readlink(file) == f"socket:[{found[1]}]":
                            return process.log.stem
    raise ConnectionError("nobody has the other end")


@dataclass(eq=False)
class Link:
    source: str
    target: str
    sockets: list[socket.socket]
    is_reset: bool = False

    def reset(self):
        self.is_reset = True
        for end in self.sockets:
            with suppress(OSError):
                no_linger = struct.pack("ii", 1, 0)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
                end.shutdown(socket.SHUT_RD)


class Network:
    def __init__(self, processes):
        self.processes = processes
        self.changed = threading.Condition()
        self.links = set()
        # Pairs of a sender and a receiver, once for each partition that parts them.
        self.held, self.refused = [], []

    def route(self, source, target, port):
        listener = socket.create_server(("127.0.0.1", 0))

        def accept():
            while True:
                spawn(self.carry, listener.accept()[0], source, target, port)

        spawn(accept)
        return listener.getsockname()[1]

    @contextmanager
    def partition(self, ones, others, manner):
        pairs = list(product(others, ones))
        if manner != "one way":
            pairs += product(ones, others)
        rules = self.refused if manner == "reset" else self.held
        with self.changed:
            rules += pairs
            for link in self.links:
                if (link.source, link.target) in self.refused:
                    link.reset()
            self.changed.notify_all()
        try:
            yield
        finally:
            with self.changed:
                for pair in pairs:
                    rules.remove(pair)
                self.changed.notify_all()

    def carry(self, near, source, target, port):
        with near, socket.socket() as far:
            link = Link(source, target, [near, far])
            try:
                if source == "etcd":
                    link.source = dialler(near, self.processes)
                far.connect(("127.0.0.1", port))
                for end in link.sockets:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError:
                return link.reset()
            with self.changed:
                if (link.source, target) in self.refused:
                    return link.reset()
                self.links.add(link)
            back = spawn(self.pump, link, far, near, (target, link.source))
            self.pump(link, near, far, (link.source, target))
            back.join()
            with self.changed:
                self.links.remove(link)

    def pump(self, link, sender, receiver, pair):
        try:
            while True:
                data = sender.recv(1 << 16)
                with self.changed:
                    while pair in self.held and not link.is_reset:
                        self.changed.wait()
                if link.is_reset:
                    return
                if not data:
                    return receiver.shutdown(socket.SHUT_WR)
                receiver.sendall(data)
        except OSError:
            link.reset()
