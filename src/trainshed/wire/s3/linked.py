"""The steps of S3 operations that differ for a linked bucket.

A linked bucket stands for a folder of the user's or for a bucket of another S3 store. Its objects are kept in
that folder or store, and not in our own.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager

from aiohttp import HttpVersion11, web

from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.blobs import BlobWriter, off_loop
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
    """Answer a GetObject with a range of a linked object."""
    response = web.StreamResponse(status=status, headers={**headers, "x-amz-request-id": request.request_id})
    response.content_length = len(span)
    async with aclosing(link.read(stored, span)) as blocks:
        # The answer starts only with its first block, so that an early failure is a proper error.
        # If there is no block, aiohttp sends the headers once this returns.
        async for block in blocks:
            # The first call sends the headers, and later calls do nothing.
            await response.prepare(request.http)
            await response.write(block)
    return response


async def put(request: S3Request, link: LinkedBucket, draft: BlobWriter, details: Details) -> str:
    """Store the draft, a temporary file with the uploaded body, in the linked bucket. Return the object's ETag."""
    try:
        return await link.put(request.key, request.objects.blobs.path(draft.name), details)
    finally:
        # `off_loop` runs the blocking removal in a thread, so that the event loop goes on serving.
        await off_loop(draft.discard)


@asynccontextmanager
async def sending_interim_answers(request: S3Request) -> AsyncIterator[None]:
    """Send "100 Continue" now and then, so that the client does not give up on a slow outside store."""
    http = request.http

    async def send_them() -> None:
        while True:
            await asyncio.sleep(INTERIM_EVERY_S)
            if http.transport is None:  # The client is gone.
                return
            if http.writer.output_size:  # The real answer has begun.
                return
            if http.version != HttpVersion11:  # HTTP/1.0 has no interim answers.
                return
            if http.content.is_eof():  # The request's whole body has arrived, so the client only waits.
                http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    sender = asyncio.create_task(send_them())
    try:
        yield
    finally:
        sender.cancel()
