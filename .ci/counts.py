"""Counts the crates that `kvsev` brings, and fails above the architecture page's figures."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

MANIFEST = """
[package]
name = "outside"
edition = "2024"

[lib]
path = "lib.rs"

[dependencies]
kvsev = {{ path = '{path}', default-features = false, features = {features} }}

[workspace]
"""


def count(features: list[str], edges: str) -> int:
    """From a package of its own, so that no other member of the workspace adds features."""
    manifest = MANIFEST.format(path=Path("crates/kvsev").resolve(), features=features)
    command = ["cargo", "tree", "--quiet", "--offline", "--prefix", "none"]
    command += ["--target", "x86_64-unknown-linux-gnu", "--edges", edges]
    with TemporaryDirectory() as outside:
        Path(outside, "Cargo.toml").write_text(manifest, encoding="utf-8")
        shutil.copy("Cargo.lock", outside)
        tree = subprocess.check_output(command, cwd=outside, text=True)
    return len({tuple(line.split()[:2]) for line in tree.splitlines()[1:]})


def main() -> None:
    page = Path("docs/architecture.md").read_text(encoding="utf-8")
    section = page.split("\n## What `kvsev` depends on\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (.+) \| (\d+) \| (\d+) \|$", section, re.MULTILINE)
    if not rows:
        sys.exit("The architecture page gives no counts.")
    is_above = False
    for names, most_built, most_linked in rows:
        features = re.findall(r"`([a-z-]+)`", names)
        built = count(features, "normal,build")
        linked = count(features, "normal,no-proc-macro")
        print(f"| {names} | {built} | {linked} |")
        is_above |= built > int(most_built) or linked > int(most_linked)
    if is_above:
        sys.exit("kvsev brings more crates than the architecture page says.")


if __name__ == "__main__":
    main()
