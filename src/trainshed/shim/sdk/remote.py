"""Gives `@remote` an image on any Python, and takes the idle waits out of RemoteExecutor.

Both are the SDK's ways to run a Python function as a training job. RemoteExecutor has a thread that describes
each of its running jobs, which we call a sweep, and then sleeps. `_ExecutorSleeper` takes over that sleep.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import service, state
from ..kinds import TRAINING
from ..patching import require, wrap
from ..waiting.clock import Sleeper, patch_clock, sleeping_with
from ..waiting.sleepers import MIN_POLL_PAUSE_S

# Jobs start in order, so the oldest are the ones to watch. The end of any other is found by the next sweep.
MAX_WATCHED_JOBS = 50
# How soon a newly submitted job joins the watched ones.
REFRESH_S = 0.5


def patch_default_image(module: ModuleType) -> None:
    """Let `@remote` name a default image even for a Python that AWS has none for."""
    require(module, "get_base_python_image_uri", "region", "py_version")

    def default_image(original: Callable[..., str], session: Any) -> str:
        try:
            return original(session)
        except ValueError:
            # AWS has no image for this Python. None is pulled here: the caller's interpreter runs the job.
            version = f"{sys.version_info.major}{sys.version_info.minor}"
            return str(module.get_base_python_image_uri(region=session.boto_region_name, py_version=version))

    wrap(module._JobSettings, "_get_default_image", default_image)


def patch_executor(module: ModuleType) -> None:
    """Take out RemoteExecutor's pauses for rate limits, and wake its polling thread when a job ends."""
    require(module, "_API_CALL_LIMIT")
    require(module, "_polling_worker", "executor")
    patch_clock(module)
    vars(module)["_API_CALL_LIMIT"] = _Pauses(module._API_CALL_LIMIT)
    wrap(module, "_polling_worker", _polling_worker)


class _Pauses(dict):  # type: ignore[type-arg]
    """The executor's limits, without the two pauses that keep it under AWS's rate limits."""

    def __getitem__(self, name: str) -> Any:
        if state.connected and name in ("SubmittingIntervalInSecs", "PollingIntervalInSecs"):
            return 0
        return super().__getitem__(name)


def _polling_worker(original: Callable[..., None], executor: Any) -> None:
    with sleeping_with(_ExecutorSleeper(executor)):
        original(executor)


class _ExecutorSleeper(Sleeper):
    """Ends the pause between sweeps when a job has finished, or when there is nothing left to do."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor
        self._cursor = service.NO_CURSOR  # From the service's last answer, to ask only for later changes.

    def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or less if there is news.

        While jobs run, this asks the service to say when one has finished. With no job running or queued, it
        waits on the executor's condition variable, and returns if the executor has been shut down.
        """
        executor = self._executor
        until = time.monotonic() + seconds
        while True:
            left_s = until - time.monotonic()
            if left_s <= 0:
                return
            with executor._state_condition:
                names = list(executor._running_jobs)[:MAX_WATCHED_JOBS]
                jobs = [TRAINING.reference.format(name=name) for name in names]
                if not jobs and not executor._pending_request_queue:
                    if executor._shutdown:
                        return
                    executor._state_condition.wait(left_s)
                    continue
            if jobs:
                change = service.wait_for_change(jobs, self._cursor, min(left_s, REFRESH_S), logs=False)
                if change is None:  # The service cannot say, so a plain sleep must do.
                    time.sleep(left_s)
                    return
                if change.finished:
                    return
                self._cursor = change.cursor
            time.sleep(MIN_POLL_PAUSE_S)
