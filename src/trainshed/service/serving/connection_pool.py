"""HTTP/1.1 exchanges with one server, over connections that stay open.

It uses aiohttp's writer and parser without its ClientSession, which would cost a fifth of the proxy's time.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from aiohttp import ClientError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict

from trainshed.model.inference.servers import ServerAddress

Body = bytes | AsyncIterator[bytes]  # With an iterator, the caller must give a Content-Length header.

_CONNECT_TIMEOUT_S = 5
# Less than any common server keeps an idle connection, so that none is closed just as a request goes out.
_KEEP_ALIVE_S = 1
_READ_BUFFER_BYTES = 64 << 10
_FIRST_FINAL_STATUS = 200
_FIRST_FAILED_STATUS = 300
_BREAKS = (ClientError, HttpProcessingError, OSError)


class Unreachable(Exception):
    """No connection could be made. The request was not sent, so another replica may take it."""


class Broken(Exception):
    """The request may have been sent, but its answer did not come to its end."""

    def __init__(self, *, timed_out: bool) -> None:
        self.timed_out = timed_out


class Exchange:
    """One request and its answer. It holds a connection until `release`."""

    def __init__(self, pool: "ConnectionPool", connection: ResponseHandler, timeout_s: float) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._pool = pool
        self._connection = connection
        self._content: StreamReader | None = None
        self._timed_out = False
        self._timer = asyncio.get_running_loop().call_later(timeout_s, self._time_out)

    async def send(self, request_line: str, headers: CIMultiDict[str], body: Body) -> None:
        """Send the request, and read the head of its answer. Raises Broken."""
        writer = StreamWriter(self._connection, asyncio.get_running_loop())
        # A server may answer and close before it has read the body.
        with suppress(ConnectionError):
            await writer.write_headers(request_line, headers)
            if isinstance(body, bytes):
                await writer.write(body, drain=False)
            else:
                async for piece in body:
                    await writer.write(piece)
            # aiohttp holds the headers back to send them with the body's first bytes, and there may be none.
            writer.send_headers()
        try:
            while self.status < _FIRST_FINAL_STATUS:  # Skip interim answers, such as 100 Continue.
                head, self._content = await self._connection.read()
                self.status = head.code
                self.headers = head.headers
        except _BREAKS:
            raise Broken(timed_out=self._timed_out) from None

    async def next_piece(self) -> bytes:
        """Return some more of the answer's body, or nothing at its end. Raises Broken."""
        assert self._content is not None
        try:
            piece = await self._content.readany()
        except _BREAKS:
            raise Broken(timed_out=self._timed_out) from None
        if self._timed_out and not piece:  # An answer without a length seems complete when it is cut off.
            raise Broken(timed_out=True)
        return piece

    def release(self) -> None:
        """Give the connection back if it can take another request, and otherwise close it. Call this once."""
        self._timer.cancel()
        transport = self._connection.transport
        is_finished = self._content is not None and self._content.at_eof()
        # A server that refuses a request may leave its body unread, and take that for the next caller's request.
        was_accepted = self.status < _FIRST_FAILED_STATUS
        has_ended_well = is_finished and was_accepted
        # Bytes in the write buffer are a part of the request that has not been sent.
        if has_ended_well and transport and transport.get_write_buffer_size() == 0:
            self._pool.keep(self._connection)
        else:
            self._connection.abort()

    def _time_out(self) -> None:
        self._timed_out = True
        if self._connection.transport:
            self._connection.transport.abort()


class ConnectionPool:
    """The connections to one server. There is one for each request in flight."""

    def __init__(self, address: ServerAddress) -> None:
        self._address = address
        self._headers = {"Host": "localhost", **address.headers}
        # Pairs of an expiry time and an idle connection, soonest first.
        self._idle: deque[tuple[float, ResponseHandler]] = deque()
        self._sweeper: asyncio.TimerHandle | None = None  # The next call of `_sweep`, if one is planned.

    async def request(
        self, method: str, path: str, headers: Mapping[str, str], body: Body, timeout_s: float
    ) -> Exchange:
        """Return an exchange whose answer's body is still to be read. Raises Unreachable or Broken."""
        sent = CIMultiDict({**headers, **self._headers})
        if isinstance(body, bytes):
            sent["Content-Length"] = str(len(body))
        connection = self._take_idle()
        if connection is None:
            connection = await self._connect()
        exchange = Exchange(self, connection, timeout_s)
        try:
            await exchange.send(f"{method} {path} HTTP/1.1", sent, body)
        except BaseException:
            exchange.release()
            raise
        return exchange

    def keep(self, connection: ResponseHandler) -> None:
        """Take a connection back, until it is used again or expires."""
        if connection.should_close:
            connection.close()
            return
        self._idle.append((time.monotonic() + _KEEP_ALIVE_S, connection))
        if self._sweeper is None:
            self._sweep()

    def _take_idle(self) -> ResponseHandler | None:
        while self._idle:
            expires_at, connection = self._idle.pop()
            if connection.is_connected() and not connection.should_close and time.monotonic() < expires_at:
                return connection
            connection.close()
        return None

    def _sweep(self) -> None:
        """Close the connections that have expired, and come back for the next."""
        now = time.monotonic()
        while self._idle and self._idle[0][0] <= now:
            self._idle.popleft()[1].close()
        self._sweeper = None
        if self._idle:
            self._sweeper = asyncio.get_running_loop().call_later(self._idle[0][0] - now, self._sweep)

    async def _connect(self) -> ResponseHandler:
        loop = asyncio.get_running_loop()
        connection = ResponseHandler(loop)
        connection.set_response_params(
            read_until_eof=True, auto_decompress=False, read_bufsize=_READ_BUFFER_BYTES
        )
        address = self._address
        try:
            if address.socket_path:
                await loop.create_unix_connection(lambda: connection, address.socket_path)
            else:
                assert address.host is not None
                assert address.port is not None
                connecting = loop.create_connection(lambda: connection, address.host, address.port)
                await asyncio.wait_for(connecting, _CONNECT_TIMEOUT_S)
        except (OSError, asyncio.TimeoutError):
            raise Unreachable from None
        return connection
