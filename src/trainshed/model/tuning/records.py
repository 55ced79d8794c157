"""The records of a tuning job and its trials. Times are seconds since the epoch."""

import enum
from collections.abc import Iterable

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME
from trainshed.model.jobs.job import Status
from trainshed.model.jobs.spec import Options
from trainshed.model.record import Record
from trainshed.model.resources import Kind, Ref, Resource, Submitter
from trainshed.model.tuning.ranges import Range


class Strategy(enum.Enum):
    """How the next trial is chosen."""

    RANDOM = "random"
    GRID = "grid"
    BAYESIAN = "bayesian"
    HYPERBAND = "hyperband"

    @property
    def learns(self) -> bool:
        """Whether results guide the choice of the next trial."""
        return self in (Strategy.BAYESIAN, Strategy.HYPERBAND)


class TrialDefinition(Record, frozen=True, kw_only=True):
    """One of a tuning job's training job definitions. Most tuning jobs have only one."""

    name: str | None = None
    metric: str  # The name of the objective, which is the metric that the tuning job optimises.
    ranges: tuple[Range, ...]


class TuningSpec(Record, frozen=True, kw_only=True):
    """What a user asked of a tuning job, validated."""

    name: str
    region: str
    strategy: Strategy
    definitions: tuple[TrialDefinition, ...]
    maximize: bool
    seed: int
    max_trials: int
    max_parallel: int
    max_runtime_s: int | None = None
    early_stopping: bool = False
    # Hyperband's least and most steps for a trial. A step is one printed value of the objective.
    min_steps: int = 1
    max_steps: int | None = None
    target: float | None = None  # The tuning job ends when the objective reaches this.
    max_not_improving: int | None = None  # It also ends after so many trials in a row without an improvement.
    ends_on_convergence: bool = False
    parents: tuple[str, ...] = ()  # The earlier tuning jobs to learn from, which AWS calls a warm start.
    parents_are_identical: bool = False  # Same data and code, so their results compare with ours.
    options: Options = Options()  # For every trial.
    submitted_by: str = OWNER_NAME
    key_id: str = OWNER_KEY_ID

    @property
    def ref(self) -> Ref:
        return Ref(Kind.TUNING, self.name)

    @property
    def arn(self) -> str:
        return self.ref.arn(self.region)

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.submitted_by, self.key_id)

    def loss(self, objective: float) -> float:
        """Return the objective with a sign that makes lower better."""
        return -objective if self.maximize else objective


class ObjectiveProgress(Record, frozen=True, kw_only=True):
    """What early stopping has read of a trial's objective.

    A step is one printed value of the objective, and its loss is that value with a sign that makes lower better.
    """

    steps: int = 0
    total: float = 0  # The sum of the losses at those steps.
    # The trial's score at each step where trials are compared: the loss for Hyperband, else the mean loss so far.
    marks: tuple[float, ...] = ()
    last_at: float = 0  # The time of the last value that was read.
    # Values can share a time. This many with the time `last_at` have been read, and the next read skips them.
    read_at_last: int = 0


class TuningTrial(Record, frozen=True, kw_only=True):
    """One training job of a tuning job, with its hyperparameters and its result."""

    name: str  # Its training job's.
    job_id: str = ""  # Chosen before the job is made. Empty in the sample trial that validates a request.
    number: int  # From 1.
    definition: int = 0  # An index into the spec's `definitions`.
    hyperparameters: dict[str, str]  # The tuned ones.
    status: Status = Status.IN_PROGRESS
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    objective: float | None = None  # The last value, once it has ended without failing.
    curve: ObjectiveProgress = ObjectiveProgress()
    lost_at_step: int | None = None  # Where early stopping or Hyperband gave it up.
    failure_reason: str | None = None
    platform_fault: bool = False  # It failed through a fault of the machine or of trainshed.
    never_trained: bool = False  # It failed before its script could start, or for want of disk.
    metric_notice: str | None = None  # Why matches of the objective's regex gave no result.


class WarmStartParent(Record, frozen=True, kw_only=True):
    """What a warm start takes from an earlier tuning job. It is a copy, since that one can be deleted."""

    spec: TuningSpec
    static: dict[str, str]  # The hyperparameters that it did not tune.
    trials: list[TuningTrial]


class TuningOutcome(Record, frozen=True):
    """How a tuning job ends, and why."""

    status: Status
    reason: str


class Tuning(Resource, frozen=True, kw_only=True):
    """The record of a tuning job. Its trials are stored apart from it."""

    spec: TuningSpec
    notices: tuple[str, ...] = ()
    outcome: TuningOutcome | None = None  # Once it is decided, no trial starts.
    converged_at: float | None = None
    ended_at: float | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def ref(self) -> Ref:
        return self.spec.ref

    @property
    def submitter(self) -> Submitter:
        return self.spec.submitter

    @property
    def needs_controller(self) -> bool:
        return self.ended_at is None

    @property
    def status(self) -> Status:
        if self.outcome is None:
            return Status.IN_PROGRESS
        if self.ended_at is not None:
            return self.outcome.status
        # The outcome is decided, but the tuning job has not ended yet.
        return Status.STOPPING if self.outcome.status is Status.STOPPED else Status.IN_PROGRESS


def best_trial(spec: TuningSpec, trials: Iterable[TuningTrial]) -> TuningTrial | None:
    """Return the trial with the best objective, and among equals one that ran to its end."""

    def rank(trial: TuningTrial) -> tuple[float, bool]:
        return spec.loss(trial.objective or 0), trial.status is not Status.COMPLETED

    return min((trial for trial in trials if trial.objective is not None), key=rank, default=None)
