"""The five operations that experiments, trials, trial components and artifacts each have, written once.

`Tracked` is the base class of the four kinds' records, and each kind has a subclass of `TrackedApi`. Other resources
use `KindApi`. Unlike there, names are not case-sensitive, every kind can be updated, and List uses the index that is
kept for SageMaker's Search operation.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from trainshed.model.errors import NotFound
from trainshed.model.experiments.records import Tracked
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.common.tags import read_tags
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.experiments.tracking import Experiments, new_fields
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.experiments.finding import Searchable
from trainshed.service.results.ownership import require_control
from trainshed.store.search.matching import SortKey
from trainshed.store.store import Store

TrackedT = TypeVar("TrackedT", bound=Tracked)
Handler = Callable[[OperationCall], Awaitable[Document]]


@dataclass
class TrackedApi(ABC, Generic[TrackedT]):
    """Create, Describe, List, Update and Delete for one kind."""

    word: ClassVar[str]  # The kind in the API's names, as "Trial" is in DescribeTrial and TrialArn.
    update_access: ClassVar[Access] = Access.WRITE  # Which keys may call Update.

    store: Store
    experiments: Experiments

    @property
    @abstractmethod
    def searchable(self) -> Searchable:
        """This kind as the search index sees it, with the methods to describe a record and to find records."""

    @abstractmethod
    def new_record(self, call: OperationCall, request: Document) -> TrackedT:
        """Return the record that a Create request asks for."""

    @abstractmethod
    def changes(self, record: TrackedT, request: Document) -> dict[str, Any]:
        """Return the fields of the record that an Update request changes, with their new values."""

    def describe(self, record: TrackedT) -> Document:
        return self.searchable.describe(record.ref.name)

    def list_filters(self, request: Document) -> list[Document]:
        """Return the filters of a SearchExpression for what a List request asks, apart from its times."""
        return []

    def delete(self, record: TrackedT) -> None:
        """Delete the record. Raises InvalidRequest while it is in use."""
        self.store.catalog.delete(record.ref)

    def named(self, request: Document) -> TrackedT:
        """Return the record that a request names. Raises NotFound."""
        return self.get(request[f"{self.word}Name"])

    def get(self, name_or_arn: str) -> TrackedT:
        """Return a record. Raises NotFound."""
        record: TrackedT = self.experiments.by_kind[self.searchable.kind].get(stored_name(name_or_arn))
        return record

    def common_fields(self, call: OperationCall, request: Document, name: str) -> dict[str, Any]:
        """Return the fields of a new record that all kinds read from their Create requests alike."""
        fields = new_fields(name, call.key.submitter, call.region)
        fields["display_name"] = request.get("DisplayName", name)
        fields["metadata"] = request.get("MetadataProperties", {})
        return fields

    def operations(self) -> dict[str, Operation]:
        """Return this kind's rows of the table of operations."""
        return {
            f"Create{self.word}": operation(self.handle_create, Access.TRACK),
            f"Describe{self.word}": operation(self._handle_describe, Access.ANY_KEY),
            f"List{self.word}s": operation(self._handle_list, Access.READ),
            f"Update{self.word}": operation(self._handle_update, self.update_access),
            f"Delete{self.word}": operation(self._handle_delete, Access.WRITE),
        }

    async def handle_create(self, call: OperationCall) -> Document:
        """Store a new record. A client's retry has the token of its first try, and gets the same answer."""
        request = call.parse()
        record = self.new_record(call, request)
        is_retry = self.store.catalog.was_created_with(record.ref, call.token)
        if not is_retry:
            if self.store.catalog.exists(record.ref):
                # The SDKs look for "already exists", and then go on with the one that is there.
                raise InvalidRequest(f"The {record.kind.noun} {record.arn} already exists.")
            self.experiments.add(record, read_tags(request), call.token)
        # This keeps the index nearly up to date, so that no search finds thousands of documents to write first.
        await self.searchable.refresh()
        return await self.acknowledge(call, record)

    async def acknowledge(self, call: OperationCall, record: TrackedT) -> Document:
        """Return the answer to a change, once that is on the disk."""
        await self.store.database.durable()
        return {f"{self.word}Arn": record.arn}

    async def _handle_describe(self, call: OperationCall) -> Document:
        return self.describe(self.named(call.parse()))

    async def _handle_list(self, call: OperationCall) -> Document:
        request = call.parse()
        paging = Paging(request)
        filters = self.list_filters(request)
        for member, operator in (("CreatedAfter", "GreaterThan"), ("CreatedBefore", "LessThan")):
            if member in request:
                epoch_s = max(request[member], 0)  # No record is older than 1970.
                moment = datetime.fromtimestamp(epoch_s, timezone.utc)
                filters.append({"Name": "CreationTime", "Operator": operator, "Value": moment.isoformat()})
        names, after = await self.searchable.find(
            {"Filters": filters},
            sort_by=f"{self.word}Name" if paging.sort_by == "Name" else "CreationTime",
            descending=paging.descending,
            after=paging.last_key(SortKey),
            limit=paging.size,
        )
        summaries = [self._summarize(self.searchable.describe(name)) for name in names]
        return {f"{self.word}Summaries": summaries, **paging.continuation(after)}

    async def _handle_update(self, call: OperationCall) -> Document:
        request = call.parse()
        record = self.named(request)
        require_control(call.key, record.name, record.submitter, "change")
        self.experiments.by_kind[record.kind].update(record.ref.name, **self.changes(record, request))
        return await self.acknowledge(call, record)

    async def _handle_delete(self, call: OperationCall) -> Document:
        record = self.named(call.parse())
        require_control(call.key, record.name, record.submitter, "delete")
        self.delete(record)
        return await self.acknowledge(call, record)

    def _summarize(self, document: Document) -> Document:
        """Return the part of a document that is an item of the answer to List."""
        if "Source" in document:  # Most summaries have it under a longer name, such as TrialSource.
            document[f"{self.word}Source"] = document["Source"]
        members = SAGEMAKER.shapes[f"{self.word}Summary"].members
        return {name: value for name, value in document.items() if name in members}


def stored_name(name_or_arn: str) -> str:
    """Return the name under which a record is kept, which is in lower case."""
    return name_or_arn.rpartition("/")[2].lower()


def operation(handler: Handler, access: Access) -> Operation:
    """Return a row of the table of operations, whose handler answers an unknown name with ResourceNotFound."""
    return Operation(partial(_reporting_not_found, handler), access)


async def _reporting_not_found(handler: Handler, call: OperationCall) -> Document:
    try:
        return await handler(call)
    except NotFound as error:
        raise SageMakerError("ResourceNotFound", str(error)) from None
