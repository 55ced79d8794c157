"""The settings in a home's config.toml.

The text under each field is for users: `make docs` copies it into docs/reference/configuration.md.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.record import Record
from trainshed.model.settings.listening import Listening

Seconds = Annotated[float, Meta(ge=0, le=86400)]
_MIN_RAY_FRACTION = 0.0001


class ImageMapping(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One [[images]] table, which says what runs the jobs that name certain images."""

    pattern: Annotated[str, Meta(min_length=1)]
    """A glob over the whole image name."""
    interpreter: str | None = None
    """The Python program, or the environment's folder, to run the job in."""
    packages: tuple[str, ...] | None = None
    """The packages to build an environment from."""
    container: str | None = None
    """The container image to run the job in."""
    python: str | None = None
    """The version of Python to build `packages` for, such as `"3.11"`."""

    def __post_init__(self) -> None:
        given = [each for each in (self.interpreter, self.packages, self.container) if each is not None]
        if len(given) != 1:
            raise ValueError(
                "An image mapping needs exactly one of `interpreter`, `packages` and `container`"
            )


class LambdaFunction(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One [[lambda_functions]] table, which says what a pipeline's Lambda steps call in place of certain functions."""

    pattern: Annotated[str, Meta(min_length=1)]
    """A glob over the whole `FunctionArn`."""
    folder: Annotated[str, Meta(pattern=r"^[/~]")]
    """The folder that holds the function's code."""
    handler: Annotated[str, Meta(pattern=r"^\w+(\.\w+)+$")]
    """The function to call, written `MODULE.FUNCTION` as on AWS."""
    timeout_s: Annotated[int, Meta(ge=1, le=86400)] = 600
    """The call is stopped after this many seconds."""
    interpreter: Annotated[str, Meta(pattern=r"^[/~]")] | None = None
    """The Python to run it in. If unset, it is the service's own, which has boto3."""


class KeyLimit(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The most that one key's running jobs may hold together."""

    jobs: Annotated[int, Meta(ge=1)] | None = None
    """How many of the key's jobs may run at once."""
    gpus: Annotated[int, Meta(ge=0)] | None = None
    """How many GPUs they may hold together. A job that needs more fails at once."""


def find_mapping(mappings: Iterable[ImageMapping], image: str) -> ImageMapping | None:
    """Return the first mapping whose pattern matches the image's name."""
    return next((mapping for mapping in mappings if fnmatchcase(image, mapping.pattern)), None)


class Config(Record, frozen=True, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """All the settings."""

    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    """The port that the service listens on. If unset, a free one is chosen and then kept."""
    region: str = "us-east-1"
    """The region of clients that name none."""
    slots: Annotated[int, Meta(ge=1)] | None = None
    """How many jobs run at once. If unset, it is the number of cores, and at least 4."""
    replica_slots: Annotated[int, Meta(ge=1)] = 32
    """How many replicas of endpoints run at once. They take no job's slot."""
    replica_timeout_s: Annotated[float, Meta(ge=0.1, le=86400)] = 90
    """A replica that passes no health check for this many seconds has failed."""
    invocation_timeout_s: Annotated[float, Meta(ge=0.1, le=86400)] = 60
    """How many seconds an endpoint's model may take to answer a request."""
    serverless_idle_s: Annotated[float, Meta(ge=0.1, le=86400)] = 300
    """A serverless endpoint stops its replica after this many seconds without a request."""
    fake_gpus: Annotated[int, Meta(ge=0, le=64)] | None = None
    """Pretend to have this many GPUs, to try out the queue. With 0, jobs that ask for a GPU run on the CPU."""
    isolation: Literal["auto", "sandbox", "process"] = "auto"
    """Which jobs run with no sandbox: the owner's if it cannot be made (`auto`), none (`sandbox`), all (`process`)."""
    container_engine: str | None = None
    """The container engine's command. If unset, it is `docker` if its daemon answers, and otherwise `podman`."""
    pull_images: bool = True
    """Pull a container image that a job needs and the engine lacks."""
    publish_model_ports: bool = False
    """Let Docker serve a model's own image, on a port that any user of this machine can call without a key."""
    own_python: bool = False
    """Run every job in the Python that submitted it, whatever its image."""
    outbound: Literal["auto", "proxy"] = "auto"
    """With `proxy`, jobs on a private network reach the outside through an HTTP proxy, and never slirp4netns."""
    silence_notice_s: Seconds = 600
    """A job that prints nothing for this many seconds gets a notice. 0 turns that off."""
    file_systems: dict[str, str] = {}
    """A table of the local folder that stands in for each `FileSystemId`."""
    copy_local_channels: bool = False
    """Give each job a copy of its local input folders, however large they are."""
    split_arguments: bool = False
    """Pass scripts' arguments through a shell, as training toolkits up to 5.1.0 did."""
    pass_environment: tuple[str, ...] = ()
    """Patterns of more variables that jobs inherit from their caller, such as `WANDB_*`."""
    share_passwords: bool = False
    """Give other keys' jobs the passwords of this machine's proxy and package index."""
    job_key_allows: tuple[str, ...] = ()
    """Patterns of more calls that a job's key may make, such as `sagemaker:List*`."""
    stop_grace_s: Seconds = 120
    """How many seconds a job that is stopped has between SIGTERM and SIGKILL."""
    checkpoint_interval_s: Annotated[float, Meta(ge=0.05, le=86400)] = 1
    """How many seconds pass between two scans of a job's checkpoint folder."""
    store_timeout_s: Seconds = 120
    """How many seconds a job waits for the service, or for a linked bucket, that does not answer."""
    retry_backoff_s: Seconds = 1
    """How many seconds pass before a job's first retry. Each later wait is twice as long, up to 5 minutes."""
    retry_exit_codes: tuple[int, ...] = ()
    """A script that exits with one of these codes is retried, if its job has retries left."""
    retry_log_patterns: tuple[str, ...] = ()
    """A failed script whose log matches one of these regexes is retried, if its job has retries left."""
    retention_days: Annotated[float, Meta(ge=0)] = 30
    """`trainshed gc` keeps the jobs and caches of this many days."""
    max_log_mb: Annotated[int, Meta(ge=1)] = 1024
    """The largest size of each host's log, in MiB. A longer log keeps its start and its end."""
    max_replica_log_mb: Annotated[int, Meta(ge=1)] = 64
    """The largest size of each replica's log, in MiB."""
    warm_starts: bool = False
    """Start every job warm, with its heavy imports already loaded."""
    warm_packages: tuple[str, ...] = ()
    """More top-level modules that stay loaded for warm starts, such as `tensorflow`."""
    notify_url: Annotated[str, Meta(pattern=r"^https?://[^\s/]\S*$")] | None = None
    """A webhook that gets a POST when a job ends."""
    notify_command: tuple[str, ...] = ()
    """A program, with its arguments, to run when a job ends."""
    notify_on: tuple[Literal["Completed", "Failed", "Stopped"], ...] = ("Completed", "Failed", "Stopped")
    """The final statuses that cause a notification."""
    images: tuple[ImageMapping, ...] = ()
    """Tables that map images to an interpreter, a list of packages or a container."""
    lambda_functions: tuple[LambdaFunction, ...] = ()
    """Tables of the local functions that pipelines' Lambda steps call."""
    serve: Listening = Listening()
    """A table of flags of `trainshed serve`, with underscores for dashes, that apply at every start."""
    key_limits: dict[str, KeyLimit] = {}
    """A table of limits for each key, by the key's name. `"*"` stands for each key that is not named."""
    ray_resources: dict[str, dict[str, Annotated[float, Meta(ge=0, le=1e15)]]] = {}
    """A table of the Ray resources that a host asks for, by a glob over instance types."""
    node_cache_gb: Annotated[float, Meta(ge=0, le=1e9)] = 100
    """The size of each Ray node's cache of downloads, in GB."""

    def gives_passwords_to(self, key_id: str) -> bool:
        """Return whether the key's jobs get the passwords of this machine's proxy and package index."""
        return key_id == OWNER_KEY_ID or self.share_passwords

    def for_hosts(self) -> "Config":
        """Return the settings without those that only the service uses and that may hold secrets."""
        return replace(self, notify_url=None, notify_command=(), lambda_functions=(), serve=Listening())

    def __post_init__(self) -> None:
        for pattern in self.retry_log_patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{pattern!r} in `retry_log_patterns` is not a regex ({error})") from None
        for pattern, amounts in self.ray_resources.items():
            if not all(_is_valid_ray_amount(name, amount) for name, amount in amounts.items()):
                raise ValueError(
                    f"{pattern!r} in `ray_resources` needs some CPU and whole GPUs,"
                    " and Ray takes fractions only from 0.0001 to 1"
                )


def _is_valid_ray_amount(resource: str, amount: float) -> bool:
    if amount == 0:
        return resource != "CPU"
    must_be_whole = amount > 1 or resource == "GPU"
    if must_be_whole:
        return amount % 1 == 0
    return amount >= _MIN_RAY_FRACTION
