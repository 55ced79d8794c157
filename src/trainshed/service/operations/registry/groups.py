"""SageMaker's operations on model package groups. A group holds the numbered versions of one model."""

import time
from dataclasses import dataclass

from trainshed.model.errors import AlreadyExists
from trainshed.model.inference.packages import ModelPackageGroup
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import SageMakerError
from trainshed.protocol.sagemaker.common.fields import unserved
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.sagemaker.registry.describe import describe_group, summarize_group
from trainshed.protocol.sagemaker.registry.requests import name_in
from trainshed.protocol.validation.shapes import Document
from trainshed.service.operations.call import OperationCall
from trainshed.service.operations.kind_api import KindApi
from trainshed.service.registry.actions import Registry
from trainshed.store.records.catalog import Creation
from trainshed.store.records.listing import Query


@dataclass
class RegistryApi(KindApi):
    """What the operations of groups and of packages share: ARNs as names, and the spelling of errors.

    `KindApi` serves the operations, and explains the class attributes that each subclass sets.
    """

    registry: Registry

    @property
    def list_field(self) -> str:
        return f"{self.word}SummaryList"

    def requested_name(self, request: Document) -> str:
        return name_in(request[self.name_field], self.kind)

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        # The SDKs look for "already exists", and Airflow for exactly this start.
        return SageMakerError("ValidationException", f"{self.kind.noun.title()} already exists: {error}")


class GroupApi(RegistryApi):
    """Creates, describes, lists and deletes groups."""

    kind = Kind.MODEL_PACKAGE_GROUP
    word = "ModelPackageGroup"
    not_found_words = "The ModelPackageGroup does not exist."

    async def create(self, call: OperationCall) -> Ref:
        request = call.parse()
        if request.get("ManagedConfiguration"):
            raise unserved("restricted storage (ManagedConfiguration)", "Any key may read a package's files.")
        now = time.time()
        group = ModelPackageGroup(
            name=request["ModelPackageGroupName"],
            region=call.region,
            description=request.get("ModelPackageGroupDescription", ""),
            created_by=call.key.submitter,
            created_at=now,
            modified_at=now,
        )
        # A client that sends its request again sends the same token, and gets the group that it has already made.
        is_repeated = self.store.catalog.was_created_with(group.ref, call.token)
        if not is_repeated:
            self.store.catalog.require_free_name(group.ref)
            tags = read_tags(request)
            self.registry.groups.add(group, Creation(request, tags, call.token))
        await self.store.database.durable()
        return group.ref

    def describe(self, name: str) -> Document:
        return describe_group(self.registry.groups.get(name))

    def summarize(self, name: str) -> Document:
        return summarize_group(self.registry.groups.get(name))

    def list_query(self, request: Document, paging: Paging) -> Query | None:
        if request.get("CrossAccountFilterOption") == "CrossAccount":
            return None  # The list is empty, since there are no other accounts.
        return super().list_query(request, paging)

    async def delete(self, name: str) -> None:
        await self.registry.delete_group(name)
