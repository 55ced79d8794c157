"""One authenticated request, as the modules behind `app` see it."""

from aiohttp import web
from msgspec import Struct

from trainshed.service.core import Service
from trainshed.store.keys import Key

MAX_WAIT_S = 55  # For a long poll.


class Call(Struct, frozen=True, kw_only=True):
    """Its signature, its body's hash and the key's right to make it have all been checked."""

    request: web.Request
    body: bytes
    key: Key
    region: str  # The one that the client signed for.
    service: Service
    request_id: str = ""
