"""Finds, lists, reads and writes objects for the service's own use, alike in our own buckets and in linked ones.

A linked bucket has its objects in a folder or on another S3 service. In our own, an object's content is a file that
is called a blob. A draft is a blob that is still being written.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable

from trainshed.model.data.locations import S3Location
from trainshed.store.links.base import Hidden
from trainshed.store.objects.blobs import BLOCK_BYTES, off_loop
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import Details, StoredObject

_PAGE_OBJECTS = 1000


async def find_object(objects: Objects, location: S3Location) -> StoredObject | None:
    """Return the object at a location, or None."""
    if link := objects.links.get(location.bucket):
        return await link.find(location.key)
    return objects.find(location.bucket, location.key)


async def list_objects(
    objects: Objects, prefix: S3Location, on_hidden: Callable[[Hidden], None] | None = None
) -> AsyncIterator[StoredObject]:
    """Yield the objects whose keys start with a prefix, in key order. Other tasks get a turn between two pages.

    `on_hidden` is called for each file of a linked folder that cannot be served as an object, such as a broken link.
    """
    link = objects.links.get(prefix.bucket)
    after = ""
    while True:
        if link:
            entries, hidden = await link.browse(prefix.key, delimiter="", after=after, limit=_PAGE_OBJECTS)
            page = [entry for entry in entries if isinstance(entry, StoredObject)]
            if on_hidden:
                for each in hidden:
                    on_hidden(each)
        else:
            page = objects.scan(prefix.bucket, prefix.key, after=after, limit=_PAGE_OBJECTS)
        for stored in page:
            yield stored
        if len(page) < _PAGE_OBJECTS:
            return
        after = page[-1].key
        await asyncio.sleep(0)


async def read_object(objects: Objects, stored: StoredObject) -> AsyncIterator[bytes]:
    """Yield an object's content piece by piece."""
    if link := objects.links.get(stored.bucket):
        async for piece in link.read(stored, range(stored.size)):
            yield piece
        return
    with objects.path(stored).open("rb") as file:
        while block := await asyncio.to_thread(file.read, BLOCK_BYTES):
            yield block


async def read_whole_object(objects: Objects, stored: StoredObject) -> bytes:
    """Return an object's content. The caller checks first that its size is within a limit."""
    return b"".join([piece async for piece in read_object(objects, stored)])


async def write_object(
    objects: Objects, location: S3Location, content: bytes | AsyncIterator[bytes], content_type: str | None
) -> None:
    """Store an object, and return once it is on the disk."""
    details = Details(headers={"content-type": content_type} if content_type else {})
    digest = hashlib.md5(usedforsecurity=False)
    with objects.blobs.draft() as draft:

        def add(piece: bytes) -> None:
            digest.update(piece)
            draft.write(piece)

        if isinstance(content, bytes):
            await off_loop(add, content)
        else:
            async for piece in content:
                await off_loop(add, piece)
        await off_loop(draft.finish)
        if link := objects.links.get(location.bucket):
            await link.put(location.key, objects.blobs.path(draft.name), details)
            draft.discard()  # The linked bucket has the content now, so our store keeps no blob.
        else:
            objects.put(location.bucket, location.key, draft, etag=digest.hexdigest(), details=details)
    await objects.durable()
