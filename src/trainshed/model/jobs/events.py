"""What an agent reports, what it is ordered to do, and what else can happen to a job.

An agent runs one host, and appends its events to a file, the spool, which the service reads.
Each event's `tag` is its name there. Files for the service to store go in a folder beside it, the outbox.

This module has three parts, in this order:

1. The events of an agent, up to `SpoolEntry`.
2. `AgentOrder`, which goes the other way, from the service to an agent.
3. The events that the service itself applies to a job's record, up to `JobEvent`.
"""

import enum

from trainshed.model.data.locations import S3Location
from trainshed.model.diagnosis import Diagnosis
from trainshed.model.inference.servers import ServerAddress
from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.plans.plan import Environment, Gpu
from trainshed.model.record import Record

MAX_STAGED_NAMES = 100  # A `Staged` event lists at most so many files of a channel, or of the code.


class Phase(enum.Enum):
    """What a job or a host is doing. SageMaker calls it the secondary status."""

    PENDING = "pending"
    STARTING = "starting"
    DOWNLOADING = "downloading"
    RUNNING = "training"  # As `--json` and the spool spell it.
    UPLOADING = "uploading"
    INTERRUPTED = "interrupted"
    STOPPING = "stopping"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"
    MAX_RUNTIME_EXCEEDED = "max_runtime_exceeded"
    MAX_WAIT_EXCEEDED = "max_wait_exceeded"


class PhaseEntered(Record, frozen=True, tag="phase"):
    """The host has begun a phase."""

    phase: Phase
    message: str


class AgentStarted(Record, frozen=True, tag="agent"):
    """The host's agent runs, with this process id."""

    pid: int


class Noticed(Record, frozen=True, tag="notice"):
    """Something that the job's user should know."""

    text: str


class EnvironmentChosen(Record, frozen=True, tag="environment"):
    """The host has chosen the environment that the job runs in."""

    environment: Environment
    packages: dict[str, str] = {}  # Their versions, once the requirements are installed.


class Usage(Record, frozen=True, kw_only=True, tag="usage"):
    """A host's peaks so far."""

    memory_bytes: int = 0
    cpu_cores: float = 0
    cpu_s: float = 0
    disk_bytes: int = 0
    gpu_memory_bytes: int = 0
    gpu_percent: int = 0


class Staged(Record, frozen=True, tag="staged"):
    """The job's inputs are in place. The event lists some of their files, for use in a diagnosis."""

    channels: dict[str, tuple[str, ...]]  # The names of each channel's first files.
    source_files: tuple[str, ...]  # The same for the job's code.
    # For each channel that is a local folder: its first files, each with its size and its time in nanoseconds.
    folders: dict[str, dict[str, tuple[int, int]]] = {}
    folder_digests: dict[str, str] = {}  # For the same channels: a digest that covers all of their files.
    # These differ between two attempts that were given different data or code.
    channel_versions: dict[str, str] = {}
    code_version: str = ""


class Sampled(Record, frozen=True, tag="sampled"):
    """What a host is using now. The keys are the names of fields of `Usage`."""

    values: dict[str, float]


class Printed(Record, frozen=True, tag="output"):
    """Whole lines of the job's output. In the spool, `size` bytes follow this record."""

    size: int
    ours: bool = False  # Our own remarks, which no metric or pattern should match.


class Published(Record, frozen=True, tag="published"):
    """A file in the host's outbox, flushed to disk, that is to become an object."""

    file: str
    location: S3Location
    etag: str
    # Current agents always send True: they leave the file for the service to remove, so a missing file has been lost.
    # Old agents (storage format 1) omit the field. They removed a file once they had published a newer version of it.
    kept: bool = False


class CheckpointTaken(Record, frozen=True, tag="checkpoint"):
    """A generation of the checkpoint folder is whole and flushed. See `model.jobs.checkpoints`."""

    name: str  # Of its folder in the host's outbox.
    uploaded_to: S3Location | None = None  # Where a host on another machine has put that folder's files.


class Withdrawn(Record, frozen=True, tag="withdrawn"):
    """An object that the host published is to be deleted."""

    location: S3Location


class PublishFailed(Record, frozen=True, tag="publish_failed"):
    """A file of the host's could not be stored."""

    message: str


class CommandFailed(Record, frozen=True, tag="command_failed"):
    """The host's command has failed. It is sent at once, so that other hosts need not wait for its upload."""


class ServerReady(Record, frozen=True, tag="ready"):
    """The replica's servers pass their health checks."""

    addresses: tuple[ServerAddress, ...]  # One for each of the model's containers.
    model_store: ServerAddress | None = None  # Where the agent fetches models for a multi-model container.


class ServerUnhealthy(Record, frozen=True, tag="unhealthy"):
    """A server of the replica has stopped passing its health checks."""


class HostEnded(Record, frozen=True, tag="ended"):
    """The host has ended. This is the last event in its spool."""

    ending: Ending


# The events that change a job's record. An agent's other events go to its log, metrics and objects.
HostEvent = (
    AgentStarted
    | PhaseEntered
    | Noticed
    | EnvironmentChosen
    | Usage
    | Staged
    | PublishFailed
    | CommandFailed
    | ServerReady
    | ServerUnhealthy
    | HostEnded
)
AgentEvent = HostEvent | Sampled | Printed | Published | Withdrawn | CheckpointTaken


class SpoolEntry(Record, frozen=True):
    """One event in a spool, with its number and its time."""

    number: int
    at: float
    event: AgentEvent


class AgentOrder(enum.Enum):
    """What the service can tell an agent to do. Each is one byte, and safe to repeat."""

    STOP = b"S"  # Send the job SIGTERM, and SIGKILL after a grace period. Then upload its outputs.
    INTERRUPT = b"I"  # The same, but only checkpoints are kept.
    VANISH = b"V"  # Die at once, as a lost host would.
    START = b"G"  # All hosts are ready, so start the command.
    MERGE = b"M"  # To the first host: the others have ended, and their outputs are stored.
    DUMP_STACKS = b"D"  # For `trainshed stacks`, which shows where the job's code is now.


class Waiting(Record, frozen=True):
    """The job is queued, for this reason."""

    reason: str


class AttemptStarted(Record, frozen=True):
    """The job has left the queue, and has these GPUs."""

    gpus: tuple[Gpu, ...] = ()


class HostReported(Record, frozen=True):
    """An event from the spool of one host in one attempt."""

    attempt: int
    host: str
    event: HostEvent


class HaltRequested(Record, frozen=True):
    """End the job (a stop, a time limit), or only its attempt (an interruption, a lost host)."""

    kind: EndingKind
    message: str
    scheduled: bool = False  # The user asked for this fault in the job's options, as a rehearsal.


class AttemptEnded(Record, frozen=True):
    """All hosts of the attempt have ended."""

    attempt: int
    ending: Ending
    diagnosis: Diagnosis | None = None
    headline: str = ""  # The diagnosis, short enough for the failure reason.
    backoff_s: float = 0  # The wait before a first retry.


class Rejected(Record, frozen=True):
    """The job cannot run here at all."""

    message: str


# All that `transitions.apply` takes.
JobEvent = Waiting | AttemptStarted | HostReported | HaltRequested | AttemptEnded | Rejected | Noticed
