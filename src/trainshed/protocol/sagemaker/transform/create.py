"""A CreateTransformJob request becomes a validated JobSpec."""

from trainshed.model.errors import TrainshedError
from trainshed.model.inference.models import Model
from trainshed.model.inference.replicas import with_servers
from trainshed.model.inference.servers import Server
from trainshed.model.inference.transform.data_processing import DataProcessor
from trainshed.model.inference.transform.settings import (
    MAX_MB_IN_FLIGHT,
    WHOLE_RECORD,
    BatchSettings,
    DataProcessing,
    SplitType,
)
from trainshed.model.jobs.spec import Channel, InstanceGroup, JobOutput, JobSpec
from trainshed.model.resources import Kind, Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import (
    local_extensions,
    no_effect_notices,
    parse_body,
    unknown_notices,
    unserved,
)
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.paths import refuse_local_code, request_location
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.validation.shapes import Document

INPUT_NAME = "input"
_OUTPUT_NAME = "predictions"
_EXTENSIONS = local_extensions("TransformInstanceType")  # Allows local mode's types, and file:// URIs.
# The fields that have no effect here, though Describe shows them. Each has what happens instead, for a notice.
STORED_FIELDS = {
    "TransformOutput.KmsKeyId": "outputs are encrypted only where they go to a linked bucket on AWS",
    "TransformResources.VolumeKmsKeyId": "the job's disk is not encrypted",
    "TransformResources.TransformAmiVersion": "the job has this machine's drivers",
    "DataCaptureConfig": "no data is captured",
}


def parse_create_request(
    body: bytes, *, options_header: str | None, region: str, submitter: Submitter
) -> JobRequest:
    """Return the validated request, or raise InvalidRequest. `with_model` completes its spec.

    Only the service's owner may name a path on this machine.
    """
    owner = submitter.is_owner
    checked = parse_body("CreateTransformJob", body, _EXTENSIONS)
    request = checked.request
    if not owner:
        refuse_local_code(hyperparameters={}, environment=request.get("Environment", {}))
    resources = request["TransformResources"]
    target = request["TransformOutput"]
    output = request_location(target["S3OutputPath"], "S3OutputPath", owner=owner)
    spec = JobSpec(
        kind=Kind.TRANSFORM,
        name=request["TransformJobName"],
        region=region,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        role_arn="",  # `with_model` fills in the role, the image and the server's containers.
        image="",
        variables=request.get("Environment", {}),
        channels=(_channel(request["TransformInput"], owner),),
        instance_groups=(
            InstanceGroup(instance_type=resources["InstanceType"], count=resources["InstanceCount"]),
        ),
        # Each object's output is stored as soon as it is whole, and is in no folder of the job's.
        outputs=(JobOutput(name=_OUTPUT_NAME, local_path="", location=output, continuous=True),),
        kms_key_id=target.get("KmsKeyId", ""),
        server=Server(model_name=request["ModelName"], containers=()),
        batch=_batch_settings(request),
        max_runtime_s=None,
        options=parse_options(options_header, owner=owner),
        notices=(*no_effect_notices([request], STORED_FIELDS), *unknown_notices(checked.unknown)),
    )
    return JobRequest(spec, request, read_tags(request))


def with_model(spec: JobSpec, model: Model) -> JobSpec:
    """Return the spec with a copy of its model. Raises if a transform job cannot serve that model."""
    # With Direct invocation a request picks a container, and with MultiModel it picks a model in the container.
    if model.direct or any(container.multi_model for container in model.containers):
        raise InvalidRequest(
            f"The model {model.name} lets each request choose a model, which a transform job cannot do.",
            "Create a model of one container, or of several in series.",
        )
    return with_servers(spec, model)


def _channel(sent: Document, owner: bool) -> Channel:
    source = sent["DataSource"]["S3DataSource"]
    data_type = source["S3DataType"]
    if data_type not in ("S3Prefix", "ManifestFile"):
        raise unserved(
            f"the S3DataType {data_type} in a transform job", "Give an S3Prefix or a ManifestFile."
        )
    return Channel(
        name=INPUT_NAME,
        source=request_location(source["S3Uri"], "The input's S3Uri", owner=owner),
        content_type=sent.get("ContentType"),
        sharded=True,
        manifest="plain" if data_type == "ManifestFile" else None,
        gzip=sent.get("CompressionType") == "Gzip",
    )


def _batch_settings(request: Document) -> BatchSettings:
    source = request["TransformInput"]
    target = request["TransformOutput"]
    client = request.get("ModelClientConfig", {})
    processing = request.get("DataProcessing", {})
    strategy = request.get("BatchStrategy")
    defaults = BatchSettings()
    settings = BatchSettings(
        content_type=_header(source, "ContentType"),
        accept=_header(target, "Accept"),
        split=SplitType(source.get("SplitType", "None")),
        single_record=None if strategy is None else strategy == "SingleRecord",
        max_payload_mb=request.get("MaxPayloadInMB"),
        concurrency=request.get("MaxConcurrentTransforms") or None,
        assemble_lines=target.get("AssembleWith") == "Line",
        processing=DataProcessing(
            input_filter=processing.get("InputFilter") or WHOLE_RECORD,
            output_filter=processing.get("OutputFilter") or WHOLE_RECORD,
            joins=processing.get("JoinSource") == "Input",
        ),
        timeout_s=client.get("InvocationsTimeoutInSeconds", defaults.timeout_s),
        max_retries=client.get("InvocationsMaxRetries", defaults.max_retries),
    )
    if (settings.concurrency or 1) * (settings.max_payload_mb or 1) > MAX_MB_IN_FLIGHT:
        raise InvalidRequest(
            f"MaxConcurrentTransforms times MaxPayloadInMB must be at most {MAX_MB_IN_FLIGHT}.",
            "Lower one of them.",
        )
    if settings.processing.has_effect:
        try:
            DataProcessor(settings)  # Making one checks the filters.
        except TrainshedError as error:
            raise InvalidRequest(error.message, error.hint) from None
    return settings


def _header(document: Document, field: str) -> str | None:
    """Return a field that is sent to the model as an HTTP header, or None if it is absent or empty."""
    value: str = document.get(field, "")
    if not (value.isascii() and value.isprintable()):
        raise InvalidRequest(f"{field} cannot be an HTTP header: {value!r}.")
    return value or None
