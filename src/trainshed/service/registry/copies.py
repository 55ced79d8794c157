"""Makes and removes the copies that model packages keep of their files. `Registry` calls it.

Each copy has a folder with a random name in REGISTRY_BUCKET, where no request and no job may write. The copy of
an object of our own store is a hard link, which takes no room. Files of linked buckets and of this machine can be
edited in place, so their bytes are really copied.
"""

import asyncio
import hashlib
import os
import re
import secrets
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from trainshed.model.data.locations import LocalLocation, S3Location
from trainshed.model.data.prefix import key_is_under, parent_prefix
from trainshed.model.errors import NotFound, TrainshedError, WrongState
from trainshed.model.inference.packages import REGISTRY_BUCKET, FileRole, KeptFile, NamedFile
from trainshed.service.process.tasks import TimeSlice
from trainshed.store.links.base import Hidden
from trainshed.store.objects.blobs import BLOCK_BYTES
from trainshed.store.objects.contents import (
    find_object,
    list_objects,
    read_object,
    write_object,
)
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import StoredObject
from trainshed.system.home import Home

_PAGE_OBJECTS = 1000
_FOLDER_NAME = re.compile(r"[0-9a-f]{32}/")


class _Original(NamedTuple):
    """One file of those that are copied."""

    # Its path from the folder above the request's address. For s3://b/runs/model/, that may be `model/weights.pt`.
    name: str
    size: int
    version: str  # An object's ETag, or a local file's modification time.
    source: StoredObject | Path


class Copies:
    """The files in REGISTRY_BUCKET."""

    def __init__(self, home: Home, objects: Objects) -> None:
        self._home = home
        self._objects = objects
        self._unrecorded: set[str] = set()  # The folders that are being filled, which no package names yet.

    @contextmanager
    def new_folder(self) -> Iterator[str]:
        """Yield the name of an empty folder, which is safe from `remove_unused` until the block ends."""
        folder = f"{secrets.token_hex(16)}/"
        self._unrecorded.add(folder)
        try:
            yield folder
        finally:
            self._unrecorded.remove(folder)

    async def keep(self, file: NamedFile, folder: str) -> KeptFile:
        """Copy a file or a folder into `folder`, which is from `new_folder`. Raises NotFound if there is nothing."""
        originals = await self._list(file)
        if not originals:
            raise NotFound(f"Could not find model data at {file.uri}.", "Check the address, or upload it.")
        self._objects.create_bucket(REGISTRY_BUCKET)
        target = S3Location(REGISTRY_BUCKET, folder + _last_part(file))
        if await asyncio.to_thread(_needs_packing, file):
            target = S3Location(REGISTRY_BUCKET, f"{target.key}.tar.gz")
            await self._pack(originals, target)
        else:
            await self._copy_all(originals, folder)
        if _fingerprint(await self._list(file)) != _fingerprint(originals):
            raise WrongState(f"{file.uri} changed while it was being registered.", "Register it again.")
        await self._objects.durable()
        size_bytes = sum(original.size for original in originals)
        return KeptFile(
            original=file, copy=target, size_bytes=size_bytes, fingerprint=_fingerprint(originals)
        )

    async def has_changed(self, kept: KeptFile) -> bool:
        """Return whether the original is gone, out of reach, or no longer what was copied."""
        try:
            return _fingerprint(await self._list(kept.original)) != kept.fingerprint
        except TrainshedError:
            return True

    def remove_unused(self, used_keys: set[str], *, dry_run: bool) -> int:
        """Remove the folders that hold none of these keys, and return their bytes."""
        used = {f"{key.partition('/')[0]}/" for key in used_keys} | self._unrecorded
        freed_bytes = 0
        for folder in self._folders():
            if folder not in used:
                freed_bytes += self._remove(folder, dry_run=dry_run)
        return freed_bytes

    def _folders(self) -> Iterator[str]:
        after = ""
        while page := self._objects.browse(
            REGISTRY_BUCKET, prefix="", delimiter="/", after=after, limit=_PAGE_OBJECTS
        ):
            names = [entry if isinstance(entry, str) else entry.key for entry in page]
            yield from (name for name in names if _FOLDER_NAME.fullmatch(name))
            after = names[-1]

    def _remove(self, folder: str, *, dry_run: bool) -> int:
        size_bytes = 0
        after = ""
        while page := self._objects.scan(REGISTRY_BUCKET, folder, after=after, limit=_PAGE_OBJECTS):
            size_bytes += sum(stored.size for stored in page)
            after = page[-1].key
            if not dry_run:
                with self._objects.database.transaction():
                    for stored in page:
                        self._objects.delete(stored.bucket, stored.key)
        return size_bytes

    async def _list(self, file: NamedFile) -> list[_Original]:
        location = file.location
        if isinstance(location, LocalLocation):
            return await asyncio.to_thread(_list_local, location.path, self._home.root)
        if file.role is FileRole.UNPACKED:  # Model data that is not an archive, so it may be a whole folder.
            found = [stored async for stored in self._objects_under(location)]
        else:
            stored = await find_object(self._objects, location)
            found = [stored] if stored else []
        parent = parent_prefix(location.key.rstrip("/"))
        return [_Original(each.key.removeprefix(parent), each.size, each.etag, each) for each in found]

    async def _objects_under(self, location: S3Location) -> AsyncIterator[StoredObject]:
        """Yield the object at this key, and those in the folder of that name."""

        def refuse_missed_data(hidden: Hidden) -> None:
            # A bucket that is linked to a folder hides the entries that cannot be objects. `is_data`
            # is true of one that a job would miss, such as a broken link, and false of a socket.
            if hidden.is_data and key_is_under(hidden.key, location.key):
                raise TrainshedError(
                    f"The bucket {location.bucket} cannot serve {hidden.key}: {hidden.reason}."
                )

        async for stored in list_objects(self._objects, location, on_hidden=refuse_missed_data):
            if key_is_under(stored.key, location.key):
                yield stored

    async def _copy_all(self, originals: list[_Original], folder: str) -> None:
        time_slice = TimeSlice()
        for original in originals:
            await self._copy(original.source, S3Location(REGISTRY_BUCKET, folder + original.name))
            await time_slice.yield_if_over()

    async def _copy(self, source: StoredObject | Path, target: S3Location) -> None:
        """Copy the bytes of a local file or of a linked bucket's object, or link to those of any other object."""
        objects = self._objects
        if isinstance(source, Path):
            with await asyncio.to_thread(source.open, "rb") as file:
                await write_object(objects, target, _blocks(file), content_type=None)
        elif objects.links.get(source.bucket):
            await write_object(objects, target, read_object(objects, source), content_type=None)
        else:
            # A blob is the file with an object's content. `hold` keeps the source's blob from being removed, and
            # `take_in` makes the new blob, `draft`, a hard link to it.
            with objects.blobs.hold([source.blob]), objects.blobs.draft() as draft:
                await objects.take_in(draft, objects.path(source))
                objects.put(target.bucket, target.key, draft, etag=source.etag)

    async def _pack(self, originals: list[_Original], target: S3Location) -> None:
        with tempfile.TemporaryFile(dir=self._objects.blobs.drafts_folder) as archive:
            await asyncio.to_thread(_write_archive, originals, archive)
            await write_object(self._objects, target, _blocks(archive), content_type=None)


