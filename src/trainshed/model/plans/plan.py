"""What an agent is told: everything that one host needs for one attempt.

`model/plans/planning.py` makes the plans, and `agent/host.py` carries one out. `HostPlan`, at the end, is the plan,
and the other records are its parts. An agent never learns the job's kind. Every path here is absolute, and is the one
that the job sees.

- The "toolkit" is the program in AWS's training images that installs a job's requirements and starts its script. A
  job often runs without its image, in an interpreter that stands in for it. trainshed then does the toolkit's work.
- To "start warm" is to be forked from a process that has the job's imports loaded.
- The "caller" is the program that submitted the job.
"""

from typing import Any

from trainshed.model.data.locations import Location
from trainshed.model.images.built_in import Algorithm
from trainshed.model.inference.servers import ModelData
from trainshed.model.inference.transform.settings import BatchSettings
from trainshed.model.jobs.ending import Ending
from trainshed.model.jobs.spec import Channel, Checkpoints
from trainshed.model.record import Record
from trainshed.model.settings.config import Config, ImageMapping

PLAN_VERSION = 3  # An agent refuses a plan of any other version.
PORTS_PER_JOB = 16  # The size of the block of ports that a job gets on Ray nodes, which jobs share.
ML_ROOT = "/opt/ml"


class Input(Record, frozen=True, kw_only=True):
    """Data to put in a folder under /opt/ml. Inputs may lie inside one another."""

    channel: Channel
    path: str  # The folder. In Pipe mode, the FIFOs are PATH_0, PATH_1 and so on.
    shard: int = 0  # This host's place among the hosts that get the channel.
    shard_count: int = 1
    # Code is always copied, so that the agent can read it and the job can rename it and change its modes.
    # For code, an S3 prefix selects only the folder of that name, and not every key that starts with it.
    is_code: bool = False


class MergedOutput(Record, frozen=True, kw_only=True, tag="merged"):
    """A folder that the first host uploads at the end, together with what the other hosts have in theirs.

    A link is stored with its content, if that is one of the job's own files.
    """

    path: str
    location: Location  # The archive itself, or the folder for loose files.
    archive: bool = True
    required: bool = False  # A file that cannot be uploaded fails the job, and is not just reported.
    empty_notice: str = ""  # Reported if the job succeeds and leaves the folder empty.
    archive_if_empty: bool = False
    with_failure_file: bool = False  # After a failure it also holds the reason, in a file named `failure`.


class FileOutput(Record, frozen=True, kw_only=True, tag="files"):
    """A folder that every host uploads file by file. No link is followed, and no object is deleted."""

    name: str  # For messages.
    path: str
    location: Location
    continuous: bool = False  # Upload while the job runs, and not only at its end.
    required: bool = False  # A file that cannot be uploaded fails the job, and is not just reported.
    # Where the last upload goes instead, if the command has failed or was stopped.
    failure_location: Location | None = None
    # A file that lists what was uploaded, with an `UploadedFile` on each line. Each host needs its own.
    listing: Location | None = None


class UploadedFile(Record, frozen=True):
    """One JSON line in the listing of a `FileOutput`."""

    name: str
    size: int
    etag: str  # The content's MD5. A linked bucket may give the object another ETag.
    folder: str  # The URI that `name` is relative to.


class PhaseMessages(Record, frozen=True, kw_only=True):
    """What the job's status says in each of the agent's phases."""

    downloading: str = "Downloading input data"
    running: str = "Running the command"
    uploading: str = "Uploading outputs"


class ToolkitConfig(Record, frozen=True, kw_only=True):
    """The three documents that the training toolkit works from."""

    hyperparameters: dict[str, str]
    input_data_config: dict[str, dict[str, str]]
    resource_config: dict[str, Any]


class PlannedRequirements(Record, frozen=True, kw_only=True):
    """A requirements file that the command would install, and whose packages we can install ahead and cache.

    The file must come from an `Input` with `is_code` set. If the file is missing, nothing is installed ahead.
    """

    folder: str  # Where the command runs pip.
    # The file as the command spells it. The command's first `pip install -r NAME` is skipped, as it is done already.
    name: str = "requirements.txt"
    archive: str | None = None  # A .tar.gz that has the file, and that the command unpacks in `folder`.


