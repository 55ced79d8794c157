"""The service's connection to a host on a Ray node, over which it reads the spool and sends orders.

The host's actor is a Ray process on that node, beside the agent. `AgentConnection` documents the methods.
`patience_s` is how long a break in the network may last before the host counts as lost.
"""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentOrder

if TYPE_CHECKING:
    from trainshed.service.placement.ray.client import Actor

_RETRY_S = 0.5
_ANSWER_S = 300  # An actor that gives no answer for this long, plus `patience_s`, counts as frozen.
_POLL_S = 5


class ActorConnection:
    """The AgentConnection of a host on a Ray node. It reaches the agent through the host's actor."""

    def __init__(self, actor: Actor, patience_s: float) -> None:
        self.node = ""  # The node's address, once that is known.
        self._actor = actor
        self._patience_s = patience_s
        self._seen_bytes = 0  # How far the spool has been read.
        self._deliveries: set[asyncio.Task[None]] = set()  # The calls of `_send` that are under way.

    async def call(self, method: str, **arguments: object) -> Any:
        """Call a method of the actor, and try again through a break in the network.

        Raises AttemptFailed once Ray declares the node dead, or the break has lasted for `patience_s`.
        """
        deadline = None
        while True:
            try:
                return await self._actor.call(method, **arguments)
            except AttemptFailed as error:
                if error.kind is EndingKind.HOST_LOST:
                    raise host_lost(error.message, self.node) from None
                raise
            except ConnectionError as error:
                deadline = deadline or time.monotonic() + self._patience_s
                if time.monotonic() > deadline:
                    raise host_lost(f"Ray cannot reach it: {error}", self.node) from None
                await asyncio.sleep(_RETRY_S)

    async def _call_with_deadline(self, method: str, **arguments: object) -> Any:
        """Call the actor, and give up if it does not answer. Ray notices a dead one, but not a frozen one."""
        answer = asyncio.ensure_future(self.call(method, **arguments))
        try:
            # Count short waits, and not the clock's time. If the service itself is paused for long, that then uses
            # up only one wait, and the actor is not blamed for it.
            for _ in range(int((_ANSWER_S + self._patience_s) / _POLL_S)):
                await asyncio.wait([answer], timeout=_POLL_S)
                if answer.done():
                    return answer.result()
        finally:
            answer.cancel()
        raise host_lost("Its actor has stopped answering.", self.node)

    async def read(self, offset: int) -> bytes:
        data: bytes = await self._call_with_deadline("read", offset=offset)
        self._seen_bytes = offset + len(data)
        return data

    async def wait(self) -> bool:
        return bool(await self._call_with_deadline("wait", seen_bytes=self._seen_bytes))

    def order(self, order: AgentOrder) -> None:
        self._send("order", order=order.value)

    def kill(self) -> None:
        # VANISH tells the agent to die at once. If it does not, the actor kills it when the attempt is released.
        self.order(AgentOrder.VANISH)

    def trim(self, offset: int) -> None:
        self._send("trim", offset=offset)

    def published_file(self, name: str) -> Path:
        raise FileNotFoundError(f"{name} is on a node, whose agent uploads its files itself")

    def close(self) -> None:
        for task in self._deliveries:
            task.cancel()

    def _send(self, method: str, **arguments: object) -> None:
        """Call a method of the actor in the background, without waiting for its answer."""

        async def deliver() -> None:
            with suppress(AttemptFailed):  # The spool's reader gets the same error, and reports it.
                await self.call(method, **arguments)

        task = asyncio.create_task(deliver())
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)


def host_lost(why: str, node: str = "") -> AttemptFailed:
    """Return the error that ends a host whose node or actor is gone."""
    where = f" on the Ray node {node}" if node else ""
    return AttemptFailed(f"The host{where} was lost. {why}", kind=EndingKind.HOST_LOST)
