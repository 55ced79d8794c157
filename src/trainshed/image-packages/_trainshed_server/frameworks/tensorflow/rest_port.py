"""The local port to which a TensorFlow handler posts, through `context.rest_uri`.

On AWS, the `handler` in a user's script posts each request to TensorFlow Serving, which is a separate
program. This port stands in for that program's REST API.
"""

from __future__ import annotations

import secrets
import socket
import socketserver
import sys
import threading
from contextlib import suppress

from _trainshed_server.exchange import Exchange
from _trainshed_server.frameworks.tensorflow.saved_models import RequestRefused, SavedModels
from _trainshed_server.messages import Request, Response, describe, json_response, log_failure


class RestPort(socketserver.ThreadingTCPServer):
    """Serves the models of one worker process of the model server, from threads of that process.

    Without a sandbox, any user of the machine can connect to it. So its paths begin with a secret.
    """

    daemon_threads = True

    def __init__(self, models: SavedModels) -> None:
        # Port 0 picks a free port. The handler class is never used, since `finish_request` is overridden.
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._models = models
        self._secret = secrets.token_hex(16)
        self.base_uri = f"http://127.0.0.1:{self.server_address[1]}/{self._secret}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: object, client_address: object) -> None:
        """Answer a connection's requests, until it closes. `request` is socketserver's name for the connection."""
        assert isinstance(request, socket.socket)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while True:
                exchange = Exchange(request)
                exchange.send(self._answer(exchange.read_request()))
                if exchange.close_connection:
                    return

    def _answer(self, request: Request) -> Response:
        secret, _, path = request.path[1:].partition("/")
        if not secrets.compare_digest(secret.encode(), self._secret.encode()):
            return json_response({"error": "Build the address from context.rest_uri."}, 404)
        try:
            return self._models.answer(f"/{path}", request.body)
        except RequestRefused as refusal:
            sys.stderr.write(f"The model refused what the handler sent it: {refusal}\n")
            return refusal.response
        except Exception as error:
            log_failure(request)
            return json_response({"error": describe(error)}, 500)
