"""Loopback proxies between a cluster's parts, and partitions of them.

Every connection goes through one. A partition resets it, or holds its bytes and delivers them late,
or holds only those of one direction, so that a request takes effect and yet times out.
"""

import os
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product

# A black hole delivers late what it swallowed, as TCP would, even if the sender has given up.
# One way, the first side is heard but hears nothing: its requests take effect and time out.
MANNERS = ["black hole", "one way", "reset"]
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST = 4, 20, 1


def spawn(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def far_inode(connection):
    """Asks the kernel for the other end of a loopback connection, as sock_diag(7) describes.

    /proc/net/tcp has it too, but is too slow for members that dial again and again.
    """
    ports = connection.getpeername()[1], connection.getsockname()[1]
    ends = (
        struct.pack("!HH", *ports) + socket.inet_aton("127.0.0.1").ljust(16, b"\0") * 2
    )
    request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
    request += ends + struct.pack("=iq", 0, -1)
    header = struct.pack(
        "=IHH8x", 16 + len(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        kind, inode = struct.unpack_from("=4xH78xI", kernel.recv(4096))
    return inode if kind == SOCK_DIAG_BY_FAMILY else None


def dialler(connection, processes):
    """The name of the process that made a connection."""
    wanted = f"socket:[{far_inode(connection)}]"
    for process in processes:
        with suppress(OSError):
            for file in os.scandir(f"/proc/{process.pid()}/fd"):
                with suppress(OSError):
                    if os.readlink(file) == wanted:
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
                far.connect(("127.0.0.1", port))
                if source == "etcd":
                    link.source = dialler(near, self.processes)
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
