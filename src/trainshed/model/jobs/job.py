"""The record of a job, and those of its warm pool and its metrics, which are stored beside it.

A job's record is immutable. Only `transitions.apply` makes a new one from an old one.
"""

import enum
import math
import os

from msgspec import field

from trainshed.model.data.locations import Location
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.inference.servers import ServerAddress
from trainshed.model.jobs.ending import Ending
from trainshed.model.jobs.events import Phase, ServerReady, Staged, Usage
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.plans.plan import Environment, Gpu
from trainshed.model.record import Record


class Status(enum.Enum):
    """The status of a job, as SageMaker has it."""

    IN_PROGRESS = "in_progress"
    STOPPING = "stopping"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"

    @property
    def is_final(self) -> bool:
        return self not in (Status.IN_PROGRESS, Status.STOPPING)


class Transition(Record, frozen=True):
    """The start of a phase, which lasts until the next one starts."""

    phase: Phase
    message: str
    started_at: float
    attempt: int | None = None


class Host(Record, frozen=True, kw_only=True):
    """The state of one host in one attempt."""

    phase: Phase = Phase.STARTING
    agent_pid: int | None = None
    usage: Usage = Usage()
    upload_problem: str | None = None
    failed_at: float | None = None  # When its command failed, which may be long before its ending.
    ending: Ending | None = None
    ended_at: float | None = None


class Attempt(Record, frozen=True, kw_only=True):
    """One run of a job on its hosts. A retry or an interruption leads to another."""

    number: int
    started_at: float
    hosts: dict[str, Host]
    gpus: tuple[Gpu, ...] = ()
    # When the command started. Stored records have it under the name `training_at`.
    running_at: float | None = field(default=None, name="training_at")
    halt: Ending | None = None  # Set once the service has asked the attempt to end early, and says why.
    ending: Ending | None = None
    ended_at: float | None = None


class Job(Record, frozen=True, kw_only=True):
    """All that is recorded of a job. Times are seconds since the epoch."""

    id: str  # Never reused, unlike the name. Records, logs, metrics and folders are kept under it.
    spec: JobSpec
    # The folder of its model and output. A local output path in the request is not this folder, and gets copies.
    results: Location
    # True only for some jobs from storage format 1, in which other jobs could write to `results` too. A file's
    # time must then tell whose it is.
    shares_results: bool = False
    created_at: float
    modified_at: float
    revision: int = 0  # It goes up by one with each change.
    status: Status = Status.IN_PROGRESS
    transitions: tuple[Transition, ...]
    attempts: tuple[Attempt, ...] = ()
    not_before: float = 0  # When a retry's backoff is over.
    faults_fired: int = 0  # How many of `spec.options.faults`, which simulate failures, have happened.
    environment: Environment | None = None
    packages: dict[str, str] = {}  # The version of each package that it could import. Empty for a container.
    staged: Staged | None = None  # The files that its latest attempt was given.
    notices: tuple[str, ...] = ()
    ending: Ending | None = None
    ended_at: float | None = None
    failure_reason: str | None = None
    diagnosis: Diagnosis | None = None
    # For an endpoint's replica: its model servers, while they pass their health checks. Their addresses hold
    # secrets, and are never shown.
    servers: ServerReady | None = None
    ready_at: float | None = None  # When the servers first passed their health checks.

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def phase(self) -> Phase:
        return self.transitions[-1].phase

    @property
    def running_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].ending is None else None

    @property
    def is_queued(self) -> bool:
        return not self.status.is_final and self.running_attempt is None

    @property
    def exit_message(self) -> str:
        """What the hosts of a processing job's last attempt wrote in /opt/ml/output/message, host by host."""
        hosts = self.attempts[-1].hosts.values() if self.attempts else ()
        return "\n".join(
            host.ending.exit_message for host in hosts if host.ending and host.ending.exit_message
        )

    @property
    def server_addresses(self) -> tuple[ServerAddress, ...]:
        """Where each container of a replica takes requests. It is empty unless the replica can take any."""
        attempt = self.running_attempt
        if self.servers is None or attempt is None or attempt.halt:
            return ()
        return () if any(host.ending for host in attempt.hosts.values()) else self.servers.addresses

    @property
    def model_store_address(self) -> ServerAddress | None:
        """Where a replica's agent fetches the models of a multi-model container."""
        return self.servers.model_store if self.servers else None

    def runtime_s(self, now: float) -> float:
        """Return the time spent in attempts, which leaves out the queue."""
        return sum((attempt.ended_at or now) - attempt.started_at for attempt in self.attempts)

    def time_left_s(self, now: float) -> float:
        """Return how much longer its attempts may run."""
        if self.spec.max_runtime_s is None:
            return math.inf
        return self.spec.max_runtime_s - self.runtime_s(now)


def new_job_id(name: str) -> str:
    """Return a new id, NAME_HEX. No job's name has an underscore, so `name_of` can take the id apart."""
    return f"{name}_{os.urandom(6).hex()}"


def name_of(job_id: str) -> str:
    """Return the name of the job that has this id."""
    return job_id.partition("_")[0]


class PoolStatus(enum.Enum):
    """The status of a warm pool, as one job sees it."""

    IN_USE = "in_use"
    AVAILABLE = "available"
    REUSED = "reused"
    TERMINATED = "terminated"


class PoolUse(Record, frozen=True, kw_only=True):
    """One job's part in a warm pool, which SageMaker keeps after a job so that a similar one starts sooner."""

    pool: str
    status: PoolStatus
    keep_alive_s: int
    pool_started_at: float
    available_at: float | None = None
    released_at: float | None = None  # When it was reused or terminated.
    reused_by: str | None = None


class MetricPoint(Record, frozen=True):
    """One value of a metric, with its time."""

    name: str
    at: float
    value: float
