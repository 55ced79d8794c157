"""A pipeline step's RetryPolicies, and when they start another attempt.

Each policy names the kinds of failure that it retries, which AWS calls exception types.
"""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.record import Record

SERVICE_FAULT = "Step.SERVICE_FAULT"
JOB_INTERNAL_ERROR = "SageMaker.JOB_INTERNAL_ERROR"
CAPACITY_ERROR = "SageMaker.CAPACITY_ERROR"
# The last two never happen here, since nothing is throttled and a job over a limit waits.
EXCEPTION_TYPES = (
    SERVICE_FAULT,
    JOB_INTERNAL_ERROR,
    CAPACITY_ERROR,
    "Step.THROTTLING",
    "SageMaker.RESOURCE_LIMIT",
)

_DEFAULT_RETRIES = 5  # For a policy that limits neither the retries nor the time.
_LONGEST_PAUSE_S = 86400


class RetryPolicy(Record, frozen=True, rename="pascal"):
    """One of a step's RetryPolicies."""

    exception_type: str | tuple[str, ...]
    interval_seconds: Annotated[float, Meta(ge=0)] = 1
    backoff_rate: Annotated[float, Meta(ge=0)] = 2
    max_attempts: Annotated[int, Meta(ge=0)] | None = None  # Despite its name, it counts the retries.
    expire_after_min: Annotated[float, Meta(ge=0)] | None = None  # From the start of the first attempt.

    @property
    def exception_types(self) -> tuple[str, ...]:
        return (self.exception_type,) if isinstance(self.exception_type, str) else self.exception_type


def exception_type_of(ending: EndingKind) -> str | None:
    """Return the ExceptionType of a job that failed like this. A failure of the user's program has none."""
    if ending in PLATFORM_FAULTS:
        return JOB_INTERNAL_ERROR
    if ending in (EndingKind.INTERRUPTED, EndingKind.MAX_PENDING_EXCEEDED):
        return CAPACITY_ERROR
    return None


def pause_before_retry_s(
    policies: Sequence[RetryPolicy], exception_type: str | None, *, retries: int, elapsed_s: float
) -> float | None:
    """Return how long a failed step waits before its next attempt, or None if it gets none.

    `retries` counts the step's retries so far, and `elapsed_s` is the time since its first attempt started.
    The first policy that names the exception type decides. It may limit the retries, the time, or both.
    """
    policy = next((each for each in policies if exception_type in each.exception_types), None)
    if policy is None:
        return None
    max_retries = policy.max_attempts
    if max_retries is None and policy.expire_after_min is None:
        max_retries = _DEFAULT_RETRIES
    if max_retries is not None and retries >= max_retries:
        return None
    try:
        pause_s = min(policy.interval_seconds * policy.backoff_rate**retries, _LONGEST_PAUSE_S)
    except OverflowError:
        pause_s = _LONGEST_PAUSE_S
    if policy.expire_after_min is not None and elapsed_s + pause_s > policy.expire_after_min * 60:
        return None
    return pause_s
