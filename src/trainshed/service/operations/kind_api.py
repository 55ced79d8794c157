"""Create, Describe, List and Delete, written once. A subclass adds what is special to one kind.

A kind is a type of job or resource, such as training jobs or models. `table.py` collects each kind's `operations()`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from trainshed.model.errors import AlreadyExists, NotFound, WrongState
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest, SageMakerError
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.results.ownership import require_control
from trainshed.store.records.listing import Position, Query, SortBy, list_page
from trainshed.store.store import Store

_SORT_BY = {"Name": SortBy.NAME, "CreationTime": SortBy.CREATION, "Status": SortBy.STATUS}


@dataclass
class KindApi(ABC):
    """The operations of one kind of job or resource. Its fields are the parts of the service that they use."""

    kind: ClassVar[Kind]
    word: ClassVar[str]  # AWS's word for the kind, such as TrainingJob in DescribeTrainingJob.
    # For an unknown name of some kinds, AWS sends a ValidationException whose message starts with these words. None
    # means that it sends ResourceNotFound. The SDKs branch on the error, and botocore's model does not tell which.
    not_found_words: ClassVar[str | None] = None

    store: Store

    @abstractmethod
    async def create(self, call: OperationCall) -> Ref:
        """Read the Create request, and record what it asks for. Raises AlreadyExists."""

    @abstractmethod
    def describe(self, name: str) -> Document:
        """Return the answer to Describe. Raises NotFound."""

    @abstractmethod
    def summarize(self, name: str) -> Document:
        """Return one item of the answer to List."""

    @abstractmethod
    async def delete(self, name: str) -> None:
        """Delete the job or resource. Raises WrongState while it is in use."""

    def name_taken_error(self, error: AlreadyExists) -> SageMakerError:
        """Return AWS's error for a Create request whose name is in use."""
        return SageMakerError("ResourceInUse", str(error))

    def paging(self, request: Document) -> Paging:
        """Return the order and the page that a List request asks for."""
        return Paging(request)

    def list_query(self, request: Document, paging: Paging) -> Query | None:
        """Return what a List request searches for, or None if nothing can match it."""
        return Query(
            kind=self.kind,
            name_contains=request.get("NameContains"),
            status=stored_status(request.get("StatusEquals")),
            created_after=request.get("CreationTimeAfter"),
            created_before=request.get("CreationTimeBefore"),
            modified_after=request.get("LastModifiedTimeAfter"),
            modified_before=request.get("LastModifiedTimeBefore"),
            sort_by=_SORT_BY[paging.sort_by],
            descending=paging.descending,
        )

    def requested_name(self, request: Document) -> str:
        """Return the name that a Describe or a Delete request gives."""
        return str(request[self.name_field])

    @property
    def name_field(self) -> str:
        return f"{self.word}Name"

    @property
    def list_field(self) -> str:
        """The member of the answer to List that holds the items."""
        return f"{self.word}Summaries"

    def operations(self) -> dict[str, Operation]:
        """Return this kind's rows of the table of operations."""
        return {
            f"Create{self.word}": Operation(self._handle_create, Access.WRITE),
            f"Describe{self.word}": Operation(self._handle_describe, Access.ANY_KEY),
            f"List{self.word}s": Operation(self._handle_list, Access.READ),
            f"Delete{self.word}": Operation(self._handle_delete, Access.WRITE),
        }

    @contextmanager
    def reporting_not_found(self) -> Iterator[None]:
        """Turn a NotFound in the block into this kind's error for it."""
        try:
            yield
        except NotFound as error:
            if self.not_found_words is None:
                raise SageMakerError("ResourceNotFound", str(error)) from None
            raise SageMakerError("ValidationException", f"{self.not_found_words} {error}") from None

    async def _handle_create(self, call: OperationCall) -> Document:
        try:
            ref = await self.create(call)
        except AlreadyExists as error:
            raise self.name_taken_error(error) from None
        except NotFound as error:  # The request refers to another resource, which does not exist.
            raise InvalidRequest(f"Requested resource not found. {error}") from None
        return {f"{self.word}Arn": ref.arn(call.region)}

    async def _handle_describe(self, call: OperationCall) -> Document:
        with self.reporting_not_found():
            return self.describe(self.requested_name(call.parse()))

    async def _handle_list(self, call: OperationCall) -> Document:
        request = call.parse()
        paging = self.paging(request)
        query = self.list_query(request, paging)
        if query is None:
            return {self.list_field: []}
        page = list_page(self.store.database, query, paging.last_key(Position), paging.size)
        summaries = [self.summarize(ref.name) for ref in page.refs]
        return {self.list_field: summaries, **paging.continuation(page.resume_after)}

    async def _handle_delete(self, call: OperationCall) -> Document:
        ref = Ref(self.kind, self.requested_name(call.parse()))
        with self.reporting_not_found():
            require_control(call.key, ref.name, self.store.catalog.submitter(ref), "delete")
            try:
                await self.delete(ref.name)
            except WrongState as error:
                raise SageMakerError("ResourceInUse", str(error)) from None
        return {}


def stored_status(aws_status: str | None) -> str | None:
    """Return a status as records spell it: `InProgress` gives `in_progress`."""
    if aws_status is None:
        return None
    return re.sub(r"(?<=.)([A-Z])", r"_\1", aws_status).lower()
