"""Counts S3 requests by kind, on their way from one server to the object store."""

import http.client
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

KINDS = ["PUT of a record", "other PUT", "GET", "LIST", "HEAD", "DELETE", "POST"]


def kind_of(method: str, target: str) -> str:
    url = urlsplit(target)
    query = parse_qs(url.query, keep_blank_values=True)
    match method:
        case "PUT":
            is_record = url.path.rpartition("/")[2].startswith("log-")
            return "PUT of a record" if is_record else "other PUT"
        case "GET" if "list-type" in query:
            return "LIST"
        case "POST" if "delete" in query:
            return "DELETE"
    return method


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = upstream
        self.seen: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take(self) -> Counter[str]:
        """The requests since the last call."""
        seen = self.seen[:]
        del self.seen[: len(seen)]
        return Counter(seen)


class Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        # If either side hangs up, the other sees the same.
        with suppress(OSError, http.client.HTTPException):
            super().handle()
        self.upstream.close()

    def forward(self) -> None:
        self.server.seen.append(kind_of(self.command, self.path))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # The signature covers the headers, so even Host stays as it is.
        self.upstream.request(self.command, self.path, body, dict(self.headers.items()))
        response = self.upstream.getresponse()
        answer = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() == "transfer-encoding":
                name, value = "content-length", str(len(answer))
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_PUT = do_GET = do_HEAD = do_DELETE = do_POST = forward
