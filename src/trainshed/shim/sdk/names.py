"""Keeps apart the names of jobs that the SDK names after the clock.

Jobs are so quick here that two can start within one second or minute, and would get the same name. hook.py calls
the `patch_` functions when the SDK's modules are imported.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from types import ModuleType
from typing import Any

from .. import service
from ..kinds import TUNING
from ..patching import require, wrap

_MINUTE_FORMAT = "%y%m%d-%H%M"
_MINUTE_LENGTH = len("251231-2359")
_last_names: dict[tuple[Any, ...], str] = {}  # The SDK's latest answer, by the arguments that it was given.


def patch_model_trainer(module: ModuleType) -> None:
    """Patch ModelTrainer, which names a job after the current second."""
    wrap(module, "_get_unique_name", _new_job_name)


def patch_tuner(module: ModuleType) -> None:
    """Patch the tuner, which names a tuning job after the current minute."""
    require(module.HyperparameterTuner, "_prepare_job_name_for_tuning", "job_name")
    wrap(module.HyperparameterTuner, "_prepare_job_name_for_tuning", _set_free_tuning_name)


def _new_job_name(original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    """Return the SDK's name for a job. If it is the same as the last, wait for the next second and ask again."""
    key = (*args, *kwargs.values())
    name = original(*args, **kwargs)
    if _last_names.get(key) == name:
        until_next_second_s = 1 - time.time() % 1
        time.sleep(until_next_second_s + 0.001)
        name = original(*args, **kwargs)
    _last_names[key] = name
    return name


def _set_free_tuning_name(original: Callable[..., None], tuner: Any, job_name: str | None = None) -> None:
    """Let the SDK name the tuning job, and then move the minute in that name on until the name is free."""
    original(tuner, job_name)
    if job_name is not None:
        return
    # The name keeps its form, BASE-251231-2359, from which the SDK's `attach` recovers the base.
    base = tuner._current_job_name[:-_MINUTE_LENGTH]
    minute = tuner._current_job_name[-_MINUTE_LENGTH:]
    while service.describe(TUNING, base + minute, wait_s=0):  # It gives None for a name that is free.
        minute = (datetime.strptime(minute, _MINUTE_FORMAT) + timedelta(minutes=1)).strftime(_MINUTE_FORMAT)
    tuner._current_job_name = base + minute
