"""The workspace as `cargo test` builds it, so that nothing is compiled twice."""

import json
import subprocess
from pathlib import Path


class Build:
    def __init__(self) -> None:
        command = ["cargo", "build", "--quiet", "--locked", "--workspace", "--lib"]
        # An example brings in the features of the tests' dependencies.
        command += ["--example=evidence", "--example=own_payload"]
        command += [
            "--bin=kvsev",
            "--bin=kvsev-lab",
            "--bin=kvsev-example-vmm",
            "--bin=bank",
        ]
        output = subprocess.check_output(
            [*command, "--message-format=json-render-diagnostics"], text=True
        )
        self.messages = [json.loads(line) for line in output.splitlines()]
        self.metadata = json.loads(
            subprocess.check_output(["cargo", "metadata", "--format-version=1"])
        )
        self.target = Path(self.metadata["target_directory"])
        self.programs = self.target / "debug"

    def rustc_flags(self, with_internal: bool) -> list[str]:
        """Lets a program use our libraries and others' that we name, with the tests' features."""
        members = set(self.metadata["workspace_members"])
        nodes = [it for it in self.metadata["resolve"]["nodes"] if it["id"] in members]
        named = members.union(*(node["dependencies"] for node in nodes))
        for package in self.metadata["packages"]:
            is_internal = str(package["description"]).startswith("Internal to KVSEV:")
            if is_internal and not with_internal:
                named.discard(package["id"])
        flags, libraries = [f"-Ldependency={self.programs}/deps"], []
        for message in self.messages:
            flags += [f"-L{path}" for path in message.get("linked_paths", [])]
            rlibs = [it for it in message.get("filenames", []) if it.endswith(".rlib")]
            if rlibs and message["package_id"] in named:
                rank = message["profile"]["opt_level"], message["package_id"]
                libraries.append((rank, message["target"]["name"], rlibs[0]))
        # A crate that a macro uses too is built twice, and the macro's is not optimised.
        paths = {name: path for _, name, path in sorted(libraries)}
        return flags + [f"--extern={name}={path}" for name, path in paths.items()]
