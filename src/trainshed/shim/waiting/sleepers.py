"""Sleeps that end early when the service has news of a job, or of another resource.

The SDKs wait in loops that call Describe and then sleep for some seconds. `clock.py` hands such a loop's sleeps
to a `Sleeper` from this file, which spends the time in a request that the service answers as soon as there is
news. A `KindRow` has the facts about one kind of job or resource, such as the name of its status field.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from .. import service
from ..kinds import KindRow
from ..notices import print_new_notices, print_notice
from .clock import Sleeper

# The least time between two requests to the service, with and without logs. So a chatty job is read in batches,
# and not line by line.
MIN_LOG_PAUSE_S = 0.1
MIN_POLL_PAUSE_S = 0.05
MAX_POLL_S = 30  # The longest that one request asks the service to wait for news.
# A turn is one sleep of the SDK's loop. A loop that takes more than this many after its job has ended must be
# waiting for something else, so its sleeps are no longer cut short.
MAX_TURNS_AFTER_END = 5


class JobSleeper(Sleeper):
    """Ends a sleep when the job ends and, with `logs`, at any change or output. No sleep gets longer."""

    def __init__(self, kind: KindRow, name: str, *, logs: bool, timeout_s: float | None = None) -> None:
        """Prepare to sleep for one wait loop. With `timeout_s`, a sleep also ends when that time has passed."""
        self._job = kind.reference.format(name=name)
        self._logs = logs
        self._deadline = time.monotonic() + timeout_s if timeout_s else None
        # From the service's last answer. The next answer has another cursor if the job has changed.
        self._cursor = service.NO_CURSOR
        self._turns = 0
        self._turns_after_end = 0

    def is_past_deadline(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        if self._deadline is not None and not self.is_past_deadline():
            until = min(until, self._deadline)
        self._turns += 1
        _flush_output()
        may_cut_short = self._turns_after_end < MAX_TURNS_AFTER_END
        if may_cut_short and self._poll(until):
            return
        sleep_until(until)

    def _poll(self, until: float) -> bool:
        """Block until there is news or the time is up. Return False if a plain sleep must do instead."""
        while True:
            asked_at = time.monotonic()
            if asked_at >= until:
                return True
            timeout_s = min(until - asked_at, MAX_POLL_S)
            change = service.wait_for_change([self._job], self._cursor, timeout_s, logs=self._logs)
            if change is None:
                # Most likely there is no such job. The first sleep is skipped, so that the SDK's next call
                # reports that at once. Later sleeps are plain ones.
                return self._turns == 1
            if change.finished:
                self._turns_after_end += 1
                return True
            has_changed = change.cursor != self._cursor
            is_first_answer = has_changed and self._cursor == service.NO_CURSOR
            self._cursor = change.cursor
            if not is_first_answer:  # The first answer always comes at once, and needs no pause after it.
                sleep_until(asked_at + (MIN_LOG_PAUSE_S if self._logs else MIN_POLL_PAUSE_S))
            if has_changed and self._logs:
                return True


class ResourceSleeper(Sleeper):
    """Ends a sleep when a resource that is not a job ends, such as a tuning job, and prints its notices."""

    def __init__(self, kind: KindRow, name: str) -> None:
        self._kind = kind
        self._name = name

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        if not self.poll(min(seconds, MAX_POLL_S)):
            sleep_until(until)

    def poll(self, wait_s: float) -> bool:
        """Wait up to `wait_s` for the end, print any new notices, and return whether it has ended."""
        description = service.describe(self._kind, self._name, wait_s)
        if description is None:
            return False
        # The field "Trainshed" is the service's addition to AWS's Describe response.
        print_new_notices(self._name, description["Trainshed"]["notices"])
        return self._kind.has_ended(description)


@contextlib.contextmanager
def explaining_interrupt(kind: KindRow, name: str) -> Iterator[None]:
    """On Ctrl-C, tell the user that only the wait has ended."""
    try:
        yield
    except KeyboardInterrupt:
        print_notice(kind.interrupt_notice.format(name=name))
        raise


def sleep_until(moment: float) -> None:
    """Sleep until `time.monotonic()` has reached `moment`."""
    time.sleep(max(0, moment - time.monotonic()))


def _flush_output() -> None:
    # The SDK prints logs without flushing, which is not live in a pipe.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
