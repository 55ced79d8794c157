"""A CreateProcessingJob request becomes a validated JobSpec."""

from msgspec.structs import replace

from trainshed.model.jobs.spec import DEFAULT_MAX_RUNTIME_S, InstanceGroup, JobSpec
from trainshed.model.plans.processing import runs_python_script
from trainshed.model.resources import Kind, Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.fields import local_extensions, parse_body, unknown_notices
from trainshed.protocol.sagemaker.common.instances import chosen_instances, refuse_selected_fields
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.options import parse_options
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.processing.config_file import config_file_text
from trainshed.protocol.sagemaker.processing.data import parse_inputs, parse_outputs
from trainshed.protocol.sagemaker.processing.unserved import refuse_unserved, stored_field_notices
from trainshed.protocol.validation.shapes import Document

# The option warm forks a job from a process that has its imports loaded, so it needs a Python script.
_STARTS_COLD = "The option warm has no effect on a processing job unless its command is `python SCRIPT`."
_EXTENSIONS = local_extensions("ProcessingInstanceType")  # Allows local mode's types, and file:// URIs.


def parse_create_request(
    body: bytes, *, options_header: str | None, region: str, submitter: Submitter
) -> JobRequest:
    """Return the validated request, or raise InvalidRequest.

    Only the owner may name an interpreter or a path on this machine.
    """
    owner = submitter.is_owner
    checked = parse_body("CreateProcessingJob", body, _EXTENSIONS)
    request = checked.request
    refuse_unserved(request)
    options = parse_options(options_header, owner=owner)
    application = request["AppSpecification"]
    if not application["ImageUri"]:
        raise InvalidRequest("AppSpecification.ImageUri is empty.")
    cluster = request["ProcessingResources"]["ClusterConfig"]
    output_config = request.get("ProcessingOutputConfig", {})
    spec = JobSpec(
        kind=Kind.PROCESSING,
        name=request["ProcessingJobName"],
        region=region,
        submitted_by=submitter.name,
        key_id=submitter.key_id,
        role_arn=request["RoleArn"],
        image=application["ImageUri"],
        entrypoint=tuple(application.get("ContainerEntrypoint", ())),
        arguments=tuple(application.get("ContainerArguments", ())),
        variables=request.get("Environment", {}),
        channels=parse_inputs(request.get("ProcessingInputs", ()), owner=owner),
        instance_groups=(_instance_group(cluster),),
        volume_size_gb=cluster["VolumeSizeInGB"],
        outputs=parse_outputs(output_config.get("Outputs", ()), owner=owner),
        kms_key_id=output_config.get("KmsKeyId", ""),
        max_runtime_s=request.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", DEFAULT_MAX_RUNTIME_S),
        network_isolation=request.get("NetworkConfig", {}).get("EnableNetworkIsolation", False),
        options=options,
        notices=(*stored_field_notices(request, options), *unknown_notices(checked.unknown)),
    )
    if options.warm and not runs_python_script(spec):
        spec = replace(spec, notices=(_STARTS_COLD, *spec.notices))
    # As on AWS, the job can read its own request from a file.
    spec = replace(spec, config_file=config_file_text(request, spec))
    return JobRequest(spec, request, read_tags(request))


def _instance_group(cluster: Document) -> InstanceGroup:
    """Return the job's instances: those of InstanceType, or of the first of the InstancePreferences."""
    refuse_selected_fields(cluster, "ClusterConfig")
    has_exactly_one = ("InstanceType" in cluster) != ("InstancePreferences" in cluster)
    if not has_exactly_one:
        raise InvalidRequest("ClusterConfig needs exactly one of InstanceType and InstancePreferences.")
    return chosen_instances(cluster)
