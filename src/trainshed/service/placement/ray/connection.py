"""The service's end of a host on a Ray node."""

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
_ANSWER_S = 300
_LOOK_S = 5


class ActorConnection:
    def __init__(self, actor: Actor, patience_s: float) -> None:
        self.node = ""  # Its address, once that is known.
        self._actor, self._patience_s = actor, patience_s
        self._seen_bytes = 0
        self._deliveries: set[asyncio.Task[None]] = set()

    async def call(self, method: str, *arguments: object) -> Any:
        """Sits out a break in the network, until Ray declares the node dead or patience is over."""
        deadline = None
        while True:
            try:
                return await self._actor.call(method, *arguments)
            except AttemptFailed as error:
                raise (
                    lost(error.message, self.node) if error.kind is EndingKind.HOST_LOST else error
                ) from None
            except ConnectionError as error:
                deadline = deadline or time.monotonic() + self._patience_s
                if time.monotonic() > deadline:
                    raise lost(f"Ray cannot reach it: {error}", self.node) from None
                await asyncio.sleep(_RETRY_S)

    async def ask(self, method: str, argument: object) -> Any:
        """Like `call`, with a deadline. Ray notices a dead actor, but not a frozen one."""
        answer = asyncio.ensure_future(self.call(method, argument))
        try:
            # In short waits, so that time in which the service did not run is not counted.
            for _ in range(int((_ANSWER_S + self._patience_s) / _LOOK_S)):
                if (await asyncio.wait([answer], timeout=_LOOK_S))[0]:
                    return answer.result()
        finally:
            answer.cancel()
        raise lost("Its actor has stopped answering.", self.node)

    async def read(self, offset: int) -> bytes:
        data: bytes = await self.ask("read", offset)
        self._seen_bytes = offset + len(data)
        return data

    async def wait(self) -> bool:
        return bool(await self.ask("wait", self._seen_bytes))

    def order(self, order: AgentOrder) -> None:
        self._send("order", order.value)

    def kill(self) -> None:
        self.order(
            AgentOrder.VANISH
        )  # The actor kills an agent that is still there when the attempt is released.

    def trim(self, offset: int) -> None:
        self._send("trim", offset)

    def published_file(self, name: str) -> Path:
        raise FileNotFoundError(f"{name} is on a node, whose agent uploads its files itself")

    def close(self) -> None:
        for task in self._deliveries:
            task.cancel()

    def _send(self, method: str, argument: object) -> None:
        async def deliver() -> None:
            with suppress(AttemptFailed):  # Whoever reads the spool meets the same, and reports it.
                await self.call(method, argument)

        task = asyncio.create_task(deliver())
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)


def lost(why: str, node: str = "") -> AttemptFailed:
    where = f" on the Ray node {node}" if node else ""
    return AttemptFailed(f"The host{where} was lost. {why}", kind=EndingKind.HOST_LOST)
