"""The model server's first process. It routes requests and answers /ping, and runs none of the user's code.

Each model has a pool of worker processes, which load it and answer its requests. The supervisor picks the pool from
a request's first line, and hands the connection over.
"""

from __future__ import annotations

import re
import signal
import socket
import time
from urllib.parse import unquote

from _trainshed_server.connections import CLIENT_TIMEOUT_S, Connections
from _trainshed_server.exchange import Exchange
from _trainshed_server.frameworks import Framework
from _trainshed_server.messages import Response, log, text_response
from _trainshed_server.multi_model import LoadedModels
from _trainshed_server.pool import LoadFailure, Pool
from _trainshed_server.settings import Settings

_CHECK_INTERVAL_S = 0.5
# These match the start of a request's first line, where a space or a query ends the path.
_FOR_THE_MODEL = re.compile(rb"(POST /invocations|GET /execution-parameters)[ ?]")
_FOR_A_NAMED_MODEL = re.compile(rb"POST /models/([^ ?]+)/invoke[ ?]")


class Supervisor:
    """Serves one model from `_only_pool`, or else the models of a multi-model endpoint from `_models`."""

    def __init__(self, settings: Settings, framework: Framework, listener: socket.socket) -> None:
        self._exit_code: int | None = None  # Setting it ends the loop in `run`.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        self._connections = Connections(listener, self._route)
        self._models = LoadedModels(settings, framework, self._connections)
        self._only_pool: Pool | None = None
        if not settings.is_multi_model:
            self._only_pool = Pool(settings, framework, settings.model_dir, self._connections, self._on_load)
        self._next_check = 0.0

    def run(self) -> int:
        """Serve until a signal comes or the model cannot be loaded, and return the exit code."""
        while self._exit_code is None:
            self._step()
        self._connections.stop_listening()
        self._connections.wait(0)  # Takes in the requests that have arrived, so that they are still answered.
        # After a signal, finish the requests that are under way. Only after a failed load are any left to refuse.
        while self._exit_code == 0 and any(pool.is_busy for pool in self._pools()):
            self._step()
        for pool in self._pools():
            pool.close("The model could not be loaded.")
        return self._exit_code

    def _stop(self, number: int, frame: object) -> None:
        if self._exit_code is None:
            self._exit_code = 0

    def _on_load(self, failure: LoadFailure | None) -> None:
        if failure:
            self._exit_code = 1
        else:
            log("The model is loaded.")

    def _pools(self) -> list[Pool]:
        return [self._only_pool] if self._only_pool else self._models.pools()

    def _step(self) -> None:
        self._connections.wait(_CHECK_INTERVAL_S)
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_INTERVAL_S
            for pool in self._pools():
                pool.check_workers()
        self._models.finish_unloading()

    def _route(self, connection: socket.socket, request_line: bytes) -> None:
        """Queue a request for a model's workers, or else read and answer it here."""
        pool = self._pool_for(request_line)
        if pool:
            pool.submit(connection)
            return
        exchange = Exchange(connection)
        connection.settimeout(CLIENT_TIMEOUT_S)
        try:
            request = exchange.read_request()
        except OSError:
            self._connections.close(connection)
            return
        path = request.path.partition("?")[0]
        if request.method == "GET" and path == "/ping":
            self._connections.answer(exchange, self._health())
        elif not self._only_pool and path.split("/")[1:2] == ["models"]:  # /models or /models/...
            self._models.handle(exchange, request)
        else:
            self._connections.answer(exchange, text_response(f"There is no {request.method} {path}.", 404))

    def _pool_for(self, request_line: bytes) -> Pool | None:
        if self._only_pool:
            return self._only_pool if _FOR_THE_MODEL.match(request_line) else None
        named = _FOR_A_NAMED_MODEL.match(request_line)
        return self._models.pool_of(unquote(named[1].decode("latin-1"))) if named else None

    def _health(self) -> Response:
        if self._only_pool and not self._only_pool.is_healthy:
            return text_response("The model is being loaded.", 503)
        return Response()
