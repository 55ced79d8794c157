"""Wakes the SDKs' waits for an endpoint, and for an asynchronous answer, as soon as they are over.

The SDKs poll, with long sleeps in between. An `EndpointSleeper` spends each sleep in a request that the service
answers once the endpoint has settled, which means that its status is no longer one of CHANGING. `hook.py` calls each
`patch_*` function with an SDK's module. In a replacement, `original` is the SDK's function that it replaces.
"""

from __future__ import annotations

import functools
import time
import urllib.error
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import service
from ..notices import print_new_notices, print_notice
from ..patching import named_arguments, require, wrap
from .clock import Sleeper, patch_clock, sleeping_with
from .sleepers import MAX_POLL_S, MAX_TURNS_AFTER_END, sleep_until

CHANGING = ("Creating", "Updating", "Deleting")
# The pause between two looks in S3 for an asynchronous answer grows from the first of these to the second.
FIRST_LOOK_PAUSE_S = 0.02
LONGEST_LOOK_PAUSE_S = 1


class EndpointSleeper(Sleeper):
    """Ends a sleep when the endpoint is in service, has failed or is gone, and prints its notices.

    If the SDK keeps polling after that, it is waiting for something else. So only MAX_TURNS_AFTER_END sleeps are cut
    short, and the later ones take their full time.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._notice_count = 0
        self._turns_after_end = 0  # How many sleeps have been cut short since the endpoint settled.

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        try:
            while self._turns_after_end < MAX_TURNS_AFTER_END and time.monotonic() < until:
                if self._has_settled(min(until - time.monotonic(), MAX_POLL_S)):
                    self._turns_after_end += 1
                    return
        except service.NO_ANSWER:
            time.sleep(min(seconds, 1))  # The SDK's next poll starts the service, or reports it.
            return
        sleep_until(until)

    def _has_settled(self, wait_s: float) -> bool:
        """Wait up to `wait_s` for a change to end, print any new notices, and return whether it has ended."""
        query = {"name": self._name, "wait_s": f"{max(wait_s, 0):.3f}", "seen": self._notice_count}
        try:
            answer = service.long_poll("/_trainshed/endpoint", query, wait_s)
        except urllib.error.HTTPError:
            return True  # It is gone, or the SDK's next poll will say what else is wrong.
        notices = answer["Trainshed"]["notices"]
        self._notice_count = len(notices)
        print_new_notices(self._name, notices)
        return answer["EndpointStatus"] not in CHANGING


def patch_session(module: ModuleType) -> None:
    """Patch the waits behind `deploy()` and `update_endpoint()`."""
    require(module.Session, "wait_for_endpoint", "endpoint")
    require(module.Session, "update_endpoint", "endpoint_name")
    patch_clock(module)  # Within `sleeping_with`, the module's `time.sleep` now goes to the sleeper.
    wrap(module.Session, "wait_for_endpoint", _wait_for_endpoint)
    wrap(module.Session, "update_endpoint", functools.partial(_update_endpoint, module))


def patch_model_builder(module: ModuleType) -> None:
    require(module.ModelBuilder, "_wait_for_endpoint", "endpoint")
    wrap(module.ModelBuilder, "_wait_for_endpoint", _wait_for_endpoint)


def patch_progress(module: ModuleType) -> None:
    """Take out the pause that SDK v3 makes after a failure, for CloudWatch to catch up."""
    require(module, "_live_logging_deploy_done_with_progress", "poll")
    wrap(module, "_live_logging_deploy_done_with_progress", _without_pause)


def patch_resources(module: ModuleType) -> None:
    """Patch `Endpoint.wait_for_status` and `Endpoint.wait_for_delete`."""
    patch_clock(module)
    for name in ("wait_for_status", "wait_for_delete"):
        wrap(module.Endpoint, name, _resource_wait)


def patch_async_predictor(module: ModuleType) -> None:
    # Early releases of SDK v2 know no failure path, and keep their own wait.
    if hasattr(module.AsyncPredictor, "_check_output_and_failure_paths"):
        require(module.AsyncPredictor, "_wait_for_output", "output_path", "failure_path", "waiter_config")
        wrap(module.AsyncPredictor, "_wait_for_output", _wait_for_output)


def _wait_for_endpoint(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = named_arguments(original, *args, **kwargs)["endpoint"]
    try:
        with sleeping_with(EndpointSleeper(name)):
            return original(*args, **kwargs)
    except KeyboardInterrupt:
        print_notice(f"The endpoint {name} goes on. `trainshed endpoints {name} --delete` deletes it.")
        raise
    except Exception as error:
        if type(error).__name__ == "UnexpectedStatusException":
            print_notice(f"`trainshed why {name}` explains the failure.")
        raise


def _update_endpoint(module: ModuleType, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Raise if the update has failed, as the SDK does on AWS when it sees the rollback.

    Here a rollback takes no time, so the SDK would see only InService, and carry on with the old model.
    """
    answer = original(*args, **kwargs)
    arguments = named_arguments(original, *args, **kwargs)
    if arguments.get("wait", True):
        name = arguments["endpoint_name"]
        reason = arguments["self"].sagemaker_client.describe_endpoint(EndpointName=name).get("FailureReason")
        if reason:
            print_notice(f"The old model still serves. `trainshed why {name}` explains the failure.")
            raise module.exceptions.UnexpectedStatusException(
                message=f"Error hosting endpoint {name}: RollingBack. Reason: {reason}",
                allowed_statuses=["InService"],
                actual_status="RollingBack",
            )
    return answer


def _without_pause(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    arguments = named_arguments(original, *args, **kwargs)
    return original(**{**arguments, "poll": 0})


def _resource_wait(original: Callable[..., Any], endpoint: Any, *args: Any, **kwargs: Any) -> Any:
    with sleeping_with(EndpointSleeper(endpoint.endpoint_name)):
        return original(endpoint, *args, **kwargs)


def _wait_for_output(
    original: Callable[..., Any],
    predictor: Any,
    output_path: str,
    failure_path: str | None,
    waiter_config: Any,
) -> Any:
    """Look for the answer often, where the SDK looks every 15 seconds. Then the SDK reads the answer, or raises."""
    deadline = time.monotonic() + waiter_config.delay * waiter_config.max_attempts
    pause_s = FIRST_LOOK_PAUSE_S
    while not _exists(predictor.s3_client, output_path):
        has_failed = failure_path is not None and _exists(predictor.s3_client, failure_path)
        if has_failed or time.monotonic() > deadline:
            # The waiting is over, so the SDK gets just enough time to raise its own error.
            brief_wait = type(waiter_config)(max_attempts=2, delay=1)
            return original(predictor, output_path, failure_path, brief_wait)
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.2, LONGEST_LOOK_PAUSE_S)
    # None stands for the failure path. Given one, an SDK thread would wait for it, and keep the program from ending.
    return original(predictor, output_path, None, waiter_config)


def _exists(s3: Any, uri: str) -> bool:
    bucket, _, key = uri[len("s3://") :].partition("/")
    try:
        s3.head_object(Bucket=bucket, Key=key)
    except s3.exceptions.ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:
            raise
        return False
    return True
