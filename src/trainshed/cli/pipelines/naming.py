"""Reads the words by which commands name pipelines and executions."""

import re
from contextlib import suppress

from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.executions import find_execution
from trainshed.protocol.execution_summary import ExecutionDetails

# What comes before the name in `pipeline/NAME`, in `execution/ID` (also as `show` spells it) and in an ARN.
_KIND_PREFIX = re.compile(r"(arn:\S+:)?pipeline/|(pipeline-)?execution/")


def without_kind(text: str) -> str:
    """Return the name in `pipeline/NAME`, `execution/ID` or an ARN, and any other text as it is."""
    prefix = _KIND_PREFIX.match(text)
    return text[prefix.end() :] if prefix else text


def execution_meant(text: str) -> ExecutionDetails | None:
    """Return the execution, or None if the text means something else. A job of the same name comes first."""
    connection = Connection.open()
    if _KIND_PREFIX.match(text):
        return find_execution(connection, without_kind(text))
    with suppress(ServiceError):
        find_job(connection, text)
        return None
    with suppress(ServiceError):
        return find_execution(connection, text)
    return None
