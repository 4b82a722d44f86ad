"""Checks KVSEV proofs with hashlib alone, as docs/spec/proofs.md specifies them.

As a program, it reads one question a line and prints one verdict a line:

    key ROOT PROOF =KEY
    range ROOT PROOF START END

Bytes are in hex. A bound is =KEY (inclusive), !KEY (exclusive) or * (unbounded). The verdict is
"refused", or "ok" and then KEY:VALUE for each pair.
"""

from __future__ import annotations

import sys
from hashlib import sha256
from typing import NamedTuple

PRESENCE, ABSENCE, RANGE = 1, 2, 3
ARITY = 5


class Refused(Exception):
    """The proof does not answer this question under this root."""


class Bound(NamedTuple):
    key: bytes
    inclusive: bool


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Refused(reason)


class Reader:
    """Reads a proof, and gathers the leaf digests of its records by slot."""

    def __init__(self, proof: bytes) -> None:
        self.proof = proof
        self.at = 0
        self.slot = 0
        self.leaves: dict[int, bytes] = {}

    def take(self, count: int) -> bytes:
        self.at += count
        require(self.at <= len(self.proof), "the proof ends early")
        return self.proof[self.at - count : self.at]

    def number(self) -> int:
        return int.from_bytes(self.take(4), "big")

    def link(self, leaf: bytes) -> None:
        require(self.slot not in self.leaves, "a slot is repeated")
        self.leaves[self.slot] = sha256(leaf).digest()
        self.slot = int.from_bytes(leaf[1:5], "big")

    def live(self, *, is_row: bool) -> tuple[bytes, bytes]:
        start = self.at
        require(self.take(5)[0] == 0, "a record is not live")
        key_length, value_length = self.number(), self.number()
        require(key_length <= 1 << 16 and value_length <= 1 << 30, "over the limits")
        key = self.take(key_length)
        head = self.proof[start : self.at]
        is_long = value_length > 256
        value = self.take(32 if is_long and not is_row else value_length)
        self.link(head + (sha256(value).digest() if is_long and is_row else value))
        return key, value

    def neighbour(self) -> bytes | None:
        """Returns its key, or None for the sentinel."""
        if self.slot != 0:
            return self.live(is_row=False)[0]
        leaf = self.take(5)
        require(leaf[0] == 1, "slot 0 is not the sentinel")
        self.link(leaf)
        return None

    def top(self, size: int) -> bytes:
        """Reads the siblings, and hashes up to the top node."""
        known, width = self.leaves, size
        require(max(known) < size, "a slot is outside the tree")
        while True:
            parents = {}
            for parent in sorted({position // ARITY for position in known}):
                node = b"\x03"
                for child in range(ARITY * parent, ARITY * (parent + 1)):
                    if child >= width:
                        node += bytes(32)
                    else:
                        node += known[child] if child in known else self.take(32)
                parents[parent] = sha256(node).digest()
            known, width = parents, (width + ARITY - 1) // ARITY
            if width == 1:
                return known[0]


def _check(
    root: bytes, proof: bytes, kinds: set[int], start: Bound | None, end: Bound | None
) -> list[tuple[bytes, bytes]]:
    reader = Reader(proof)
    version, kind = reader.take(2)
    require(version == 1 and kind in kinds, "another version or kind of proof")
    counts = reader.take(12)
    reader.slot = reader.number()

    before = reader.neighbour() if kind != PRESENCE else None
    count = reader.number() if kind == RANGE else int(kind == PRESENCE)
    rows = [reader.live(is_row=True) for _ in range(count)]
    after = reader.neighbour() if kind != PRESENCE and reader.slot != 0 else None

    top = reader.top(int.from_bytes(counts[:4], "big"))
    require(reader.at == len(proof), "bytes follow the proof")
    require(sha256(b"\x04\x01" + counts + top).digest() == root, "another root")

    def early(key: bytes) -> bool:
        if start is None:
            return False
        return key < start.key if start.inclusive else key <= start.key

    def late(key: bytes) -> bool:
        if end is None:
            return False
        return key > end.key if end.inclusive else key >= end.key

    require(before is None or early(before), "the start is not covered")
    require(not any(early(k) or late(k) for k, _ in rows), "a row is out of range")
    require(
        after is None or (late(after) and not early(after)), "the end is not covered"
    )
    return rows


def check_key(root: bytes, proof: bytes, key: bytes) -> bytes | None:
    """Returns the value of `key` under `root`, or None if it is absent."""
    only = Bound(key, inclusive=True)
    rows = _check(root, proof, {PRESENCE, ABSENCE}, only, only)
    return rows[0][1] if rows else None


def check_range(
    root: bytes, proof: bytes, start: Bound | None, end: Bound | None
) -> list[tuple[bytes, bytes]]:
    """Returns every pair in the range under `root`. A bound of None is unbounded."""
    return _check(root, proof, {RANGE}, start, end)


def verdict(line: str) -> str:
    what, root_hex, proof_hex, *words = line.rstrip("\r\n").split(" ")
    root, proof = bytes.fromhex(root_hex), bytes.fromhex(proof_hex)
    try:
        if what == "key":
            key = bytes.fromhex(words[0][1:])
            value = check_key(root, proof, key)
            rows = [] if value is None else [(key, value)]
        else:
            start, end = (
                None if word == "*" else Bound(bytes.fromhex(word[1:]), word[0] == "=")
                for word in words
            )
            rows = check_range(root, proof, start, end)
    except Refused:
        return "refused"
    return " ".join(["ok", *(f"{key.hex()}:{value.hex()}" for key, value in rows)])


if __name__ == "__main__":
    for question in sys.stdin:
        print(verdict(question))
