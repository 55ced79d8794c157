"""The agent's side of the orders FIFO."""

import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.model.jobs.events import AgentOrder
from trainshed.system.workspace import Workspace

_POLL_S = 0.1
_SERVICE_GOES_FIRST_S = 2
_BY_URGENCY = (AgentOrder.VANISH, AgentOrder.STOP, AgentOrder.INTERRUPT)


class Halted(BaseException):
    """An order came before the job's command had started. No `except Exception` may swallow that."""


class Orders:
    def __init__(self, workspace: Workspace, limit_s: float | None = None) -> None:
        """After `limit_s`, a stop is taken as ordered, since the service may be down."""
        self._stop_at = None if limit_s is None else time.monotonic() + limit_s + _SERVICE_GOES_FIRST_S
        self.is_overdue = False
        # Open for writing too, so that it never reads as ended while the service is away.
        self._fifo = os.open(workspace.orders, os.O_RDWR | os.O_NONBLOCK)
        self._received = b""

    def fileno(self) -> int:
        return self._fifo

    def halt(self) -> AgentOrder | None:
        """The most urgent order to end, if one has come."""
        self._read()
        if self._stop_at and time.monotonic() > self._stop_at and AgentOrder.STOP.value not in self._received:
            self._received, self.is_overdue = self._received + AgentOrder.STOP.value, True
        return next((order for order in _BY_URGENCY if order.value in self._received), None)

    def take(self, order: AgentOrder) -> bool:
        self._read()
        came, self._received = order.value in self._received, self._received.replace(order.value, b"")
        return came

    def wait_for(self, order: AgentOrder) -> None:
        while not self.take(order):
            select.select([self._fifo], [], [], _POLL_S)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._received = bytes(set(self._received + os.read(self._fifo, 4096)))

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Raise Halted out of whatever the block is doing, once an order has come."""

        def check(*_: object) -> None:
            if self.halt():
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise Halted

        check()
        signal.signal(signal.SIGALRM, check)
        signal.setitimer(signal.ITIMER_REAL, _POLL_S, _POLL_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, lambda *_: None)  # One may already be on its way.
        check()
