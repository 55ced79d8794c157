"""Lets requests and controllers wait for a job or a resource to change, without polling."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from trainshed.model.resources import Ref

Subject = str | Ref  # A resource, a job's id, or any other text that a waiter and a writer agree on.


class Waiters:
    """Wakes those who wait for a subject when its writer reports a change."""

    def __init__(self) -> None:
        self._events: dict[Subject, set[asyncio.Event]] = {}

    def wake(self, subject: Subject) -> None:
        for event in self._events.get(subject, ()):
            event.set()

    async def next_change(self, subjects: Iterable[Subject], timeout_s: float) -> None:
        """Return when one of the subjects has changed, or the time is up. A job's new log lines count too."""
        watched = set(subjects)
        changed = asyncio.Event()
        for subject in watched:
            self._events.setdefault(subject, set()).add(changed)
        try:
            await wait_for_event(changed, timeout_s)
        finally:
            for subject in watched:
                self._events[subject].discard(changed)
                if not self._events[subject]:
                    del self._events[subject]


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    """Wait until the event is set or the time is up, and return whether it is set."""
    if not event.is_set():
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(event.wait(), timeout_s)
    return event.is_set()
