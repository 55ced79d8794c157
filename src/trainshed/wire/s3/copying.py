"""Copies an object's bytes into a new file, for the S3 copies that cannot share their source's file.

That is so when only a range is copied, for example, or when either bucket is linked to a folder or another S3 service.
"""

import os
from contextlib import aclosing
from pathlib import Path

from trainshed.store.objects.blobs import BLOCK_BYTES, BlobWriter, off_loop
from trainshed.store.objects.records import Checksum, StoredObject
from trainshed.wire.s3.bodies import checksums
from trainshed.wire.s3.bodies.payload import Received
from trainshed.wire.s3.request import S3Request


async def copy_range(
    request: S3Request, source: StoredObject, span: range, draft: BlobWriter, algorithm: str | None
) -> Received:
    """Copy the bytes of `source` at the offsets in `span`, and return their MD5 and their `algorithm` checksum.

    `draft` is the new file, which this function writes and finishes.

    Call it with no `await` since the source was looked up, or the source's file may be gone.
    """
    md5 = checksums.hasher("MD5")
    hasher = checksums.hasher(algorithm) if algorithm else None

    def write(block: bytes) -> None:
        md5.update(block)
        if hasher is not None:
            hasher.update(block)
        draft.write(block)

    def write_file(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            for offset in span[::BLOCK_BYTES]:
                write(os.pread(file.fileno(), min(BLOCK_BYTES, span.stop - offset), offset))
        if draft.size != len(span):
            raise OSError(f"{path} is shorter than the index says.")

    objects = request.objects
    if link := objects.links.get(source.bucket):
        async with aclosing(link.read(source, span)) as blocks:
            async for block in blocks:
                await off_loop(write, block)
    else:
        # This keeps the source's file on the disk, even if its object is deleted or replaced during the copy.
        with objects.blobs.hold([source.blob]):
            await off_loop(write_file, objects.path(source))
    await off_loop(draft.finish)
    checksum = Checksum(algorithm, checksums.encode(hasher.digest())) if algorithm and hasher else None
    return Received(md5.digest().hex(), checksum)
