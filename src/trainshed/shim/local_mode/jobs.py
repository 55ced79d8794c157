"""Runs the SDKs' local-mode jobs on the service instead of Docker.

They still behave as in local mode: the call blocks and prints the job's output, a failure is a RuntimeError,
Ctrl-C ends the job, there is no time limit, and neither the role nor the job's name is checked.

`wrap` puts one of our functions in the place of an SDK's method, and passes it that method as its first argument.
Ours call it `_` where they never use it. `require` raises if this version of the SDK lacks a method or a parameter.
"""

from __future__ import annotations

import atexit
import contextlib
import copy
import functools
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..kinds import PROCESSING, TRAINING, TRANSFORM, KindRow
from ..notices import print_notice
from ..patching import named_arguments, require, wrap
from ..waiting import job_log
from .api_requests import (
    CODE_FOLDER,
    ROLE,
    absolute_uri,
    api_channel,
    as_text,
    model_container,
    sagemaker_client,
    unique_name,
    valid_name,
    with_absolute_uris,
)

MAX_RUNTIME_S = 28 * 86400
MAX_PROCESSING_RUNTIME_S = 9 * 86400
VOLUME_SIZE_GB = 30  # Older models of the API require one.

# Each job's name on the service, by its kind and the name that the script knows. `_run` says when they differ.
_job_names: dict[tuple[KindRow, str], str] = {}
# What the steps of local pipelines have made, as pairs such as ("ProcessingJob", NAME) and ("Model", NAME).
made_by_steps: set[tuple[str, str]] = set()


def patch_client(module: ModuleType) -> None:
    """Patch the client behind `instance_type="local"` and LocalSession."""
    client = module.LocalSagemakerClient
    require(client, "create_training_job", "TrainingJobName")
    require(client, "describe_training_job", "TrainingJobName")
    wrap(client, "create_training_job", _create_training_job)
    wrap(client, "describe_training_job", functools.partial(_describe, TRAINING))
    require(client, "create_processing_job", "ProcessingJobName")
    require(client, "describe_processing_job", "ProcessingJobName")
    wrap(client, "create_processing_job", _create_processing_job)
    wrap(client, "describe_processing_job", functools.partial(_describe, PROCESSING))
    require(client, "create_transform_job", "TransformJobName")
    require(client, "describe_transform_job", "TransformJobName")
    wrap(client, "create_transform_job", _create_transform_job)
    wrap(client, "describe_transform_job", functools.partial(_describe, TRANSFORM))


def patch_container(module: ModuleType) -> None:
    """Patch ModelTrainer's LOCAL_CONTAINER mode."""
    wrap(module._LocalContainer, "train", _train_container)


def _create_training_job(_: Callable[..., Any], client: Any, TrainingJobName: str, **request: Any) -> None:
    session = client.sagemaker_session
    _report_docker_settings(session)
    output = request["OutputDataConfig"]["S3OutputPath"] or _default_output(session)
    hyperparameters = dict(request.get("HyperParameters") or {})
    if CODE_FOLDER in hyperparameters:  # The hyperparameter that says where the code is.
        hyperparameters[CODE_FOLDER] = with_absolute_uris(hyperparameters[CODE_FOLDER])
    _train(
        session.boto_session,
        TrainingJobName,
        AlgorithmSpecification=request["AlgorithmSpecification"],
        ResourceConfig={name: request["ResourceConfig"][name] for name in ("InstanceType", "InstanceCount")},
        OutputDataConfig={**request["OutputDataConfig"], "S3OutputPath": absolute_uri(output)},
        InputDataConfig=[api_channel(channel) for channel in request.get("InputDataConfig") or ()],
        HyperParameters=hyperparameters,
        Environment=as_text(request.get("Environment")),
        Tags=request.get("Tags"),
    )


