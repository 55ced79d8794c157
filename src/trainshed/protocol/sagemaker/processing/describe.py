"""A job's record as DescribeProcessingJob and ListProcessingJobs give it."""

from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.protocol.sagemaker.common.instances import selected_fields
from trainshed.protocol.sagemaker.common.job_list_item import job_list_item
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.common.tags import without_tags
from trainshed.protocol.validation.shapes import Document

_MAX_EXIT_MESSAGE_LENGTH = 1024
_S3_INPUT_DEFAULTS = {
    "S3InputMode": "File",
    "S3DataDistributionType": "FullyReplicated",
    "S3CompressionType": "None",
}


def describe_job(job: Job, request: Document) -> Document:
    """Return the answer to DescribeProcessingJob. `request` is the Create request."""
    description = {**with_defaults(request, job.spec), **summarize_job(job)}
    if job.attempts:
        description["ProcessingStartTime"] = aws_time(job.attempts[0].started_at)
    return description


def summarize_job(job: Job) -> Document:
    """Return the job's item in the answer to ListProcessingJobs."""
    summary = job_list_item(job, "Processing")
    if job.exit_message:
        summary["ExitMessage"] = job.exit_message[:_MAX_EXIT_MESSAGE_LENGTH]
    return summary


def with_defaults(request: Document, spec: JobSpec) -> Document:
    """Return the Create request without its tags, and with defaults filled in, since clients read those fields."""
    filled = without_tags(request)
    filled["ProcessingInputs"] = [_input(each) for each in request.get("ProcessingInputs", ())]
    if config := request.get("ProcessingOutputConfig"):
        outputs = [{"AppManaged": False, **each} for each in config["Outputs"]]
        filled["ProcessingOutputConfig"] = {**config, "Outputs": outputs}
    filled["ProcessingResources"] = {
        "ClusterConfig": _cluster(request["ProcessingResources"]["ClusterConfig"], spec)
    }
    filled.setdefault("StoppingCondition", {"MaxRuntimeInSeconds": spec.max_runtime_s})
    return filled


def _input(sent: Document) -> Document:
    filled = {"AppManaged": False, **sent}
    if "S3Input" in sent:
        filled["S3Input"] = {**_S3_INPUT_DEFAULTS, **sent["S3Input"]}
    return filled


def _cluster(sent: Document, spec: JobSpec) -> Document:
    """Return the ClusterConfig with the instances that the job got, also if it only gave InstancePreferences."""
    (group,) = spec.instance_groups
    # InstanceCount is always given, since the SDKs expect as many log streams as it says.
    return {**sent, "InstanceCount": group.count, **selected_fields(sent, group)}
