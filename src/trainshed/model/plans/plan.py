"""What an agent is told: everything that one host needs for one attempt."""

from trainshed.model.data.locations import Location
from trainshed.model.jobs.ending import Ending
from trainshed.model.jobs.spec import Channel, Checkpoints, JobOutput
from trainshed.model.record import Record
from trainshed.model.settings.config import Config, ImageMapping

PLAN_VERSION = 2
PORTS_PER_JOB = 16


class ToolkitScript(Record, frozen=True, tag="toolkit"):
    """Script mode: we play the part of the training toolkit inside AWS's images."""

    entry_point: str | None  # None runs the guest's function runner.
    source: str | None  # A URI, or a path inside the job.
    split_arguments: bool = False
    setup_commands: tuple[str, ...] = ()


class Entrypoint(Record, frozen=True, tag="entrypoint"):
    """The request's own command, or the image's `train`."""

    argv: tuple[str, ...]
    replaces_images: bool = False  # It stands in for the image's entry point, and is not passed to it.


class Environment(Record, frozen=True, kw_only=True):
    """What stands in for the image. Chosen once: retries keep it."""

    interpreter: str  # Empty for a container.
    container: str | None = None  # The image.
    description: str  # One sentence: what was chosen, and why.
    differences: tuple[str, ...] = ()  # How it differs from the image.


class EnvironmentRequest(Record, frozen=True, kw_only=True):
    image: str
    caller_interpreter: str | None = None
    mappings: tuple[ImageMapping, ...] = ()
    brings_code: bool = False
    remote_python: str | None = None  # For remote functions: the major.minor that the job must have.
    remote_sdk: str | None = None  # For the SDK's remote functions: its version.
    conda_environment: str | None = None
    own_python: bool = False  # Use `caller_interpreter` whatever the image has.
    strict: bool = False
    chosen: Environment | None = None
    on_node: bool = False  # `caller_interpreter` is that of a cluster's node.


class Gpu(Record, frozen=True):
    index: int
    uuid: str
    name: str
    memory_bytes: int
    fake: bool = False
    device: str = ""  # Such as /dev/nvidia3. Under WSL, a GPU has no file of its own.
    by_uuid: bool = False  # CUDA may know it by another number than `index`, or by none.


class ServiceAccess(Record, frozen=True):
    endpoint: str
    access_key_id: str
    secret: str
    linked_buckets: tuple[str, ...] = ()  # These are written to through S3, not through the spool.
    is_remote: bool = False  # Nothing of the service's disk can be counted on.
    ca: str = ""  # Who signed the endpoint's certificate, as PEM.
    home: str = ""  # For a remote host to mask, if it is on the service's machine after all.


class Network(Record, frozen=True, kw_only=True):
    """How a job's hosts reach one another. A lone host needs none of it."""

    addresses: dict[str, str] = {}
    interface: str = "lo"  # NCCL and gloo bind to this name, so it must exist.
    bridged: bool = False  # The hosts are on one machine, each in a private network.
    first_port: int = 0  # Of PORTS_PER_JOB free ones on a shared network. 0 means the well-known ports.


class HostPlan(Record, frozen=True, kw_only=True):
    version: int
    job_id: str
    job_name: str
    key_id: str  # Whose job it is. Caches and secrets are kept apart by it.
    region: str
    attempt: int
    host: str
    hosts: tuple[str, ...]
    instance_type: str
    config_files: dict[str, str]  # The content of /opt/ml/input/config, by file name.
    variables: dict[str, str]  # The platform's and the request's.
    passed_variables: dict[str, str]  # The user's allow-listed ones.
    program: ToolkitScript | Entrypoint
    environment: EnvironmentRequest
    channels: tuple[Channel, ...]
    artifacts: Location
    compress_output: bool
    local_mode: bool = False
    checkpoints: Checkpoints | None
    outputs: tuple[JobOutput, ...] = ()
    gpus: tuple[Gpu, ...]
    network: Network
    network_isolation: bool
    time_limit: tuple[float, Ending] | None = None  # Seconds from now, and the ending that meeting it gives.
    spot: bool
    check: bool
    shell: bool
    strict: bool
    warm: bool
    pool: str | None  # Names the warm pool's cache folder.
    notices: tuple[str, ...]  # To open the log with.
    service: ServiceAccess
    config: Config
