"""The arguments that `remote` and `RemoteExecutor` share."""

import os
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypedDict

from trainshed.client.submit.request import JobSettings, cloud_only_notices, job_settings

PathName = str | os.PathLike[str]
AUTO_CAPTURE = "auto_capture"  # The SDK's value of `dependencies` that asks for the caller's own packages.
LAUNCHERS = ("spark_config", "use_torchrun", "use_mpirun")


class RemoteArguments(TypedDict, total=False):
    """The arguments of the SDK's `@remote`, under its names. None stands for the default."""

    dependencies: PathName | None
    pre_execution_commands: Sequence[str] | None
    pre_execution_script: PathName | None
    environment_variables: Mapping[str, str] | None
    image_uri: str | None
    include_local_workdir: bool | None
    custom_file_filter: Any
    instance_count: int | None
    instance_type: str | None
    job_conda_env: str | None
    job_name_prefix: str | None
    keep_alive_period_in_seconds: int | None
    max_retry_attempts: int | None
    max_runtime_in_seconds: int | None
    role: str | None
    s3_kms_key: str | None
    s3_root_uri: str | None
    sagemaker_session: Any
    security_group_ids: Sequence[str] | None
    subnets: Sequence[str] | None
    tags: Sequence[tuple[str, str]] | Sequence[Mapping[str, str]] | Mapping[str, str] | None
    volume_kms_key: str | None
    volume_size: int | None
    encrypt_inter_container_traffic: bool | None
    spark_config: Any
    use_spot_instances: bool | None
    max_wait_time_in_seconds: int | None
    disable_output_compression: bool | None
    use_torchrun: bool | None
    use_mpirun: bool | None
    nproc_per_node: int | None


# The arguments that are settings of any job, each with its name in `JobSettings`.
_JOB_SETTINGS = {
    "image_uri": "image_uri",
    "role": "role",
    "instance_type": "instance_type",
    "instance_count": "instance_count",
    "volume_size": "volume_size",
    "max_runtime_in_seconds": "max_run",
    "max_wait_time_in_seconds": "max_wait",
    "use_spot_instances": "use_spot_instances",
    "max_retry_attempts": "max_retry_attempts",
    "keep_alive_period_in_seconds": "keep_alive_period_in_seconds",
    "s3_root_uri": "output_path",
    "disable_output_compression": "disable_output_compression",
    "environment_variables": "environment",
    "tags": "tags",
}
_CLOUD_ONLY = (
    "s3_kms_key",
    "sagemaker_session",
    "security_group_ids",
    "subnets",
    "volume_kms_key",
    "encrypt_inter_container_traffic",
)
_DEFAULTS = {
    **dict.fromkeys(RemoteArguments.__annotations__),  # None for each argument that is not named below.
    "include_local_workdir": False,
    "use_spot_instances": False,
    "disable_output_compression": False,
    "use_torchrun": False,
    "use_mpirun": False,
    "instance_count": 1,
    "instance_type": JobSettings().instance_type,
    "keep_alive_period_in_seconds": 0,
    "max_retry_attempts": 1,
    "max_runtime_in_seconds": JobSettings().max_run,
    "volume_size": JobSettings().volume_size,
}


