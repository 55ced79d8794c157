"""The JSON in which our own API describes pipelines and their executions.

`wire/api/pipelines.py` writes it, and the commands, the shim and the console read it. Times are seconds since
the epoch. Unlike a pipeline's definition, this JSON holds no step's environment variables.
"""

from typing import Any, TypedDict


class ExecutionItem(TypedDict):
    """An execution, as it is listed."""

    id: str
    arn: str
    pipeline: str
    version: int  # Of the pipeline.
    display_name: str
    status: str  # executing, stopping, stopped, failed or succeeded.
    failure_reason: str | None
    submitted_by: str
    created_at: float
    ended_at: float | None
    parameters: dict[str, Any]


class StepItem(TypedDict):
    """A step of an execution, as of its latest attempt."""

    name: str
    type: str  # As in the definition, such as Training or Condition.
    depends_on: list[str]
    condition: str | None  # The Condition step in one of whose branches it is.
    branch: bool | None  # The outcome of that step for which it runs.
    status: str  # An execution's status, or else waiting, starting or skipped.
    started_at: float | None
    ended_at: float | None
    attempt_count: int
    target: dict[str, str] | None  # The `kind` and `name` of what it made, such as a job or a model.
    # KIND/NAME of its job, unless that was deleted. For a tuning step that failed, it is the first failed training job.
    job: str | None
    cause: str | None  # Of its failure.
    outcome: bool | None  # Of a Condition step.
    cached_from: str | None  # The id of the execution whose result the cache gave it.
    reused_from: str | None  # The id of the execution whose result a rerun or a selective execution kept.
    cache_miss: str | None  # Why the cache had no result for it.
    # While a Callback step waits for an answer, this has its `token` and its `inputs`.
    callback: dict[str, Any] | None


class ExecutionDetails(ExecutionItem):
    """The answer of `GET /_trainshed/executions/NAME/details`."""

    now: float  # The time by the service's clock.
    revision: int  # It grows with each change.
    source: str | None  # The id of the execution that it repeats a part of.
    is_read_only: bool  # Whether the caller's key may only read.
    working_folder: str | None  # Where it was started from. Only its submitter is told.
    notices: list[str]  # What its user should know, such as a setting that means nothing here.
    steps: list[StepItem]  # All of the definition's, each after those that it depends on.


class PipelineItem(TypedDict):
    """One item of `GET /_trainshed/pipelines`."""

    name: str
    version: int
    description: str | None
    created_at: float
    latest: ExecutionItem | None


class PipelineDetails(PipelineItem):
    """The answer of `GET /_trainshed/pipelines/NAME/details`."""

    now: float
    parameters: list[dict[str, Any]]  # Each has a `name`, a `type` and a `default`, which may be None.
    interpreter: str | None  # The Python of the newest execution, if the caller started that.
    own_python: bool  # Whether that execution's jobs ran in that Python, whatever their images.
    executions: list[ExecutionItem]  # The newest ones, newest first.


def failed_steps(execution: ExecutionDetails) -> list[StepItem]:
    """Return the steps that have failed, in the order in which they did."""
    failed = [step for step in execution["steps"] if step["status"] == "failed"]
    return sorted(failed, key=lambda step: step["ended_at"] or 0)
