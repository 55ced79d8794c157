"""Parses the arguments that name a pipeline, or an execution, which is one run of a pipeline."""

import re
from contextlib import suppress

from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.executions import find_execution
from trainshed.protocol.execution_summary import ExecutionDetails

# What comes before the name in `pipeline/NAME`, `execution/ID`, `pipeline-execution/ID` and an ARN.
_KIND_PREFIX = re.compile(r"(arn:\S+:)?pipeline/|(pipeline-)?execution/")


def without_kind(text: str) -> str:
    """Return the name in `pipeline/NAME`, `execution/ID` or an ARN, and any other text as it is."""
    prefix = _KIND_PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def execution_meant(text: str) -> ExecutionDetails | None:
    """Return the execution that the text names, or None if it names a job or nothing.

    This is for `trainshed why` and `trainshed rerun`, which take either. A text with no prefix, such as `last`, is
    tried as a job's name first.
    """
    connection = Connection.open()
    if _KIND_PREFIX.match(text):
        return find_execution(connection, without_kind(text))
    with suppress(ServiceError):
        find_job(connection, text)
        return None  # A job has this name.
    with suppress(ServiceError):
        return find_execution(connection, text)
    return None
