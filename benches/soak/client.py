"""One client: its keys, its mix of commands, and the ways in which it hangs up.

The soak's clients drive a durable `kvsev serve` with pipelines of reads and writes in all three
protocols. Values have from 10 bytes to 600 KB, and some expire. Each client compares every reply
with a model of its own keys, and often hangs up: idle, or in the middle of a request, a commit or a
reply. At the end the server is restarted, and every key is checked again. A wrong reply fails the
soak, and so does growth, which census.py judges.
"""

from __future__ import annotations

import asyncio
import socket
import struct
import time
from collections import Counter, deque
from random import Random

from model import Model, Reply, Request, Verb, expect
from protocols import PROTOCOLS

KEYS, COUNTERS = 1000, 20
MIX: dict[Verb, int] = {"get": 50, "set": 25, "cas": 8, "append": 5, "delete": 4}
# Each key keeps to one of these sizes, so that the live data stays about level.
SIZES = [20] * 400 + [300] * 400 + [4000] * 180 + [40_000] * 19 + [600_000]
TTL = 3
PATIENCE = 60
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Client:
    def __init__(self, number: int, seed: int, counts: Counter[str]) -> None:
        self.random, self.counts = Random(f"{seed} {number}"), counts
        self.prefix = b"%d:" % number
        self.keys = [self.prefix + b"%d" % index for index in range(KEYS)]
        self.counters = [self.prefix + b"n%d" % index for index in range(COUNTERS)]
        self.model = Model()
        # Each with the times between which the server stored it.
        self.expiring: deque[tuple[Request, float, float]] = deque(maxlen=12)

    async def connect(self, port: int) -> None:
        self.port, self.protocol = port, self.random.choice(PROTOCOLS)
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        self.counts["connections"] += 1

    async def exchange(self, requests: list[Request]) -> list[Reply]:
        self.writer.write(b"".join(map(self.protocol.encode, requests)))
        self.counts["commands"] += len(requests)
        self.counts["bytes written"] += sum(len(each.data) for each in requests)
        async with asyncio.timeout(PATIENCE):
            return [await self.protocol.decode(self.reader, r) for r in requests]

    async def check(self, requests: list[Request]) -> None:
        for request, reply in zip(requests, await self.exchange(requests)):
            self.model.check(request, reply)

    async def fill(self) -> None:
        await self.check([self.request("set", index) for index in range(KEYS)])
        await self.check([Request("set", key, b"0") for key in self.counters])

    async def check_everything(self) -> None:
        await self.check([Request("get", key) for key in self.keys + self.counters])
        await self.check_expiring()

    def request(self, verb: Verb, index: int) -> Request:
        key, random = self.keys[index], self.random
        if verb in ("get", "delete"):
            return Request(verb, key)
        if verb == "append":
            return Request(verb, key, random.randbytes(8))
        data = random.randbytes(random.randint(SIZES[index] // 2, SIZES[index]))
        # An item that has not been read since it was written gets a wrong id.
        item = self.model.items.get(key)
        cas = (item and item.cas or 2**63) if verb == "cas" else 0
        return Request(verb, key, data, random.getrandbits(32), cas=cas)

    def pipeline(self) -> list[Request]:
        random = self.random
        verbs = random.choices(list(MIX), list(MIX.values()), k=random.randint(1, 30))
        # So few keys that commands in one pipeline often meet.
        indexes = random.choices(range(KEYS), k=len(verbs))
        requests = [self.request(verb, random.choice(indexes)) for verb in verbs]
        return [*requests, Request("incr", random.choice(self.counters))]

    async def run(self, end: float, rate: float) -> None:
        """Sends about `rate` commands a second, and never catches up in a burst."""
        while (start := time.monotonic()) < end:
            requests = self.pipeline()
            await self.check(requests)
            if self.random.random() < 0.2:
                await self.add_expiring()
                await self.check_expiring()
            if self.random.random() < 0.3:
                await self.hang_up()
                await self.connect(self.port)
            await asyncio.sleep(start + len(requests) / rate - time.monotonic())

    async def add_expiring(self) -> None:
        """Its key is never used again, so only the server's reaper frees it."""
        key = self.prefix + b"t%x" % self.random.getrandbits(64)
        request = Request("set", key, self.random.randbytes(4000), ttl=TTL)
        sent = time.time()
        expect(request, *await self.exchange([request]), Reply("done"))
        self.expiring.append((request, sent, time.time()))

    async def check_expiring(self) -> None:
        asked, gets = time.time(), [Request("get", r.key) for r, *_ in self.expiring]
        replies = await self.exchange(gets)
        for get, reply, (item, sent, stored) in zip(gets, replies, self.expiring):
            # The server's clock counts whole seconds.
            allowed = [Reply("missing")] if time.time() > sent + TTL - 1 else []
            if asked < stored + TTL + 1:
                allowed.append(Reply("done", item.data, 0, reply.cas))
            expect(get, reply, *allowed)

    async def hang_up(self) -> None:
        random, encode = self.random, self.protocol.encode
        way = random.choice(["idle", "mid-request", "mid-reply", "mid-commit"])
        self.counts[f"hung up {way}"] += 1
        if way == "mid-request":
            # The model does not hear of it, so it must change nothing.
            whole = encode(self.request("set", random.randrange(KEYS)))
            self.writer.write(whole[: random.randrange(1, len(whole))])
        elif way == "mid-reply":
            self.writer.write(encode(Request("get", self.keys[-1])) * 3)
            await self.reader.readexactly(1)
        elif way == "mid-commit":
            # It may be applied at any later time, so it has a key that nobody reads.
            unread = Request("set", self.prefix + b"unread", random.randbytes(300))
            self.writer.write(encode(unread))
        if random.random() < 0.5:
            raw = self.writer.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self.writer.transport.abort()
