"""The settings in a home's config.toml."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from trainshed.model.record import Record
from trainshed.model.settings.listening import Listening

Seconds = Annotated[float, Meta(ge=0, le=86400)]
_MIN_RAY_FRACTION = 0.0001


class ImageMapping(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One [[images]] table, which says what runs the jobs that name certain images."""

    pattern: Annotated[str, Meta(min_length=1)]  # A glob over the whole image name.
    interpreter: str | None = None
    packages: tuple[str, ...] | None = None
    container: str | None = None  # An image to run.
    python: str | None = None  # The version to build `packages` for.

    def __post_init__(self) -> None:
        given = [each for each in (self.interpreter, self.packages, self.container) if each is not None]
        if len(given) != 1:
            raise ValueError(
                "An image mapping needs exactly one of `interpreter`, `packages` and `container`"
            )


class LambdaFunction(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One [[lambda_functions]] table, which says what a pipeline's Lambda steps call in place of certain functions."""

    pattern: Annotated[str, Meta(min_length=1)]  # A glob over the whole ARN.
    folder: Annotated[str, Meta(pattern=r"^[/~]")]  # It holds the function's code.
    handler: Annotated[str, Meta(pattern=r"^\w+(\.\w+)+$")]  # MODULE.FUNCTION, as on AWS.
    timeout_s: Annotated[int, Meta(ge=1, le=86400)] = 600
    interpreter: Annotated[str, Meta(pattern=r"^[/~]")] | None = None  # None is the service's own.


class KeyLimit(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The most that one key's running jobs may hold together."""

    jobs: Annotated[int, Meta(ge=1)] | None = None
    gpus: Annotated[int, Meta(ge=0)] | None = None


def find_mapping(mappings: Iterable[ImageMapping], image: str) -> ImageMapping | None:
    """Return the first mapping whose pattern matches the image's name."""
    return next((mapping for mapping in mappings if fnmatchcase(image, mapping.pattern)), None)


class Config(Record, frozen=True, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """All the settings. docs/reference/configuration.md describes each."""

    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    region: str = "us-east-1"
    slots: Annotated[int, Meta(ge=1)] | None = None
    replica_slots: Annotated[int, Meta(ge=1)] = 32
    replica_timeout_s: Annotated[float, Meta(ge=0.1, le=86400)] = 90
    invocation_timeout_s: Annotated[float, Meta(ge=0.1, le=86400)] = 60
    serverless_idle_s: Annotated[float, Meta(ge=0.1, le=86400)] = 300
    fake_gpus: Annotated[int, Meta(ge=0, le=64)] | None = None
    isolation: Literal["auto", "sandbox", "process"] = "auto"
    container_engine: str | None = None
    pull_images: bool = True
    publish_model_ports: bool = False
    own_python: bool = False
    outbound: Literal["auto", "proxy"] = "auto"
    silence_notice_s: Seconds = 600
    file_systems: dict[str, str] = {}  # The folder that stands in for each FileSystemId.
    copy_local_channels: bool = False
    split_arguments: bool = False
    pass_environment: tuple[str, ...] = ()
    share_passwords: bool = False  # Other keys' jobs get those of this machine's proxy and package index.
    job_key_allows: tuple[str, ...] = ()
    stop_grace_s: Seconds = 120
    checkpoint_interval_s: Annotated[float, Meta(ge=0.05, le=86400)] = 1
    store_timeout_s: Seconds = 120
    retry_backoff_s: Seconds = 1
    retry_exit_codes: tuple[int, ...] = ()
    retry_log_patterns: tuple[str, ...] = ()
    retention_days: Annotated[float, Meta(ge=0)] = 30
    max_log_mb: Annotated[int, Meta(ge=1)] = 1024  # For each host of a job.
    max_replica_log_mb: Annotated[int, Meta(ge=1)] = 64
    warm_starts: bool = False
    warm_packages: tuple[str, ...] = ()  # More top-level modules that fork servers may keep loaded.
    notify_url: Annotated[str, Meta(pattern=r"^https?://[^\s/]\S*$")] | None = None
    notify_command: tuple[str, ...] = ()
    notify_on: tuple[Literal["Completed", "Failed", "Stopped"], ...] = ("Completed", "Failed", "Stopped")
    images: tuple[ImageMapping, ...] = ()
    lambda_functions: tuple[LambdaFunction, ...] = ()
    serve: Listening = Listening()
    key_limits: dict[str, KeyLimit] = {}  # By the key's name. "*" stands for each key that is not named.
    ray_resources: dict[str, dict[str, Annotated[float, Meta(ge=0, le=1e15)]]] = {}  # By instance type.
    node_cache_gb: Annotated[float, Meta(ge=0, le=1e9)] = 100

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
    if amount > 1 or resource == "GPU":
        return amount % 1 == 0
    return amount >= _MIN_RAY_FRACTION
