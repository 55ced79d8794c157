"""From a job's spec to the plan for one of its hosts."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from trainshed.model.account import OWNER_KEY_ID, OWNER_NAME, default_bucket
from trainshed.model.data.locations import Location, S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.results import results_location
from trainshed.model.jobs.spec import Channel, InputMode, InstanceGroup, JobSpec
from trainshed.model.plans import toolkit
from trainshed.model.plans.plan import (
    PLAN_VERSION,
    Entrypoint,
    Environment,
    EnvironmentRequest,
    Gpu,
    HostPlan,
    Network,
    ServiceAccess,
    ToolkitScript,
)
from trainshed.model.plans.variables import passed_variables, visitors_variables
from trainshed.model.settings.config import Config

REMOTE_BOOTSTRAP_CHANNEL = "sagemaker_remote_function_bootstrap"


def plan_host(
    spec: JobSpec,
    host: str,
    *,
    job_id: str = "",
    results: Location | None = None,
    attempt: int,
    gpus: Sequence[Gpu],
    access: ServiceAccess,
    config: Config,
    service_variables: Mapping[str, str],
    chosen: Environment | None = None,
    notices: Sequence[str] = (),
    pool: str | None = None,
    network: Network | None = None,
) -> HostPlan:
    """Return what one host needs for one attempt. A plan that is only shown has no `job_id`."""
    group = next(group for group, hosts in _group_hosts(spec) if host in hosts)
    channels = tuple(c for c in spec.channels if not c.instance_groups or group.name in c.instance_groups)
    program, network = job_program(spec, config), network or _bridged_network(spec)
    return HostPlan(
        version=PLAN_VERSION,
        job_id=job_id,
        job_name=spec.name,
        key_id=spec.key_id,
        region=spec.region,
        attempt=attempt,
        host=host,
        hosts=spec.hosts,
        instance_type=group.instance_type,
        config_files={
            "hyperparameters.json": json.dumps(spec.hyperparameters),
            "inputdataconfig.json": json.dumps(
                {channel.name: _channel_config(channel) for channel in channels}
            ),
            "resourceconfig.json": json.dumps(_resource_config(spec, host, group, network)),
            **({"function.key": spec.options.function_key} if spec.options.function_key else {}),
        },
        variables={
            "TRAINING_JOB_NAME": spec.name,
            "TRAINING_JOB_ARN": spec.arn,
            "AWS_REGION": spec.region,
            "AWS_DEFAULT_REGION": spec.region,
            **spec.variables,
        },
        passed_variables=inherited_variables(spec, config, service_variables),
        program=program,
        environment=EnvironmentRequest(
            image=spec.image,
            caller_interpreter=spec.options.interpreter,
            mappings=config.images,
            brings_code=isinstance(program, ToolkitScript) or bool(spec.entrypoint),
            remote_python=_remote_python(spec),
            remote_sdk=_remote_argument(spec, "--client_sagemaker_pysdk_version"),
            conda_environment=conda_environment(spec),
            own_python=spec.options.own_python or (config.own_python and not spec.options.strict),
            strict=spec.options.strict,
            chosen=chosen,
        ),
        channels=channels,
        artifacts=results or results_location(spec, job_id),
        compress_output=spec.compress_output,
        local_mode=spec.options.local_mode,
        checkpoints=spec.checkpoints,
        outputs=spec.outputs,
        gpus=tuple(gpus),
        network=network,
        spot=spec.spot,
        check=spec.options.check,
        shell=spec.shell,
        network_isolation=spec.network_isolation,
        strict=spec.options.strict,
        warm=pool is not None or spec.options.warm or config.warm_starts,
        pool=pool,
        notices=tuple(notices),
        service=access,
        config=config.for_hosts(),
    )


def inherited_variables(
    spec: JobSpec, config: Config, service_variables: Mapping[str, str]
) -> dict[str, str]:
    sent = spec.options.caller_variables
    if spec.options.elsewhere or spec.submitted_by != OWNER_NAME:
        callers = passed_variables(sent or {}, config.pass_environment)
        with_passwords = spec.key_id == OWNER_KEY_ID or config.share_passwords
        return visitors_variables(callers, service_variables, with_passwords=with_passwords)
    return passed_variables(service_variables if sent is None else sent, config.pass_environment)


def parts_location(config: Config, job_id: str, attempt: int) -> S3Location:
    """Where the other hosts leave their archives for the first one to merge."""
    return S3Location(default_bucket(config.region), f".trainshed/parts/{job_id}.{attempt}/")


def _bridged_network(spec: JobSpec) -> Network:
    if len(spec.hosts) == 1:
        return Network()
    addresses = {host: f"10.213.{n // 250}.{n % 250 + 1}" for n, host in enumerate(spec.hosts)}
    return Network(addresses=addresses, interface="eth0", bridged=True)


def job_program(spec: JobSpec, config: Config) -> ToolkitScript | Entrypoint:
    script = toolkit.script_settings(spec.hyperparameters, spec.variables)
    options = spec.options
    if options.function:
        return ToolkitScript(None, _function_source(spec), setup_commands=options.setup_commands)
    if spec.entrypoint or script is None:
        return Entrypoint((*spec.entrypoint, *spec.arguments) or ("train",), bool(spec.entrypoint))
    return ToolkitScript(*script, options.split_arguments or config.split_arguments, options.setup_commands)


def conda_environment(spec: JobSpec) -> str | None:
    """Return the name or path of the conda environment that the job asks for."""
    return spec.options.conda_environment or _remote_argument(spec, "--job_conda_env")


def _function_source(spec: JobSpec) -> str | None:
    text = spec.hyperparameters.get("sagemaker_submit_directory", "null")
    try:
        source: str | None = msgspec.json.decode(text, type=str | None)
    except msgspec.DecodeError:
        raise TrainshedError(
            f"The hyperparameter sagemaker_submit_directory is {text[:80]!r}.", "Give a URI as a JSON string."
        ) from None
    return source


def _remote_python(spec: JobSpec) -> str | None:
    if spec.options.function:
        return spec.hyperparameters.get("sagemaker_function_python", "").strip('"') or None
    return _remote_argument(spec, "--client_python_version")


def _remote_argument(spec: JobSpec, flag: str) -> str | None:
    if not any(channel.name == REMOTE_BOOTSTRAP_CHANNEL for channel in spec.channels):
        return None
    return dict(zip(spec.arguments, spec.arguments[1:], strict=False)).get(flag)


def _channel_config(channel: Channel) -> dict[str, str]:
    return {
        **({"ContentType": channel.content_type} if channel.content_type else {}),
        "TrainingInputMode": "Pipe" if channel.mode is InputMode.PIPE else "File",
        "S3DistributionType": "ShardedByS3Key" if channel.sharded else "FullyReplicated",
        "RecordWrapperType": "RecordIO" if channel.record_io else "None",
    }


def _resource_config(spec: JobSpec, host: str, own_group: InstanceGroup, network: Network) -> dict[str, Any]:
    return {
        "current_host": host,
        "current_instance_type": own_group.instance_type,
        "current_group_name": own_group.name,
        "hosts": sorted(spec.hosts),
        "instance_groups": [
            {"instance_group_name": group.name, "instance_type": group.instance_type, "hosts": sorted(hosts)}
            for group, hosts in _group_hosts(spec)
        ],
        "network_interface_name": network.interface,
    }


def _group_hosts(spec: JobSpec) -> list[tuple[InstanceGroup, list[str]]]:
    hosts = iter(spec.hosts)
    return [(group, [next(hosts) for _ in range(group.count)]) for group in spec.instance_groups]
