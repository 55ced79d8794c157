"""The stored records of pipelines and their executions. Times are seconds since the epoch.

A pipeline has versions, each with a definition. An execution runs one version, and has a `StepRun` for each
attempt of each step. service/controllers/pipelines writes them all.
"""

import enum
from typing import Any, ClassVar

from trainshed.model.record import Record
from trainshed.model.resources import EXECUTION_SEPARATOR, Kind, NamedResource, Ref

ParameterValue = str | int | float | bool


class Pipeline(NamedResource, frozen=True, kw_only=True):
    """A pipeline, with the settings that its executions take unless they are given others."""

    kind: ClassVar[Kind] = Kind.PIPELINE

    role_arn: str
    display_name: str
    description: str | None = None
    max_parallel: int | None = None  # How many steps may run at once. None is no limit.
    version: int = 1  # The number of the latest version.
    aliases: dict[str, int] = {}  # The version that each alias names.
    last_execution: str | None = None  # The name of the newest execution.
    last_run_at: float | None = None


class PipelineVersion(Record, frozen=True, kw_only=True):
    """One version of a pipeline. Its definition is stored apart, since that may be large."""

    number: int
    created_at: float
    display_name: str | None = None
    description: str | None = None
    last_execution: str | None = None  # The name of the newest execution that ran this version.


class ExecutionStatus(enum.Enum):
    """The status of an execution, as SageMaker has it."""

    EXECUTING = "executing"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"
    SUCCEEDED = "succeeded"

    @property
    def is_final(self) -> bool:
        return self not in (ExecutionStatus.EXECUTING, ExecutionStatus.STOPPING)


class Execution(NamedResource, frozen=True, kw_only=True):
    """One run of a pipeline. It holds no secret, so any key may see all of it.

    Its name is PIPELINE/execution/ID, as at the end of its ARN.
    """

    kind: ClassVar[Kind] = Kind.EXECUTION

    role_arn: str
    version: int
    parameters: dict[str, ParameterValue]  # Every parameter of the definition.
    display_name: str
    description: str | None = None
    max_parallel: int | None = None
    # A selective execution runs only some steps, which are these. None means that any step may run.
    selected: tuple[str, ...] | None = None
    source: str | None = None  # The name of the execution whose results stand in for some of its steps.
    # The names of the experiment and the trial under which the execution's jobs are recorded.
    experiment: str | None = None
    trial: str | None = None
    notices: tuple[str, ...] = ()  # What its user should know, such as a setting that means nothing here.
    state: ExecutionStatus = ExecutionStatus.EXECUTING
    retries: int = 0  # How often it has been retried after it failed or was stopped.
    last_token: str | None = None  # The ClientRequestToken of the latest request to stop or retry it.
    failure_reason: str | None = None
    ended_at: float | None = None

    @property
    def status(self) -> ExecutionStatus:
        """The stored field `state`, under the name by which listings read the status of any resource."""
        return self.state

    @property
    def needs_controller(self) -> bool:
        return not self.state.is_final

    @property
    def pipeline(self) -> str:
        return self.name.partition(EXECUTION_SEPARATOR)[0]

    @property
    def id(self) -> str:
        return self.name.partition(EXECUTION_SEPARATOR)[2]


class StepType(enum.Enum):
    """The types of step that are served, by their names in a definition."""

    PROCESSING = "Processing"
    TRAINING = "Training"
    TUNING = "Tuning"
    TRANSFORM = "Transform"
    MODEL = "Model"
    REGISTER_MODEL = "RegisterModel"
    ENDPOINT_CONFIG = "EndpointConfig"
    ENDPOINT = "Endpoint"
    CONDITION = "Condition"
    FAIL = "Fail"
    CALLBACK = "Callback"
    LAMBDA = "Lambda"


class StepStatus(enum.Enum):
    """The status of one attempt of a step, as SageMaker has it."""

    STARTING = "starting"  # It is recorded, and what it makes may not exist yet.
    EXECUTING = "executing"
    STOPPED = "stopped"
    FAILED = "failed"
    SUCCEEDED = "succeeded"

    @property
    def is_final(self) -> bool:
        return self not in (StepStatus.STARTING, StepStatus.EXECUTING)


class Fingerprint(Record, frozen=True):
    """Two digests of the files at one location."""

    content: str  # Changes when a file is added or removed, or has other bytes.
    writes: str  # Changes at every write, even of the same bytes.


class CacheKey(Record, frozen=True):
    """All that a step's result depends on. It is kept in parts, so that a cache miss can name the part that differs."""

    settings: dict[str, str]  # A digest of each field of the request, by the field's path.
    inputs: dict[str, Fingerprint]  # By URI, except for code. See `by_name` in cache_keys.py.


class StepRun(Record, frozen=True, kw_only=True):
    """One attempt of one step."""

    number: int = 0  # Its place among the execution's runs, from 1. It is 0 until the run is first saved.
    step: str
    type: StepType
    display_name: str | None = None
    description: str | None = None
    attempt: int = 1
    execution_retries: int = 0  # The execution's `retries` when this attempt started.
    status: StepStatus = StepStatus.STARTING
    started_at: float
    ended_at: float | None = None
    request: dict[str, Any] | None = None  # Its resolved arguments. They are kept until it ends.
    target: Ref | None = None  # The job, tuning job, model, package, config or endpoint that it makes.
    job_id: str | None = None
    failure_reason: str | None = None
    retry_at: float | None = None  # When a retry policy starts the next attempt.
    outcome: bool | None = None  # Of a Condition step.
    destination: str | None = None  # A Lambda step's FunctionArn, or a Callback step's SqsQueueUrl.
    callback_token: str | None = None
    callback_inputs: dict[str, Any] | None = None
    cache_key: CacheKey | None = None  # As it was before the job started. It is kept until the step ends.
    cache_miss: str | None = None  # Why a step with caching turned on had to run.
    cached_from: str | None = None  # The name of the execution whose result the cache gave.
    reused_from: str | None = None  # The same, for a step that a selective execution or a rerun left out.
    properties: dict[str, Any] = {}  # Once it has succeeded, later steps read these as Steps.NAME.PROPERTY.

    @property
    def is_copy(self) -> bool:
        """Whether its result is an earlier execution's."""
        return self.cached_from is not None or self.reused_from is not None


class CacheEntry(Record, frozen=True, kw_only=True):
    """A step's result that later executions may use."""

    execution: str  # The name of the execution that ran the step.
    run: StepRun
    key: CacheKey
    outputs: dict[str, Fingerprint]  # As they were when the step ended, by URI.
    job_ids: tuple[str, ...]  # The jobs that wrote them.
    problem: str | None = None  # Why the entry must never be used. The next cache miss reports that.


class CallbackAnswer(Record, frozen=True, kw_only=True):
    """What SendPipelineExecutionStepSuccess or SendPipelineExecutionStepFailure said."""

    outputs: dict[str, ParameterValue] = {}
    failure_reason: str | None = None  # None means success.
