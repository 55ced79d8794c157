"""The operations of SageMaker's models, each of which names the images and the data that serve predictions."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from trainshed.model.errors import AlreadyExists
from trainshed.model.inference.models import Model
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import SageMakerError
from trainshed.protocol.sagemaker.model.create import parse_model_request
from trainshed.protocol.sagemaker.model.describe import describe_model, summarize_model
from trainshed.protocol.validation.shapes import Document
from trainshed.service.controllers.resources import Resources
from trainshed.service.jobs.input_check import require_archives
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.registry.actions import Registry
from trainshed.store.records.catalog import Creation


@dataclass
class ModelApi(KindApi):
    """Creates, describes, lists and deletes models."""

    kind = Kind.MODEL
    word = "Model"
    not_found_words = "Could not find model."

    models: Resources[Model]
    registry: Registry

    @property
    def list_field(self) -> str:
        return "Models"

    async def create(self, call: OperationCall) -> Ref:
        """Store a model, with its origin: the jobs, code and data that made its files.

        A client's retry of the same request, known by its idempotency token, gets the model that is there.
        Another request for a name that is taken is refused.
        """
        model, request, tags = parse_model_request(
            call.body,
            options_header=call.options_header,
            region=call.region,
            submitter=call.key.submitter,
            now=time.time(),
            find_package=self.registry.package,
        )
        model = replace(model, origin=await self.registry.origins.of_model(model))
        is_retry = self.store.catalog.was_created_with(model.ref, call.token)
        if not is_retry:
            if self.store.catalog.exists(model.ref):
                # The SDKs look for these words, and then go on with the model that is there.
                raise AlreadyExists(f'Cannot create already existing model "{model.arn}".')
            require_archives(model, self.store.objects)
            self.models.add(model, Creation(request, tags, call.token))
        await self.store.database.durable()
        return model.ref

    def describe(self, name: str) -> Document:
        model = self.models.get(name)
        return describe_model(model, self.store.catalog.request(model.ref))

    def summarize(self, name: str) -> Document:
        return summarize_model(self.models.get(name))

    async def delete(self, name: str) -> None:
        await self.models.delete(name)

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        """Return the refusal that `create` has worded, under the error code that AWS gives it."""
        return SageMakerError("ValidationException", str(error))
