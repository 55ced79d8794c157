"""The operations of processing jobs."""

from trainshed.model.jobs.job import Job
from trainshed.model.resources import Kind
from trainshed.protocol.sagemaker.processing import create, describe, rerun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.operations.jobs.job_api import JobApi


class ProcessingApi(JobApi):
    """Creates, describes, lists, stops and deletes processing jobs."""

    kind = Kind.PROCESSING
    word = "ProcessingJob"
    parse = staticmethod(create.parse_create_request)
    repeated_request = staticmethod(rerun.repeated_request)

    def describe_job(self, job: Job) -> Document:
        return describe.describe_job(job, self.store.catalog.request(job.spec.ref))

    def summarize_job(self, job: Job) -> Document:
        return describe.summarize_job(job)
