"""Clients of both servers, and the history of all that they asked and were told.

They send gets, set, cas and delete on a few keys, with values that never repeat. A write that was
refused must never take effect. One with no answer, or with "the write may or may not be applied",
may take effect at any later time. Any other error fails the run.

Each unknown write doubles the checker's work on its key. So after a few, or after some hundred
operations, a key is only read, and a new one takes its place.
"""

import json
import random
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count

from memcached import Connection, ServerError
from network import spawn

CLIENTS_OF_EACH_SERVER = 3
PAUSE = 0.06
KEYS_IN_USE = 3
# The checker's work doubles with each write that never returns. So a key that has had this
# many, or this many operations, gives its place to a new one, and is only read from then on.
MOST_UNKNOWN, MOST_OPERATIONS = 3, 400

OUTCOMES = {
    "the store is unavailable": "refused",
    "the write may or may not be applied": "unknown",
}


def connect(port):
    """It returns once the server itself has the connection, and not just a proxy or the kernel."""
    connection = Connection(port)
    try:
        connection.ask("version")
    except OSError:
        connection.close()
        raise
    return connection


class History:
    def __init__(self, path):
        self.path = path
        self.file = path.open("w", buffering=1)
        self.lock = threading.Lock()
        self.began = time.monotonic_ns()
        self.numbers = count()
        self.keys = [f"k{number}" for number in range(KEYS_IN_USE)]
        self.in_use = list(self.keys)
        self.operations, self.unknown, self.outcomes = Counter(), Counter(), Counter()
        # For each server, when the last write that it acknowledged was sent.
        self.last_write = Counter()

    def now(self):
        """In microseconds."""
        return (time.monotonic_ns() - self.began) // 1000

    def perform(self, server, connection, verb, key, seen=None):
        """Returns the item that a `get` read. An `OSError` is recorded, and then raised."""
        value = f"v{next(self.numbers)}" if verb in ("set", "cas") else ""
        op = {"server": server, "verb": verb, "key": key, "value": value}
        op |= {"outcome": "unknown", "call": self.now()}
        try:
            if verb == "get":
                item = connection.get(key)
                op |= {"outcome": "read", "value": item.value if item else ""}
                return item
            if verb == "cas":
                op["expected"] = seen.value
                op["outcome"] = connection.cas(key, value, seen.cas)
            elif verb == "set":
                op["outcome"] = connection.set(key, value)
            else:
                op["outcome"] = connection.delete(key)
        except (ServerError, ValueError) as error:
            # The checker's model has no other error, and so rejects it.
            op["outcome"] = OUTCOMES.get(str(error), str(error))
        finally:
            self.record(op | {"return": self.now()})

    def record(self, op):
        key, outcome, is_write = op["key"], op["outcome"], op["verb"] != "get"
        with self.lock:
            print(json.dumps(op), file=self.file)
            fate = outcome if outcome in ("refused", "unknown") else "answered"
            self.outcomes[f"{'writes' if is_write else 'reads'} {fate}"] += 1
            if outcome == "STORED":
                self.last_write[op["server"]] = op["call"]
            self.operations[key] += outcome != "refused"
            self.unknown[key] += is_write and outcome == "unknown"
            if key in self.in_use and (
                self.unknown[key] >= MOST_UNKNOWN
                or self.operations[key] >= MOST_OPERATIONS
            ):
                self.keys.append(f"k{len(self.keys)}")
                self.in_use[self.in_use.index(key)] = self.keys[-1]


class Clients:
    """Each keeps to one server, whatever its role, and keeps its connection for as long as it can."""

    def __init__(self, history, ports, seed):
        self.history = history
        self.is_over = threading.Event()
        self.threads = [
            spawn(self.run, server, port, random.Random(f"{seed} {server} {number}"))
            for server, port in ports.items()
            for number in range(CLIENTS_OF_EACH_SERVER)
        ]

    def run(self, server, port, dice):
        while not self.is_over.wait(0.15):
            with suppress(OSError), closing(connect(port)) as connection:
                while not self.is_over.wait(dice.uniform(0, 2 * PAUSE)):
                    self.step(server, connection, dice)

    def step(self, server, connection, dice):
        history, key = self.history, dice.choice(self.history.in_use)
        verb = dice.choice(["get"] * 3 + ["set"] * 3 + ["cas", "cas", "delete", "old"])
        if verb == "old":
            history.perform(server, connection, "get", dice.choice(history.keys))
        elif verb != "cas":
            history.perform(server, connection, verb, key)
        elif seen := history.perform(server, connection, "get", key):
            time.sleep(dice.uniform(0, PAUSE))
            history.perform(server, connection, "cas", key, seen)

    def stop(self):
        self.is_over.set()
        for thread in self.threads:
            thread.join()


class Latecomers:
    """Connections that are opened before a fault, and first used just before it ends.

    The other clients of a frozen server are stuck in requests from before its successor's
    writes, to which an old value is a right answer. To these it is a wrong one.
    """

    def __init__(self, history, server):
        self.history, self.server = history, server.name
        self.connections = [connect(server.port) for _ in range(KEYS_IN_USE + 1)]
        self.threads = []

    def ask(self, also_writes):
        requests = [("get", key) for key in self.history.in_use]
        requests.append(("set" if also_writes else "get", self.history.in_use[0]))
        for connection, request in zip(self.connections, requests, strict=True):
            self.threads.append(spawn(self.perform, connection, *request))
        time.sleep(0.05)
        return len(requests)

    def perform(self, connection, verb, key):
        with suppress(OSError), closing(connection):
            self.history.perform(self.server, connection, verb, key)
