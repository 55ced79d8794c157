"""Counts invocations in memory, and saves the figures every few seconds, so that no request waits for the disk.

An invocation is one request to an endpoint, and a variant is one of the endpoint's models. A `Tally` has the
counts and latencies of one variant in some period. The latest failed requests are also kept, but only in
memory.
"""

import asyncio
import sqlite3
import time
from collections import deque
from contextlib import suppress

from trainshed.model.inference.endpoints.traffic import FailedInvocation, Tally
from trainshed.model.resources import Kind, Ref
from trainshed.store.records.invocations import TrafficMinute
from trainshed.store.store import Store

_SAVE_AFTER_S = 5
_MINUTE_S = 60
_FAILURES_KEPT = 20


class Traffic:
    """The figures of all endpoints. Each reading includes the requests up to that moment."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[tuple[str, int, str], Tally] = {}  # By endpoint, minute and variant.
        self._failures: dict[str, deque[FailedInvocation]] = {}
        self._timer: asyncio.TimerHandle | None = None  # For the next `save`. A new tally starts it.

    def current(self, endpoint: str, variant: str) -> Tally:
        """Return this minute's tally. Add to it before the next await, during which `save` may drop it."""
        now = int(time.time())
        key = endpoint, now - now % _MINUTE_S, variant
        if key not in self._unsaved:
            self._unsaved[key] = Tally()
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(_SAVE_AFTER_S, self.save)
        return self._unsaved[key]

    def add_failure(self, endpoint: str, failure: FailedInvocation) -> None:
        failures = self._failures.setdefault(endpoint, deque(maxlen=_FAILURES_KEPT))
        # A request that we refused has no `model_status`. It replaces the last failure if that has the same
        # code, so that a flood of refusals does not push out the requests that a model failed on.
        if failure.model_status is None and failures and failures[-1].code == failure.code:
            failures.pop()
        failures.append(failure)

    def failures(self, endpoint: str) -> list[FailedInvocation]:
        """Return the latest failed requests since the service started, newest first."""
        return list(reversed(self._failures.get(endpoint, ())))

    def minutes(self, endpoint: str, start_at: float, end_at: float) -> list[TrafficMinute]:
        """Return the minutes with traffic that begin in a span, oldest first."""
        self.save()
        return self._store.traffic.minutes(endpoint, start_at, end_at)

    def totals(self, endpoint: str) -> dict[str, Tally]:
        """Return the figures since the endpoint was created, by variant."""
        self.save()
        return self._store.traffic.totals(endpoint)

    def forget(self, endpoint: str) -> None:
        """Drop what is in memory of a deleted endpoint, whose name may be used again."""
        self._failures.pop(endpoint, None)
        self._unsaved = {key: tally for key, tally in self._unsaved.items() if key[0] != endpoint}

    def save(self) -> None:
        """Store the new figures. On a full disk they stay in memory until the next call."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with suppress(sqlite3.OperationalError):
            for key, tally in list(self._unsaved.items()):
                endpoint, minute, variant = key
                # The figures of an endpoint that has been deleted meanwhile are dropped.
                if self._store.catalog.exists(Ref(Kind.ENDPOINT, endpoint)):
                    self._store.traffic.add(endpoint, TrafficMinute(minute, variant, tally))
                del self._unsaved[key]
