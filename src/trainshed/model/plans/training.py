"""The planner of training jobs: SageMaker's layout of /opt/ml, and the choice between script mode and a command.

planning.py calls `program` and then `complete` for each host. In script mode, the request names a script,
which runs as AWS's training toolkit would run it (toolkit.py).

A remote function is a Python function that runs as a job, and there are two sorts. Ours, `trainshed.remote`,
sets `options.function` and has its settings in hyperparameters. The SDKs' own has the channel
REMOTE_BOOTSTRAP_CHANNEL, and has its settings on its command line.
"""

from typing import Any

from msgspec.structs import replace

from trainshed.model.data.locations import Location, parse_location
from trainshed.model.errors import TrainshedError
from trainshed.model.images.built_in import built_in_algorithm
from trainshed.model.jobs.results import model_part
from trainshed.model.jobs.spec import Channel, InputMode, JobSpec
from trainshed.model.plans import toolkit
from trainshed.model.plans.hyperparameters import decode_hyperparameter, unquote_hyperparameter
from trainshed.model.plans.inputs import channels_of, group_hosts, group_of, plan_input
from trainshed.model.plans.plan import (
    Entrypoint,
    FileOutput,
    HostPlan,
    MergedOutput,
    PhaseMessages,
    ToolkitConfig,
    ToolkitScript,
)
from trainshed.model.plans.toolkit import REMOTE_BOOTSTRAP_CHANNEL, STEP_FILES_CHANNEL
from trainshed.model.settings.config import Config

_MODEL = "/opt/ml/model"
_OUTPUT = "/opt/ml/output/data"
_INTERMEDIATE = "/opt/ml/output/intermediate"
_CODE = "/opt/ml/code"
_DATA = "/opt/ml/input/data"
# The channels in which the SDKs send a job's code, their own drivers, and a remote function's files.
_CODE_CHANNELS = frozenset(
    {"code", "sm_drivers", "sm_rf_user_ws", REMOTE_BOOTSTRAP_CHANNEL, STEP_FILES_CHANNEL}
)
_PHASE_MESSAGES = PhaseMessages(
    running="Training in progress", uploading="Uploading generated training model"
)


def program(spec: JobSpec, config: Config) -> ToolkitScript | Entrypoint:
    """Return what each host runs: a remote function, a script, the request's command or the image's `train`."""
    script = toolkit.script_settings(spec.hyperparameters, spec.variables)
    options = spec.options
    if options.function:
        entry_point = None
        source = _function_source(spec)
    elif spec.entrypoint or script is None:
        argv = (*spec.entrypoint, *spec.arguments)
        # As in Docker, the request's entrypoint replaces the image's. Without one, `argv` is passed to the image's.
        return Entrypoint(
            argv or ("train",), replaces_images=bool(spec.entrypoint), built_in=built_in_algorithm(spec)
        )
    else:
        entry_point, source = script
    # Older toolkits let a shell split a script's arguments. The request or the config may ask for the same.
    return ToolkitScript(
        entry_point,
        source,
        split_arguments=not options.function and (options.split_arguments or config.split_arguments),
        setup_commands=options.setup_commands,
        intermediate_output=_intermediate_output(spec),
    )


def complete(plan: HostPlan, spec: JobSpec, results: Location) -> HostPlan:
    """Return the plan with a training job's files, inputs and outputs."""
    channels = channels_of(spec, plan.host)
    config = ToolkitConfig(
        hyperparameters=spec.hyperparameters,
        input_data_config={channel.name: _channel_config(channel) for channel in channels},
        resource_config=_resource_config(spec, plan),
    )
    files = toolkit.config_files(config)
    if spec.options.function_key:  # It signs the call and the outcome of a `trainshed.remote` function.
        files[f"{toolkit.CONFIG_FOLDER}/function.key"] = spec.options.function_key
    inputs = [
        plan_input(
            spec, channel, plan.host, f"{_DATA}/{channel.name}", is_code=channel.name in _CODE_CHANNELS
        )
        for channel in channels
    ]
    other_outputs = [
        FileOutput(name=each.name, path=each.local_path, location=each.location, continuous=each.continuous)
        for each in spec.outputs
    ]
    return replace(
        plan,
        variables={"TRAINING_JOB_NAME": spec.name, "TRAINING_JOB_ARN": spec.arn, **plan.variables},
        environment=replace(
            plan.environment,
            remote_python=_remote_python(spec),
            remote_sdk=_remote_argument(spec, "--client_sagemaker_pysdk_version"),
            conda_environment=conda_environment(spec),
        ),
        files=files,
        folders=(_CODE, _DATA, _INTERMEDIATE),
        inputs=tuple(inputs),
        outputs=(*_model_and_output(plan, spec, results), *other_outputs),
        code_folder=_CODE if isinstance(plan.program, ToolkitScript) else f"{_DATA}/code",
        failure_file="/opt/ml/output/failure",
        phase_messages=_PHASE_MESSAGES,
        toolkit=config,
    )


