"""A CreateTrainingJob request becomes a validated JobSpec."""

import hashlib
from collections.abc import Iterator, Sequence

import msgspec

from trainshed.model.jobs.spec import (
    DEFAULT_CHECKPOINT_PATH,
    DEFAULT_MAX_RUNTIME_S,
    DEFAULT_TENSORBOARD_PATH,
    Checkpoints,
    InputMode,
    InstanceGroup,
    JobOutput,
    JobSpec,
    MetricRule,
    Options,
)
from trainshed.model.plans.training import conda_environment
from trainshed.model.resources import Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import (
    local_extensions,
    parse_body,
    refuse_fields,
    refuse_repeats,
    unknown_notices,
)
from trainshed.protocol.sagemaker.common.instances import chosen_instances, refuse_selected_fields
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.options import parse_options, refuse_conda_path
from trainshed.protocol.sagemaker.common.paths import (
    checkpoint_path,
    refuse_local_code,
    request_location,
    tensorboard_path,
)
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.training.channels import parse_channel
from trainshed.protocol.sagemaker.training.unserved import (
    REFUSED_FIELDS,
    refuse_unserved_job,
    stored_field_notices,
)
from trainshed.protocol.sagemaker.training.xgboost_metrics import with_xgboost_metrics
from trainshed.protocol.validation.shapes import Document
from trainshed.protocol.validation.user_regex import compile_user_regex

# What a request may hold beyond AWS's model: local mode's instance types, and file:// URIs.
EXTENSIONS = local_extensions("TrainingInstanceType")


def parse_create_request(
    body: bytes, *, options_header: str | None, region: str, submitter: Submitter
) -> JobRequest:
    """Return the validated request, or raise InvalidRequest.

    Only the owner may name an interpreter or a path on this machine.
    """
    owner = submitter.is_owner
    checked = parse_body("CreateTrainingJob", body, EXTENSIONS)
    request = checked.request
    # This comes first, so that a request with an AlgorithmName is not merely told that it lacks a TrainingImage.
    refuse_fields(request, REFUSED_FIELDS)
    spec = _spec(request, parse_options(options_header, owner=owner), region, submitter)
    if not owner:
        # The job of an SDK's remote function names its conda environment in an argument, which may be a path.
        refuse_conda_path(conda_environment(spec))
        refuse_local_code(spec.hyperparameters, spec.variables)
    _check_time_limits(request, spec)
    _check_keep_alive(request, spec)
    refuse_unserved_job(spec)
    notices = (
        *stored_field_notices(request),
        *_check_metric_rules(spec),
        *_channel_notices(spec),
        *unknown_notices(checked.unknown),
    )
    spec = msgspec.structs.replace(with_xgboost_metrics(spec), notices=notices)
    return JobRequest(spec, request, read_tags(request))


def _spec(request: Document, options: Options, region: str, submitter: Submitter) -> JobSpec:
    owner = submitter.is_owner
    algorithm = request.get("AlgorithmSpecification", {})
    if not algorithm.get("TrainingImage"):
        raise InvalidRequest("AlgorithmSpecification.TrainingImage is required.")
    resources = request.get("ResourceConfig", {})
    groups = _instance_groups(resources)
    output = request["OutputDataConfig"]
    stopping = request.get("StoppingCondition", {})
    channels = [parse_channel(c, algorithm, groups, owner) for c in request.get("InputDataConfig", ())]
    refuse_repeats("ChannelName", (channel.name for channel in channels))
    return JobSpec(
        name=request["TrainingJobName"],
        region=region,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        role_arn=request["RoleArn"],
        image=algorithm["TrainingImage"],
        entrypoint=tuple(algorithm.get("ContainerEntrypoint", ())),
        arguments=tuple(algorithm.get("ContainerArguments", ())),
        hyperparameters=request.get("HyperParameters", {}),
        variables=request.get("Environment", {}),
        channels=tuple(channels),
        instance_groups=groups,
        volume_size_gb=resources.get("VolumeSizeInGB") or None,
        output_path=request_location(output["S3OutputPath"], "OutputDataConfig.S3OutputPath", owner=owner),
        compress_output=output.get("CompressionType") != "NONE",
        kms_key_id=output.get("KmsKeyId", ""),
        checkpoints=_checkpoints(request.get("CheckpointConfig"), owner),
        outputs=_tensorboard_output(request, owner),
        metric_rules=tuple(MetricRule(d["Name"], d["Regex"]) for d in algorithm.get("MetricDefinitions", ())),
        max_runtime_s=stopping.get("MaxRuntimeInSeconds", DEFAULT_MAX_RUNTIME_S),
        max_wait_s=stopping.get("MaxWaitTimeInSeconds"),
        max_pending_s=stopping.get("MaxPendingTimeInSeconds"),
        max_retries=request.get("RetryStrategy", {}).get("MaximumRetryAttempts", 0),
        spot=request.get("EnableManagedSpotTraining", False),
        keep_alive_s=resources.get("KeepAlivePeriodInSeconds", 0),
        pool_match=_pool_match(request, groups),
        network_isolation=request.get("EnableNetworkIsolation", False),
        options=options,
    )


