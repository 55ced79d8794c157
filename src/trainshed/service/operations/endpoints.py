"""The operations of endpoint configs and endpoints."""

from trainshed.model.errors import AlreadyExists
from trainshed.model.inference.endpoints.records import EndpointConfig
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.common.tags import merge_tags
from trainshed.protocol.sagemaker.endpoints.create import EXTENSIONS, parse_endpoint_config
from trainshed.protocol.sagemaker.endpoints.describe import (
    describe_config,
    describe_endpoint,
    summarize_config,
    summarize_endpoint,
)
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.core import Service
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.results.ownership import ObjectGuard
from trainshed.store.records.catalog import Creation


class _HostingApi(KindApi):
    """Gives the errors of endpoints and their configs the words that the SDKs look for."""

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
        service = call.service
        if not service.store.catalog.was_created_with(config.ref, call.token):
            service.store.catalog.require_free_name(config.ref)
            service.endpoints.models_of(config)  # To refuse a model that does not exist.
            _require_destinations(call, config)
            tags = merge_tags({}, checked.request.get("Tags", []))
            service.endpoints.configs.add(config, Creation(checked.request, tags, call.token))
        await service.store.database.durable()
        return config.ref

    def describe(self, service: Service, name: str) -> Document:
        config = service.endpoints.configs.get(name)
        return describe_config(config, service.store.catalog.request(config.ref))

    def summarize(self, service: Service, name: str) -> Document:
        return summarize_config(service.endpoints.configs.get(name))

    async def delete(self, service: Service, name: str) -> None:
        await service.endpoints.configs.delete(name)


class EndpointApi(_HostingApi):
    """Creates, describes, lists, updates and deletes endpoints."""

    kind = Kind.ENDPOINT
    word = "Endpoint"
    not_found_words = "Could not find endpoint."

    async def create(self, call: OperationCall) -> Ref:
        return await call.service.endpoints.create(call.parse(), call.key, call.region, call.token)

    def describe(self, service: Service, name: str) -> Document:
        return describe_endpoint(service.endpoints.get(name), service.endpoints.replicas(name))

    def summarize(self, service: Service, name: str) -> Document:
        return summarize_endpoint(service.endpoints.get(name))

    async def delete(self, service: Service, name: str) -> None:
        await service.endpoints.delete(name)

    def operations(self) -> dict[str, Operation]:
        return {
            **super().operations(),
            "UpdateEndpoint": Operation(self._handle_update, Access.WRITE),
            "UpdateEndpointWeightsAndCapacities": Operation(self._handle_rescale, Access.WRITE),
        }

    async def _handle_update(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            ref = await call.service.endpoints.deploy(call.parse(), call.key, call.token)
        return {"EndpointArn": ref.arn(call.region)}

    async def _handle_rescale(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            ref = await call.service.endpoints.rescale(call.parse(), call.key, call.token)
        return {"EndpointArn": ref.arn(call.region)}


def _require_destinations(call: OperationCall, config: EndpointConfig) -> None:
    """Raise unless the caller may write wherever the config's endpoints would."""
    destinations = [config.capture.destination] if config.capture else []
    if settings := config.asynchronous:
        destinations += [folder for folder in (settings.output, settings.failures) if folder]
    store = call.service.store
    for folder in destinations:
        if not store.objects.has_bucket(folder.bucket):
            raise InvalidRequest(
                f"The bucket of {folder} does not exist.", f"Run `aws s3 mb s3://{folder.bucket}`."
            )
        if link := store.objects.links.get(folder.bucket):
            link.require_writable()
        ObjectGuard(store.results, call.key).require_change(folder.bucket, folder.child("").key)
