"""A job's spec: what a user asked for, validated. The parsers in protocol/sagemaker make it, and planners read it."""

import enum
from typing import Literal

from msgspec import field

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME
from trainshed.model.data.locations import Location
from trainshed.model.inference.servers import Server
from trainshed.model.inference.transform.settings import BatchSettings
from trainshed.model.record import Record
from trainshed.model.resources import Kind, Ref, Submitter

DEFAULT_GROUP = "homogeneousCluster"  # AWS's name for the only instance group of most jobs.
DEFAULT_CHECKPOINT_PATH = "/opt/ml/checkpoints"
DEFAULT_TENSORBOARD_PATH = "/opt/ml/output/tensorboard"
DEFAULT_MAX_RUNTIME_S = 86400

# A manifest is a file that lists a channel's objects. `model/data/manifest.py` reads both kinds.
ManifestKind = Literal["plain", "augmented"]
# By a request's S3DataType.
MANIFEST_KINDS: dict[str, ManifestKind] = {"ManifestFile": "plain", "AugmentedManifestFile": "augmented"}


class InputMode(enum.Enum):
    """How a channel's data reaches the job."""

    FILE = "File"
    FAST_FILE = "FastFile"
    PIPE = "Pipe"


class Channel(Record, frozen=True, kw_only=True):
    """One input of a job."""

    name: str
    source: Location
    local_path: str | None = None  # Where the job finds it. None means /opt/ml/input/data/NAME.
    mode: InputMode = InputMode.FILE
    content_type: str | None = None
    sharded: bool = False  # Each host gets a share of the objects, and not all of them.
    manifest: ManifestKind | None = None  # What `source` is, if not a prefix.
    attribute_names: tuple[str, ...] = ()  # What to take from each line of an augmented manifest.
    gzip: bool = False
    record_io: bool = False  # Each object is wrapped as a record of MXNet's RecordIO format.
    shuffle_seed: int | None = None
    # The FileSystemId of a file-system channel. The path in `source` is within the folder that stands in for it.
    file_system: str | None = None
    writable: bool = False  # What the job writes to that file system is kept.
    instance_groups: tuple[str, ...] = ()  # The groups whose hosts get the channel. Empty means all.


class InstanceGroup(Record, frozen=True, kw_only=True):
    """Some hosts of one instance type."""

    name: str = DEFAULT_GROUP
    instance_type: str
    count: int = 1


class Checkpoints(Record, frozen=True):
    """A folder inside the job that is kept in step with a location, and restored from it."""

    location: Location
    local_path: str = DEFAULT_CHECKPOINT_PATH


class JobOutput(Record, frozen=True, kw_only=True):
    """A folder inside the job whose files are uploaded one by one."""

    name: str
    local_path: str
    location: Location
    continuous: bool = False  # Upload while the job runs, and not only at its end.


class LogStream(Record, frozen=True):
    """Where CloudWatch Logs shows a job's output."""

    group: str
    name: str | None = None  # None gives each host a stream that is named after it and the job.


class MetricRule(Record, frozen=True):
    """One of the request's MetricDefinitions. The regex's first group is the value."""

    name: str
    regex: str


