"""Accepts connections, and keeps slow, silent or numerous ones from using the service up.

aiohttp limits none of these, and asyncio shows a TLS connection only once its handshake is over. So:

1. `LimitedSite` accepts each socket itself. At its limit, it drops an idle connection or refuses the new one.
2. A `_Connection` passes the data on to aiohttp, and counts the bytes of a request's head, which is the request
   line and the headers.
3. `track_requests` marks the connection as busy while a handler runs.
4. Every second, a sweep visits the connections that are not busy, and drops any whose head is too slow or
   large.

Waits are counted in sweeps and not by the clock, so that a client is not blamed while the service is held up.
"""

import asyncio
import errno
import logging
import resource
import socket
import ssl
from contextlib import suppress
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from trainshed.wire.http import xml

# The service listens on a local address, and perhaps on an outer one too. Each has a `LimitedSite` with this limit,
# so that other machines cannot crowd out this one's jobs.
MAX_CONNECTIONS = 4096
HEAD_TIMEOUT_S = 30
LARGE_HEAD_BYTES = 256 << 10
READER_TIMEOUT_S = 600  # A client that takes none of its answer for this long loses its connection.
SWEEP_EVERY_S = 1.0

_LARGE_HEAD_SWEEPS = 2  # A head is refused once so many sweeps have found it over LARGE_HEAD_BYTES.
# A connection is idle after so many sweeps. One that has waited for less may be about to send its request.
_IDLE_SWEEPS = 2
_WANTED_DESCRIPTORS = 65_536
# A connection may hold two file descriptors, its socket and a file. That is doubled, since two sites share the supply.
_DESCRIPTORS_PER_CONNECTION = 2 * 2
_ACCEPTS_AT_ONCE = 128
_ACCEPT_PAUSE_S = 0.1
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

_log = logging.getLogger(__name__)
# For aiohttp. A malformed request gets its answer, and must not fill the log with traces or quote a key there.
http_log = logging.getLogger(f"{__name__}.http")
http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


def raise_descriptor_limit() -> None:
    """Let the process open more files, since the usual 1,024 are too few for a shared service."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _WANTED_DESCRIPTORS:  # A negative value means that there is no limit.
        wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@web.middleware
async def track_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Mark a connection as busy while its handler runs. An application that a `LimitedSite` serves needs this."""
    connection = request.transport.get_protocol() if request.transport else None
    if not isinstance(connection, _Connection):
        return await handler(request)
    connection.is_busy = True
    try:
        return await handler(request)
    finally:
        connection.start_waiting(request)


