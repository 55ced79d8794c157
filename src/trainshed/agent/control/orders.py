"""Reads the service's orders to an agent, such as to start or to stop, from the workspace's orders FIFO.

A halt is any order to end: VANISH (end at once, and report nothing), STOP, or INTERRUPT (end, to be run
again).
"""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from trainshed.model.jobs.events import AgentOrder
from trainshed.system.workspace import Workspace

_POLL_S = 0.1
# How long after the job's time limit the agent stops by itself. A service that is up has ordered the stop by then.
_SERVICE_GOES_FIRST_S = 2
_HALTS_BY_URGENCY = (AgentOrder.VANISH, AgentOrder.STOP, AgentOrder.INTERRUPT)


class Orders:
    """The orders that the service has given this host. Only one thread may use it at a time."""

    def __init__(self, workspace: Workspace, limit_s: float | None = None) -> None:
        """Open the FIFO, in which each order is one byte.

        `limit_s` is the time that is left until the job's time limit. The service may be down then, so shortly after
        it `halt_order` acts as if STOP had come, and sets `is_overdue`.
        """
        self._stop_at = None if limit_s is None else time.monotonic() + limit_s + _SERVICE_GOES_FIRST_S
        self.is_overdue = False
        # Open for writing too, since a FIFO with no writer reads as ended, and the service may be away.
        self._fifo = os.open(workspace.orders, os.O_RDWR | os.O_NONBLOCK)
        self._received: set[bytes] = set()

    def fileno(self) -> int:
        """Return the FIFO's descriptor, so that a caller can wait for orders along with other input."""
        return self._fifo

    def halt_order(self) -> AgentOrder | None:
        """Return the most urgent order to end, if one has come."""
        self._read()
        is_past_limit = self._stop_at is not None and time.monotonic() > self._stop_at
        if is_past_limit and AgentOrder.STOP.value not in self._received:
            self._received.add(AgentOrder.STOP.value)
            self.is_overdue = True
        return next((order for order in _HALTS_BY_URGENCY if order.value in self._received), None)

    def take(self, order: AgentOrder) -> bool:
        """Return whether the order has come since it was last taken."""
        self._read()
        came = order.value in self._received
        self._received.discard(order.value)
        return came

    def wait_for(self, order: AgentOrder, *, or_halt: bool = False) -> None:
        """Wait until the order comes, or with `or_halt` until any order to end does."""
        while not self.take(order) and not (or_halt and self.halt_order()):
            select.select([self._fifo], [], [], _POLL_S)

    @contextmanager
    def on_halt(self, react: Callable[[AgentOrder], None]) -> Iterator[None]:
        """Call `react` in another thread if a halt comes during the block. The block's end waits for that call."""
        block_ended, block_ended_writer = os.pipe()  # A byte in this pipe tells the listener to end.

        def listen() -> None:
            while not (order := self.halt_order()):
                if block_ended in select.select([self._fifo, block_ended], [], [], _POLL_S)[0]:
                    return
            react(order)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield
        finally:
            os.write(block_ended_writer, b".")
            listener.join()
            os.close(block_ended)
            os.close(block_ended_writer)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._received.update(bytes([byte]) for byte in os.read(self._fifo, 4096))
