"""One cluster with its clients, and what must hold before and after each round of faults.

- If a fault of the primary lasts, the standby acknowledges a write within 30 seconds. Just before
  the old primary comes back, it is sent new requests over connections from before the fault.
- Within 30 seconds of etcd and S3 being back, a write succeeds, and the other server is a standby.
  No server exits by itself.
- At the end both servers are killed, and a new one reads every key from the bucket alone. Those
  reads are part of the history.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from clients import Clients, History, Latecomers, connect
from clock import Clock, Watch
from cluster import STORE, Cluster
from network import Network
from rollback import Archive
from sandbox import Failure, wait_for

# For a takeover, for a bucket to be healed, and for all to be well after a round.
BOUND = 30


class Scene:
    def __init__(self, sandbox, kvsev, still_clock, seed):
        self.counts, self.faults, self.waits = Counter(), Counter(), {}
        self.history = History(sandbox.logs / "history.jsonl")
        self.diary = (sandbox.logs / "faults.log").open("w", buffering=1)
        self.network = Network(sandbox.processes)
        self.cluster = Cluster(sandbox, kvsev, self.route)
        self.archive = Archive(self.cluster.s3.bucket, STORE)
        self.fresh = self.cluster.server("fresh")
        self.servers = [self.cluster.server(name) for name in "ab"]
        self.clocks, self.ports, self.seed = {}, {}, seed
        for server, role in zip(self.servers, ["primary", "standby"], strict=True):
            name = server.name
            self.clocks[name] = Clock(sandbox.folder / f"{name}.clock", still_clock)
            server.process.env |= self.clocks[name].env
            server.start("--standby")
            server.wait_as(role)
            self.ports[name] = self.network.route("clients", name, server.port)
        self.start_clients()

    def start_clients(self):
        self.clients = Clients(self.history, self.ports, self.seed)
        self.settle()

    def route(self, source, target, port):
        is_proxied = source in ("a", "b", "etcd")
        return self.network.route(source, target, port) if is_proxied else port

    def note(self, text):
        wall = time.strftime("%T", time.gmtime())
        print(f"{wall} {self.history.now():11} {text}", file=self.diary)

    def process(self, victim):
        if victim in self.roles:
            return self.roles[victim].process
        cluster = self.cluster
        return (
            cluster.s3.process if victim == "s3" else cluster.etcd.members[self.leader]
        )

    def restart(self, victim):
        if victim in self.roles:
            self.roles[victim].start("--standby")
        else:
            self.process(victim).start()

    def wait_for(self, what, probe):
        return wait_for(what, probe, BOUND)

    def wait_for_write(self, servers):
        since, writes = self.history.now(), self.history.last_write
        names = [server.name for server in servers]
        what = f"{' or '.join(names)} to acknowledge a write"
        self.wait_for(what, lambda: any(writes[name] > since for name in names))

    def time(self, what, began):
        self.waits.setdefault(what, []).append(time.monotonic() - began)
        self.note(f"{self.waits[what][-1]:.1f} s {what}")

    def find_roles(self):
        for server in self.servers:
            if not server.process.is_running():
                log = server.process.output()
                raise Failure(f"{server.name} ended:\n{log[-1500:]}")
        roles = {server.role(): server for server in self.servers}
        return roles if roles.keys() == {"primary", "standby"} else None

    def settle(self):
        self.cluster.etcd.wait()
        self.cluster.s3.wait()
        began = time.monotonic()
        self.wait_for("a primary and a standby", self.find_roles)
        self.wait_for_write(self.servers)
        self.time("from the end of a round to a write and a standby", began)
        self.leader = self.cluster.etcd.leader()

    def begin_round(self):
        """A takeover may still be under way, and close the primary's port."""
        if roles := self.find_roles():
            self.roles = roles
            self.watch = Watch(roles["primary"], self.counts)
            return Latecomers(self.history, roles["primary"])

    def play(self, faults):
        latecomers = self.wait_for("a primary and a standby", self.begin_round)
        self.note(f"a round begins with {self.roles['primary'].name} as the primary")
        self.is_alone = len(faults) == 1
        with ThreadPoolExecutor(len(faults)) as pool:
            for outcome in [pool.submit(self.suffer, it, latecomers) for it in faults]:
                outcome.result()
        self.clients.threads += latecomers.threads
        self.counts["faults that overlapped"] += len(faults) * (len(faults) > 1)

    def suffer(self, fault, latecomers):
        name, successor = fault.kind.name, self.roles["standby"]
        time.sleep(fault.delay)
        self.note(f"begin: {name}")
        with fault.kind.inflict(self, fault.dice):
            self.faults[name] += 1
            began, since = time.monotonic(), self.history.now()
            if fault.deposes:
                self.wait_for_write([successor])
                self.time(f"from '{name}' to the standby's first write", began)
                time.sleep(0.5)
            elif fault.kind.victim != "all":
                time.sleep(fault.seconds)
            if fault.kind.deposes and not latecomers.threads:
                is_deposed = self.history.last_write[successor.name] > since
                is_alive = self.process("primary").is_running()
                asked = latecomers.ask(also_writes=fault.dice.random() < 0.5)
                if is_deposed and is_alive:
                    self.counts["late requests to a deposed primary"] += asked
        self.note(f"end: {name}")

    def run(self, rounds):
        for faults in rounds:
            self.play(faults)
            self.settle()
            self.counts["takeovers"] += self.roles["standby"].role() == "primary"

    def stop(self):
        for server in self.servers:
            server.process.kill()
        self.clients.stop()

    def read_all_from_cold(self):
        server, history = self.cluster.server("cold"), self.history
        server.start()
        server.wait_as("primary")
        before = history.outcomes["reads answered"]
        with closing(connect(server.port)) as connection:
            for key in history.keys:
                history.perform(server.name, connection, "get", key)
        if history.outcomes["reads answered"] - before != len(history.keys):
            raise Failure("the cold start did not answer for every key")
        self.counts["keys read after a cold start"] += len(history.keys)
