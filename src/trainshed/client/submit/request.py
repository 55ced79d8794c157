"""Builds a CreateTrainingJob request and its options from the arguments of SDK v2."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from trainshed.client.submit.places import default_checkpoints, location_uri
from trainshed.model.account import ACCOUNT, JOB_NAME_LIMIT
from trainshed.model.plans.variables import passed_variables
from trainshed.system.home import service_is_elsewhere

if TYPE_CHECKING:
    from trainshed.client.service.connection import Connection

CALLERS_IMAGE = "trainshed"  # Stands for the caller's interpreter.
DEFAULT_ROLE = "trainshed"
# The most that the API takes, 68 years. We send this for no limit, since a request that names none gets one day.
NO_TIME_LIMIT_S = 2**31 - 1

# The SDK's arguments that only mean something on AWS.
CLOUD_ONLY = frozenset(
    """
    compiler_config container_log_level debugger_hook_config disable_profiler
    enable_infra_check enable_remote_debug enable_sagemaker_metrics enable_session_tag_chaining
    encrypt_inter_container_traffic experiment_config instance_placement_config output_kms_key
    profiler_config rules s3_kms_key sagemaker_session security_group_ids subnets
    tensorboard_output_config training_plan training_repository_access_mode
    training_repository_credentials_provider_arn volume_kms_key
    """.split()  # noqa: SIM905
)


class JobSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What every kind of job can ask for, under the names of the SDK's Estimator."""

    image_uri: str = CALLERS_IMAGE
    role: str = DEFAULT_ROLE
    instance_type: str = "ml.m5.xlarge"
    instance_count: int = 1
    instance_groups: list[dict[str, Any]] = []
    volume_size: int = 30
    max_run: int | None = None
    max_wait: int | None = None
    use_spot_instances: bool = False
    max_retry_attempts: int | None = None
    keep_alive_period_in_seconds: int | None = None
    input_mode: str = "File"
    output_path: str | None = None
    disable_output_compression: bool = False
    checkpoint_s3_uri: str | None = None
    checkpoint_local_path: str | None = None
    enable_network_isolation: bool = False
    container_entry_point: list[str] = []
    container_arguments: list[str] = []
    environment: dict[str, str] = {}
    metric_definitions: list[dict[str, str]] = []
    tags: list[dict[str, str]] | dict[str, str] = []


def job_settings(**values: Any) -> JobSettings:
    """Return the settings, or raise TypeError. None stands for the default, as it does in the SDK."""
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items() if v is not None}
    try:
        return msgspec.convert(given, JobSettings)
    except msgspec.ValidationError as error:
        # msgspec writes the argument `max_run` as `$.max_run`.
        raise TypeError(f"Bad argument: {str(error).replace('$.', '')}") from None


def build_request(
    connection: Connection,
    name: str,
    settings: JobSettings,
    *,
    hyperparameters: Mapping[str, str],
    channels: Sequence[dict[str, Any]] = (),
) -> dict[str, Any]:
    """Return the CreateTrainingJob request. The service validates it, so AWS's limits are not checked here."""
    output = settings.output_path or f"s3://{connection.default_bucket}/"
    instances: dict[str, Any] = {
        "InstanceType": settings.instance_type,
        "InstanceCount": settings.instance_count,
    }
    if settings.instance_groups:
        instances = {"InstanceGroups": settings.instance_groups}
    request = {
        "TrainingJobName": name,
        "RoleArn": role_arn(settings.role),
        "AlgorithmSpecification": _given(
            TrainingImage=settings.image_uri,
            TrainingInputMode=settings.input_mode,
            MetricDefinitions=settings.metric_definitions or None,
            ContainerEntrypoint=settings.container_entry_point or None,
            ContainerArguments=settings.container_arguments or None,
        ),
        "HyperParameters": dict(hyperparameters) or None,
        "InputDataConfig": list(channels) or None,
        "OutputDataConfig": _given(
            S3OutputPath=location_uri(output),
            CompressionType="NONE" if settings.disable_output_compression else None,
        ),
        "ResourceConfig": _given(
            **instances,
            VolumeSizeInGB=settings.volume_size,
            KeepAlivePeriodInSeconds=settings.keep_alive_period_in_seconds,
        ),
        "StoppingCondition": _stopping_condition(settings),
        "EnableManagedSpotTraining": settings.use_spot_instances or None,
        "EnableNetworkIsolation": settings.enable_network_isolation or None,
        "Environment": settings.environment or None,
        "Tags": tag_list(settings.tags) or None,
    }
    if settings.max_retry_attempts:
        request["RetryStrategy"] = {"MaximumRetryAttempts": settings.max_retry_attempts}
    if settings.checkpoint_s3_uri or settings.checkpoint_local_path:
        uri = settings.checkpoint_s3_uri or default_checkpoints(connection, name)
        request["CheckpointConfig"] = _given(
            S3Uri=location_uri(uri), LocalPath=settings.checkpoint_local_path
        )
    return _given(**request)


