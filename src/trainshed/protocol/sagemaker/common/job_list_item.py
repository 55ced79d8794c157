"""What the listings of processing jobs and of transform jobs have in common."""

from trainshed.model.jobs.failure_reason import MAX_FAILURE_REASON_LENGTH
from trainshed.model.jobs.job import Job
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.validation.shapes import Document


def job_list_item(job: Job, word: str) -> Document:
    """Return a job as ListProcessingJobs and ListTransformJobs give it. `word` opens its fields' names."""
    item: Document = {
        f"{word}JobName": job.name,
        f"{word}JobArn": job.spec.arn,
        f"{word}JobStatus": aws_name(job.status),
        "CreationTime": aws_time(job.created_at),
        "LastModifiedTime": aws_time(job.modified_at),
    }
    if job.ended_at is not None:
        item[f"{word}EndTime"] = aws_time(job.ended_at)
    if job.failure_reason:
        item["FailureReason"] = job.failure_reason[:MAX_FAILURE_REASON_LENGTH]
    return item
