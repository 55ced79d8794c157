"""Wakes the waits for a pipeline's execution when it ends, and tells the user how it ended.

The SDKs' `wait()` and `result()` build a botocore waiter that knows only Succeeded and Failed, so on AWS a
stopped execution blocks them for half an hour. Here they return.

The SDKs wait in a loop that describes the execution and sleeps. We keep that loop and replace only its sleep
(see clock.py), with a request that the service answers as soon as the execution ends.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from urllib.parse import quote

from .. import service
from ..notices import print_new_notices, print_notice, printable
from ..patching import require, wrap
from .clock import Sleeper, patch_clock, sleeping_with
from .sleepers import MAX_POLL_S

SDK_WAITER = "PipelineExecutionComplete"


class ExecutionStopped(Exception):
    """Raised from a sleep, to get out of a loop that would never notice that the execution was stopped."""


class ExecutionSleeper(Sleeper):
    """Ends a sleep when the execution ends."""

    def __init__(self, arn: str, *, raise_if_stopped: bool) -> None:
        self._arn = arn
        self._raise_if_stopped = raise_if_stopped
        self._final_status: str | None = None

    def sleep(self, seconds: float) -> None:
        # The sleep that learns of the end just returns, so that the loop describes the execution once more. A loop
        # that sleeps again after that has not accepted the end.
        if self._final_status == "stopped" and self._raise_if_stopped:
            raise ExecutionStopped
        if self._final_status:
            time.sleep(seconds)  # The loop has seen the end, and waits for something else.
            return
        until = time.monotonic() + seconds
        while True:
            left_s = max(0, until - time.monotonic())
            execution = details(self._arn, wait_s=min(left_s, MAX_POLL_S))
            if execution is None:
                # The service does not answer. The loop's next Describe starts it, or raises the error.
                time.sleep(min(left_s, 1))
                return
            if execution["ended_at"]:
                self._final_status = execution["status"]
                return
            if time.monotonic() >= until:
                return


def patch_resources(module: ModuleType) -> None:
    """Patch `PipelineExecution.wait_for_status`."""
    require(module.PipelineExecution, "wait_for_status")
    patch_clock(module)
    wrap(module.PipelineExecution, "wait_for_status", functools.partial(_resource_wait, module))


def waiter_wait(original: Callable[..., Any], waiter: Any, **kwargs: Any) -> Any:
    """Run a botocore waiter for an execution.

    The SDKs' own waiter returns when the execution is stopped. A waiter that the user made follows its own
    rules.
    """
    arn = kwargs["PipelineExecutionArn"]
    sleeper = ExecutionSleeper(arn, raise_if_stopped=waiter.name == SDK_WAITER)
    with _explaining(arn), sleeping_with(sleeper), contextlib.suppress(ExecutionStopped):
        return original(waiter, **kwargs)


def details(arn: str, wait_s: float = 0, revision: int | None = None) -> Any:
    """Return the execution with its steps, or None if the service does not answer.

    The answer waits up to `wait_s` for the end, or for a change from the given `revision`.
    """
    query = {"wait_s": f"{wait_s:.3f}", "revision": "" if revision is None else revision}
    try:
        return service.long_poll(f"/_trainshed/executions/{quote(arn, safe='')}/details", query, wait_s)
    except service.NO_ANSWER:
        return None


def print_notices(arn: str) -> None:
    """Print those of the execution's notices that this process has not printed yet."""
    execution = details(arn)
    if execution:
        print_new_notices(arn, execution["notices"])


def print_ending(execution: Any) -> None:
    """Tell the user that the execution was stopped, or why it failed. AWS says only that some step did."""
    if execution["status"] == "stopped":
        print_notice(f"The execution {execution['id']} was stopped.")
    if execution["status"] == "failed":
        for step in execution["steps"]:
            if step["status"] == "failed":
                print_notice(printable(f"The step {step['name']} failed. {step['cause'] or ''}"))
        print_notice(f"`trainshed why {execution['id']}` explains the failure.")


def _resource_wait(
    module: ModuleType, original: Callable[..., Any], resource: Any, *args: Any, **kwargs: Any
) -> Any:
    """Run `PipelineExecution.wait_for_status`, and raise the SDK's own error if the execution is stopped."""
    arn = resource.pipeline_execution_arn
    try:
        with _explaining(arn), sleeping_with(ExecutionSleeper(arn, raise_if_stopped=True)):
            return original(resource, *args, **kwargs)
    except ExecutionStopped:
        # Returning would say that the status which the caller named has been reached.
        raise module.FailedStatusError(
            resource_type="PipelineExecution", status="Stopped", reason="The execution was stopped."
        ) from None


@contextlib.contextmanager
def _explaining(arn: str) -> Iterator[None]:
    """Before a wait, print the execution's notices. After it, print how it ended or, on Ctrl-C, that it goes on."""
    print_notices(arn)
    try:
        yield
    except KeyboardInterrupt:
        name = arn.rpartition("/")[2]
        print_notice(f"The execution {name} goes on. `trainshed pipelines {name} --stop` stops it.")
        raise
    finally:
        execution = details(arn)
        if execution:
            print_ending(execution)
