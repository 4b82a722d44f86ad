"""What the server's processes hold, and whether that grows.

The server and any daemon are sampled throughout the soak. It fails if the median of the last
quarter exceeds that of the second by more than SLACK.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median_high

# Up to 8 booted successors wait, each with two descriptors and two threads.
POOL = 8
# By how much the last quarter of a run may exceed the second, as (share, count).
SLACK = {
    "memory KiB": (0.1, 0),
    "mappings": (0, 8 * POOL),
    "descriptors": (0, 2 * POOL),
    "threads": (0, 2 * POOL),
    "VMs": (0, POOL),
    "disk KiB": (0.25, 0),
}


def tree(pid: int) -> Iterator[Path]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = stat.read_bytes().rpartition(b")")[2].split()[1]
            parents[int(stat.parent.name)] = int(parent)
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
        yield Path("/proc", str(member))


def holdings(process: Path) -> Counter[str]:
    lines = (process / "status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    held: Counter[str] = Counter()
    held["memory KiB"] = int(status.get("VmRSS", "0").split()[0])
    held["threads"] = int(status["Threads"])
    held["mappings"] = (process / "maps").read_bytes().count(b"\n")
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            held["VMs"] += os.readlink(descriptor) == "anon_inode:kvm-vm"
            held["descriptors"] += 1
    return held


def sample(pids: list[int], data: Path) -> Counter[str]:
    held: Counter[str] = Counter()
    for process in (process for pid in pids for process in tree(pid)):
        with suppress(FileNotFoundError, ProcessLookupError):
            held += holdings(process)
    for file in data.iterdir():
        with suppress(FileNotFoundError):
            held["disk KiB"] += file.stat().st_size >> 10
    return held


def quarters(samples: list[Counter[str]], name: str) -> list[int]:
    """Medians, since a snapshot or a renewal holds more for a moment."""
    values, n = [each[name] for each in samples], len(samples)
    return [median_high(values[q * n // 4 : (q + 1) * n // 4]) for q in range(4)]


def grows(samples: list[Counter[str]], name: str) -> bool:
    (_, early, _, late), (share, count) = quarters(samples, name), SLACK[name]
    return late > early * (1 + share) + count
