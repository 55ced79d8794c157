"""Reads one HTTP request from a connection and writes its response.

Both kinds of process in the model server use it: the workers, which run the model, and the supervisor, which routes.

The standard library's request handler does the parsing. A response is sent whole, or as a chunked stream if the model
gives it in parts.
"""

from __future__ import annotations

import socket
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from _trainshed_server.messages import Request, Response

_MAX_LINE_BYTES = 65536
_FRAMING_HEADERS = ("connection", "content-length", "content-type", "transfer-encoding")
_BYTES_WORTH_A_COPY = 65536  # Up to this size, a body goes out in one write with its headers.


class BadRequest(ConnectionError):
    """The request was cut short, or is not HTTP. Nothing more can be read from its connection."""


class ClientGone(ConnectionError):
    """The client closed the connection before it had the whole answer."""


class Exchange(BaseHTTPRequestHandler):
    """Reads a request and writes its response as two steps, where the base class would loop over a connection.

    `on_write` is called before each write.
    """

    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, on_write: Callable[[], None] = lambda: None) -> None:
        # The base class's __init__ is not called, since it would serve the whole connection.
        self.connection = connection
        self.wfile = self  # type: ignore[assignment]
        self.request_version = self.protocol_version
        self.close_connection = True  # `parse_request` clears this if the client keeps the connection alive.
        self.is_streaming = False  # Whether the headers of a chunked response have been sent.
        self._on_write = on_write
        self._small_body = b""  # `_send_whole` leaves a body here, for `write` to send with the headers.

    def read_request(self) -> Request:
        """Return the request with its whole body. Raises BadRequest."""
        with self.connection.makefile("rb") as self.rfile:
            self.raw_requestline = self.rfile.readline(_MAX_LINE_BYTES)
            if not self.parse_request():
                raise BadRequest
            request = Request(self.command, self.path, self.headers.raw_items(), b"", self.send_part)
            try:
                if request.header("Transfer-Encoding").lower() == "chunked":
                    request.body = self._read_chunks()
                else:
                    request.body = self._read(int(request.header("Content-Length") or 0))
            except ValueError:
                self.send_error(HTTPStatus.BAD_REQUEST, "A length is not a valid number")
                raise BadRequest from None
        return request

    def send(self, response: Response) -> None:
        """Write the response. If `send_part` has sent headers already, only the response's body is used."""
        if isinstance(response.body, bytes) and not self.is_streaming:
            self._send_whole(response, response.body)
            return
        parts = [response.body] if isinstance(response.body, bytes) else response.body
        for part in parts:
            # The headers wait for the first part, so that a failure before it still gets its own status.
            self._start_stream(response)
            self._send_chunk(part)
        self._start_stream(response)
        self.write(b"0\r\n\r\n")  # An empty chunk ends the stream.

    def send_part(self, content: bytes, content_type: str) -> None:
        """Send a part of the answer now, while the user's code still runs. The first part sends the headers too."""
        self._start_stream(Response(content_type=content_type))
        self._send_chunk(content)

    def write(self, content: bytes) -> None:
        """Write to the client. The base class calls this, as its `wfile`."""
        self._on_write()
        content += self._small_body
        self._small_body = b""
        try:
            self.connection.sendall(content)
        except OSError as error:
            raise ClientGone from error

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing: the service counts the requests."""

    def _read(self, size: int) -> bytes:
        if size < 0:
            raise ValueError(size)
        content = self.rfile.read(size)
        if len(content) < size:
            raise BadRequest
        return content

    def _read_chunks(self) -> bytes:
        """Return a chunked body. Each chunk follows a line with its size in hex, such as `1a` or `1a;name=value`."""
        chunks = []
        while True:
            size = int(self.rfile.readline(_MAX_LINE_BYTES).partition(b";")[0], 16)
            if size == 0:
                break
            chunks.append(self._read(size))
            self._read(len(b"\r\n"))
        while self.rfile.readline(_MAX_LINE_BYTES).strip():  # The trailers.
            pass
        return b"".join(chunks)

    def _send_whole(self, response: Response, body: bytes) -> None:
        if response.status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED):
            body = b""
        self._add_headers(response, "Content-Length", str(len(body)))
        if len(body) <= _BYTES_WORTH_A_COPY:
            self._small_body = body
            self.end_headers()
        else:
            self.end_headers()
            self.write(body)

    def _start_stream(self, response: Response) -> None:
        if not self.is_streaming:
            self._add_headers(response, "Transfer-Encoding", "chunked")
            self.end_headers()
            self.is_streaming = True

    def _send_chunk(self, content: bytes) -> None:
        if content:  # An empty chunk would end the stream.
            self.write(b"%x\r\n%b\r\n" % (len(content), content))

    def _add_headers(self, response: Response, framing: str, framing_value: str) -> None:
        """Buffer the status and the headers. `framing` is the header that tells the client where the body ends."""
        headers = {
            name: str(value)
            for name, value in response.headers.items()
            if name.lower() not in _FRAMING_HEADERS
        }
        headers[framing] = framing_value
        if response.content_type:
            headers["Content-Type"] = response.content_type
        if self.close_connection:
            headers["Connection"] = "close"
        # All are checked before any is buffered, so that an error can still be answered.
        for name, value in headers.items():
            text = name + value
            text.encode("latin-1")  # Raises for a character that a header cannot hold.
            if not text.replace("\t", " ").isprintable():
                raise ValueError(f"The header {name!r} of the answer holds a control character: {value!r}")
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
