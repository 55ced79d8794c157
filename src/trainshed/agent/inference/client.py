"""Sends HTTP requests to a model's server, for the health checks and for a transform job.

The server may listen on a Unix socket or in a private network, so callers give a `Connect` in place of an address.
"""

import http.client
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import IO

Connect = Callable[[], socket.socket]  # Returns a new connection to a server. Raises OSError.
NO_ANSWER = (OSError, http.client.HTTPException)
_BLOCK_BYTES = 1 << 20


@contextmanager
def request(
    connect: Connect,
    method: str,
    path: str,
    *,
    timeout_s: float,
    body: bytes | IO[bytes] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Iterator[http.client.HTTPResponse]:
    """Send one request, and yield its response. A body that is a file is sent in chunks.

    Raises one of NO_ANSWER if the server does not answer.
    """
    # "localhost" only supplies the Host header. Nothing connects to it, since `connect` gives the socket.
    with closing(http.client.HTTPConnection("localhost", blocksize=_BLOCK_BYTES)) as connection:
        connection.sock = connect()
        connection.sock.settimeout(timeout_s)
        # A server may refuse a large body before it has read it, and its answer says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path, body, dict(headers or {}))
        with connection.getresponse() as response:
            yield response


def describe_silence(error: Exception, timeout_s: float) -> str:
    """Return what a server did in place of answering, as the end of a sentence."""
    if isinstance(error, TimeoutError):
        return f"gave no answer in {timeout_s:g} s"
    if isinstance(error, ConnectionRefusedError | FileNotFoundError):
        return "was not listening"
    return "closed the connection before it had answered"
