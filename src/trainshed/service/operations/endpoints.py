"""The operations of endpoint configs and endpoints."""

from dataclasses import dataclass

from trainshed.model.errors import AlreadyExists
from trainshed.model.inference.endpoints.records import EndpointConfig
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.endpoints.create import EXTENSIONS, parse_endpoint_config
from trainshed.protocol.sagemaker.endpoints.describe import (
    describe_config,
    describe_endpoint,
    summarize_config,
    summarize_endpoint,
)
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.endpoints.actions import Endpoints
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.results.ownership import ObjectGuard
from trainshed.store.keys import Key
from trainshed.store.records.catalog import Creation
from trainshed.store.store import Store


@dataclass
class _HostingApi(KindApi):
    """What the operations of endpoints and of their configs share, such as AWS's wording for a taken name."""

    endpoints: Endpoints

    @property
    def list_field(self) -> str:
        return f"{self.word}s"

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        return SageMakerError(
            "ValidationException", f"Cannot create already existing {self.kind.noun}. {error}"
        )


class EndpointConfigApi(_HostingApi):
    """Creates, describes, lists and deletes endpoint configs."""

    kind = Kind.ENDPOINT_CONFIG
    word = "EndpointConfig"
    not_found_words = "Could not find endpoint configuration."

    async def create(self, call: OperationCall) -> Ref:
        checked = SAGEMAKER.parse(call.operation, call.body, EXTENSIONS)
        config = parse_endpoint_config(checked, region=call.region, submitter=call.key.submitter)
        is_retry = self.store.catalog.was_created_with(config.ref, call.token)
        if not is_retry:
            self.store.catalog.require_free_name(config.ref)
            self.endpoints.models_of(config)  # To refuse a model that does not exist.
            _require_destinations(self.store, call.key, config)
            tags = read_tags(checked.request)
            self.endpoints.configs.add(config, Creation(checked.request, tags, call.token))
        await self.store.database.durable()
        return config.ref

    def describe(self, name: str) -> Document:
        config = self.endpoints.configs.get(name)
        return describe_config(config, self.store.catalog.request(config.ref))

    def summarize(self, name: str) -> Document:
        return summarize_config(self.endpoints.configs.get(name))

    async def delete(self, name: str) -> None:
        await self.endpoints.configs.delete(name)


class EndpointApi(_HostingApi):
    """Creates, describes, lists, updates and deletes endpoints."""

    kind = Kind.ENDPOINT
    word = "Endpoint"
    not_found_words = "Could not find endpoint."

    async def create(self, call: OperationCall) -> Ref:
        return await self.endpoints.create(call.parse(), call.key, call.region, call.token)

    def describe(self, name: str) -> Document:
        return describe_endpoint(self.endpoints.get(name), self.endpoints.replicas(name))

    def summarize(self, name: str) -> Document:
        return summarize_endpoint(self.endpoints.get(name))

    async def delete(self, name: str) -> None:
        await self.endpoints.delete(name)

    def operations(self) -> dict[str, Operation]:
        return {
            **super().operations(),
            "UpdateEndpoint": Operation(self._handle_update, Access.WRITE),
            "UpdateEndpointWeightsAndCapacities": Operation(self._handle_rescale, Access.WRITE),
        }

    async def _handle_update(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            ref = await self.endpoints.deploy(call.parse(), call.key, call.token)
        return {"EndpointArn": ref.arn(call.region)}

    async def _handle_rescale(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            ref = await self.endpoints.rescale(call.parse(), call.key, call.token)
        return {"EndpointArn": ref.arn(call.region)}


def _require_destinations(store: Store, caller: Key, config: EndpointConfig) -> None:
    """Raise unless the caller may write where the config sends captured data and asynchronous results."""
    destinations = [config.capture.destination] if config.capture else []
    if settings := config.asynchronous:
        destinations += [folder for folder in (settings.output, settings.failures) if folder]
    for folder in destinations:
        if not store.objects.has_bucket(folder.bucket):
            raise InvalidRequest(
                f"The bucket of {folder} does not exist.", f"Run `aws s3 mb s3://{folder.bucket}`."
            )
        if link := store.objects.links.get(folder.bucket):
            link.require_writable()
        prefix = folder.child("").key  # It ends in a slash, unless the folder is the whole bucket.
        ObjectGuard(store.results, caller).require_change(folder.bucket, prefix)
