"""Runs what the release's users were shown, against today's build.

`release.sh` and `release.rs.in` supply the setting for each block of its manual. There:

    @PAGE#N [| OLD => NEW]...   stands for that page's Nth block, with those replacements
    @breaks WORDS               names the row of CHANGELOG.md that allows a replacement
    @omits PAGE#N...: WHY       leaves blocks out
"""

import re
import shlex
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from blocks import Block, blocks
from build import Build
from session import Failure, run

COMMIT = "14082f9"
HERE = Path(__file__).parent
# These sources' examples are of internal crates, or of items that the release hid.
NOT_SHOWN = (
    "crates/auth-protocol/",
    "crates/kvsev-bench/",
    "crates/kvsev-merkle/src/map/export.rs",
    "crates/kvsev/src/write/transaction.rs",
    "crates/snp-verify/src/files/tidy.rs",
)
# The changelog's breaks, each with a pattern in the examples and what its upgrade step makes of that.
UPGRADES = [
    (
        "`Builder::build` and `kvsev serve` never create a store.",
        r"(?s)(\.directory\(.*?)\.build\(\)",
        r"\1.create()",
    ),
    (
        "Hold none of your witness's locks across a call on the store.",
        r"assert_eq!\((witness.0.lock.*), (store.head\(\)\?)\)",
        r"assert_eq!(\2, \1)",
    ),
]


def git(*words: str) -> str:
    return subprocess.check_output(["git", *words], text=True)


def is_at_hand() -> bool:
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, check=False).returncode == 0


def files(suffix: str) -> dict[str, str]:
    names = git("ls-tree", "-r", "--name-only", COMMIT).splitlines()
    return {it: git("show", f"{COMMIT}:{it}") for it in names if it.endswith(suffix)}


def typed(block: Block) -> str:
    """Without the prompts and the output of a console."""
    if block.language != "console":
        return block.text
    return "".join(re.findall(r"^\w*\$ +(.*\n)", block.text, re.MULTILINE))


def breaks(words: str) -> None:
    if words not in Path("CHANGELOG.md").read_text(encoding="utf-8"):
        raise Failure(f"the changelog does not list this break: {words}")


class Manual:
    def __init__(self) -> None:
        self.blocks = {
            f"{Path(name).stem}#{number}": block
            for name, page in files(".md").items()
            for number, block in enumerate(blocks(page), 1)
        }
        self.unused = {
            key for key, it in self.blocks.items() if it.language not in ("", "text")
        }

    def fill(self, template: str) -> str:
        return re.sub(r"(?m)^ *@(.*)\n", lambda it: self.expand(it[1]), template)

    def expand(self, line: str) -> str:
        if words := re.fullmatch(r"breaks (.*)", line):
            breaks(words[1])
            return ""
        if keys := re.fullmatch(r"omits (.*?): .*", line):
            self.unused -= set(keys[1].split())
            return ""
        key, *edits = line.split(" | ")
        self.unused.discard(key)
        text = typed(self.blocks[key])
        for old, new in (edit.split(" =>") for edit in edits):
            if old not in text:
                raise Failure(f"{key} has no {old!r}")
            text = text.replace(old, new.strip())
        return text


def doctests(text: str) -> str:
    """Rust whose doctests are the fenced blocks of this text."""
    return f'#![doc = r####"\n{text}"####]\n'


def rustdoc_examples() -> str:
    examples = []
    for name, text in files(".rs").items():
        if not name.startswith(NOT_SHOWN):
            comments = "".join(re.findall(r"(?m)^ *//[/!] ?(.*\n)", text))
            comments = comments.replace(
                '!("../', f'!("{Path(name).resolve().parent.parent}/'
            )
            examples += re.findall(r"(?ms)^```.*?^```\n", comments)
    for words, old, new in UPGRADES:
        breaks(words)
        examples = [re.sub(old, new, it, count=1) for it in examples]
    return "".join(examples)


def keeps_its_files() -> None:
    """The tests open these, so they must stay as the release wrote them."""
    if changed := git(
        "diff",
        "--name-only",
        "-M100%",
        "--diff-filter=MD",
        COMMIT,
        "--",
        "*/fixtures/*",
    ):
        raise Failure(f"these have changed:\n{changed}")


def flags(listing: str) -> set[tuple[str, str]]:
    """Each command with each of its long and short flags, and with none."""
    lines = re.findall(r"(?m)^(kvsev(?: \w[\w-]*)?)((?: -[\w-]+)*)", listing)
    return {
        (command, flag) for command, names in lines for flag in ["", *names.split()]
    }


def keeps_its_flags() -> None:
    today = flags(Path("api/command.txt").read_text(encoding="utf-8"))
    for command, flag in flags(git("show", f"{COMMIT}:api/command.txt")) - today:
        breaks(f"`{flag or command}` are gone")


def checks(build: Build) -> dict[str, Callable[[], object]]:
    manual = Manual()
    script, snippets = (
        manual.fill((HERE / name).read_text(encoding="utf-8"))
        for name in ("release.sh", "release.rs.in")
    )
    if manual.unused:
        raise Failure(f"nothing runs or omits {sorted(manual.unused)}")
    start = f"commit={COMMIT}\n"
    saved = {
        "snippets.rs": doctests(snippets),
        "rustdoc.rs": doctests(rustdoc_examples()),
    }
    start += "".join(
        f"printf %s {shlex.quote(text)} >{name}\n" for name, text in saved.items()
    )
    parts = re.findall(r"(?m)^try_(\w+)\(\)", script)
    return {
        "release/files": keeps_its_files,
        "release/flags": keeps_its_flags,
    } | {
        f"release/{it}": partial(
            run, f"{start}{script}\ntry_{it}", build, with_internal=True
        )
        for it in parts
    }
