"""The routes under /models, by which a multi-model endpoint loads and unloads its models.

They run in the supervisor, the server's main process, which must never wait. So a request to load is kept, and
answered when the model's first worker reports. A request to unload is answered once the model has finished its other
requests. A `Pool` is the worker processes of one model, and an `Exchange` is one HTTP request that awaits its answer.
"""

from __future__ import annotations

import json
import os
import sys
from urllib.parse import unquote

from _trainshed_server.connections import Connections
from _trainshed_server.exchange import Exchange
from _trainshed_server.frameworks import Framework
from _trainshed_server.messages import Request, Response, json_response, log, text_response
from _trainshed_server.pool import LoadFailure, Pool
from _trainshed_server.settings import Settings

_LEAST_FREE_MEMORY = 0.1  # As a part of the whole.


class LoadedModels:
    """The models that are loaded or loading, by name. Each has its own workers, since it may bring its own code."""

    def __init__(self, settings: Settings, framework: Framework, connections: Connections) -> None:
        self._settings = settings
        self._framework = framework
        self._connections = connections
        self._pools: dict[str, Pool] = {}
        self._load_requests: dict[Pool, list[Exchange]] = {}  # They are answered when the load ends.
        self._unload_requests: dict[Pool, Exchange] = {}  # They are answered when the pool is idle.

    def pools(self) -> list[Pool]:
        return [*self._pools.values(), *self._unload_requests]

    def pool_of(self, name: str) -> Pool | None:
        return self._pools.get(name)

    def handle(self, exchange: Exchange, request: Request) -> None:
        """Answer a request under /models, now or later. An invocation of a loaded model does not come here."""
        name = unquote(request.path.partition("?")[0][len("/models/") :])
        pool = self._pools.get(name)
        if request.method == "POST" and not name:
            self._load(exchange, request.body)
        elif request.method == "GET" and not name:
            loaded = [self._describe(name) for name, pool in self._pools.items() if pool.has_loaded]
            self._connections.answer(exchange, json_response({"models": loaded}))
        elif request.method == "GET" and pool and pool.has_loaded:
            self._connections.answer(exchange, json_response(self._describe(name)))
        elif request.method == "DELETE" and pool and pool.has_loaded:
            del self._pools[name]
            self._unload_requests[pool] = exchange
        else:
            self._connections.answer(exchange, text_response("No model of that name is loaded.", 404))

    def finish_unloading(self) -> None:
        """End the workers of the unloaded models that are now idle. The supervisor calls this again and again."""
        for pool in list(self._unload_requests):
            if not pool.is_busy:
                pool.close("The model has been unloaded.")
                self._connections.answer(self._unload_requests.pop(pool), Response())

    def _describe(self, name: str) -> dict[str, str]:
        return {"modelName": name, "modelUrl": self._pools[name].model_dir}

    def _load(self, exchange: Exchange, body: bytes) -> None:
        try:
            document = json.loads(body)
            name = str(document["model_name"])
            folder = str(document["url"])
        except (ValueError, KeyError, TypeError):
            self._connections.answer(exchange, text_response("Send JSON with model_name and url.", 400))
            return
        known = self._pools.get(name)
        if known and known.has_loaded:
            self._connections.answer(exchange, text_response(f"The model {name} is loaded already.", 409))
        elif known:
            self._load_requests[known].append(exchange)
        elif not os.path.isdir(folder):
            self._connections.answer(exchange, text_response(f"There is no folder {folder}.", 404))
        elif self._pools and _is_memory_short():  # With no model to unload, we try anyway.
            self._connections.answer(exchange, text_response("Memory is short. Unload a model first.", 507))
        else:
            pool: Pool = Pool(
                self._settings,
                self._framework,
                folder,
                self._connections,
                lambda failure: self._on_load(name, pool, failure),
            )
            self._pools[name] = pool
            self._load_requests[pool] = [exchange]

    def _on_load(self, name: str, pool: Pool, failure: LoadFailure | None) -> None:
        """Answer the requests that wait for a model's load, and forget the model if the load failed."""
        if failure:
            reason = f"The model {name} could not be loaded. {failure.reason}"
            response = text_response(reason, 507 if failure.is_out_of_memory else 500)
            pool.close(reason)
            if self._pools.get(name) is pool:
                del self._pools[name]
        else:
            log(f"The model {name} is loaded.")
            response = Response()
        for exchange in self._load_requests.pop(pool, []):
            self._connections.answer(exchange, response)


def _is_memory_short() -> bool:
    if sys.platform != "linux":
        return False
    with open("/proc/meminfo") as file:
        sizes = {line.split(":")[0]: int(line.split()[1]) for line in file}
    return sizes["MemAvailable"] < sizes["MemTotal"] * _LEAST_FREE_MEMORY
