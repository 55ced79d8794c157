"""What our own commands show of a replica, which is one instance of an endpoint. AWS has no operations for it."""

from typing import NoReturn

from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.job import Job
from trainshed.model.resources import Kind, Submitter
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.common.spelling import aws_name, aws_time
from trainshed.protocol.validation.shapes import Document
from trainshed.service.operations.call import Operation
from trainshed.service.operations.jobs.job_api import JobApi

# An error's message and its hint.
_MADE_BY_ENDPOINTS = ("Only an endpoint starts a replica.", "Create or update the endpoint.")


class ReplicaApi(JobApi):
    """Describes replicas in the manner of the other jobs.

    A user cannot submit or rerun one, so the two methods that `JobApi` requires for that only raise.
    """

    kind = Kind.REPLICA
    word = "Replica"

    def parse(
        self, body: bytes, *, options_header: str | None, region: str, submitter: Submitter
    ) -> NoReturn:
        raise TrainshedError(*_MADE_BY_ENDPOINTS)

    def repeated_request(self, original: Document, changes: Changes) -> NoReturn:
        raise TrainshedError(*_MADE_BY_ENDPOINTS)

    def describe_job(self, job: Job) -> Document:
        return self.summarize_job(job)

    def summarize_job(self, job: Job) -> Document:
        assert job.spec.server is not None
        summary: Document = {
            "ReplicaName": job.name,
            "ReplicaStatus": aws_name(job.status),
            "ModelName": job.spec.server.model_name,
            "IsReady": bool(job.server_addresses),
            "CreationTime": aws_time(job.created_at),
        }
        if job.failure_reason:
            summary["FailureReason"] = job.failure_reason
        return summary

    def operations(self) -> dict[str, Operation]:
        return {}
