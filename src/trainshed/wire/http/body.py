"""Reads a request's body in bounded memory, and lets a waiting client send it only when it is wanted."""

import asyncio
import time
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from trainshed.wire.http.errors import AwsError

IDLE_TIMEOUT_S = 120
MIN_BYTES_PER_S = 1024


def waits_for_continue(request: web.Request) -> bool:
    """Return whether the client will send its body only after we have answered "100 Continue"."""
    return request.headers.get("Expect", "").lower() == "100-continue"


async def stream(request: web.Request) -> AsyncIterator[bytes]:
    """Yield the whole body in pieces. Raises AwsError for one that is cut, stalls or only trickles."""
    content = request.content
    # How much longer we will wait. Waiting uses it up, and every MIN_BYTES_PER_S bytes earn a second back.
    patience_s = float(IDLE_TIMEOUT_S)
    try:
        if waits_for_continue(request):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            # Otherwise aiohttp would think that the real response has begun, and no error could be sent.
            request.writer.output_size = 0
        while not content.at_eof():
            if not (data := content.read_nowait()):
                waiting_since = time.monotonic()
                data = await asyncio.wait_for(content.readany(), patience_s)
                patience_s -= time.monotonic() - waiting_since
            if data:
                patience_s = min(patience_s + len(data) / MIN_BYTES_PER_S, IDLE_TIMEOUT_S)
                yield data
    except asyncio.TimeoutError:
        raise AwsError(
            "RequestTimeout",
            f"The body stalled for {IDLE_TIMEOUT_S} seconds, or came at under {MIN_BYTES_PER_S} bytes a second.",
        ) from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise AwsError("IncompleteBody", "The body ended early, or its framing is broken.") from None


async def collect(pieces: AsyncIterator[bytes], *, limit_bytes: int, declared_bytes: int | None) -> bytes:
    """Return the pieces as one body. Raises AwsError for one that is over the limit, or is declared to be."""
    too_large = AwsError("RequestEntityTooLarge", f"The body is over the limit of {limit_bytes} bytes.", 413)
    if (declared_bytes or 0) > limit_bytes:
        raise too_large
    body = bytearray()
    async for piece in pieces:
        body += piece
        if len(body) > limit_bytes:
            raise too_large
    return bytes(body)