def saved_paths(spec: JobSpec) -> dict[str, str]:
    """Return the folders that may hold results that were not uploaded, by a word for each."""
    return {"output": _OUTPUT, "model": _MODEL}


def conda_environment(spec: JobSpec) -> str | None:
    """Return the name or path of the conda environment that the job asks for."""
    return spec.options.conda_environment or _remote_argument(spec, "--job_conda_env")


def _model_and_output(plan: HostPlan, spec: JobSpec, results: Location) -> list[MergedOutput]:
    """Return the two outputs that every training job has. Each merges the files of all hosts."""
    compress = spec.compress_output
    local_mode = spec.options.local_mode  # AWS writes no empty archive, but the SDKs' local mode does.
    empty_notice = ""
    if isinstance(plan.program, ToolkitScript) and plan.program.entry_point:
        empty_notice = f"The job saved nothing in {_MODEL}, so there is no model to upload."
    model = MergedOutput(
        path=_MODEL,
        location=results.child(model_part(spec)),
        archive=compress,
        required=True,
        empty_notice=empty_notice,
        archive_if_empty=local_mode,
    )
    output = MergedOutput(
        path=_OUTPUT,
        location=results.child("output.tar.gz" if compress else "data"),
        archive=compress,
        archive_if_empty=local_mode,
        with_failure_file=local_mode,
    )
    return [model, output]


def _intermediate_output(spec: JobSpec) -> FileOutput | None:
    """Return the output that is uploaded while a script runs, or None unless `sagemaker_s3_output` is an S3 URI."""
    root = unquote_hyperparameter(spec.hyperparameters.get("sagemaker_s3_output", ""))
    if not root.startswith("s3://"):
        return None
    location = parse_location(root).child(f"{spec.name}/output/intermediate")
    return FileOutput(name="intermediate output", path=_INTERMEDIATE, location=location, continuous=True)


def _function_source(spec: JobSpec) -> str | None:
    """Return the URI of the code that goes with a call of `trainshed.remote`, or None if there is none."""
    text = spec.hyperparameters.get("sagemaker_submit_directory", "null")
    source = decode_hyperparameter(text)
    if source is None:
        return None
    was_json = source != text  # Text that is not JSON comes back from decoding as it was.
    if was_json and isinstance(source, str):
        return source
    raise TrainshedError(
        f"The hyperparameter sagemaker_submit_directory is {text[:80]!r}.", "Give a URI as a JSON string."
    )


def _remote_python(spec: JobSpec) -> str | None:
    """Return the version of Python that a remote function's caller has, or None for any other job."""
    if spec.options.function:
        return unquote_hyperparameter(spec.hyperparameters.get("sagemaker_function_python", "")) or None
    return _remote_argument(spec, "--client_python_version")


def _remote_argument(spec: JobSpec, flag: str) -> str | None:
    """Return the value of a flag on the command line of an SDK's remote function."""
    if not spec.has_channel(REMOTE_BOOTSTRAP_CHANNEL):
        return None
    word_after = dict(zip(spec.arguments, spec.arguments[1:], strict=False))
    return word_after.get(flag)


def _channel_config(channel: Channel) -> dict[str, str]:
    config = {"ContentType": channel.content_type} if channel.content_type else {}
    return config | {
        "TrainingInputMode": "Pipe" if channel.mode is InputMode.PIPE else "File",
        "S3DistributionType": "ShardedByS3Key" if channel.sharded else "FullyReplicated",
        "RecordWrapperType": "RecordIO" if channel.record_io else "None",
    }


def _resource_config(spec: JobSpec, plan: HostPlan) -> dict[str, Any]:
    return {
        "current_host": plan.host,
        "current_instance_type": plan.instance_type,
        "current_group_name": group_of(spec, plan.host).name,
        "hosts": sorted(spec.hosts),
        "instance_groups": [
            {"instance_group_name": group.name, "instance_type": group.instance_type, "hosts": hosts}
            for group, hosts in group_hosts(spec)
        ],
        "network_interface_name": plan.network.interface,
    }
