"""A job's record as DescribeTransformJob and ListTransformJobs give it."""

from trainshed.model.jobs.job import Job
from trainshed.protocol.sagemaker.common.job_list_item import job_list_item
from trainshed.protocol.sagemaker.common.spelling import aws_time
from trainshed.protocol.sagemaker.common.tags import without_tags
from trainshed.protocol.validation.shapes import Document

# Clients read these members without looking whether they are there.
_DEFAULTS = {
    "TransformInput": {"CompressionType": "None", "SplitType": "None"},
    "TransformOutput": {"AssembleWith": "None", "KmsKeyId": ""},
    "DataProcessing": {"InputFilter": "$", "OutputFilter": "$", "JoinSource": "None"},
}


def describe_job(job: Job, request: Document) -> Document:
    """Return the answer to DescribeTransformJob. `request` is the Create request."""
    description = without_tags(request)
    for name, defaults in _DEFAULTS.items():
        description[name] = {**defaults, **request.get(name, {})}
    description |= summarize_job(job)
    del description["LastModifiedTime"]  # AWS has it in the list's items, but not in Describe.
    if job.attempts:
        description["TransformStartTime"] = aws_time(job.attempts[0].started_at)
    return description


def summarize_job(job: Job) -> Document:
    """Return the job's item in the answer to ListTransformJobs."""
    return job_list_item(job, "Transform")