class ToolkitScript(Record, frozen=True, tag="toolkit"):
    """Script mode: we play the part of the training toolkit inside AWS's images."""

    entry_point: str | None  # None for `trainshed.remote`, whose job runs a pickled function.
    source: str | None  # Where the script's code is: a URI, or a path inside the job.
    split_arguments: bool = False  # Let a shell parse the script's arguments, as older toolkits do.
    setup_commands: tuple[str, ...] = ()  # Shell lines to run before requirements are installed.
    # The folder that is uploaded while the script runs. In a container, the image's own toolkit uploads it.
    intermediate_output: FileOutput | None = None


class Entrypoint(Record, frozen=True, tag="entrypoint"):
    """A command, under Docker's rules. If `argv` is empty, the image's own command runs."""

    argv: tuple[str, ...]
    # Whether `argv` replaces the image's own ENTRYPOINT. If not, `argv` is passed to that as its arguments.
    replaces_images: bool = False

    # The fields below matter only where an interpreter stands in for the image.
    requirements: PlannedRequirements | None = None
    # For a Spark job, the path of its configuration.json, which need not exist. Setting it puts our stand-in for the
    # image's smspark-submit command on PATH, and that command reads the file.
    spark_configuration: str | None = None
    # This says what happens on a machine without a sandbox, where there is no /opt/ml. If true, /opt/ml at the start of
    # an argument or a variable is replaced with the real folder. If false, a command that names /opt/ml is refused.
    relocatable: bool = False
    is_python_script: bool = False  # The command is `python SCRIPT`, so it can start warm.
    built_in: Algorithm | None = None  # Our program runs in place of the command.
    # The name of a framework. Our model server runs in place of the command, and acts as that framework's image does.
    model_server: str | None = None


class Environment(Record, frozen=True, kw_only=True):
    """What stands in for the image. It is chosen once, and retries keep it."""

    interpreter: str  # Empty for a container.
    container: str | None = None  # The image to run, if the job runs in a container.
    description: str  # One sentence: what was chosen, and why.
    differences: tuple[str, ...] = ()  # How it differs from the image.


class EnvironmentRequest(Record, frozen=True, kw_only=True):
    """All that decides which environment stands in for the image."""

    image: str
    caller_interpreter: str | None = None
    mappings: tuple[ImageMapping, ...] = ()  # The [[images]] entries of config.toml.
    brings_code: bool = False  # The job has something to run that does not come from the image.
    remote_python: str | None = None  # For remote functions: the major.minor that the job must have.
    remote_sdk: str | None = None  # For the SDK's remote functions: its version.
    conda_environment: str | None = None
    own_python: bool = False  # Use `caller_interpreter` whatever the image has.
    strict: bool = False  # As in `HostPlan`.
    chosen: Environment | None = None  # What an earlier attempt chose.
    on_node: bool = False  # The host is on a Ray node, and `caller_interpreter` is that node's Python.


class PlannedContainer(Record, frozen=True, kw_only=True):
    """One container of a model, which gets an /opt/ml and an environment of its own."""

    hostname: str
    environment: EnvironmentRequest
    framework: str | None  # The framework whose image our model server acts as.
    variables: dict[str, str]
    data: dict[str, ModelData]  # By the folder that it goes in.
    model_prefix: Location | None  # Where a multi-model container's models lie.
    code: str | None  # The URI of code to fetch into /opt/ml/code, if the code does not come with the model.
    code_folder: str  # Where the container finds its code, such as /opt/ml/model/code.


class PlannedServer(Record, frozen=True, kw_only=True):
    """The model servers that a replica or a transform job's host runs in place of a command, one for each container."""

    containers: tuple[PlannedContainer, ...]
    startup_timeout_s: float
    unhealthy_limit_s: float  # A replica that passes no ping for this long has failed.


class PlannedBatch(Record, frozen=True, kw_only=True):
    """The objects that a transform job's host sends to its servers, and where the answers go."""

    settings: BatchSettings
    input: Input  # It is read an object at a time, and put in no folder.
    output: Location
    listing: Location  # A file that lists the uploaded answers, with an `UploadedFile` on each line.


