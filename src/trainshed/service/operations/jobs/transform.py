"""The operations of transform jobs."""

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Kind, Ref, Submitter
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.job_request import JobRequest
from trainshed.protocol.sagemaker.common.rerun import Changes
from trainshed.protocol.sagemaker.transform import create, describe, rerun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.core import Service
from trainshed.service.operations.call import Operation
from trainshed.service.operations.jobs.job_api import JobApi


class TransformApi(JobApi):
    """Creates, describes, lists and stops transform jobs."""

    kind = Kind.TRANSFORM
    word = "TransformJob"

    def parse(
        self, body: bytes, *, options_header: str | None, region: str, submitter: Submitter
    ) -> JobRequest:
        return create.parse_create_request(
            body, options_header=options_header, region=region, submitter=submitter
        )

    def resolve(self, service: Service, spec: JobSpec) -> JobSpec:
        """Return the spec with the model that it names filled in. Raises InvalidRequest if there is none."""
        assert spec.server is not None
        try:
            model = service.models.get(spec.server.model_name)
        except NotFound:
            arn = Ref(Kind.MODEL, spec.server.model_name).arn(spec.region)
            raise InvalidRequest(f'Could not find model "{arn}".') from None
        return create.with_model(spec, model)

    def repeated_request(self, original: Document, changes: Changes) -> Document:
        return rerun.repeated_request(original, changes)

    def describe_job(self, service: Service, job: Job) -> Document:
        return describe.describe_job(job, service.store.catalog.request(job.spec.ref))

    def summarize_job(self, service: Service, job: Job) -> Document:
        return describe.summarize_job(job)

    def operations(self) -> dict[str, Operation]:
        operations = super().operations()
        del operations["DeleteTransformJob"]  # AWS has none.
        return operations
