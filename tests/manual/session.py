"""Runs a script in an empty folder, with a network, processes and mounts of its own.

So a command may use a well-known port or path, and whatever it leaves running ends with it.
"""

import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from build import Build

SECONDS = 600
UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
if os.geteuid() != 0:
    UNSHARE.append("--map-root-user")

START = """
set -Eeuo pipefail
trap 'echo "FAILED: $BASH_COMMAND" >&2' ERR
ip link set lo up
[ ! -e /dev/log ] || mount --bind /dev/null /dev/log
build() { rustc --edition 2024 "${rustc_flags[@]}" -o "$@"; }
"""


class Failure(Exception):
    pass


def run(script: str, build: Build, with_internal: bool = False) -> str:
    """All that the script printed."""
    flags = f"rustc_flags=({shlex.join(build.rustc_flags(with_internal))})"
    environment = os.environ | {
        "CLONE": str(Path.cwd()),
        "TARGET": str(build.target),
        "PATH": f"{build.programs}:{os.environ['PATH']}",
    }
    with TemporaryDirectory() as folder, TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*UNSHARE, "bash", "-c", flags + START + script],
            cwd=folder,
            env=environment | {"XDG_STATE_HOME": f"{folder}/state"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            problem = process.wait(SECONDS) and "a command failed"
        except subprocess.TimeoutExpired:
            problem = f"it did not end in {SECONDS} s"
        finally:
            process.kill()
            process.wait()
        log.seek(0)
        output = log.read()
    if problem:
        raise Failure(f"{problem}:\n{output}")
    return output
