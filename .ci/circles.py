"""Fails if a crate's source files import each other in a circle.

A name leads to the file that defines it, through any re-exports. A module may use its own submodules,
which are parts of it. Tests inside a file do not count.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Names = tuple[str, ...]
USE = re.compile(r"(?m)^(pub(?:\([\w ]+\))? )?use ([^;]+);")


@cache
def code(file: Path) -> str:
    text = re.sub(r"//.*", "", file.read_text(encoding="utf-8"))
    return re.sub(r"(?ms)^#\[cfg\([^\n]*\btest\b[^\n]*\n[^\n]*\{$.*?^\}", "", text)


def flattened(tree: str) -> Iterator[tuple[Names, str]]:
    """Each path in a `use`, with the name that it is given."""
    prefixes, path, alias = [tuple[str, ...]()], tuple[str, ...](), ""
    for token in re.findall(r"\bas \w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] + (() if path == ("self",) else path)
                yield whole, alias or whole[-1]
            path, alias = (), ""
            if token == "}":
                prefixes.pop()
        elif token.startswith("as "):
            alias = token[3:]
        else:
            path += (token,)


class Crate:
    def __init__(self, root: Path) -> None:
        self.files: dict[Names, Path] = {}
        self.add((), root, root.parent)

    def add(self, module: Names, file: Path, folder: Path) -> None:
        self.files[module] = file
        for name in re.findall(r"\bmod (\w+);", code(file)):
            for child in (folder / f"{name}.rs", folder / name / "mod.rs"):
                if child.exists() and name != "tests":
                    self.add((*module, name), child, folder / name)

    def resolve(self, module: Names, path: Names) -> Names | None:
        """The module that defines what `path` names in `module`, if it is of this crate."""
        for at, name in enumerate(path):
            if name in ("crate", "self", "super"):
                module = {"crate": (), "self": module, "super": module[:-1]}[name]
            elif (*module, name) in self.files:
                module = (*module, name)
            else:
                for _, tree in USE.findall(code(self.files[module])):
                    for other, alias in flattened(tree):
                        if alias == name != other[0]:
                            return self.resolve(module, other + path[at + 1 :])
                return module if at else None
        return module

    def imports(self, module: Names) -> set[Names]:
        text = code(self.files[module])
        rest = USE.sub("", text)
        words = set(re.findall(r"\w+", re.sub(r"\bmod \w+;", "", rest)))
        paths = [tuple(it.split("::")) for it in re.findall(r"(?:\w+::)+\w+", rest)]
        for is_public, tree in USE.findall(text):
            used = flattened(tree)
            paths += [path for path, alias in used if not is_public or alias in words]
        found = (self.resolve(module, path) for path in paths)
        return {it for it in found if it is not None and it[: len(module)] != module}

    def circles(self) -> Iterator[list[Path]]:
        graph = {module: self.imports(module) for module in self.files}
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return
            except CycleError as error:
                circle = error.args[1][::-1]
                graph[circle[0]].remove(circle[1])
                yield [self.files[module] for module in circle]


def main() -> None:
    packages = [Path(it) for it in sys.argv[1:]] or [
        manifest.parent
        for pattern in ("*/Cargo.toml", "crates/*/Cargo.toml", "examples/*/Cargo.toml")
        for manifest in Path().glob(pattern)
    ]
    patterns = ("src/lib.rs", "src/main.rs", "src/bin/*/main.rs")
    roots = sorted(
        it for folder in packages for glob in patterns for it in folder.glob(glob)
    )
    circles = [circle for root in roots for circle in Crate(root).circles()]
    for circle in circles:
        print(" -> ".join(map(str, circle)))
    if circles:
        sys.exit(f"These {len(circles)} circles of imports must be broken.")


if __name__ == "__main__":
    main()
