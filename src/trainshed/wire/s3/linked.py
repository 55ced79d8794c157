"""The steps of S3 operations that differ for a linked bucket."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

from aiohttp import HttpVersion11, web

from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.blobs import Draft, off_loop
from trainshed.store.objects.records import Details, StoredObject
from trainshed.wire.s3.request import S3Request

# Well within the 60 s after which AWS's clients give up.
INTERIM_EVERY_S = 20.0


async def send(
    request: S3Request,
    link: LinkedBucket,
    stored: StoredObject,
    span: range,
    *,
    status: int,
    headers: Mapping[str, str],
) -> web.StreamResponse:
    response = web.StreamResponse(status=status, headers={**headers, "x-amz-request-id": request.request_id})
    response.content_length = len(span)
    async with aclosing(link.read(stored, span)) as blocks:
        # The answer starts only with its first block, so that an early failure is a proper error.
        async for block in blocks:
            await response.prepare(request.http)
            await response.write(block)
    return response


async def put(request: S3Request, link: LinkedBucket, draft: Draft, details: Details) -> str:
    """Hand over a finished draft, and return the object's ETag."""
    try:
        return await link.put(request.key, request.objects.blobs.path(draft.name), details)
    finally:
        await off_loop(draft.discard)


@asynccontextmanager
async def keeping_client(request: S3Request) -> AsyncIterator[None]:
    """While the other store is slow, interim answers keep the client from starting all over."""
    http = request.http

    async def reassure() -> None:
        while True:
            await asyncio.sleep(INTERIM_EVERY_S)
            if http.transport is None or http.writer.output_size or http.version != HttpVersion11:
                return
            if http.content.is_eof():
                http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    reassuring = asyncio.create_task(reassure())
    try:
        yield
    finally:
        reassuring.cancel()
