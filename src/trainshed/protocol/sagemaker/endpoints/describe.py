"""Endpoint configs and endpoints, as Describe and List give them.

A deployment is an endpoint's copy of a config. The `live` one takes requests, and a `pending` one is starting. Each
has variants, and a variant is one model with its share of the traffic. A replica is one instance of a variant.
"""

from collections.abc import Sequence

from trainshed.model.inference.endpoints.reconcile import backoff, replicas_of
from trainshed.model.inference.endpoints.records import Deployment, Endpoint, EndpointConfig, Replica, Variant
from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.sagemaker.common.tags import without_tags
from trainshed.protocol.validation.shapes import Document

_ECHOED_BY_ENDPOINT = ("AsyncInferenceConfig", "MetricsConfig", "TracingConfig", "CrossRegionTrafficConfig")


def summarize_config(config: EndpointConfig) -> Document:
    return {
        "EndpointConfigName": config.name,
        "EndpointConfigArn": config.arn,
        "CreationTime": aws_time(config.created_at),
    }


def describe_config(config: EndpointConfig, request: Document) -> Document:
    """Return the answer to DescribeEndpointConfig. `request` is the Create request."""
    variants = [{"InitialVariantWeight": 1.0, **variant} for variant in request["ProductionVariants"]]
    return {**without_tags(request), "ProductionVariants": variants, **summarize_config(config)}


def summarize_endpoint(endpoint: Endpoint) -> Document:
    return {
        "EndpointName": endpoint.name,
        "EndpointArn": endpoint.arn,
        "EndpointStatus": aws_name(endpoint.state),
        "CreationTime": aws_time(endpoint.created_at),
        "LastModifiedTime": aws_time(endpoint.modified_at),
    }


def describe_endpoint(endpoint: Endpoint, replicas: Sequence[Replica]) -> Document:
    """Return the answer to DescribeEndpoint."""
    shown = endpoint.shown  # The live deployment, or else the one that is starting or has failed.
    described = {**summarize_endpoint(endpoint), "EndpointConfigName": shown.config_name}
    for name in _ECHOED_BY_ENDPOINT:
        if name in shown.config_request:
            described[name] = shown.config_request[name]
    if capture := shown.capture:
        described["DataCaptureConfig"] = {
            "EnableCapture": True,
            "CaptureStatus": "Started",
            "CurrentSamplingPercentage": capture.percent,
            "DestinationS3Uri": str(capture.destination),
            "KmsKeyId": shown.config_request.get("DataCaptureConfig", {}).get("KmsKeyId", ""),
        }
    if live := endpoint.live:
        # A pending deployment has the live one's generation if it changes only weights and counts.
        # The new weights and counts then show as the "Desired" ones of the live variants.
        desired = live
        if endpoint.pending and endpoint.pending.generation == live.generation:
            desired = endpoint.pending
        described["ProductionVariants"] = [
            _describe_variant(live, variant, replicas, desired=desired.variant(variant.name) or variant)
            for variant in live.variants
        ]
    if pending := endpoint.pending:
        described["PendingDeploymentSummary"] = {
            "EndpointConfigName": pending.config_name,
            "ProductionVariants": [
                _describe_variant(pending, each, replicas, desired=each) for each in pending.variants
            ],
            "StartTime": aws_time(pending.started_at),
        }
    if endpoint.failure_reason:
        described["FailureReason"] = endpoint.failure_reason[:MAX_FAILURE_REASON_LENGTH]
    if endpoint.deployment_config:
        described["LastDeploymentConfig"] = endpoint.deployment_config
    return described


def crash_loop_message(own: Sequence[Replica], count: int) -> str | None:
    """Return a message if a variant has too few ready replicas because they keep failing, and otherwise None.

    `own` are the variant's replicas, with those that have ended. It needs `count` ready ones, and at least one.
    """
    pause = backoff(own)  # The wait before the next replica starts, with the crashes that caused it.
    if pause is None or _ready_count(own) >= max(count, 1):
        return None
    if pause.crashes == 1:
        return f"A replica has failed. {pause.last.failure}"
    return f"{pause.crashes} replicas in a row have failed. {pause.last.failure}"


def _ready_count(own: Sequence[Replica]) -> int:
    return sum(1 for replica in own if replica.is_active and replica.ready_at is not None)


def _describe_variant(
    deployment: Deployment, variant: Variant, replicas: Sequence[Replica], *, desired: Variant
) -> Document:
    """Return one item of ProductionVariants. `desired` is the variant as it will be after any update."""
    own = replicas_of(deployment, variant, replicas)
    containers = deployment.models[variant.model_name].containers
    described: Document = {
        "VariantName": variant.name,
        "DeployedImages": [
            {"SpecifiedImage": each.image, "ResolvedImage": each.image} for each in containers
        ],
        "CurrentWeight": variant.weight,
        "DesiredWeight": desired.weight,
    }
    if variant.serverless:
        described["CurrentInstanceCount"] = 0  # As on AWS, whether or not a replica runs.
        described["CurrentServerlessConfig"] = _serverless(variant)
        if desired.serverless != variant.serverless:
            described["DesiredServerlessConfig"] = _serverless(desired)
    else:
        described["CurrentInstanceCount"] = _ready_count(own)
        described["DesiredInstanceCount"] = desired.count
    if message := crash_loop_message(own, variant.count):
        described["VariantStatus"] = [
            {"Status": "Updating", "StatusMessage": message[:MAX_FAILURE_REASON_LENGTH]}
        ]
    return described


def _serverless(variant: Variant) -> Document:
    serverless = variant.serverless
    assert serverless is not None
    described = {"MemorySizeInMB": serverless.memory_mb, "MaxConcurrency": serverless.max_concurrency}
    if serverless.provisioned_concurrency:
        described["ProvisionedConcurrency"] = serverless.provisioned_concurrency
    return described