def _create_processing_job(_: Callable[..., Any], client: Any, ProcessingJobName: str, **fields: Any) -> None:
    session = client.sagemaker_session
    _report_docker_settings(session)
    request = copy.deepcopy(_without_empty(fields))
    request["AppSpecification"] = _without_empty(request["AppSpecification"])
    request["Environment"] = as_text(request.get("Environment"))
    request["ProcessingResources"]["ClusterConfig"].setdefault("VolumeSizeInGB", VOLUME_SIZE_GB)
    request.setdefault("StoppingCondition", {"MaxRuntimeInSeconds": MAX_PROCESSING_RUNTIME_S})
    places = [each.get("S3Input") for each in request.get("ProcessingInputs", ())]
    places += [each.get("S3Output") for each in request.get("ProcessingOutputConfig", {}).get("Outputs", ())]
    for place in places:
        if place:
            place["S3Uri"] = absolute_uri(place["S3Uri"])
    _run(session.boto_session, PROCESSING, ProcessingJobName, {**request, "RoleArn": ROLE})


def _create_transform_job(_: Callable[..., Any], client: Any, TransformJobName: str, **fields: Any) -> None:
    """Run the job with a copy of the SDK's local model, which the service has only for that long."""
    session = client.sagemaker_session
    _report_docker_settings(session)
    request = copy.deepcopy({name: value for name, value in fields.items() if value is not None})
    request["Environment"] = as_text(request.get("Environment"))
    source = request["TransformInput"]["DataSource"]["S3DataSource"]
    source["S3Uri"] = absolute_uri(source["S3Uri"])
    output = request["TransformOutput"]
    if output["S3OutputPath"].startswith("s3://"):  # Unlike AWS, local mode adds the job's name.
        output["S3OutputPath"] = f"{output['S3OutputPath'].rstrip('/')}/{TransformJobName}"
    output["S3OutputPath"] = absolute_uri(output["S3OutputPath"])
    container = model_container(client.describe_model(request["ModelName"])["PrimaryContainer"])
    name = unique_name("local")
    request["ModelName"] = name
    sagemaker = sagemaker_client(session.boto_session)
    sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
    try:
        _run(session.boto_session, TRANSFORM, TransformJobName, request)
    finally:
        sagemaker.delete_model(ModelName=name)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _local_setting(session: Any, name: str) -> Any:
    """Return one of the session's settings for local mode, or None."""
    return (session.config or {}).get("local", {}).get(name)


def _report_docker_settings(session: Any) -> None:
    if _local_setting(session, "container_config"):
        print_notice("local.container_config is not used, because the job does not run in Docker.")


def _default_output(session: Any) -> str:
    """Return the URI of a new folder for the job's output.

    Unless the user has set `container_root`, the folder is removed at exit. The service has its own copy.
    """
    container_root = _local_setting(session, "container_root")
    folder = tempfile.mkdtemp(prefix="trainshed-output-", dir=container_root)
    if not container_root:
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return f"file://{folder}"