def _instance_groups(resources: Document) -> tuple[InstanceGroup, ...]:
    refuse_selected_fields(resources, "ResourceConfig")
    ways = ("InstanceType", "InstanceGroups", "InstancePreferences")
    if len([way for way in ways if resources.get(way)]) != 1:
        raise InvalidRequest(f"ResourceConfig needs exactly one of {', '.join(ways)}.")
    if listed := resources.get("InstanceGroups"):
        if resources.get("InstanceCount"):
            raise InvalidRequest("ResourceConfig cannot have both InstanceCount and InstanceGroups.")
        groups = tuple(
            InstanceGroup(
                name=g["InstanceGroupName"], instance_type=g["InstanceType"], count=g["InstanceCount"]
            )
            for g in listed
        )
        refuse_repeats("InstanceGroupName", (group.name for group in groups))
    else:
        groups = (chosen_instances(resources),)
    if any(group.count < 1 for group in groups):
        raise InvalidRequest("InstanceCount must be at least 1.")
    return groups


def _checkpoints(config: Document | None, owner: bool) -> Checkpoints | None:
    if config is None:
        return None
    location = request_location(config["S3Uri"], "CheckpointConfig.S3Uri", owner=owner)
    return Checkpoints(location, checkpoint_path(config.get("LocalPath") or DEFAULT_CHECKPOINT_PATH))


def _tensorboard_output(request: Document, owner: bool) -> tuple[JobOutput, ...]:
    config = request.get("TensorBoardOutputConfig")
    if not config:
        return ()
    root = request_location(config["S3OutputPath"], "TensorBoardOutputConfig.S3OutputPath", owner=owner)
    location = root.child(f"{request['TrainingJobName']}/tensorboard-output")
    local_path = tensorboard_path(config.get("LocalPath") or DEFAULT_TENSORBOARD_PATH)
    return (JobOutput(name="TensorBoard", local_path=local_path, location=location, continuous=True),)


def _pool_match(request: Document, groups: Sequence[InstanceGroup]) -> str:
    """Return a digest of the fields that AWS compares before it lets a job reuse a warm pool."""
    resources = request["ResourceConfig"]
    vpc = request.get("VpcConfig", {})
    compared = (
        request["RoleArn"],
        [(group.instance_type, group.count) for group in groups],
        resources.get("VolumeSizeInGB", 0),
        resources.get("VolumeKmsKeyId", ""),
        sorted(vpc.get("Subnets", ())),
        sorted(vpc.get("SecurityGroupIds", ())),
        request.get("EnableInterContainerTrafficEncryption", False),
        request.get("EnableNetworkIsolation", False),
    )
    return hashlib.sha256(msgspec.json.encode(compared)).hexdigest()[:32]


def _check_time_limits(request: Document, spec: JobSpec) -> None:
    """Raise InvalidRequest if MaxWaitTimeInSeconds is missing, not allowed or too short.

    It is compared only with a MaxRuntimeInSeconds that the request gives, and not with the spec's default.
    """
    if spec.max_wait_s is None:
        if spec.spot:
            raise InvalidRequest(
                "Invalid MaxWaitTimeInSeconds. It must be present and be greater than or equal to"
                " MaxRuntimeInSeconds when EnableManagedSpotTraining is set to true."
            )
    elif not (spec.spot or spec.max_retries):
        raise InvalidRequest(
            "Invalid MaxWaitTimeInSeconds. It is only supported when EnableManagedSpotTraining is set to true"
            " or a RetryStrategy is given."
        )
    elif spec.max_wait_s < request["StoppingCondition"].get("MaxRuntimeInSeconds", 0):
        raise InvalidRequest(
            "Invalid MaxWaitTimeInSeconds. It must be greater than or equal to MaxRuntimeInSeconds:"
            f" {spec.max_wait_s} is less than {spec.max_runtime_s}."
        )


def _check_keep_alive(request: Document, spec: JobSpec) -> None:
    if spec.keep_alive_s and (spec.spot or request["ResourceConfig"].get("InstanceGroups")):
        other = "managed spot training" if spec.spot else "InstanceGroups"
        raise InvalidRequest(f"KeepAlivePeriodInSeconds cannot be used with {other}.", hint="Leave one out.")


def _check_metric_rules(spec: JobSpec) -> Iterator[str]:
    """Refuse a broken regex, and yield a notice for one that can never find a value."""
    for rule in spec.metric_rules:
        if not compile_user_regex(rule.regex, f"The regex of metric {rule.name!r}").groups:
            yield f"Metric {rule.name!r} gets no values: its regex has no (group) around the number."


def _channel_notices(spec: JobSpec) -> Iterator[str]:
    """Yield a notice for each setting of a channel that has no effect."""
    for channel in spec.channels:
        if channel.attribute_names and channel.manifest != "augmented":
            yield f"The AttributeNames of channel {channel.name} have no effect: they are for augmented manifests."
        if channel.shuffle_seed is not None and channel.mode is not InputMode.PIPE and not channel.sharded:
            yield f"The ShuffleConfig of channel {channel.name} has no effect: files in a folder have no order."
