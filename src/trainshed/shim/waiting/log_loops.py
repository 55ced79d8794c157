"""Makes the SDK's log loops, such as the one in `fit()`, print output as it comes and end with their job.

Such a loop reads the log on every turn, but describes the job only when 30 seconds have passed on its clock.
So we give its module a stand-in for `time` (see `clock.py`), whose clock jumps forward at each sleep. That would trip
the caller's time-out too early, so the loop runs without one. The stand-in hands each sleep to a "sleeper", here a
`_LogLoopSleeper`, which checks the time-out by the real clock.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..kinds import KINDS, TRAINING, KindRow
from ..patching import named_arguments, require, wrap
from . import job_log
from .clock import current_sleeper, patch_clock, sleeping_with
from .sleepers import JobSleeper, explaining_interrupt

SKIPPED_AT_EACH_SLEEP_S = 60  # Safely more than the loop's 30 seconds.
# A status line for the end of a job, such as "2024-01-01 12:00:00 Completed - Training job completed".
_CLOSING_STATUS = re.compile(r"\S+ \S+ (Uploading|Completed|Failed|Stopped|Max\w+Exceeded) - ")


def patch_log_loops(module: ModuleType) -> None:
    """Patch each kind's log loop that `module` has. Raise AttributeError if it has none at all."""
    found = False
    for kind in KINDS:
        # A path is a function's or a method's, such as "_logs_for_job" or "Session.logs_for_job". Only the first
        # that the module has is patched.
        for path in kind.log_loops:
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            if hasattr(owner, name):
                require(owner, name, "job_name")
                patch_clock(module)
                wrap(owner, name, functools.partial(_run_log_loop, kind))
                vars(module)["print"] = _print  # A module's own name hides the built-in one.
                found = True
                break
    if not found:
        raise AttributeError("it has no loop that prints a job's log")


def patch_loop_helpers(module: ModuleType) -> None:
    """Patch the module whose functions sleep and print dots for SDK v3's loops."""
    patch_clock(module)
    vars(module)["print"] = _print


def patch_imported_log_loop(module: ModuleType) -> None:
    """Patch the training loop in a module that has imported it by name.

    If that import ran before `connect()` patched the SDK, the module still holds the unpatched function.
    """
    require(module, "_logs_for_job", "job_name")
    wrap(module, "_logs_for_job", functools.partial(_run_log_loop, TRAINING))


class _TimeIsUp(Exception):
    """Ends the SDK's loop when the caller's time-out has passed."""


class _LogLoopSleeper(JobSleeper):
    """Takes over the sleeps and the printing of one log loop.

    It holds back the job's closing statuses, since the loop prints them before the job's last output.
    """

    def __init__(self, kind: KindRow, name: str, timeout_s: float | None) -> None:
        super().__init__(kind, name, logs=True, timeout_s=timeout_s)
        self._held_lines: list[str] = []  # They are printed at the next sleep, or at the loop's end.

    def sleep(self, seconds: float) -> None:
        self.print_held_lines()
        if self.is_past_deadline():
            raise _TimeIsUp
        super().sleep(seconds)
        self.skipped_s += SKIPPED_AT_EACH_SLEEP_S

    def print(self, text: str) -> None:
        for line in text.split("\n"):
            if self._held_lines or _CLOSING_STATUS.match(line):
                self._held_lines.append(line)
            else:
                print(line)

    def print_held_lines(self) -> None:
        for line in self._held_lines:
            print(line)
        self._held_lines.clear()


def _run_log_loop(kind: KindRow, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    arguments = named_arguments(original, *args, **kwargs)
    # The loop is either a function that is given the session, or a method of it.
    session = arguments.get("sagemaker_session", arguments.get("self"))
    if getattr(session, "local_mode", False):
        return None  # Local mode has printed the log already, and has raised for a failure.
    name = arguments["job_name"]
    timeout_s = arguments.pop("timeout", None)
    sleeper = _LogLoopSleeper(kind, name, timeout_s)
    try:
        with explaining_interrupt(kind, name), sleeping_with(sleeper):
            return original(**arguments)
    except _TimeIsUp:
        print(f"Timeout Exceeded. {timeout_s} seconds elapsed.")
    finally:
        sleeper.print_held_lines()
    return _check_after_timeout(kind, name, sys.modules[original.__module__])


def _check_after_timeout(kind: KindRow, name: str, sdk_module: ModuleType) -> Any:
    """End as the SDK's loop does after a time-out: raise its error for an unfinished or failed job."""
    import boto3

    description = job_log.describe(boto3.client("sagemaker"), kind, name)
    sdk_module._check_job_status(name, description, kind.status_field)
    return description


def _print(*values: Any, **kwargs: Any) -> None:
    """Stand in for `print` in an SDK's module. Outside a log loop, it prints as usual.

    In a loop it drops the progress dots and ends every line, or the job's output would start in the middle of one.
    """
    sleeper = current_sleeper()
    if not isinstance(sleeper, _LogLoopSleeper):
        print(*values, **kwargs)
    elif values not in ((), ("",), (".",)):
        sleeper.print(" ".join(map(str, values)))
