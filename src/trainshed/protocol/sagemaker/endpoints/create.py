"""Reads the requests that create an endpoint config or change an endpoint's variants."""

import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from trainshed.model.data.locations import S3Location
from trainshed.model.inference.endpoints.records import (
    DEFAULT_CAPACITY_TIMEOUT_S,
    AsyncSettings,
    DataCapture,
    EndpointConfig,
    Serverless,
    Variant,
)
from trainshed.model.resources import Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import is_local_instance_type
from trainshed.protocol.sagemaker.common.paths import request_location
from trainshed.protocol.sagemaker.endpoints.unserved import config_notices, refuse_unserved_config
from trainshed.protocol.validation.shapes import Checked, Document, Extensions

MAX_REPLICAS_OF_A_VARIANT = 100
# Validation lets a variant have a local instance type, although botocore's model does not list one.
EXTENSIONS: Extensions = {"ProductionVariantInstanceType": is_local_instance_type}
_SERVERLESS_INSTANCE_TYPE = "ml.m5.large"  # A serverless variant names none, and has no GPU.
_DEFAULT_ASYNC_CONCURRENCY = 4


def parse_endpoint_config(checked: Checked, *, region: str, submitter: Submitter) -> EndpointConfig:
    """Return the config that a CreateEndpointConfig request asks for. Raises InvalidRequest."""
    request = checked.request
    refuse_unserved_config(request)
    variants = tuple(_variant(each) for each in request["ProductionVariants"])
    asynchronous = None
    if "AsyncInferenceConfig" in request:
        asynchronous = _async_settings(request["AsyncInferenceConfig"])
    _check_variants(variants, is_asynchronous=asynchronous is not None)
    now = time.time()
    return EndpointConfig(
        name=request["EndpointConfigName"],
        region=region,
        created_by=submitter,
        created_at=now,
        modified_at=now,
        variants=variants,
        asynchronous=asynchronous,
        capture=_data_capture(request),
        notices=tuple(config_notices(checked)),
    )


def with_weights_and_capacities(
    variants: Sequence[Variant], changes: Sequence[Document], *, is_asynchronous: bool
) -> tuple[Variant, ...]:
    """Return the variants with the DesiredWeightsAndCapacities of a request. Raises InvalidRequest."""
    by_name = {variant.name: variant for variant in variants}
    for change in changes:
        name = change["VariantName"]
        if name not in by_name:
            raise InvalidRequest(f"The endpoint has no variant {name}.", f"It has {', '.join(by_name)}.")
        by_name[name] = _changed(by_name[name], change)
    changed = tuple(by_name.values())
    _check_variants(changed, is_asynchronous=is_asynchronous)
    return changed


def with_retained_properties(
    variants: Sequence[Variant], current: Sequence[Variant], request: Document, *, is_asynchronous: bool
) -> tuple[Variant, ...]:
    """Return a new config's variants with the weights and counts that an UpdateEndpoint request keeps."""
    if not request.get("RetainAllVariantProperties"):
        return tuple(variants)
    excluded = {each["VariantPropertyType"] for each in request.get("ExcludeRetainedVariantProperties", [])}
    before = {variant.name: variant for variant in current}
    retained = []
    for variant in variants:
        if old := before.get(variant.name):
            if "DesiredWeight" not in excluded:
                variant = replace(variant, weight=old.weight)
            both_have_instances = not variant.serverless and not old.serverless
            if "DesiredInstanceCount" not in excluded and both_have_instances:
                variant = replace(variant, count=old.count)
        retained.append(variant)
    _check_variants(retained, is_asynchronous=is_asynchronous)
    return tuple(retained)


def s3_location(uri: str, field: str) -> S3Location:
    """Return the S3 location that a field names. Raises InvalidRequest."""
    location = request_location(uri, field, owner=False)
    assert isinstance(location, S3Location)  # Only the owner's requests can name a local path.
    return location


def _variant(listed: Document) -> Variant:
    """Return the variant that one item of ProductionVariants describes."""
    name = listed["VariantName"]
    variant = Variant(
        name=name,
        model_name=listed["ModelName"],
        instance_type=listed.get("InstanceType", _SERVERLESS_INSTANCE_TYPE),
        count=listed.get("InitialInstanceCount", 1),
        weight=float(listed.get("InitialVariantWeight", 1)),
        random_routing=listed.get("RoutingConfig", {}).get("RoutingStrategy") == "RANDOM",
        startup_timeout_s=listed.get("ContainerStartupHealthCheckTimeoutInSeconds"),
        capacity_timeout_s=listed.get("VariantInstanceProvisionTimeoutInSeconds", DEFAULT_CAPACITY_TIMEOUT_S),
    )
    if settings := listed.get("ServerlessConfig"):
        if "InstanceType" in listed:
            raise InvalidRequest(f"The variant {name} has both an InstanceType and a ServerlessConfig.")
        serverless = Serverless(
            memory_mb=settings["MemorySizeInMB"],
            max_concurrency=settings["MaxConcurrency"],
            provisioned_concurrency=settings.get("ProvisionedConcurrency", 0),
        )
        return _as_serverless(variant, serverless)
    if "InstanceType" not in listed:
        raise InvalidRequest(f"The variant {name} needs an InstanceType or a ServerlessConfig.")
    return variant


