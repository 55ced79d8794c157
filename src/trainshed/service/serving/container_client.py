"""The HTTP client of one server in an endpoint's replica. replica_client.py makes one for each server.

A server is a model's container, or the model store, which fetches the models of a multi-model endpoint.
"""

from collections.abc import AsyncIterator, Mapping

from trainshed.model.inference.servers import ServerAddress
from trainshed.service.serving.connection_pool import Body, Broken, ConnectionPool, Exchange
from trainshed.service.serving.errors import MAX_MODEL_MESSAGE_LENGTH, NO_ANSWER, ModelError

_TIMED_OUT = "Your invocation timed out while waiting for a response from container {name}."
_LOST = "The connection to container {name} was lost before it had answered. It may have crashed."


class ContainerClient:
    """Sends requests to one HTTP server of a replica, and turns its failures into ModelError."""

    def __init__(self, name: str, address: ServerAddress) -> None:
        self.name = name
        self.timeouts_in_a_row = 0  # replica_client.py tells by this that a container hangs.
        self._pool = ConnectionPool(address)

    async def request(
        self, method: str, path: str, body: Body, headers: Mapping[str, str], timeout_s: float
    ) -> Exchange:
        """Return a successful answer, for the caller to read and release.

        Raises Unreachable if no connection could be made, so that nothing was sent, and ModelError for an
        answer that is an error or is cut off.
        """
        try:
            response = await self._pool.request(method, path, headers, body, timeout_s)
        except Broken as error:
            raise self._no_answer(error) from None
        self.timeouts_in_a_row = 0
        if 200 <= response.status < 300:
            return response
        try:
            message = await self._read_until_over(response, MAX_MODEL_MESSAGE_LENGTH)
        finally:
            response.release()
        raise ModelError(response.status, self.name, message.decode(errors="replace"))

    async def pieces(self, response: Exchange) -> AsyncIterator[bytes]:
        """Yield an answer's body as it comes. Raises ModelError."""
        try:
            while piece := await response.next_piece():
                yield piece
        except Broken as error:
            raise self._no_answer(error) from None

    async def read(self, response: Exchange, limit_bytes: int) -> bytes:
        """Return an answer's whole body. Raises ModelError."""
        body = await self._read_until_over(response, limit_bytes)
        if len(body) > limit_bytes:
            raise ModelError(NO_ANSWER, self.name, f"The answer is over the limit of {limit_bytes} bytes.")
        return body

    async def _read_until_over(self, response: Exchange, limit_bytes: int) -> bytes:
        """Return an answer's body, or a start of it that is longer than the limit."""
        body = bytearray()
        try:
            while len(body) <= limit_bytes and (piece := await response.next_piece()):
                body += piece
        except Broken as error:
            raise self._no_answer(error) from None
        return bytes(body)

    def _no_answer(self, error: Broken) -> ModelError:
        if error.timed_out:
            self.timeouts_in_a_row += 1
            return ModelError(NO_ANSWER, self.name, _TIMED_OUT.format(name=self.name), timed_out=True)
        return ModelError(NO_ANSWER, self.name, _LOST.format(name=self.name))
