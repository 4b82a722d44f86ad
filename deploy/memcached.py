"""Just enough of memcached's text protocol."""

import socket
from typing import NamedTuple


class ServerError(Exception):
    """The text after `SERVER_ERROR`."""


class Item(NamedTuple):
    value: str
    cas: int


class Connection:
    def __init__(self, port: int, patience: float = 10) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), patience)
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def line(self) -> str:
        line = self.replies.readline(1024).decode()
        if not line.endswith("\r\n"):
            raise ConnectionError("the server hung up")
        if line.startswith("SERVER_ERROR "):
            raise ServerError(line.removeprefix("SERVER_ERROR ").strip())
        return line.strip()

    def ask(self, request: str) -> str:
        self.socket.sendall(f"{request}\r\n".encode())
        return self.line()

    def get(self, key: str) -> Item | None:
        match self.ask(f"gets {key}").split():
            case ["END"]:
                return None
            case ["VALUE", name, _, _, cas] if name == key:
                value, end = self.line(), self.line()
                if end == "END":
                    return Item(value, int(cas))
        raise ValueError(f"a malformed answer to `gets {key}`")

    def set(self, key: str, value: str) -> str:
        return self.ask(f"set {key} 0 0 {len(value)}\r\n{value}")

    def cas(self, key: str, value: str, cas: int) -> str:
        return self.ask(f"cas {key} 0 0 {len(value)} {cas}\r\n{value}")

    def delete(self, key: str) -> str:
        return self.ask(f"delete {key}")

    def stats(self) -> dict[str, str]:
        stats, line = {}, self.ask("stats")
        while line != "END":
            _, name, value = line.split(maxsplit=2)
            stats[name] = value
            line = self.line()
        return stats
