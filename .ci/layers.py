"""Checks the layers: crates against the architecture page, modules against their lib.rs."""

import re
import sys
from pathlib import Path

from packages import published


def allowed() -> dict[str, set[str]]:
    """What each row may use. A row that names a later one raises KeyError."""
    page = Path("docs/architecture.md").read_text(encoding="utf-8")
    rows: dict[str, set[str]] = {}
    for name, uses in re.findall(
        r"^\| `([a-z-]+)` \|[^|]*\|([^|]*)\|$", page, re.MULTILINE
    ):
        named = re.findall(r"`([a-z-]+)`", uses)
        rows[name] = set(named).union(*(rows[used] for used in named))
    return rows


def check_modules(source: Path) -> None:
    """Each group of `mod` lines in lib.rs may use only the groups before it."""
    groups = (source / "lib.rs").read_text(encoding="utf-8").split("\n\n")
    layer = {
        name: at
        for at, group in enumerate(groups)
        for name in re.findall(r"^(?:pub )?mod (\w+);", group, re.MULTILINE)
    }
    for file in set(source.rglob("*.rs")) - {source / "lib.rs"}:
        place = file.relative_to(source).with_suffix("").parts
        own, depth = place[0], len(place) - (place[-1] == "mod")
        code = file.read_text(encoding="utf-8").split("#[cfg(test)]")[0]
        root = rf"(?:crate::|(?:super::){{{depth}}})"
        for used in re.findall(root + r"(\w+|\{)", re.sub(r"//.*", "", code)):
            if used != own and layer.get(used, len(groups)) >= layer[own]:
                sys.exit(f"{file} uses crate::{used}, which is in no layer below it.")


def main() -> None:
    for name in ("kvsev-core", "kvsev-shell"):
        check_modules(Path("crates", name, "src"))
    rows = allowed()
    for package in published():
        name = package["name"]
        if name not in rows:
            sys.exit(f"The architecture page lacks {name}.")
        for used in package["dependencies"]:
            is_ours = used["kind"] is None and "path" in used
            if is_ours and used["name"] not in rows[name]:
                sys.exit(f"{name} uses {used['name']}, unlike the architecture page.")


if __name__ == "__main__":
    main()
