"""Lists, writes and deletes the files at a job's checkpoint location, for `export.py`.

A `Place` does that for one location, and `find_place` chooses among three kinds: a prefix in one of our own buckets,
a prefix in a linked bucket, whose objects are kept outside the home, and a local folder. The files to write come from
the queue in which checkpoints wait for their export: see `queue.py`.
"""

import asyncio
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.checkpoints import Entry, file_etag, parents_of
from trainshed.store.links.base import LinkedBucket
from trainshed.store.objects.blobs import BlobWriter, off_loop
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import Details, StoredObject
from trainshed.system.files import sync_path

T = TypeVar("T")

_BATCH = 200  # Objects in one transaction.
_PAGE = 1000  # Objects in one page of a listing.
_PUTS_AT_ONCE = 8
_DRAFT = ".trainshed-draft"  # A file in a local folder has this name until it is whole.


class ListedObject(NamedTuple):
    """An object under the prefix. Its name ends with a slash if it stands for a folder."""

    name: str
    etag: str
    modified_ns: int


class NewFile(NamedTuple):
    """A file to export, with the path at which the queue holds its content."""

    name: str
    entry: Entry
    content: Path


class Place(Protocol):
    """A checkpoint location. Names are relative to its prefix.

    Each change is safe to repeat, and is on the disk when it returns.
    """

    async def listing(self) -> list[ListedObject]: ...

    async def put(self, files: Sequence[NewFile]) -> Mapping[str, str]:
        """Store the files, and return the ETag that each has there, by name."""

    async def delete(self, names: Sequence[str]) -> None: ...


def find_place(objects: Objects, location: Location, kms_key_id: str = "") -> Place:
    """Return a location's place, or raise NotFound if its bucket is gone. The KMS key is for AWS only."""
    if isinstance(location, LocalLocation):
        return _Folder(Path(location.path))
    if not objects.has_bucket(location.bucket):
        raise NotFound(f"The bucket {location.bucket!r} does not exist.")
    prefix = location.child("")  # The same location, with a slash at its end.
    if linked := objects.links.get(location.bucket):
        return _LinkedPlace(linked, prefix.key, kms_key_id)
    return _OwnBucket(objects, prefix)


class _OwnBucket:
    """A prefix in one of our own buckets, whose objects become hard links to the queue's files."""

    def __init__(self, objects: Objects, prefix: S3Location) -> None:
        self._objects = objects
        self._bucket = prefix.bucket
        self._prefix = prefix.key

    async def listing(self) -> list[ListedObject]:
        listed = []
        after = ""
        while page := self._objects.scan(self._bucket, self._prefix, after=after, limit=_PAGE):
            listed += [_listed(stored, self._prefix) for stored in page]
            after = page[-1].key
            await asyncio.sleep(0)
        return listed

    async def put(self, files: Sequence[NewFile]) -> Mapping[str, str]:
        objects = self._objects
        for batch in _batches(files, _BATCH):
            with ExitStack() as stack:
                drafts = [stack.enter_context(objects.blobs.draft()) for _ in batch]
                await off_loop(self._fill, drafts, batch)
                with objects.database.transaction():
                    for draft, file in zip(drafts, batch, strict=True):
                        objects.put(self._bucket, self._prefix + file.name, draft, etag=file.entry.etag)
        await objects.database.durable()
        return {file.name: file.entry.etag for file in files}

    async def delete(self, names: Sequence[str]) -> None:
        for batch in _batches(names, _BATCH):
            with self._objects.database.transaction():
                for name in batch:
                    self._objects.delete(self._bucket, self._prefix + name)
            await asyncio.sleep(0)
        await self._objects.database.durable()

    def _fill(self, drafts: Sequence[BlobWriter], files: Sequence[NewFile]) -> None:
        """Give each draft, which is the file of a new object, its content and flush it. This blocks.

        A hard link is flushed through its folder, and each folder is flushed only once, at the end.
        """
        unflushed_folders = set()
        for draft, file in zip(drafts, files, strict=True):
            if draft.try_link(file.content):
                unflushed_folders.add(self._objects.blobs.path(draft.name).parent)
            else:
                draft.link_or_copy(file.content)  # This falls back to a copy, which it flushes itself.
        for folder in unflushed_folders:
            sync_path(folder)