class Gpu(Record, frozen=True):
    """One GPU of a machine, or one part of a card that is divided with MIG (Multi-Instance GPU)."""

    index: int
    uuid: str
    name: str
    memory_bytes: int
    fake: bool = False
    device: str = ""  # Such as /dev/nvidia3. Under WSL, a GPU has no file of its own.
    by_uuid: bool = False  # Name it to CUDA by `uuid`, since `index` may not be CUDA's number for it.


class ServiceAccess(Record, frozen=True):
    """How a host reaches the service, and the key of its attempt."""

    endpoint: str
    access_key_id: str
    secret: str
    # Buckets that stand for the user's own folders or S3 stores. Even a local host writes to these with S3 requests.
    linked_buckets: tuple[str, ...] = ()
    is_remote: bool = False  # Nothing of the service's disk can be counted on.
    ca: str = ""  # Who signed the endpoint's certificate, as PEM.
    home: str = ""  # The service's home. A remote host hides it from the job, in case they share a machine.


class Network(Record, frozen=True, kw_only=True):
    """How a job's hosts reach one another. A lone host needs none of it."""

    addresses: dict[str, str] = {}  # Each host's IP address, by the host's name.
    interface: str = "lo"  # NCCL and gloo bind to this name, so it must exist.
    bridged: bool = False  # The hosts are on one machine, each in a private network.
    # On a shared network, the first of the PORTS_PER_JOB ports that are kept for the job. 0 means the usual ports.
    first_port: int = 0


class HostPlan(Record, frozen=True, kw_only=True):
    """One host's work in one attempt."""

    # Which job, attempt and host this is.
    version: int
    job_id: str
    job_name: str
    key_id: str  # Whose job it is. Caches and secrets are kept apart by it.
    region: str
    attempt: int
    host: str
    hosts: tuple[str, ...]
    instance_type: str

    # What runs, and with what.
    variables: dict[str, str]  # The environment variables that SageMaker or the job's request sets.
    passed_variables: dict[str, str]  # Those of the user's shell that the job may inherit.
    program: ToolkitScript | Entrypoint
    environment: EnvironmentRequest
    checkpoints: Checkpoints | None
    gpus: tuple[Gpu, ...]
    network: Network
    network_isolation: bool
    # The seconds that the job had left when the plan was made, and how it ends if they run out. The agent can then
    # stop the job even while the service is down.
    time_limit: tuple[float, Ending] | None

    # The job's options.
    spot: bool
    check: bool  # Fail if preflight, the check of the script before it starts, finds anything.
    shell: bool  # Wait for `trainshed shell` in place of running the command.
    strict: bool  # Behave as AWS does, even where we could be more helpful.
    warm: bool  # Start from a fork server, if the code allows that.
    pool: str | None  # In a SageMaker warm pool, the name of the cache folder that its jobs share.

    # What the service adds.
    notices: tuple[str, ...]  # To open the log with.
    service: ServiceAccess
    config: Config

    # The rest is filled in by the planner of the job's kind.
    files: dict[str, str] = {}  # Texts to write, by their paths under /opt/ml.
    folders: tuple[str, ...] = ()  # Empty folders to make under /opt/ml, besides those of the outputs.
    inputs: tuple[Input, ...] = ()
    outputs: tuple[MergedOutput | FileOutput, ...] = ()
    code_folder: str | None = None  # Diagnosis, preflight and warm starts look at the job's code here.
    # If the command fails, the first part of this file becomes `Ending.failure_text`.
    failure_file: str | None = None
    # However the command ends, the first part of this file becomes `Ending.exit_message`.
    message_file: str | None = None
    phase_messages: PhaseMessages = PhaseMessages()
    # It is set for a job that expects the toolkit of a training image, as every `ToolkitScript` does.
    toolkit: ToolkitConfig | None = None
    server: PlannedServer | None = None
    # Only a transform job has it. Without it, the servers answer the service until they are stopped.
    batch: PlannedBatch | None = None

    def has_input(self, name: str) -> bool:
        return any(each.channel.name == name for each in self.inputs)
