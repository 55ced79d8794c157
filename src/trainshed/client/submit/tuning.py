"""Makes a tuning job out of one job's submission, and follows it."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.request import name_start
from trainshed.client.submit.training import Submission

NAME_LIMIT = 32  # The most characters that AWS allows in a tuning job's name.
_POLL_S = 30
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def unique_tuning_name(base: str) -> str:
    suffix = f"{time.strftime('%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    return f"{name_start(base, NAME_LIMIT - len(suffix) - 1) or 'tuning'}-{suffix}"


def usual_regex(metric: str) -> str:
    """Return a regex for `loss=0.3`, `Loss: 0.3` and `"loss": 0.3`, but not `val_loss=0.3` or `val/loss=0.3`.

    It ignores case, and takes a space for an underscore: the metric `val_acc` is also found as `Val acc`.
    The number may be quoted, or printed as in `loss=tensor(0.3)` or `loss=np.float32(0.3)`.
    """
    name = re.escape(metric).replace("_", "[_ ]")
    return rf"""(?i)(?<![\w/.-]){name}["']?\s*[=:]\s*["']?(?:tensor\(|np\.float\d\d\()?({_NUMBER})"""


def submit_tuning(
    connection: Connection,
    submission: Submission,
    config: Mapping[str, Any],
    warm_start: Mapping[str, Any] | None,
) -> None:
    """Create a tuning job. Each trial is the submission's job, with the tuned hyperparameters added."""
    definition = dict(submission.request)
    definition["StaticHyperParameters"] = definition.pop("HyperParameters")
    request = {
        "HyperParameterTuningJobName": definition.pop("TrainingJobName"),
        "HyperParameterTuningJobConfig": config,
        "Tags": definition.pop("Tags", None),
        "TrainingJobDefinition": definition,
        "WarmStartConfig": warm_start,
    }
    connection.sagemaker("CreateHyperParameterTuningJob", request, submission.upload(quiet=True))


def describe_tuning(connection: Connection, name: str, **waiting: float) -> dict[str, Any]:
    """Return Describe's answer, with the notices and the trials under `Trainshed`.

    With `wait_s`, the service waits up to that long for the tuning job to end. With `revision` too, it answers as soon
    as the tuning job has changed since that revision.
    """
    return connection.call_api("GET", "/_trainshed/tuning", {"name": name, **waiting})


def first_failed_trial(connection: Connection, name: str) -> str | None:
    """Return the job of a tuning job's first trial that failed. It is None if there is no such trial or name."""
    try:
        trials = describe_tuning(connection, name)["Trainshed"]["trials"]
    except ServiceError:
        return None
    return next((each["TrainingJobName"] for each in trials if each["TrainingJobStatus"] == "Failed"), None)


def tuning_updates(connection: Connection, name: str) -> Iterator[dict[str, Any]]:
    """Yield the tuning job's description now, and again after each change, until it has ended."""
    tuning = describe_tuning(connection, name)
    yield tuning
    while "HyperParameterTuningEndTime" not in tuning:
        tuning = describe_tuning(connection, name, revision=tuning["Trainshed"]["revision"], wait_s=_POLL_S)
        yield tuning


def stop_all_tunings(connection: Connection) -> None:
    for tuning in list_tunings(connection):
        if tuning["HyperParameterTuningJobStatus"] == "InProgress":
            request = {"HyperParameterTuningJobName": tuning["HyperParameterTuningJobName"]}
            with contextlib.suppress(ServiceError):  # It has ended meanwhile.
                connection.sagemaker("StopHyperParameterTuningJob", request)


def list_tunings(connection: Connection) -> Iterator[dict[str, Any]]:
    """Yield the summary of every tuning job, newest first."""
    page: dict[str, Any] = {"NextToken": ""}  # An empty token asks for the first page.
    while "NextToken" in page:
        asked = {"MaxResults": 100, "NextToken": page["NextToken"]}
        page = connection.sagemaker("ListHyperParameterTuningJobs", asked)
        yield from page["HyperParameterTuningJobSummaries"]
