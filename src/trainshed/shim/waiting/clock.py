"""A stand-in for the `time` module, through which a `Sleeper` takes over the sleeps of an SDK's loop.

The SDKs wait for a job or an endpoint by calling Describe and `time.sleep` in a loop. `patch_clock` gives the loop's
module this stand-in, once. `sleeping_with` then chooses the sleeper for one wait, in one thread.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..patching import require


class Sleeper:
    """Does the sleeping for one wait loop, and returns early when there is news."""

    # This is added to `time.time()` as the loop sees it. The SDKs' log loops describe the job only every 30 seconds,
    # so their sleeper raises this to have them do it after each sleep.
    skipped_s = 0.0

    def sleep(self, seconds: float) -> None:
        raise NotImplementedError


class _Thread(threading.local):
    sleeper: Sleeper | None = None


_thread = _Thread()


def patch_clock(module: ModuleType) -> None:
    """Give `module` our stand-in for `time`. Outside `sleeping_with`, it acts like the real one."""
    require(module, "time")
    vars(module)["time"] = _Clock()


@contextlib.contextmanager
def sleeping_with(sleeper: Sleeper) -> Iterator[None]:
    """Hand this thread's sleeps in patched modules to `sleeper`."""
    outer = _thread.sleeper
    _thread.sleeper = sleeper
    try:
        yield
    finally:
        _thread.sleeper = outer


def current_sleeper() -> Sleeper | None:
    return _thread.sleeper


class _Clock:
    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def sleep(self, seconds: float) -> None:
        if _thread.sleeper is None:
            time.sleep(seconds)
        else:
            _thread.sleeper.sleep(seconds)

    def time(self) -> float:
        if _thread.sleeper is None:
            return time.time()
        return time.time() + _thread.sleeper.skipped_s