def _stopping_condition(settings: JobSettings) -> dict[str, Any]:
    """Set only the limits that the user asked for. AWS's API needs both for a spot job."""
    max_run = settings.max_run
    max_wait = settings.max_wait
    if max_run is None:
        max_run = max_wait or NO_TIME_LIMIT_S
    if max_wait is None and settings.use_spot_instances:
        max_wait = NO_TIME_LIMIT_S
    return _given(MaxRuntimeInSeconds=max_run, MaxWaitTimeInSeconds=max_wait)


def build_options(connection: Connection, **options: Any) -> dict[str, Any]:
    """Return a job's `Options` as JSON. It names this process's interpreter unless another is given."""
    defaults: dict[str, Any] = {
        "environment": passed_variables(os.environ, connection.pass_environment),
        "client": "command",  # Who submits the job. `options` may name another.
    }
    with contextlib.suppress(FileNotFoundError):  # The working folder may have been deleted.
        defaults["working_folder"] = os.fsencode(os.getcwd()).decode(errors="replace")
    if service_is_elsewhere():  # On another machine, which cannot run our interpreter.
        defaults["elsewhere"] = True
    else:
        defaults["interpreter"] = sys.executable
    given = {name: value for name, value in options.items() if value}
    return {**defaults, **given}


def script_hyperparameters(
    connection: Connection, name: str, *, program: str, source_uri: str, values: Mapping[str, Any]
) -> dict[str, str]:
    """Return the user's values and script mode's own, JSON-encoded as a framework estimator sends them."""
    script_mode = {
        "sagemaker_program": program,
        "sagemaker_submit_directory": source_uri,
        "sagemaker_job_name": name,
        "sagemaker_region": connection.region,
        "sagemaker_container_log_level": 20,  # logging.INFO
    }
    return {str(key): _encode(key, value) for key, value in {**values, **script_mode}.items()}


def role_arn(role: str) -> str:
    return role if role.startswith("arn:") else f"arn:aws:iam::{ACCOUNT}:role/{role}"


def tag_list(tags: Mapping[str, str] | list[dict[str, str]]) -> list[dict[str, str]]:
    """Return tags as the API spells them. A list is in that form already."""
    if isinstance(tags, list):
        return tags
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def s3_channel(name: str, uri: str) -> dict[str, Any]:
    """Return an item of InputDataConfig that gives every host all that is under the URI."""
    source = {"S3DataType": "S3Prefix", "S3Uri": uri, "S3DataDistributionType": "FullyReplicated"}
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def unique_name(base: str) -> str:
    """Return a valid job name that starts with `base`, sorts by time, and differs for calls in one second."""
    suffix = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    return f"{name_start(base, JOB_NAME_LIMIT - len(suffix) - 1) or 'job'}-{suffix}"


def name_start(base: str, length: int) -> str:
    """Return as much of `base` as can begin a job's name, which may be nothing."""
    return re.sub(r"[^a-zA-Z0-9]+", "-", base).strip("-")[:length].rstrip("-")


def cloud_only_notices(arguments: Mapping[str, Any], caller: str) -> list[str]:
    """Return a notice of the arguments that were set and mean nothing here. An unknown one is a TypeError."""
    for name in arguments:
        if name not in CLOUD_ONLY:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
    names = [name for name, value in arguments.items() if value is not None and value not in (False, [])]
    if not names:
        return []
    return [f"These arguments only mean something on AWS, and had no effect: {', '.join(names)}."]


def _encode(key: object, value: object) -> str:
    try:
        return json.dumps(value, default=_plain_value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Hyperparameter {key!r} cannot be written as JSON: {error}") from None


def _plain_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _given(**fields: Any) -> dict[str, Any]:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
