"""The operations of transform jobs."""

from dataclasses import dataclass

from trainshed.model.errors import NotFound
from trainshed.model.inference.models import Model
from trainshed.model.jobs.job import Job
from trainshed.model.jobs.spec import JobSpec
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.transform import create, describe, rerun
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.resources import Resources
from trainshed.service.operations.call import Operation
from trainshed.service.operations.jobs.job_api import JobApi


@dataclass
class TransformApi(JobApi):
    """Creates, describes, lists and stops transform jobs."""

    kind = Kind.TRANSFORM
    word = "TransformJob"
    # These two functions implement the abstract methods of the same names in JobApi.
    parse = staticmethod(create.parse_create_request)
    repeated_request = staticmethod(rerun.repeated_request)

    models: Resources[Model]

    def resolve(self, spec: JobSpec) -> JobSpec:
        """Return the spec with the model that it names filled in. Raises InvalidRequest if there is none."""
        assert spec.server is not None
        try:
            model = self.models.get(spec.server.model_name)
        except NotFound:
            arn = Ref(Kind.MODEL, spec.server.model_name).arn(spec.region)
            raise InvalidRequest(f'Could not find model "{arn}".') from None
        return create.with_model(spec, model)

    def describe_job(self, job: Job) -> Document:
        return describe.describe_job(job, self.store.catalog.request(job.spec.ref))

    def summarize_job(self, job: Job) -> Document:
        return describe.summarize_job(job)

    def operations(self) -> dict[str, Operation]:
        operations = super().operations()
        del operations["DeleteTransformJob"]  # AWS has none.
        return operations