class Fault(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A fault that the user asks for, to test recovery. A job's faults fire once each, in order, one per attempt."""

    kind: Literal["interrupt", "lose-host"]
    after_s: float | None = None  # Counted from the start of the attempt's script.
    at_log: str | None = None  # A regex, searched in each line of the attempt's output.


class Options(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a request can say beyond AWS's API: JSON in the `X-Trainshed-Options` header."""

    interpreter: str | None = None  # The caller's Python. Only the owner's key may name one.
    # The allow-listed variables of the caller's shell, which the JSON calls "environment". Never shown.
    caller_variables: dict[str, str] | None = field(default=None, name="environment")
    elsewhere: bool = False  # The caller is on another machine.
    own_python: bool = False  # Use `interpreter` whatever the image has.
    strict: bool = False  # Behave as AWS does, even where we could be more helpful.
    warm: bool = False  # Start from a process that has the script's imports loaded.
    check: bool = False  # Fail if preflight, the check of the script before it starts, finds anything.
    # Hand the command line to a shell, as AWS's training toolkit did up to version 5.1.0.
    split_arguments: bool = False
    retry_exit_codes: tuple[int, ...] = ()
    retry_log_patterns: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    function: bool = False  # Run the guest's function runner as the script, for `trainshed.remote`.
    function_key: str = ""  # Signs a function's call and outcome. Never shown.
    setup_commands: tuple[str, ...] = ()  # Shell lines to run before requirements are installed.
    conda_environment: str | None = None
    local_mode: bool = False  # It stands in for a job of the SDKs' local mode.
    # A diagnosis words its fix for `client` and `working_folder`. The client is "command" or "python" for trainshed's
    # own, "v2" or "v3" for the SageMaker SDK, "boto3" or "aws-cli".
    client: str = ""
    working_folder: str | None = None  # The caller's.
    notices: tuple[str, ...] = ()  # What the client could not honour.
    # For each model archive that the caller's SDK rebuilt to add code, the URI of the archive that it was made from.
    repacked: dict[str, str] = {}


class JobSpec(Record, frozen=True, kw_only=True):
    """A job of any kind. What a kind does not use keeps its default."""

    kind: Kind = Kind.TRAINING
    name: str
    region: str
    submitted_by: str = OWNER_NAME  # The name of a key, or "job:NAME" if a job's code submitted it.
    key_id: str = OWNER_KEY_ID  # Whose job it is. A job that another job submits inherits this.
    # If the owner repeats another key's job, this is that key's id, since the code is still that key's.
    author_key_id: str | None = None
    role_arn: str
    image: str
    entrypoint: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    hyperparameters: dict[str, str] = {}
    variables: dict[str, str] = {}  # The request's Environment.
    config_file: str = ""  # The request as JSON, for a kind whose jobs read it from a file.
    channels: tuple[Channel, ...] = ()
    instance_groups: tuple[InstanceGroup, ...]
    volume_size_gb: int | None = None
    # The S3OutputPath of a job that saves a model. `Job.results` is the exact place where the model goes.
    output_path: Location | None = None
    compress_output: bool = True
    outputs: tuple[JobOutput, ...] = ()
    kms_key_id: str = ""  # Encrypts what the job writes to a linked bucket on AWS.
    checkpoints: Checkpoints | None = None
    metric_rules: tuple[MetricRule, ...] = ()
    server: Server | None = None  # The job runs a model's servers, in place of a command.
    batch: BatchSettings | None = None  # A transform job sends its input to those servers, and then ends.
    log_stream: LogStream | None = None  # None means the usual log group of the job's kind.
    max_runtime_s: int | None = DEFAULT_MAX_RUNTIME_S
    max_wait_s: int | None = None  # MaxWaitTimeInSeconds, which limits running and waiting together.
    max_pending_s: int | None = None  # MaxPendingTimeInSeconds, which limits the wait for capacity.
    max_retries: int = 0
    spot: bool = False  # It may be interrupted for another job, and then starts again.
    keep_alive_s: int = 0  # How long its warm pool waits for the next job.
    pool_match: str = ""  # Equal for jobs that AWS would let share a warm pool.
    network_isolation: bool = False
    # True for the idle copy of a finished job that `trainshed shell` enters. It uploads nothing. No request sets this.
    shell: bool = False
    options: Options = Options()
    notices: tuple[str, ...] = ()  # Fields that the user set and that mean nothing here.

    @property
    def running_key_id(self) -> str:
        """The key whose rights, caches and secrets the job's code gets."""
        return self.author_key_id or self.key_id

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.name)

    @property
    def arn(self) -> str:
        return self.ref.arn(self.region)

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.submitted_by, self.key_id)

    @property
    def is_replica(self) -> bool:
        return self.kind is Kind.REPLICA

    @property
    def log(self) -> LogStream:
        return self.log_stream or LogStream(self.kind.log_group)

    @property
    def destinations(self) -> dict[str, Location]:
        """Every location that the job writes to, by a word for what goes there."""
        destinations: dict[str, Location] = {}
        if self.output_path:
            destinations["output"] = self.output_path
        if self.checkpoints:
            destinations["checkpoint"] = self.checkpoints.location
        for output in self.outputs:
            destinations[f"{output.name} output"] = output.location
        return destinations

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(f"algo-{n + 1}" for n in range(sum(group.count for group in self.instance_groups)))

    @property
    def host_types(self) -> dict[str, str]:
        """Each host's instance type, by the host's name."""
        types = [group.instance_type for group in self.instance_groups for _ in range(group.count)]
        return dict(zip(self.hosts, types, strict=True))

    def has_channel(self, name: str) -> bool:
        return any(channel.name == name for channel in self.channels)
