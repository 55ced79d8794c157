"""Loads the models of a multi-model endpoint into a replica at their first use, and unloads some when it is full.

A request names its model in TargetModel, which is `target` below. A load takes two HTTP servers of the replica:

1. The model store, which runs in the agent, fetches the model's files. It answers with a description: the model's
   name and folder, as JSON.
2. The container is sent that description, and loads the model. While it has no memory for that, the least recently
   used idle model is unloaded.
"""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import quote

from trainshed.service.serving.container_client import ContainerClient
from trainshed.service.serving.errors import InvalidInvocation, ModelError, ModelNotReady

_LOAD_TIMEOUT_S = 3600
_MAX_REPLY_BYTES = 1 << 20
_JSON = {"Content-Type": "application/json"}
# The HTTP statuses with which the model store and the container refuse a call.
_BAD_NAME = 400
_NOT_FOUND = 404
_ALREADY_LOADED = 409
_OUT_OF_MEMORY = 507


class LoadedModels:
    """The models in one container. The keys of its dictionaries are TargetModels."""

    def __init__(self, container: ContainerClient, model_store: ContainerClient) -> None:
        self._container = container
        self._model_store = model_store
        # The container's name for each loaded model, quoted for a URL. The least recently used comes first.
        self._names: dict[str, str] = {}
        self._loads: dict[str, asyncio.Task[None]] = {}  # The loads that are under way.
        self._users: Counter[str] = Counter()  # How many requests need each model now.
        self._changing = asyncio.Lock()  # So that no model is loaded again while it is being unloaded.

    @asynccontextmanager
    async def using(self, target: str, wait_s: float) -> AsyncIterator[str]:
        """Yield the path that invokes a model, which stays loaded in the block."""
        self._users[target] += 1
        try:
            if target not in self._names:
                await self._wait_for_load(target, wait_s)
            name = self._names.pop(target)
            self._names[target] = name  # This moves it to the end, as the most recently used.
            yield f"/models/{name}/invoke"
        except ModelError as error:
            if error.model_status == _NOT_FOUND:
                # The container has lost it, so the next request loads it again.
                self._names.pop(target, None)
            raise
        finally:
            self._users[target] -= 1
            if not self._users[target]:
                del self._users[target]

    async def _wait_for_load(self, target: str, wait_s: float) -> None:
        """Start or join a model's load. Raises ModelNotReady after `wait_s`, while the load goes on."""
        if target not in self._loads:
            self._loads[target] = asyncio.create_task(self._load(target))
            self._loads[target].add_done_callback(lambda _: self._loads.pop(target))
        try:
            await asyncio.wait_for(asyncio.shield(self._loads[target]), wait_s)
        except asyncio.TimeoutError:
            raise ModelNotReady(f"The model {target} is still loading.", "Try again.") from None

    async def _load(self, target: str) -> None:
        async with self._changing:
            try:
                description = await _call(self._model_store, "POST", "/fetch", target.encode())
            except ModelError as error:
                if error.model_status in (_BAD_NAME, _NOT_FOUND):
                    raise InvalidInvocation(error.model_message) from None
                raise
            while not await self._try_to_load(description):
                await self._unload_one()
            self._names[target] = quote(json.loads(description)["model_name"], safe="")

    async def _try_to_load(self, description: bytes) -> bool:
        """Ask the container to load a model. Return False if it is full and an idle model can make room."""
        try:
            await _call(self._container, "POST", "/models", description)
        except ModelError as error:
            if error.model_status == _OUT_OF_MEMORY and self._idle():
                return False
            if error.model_status != _ALREADY_LOADED:
                raise
        return True

    def _idle(self) -> list[str]:
        return [target for target in self._names if target not in self._users]

    async def _unload_one(self) -> None:
        target = self._idle()[0]
        name = self._names.pop(target)
        await _call(self._container, "DELETE", f"/models/{name}", b"")
        await _call(self._model_store, "POST", "/remove", target.encode())


async def _call(server: ContainerClient, method: str, path: str, body: bytes) -> bytes:
    response = await server.request(method, path, body, _JSON, _LOAD_TIMEOUT_S)
    try:
        return await server.read(response, _MAX_REPLY_BYTES)
    finally:
        response.release()
