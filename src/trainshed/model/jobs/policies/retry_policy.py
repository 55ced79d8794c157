"""Decides whether a job gets another attempt, and after what pause.

It does no I/O. `service/jobs/attempts/cause.py` reads a failed job's log, and looks there for the patterns to retry.
"""

from trainshed.model.jobs.ending import PLATFORM_FAULTS, EndingKind
from trainshed.model.jobs.job import Job
from trainshed.model.settings.config import Config

# The endings that use up a retry: faults of the platform, such as a lost host, and a script's failure with an exit
# code or a log line that the user has asked to retry.
RETRIED = PLATFORM_FAULTS | {EndingKind.SCRIPT_FAILED_RETRYABLY}
MAX_BACKOFF_S = 300


def is_retried_exit_code(exit_code: int | None, job: Job, config: Config) -> bool:
    """Return whether the job's options or the config ask to retry a script that ends with this code."""
    return exit_code in job.spec.options.retry_exit_codes or exit_code in config.retry_exit_codes


def retried_log_patterns(job: Job, config: Config) -> tuple[str, ...]:
    """Return the patterns that make a failed script worth a retry, if one of them is in its log."""
    return (*job.spec.options.retry_log_patterns, *config.retry_log_patterns)


def should_retry(kind: EndingKind, *, failures: int, max_retries: int) -> bool:
    """Return whether the job gets another attempt. `failures` includes the one that just ended."""
    # A spot job's interruption is trainshed's own doing, so it is not charged to the user's retries.
    return kind is EndingKind.INTERRUPTED or (kind in RETRIED and failures <= max_retries)


def count_failures(job: Job) -> int:
    """Return how many of the job's attempts have used up a retry."""
    return len([attempt for attempt in job.attempts if attempt.ending and attempt.ending.kind in RETRIED])


def backoff_s(kind: EndingKind, *, failures: int, first_s: float) -> float:
    """Return the pause before the next attempt. It starts at `first_s`, and doubles with each further failure."""
    if kind is EndingKind.INTERRUPTED:
        return 0
    return min(first_s * 2.0 ** (failures - 1), MAX_BACKOFF_S)
