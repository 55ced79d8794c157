"""What trainshed's own API says of a job, in the same words for every kind. The CLI and the console read it.

It holds no variables and no secrets, since a browser shows it. Times are seconds since the epoch.
"""

from typing import Any, TypedDict

FINAL_STATUSES = frozenset({"completed", "failed", "stopped"})
# The phases of a job that a time limit has ended.
TIME_LIMIT_PHASES = frozenset({"max_runtime_exceeded", "max_wait_exceeded"})


class JobSummary(TypedDict):
    """One item of `GET /_trainshed/jobs`."""

    kind: str
    name: str
    id: str
    reference: str  # What a person types for it: the name, or KIND/NAME if another kind has that name too.
    address: str  # What a program sends for it: KIND/ID.
    status: str  # in_progress, stopping, completed, failed or stopped.
    phase: str
    created_at: float
    ended_at: float | None
    waiting_for: str | None  # What a queued job waits for.
    cause: str | None  # Why it failed.
    submitted_by: str
    program: str | None  # The name of its script or function.
    instances: str  # Such as "2 x ml.m5.large".
    attempt_count: int


class JobDetails(JobSummary):
    """The answer of `GET /_trainshed/jobs/NAME/details`."""

    now: float  # The time on the service's clock.
    activity: str  # The name of the phase in which its program runs, such as "training".
    parent: dict[str, str] | None  # The `kind` and `name` of the resource that made it.
    tags: dict[str, str]
    is_read_only: bool  # Whether the caller's key may only read.

    # What was asked for.
    is_function: bool  # Whether it runs a remote function, and not a script.
    image: str
    hosts: list[str]
    instance_groups: list[dict[str, Any]]
    spot: bool
    max_retries: int
    stop_grace_s: float
    hyperparameters: dict[str, str]
    defines_metrics: bool
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, str]]
    checkpoints: str | None
    model: str | None  # Where the model goes, for a kind of job that saves one.

    # What has happened.
    queue_position: int | None
    warm_pool: str | None  # The status of the job's warm pool.
    timeline: list[dict[str, Any]]  # The job's changes of phase, in order.
    attempts: list[dict[str, Any]]
    runtime_s: float
    environment: dict[str, Any] | None  # The interpreter or the container.
    staged: dict[str, Any] | None  # The names of some of the files that the job was given.
    usage: dict[str, Any]  # Its peak use of the machine.
    log_lines: int
    final_metrics: dict[str, float]
    notices: list[str]
    failure_reason: str | None
    failed_host: str | None
    diagnosis: dict[str, Any] | None


def aws_spelling(word: str) -> str:
    """Return a status or a phase as SageMaker spells it: `in_progress` gives `InProgress`."""
    if word == "max_wait_exceeded":
        return "MaxWaitTimeExceeded"
    return word.title().replace("_", "")
