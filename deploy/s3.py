"""The few S3 requests that a cluster's owner makes, signed with Signature Version 4."""

import hashlib
import hmac
import http.client
import time
from dataclasses import dataclass
from urllib.parse import quote
from xml.etree import ElementTree

REGION = "us-east-1"


class S3Error(OSError):
    """The server refused a request, or broke off its answer."""


@dataclass(frozen=True)
class Bucket:
    port: int
    name: str
    key_id: str
    secret: str

    def create(self) -> None:
        self.request("PUT", "")

    def get(self, key: str) -> bytes:
        return self.request("GET", key)

    def put(self, key: str, body: bytes) -> None:
        self.request("PUT", key, body=body)

    def delete(self, key: str) -> None:
        self.request("DELETE", key)

    def keys(self, prefix: str) -> list[str]:
        keys: list[str] = []
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self.request("GET", "", query))
            keys += (key.text or "" for key in page.findall("{*}Contents/{*}Key"))
            if not (token := page.findtext("{*}NextContinuationToken")):
                return keys
            query["continuation-token"] = token

    def request(
        self,
        method: str,
        key: str,
        query: dict[str, str] | None = None,
        body: bytes = b"",
    ) -> bytes:
        path = quote(f"/{self.name}/{key}" if key else f"/{self.name}")
        pairs = sorted((query or {}).items())
        search = "&".join(f"{name}={quote(value, safe='')}" for name, value in pairs)
        headers = self.sign(method, path, search, body)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        try:
            connection.request(method, f"{path}?{search}", body, headers)
            response = connection.getresponse()
            answer = response.read()
        except http.client.HTTPException as error:
            raise S3Error(f"{method} {path}: {error!r}") from error
        finally:
            connection.close()
        if response.status >= 300:
            raise S3Error(f"{method} {path}: {response.status} {answer[:300]!r}")
        return answer

    def sign(self, method: str, path: str, search: str, body: bytes) -> dict[str, str]:
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        headers = {
            "host": f"127.0.0.1:{self.port}",
            "x-amz-content-sha256": digest,
            "x-amz-date": now,
        }
        names = ";".join(headers)
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        request = f"{method}\n{path}\n{search}\n{lines}\n{names}\n{digest}"
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        hashed = hashlib.sha256(request.encode()).hexdigest()
        mac = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashed}"]:
            mac = hmac.digest(mac, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, "
            f"SignedHeaders={names}, Signature={mac.hex()}"
        )
        return headers