def _describe(kind: KindRow, original: Callable[..., Any], client: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the service's description of the job that the script names."""
    name = named_arguments(original, client, *args, **kwargs)[kind.name_field]
    sagemaker = sagemaker_client(client.sagemaker_session.boto_session)
    job = job_log.describe(sagemaker, kind, _job_names.get((kind, name), name))
    config = job.get("ProcessingOutputConfig")
    if config and ("ProcessingJob", name) in made_by_steps:
        # The SDK's own executor leaves a step's outputs keyed by their names, and notebooks rely on that.
        config["Outputs"] = {output["OutputName"]: output for output in config["Outputs"]}
    return job


def _train_container(_: Callable[..., Any], container: Any, wait: bool = True) -> str:
    """Run the job of ModelTrainer's local container on the service, and return the URI of its model."""
    import boto3

    root = os.path.abspath(container.container_root)
    archives = os.path.join(root, "compressed_artifacts")
    algorithm = {
        "TrainingImage": container.image,
        "TrainingInputMode": "File",
        "ContainerEntrypoint": container.container_entrypoint,
        "ContainerArguments": container.container_arguments,
    }
    for name in ("model.tar.gz", "output.tar.gz"):
        # An earlier job's archive must not pass for this one's.
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(archives, name))
    _train(
        container.sagemaker_session.boto_session if container.sagemaker_session else boto3.Session(),
        container.training_job_name,
        AlgorithmSpecification=_without_empty(algorithm),
        ResourceConfig={"InstanceType": container.instance_type, "InstanceCount": container.instance_count},
        OutputDataConfig={"S3OutputPath": f"file://{archives}"},
        InputDataConfig=[
            api_channel(_channel_from_object(channel)) for channel in container.input_data_config or ()
        ],
        HyperParameters=container.hyper_parameters,
        Environment=container.environment,
    )
    # A script that was written for local mode may look for the unpacked files in either folder.
    _unpack(os.path.join(archives, "model.tar.gz"), root, "model", "artifacts/model")
    _unpack(os.path.join(archives, "output.tar.gz"), root, "output/data", "artifacts/output/data")
    return f"file://{archives}/model.tar.gz"


def _channel_from_object(channel: Any) -> dict[str, Any]:
    """Return one of SDK v3's Channel objects as a channel of a request."""
    source = channel.data_source
    # A field that is not set may hold the SDK's `Unassigned` and not None, so the types are tested.
    uri = getattr(source.s3_data_source, "s3_uri", None)
    data: dict[str, Any]
    if isinstance(uri, str):
        data = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": uri}}
    else:
        data = {"FileDataSource": {"FileUri": f"file://{source.file_system_data_source.directory_path}"}}
    content_type = {"ContentType": channel.content_type} if isinstance(channel.content_type, str) else {}
    return {"ChannelName": channel.channel_name, "DataSource": data, **content_type}


def _train(boto_session: Any, known_name: str, **fields: Any) -> None:
    """Run a training job whose request has those of the `fields` that are set."""
    request = _without_empty(fields)
    request["ResourceConfig"]["VolumeSizeInGB"] = VOLUME_SIZE_GB
    request["StoppingCondition"] = {"MaxRuntimeInSeconds": MAX_RUNTIME_S}
    _run(boto_session, TRAINING, known_name, {**request, "RoleArn": ROLE})


def _run(boto_session: Any, kind: KindRow, known_name: str, request: dict[str, Any]) -> None:
    """Create a job and print its log. Raise RuntimeError unless it completes.

    `known_name` is the name that the script knows. The job gets another if that is taken or not
    valid.
    """
    from botocore import xform_name

    sagemaker = sagemaker_client(boto_session)
    create = getattr(sagemaker, xform_name(kind.create_operation))
    stop = getattr(sagemaker, xform_name(kind.create_operation.replace("Create", "Stop")))
    name = valid_name(known_name)
    try:
        create(**request, **{kind.name_field: name})
    except sagemaker.exceptions.ResourceInUse:
        name = unique_name(name)
        create(**request, **{kind.name_field: name})
    if name != known_name:
        print_notice(f"The job {known_name!r} runs as {name}, because its own name is taken or not valid.")
    _job_names[kind, known_name] = name
    try:
        job = job_log.follow(sagemaker, kind, name)
    except KeyboardInterrupt:
        with contextlib.suppress(sagemaker.exceptions.ClientError):
            stop(**{kind.name_field: name})
        raise
    status = job[kind.status_field]
    if status != "Completed":
        reason = job.get("FailureReason") or job.get("SecondaryStatus", "")
        raise RuntimeError(f"Failed to run: job {name} ended as {status}. {reason}")


def _unpack(archive: str, root: str, *folders: str) -> None:
    """Make each of the `folders` under `root`, and unpack the archive into it, if there is one."""
    for folder in folders:
        destination = os.path.join(root, folder)
        os.makedirs(destination, exist_ok=True)
        if os.path.exists(archive):
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)
                tar.extractall(destination)
