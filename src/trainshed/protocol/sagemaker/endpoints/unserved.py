"""The parts of an endpoint's requests that trainshed refuses, and those that it only stores."""

from trainshed.protocol.sagemaker.common.fields import (
    SetTests,
    any_set,
    no_effect_notices,
    refuse_fields,
    unknown_notices,
    unserved,
)
from trainshed.protocol.validation.shapes import Checked, Document

# Fields that are refused whatever their value, each with the way round it.
REFUSED_FIELDS = {
    "ExplainerConfig": "SageMaker Clarify is closed. Compute explanations in the model's own handler.",
    "ProductionVariants.InstancePools": "Give one InstanceType.",
}
# Fields that are stored and echoed, each with what happens instead.
STORED_FIELDS = {
    "ProductionVariants.AcceleratorType": "there is no Elastic Inference",
    "ProductionVariants.AcceleratorPartitionLayouts": "GPUs are not partitioned",
    "ProductionVariants.CapacityReservationConfig": "no capacity is reserved",
    "ProductionVariants.CoreDumpConfig": "no core dumps are collected",
    "ProductionVariants.EnableSSMAccess": "no SSM agent runs",
    "ProductionVariants.InferenceAmiVersion": "replicas use this machine's drivers",
    "ProductionVariants.ManagedInstanceScaling": "the number of instances changes only on request",
    "ProductionVariants.ModelDataDownloadTimeoutInSeconds": "a download may take as long as it needs",
    "ProductionVariants.RoutingConfig": "a request goes to the least busy replica",
    "DataCaptureConfig.KmsKeyId": "captured data is not encrypted",
    "ShadowProductionVariants": "shadow variants are not started, and get no copies of requests",
    "AsyncInferenceConfig.OutputConfig.KmsKeyId": "answers are not encrypted",
    "AsyncInferenceConfig.OutputConfig.NotificationConfig": "there are no SNS topics",
    "KmsKeyId": "the replicas' disks are not encrypted",
    "VpcConfig": "there are no subnets or security groups",
    "EnableNetworkIsolation": "only a model's own EnableNetworkIsolation counts",
    "MetricsConfig": "there are only the invocation metrics, by the minute",
    "TracingConfig": "no traces are recorded",
    "CrossRegionTrafficConfig": "there is one region",
}


def _scales(config: Document) -> bool:
    return config.get("Status") != "DISABLED"


def _routes_by_content(config: Document) -> bool:
    return config["RoutingStrategy"] not in ("RANDOM", "LEAST_OUTSTANDING_REQUESTS")


# A stored field gets a notice only if the request asks for its feature. These fields can be present and yet ask for
# nothing, as {"EnableTracing": false} does. Each has a test of whether its value asks for something.
_SET_TESTS: SetTests = {
    "ProductionVariants.ManagedInstanceScaling": _scales,
    "ProductionVariants.RoutingConfig": _routes_by_content,
    "AsyncInferenceConfig.OutputConfig.NotificationConfig": any_set,
    "MetricsConfig": any_set,
    "TracingConfig": lambda config: bool(config["EnableTracing"]),
}


def refuse_unserved_config(request: Document) -> None:
    """Raise InvalidRequest if a CreateEndpointConfig request asks for what cannot be done here."""
    refuse_fields(request, REFUSED_FIELDS)
    if any("ModelName" not in variant for variant in request["ProductionVariants"]):
        raise unserved(
            "inference components, so each variant needs a ModelName",
            "Deploy without `resources` and `endpoint_type`.",
        )


def config_notices(checked: Checked) -> list[str]:
    """Return a sentence for each field of a CreateEndpointConfig request that has no effect."""
    stored = no_effect_notices([checked.request], STORED_FIELDS, _SET_TESTS)
    return [*stored, *unknown_notices(checked.unknown)]


def deployment_notices(config: Document | None) -> tuple[str, ...]:
    """Return what to say of the DeploymentConfig of a CreateEndpoint or UpdateEndpoint request."""
    if not config:
        return ()
    return (
        "DeploymentConfig is stored but has no effect: all traffic moves to the new replicas once they are"
        " ready, and no alarm is watched.",
    )
