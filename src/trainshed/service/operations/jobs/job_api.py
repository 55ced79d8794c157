"""The operations that all kinds of job share."""

from abc import abstractmethod
from dataclasses import dataclass

from trainshed.model.account import OWNER_NAME
from trainshed.model.errors import AlreadyExists, WrongState
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Ref, Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.common.spelling import aws_name
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.jobs.actions import Jobs
from trainshed.service.jobs.input_check import require_inputs
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.store.records.catalog import Creation


@dataclass
class JobApi(KindApi):
    """The operations of one kind of job. A subclass reads its requests and describes its jobs."""

    not_found_words = "Could not find requested job."

    jobs: Jobs

    @abstractmethod
    def parse(
        self, body: bytes, *, options_header: str | None, region: str, submitter: Submitter
    ) -> JobRequest:
        """Return the validated Create request. Raises InvalidRequest."""

    def resolve(self, spec: JobSpec) -> JobSpec:
        """Return the spec, completed from the resources that it names, such as a model. Raises InvalidRequest."""
        return spec

    @abstractmethod
    def repeated_request(self, original: Document, changes: Changes) -> Document:
        """Return the Create request with which `trainshed rerun` repeats a job."""

    @abstractmethod
    def describe_job(self, job: Job) -> Document:
        """Return the answer to Describe."""

    @abstractmethod
    def summarize_job(self, job: Job) -> Document:
        """Return one item of the answer to List."""

    async def create(self, call: OperationCall) -> Ref:
        asked = self.parse(
            call.body, options_header=call.options_header, region=call.region, submitter=call.key.submitter
        )
        spec = self.resolve(asked.spec)
        # If the name is taken, this is a client's retry or a clash of names, and the inputs matter to neither.
        if not self.store.catalog.exists(spec.ref):
            require_inputs(spec, self.store.objects)
        try:
            creation = Creation(asked.request, asked.tags, call.token)
            await self.jobs.create(spec, creation, job_id=call.job_id)
        except AlreadyExists:
            noun = self.kind.noun
            raise AlreadyExists(
                f"{noun.capitalize()} names must be unique within an AWS account and region, and a {noun} with"
                f" this name already exists ({spec.arn})"
            ) from None
        return spec.ref

    def describe(self, name: str) -> Document:
        return self.describe_job(self.job(name))

    def summarize(self, name: str) -> Document:
        job = self.job(name)
        summary = self.summarize_job(job)
        if job.spec.submitted_by != OWNER_NAME:
            # AWS's clients skip a member that they do not know.
            summary["Trainshed"] = {"submitted_by": job.spec.submitted_by}
        return summary

    async def delete(self, name: str) -> None:
        await self.jobs.delete(self.job(name))

    def job(self, name: str) -> Job:
        """Return the job of this kind that has the name. Raises NotFound."""
        return self.jobs.get(Ref(self.kind, name))

    def operations(self) -> dict[str, Operation]:
        """Return the operations of every kind, and this kind's Stop, such as StopTrainingJob."""
        return {**super().operations(), f"Stop{self.word}": Operation(self._handle_stop, Access.WRITE)}

    async def _handle_stop(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            job = self.job(call.parse()[self.name_field])
        try:
            await self.jobs.stop(job, call.key)
        except WrongState:
            raise InvalidRequest(
                f"The request was rejected because the {self.kind.noun} is in status {aws_name(job.status)}."
            ) from None
        return {}
