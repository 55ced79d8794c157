"""A small HTTP client that repeats one request. It does little, so that the server gets most of the CPU."""

import asyncio
import hashlib
import re
import time
from typing import NamedTuple

from trainshed.protocol.signatures.sign import sign

JSON = {"Content-Type": "application/json", "Accept": "application/json"}
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


class Target(NamedTuple):
    """A server, and the bytes of a whole request to it."""

    address: int | str  # A port on loopback, or the path of a Unix socket.
    request: bytes


class Measurement(NamedTuple):
    """The latency of each request, sorted, and the time that all of them took."""

    latencies_s: list[float]
    elapsed_s: float

    @property
    def per_second(self):
        return len(self.latencies_s) / self.elapsed_s

    def percentile_s(self, percent):
        return self.latencies_s[len(self.latencies_s) * percent // 100]


def plain_target(address, path, body):
    return Target(address, _request(path, {**JSON, "Host": "127.0.0.1"}, body))


def signed_target(shed, endpoint, body):
    """Return an InvokeEndpoint request. It is signed once, and the service checks the signature each time."""
    path, host = f"/endpoints/{endpoint}/invocations", shed.endpoint.removeprefix("http://")
    headers = sign(
        "POST",
        path,
        {},
        JSON,
        host=host,
        payload_sha256=hashlib.sha256(body).hexdigest(),
        service="sagemaker",
        region=shed.connection.region,
        access_key_id=shed.connection.access_key_id,
        secret=shed.connection.secret,
    )
    return Target(int(host.rpartition(":")[2]), _request(path, headers, body))


def measure(target, expected, *, clients, seconds):
    """Have each client send the request again and again, on one connection. Every answer must be `expected`."""

    async def all_clients():
        started = time.perf_counter()
        each = await asyncio.gather(*(_client(target, expected, started + seconds) for _ in range(clients)))
        return Measurement(sorted(s for latencies in each for s in latencies), time.perf_counter() - started)

    return asyncio.run(all_clients())


def _request(path, headers, body):
    lines = [f"POST {path} HTTP/1.1", f"Content-Length: {len(body)}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body


async def _client(target, expected, deadline):
    if isinstance(target.address, int):
        reader, writer = await asyncio.open_connection("127.0.0.1", target.address)
    else:
        reader, writer = await asyncio.open_unix_connection(target.address)
    latencies = []
    try:
        while not latencies or time.perf_counter() < deadline:
            sent_at = time.perf_counter()
            writer.write(target.request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(_CONTENT_LENGTH.search(head)[1]))
            latencies.append(time.perf_counter() - sent_at)
            if not head.startswith(b"http/1.1 200") or body != expected:
                raise ConnectionError(f"A wrong answer: {head + body!r}")
    finally:
        writer.close()
    return latencies
