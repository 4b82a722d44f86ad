"""Follows a guide as its reader would, in one shell.

A block of `sh` is run, and a `text` block after it has lines that it must print, in which `…`
stands for anything. A block that begins with a file's name in a comment is saved under that name.
Any other Rust is a program, which is built and run.
"""

import re
import shlex
from pathlib import Path

from blocks import Block, blocks
from build import Build
from session import Failure, run

HARDWARE = "# Needs SEV-SNP hardware.\n"
FILE_NAME = re.compile(r"(?:#|//) ([\w/]+\.\w+)\n")
NEXT = "-- the next block --"

# `cargo run -p` would build the workspace again, with the features of that one package.
CARGO = """
cargo() {
    if [[ $* =~ ^run\\ .*-p\\ ([a-z-]+)(\\ --example\\ ([a-z_]+))?\\ ?(.*) ]]; then
        local example=${BASH_REMATCH[3]}
        "$TARGET/debug/${example:+examples/}${example:-${BASH_REMATCH[1]}}" ${BASH_REMATCH[4]}
    else
        CARGO_TARGET_DIR=$TARGET/installs CARGO_PROFILE_DEV_OPT_LEVEL=0 command cargo --offline "$@" || return
        if [ "$1" = new ]; then cp "$CLONE/Cargo.lock" "$2"; fi
    fi
}
"""


def without_hardware(text: str) -> str:
    """Only parses the block, and the flags of each `kvsev` in it."""
    lines = text.replace("\\\n", "").splitlines()
    asks = [f"{it} --help >/dev/null" for it in lines if it.startswith("kvsev ")]
    if any(re.search("[#&|;]", it) for it in asks):
        raise Failure(f"--help would not reach each command of this block:\n{text}")
    values = f"STORE_ID={'0' * 64} NONCE={'0' * 64} IMAGE={'0' * 96} HOST=localhost"
    return "\n".join([f"bash -nc {shlex.quote(text)}", "(", values, *asks, ")"])


def commands(block: Block) -> str:
    printed = f"printf %s {shlex.quote(block.text)}"
    if block.text.startswith(HARDWARE):
        return without_hardware(block.text)
    if block.language == "sh":
        return block.text
    if name := FILE_NAME.match(block.text):
        return f"{printed} >{name[1]}"
    if block.language == "rust":
        return f"{printed} | build program -Dwarnings -\n./program"
    if block.language not in ("", "text", "mermaid"):
        raise Failure(f"nothing runs this block:\n{block.text}")
    return ""


def follow(guide: Path, build: Build) -> None:
    found = blocks(guide.read_text(encoding="utf-8"))
    script = f"\necho '{NEXT}'\n".join(map(commands, found))
    outputs = run(CARGO + script, build).split(NEXT)
    for output, block in zip(outputs, found[1:], strict=False):
        if block.language == "text":
            lines = (re.escape(it).replace("…", ".*") for it in block.text.splitlines())
            if not re.search(
                r"(?m)" + r"$[\s\S]*".join(f"^{it}" for it in lines) + "$", output
            ):
                raise Failure(f"it printed\n{output}\nand not\n{block.text}")
