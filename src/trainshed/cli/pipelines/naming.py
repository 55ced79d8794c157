"""Decides whether the word that `why` or `rerun` was given means an execution."""

import re
from contextlib import suppress

from trainshed.client.jobs.job import find_job
from trainshed.client.service.connection import Connection, ServiceError
from trainshed.client.submit.executions import find_execution
from trainshed.protocol.execution_summary import ExecutionDetails

# What comes before the name in `pipeline/NAME`, in `execution/ID` (also as `show` spells it) and in an ARN.
_KIND_PREFIX = re.compile(r"(arn:\S+:)?pipeline/|(pipeline-)?execution/")


def execution_meant(text: str) -> ExecutionDetails | None:
    """Return the execution, or None if the text means something else. A job of the same name comes first."""
    connection = Connection.open()
    if prefix := _KIND_PREFIX.match(text):
        return find_execution(connection, text[prefix.end() :])
    with suppress(ServiceError):
        find_job(connection, text)
        return None
    with suppress(ServiceError):
        return find_execution(connection, text)
    return None