def _last_part(file: NamedFile) -> str:
    """Return the name of the file or the folder, with the slash that ends an S3 prefix."""
    location = file.location
    if isinstance(location, LocalLocation):
        return Path(location.path).name
    return location.key.removeprefix(parent_prefix(location.key.rstrip("/")))


def _list_local(path: str, home: Path) -> list[_Original]:
    from trainshed.agent.inputs.local_inputs import files_below

    try:
        if os.path.isdir(path):
            found = sorted(files_below(path, home=home))
        elif os.path.isfile(path):
            found = [(path, os.stat(path))]
        else:
            found = []
    except OSError as error:
        raise TrainshedError(f"{path} cannot be read: {error.strerror}.") from None
    parent = Path(path).parent
    return [
        _Original(str(Path(file).relative_to(parent)), status.st_size, str(status.st_mtime_ns), Path(file))
        for file, status in found
    ]


def _needs_packing(file: NamedFile) -> bool:
    """Return whether the copy must be packed as a .tar.gz.

    Code and archived model data must be archives in S3, but a local path may name a folder, or for code a script.
    """
    if not isinstance(file.location, LocalLocation):
        return False
    if file.role is FileRole.CODE:
        return os.path.isdir(file.location.path) or not tarfile.is_tarfile(file.location.path)
    return file.role is FileRole.ARCHIVE and os.path.isdir(file.location.path)


def _write_archive(originals: list[_Original], file: BinaryIO) -> None:
    """Write local files as a .tar.gz, without the folder that holds them all, and go back to its start."""
    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for original in originals:
            assert isinstance(original.source, Path)
            # `model/weights.pt` is packed as `weights.pt`, and a lone `train.py` keeps its name.
            archive.add(original.source, arcname=original.name.split("/", 1)[-1])
    file.seek(0)


async def _blocks(file: BinaryIO) -> AsyncIterator[bytes]:
    while block := await asyncio.to_thread(file.read, BLOCK_BYTES):
        yield block


def _fingerprint(originals: list[_Original]) -> str:
    listing = [(original.name, original.size, original.version) for original in originals]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()
