"""Runs users' regular expressions without keeping the event loop from other work.

A search is first tried on the loop, with a very short time limit. If that runs out, the search starts again in a
thread, with a longer limit.
"""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial

import regex

from trainshed.protocol.validation.user_regex import compile_user_regex
from trainshed.service.process.tasks import TimeSlice

# Nearly every search takes microseconds, far less than handing it to a thread would.
_ON_THE_LOOP_S = 0.005
_LONGEST_SEARCH_S = 0.5

# Slow searches have one thread of their own. So they take one core at most, and never delay the writes to the disk
# that run in other threads.
_thread = ThreadPoolExecutor(1, thread_name_prefix="patterns")


@lru_cache(maxsize=128)
def _compile(text: str, flags: int) -> "regex.Pattern[str]":
    return compile_user_regex(text, what="The pattern", flags=flags)


class Pattern:
    """A user's regex, whose searches have a time limit and move to a thread when they are slow."""

    def __init__(self, text: str, flags: int = 0) -> None:
        self.compiled = _compile(text, flags)
        # The processor time of its searches so far, which defined.py keeps within a budget.
        self.spent_s = 0.0

    async def search(self, text: str) -> "regex.Match[str] | None":
        """Return the first match. Raises TimeoutError when looking for it takes too long."""
        try:
            return self._search(text, _ON_THE_LOOP_S, releases_gil=False)
        except TimeoutError:
            long_search = partial(self._search, text, _LONGEST_SEARCH_S, releases_gil=True)
            return await asyncio.get_running_loop().run_in_executor(_thread, long_search)

    def _search(self, text: str, timeout_s: float, *, releases_gil: bool) -> "regex.Match[str] | None":
        started_s = time.thread_time()
        try:
            return self.compiled.search(text, timeout=timeout_s, concurrent=releases_gil)
        except MemoryError:
            # Callers then need to handle only one error for a search that costs too much.
            raise TimeoutError from None
        finally:
            self.spent_s += time.thread_time() - started_s


def log_pattern(text: str) -> Pattern:
    """Return a pattern for many lines at once, in which ^ and $ match at each line."""
    return Pattern(text, regex.MULTILINE)


async def any_matches(patterns: Sequence[str], lines: bytes) -> bool:
    """Return whether any pattern is found in the lines. One that takes too long finds nothing."""
    text = lines.decode(errors="replace")
    time_slice = TimeSlice()
    for pattern in patterns:
        with suppress(TimeoutError):
            if await log_pattern(pattern).search(text):
                return True
        await time_slice.yield_if_over()
    return False