def _as_serverless(variant: Variant, serverless: Serverless) -> Variant:
    """Return the variant with one replica that sleeps when idle, unless it has provisioned concurrency."""
    if serverless.provisioned_concurrency > serverless.max_concurrency:
        raise InvalidRequest(
            f"The variant {variant.name} has a ProvisionedConcurrency over its MaxConcurrency."
        )
    return replace(variant, serverless=serverless, count=1 if serverless.provisioned_concurrency else 0)


def _changed(variant: Variant, change: Document) -> Variant:
    """Return the variant with one item of DesiredWeightsAndCapacities applied."""
    variant = replace(variant, weight=float(change.get("DesiredWeight", variant.weight)))
    if variant.serverless is None:
        if "ServerlessUpdateConfig" in change:
            raise InvalidRequest(
                f"The variant {variant.name} is not serverless.", "Give a DesiredInstanceCount."
            )
        return replace(variant, count=change.get("DesiredInstanceCount", variant.count))
    if "DesiredInstanceCount" in change:
        raise InvalidRequest(f"The variant {variant.name} is serverless.", "Give a ServerlessUpdateConfig.")
    settings = change.get("ServerlessUpdateConfig", {})
    before = variant.serverless
    serverless = replace(
        before,
        max_concurrency=settings.get("MaxConcurrency", before.max_concurrency),
        provisioned_concurrency=settings.get("ProvisionedConcurrency", before.provisioned_concurrency),
    )
    return _as_serverless(variant, serverless)


def _async_settings(settings: Document) -> AsyncSettings:
    paths = {
        field: s3_location(uri, f"AsyncInferenceConfig.OutputConfig.{field}")
        for field, uri in settings["OutputConfig"].items()
        if field in ("S3OutputPath", "S3FailurePath")
    }
    client = settings.get("ClientConfig", {})
    return AsyncSettings(
        output=paths.get("S3OutputPath"),
        failures=paths.get("S3FailurePath"),
        concurrency=client.get("MaxConcurrentInvocationsPerInstance", _DEFAULT_ASYNC_CONCURRENCY),
    )


def _data_capture(request: Document) -> DataCapture | None:
    settings = request.get("DataCaptureConfig")
    if settings is None or not settings.get("EnableCapture", True):
        return None
    if "AsyncInferenceConfig" in request:
        raise InvalidRequest(
            "An asynchronous endpoint cannot capture data.", "Its payloads are in S3 already."
        )
    # A mode is Input, Output or InputAndOutput. One side is left out only if the other alone is asked for.
    modes = {option["CaptureMode"] for option in settings["CaptureOptions"]}
    types = settings.get("CaptureContentTypeHeader", {})
    return DataCapture(
        destination=s3_location(settings["DestinationS3Uri"], "DataCaptureConfig.DestinationS3Uri"),
        percent=settings["InitialSamplingPercentage"],
        inputs=modes != {"Output"},
        outputs=modes != {"Input"},
        csv_types=tuple(types.get("CsvContentTypes", ())),
        json_types=tuple(types.get("JsonContentTypes", ())),
    )


def _check_variants(variants: Sequence[Variant], *, is_asynchronous: bool) -> None:
    if len({variant.name for variant in variants}) < len(variants):
        raise InvalidRequest("Two variants have the same name.")
    if not 0 < sum(variant.weight for variant in variants) < math.inf:
        raise InvalidRequest("The weights of the variants must add up to a finite number over 0.")
    for variant in variants:
        if variant.serverless and is_asynchronous:
            raise InvalidRequest("An endpoint cannot be both serverless and asynchronous.")
        if variant.count == 0 and not variant.serverless and not is_asynchronous:
            raise InvalidRequest(
                f"The variant {variant.name} needs at least one instance.",
                "Only a serverless or an asynchronous endpoint can run none while it is idle.",
            )
        if variant.count > MAX_REPLICAS_OF_A_VARIANT:
            raise InvalidRequest(f"A variant can have {MAX_REPLICAS_OF_A_VARIANT} instances here.")
