"""Wakes the status loops of botocore and the SDKs when their wait is over.

Such a loop describes a job, sleeps for some seconds, and repeats. We do not replace the loop, but only its sleep. Each
patch gives the loop's module a stand-in for `time`, and runs the `original` loop with a `Sleeper`. That turns each
sleep into a long poll: a request that the service answers as soon as there is news.

`KINDS` has a row for each kind of resource, with the names that the API and the SDKs give to its fields and waits.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..kinds import KINDS, PROCESSING, KindRow
from ..notices import print_notice
from ..patching import named_arguments, require, wrap
from . import executions, job_log
from .clock import Sleeper, current_sleeper, patch_clock, sleeping_with
from .endpoints import EndpointSleeper
from .sleepers import JobSleeper, ResourceSleeper, explaining_interrupt


def patch_waiters(module: ModuleType) -> None:
    """Patch botocore's waiters."""
    require(module.Waiter, "wait")
    patch_clock(module)
    wrap(module.Waiter, "wait", _waiter_wait)


def patch_session(module: ModuleType) -> None:
    """Patch `Session.wait_for_job` and its like."""
    for kind in KINDS:
        require(module.Session, kind.session_wait)
        patch_clock(module)
        wrap(module.Session, kind.session_wait, functools.partial(_session_wait, kind))


def patch_processor(module: ModuleType) -> None:
    """Patch the function in which SDK v3's processors wait when they show no log."""
    require(module, "_wait_for_processing_job", "job_name")
    wrap(module, "_wait_for_processing_job", functools.partial(_session_wait, PROCESSING))


def patch_resources(module: ModuleType) -> None:
    """Patch `TrainingJob.wait` and its like."""
    for kind in KINDS:
        resource = getattr(module, kind.resource_class)
        require(resource, "wait")
        patch_clock(module)
        wrap(resource, "wait", functools.partial(_resource_wait, kind))
    wrap(module, "Live", _live_panel)  # The SDK draws its spinner with `rich.live.Live`.


def _sleeper_for(kind: KindRow, name: str, timeout_s: float | None = None) -> Sleeper:
    if kind.is_job:
        return JobSleeper(kind, name, logs=False, timeout_s=timeout_s)
    sleeper = ResourceSleeper(kind, name)
    sleeper.poll(0)  # A poll prints the resource's notices, and a loop that finds it ended would never poll.
    return sleeper


def _waiter_wait(original: Callable[..., Any], waiter: Any, **kwargs: Any) -> Any:
    for kind in KINDS:
        if kind.name_field in kwargs:
            # A waiter gives up after MaxAttempts sleeps. Only the job's end cuts one short, so it gives up no sooner.
            with sleeping_with(_sleeper_for(kind, kwargs[kind.name_field])):
                return original(waiter, **kwargs)
    if "PipelineExecutionArn" in kwargs:
        return executions.waiter_wait(original, waiter, **kwargs)
    if "EndpointName" in kwargs:
        with sleeping_with(EndpointSleeper(kwargs["EndpointName"])):
            return original(waiter, **kwargs)
    return original(waiter, **kwargs)


def _session_wait(kind: KindRow, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Each of these functions takes the session first and the resource's name second.
    _session, name, *_others = named_arguments(original, *args, **kwargs).values()
    with explaining_interrupt(kind, name), sleeping_with(_sleeper_for(kind, name)):
        return original(*args, **kwargs)


def _resource_wait(
    kind: KindRow, original: Callable[..., Any], resource: Any, *args: Any, **kwargs: Any
) -> Any:
    import boto3
    from botocore import xform_name

    arguments = named_arguments(original, resource, *args, **kwargs)
    del arguments["self"]
    name = getattr(resource, xform_name(kind.name_field))  # TrainingJobName becomes training_job_name.
    timeout_s = arguments.get("timeout")
    with explaining_interrupt(kind, name):
        if kind.is_job and arguments.get("logs"):
            # The SDK would hand the log to a logger, which prints nothing unless the script has set it up.
            print_notice(f"Following the job {name}.")
            job_log.follow(boto3.client("sagemaker"), kind, name, timeout_s)
            # The job has ended or the time is up. The SDK's loop is left to return or to raise.
            arguments.update(logs=False, timeout=None if timeout_s is None else 0)
        try:
            with sleeping_with(_sleeper_for(kind, name, timeout_s)):
                return original(resource, **arguments)
        except Exception as error:
            if kind.is_job and type(error).__name__ == "FailedStatusError":
                print_notice(f"`trainshed why {name}` explains the failure.")
            raise


def _live_panel(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Leave out the SDK's spinner. In a notebook without ipywidgets, it is only a warning about that."""
    if current_sleeper():
        return contextlib.nullcontext()
    return original(*args, **kwargs)
