"""The record of an asynchronous invocation that has been accepted and not yet answered."""

from trainshed.model.data.locations import S3Location
from trainshed.model.record import Record

LONGEST_TIMEOUT_S = 3600


class QueuedInvocation(Record, frozen=True, kw_only=True):
    """One InvokeEndpointAsync request. Its payload is `source`, or else `body`."""

    source: S3Location | None
    body: bytes = b""
    headers: dict[str, str]  # For the container.
    output: S3Location | None
    failure: S3Location | None
    timeout_s: int
    expires_at: float  # It fails if no replica has taken it by then.
