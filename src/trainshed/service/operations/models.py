"""The operations of SageMaker's models, each of which names the images and the data that serve predictions."""

import time

from msgspec.structs import replace

from trainshed.model.errors import AlreadyExists
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import SageMakerError
from trainshed.protocol.sagemaker.model.create import parse_model_request
from trainshed.protocol.sagemaker.model.describe import describe_model, summarize_model
from trainshed.protocol.validation.shapes import Document
from trainshed.service.core import Service
from trainshed.service.jobs.input_check import require_archives
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.store.records.catalog import Creation


class ModelApi(KindApi):
    """Creates, describes, lists and deletes models."""

    kind = Kind.MODEL
    word = "Model"
    not_found_words = "Could not find model."

    @property
    def list_field(self) -> str:
        return "Models"

    async def create(self, call: OperationCall) -> Ref:
        """Store a model, with its origin: the jobs, code and data that made its files.

        A client's retry of the same request, known by its idempotency token, gets the model that is there.
        Another request for a name that is taken is refused.
        """
        store = call.service.store
        model, request, tags = parse_model_request(
            call.body,
            options_header=call.options_header,
            region=call.region,
            submitter=call.key.submitter,
            now=time.time(),
            find_package=call.service.registry.package,
        )
        model = replace(model, origin=await call.service.registry.origins.of_model(model))
        if not store.catalog.was_created_with(model.ref, call.token):
            if store.catalog.exists(model.ref):
                # The SDKs look for these words, and then go on with the model that is there.
                raise AlreadyExists(f'Cannot create already existing model "{model.arn}".')
            require_archives(model, store.objects)
            call.service.models.add(model, Creation(request, tags, call.token))
        await store.database.durable()
        return model.ref

    def describe(self, service: Service, name: str) -> Document:
        model = service.models.get(name)
        return describe_model(model, service.store.catalog.request(model.ref))

    def summarize(self, service: Service, name: str) -> Document:
        return summarize_model(service.models.get(name))

    async def delete(self, service: Service, name: str) -> None:
        await service.models.delete(name)

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        """Return the refusal that `create` has worded, under the error code that AWS gives it."""
        return SageMakerError("ValidationException", str(error))
