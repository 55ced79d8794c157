"""One authenticated request, and the route that it takes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import web
from msgspec import Struct

from trainshed.service.access import Access
from trainshed.store.keys import Key


class Call(Struct, frozen=True, kw_only=True):
    """A request whose signature and body have been checked."""

    request: web.Request
    body: bytes
    key: Key
    region: str  # The one that the client signed for.
    request_id: str = ""
    name: str = ""  # The NAME in the path of one of our own routes, such as a job's or an endpoint's.

    @property
    def retry_token(self) -> str | None:
        """The id that a client's retries of one request share."""
        invocation = self.request.headers.get("amz-sdk-invocation-id", "")
        return invocation if invocation and invocation.isascii() else None


class Route(NamedTuple):
    """The handler of a call, with what a key needs to reach it. Both come from one look at the request."""

    # Such as ListModels. Error messages and the setting `job_key_allows` write that as sagemaker:ListModels.
    operation: str
    access: Access
    handler: Callable[[Call], Awaitable[web.StreamResponse]]
