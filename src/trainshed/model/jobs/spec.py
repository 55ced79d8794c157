"""What a user asked for, validated."""

import enum
from typing import Literal

from trainshed.model.account import ACCOUNT, OWNER_KEY_ID, OWNER_NAME
from trainshed.model.errors import TrainshedError
from trainshed.model.record import Record

MAX_KEY_BYTES = 1024
DEFAULT_GROUP = "homogeneousCluster"
DEFAULT_CHECKPOINT_PATH = "/opt/ml/checkpoints"
DEFAULT_TENSORBOARD_PATH = "/opt/ml/output/tensorboard"


class S3Location(Record, frozen=True, tag="s3"):
    bucket: str
    key: str = ""

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def child(self, name: str) -> "S3Location":
        return S3Location(self.bucket, f"{self.key.rstrip('/')}/{name}" if self.key.strip("/") else name)


class LocalLocation(Record, frozen=True, tag="local"):
    """An absolute path on the service's machine, written `file://PATH` and not percent-encoded."""

    path: str

    def __str__(self) -> str:
        return f"file://{self.path}"

    def child(self, name: str) -> "LocalLocation":
        return LocalLocation(f"{self.path.rstrip('/')}/{name}")


Location = S3Location | LocalLocation


class InputMode(enum.Enum):
    FILE = "File"
    FAST_FILE = "FastFile"
    PIPE = "Pipe"


class Channel(Record, frozen=True, kw_only=True):
    name: str
    source: Location
    mode: InputMode = InputMode.FILE
    content_type: str | None = None
    sharded: bool = False
    manifest: Literal["plain", "augmented"] | None = None  # What `source` is, if not a prefix.
    attribute_names: tuple[str, ...] = ()
    gzip: bool = False
    record_io: bool = False
    shuffle_seed: int | None = None
    file_system: str | None = None  # Its id. The service puts its folder before the path in `source`.
    writable: bool = False  # Changes to a file system last.
    instance_groups: tuple[str, ...] = ()  # Empty means all.


class InstanceGroup(Record, frozen=True, kw_only=True):
    name: str = DEFAULT_GROUP
    instance_type: str
    count: int = 1


class Checkpoints(Record, frozen=True):
    location: Location
    local_path: str = DEFAULT_CHECKPOINT_PATH


class TensorBoardOutput(Record, frozen=True):
    location: Location  # Where this job's files go.
    local_path: str


class MetricRule(Record, frozen=True):
    name: str
    regex: str


class Fault(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A rehearsed fault. A job's faults fire once each, in order, one per attempt."""

    kind: Literal["interrupt", "lose-host"]
    after_s: float | None = None  # Counted from the start of the attempt's script.
    at_log: str | None = None  # A regex, searched in each line of the attempt's output.


class Options(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a request can say beyond AWS's API: JSON in the `X-Trainshed-Options` header."""

    interpreter: str | None = None  # The caller's. Only the owner's key may name one.
    environment: dict[str, str] | None = None  # The caller's allow-listed variables. Never shown.
    elsewhere: bool = False  # The caller is on another machine.
    own_python: bool = False  # Use `interpreter` whatever the image has.
    strict: bool = False
    warm: bool = False
    check: bool = False  # Fail before the script starts if preflight finds anything.
    split_arguments: bool = False  # Hand the command line to a shell, as toolkits up to 5.1.0 did.
    retry_exit_codes: tuple[int, ...] = ()
    retry_log_patterns: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    function: bool = False  # Run the guest's function runner as the script, for `trainshed.remote`.
    function_key: str = ""  # Signs a function's call and outcome. Never shown.
    setup_commands: tuple[str, ...] = ()  # Shell lines to run before requirements are installed.
    conda_environment: str | None = None
    local_mode: bool = False  # It stands in for a job of the SDKs' local mode.
    notices: tuple[str, ...] = ()  # What the client could not honour.


class JobSpec(Record, frozen=True, kw_only=True):
    name: str
    region: str
    submitted_by: str = OWNER_NAME  # The name of a key, or "job:" and that of a job.
    key_id: str = OWNER_KEY_ID  # Whose job it is. A job that a job submits has that one's.
    role_arn: str
    image: str
    entrypoint: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    hyperparameters: dict[str, str] = {}
    environment: dict[str, str] = {}
    channels: tuple[Channel, ...] = ()
    instance_groups: tuple[InstanceGroup, ...]
    volume_size_gb: int | None = None
    output: Location  # As given. `Job.results` is where the files go.
    compress_output: bool = True
    checkpoints: Checkpoints | None = None
    tensorboard: TensorBoardOutput | None = None
    metric_rules: tuple[MetricRule, ...] = ()
    max_runtime_s: int = 86400
    max_wait_s: int | None = None
    max_pending_s: int | None = None
    max_retries: int = 0
    spot: bool = False
    keep_alive_s: int = 0
    pool_match: str = ""  # Equal for jobs that AWS would let share a warm pool.
    network_isolation: bool = False
    shell: bool = False  # Set all up, wait for `trainshed shell`, and upload nothing. No request sets it.
    options: Options = Options()
    notices: tuple[str, ...] = ()  # Fields that the user set and that mean nothing here.

    @property
    def arn(self) -> str:
        return f"arn:aws:sagemaker:{self.region}:{ACCOUNT}:training-job/{self.name}"

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(f"algo-{n + 1}" for n in range(sum(group.count for group in self.instance_groups)))


def parse_location(uri: str) -> Location:
    if uri.startswith("file:///"):
        return LocalLocation(uri.removeprefix("file://"))
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not uri.startswith("s3://") or not bucket:
        raise TrainshedError(f"{uri!r} is not a location.", hint="Write s3://BUCKET/KEY or file:///PATH.")
    return S3Location(bucket, key)
