"""Prints what the other scripts need to know of the packages that we publish."""

import json
import subprocess
import sys
from typing import Any


def published() -> list[dict[str, Any]]:
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    return [package for package in packages if package["publish"] != []]


def features(package: dict[str, Any]) -> list[str]:
    return sorted(set(package["features"]) - {"default"})


def is_library(package: dict[str, Any]) -> bool:
    return any("lib" in target["kind"] for target in package["targets"])


def is_internal(package: dict[str, Any]) -> bool:
    return bool(package["description"].startswith("Internal to KVSEV:"))


def main(question: str) -> None:
    for package in published():
        name, names = package["name"], features(package)
        if question == "names":
            print(name)
        elif question == "public":
            if is_library(package) and not is_internal(package):
                print(name, *names)
        elif question == "internal":
            if is_internal(package):
                print(name)
        else:
            sys.exit("usage: packages.py names | public | internal")


if __name__ == "__main__":
    main(sys.argv[1])
