"""The sockets of the model server's supervisor, and the loop that waits on them.

The supervisor is the server's first process. It hands each request to a worker, a process that runs the user's
handlers. It never reads such a request, and only peeks at the first line to choose a pool of workers. That leaves the
whole request in the socket for the worker. The sockets to the workers are watched here too.
"""

from __future__ import annotations

import selectors
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from _trainshed_server.exchange import Exchange
from _trainshed_server.messages import Response

CLIENT_TIMEOUT_S = 1  # The longest for which a client can hold up the supervisor.
_MAX_REQUEST_LINE_BYTES = 4096
_MAX_SIGNAL_BYTES = 4096  # The most that are discarded at once. Each stands for one signal.
_PAUSE_S = 0.001  # Keeps the loop from spinning on a socket that is readable, but of no use yet.


class Connections:
    """Holds clients' connections between their requests.

    When a request begins to arrive, `on_request` gets the connection and the request's first line, which is
    still unread. The connection must then come back through `take_back`, `answer`, `refuse` or `close`.
    """

    def __init__(self, listener: socket.socket, on_request: Callable[[socket.socket, bytes], None]) -> None:
        self._listener = listener
        self._on_request = on_request
        self._selector = selectors.DefaultSelector()
        self._open: set[socket.socket] = set()
        # For each connection whose first line is still unfinished: when that line began to arrive.
        self._partial_since: dict[socket.socket, float] = {}
        listener.setblocking(False)
        self.watch(listener, self._accept)
        # Python writes a byte to this pair of sockets when a signal arrives, which makes `wait` return.
        signalled, self._signaller = socket.socketpair()
        self._signaller.setblocking(False)
        self._open.add(self._signaller)
        signal.set_wakeup_fd(self._signaller.fileno())
        self.watch(signalled, lambda: signalled.recv(_MAX_SIGNAL_BYTES))

    def wait(self, timeout_s: float) -> None:
        """Wait for the watched sockets, and call the functions of those that are readable."""
        for key, _ in self._selector.select(timeout_s):
            if key.fileobj in self._open:  # An earlier function may have closed it.
                key.data()

    def watch(self, watched: socket.socket, on_readable: Callable[[], object]) -> None:
        self._open.add(watched)
        self._selector.register(watched, selectors.EVENT_READ, on_readable)

    def take_back(self, connection: socket.socket, *, is_reusable: bool) -> None:
        """Wait for the connection's next request, or close it."""
        if is_reusable:
            self.watch(connection, lambda: self._peek(connection))
        else:
            self.close(connection)

    def answer(self, exchange: Exchange, response: Response) -> None:
        """Write the supervisor's own response to a request."""
        connection = exchange.connection
        connection.settimeout(CLIENT_TIMEOUT_S)
        try:
            exchange.send(response)
        except OSError:
            exchange.close_connection = True
        connection.setblocking(True)
        self.take_back(connection, is_reusable=not exchange.close_connection)

    def refuse(self, connection: socket.socket, response: Response) -> None:
        """Answer a request that may be partly unread, and close its connection."""
        self.answer(Exchange(connection), response)  # A new Exchange has `close_connection` set.

    def close(self, closing: socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(closing)
        with suppress(OSError):
            closing.shutdown(socket.SHUT_RDWR)  # A process that a handler forked may have a copy.
        self._open.discard(closing)
        self._partial_since.pop(closing, None)
        closing.close()

    def stop_listening(self) -> None:
        """Accept the connections that are already waiting, and close the listener."""
        self._accept()
        self.close(self._listener)

    def close_in_fork(self) -> None:
        """Close a new worker's copies of all the sockets."""
        signal.set_wakeup_fd(-1)
        with suppress(OSError):  # A fork does not inherit macOS's kind of selector.
            self._selector.close()
        for each in self._open:
            each.close()

    def _accept(self) -> None:
        while True:
            try:
                connection = self._listener.accept()[0]
            except BlockingIOError:
                return
            except OSError:  # We have too many open files. The client waits until some are closed.
                time.sleep(_PAUSE_S)
                return
            connection.setblocking(True)
            self.take_back(connection, is_reusable=True)

    def _peek(self, connection: socket.socket) -> None:
        """Call `on_request` once the first line is whole. Close the connection if it has ended or is too slow."""
        start = b""
        with suppress(OSError):
            start = connection.recv(_MAX_REQUEST_LINE_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        line, newline, _ = start.partition(b"\n")
        if newline:
            self._partial_since.pop(connection, None)
            self._selector.unregister(connection)
            self._on_request(connection, line)
            return
        # The line is unfinished. The socket stays readable, so the next `wait` comes back here.
        now = time.monotonic()
        if start and now - self._partial_since.setdefault(connection, now) < CLIENT_TIMEOUT_S:
            time.sleep(_PAUSE_S)
        else:
            self.close(connection)