class LimitedSite(web.BaseSite):
    """Serves an application on a listening socket, with a limit on connections and on their waits."""

    def __init__(
        self, runner: web.BaseRunner, listener: socket.socket, tls: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(runner)
        assert runner.server is not None
        self._new_http_protocol = runner.server  # Calling this makes aiohttp's protocol for one connection.
        self._listener = listener
        self._tls = tls
        self._loop = asyncio.get_running_loop()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(MAX_CONNECTIONS, descriptors // _DESCRIPTORS_PER_CONNECTION)
        self._open: set[_Connection] = set()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.TimerHandle | None = None
        self._has_warned = False

    @property
    def name(self) -> str:
        return str(self._listener.getsockname())

    async def start(self) -> None:
        await super().start()
        self._listener.setblocking(False)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Accepted sockets inherit this option. With it, the kernel ends a connection whose client takes no data,
            # even while the kernel itself is sending a file (sendfile).
            self._listener.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(READER_TIMEOUT_S * 1000)
            )
        self._listen()

    async def stop(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for handshake in self._handshakes:
            handshake.cancel()
        if self._sweeper:
            self._sweeper.cancel()
        await super().stop()

    def _listen(self) -> None:
        """Have the event loop call `_accept` whenever a client connects, unless `stop` has closed the socket."""
        is_open = self._listener.fileno() >= 0
        if is_open:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        """Admit or refuse a batch of the clients that wait to connect. `accept` raises when none is left."""
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                accepted, _ = self._listener.accept()
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    # Descriptors or memory have run out. Without a pause, the loop would call this again at once.
                    self._warn(f"Cannot accept a connection: {error.strerror}.")
                    self._make_room()
                    self._loop.remove_reader(self._listener)
                    self._loop.call_later(_ACCEPT_PAUSE_S, self._listen)
                return
            accepted.setblocking(False)
            if len(self._open) < self._limit or self._make_room():
                self._admit(accepted)
            else:
                self._refuse(accepted)

    def _admit(self, accepted: socket.socket) -> None:
        """Count the connection as open, and start to serve it. Sweeps run only while some connection is open."""
        connection = _Connection(accepted, self._new_http_protocol(), open_connections=self._open)
        self._open.add(connection)
        handshake = self._loop.create_task(self._handshake(accepted, connection))
        self._handshakes.add(handshake)
        handshake.add_done_callback(self._handshakes.discard)
        if self._sweeper is None:
            self._sweeper = self._loop.call_later(SWEEP_EVERY_S, self._sweep)

    async def _handshake(self, accepted: socket.socket, connection: "_Connection") -> None:
        """Hand the socket over to asyncio, which first does the TLS handshake if the site has TLS."""
        try:
            await self._loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls)
        except OSError:  # The handshake failed, and asyncio closes the socket.
            self._open.discard(connection)

    def _refuse(self, accepted: socket.socket) -> None:
        problem = f"The service has {self._limit} connections in use, which is its limit."
        self._warn(problem)
        with accepted, suppress(OSError):
            if self._tls is None:
                accepted.send(_error_answer("503 Service Unavailable", "SlowDown", f"{problem} Try again."))
                accepted.recv(LARGE_HEAD_BYTES)  # Unread data would turn the close into a reset.

    def _make_room(self) -> bool:
        """Drop the connection that has been idle longest, never-used ones first. Return whether there was one."""
        idle = [each for each in self._open if not each.is_busy and each.waited_sweeps >= _IDLE_SWEEPS]
        if not idle:
            return False
        never_used = [each for each in idle if not each.was_used]
        max(never_used or idle, key=lambda each: each.waited_sweeps).drop()
        return True

    def _sweep(self) -> None:
        for connection in list(self._open):
            connection.check_wait()
        self._sweeper = self._loop.call_later(SWEEP_EVERY_S, self._sweep) if self._open else None

    def _warn(self, problem: str) -> None:
        """Log the site's first problem only, so that a flood of connections cannot fill the log."""
        if not self._has_warned:
            _log.warning("%s If that is ordinary use, raise `ulimit -Hn` for the service.", problem)
        self._has_warned = True


class _Connection(asyncio.Protocol):
    """Stands between the transport and aiohttp, to know how long a request's head is taking."""

    def __init__(
        self, accepted: socket.socket, http: asyncio.Protocol, open_connections: set["_Connection"]
    ) -> None:
        self._socket = accepted
        self._http = http
        self._open_connections = open_connections  # The site's set, which this one leaves when it closes.
        self._transport: asyncio.Transport | None = None  # None until the handshake ends, and once closed.
        # These four count from the last answer, or else from the connection's start.
        self.waited_sweeps = 0  # The sweeps that found it not busy.
        self._head_bytes = 0  # How much of the next request has arrived.
        self._head_sweeps = 0  # The sweeps during which a head was due.
        self._large_head_sweeps = 0  # The sweeps during which the head was over LARGE_HEAD_BYTES.
        # A request that was answered before its body had arrived. The rest of that body is no part of a head.
        self._answered_early: web.Request | None = None
        self.is_busy = False  # A handler is running.
        self.was_used = False  # At least one request has been answered.

    def start_waiting(self, answered: web.Request) -> None:
        """Note that a request has been answered, and start to time the wait for the next."""
        self.is_busy = False
        self.was_used = True
        self.waited_sweeps = 0
        self._head_bytes = 0
        self._head_sweeps = 0
        self._large_head_sweeps = 0
        # A handler may refuse a request without reading its body. aiohttp then reads on for a while, so that a
        # client that is still sending gets to see the answer.
        self._answered_early = None if answered.content.is_eof() else answered

    def check_wait(self) -> None:
        """Count one sweep, and drop the connection if its request's head is too slow or too large."""
        if self.is_busy:
            return
        self.waited_sweeps += 1
        # A new connection must send a request soon. A used one may stay silent until it begins its next.
        is_head_due = self._head_bytes > 0 or not self.was_used
        if is_head_due:
            self._head_sweeps += 1
        # One sweep over the limit proves nothing: until a handler starts, `_head_bytes` counts the body too.
        if self._head_bytes > LARGE_HEAD_BYTES:
            self._large_head_sweeps += 1
        if self._large_head_sweeps >= _LARGE_HEAD_SWEEPS:
            problem = f"The request's headers go on past {LARGE_HEAD_BYTES} bytes."
            self.drop(_error_answer("400 Bad Request", "RequestHeaderSectionTooLarge", problem))
        elif self._head_sweeps * SWEEP_EVERY_S > HEAD_TIMEOUT_S:
            self._drop_as_too_slow()

    def _drop_as_too_slow(self) -> None:
        if self._head_bytes:
            problem = f"The request's headers did not arrive within {HEAD_TIMEOUT_S} seconds."
            self.drop(_error_answer("400 Bad Request", "RequestTimeout", problem))
        else:
            self.drop()  # The client has sent nothing, so there is no request to answer.

    def drop(self, answer: bytes = b"") -> None:
        """Close the connection at once. `answer` is written first, unless the handshake is still going on."""
        self._open_connections.discard(self)
        if self._transport is None:
            # The socket is asyncio's to close. A shutdown ends the connection, and asyncio then closes it.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        else:
            if not self._transport.is_closing():
                self._transport.write(answer)
            self._transport.abort()

    # asyncio calls the methods below, and each passes the call on to aiohttp.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        is_rest_of_body = self._answered_early is not None and not self._answered_early.content.is_eof()
        if not is_rest_of_body:
            self._head_bytes += len(data)
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open_connections.discard(self)
        self._transport = self._answered_early = None
        # When READER_TIMEOUT_S runs out, the kernel's error arrives as a TimeoutError. A handler would take that for
        # a timeout of its own, so it gets a reset instead.
        self._http.connection_lost(ConnectionResetError(str(exc)) if isinstance(exc, TimeoutError) else exc)


def _error_answer(status: str, code: str, message: str) -> bytes:
    """Return a whole HTTP response in S3's form, since the request has not said which service it is for."""
    content = xml.DECLARATION + xml.element("Error", {"Code": code, "Message": message})
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/xml\r\nContent-Length: {len(content)}\r\n"
    return f"{head}Connection: close\r\n\r\n{content}".encode()
