"""Copies uploaded checkpoints into a folder of the home, from which checkpoints.py stores them.

A generation is one state of a host's checkpoint folder. A host on another machine uploads it as a manifest, which
lists the changes since the last generation, and one object for each changed file. model/jobs/checkpoints.py has the
format.
"""

import asyncio
import os
import shutil
from pathlib import Path

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.checkpoints import MANIFEST, decode_changes
from trainshed.store.objects.contents import find_object, read_object
from trainshed.store.objects.object_store import Objects
from trainshed.system.files import sync_path


async def gather_upload(objects: Objects, uploads: S3Location, folder: Path) -> bool:
    """Copy an uploaded generation into the folder.

    Returns False if the upload is gone, which happens if the service stored it and was then restarted.
    """
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if not await _fetch(objects, uploads.child(MANIFEST), folder / MANIFEST):
        return False
    changes = await asyncio.to_thread(lambda: decode_changes((folder / MANIFEST).read_bytes()))
    # An entry's `content` is the name of the object with its bytes. Removals, folders and links have none.
    for content in (entry.content for entry in changes.values() if entry and entry.content):
        if not await _fetch(objects, uploads.child(content), folder / content):
            raise NotFound(f"{uploads.child(content)}, which is a part of a checkpoint, was deleted.")
    await asyncio.to_thread(sync_path, folder)
    return True


async def _fetch(objects: Objects, location: S3Location, target: Path) -> bool:
    """Copy an object to a file, and return whether there is such an object."""
    stored = await find_object(objects, location)
    if stored is None:
        return False
    # An object of our own is a file on this machine. One in a linked bucket, which is kept elsewhere, must be read.
    is_in_our_store = objects.links.get(location.bucket) is None
    if is_in_our_store:
        await asyncio.to_thread(_link_or_copy, objects.path(stored), target)
        return True
    with target.open("wb") as file:
        async for block in read_object(objects, stored):
            await asyncio.to_thread(file.write, block)
    await asyncio.to_thread(sync_path, target)
    return True


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
        sync_path(target)
