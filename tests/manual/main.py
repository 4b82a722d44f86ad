"""Runs each command of the manual, and what the release's manual and examples show.

It needs Linux, KVM, the right to make namespaces, and the programs that .ci/install provides.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import release
from build import Build
from session import Failure
from today import follow


def passes(name: str, check: Callable[[], object]) -> bool:
    start = time.monotonic()
    try:
        check()
    except Failure as failure:
        print(f"{name} FAILED: {failure}")
        return False
    print(f"{name} passed in {time.monotonic() - start:.0f} s")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/manual/run", description=__doc__)
    parser.add_argument("only", nargs="*", help="such as docs/server.md or release/")
    only = tuple(parser.parse_args().only) or ""

    build = Build()
    guides = sorted(Path("docs").rglob("*.md"))
    checks = {str(guide): partial(follow, guide, build) for guide in guides}
    if release.is_at_hand():
        checks |= release.checks(build)
    elif os.environ.get("CI") == "true":
        sys.exit(f"CI needs a clone that has {release.COMMIT}.")
    else:
        print(
            f"NOT RUN: the release's manual, since this clone lacks {release.COMMIT}."
        )
    chosen = [check for check in checks.items() if check[0].startswith(only)]
    if not chosen:
        parser.error(f"the checks are {', '.join(checks)}")
    with ThreadPoolExecutor(3) as pool:
        sys.exit(not all(list(pool.map(lambda check: passes(*check), chosen))))


if __name__ == "__main__":
    main()
