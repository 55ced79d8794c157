"""The parts of an endpoint's requests that trainshed refuses, and those that it only stores."""

from collections.abc import Callable
from typing import Any

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import (
    any_set,
    no_effect_notice,
    refuse_fields,
    unknown_notices,
    values_at,
)
from trainshed.protocol.validation.shapes import Checked, Document

# Fields that are refused whatever their value, each with the way round it.
REFUSED_FIELDS = {
    "ExplainerConfig": "SageMaker Clarify is closed. Compute explanations in the model's own handler.",
    "ProductionVariants.InstancePools": "Give one InstanceType.",
}


def _scales(config: Document) -> bool:
    return config.get("Status") != "DISABLED"


def _routes_by_content(config: Document) -> bool:
    return config["RoutingStrategy"] not in ("RANDOM", "LEAST_OUTSTANDING_REQUESTS")


# Fields that are stored and echoed: what happens instead, and a test of whether a value was set on purpose.
STORED_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "ProductionVariants.AcceleratorType": ("there is no Elastic Inference", bool),
    "ProductionVariants.AcceleratorPartitionLayouts": ("GPUs are not partitioned", bool),
    "ProductionVariants.CapacityReservationConfig": ("no capacity is reserved", bool),
    "ProductionVariants.CoreDumpConfig": ("no core dumps are collected", bool),
    "ProductionVariants.EnableSSMAccess": ("no SSM agent runs", bool),
    "ProductionVariants.InferenceAmiVersion": ("replicas use this machine's drivers", bool),
    "ProductionVariants.ManagedInstanceScaling": ("the number of instances changes only on request", _scales),
    "ProductionVariants.ModelDataDownloadTimeoutInSeconds": ("a download may take as long as it needs", bool),
    "ProductionVariants.RoutingConfig": ("a request goes to the least busy replica", _routes_by_content),
    "DataCaptureConfig.KmsKeyId": ("captured data is not encrypted", bool),
    "ShadowProductionVariants": ("shadow variants are not started, and get no copies of requests", bool),
    "AsyncInferenceConfig.OutputConfig.KmsKeyId": ("answers are not encrypted", bool),
    "AsyncInferenceConfig.OutputConfig.NotificationConfig": ("there are no SNS topics", any_set),
    "KmsKeyId": ("the replicas' disks are not encrypted", bool),
    "VpcConfig": ("there are no subnets or security groups", bool),
    "EnableNetworkIsolation": ("only a model's own EnableNetworkIsolation counts", bool),
    "MetricsConfig": ("there are only the invocation metrics, by the minute", any_set),
    "TracingConfig": ("no traces are recorded", lambda config: bool(config["EnableTracing"])),
    "CrossRegionTrafficConfig": ("there is one region", bool),
}


def refuse_unserved_config(request: Document) -> None:
    """Raise InvalidRequest if a CreateEndpointConfig request asks for what cannot be done here."""
    refuse_fields(request, REFUSED_FIELDS)
    if any("ModelName" not in variant for variant in request["ProductionVariants"]):
        raise InvalidRequest(
            "trainshed does not serve inference components, so each variant needs a ModelName.",
            "Deploy without `resources` and `endpoint_type`.",
        )


def config_notices(checked: Checked) -> list[str]:
    """Return a sentence for each field of a CreateEndpointConfig request that has no effect."""
    notices = [
        no_effect_notice(path, instead)
        for path, (instead, on_purpose) in STORED_FIELDS.items()
        if any(map(on_purpose, values_at(checked.request, path)))
    ]
    return [*notices, *unknown_notices(checked.unknown)]


def deployment_notices(config: Document | None) -> tuple[str, ...]:
    """Return what to say of the DeploymentConfig of a CreateEndpoint or UpdateEndpoint request."""
    if not config:
        return ()
    return (
        "DeploymentConfig is stored but has no effect: all traffic moves to the new replicas once they are"
        " ready, and no alarm is watched.",
    )