class _LinkedPlace:
    """A prefix in a linked bucket."""

    def __init__(self, bucket: LinkedBucket, prefix: str, kms_key_id: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._kms_key_id = kms_key_id

    async def listing(self) -> list[ListedObject]:
        listed = []
        after = ""
        while True:
            entries, _ = await self._bucket.browse(self._prefix, delimiter="", after=after, limit=_PAGE)
            page = [each for each in entries if isinstance(each, StoredObject)]
            listed += [_listed(stored, self._prefix) for stored in page]
            if len(page) < _PAGE:
                return listed
            after = page[-1].key

    async def put(self, files: Sequence[NewFile]) -> Mapping[str, str]:
        etags = {}
        details = Details(headers=await self._bucket.encryption_headers(self._kms_key_id))
        for batch in _batches(files, _PUTS_AT_ONCE):
            puts = [self._bucket.put(self._prefix + file.name, file.content, details) for file in batch]
            # All are awaited before a failure is raised, so that none is under way when the export is tried again.
            outcomes = await asyncio.gather(*puts, return_exceptions=True)
            for file, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                etags[file.name] = outcome
        return etags

    async def delete(self, names: Sequence[str]) -> None:
        for name in names:
            await self._bucket.delete(self._prefix + name)


class _Folder:
    """A local folder, whose files get the job's own modification times."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def listing(self) -> list[ListedObject]:
        return await asyncio.to_thread(self._list)

    async def put(self, files: Sequence[NewFile]) -> Mapping[str, str]:
        return {file.name: await asyncio.to_thread(self._write, file) for file in files}

    async def delete(self, names: Sequence[str]) -> None:
        await asyncio.to_thread(self._delete, names)

    def _list(self) -> list[ListedObject]:
        listed = []
        for folder, folders, files in os.walk(self._root):
            # An empty folder is listed itself, with a slash after its name.
            is_empty = not folders and not files
            paths = [Path(folder)] if is_empty else [Path(folder, name) for name in files]
            for path in paths:
                if path.exists():  # Not so for a link that leads nowhere.
                    relative = str(path.relative_to(self._root))
                    if is_empty:
                        relative += "/"
                    status = path.stat()
                    listed.append(ListedObject(relative, file_etag(status), status.st_mtime_ns))
        return listed

    def _write(self, file: NewFile) -> str:
        # One name for all drafts, so that the next write clears what a kill has left.
        draft = self._root / _DRAFT
        path = self._root / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            os.link(file.content, draft)
        except OSError:
            shutil.copyfile(file.content, draft)
        os.utime(draft, ns=(file.entry.modified_ns, file.entry.modified_ns))
        sync_path(draft)
        with suppress(OSError):
            path.rmdir()  # An empty folder may have had this name.
        draft.replace(path)
        draft.unlink(missing_ok=True)  # A rename between two links to one file leaves both.
        sync_path(path.parent)
        return file_etag(path.stat())

    def _delete(self, names: Sequence[str]) -> None:
        """Delete the files, and the folders that this leaves empty."""
        changed_folders = set()
        for name in names:
            path = self._root / name
            if not name.endswith("/") and (path.is_symlink() or path.is_file()):
                path.unlink()
            changed_folders.add(path.parent)
            for folder in reversed(parents_of(name)):
                with suppress(OSError):  # It is not empty.
                    (self._root / folder).rmdir()
                    changed_folders.add((self._root / folder).parent)
        for changed in filter(Path.is_dir, changed_folders):
            sync_path(changed)


def _listed(stored: StoredObject, prefix: str) -> ListedObject:
    return ListedObject(stored.key.removeprefix(prefix), stored.etag, int(stored.modified_at * 1e9))


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
