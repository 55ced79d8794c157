"""Statuses and times, as SageMaker's responses give them."""

import enum
import math

from trainshed.protocol.job_summary import aws_spelling

MAX_FAILURE_REASON_LENGTH = 1024


def aws_name(state: enum.Enum) -> str:
    """Return AWS's name for a status or a phase: `in_progress` gives `InProgress`."""
    return aws_spelling(state.value)


def aws_time(epoch_s: float) -> float:
    """Return a time in whole milliseconds, rounded down so that none is shown ahead of the log's."""
    return math.floor(epoch_s * 1000) / 1000
