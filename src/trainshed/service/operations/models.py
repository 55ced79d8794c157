"""The operations of models."""

import time

from msgspec.structs import replace

from trainshed.model.data.locations import S3Location
from trainshed.model.data.nearby_prefixes import NAMES_SHOWN, nearby_objects_hint
from trainshed.model.errors import AlreadyExists, NotFound
from trainshed.model.inference.models import Model
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.model.create import parse_model_request
from trainshed.protocol.sagemaker.model.describe import describe_model, summarize_model
from trainshed.protocol.validation.shapes import Document
from trainshed.service.core import Service
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.store.objects.object_store import Objects
from trainshed.store.records.catalog import Creation


class ModelApi(KindApi):
    """Creates, describes, lists and deletes models."""

    kind = Kind.MODEL
    word = "Model"

    @property
    def list_field(self) -> str:
        return "Models"

    async def create(self, call: OperationCall) -> Ref:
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
        try:
            is_retry = store.catalog.is_retry(model.ref, call.token)
        except AlreadyExists:
            # The SDKs look for these words, and then go on with the model that is there.
            raise AlreadyExists(
                f'Cannot create already existing model "{model.ref.arn(call.region)}".'
            ) from None
        if not is_retry:
            _require_archives(model, store.objects)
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

    def not_found_error(self, error: NotFound) -> SageMakerError:
        return SageMakerError("ValidationException", f"Could not find model. {error}")

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        return SageMakerError("ValidationException", str(error))


def _require_archives(model: Model, objects: Objects) -> None:
    """Raise InvalidRequest if an archive of the model is missing from a bucket of our own store, as AWS does."""

    def first_objects(prefix: S3Location) -> list[str]:
        found = objects.scan(prefix.bucket, prefix.key, limit=NAMES_SHOWN)
        return [str(S3Location(each.bucket, each.key)) for each in found]

    for container in model.containers:
        if container.data is None or container.multi_model or not container.data.is_archive:
            continue
        source = container.data.location
        if not isinstance(source, S3Location):
            continue
        is_stored_here = objects.has_bucket(source.bucket) and not objects.links.get(source.bucket)
        if is_stored_here and objects.find(source.bucket, source.key) is None:
            raise InvalidRequest(
                f"Could not find model data at {source}.", nearby_objects_hint(source, first_objects)
            )
