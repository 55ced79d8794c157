"""What the handler of an operation is given, and a row of the table of operations."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.store.keys import Key


class OperationCall(NamedTuple):
    """One call of one operation, by a key that has the right to make it."""

    operation: str
    body: bytes
    key: Key
    region: str
    # A client's retries of one request share this id. It tells a retried Create from one whose name is taken.
    token: str | None = None
    options_header: str | None = None  # X-Trainshed-Options, which holds what AWS's API has no field for.
    job_id: str | None = None  # The id for the job that the call creates, if a pipeline's step has chosen it.

    def parse(self) -> Document:
        """Return the request, checked against SageMaker's service model. Raises InvalidRequest."""
        return SAGEMAKER.parse(self.operation, self.body).request


class Operation(NamedTuple):
    """A row of the table of operations: the handler, and which keys may call it."""

    handler: Callable[[OperationCall], Awaitable[Document]]
    access: Access
    # A running job's key may not list resources. For an operation that lists, this tells whether a request only
    # looks up one resource that it names, which such a key may do.
    is_lookup: Callable[[Document], bool] | None = None
