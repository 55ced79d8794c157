"""The service's background work, which is started again when it fails."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

_log = logging.getLogger(__name__)
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 60
_SLICE_S = 0.005
_CANCEL_AGAIN_S = 2

Work = Callable[[], Awaitable[None]]


class Tasks:
    """The set of background tasks, which are all cancelled when the service ends."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Work, name: str) -> None:
        """Call `work` in the background, and again after each failure, until it returns."""
        task = asyncio.create_task(_repeat_until_done(work, name), name=name)
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def cancel(self) -> None:
        """Cancel all tasks, and return when they have ended."""
        # Once is not enough. Before Python 3.12, `asyncio.wait_for` loses a cancellation that comes together
        # with what it waits for, and the task then goes on.
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=_CANCEL_AGAIN_S)


class TimeSlice:
    """Keeps a long loop from holding up the event loop. The loop awaits `yield_if_over` in each turn."""

    def __init__(self) -> None:
        self._ends_at = time.monotonic() + _SLICE_S

    async def yield_if_over(self) -> None:
        """If the slice is used up, let the event loop run other tasks, and start a new one."""
        if time.monotonic() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.monotonic() + _SLICE_S


async def _repeat_until_done(work: Work, name: str) -> None:
    pause_s = _FIRST_PAUSE_S
    while True:
        started_at = time.monotonic()
        try:
            return await work()
        except Exception:
            if time.monotonic() - started_at > _LONGEST_PAUSE_S:
                pause_s = _FIRST_PAUSE_S  # It ran for a good while, so a new series of failures begins.
            _log.exception("The %s failed, and starts again in %g s.", name, pause_s)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
