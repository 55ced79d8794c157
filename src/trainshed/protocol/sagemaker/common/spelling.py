"""Statuses, times and absent members, as SageMaker's responses give them."""

import enum
import math
from typing import Any

from trainshed.protocol.job_summary import aws_spelling


def aws_name(state: enum.Enum) -> str:
    """Return AWS's name for a status or a phase: `in_progress` gives `InProgress`."""
    return aws_spelling(state.value)


def aws_time(epoch_s: float) -> float:
    """Return a time in whole milliseconds, rounded down so that none is shown ahead of the log's."""
    return math.floor(epoch_s * 1000) / 1000


def optional_time(epoch_s: float | None) -> float | None:
    return None if epoch_s is None else aws_time(epoch_s)


def without_nulls(document: dict[str, Any]) -> dict[str, Any]:
    """Return the document without the members that are None, since AWS leaves those out."""
    return {name: value for name, value in document.items() if value is not None}
