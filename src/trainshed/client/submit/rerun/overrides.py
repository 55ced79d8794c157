"""Turns the settings that a user changes for a rerun into a patch for the request."""

from collections.abc import Mapping
from typing import Any

from trainshed.client.submit.places import location_uri
from trainshed.client.submit.request import NO_TIME_LIMIT_S, role_arn
from trainshed.model.errors import TrainshedError

# The path of each setting's field in the Create request. Every kind of job has these.
_COMMON_FIELDS: dict[str, tuple[str, ...]] = {
    "max_run": ("StoppingCondition", "MaxRuntimeInSeconds"),
    "environment": ("Environment",),
    "role": ("RoleArn",),
}
_TRAINING_FIELDS = {
    **_COMMON_FIELDS,
    "image_uri": ("AlgorithmSpecification", "TrainingImage"),
    "input_mode": ("AlgorithmSpecification", "TrainingInputMode"),
    "metrics": ("AlgorithmSpecification", "MetricDefinitions"),
    "instance_type": ("ResourceConfig", "InstanceType"),
    "instance_count": ("ResourceConfig", "InstanceCount"),
    "volume_size": ("ResourceConfig", "VolumeSizeInGB"),
    "keep_alive_period_in_seconds": ("ResourceConfig", "KeepAlivePeriodInSeconds"),
    "output_path": ("OutputDataConfig", "S3OutputPath"),
    "disable_output_compression": ("OutputDataConfig", "CompressionType"),
    "checkpoint_local_path": ("CheckpointConfig", "LocalPath"),
    "max_wait": ("StoppingCondition", "MaxWaitTimeInSeconds"),
    "max_retry_attempts": ("RetryStrategy", "MaximumRetryAttempts"),
    "use_spot_instances": ("EnableManagedSpotTraining",),
    "enable_network_isolation": ("EnableNetworkIsolation",),
}
_PROCESSING_FIELDS = {
    **_COMMON_FIELDS,
    "image_uri": ("AppSpecification", "ImageUri"),
    "instance_type": ("ProcessingResources", "ClusterConfig", "InstanceType"),
    "instance_count": ("ProcessingResources", "ClusterConfig", "InstanceCount"),
    "volume_size": ("ProcessingResources", "ClusterConfig", "VolumeSizeInGB"),
    "enable_network_isolation": ("NetworkConfig", "EnableNetworkIsolation"),
}
FIELDS = {"training": _TRAINING_FIELDS, "processing": _PROCESSING_FIELDS}


def request_patch(kind: str, first: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a JSON merge patch for a job's Create request. `first` is Describe's answer for the job that is rerun.

    A setting that is None, False or empty was not given.
    """
    fields = FIELDS.get(kind, _COMMON_FIELDS)
    given = {}
    for name, value in settings.items():
        if value is None or value is False or value == {}:
            continue
        if name not in fields:
            raise TrainshedError(
                f"A rerun cannot change the setting {name} of a {kind} job.", "Leave it out."
            )
        given[name] = _field_value(name, value, first)
    _add_time_limits(given, first.get("StoppingCondition", {}), kind_has_max_wait="max_wait" in fields)

    patch: dict[str, Any] = {}
    for name, value in given.items():
        *sections, field = fields[name]
        section = patch
        for each in sections:
            section = section.setdefault(each, {})
        section[field] = value
    if given.get("max_retry_attempts") == 0:
        patch["RetryStrategy"] = None  # In a merge patch, None removes the field.
    return patch


def _add_time_limits(
    given: dict[str, Any], first_limits: Mapping[str, Any], *, kind_has_max_wait: bool
) -> None:
    """Add to `given` the time limits that must change with the user's settings, for the API to accept them.

    `max_run` limits the running, and `max_wait` the running and waiting together. A spot job must have a
    `max_wait`, and `max_run` may not be above it.
    """
    if "use_spot_instances" in given and "MaxWaitTimeInSeconds" not in first_limits:
        given.setdefault("max_wait", NO_TIME_LIMIT_S)
    first_max_wait = first_limits.get("MaxWaitTimeInSeconds", NO_TIME_LIMIT_S)
    if "max_wait" in given:
        given.setdefault("max_run", min(given["max_wait"], first_limits["MaxRuntimeInSeconds"]))
    elif kind_has_max_wait and given.get("max_run", 0) > first_max_wait:
        given["max_wait"] = NO_TIME_LIMIT_S


def _field_value(name: str, value: Any, first: Mapping[str, Any]) -> Any:
    """Return a setting's value as the request spells it. New metrics are added to those of the first job."""
    if name == "metrics":
        defined = first["AlgorithmSpecification"].get("MetricDefinitions", ())
        regexes = {each["Name"]: each["Regex"] for each in defined} | value
        return [{"Name": metric, "Regex": regex} for metric, regex in regexes.items()]
    if name == "output_path":
        return location_uri(value)
    if name == "disable_output_compression":
        return "NONE"
    if name == "role":
        return role_arn(value)
    return value
