"""Finds, starts and follows the executions of pipelines, for the commands."""

import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, cast
from urllib.parse import quote

from trainshed.client.service.connection import Connection
from trainshed.protocol.execution_summary import ExecutionDetails

_LONG_POLL_S = 30
_MIN_PAUSE_S = 0.1  # Each answer has all the steps, so quick changes are read together.


def execution_path(text: str, verb: str) -> str:
    """Return the path of one of an execution's routes, such as "details". `text` is as for `find_execution`."""
    return f"/_trainshed/executions/{quote(text, safe='')}/{verb}"


def find_execution(connection: Connection, text: str, **waiting: float) -> ExecutionDetails:
    """Return the execution that a person means by an id, an ARN, `last`, or a pipeline's name for its newest.

    `waiting` may have `wait_s` and `revision`. The answer then waits up to `wait_s` for the execution to end, or for
    its count of changes to differ from `revision`.
    """
    return cast(ExecutionDetails, connection.call_api("GET", execution_path(text, "details"), waiting))


def start_execution(
    connection: Connection,
    pipeline: str,
    parameters: Mapping[str, str],
    options: Mapping[str, Any] | None = None,
) -> str:
    """Start an execution, and return its ARN. Each step's job gets the `options`."""
    request = {
        "PipelineName": pipeline,
        "PipelineParameters": [{"Name": name, "Value": value} for name, value in parameters.items()],
        "ClientRequestToken": uuid.uuid4().hex,
    }
    return str(connection.sagemaker("StartPipelineExecution", request, options)["PipelineExecutionArn"])


def wait_for_end(connection: Connection, arn: str) -> ExecutionDetails:
    """Return the execution once it has ended, whether or not it succeeded."""
    while True:
        execution = find_execution(connection, arn, wait_s=_LONG_POLL_S)
        if execution["ended_at"]:
            return execution


def execution_updates(
    connection: Connection, arn: str, at_least_every_s: float
) -> Iterator[ExecutionDetails]:
    """Yield the execution now, and again after each change, until it has ended."""
    execution = find_execution(connection, arn)
    yield execution
    while not execution["ended_at"]:
        time.sleep(_MIN_PAUSE_S)
        execution = find_execution(connection, arn, revision=execution["revision"], wait_s=at_least_every_s)
        yield execution