class RemoteSettings(SimpleNamespace):
    """The settings of a remote function, with every argument as an attribute. Each call reads them anew."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _DEFAULTS:
            raise AttributeError(f"There is no setting {name!r}. The names are those of remote's arguments.")
        super().__setattr__(name, value)


def remote_settings(arguments: Mapping[str, Any], caller: str) -> RemoteSettings:
    """Return the checked settings. `caller` is the name that errors give."""
    for name in arguments:
        if name not in _DEFAULTS:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in ("dependencies", "pre_execution_script"):
        if name in given:
            if not isinstance(given[name], str | os.PathLike):
                raise TypeError(f"{name} must be the path of a file, not a {type(given[name]).__name__}.")
            given[name] = os.fspath(given[name])
    settings = RemoteSettings(**{**_DEFAULTS, **given})
    check_settings(settings)
    return settings


def check_settings(settings: RemoteSettings) -> JobSettings:
    """Raise TypeError or ValueError for a mistake, and return the part that any job has."""
    values = {setting: getattr(settings, argument) for argument, setting in _JOB_SETTINGS.items()}
    # For no warm pool, `@remote` has 0 and `JobSettings` has None.
    values["keep_alive_period_in_seconds"] = values["keep_alive_period_in_seconds"] or None
    if isinstance(values["environment"], Mapping):
        values["environment"] = dict(values["environment"])
    if isinstance(tags := values["tags"], list | tuple):
        values["tags"] = [{"Key": t[0], "Value": t[1]} if _is_pair(t) else t for t in tags]
    try:
        job = job_settings(**values)
    except TypeError as error:
        message = str(error)
        for argument, setting in _JOB_SETTINGS.items():  # Name the argument as the user wrote it.
            message = message.replace(f"`{setting}", f"`{argument}")
        raise TypeError(message) from None

    if job.instance_count < 1:
        raise ValueError(f"instance_count must be at least 1, not {job.instance_count}.")
    chosen = launchers(settings)
    choices = "spark_config, use_torchrun and use_mpirun"
    if job.instance_count > 1 and len(chosen) != 1:
        raise ValueError(f"More than one instance needs exactly one of {choices}.")
    if len(chosen) > 1:
        raise ValueError(f"A function takes at most one of {choices}.")
    count = settings.nproc_per_node
    if count is not None and (type(count) is not int or count < 1):
        raise ValueError(f"nproc_per_node must be a whole number above 0, not {count!r}.")
    if job.output_path and not job.output_path.startswith("s3://"):
        raise ValueError(f"s3_root_uri must start with s3://, and is {job.output_path!r}.")
    _check_environment(settings)
    return job


def launchers(settings: RemoteSettings) -> list[str]:
    """Return the names of the launcher arguments that are set."""
    return [name for name in LAUNCHERS if getattr(settings, name) not in (None, False)]


def notices(settings: RemoteSettings) -> list[str]:
    """Return a notice for each argument that will have no effect."""
    found = cloud_only_notices({name: getattr(settings, name) for name in _CLOUD_ONLY}, "remote")
    if settings.nproc_per_node and not (settings.use_torchrun or settings.use_mpirun):
        found.append("nproc_per_node had no effect without use_torchrun or use_mpirun.")
    if settings.custom_file_filter is not None and not settings.include_local_workdir:
        found.append("custom_file_filter had no effect without include_local_workdir=True.")
    return found


def names_conda_file(settings: RemoteSettings) -> bool:
    return str(settings.dependencies).endswith((".yml", ".yaml"))


def _is_pair(tag: object) -> bool:
    return isinstance(tag, tuple | list) and len(tag) == 2


def _check_environment(settings: RemoteSettings) -> None:
    """Raise TypeError or ValueError for a mistake in the commands, dependencies, names or file filter."""
    commands = settings.pre_execution_commands
    dependencies = settings.dependencies
    if commands and not (isinstance(commands, list | tuple) and all(isinstance(c, str) for c in commands)):
        raise TypeError("pre_execution_commands must be a list of strings.")
    if commands and settings.pre_execution_script:
        raise ValueError("Give pre_execution_commands or pre_execution_script, not both.")
    for name in ("job_conda_env", "job_name_prefix"):
        if not isinstance(getattr(settings, name), str | None):
            raise TypeError(f"{name} must be a string.")
    if dependencies not in (None, AUTO_CAPTURE) and not str(dependencies).endswith((".txt", ".yml", ".yaml")):
        raise ValueError(
            f"dependencies is {dependencies!r}. Give a requirements .txt file, a conda .yml file, or "
            f"{AUTO_CAPTURE!r}."
        )
    if names_conda_file(settings) and settings.job_conda_env:
        raise ValueError(
            "A .yml file in dependencies would change the environment that job_conda_env names. Leave one "
            "out, or list the additions in a requirements .txt file."
        )
    file_filter = settings.custom_file_filter
    if not (file_filter is None or callable(file_filter) or hasattr(file_filter, "ignore_name_patterns")):
        raise TypeError(
            "custom_file_filter must be the SDK's CustomFileFilter, or a function such as "
            "shutil.ignore_patterns('data', '*.csv')."
        )
