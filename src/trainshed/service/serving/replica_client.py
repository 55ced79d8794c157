"""The proxy's connections to one replica."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping

import aiohttp
from yarl import URL

from trainshed.model.endpoints.records import Replica
from trainshed.model.inference.models import Model
from trainshed.model.inference.servers import ServerAddress
from trainshed.service.serving.errors import MAX_MODEL_MESSAGE_LENGTH, NO_ANSWER, ModelError

Body = bytes | AsyncIterator[bytes]

MAX_TIMEOUTS_IN_A_ROW = 3
UNREACHABLE_PAUSE_S = 0.25
_CONNECT_TIMEOUT_S = 5
# Less than any common server keeps an idle connection, so that none is closed just as a request goes out.
_KEEP_ALIVE_S = 1
_NOT_ADDED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_TIMED_OUT = "Your invocation timed out while waiting for a response from container {name}."
_LOST = "The connection to container {name} was lost before it had answered. It may have crashed."


class Unreachable(Exception):
    """No connection could be made. The request was not sent, so another replica may take it."""


class ContainerClient:
    """Sends requests to one HTTP server of a replica, and turns its failures into ModelError."""

    def __init__(self, name: str, address: ServerAddress) -> None:
        self.name = name
        self.timeouts_in_a_row = 0
        connector: aiohttp.BaseConnector
        if address.socket_path:
            connector = aiohttp.UnixConnector(address.socket_path, limit=0, keepalive_timeout=_KEEP_ALIVE_S)
            self._origin = URL("http://localhost")
        else:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)
            self._origin = URL.build(scheme="http", host=address.host or "", port=address.port)
        self.invocations_url = self.url("/invocations")
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=address.headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_NOT_ADDED,
            auto_decompress=False,
        )

    def url(self, path: str) -> URL:
        return self._origin.with_path(path)

    async def request(
        self, method: str, url: URL, body: Body, headers: Mapping[str, str], timeout_s: float
    ) -> aiohttp.ClientResponse:
        """Return a successful answer whose body is still to be read. Raises ModelError or Unreachable."""
        timeout = aiohttp.ClientTimeout(total=timeout_s, connect=_CONNECT_TIMEOUT_S)
        try:
            response = await self._session.request(
                method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise Unreachable from None
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise self._no_answer(error) from None
        self.timeouts_in_a_row = 0
        if not 200 <= response.status < 300:
            raise ModelError(response.status, self.name, await self._start_of_body(response))
        return response

    async def pieces(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """Yield an answer's body as it comes. Raises ModelError."""
        try:
            while piece := await response.content.readany():
                yield piece
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:
            raise self._no_answer(error) from None

    async def read(self, response: aiohttp.ClientResponse, limit_bytes: int) -> bytes:
        """Return an answer's whole body, and free its connection. Raises ModelError."""
        body = bytearray()
        try:
            async for piece in self.pieces(response):
                body += piece
                if len(body) > limit_bytes:
                    problem = f"The answer is over the limit of {limit_bytes} bytes."
                    raise ModelError(NO_ANSWER, self.name, problem)
        finally:
            response.release()
        return bytes(body)

    async def close(self) -> None:
        await self._session.close()

    async def _start_of_body(self, response: aiohttp.ClientResponse) -> str:
        body = b""
        try:
            async for piece in self.pieces(response):
                body += piece
                if len(body) > MAX_MODEL_MESSAGE_LENGTH:
                    break
        finally:
            response.release()
        return body.decode(errors="replace")

    def _no_answer(self, error: Exception) -> ModelError:
        if isinstance(error, asyncio.TimeoutError):
            self.timeouts_in_a_row += 1
            return ModelError(NO_ANSWER, self.name, _TIMED_OUT.format(name=self.name), timed_out=True)
        return ModelError(NO_ANSWER, self.name, _LOST.format(name=self.name))


class ReplicaClient:
    """A replica that has been ready, with what the proxy knows of it."""

    def __init__(
        self,
        record: Replica,
        model: Model,
        addresses: tuple[ServerAddress, ...],
        model_store: ServerAddress | None,
    ) -> None:
        self.record = record
        self.model = model
        self.containers = [
            ContainerClient(container.hostname, address)
            for container, address in zip(model.containers, addresses, strict=True)
        ]
        self.model_store = ContainerClient("the model store", model_store) if model_store else None
        self.in_flight = 0
        self.has_answered = False
        self.unreachable_until = 0.0  # On the monotonic clock.

    @property
    def is_hung(self) -> bool:
        """Whether it lets requests time out, although it may still answer /ping."""
        return any(each.timeouts_in_a_row >= MAX_TIMEOUTS_IN_A_ROW for each in self.containers)

    def pass_over(self) -> None:
        """Send it no request for a moment. If it is dead, its job will have ended by then."""
        self.unreachable_until = time.monotonic() + UNREACHABLE_PAUSE_S

    async def close(self) -> None:
        for container in self.containers:
            await container.close()
        if self.model_store:
            await self.model_store.close()
