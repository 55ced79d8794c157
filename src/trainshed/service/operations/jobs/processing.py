"""The operations of processing jobs."""

from trainshed.model.jobs.job import Job
from trainshed.model.resources import Kind, Submitter
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.processing import create, describe, rerun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.core import Service
from trainshed.service.operations.jobs.job_api import JobApi


class ProcessingApi(JobApi):
    """Creates, describes, lists, stops and deletes processing jobs."""

    kind = Kind.PROCESSING
    word = "ProcessingJob"

    def parse(
        self, body: bytes, *, options_header: str | None, region: str, submitter: Submitter
    ) -> JobRequest:
        return create.parse_create_request(
            body, options_header=options_header, region=region, submitter=submitter
        )

    def repeated_request(self, original: Document, changes: Changes) -> Document:
        return rerun.repeated_request(original, changes)

    def describe_job(self, service: Service, job: Job) -> Document:
        return describe.describe_job(job, service.store.catalog.request(job.spec.ref))

    def summarize_job(self, service: Service, job: Job) -> Document:
        return describe.summarize_job(job)
