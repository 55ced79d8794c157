"""Reads a file for a pipeline's expressions, such as JsonGet, or for its cache of steps.

The file may be in one of our buckets, in a bucket that is linked to another S3 store, or on this machine.
"""

import asyncio
from pathlib import Path

from trainshed.model.data.locations import LocalLocation, parse_location
from trainshed.model.pipelines.values import PipelineError
from trainshed.store.objects.contents import find_object, read_whole_object
from trainshed.store.objects.object_store import Objects


async def read_file(objects: Objects, uri: str, limit_bytes: int, *, may_be_local: bool) -> bytes:
    """Return a file's content. Raises PipelineError if it is missing or too large.

    `may_be_local` is for executions that the owner started. No other may read this machine's files.
    """
    location = parse_location(uri)
    too_large = PipelineError(f"{uri} is larger than {limit_bytes >> 20} MiB.")
    if isinstance(location, LocalLocation):
        if not may_be_local:
            raise PipelineError(f"Only the owner's key may read {uri}.", "Put the file in a bucket.")
        # One byte over the limit is enough to show that the file is too large.
        content = await asyncio.to_thread(_read_local, Path(location.path), limit_bytes + 1)
        if len(content) > limit_bytes:
            raise too_large
        return content
    stored = await find_object(objects, location)
    if stored is None:
        raise PipelineError(f"{uri} does not exist.")
    if stored.size > limit_bytes:
        raise too_large
    return await read_whole_object(objects, stored)


def _read_local(path: Path, most_bytes: int) -> bytes:
    try:
        if not path.is_file():  # Opening a FIFO would block.
            raise PipelineError(f"{path} does not exist, or is not a file.")
        with path.open("rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise PipelineError(f"{path} cannot be read: {error.strerror}.") from None
