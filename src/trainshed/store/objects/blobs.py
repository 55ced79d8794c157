"""Writes and names blobs, which are the files behind S3's objects and the parts of multipart uploads.

A blob has a random name, whose first two characters are its shard: one of 256 subfolders. The index is the
database's rows that name blobs. The janitor, in `janitor.py`, removes the files that no row names. An upload goes so:

1. `Blobs.draft` gives a writer, and puts a hold on the name, which keeps the janitor from removing the file.
2. The writer fills a file among the drafts, and `finish` moves it to its shard and flushes it.
3. The caller names the blob in the index, with `Objects.put`. Then the hold ends.

An object's blob never changes once it is in place. The parts of one upload may share a blob, which grows as they
arrive: see `shared_files.py`.
"""

import asyncio
import errno
import os
import secrets
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from trainshed.model.errors import TrainshedError
from trainshed.system.files import copy_in_kernel, sync_path

T = TypeVar("T")

SHARDS = [f"{number:02x}" for number in range(256)]
BLOCK_BYTES = 1 << 20
UNWRITTEN_BYTES = 64 << 10  # A blob stays in memory while it is smaller than this.
_MODE = 0o644
_WRITEBACK_BYTES = 8 << 20
_CANNOT_LINK = (errno.EMLINK, errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP)

# Blobs have their own threads. In the event loop's default pool, slow writes would hold up the database's flushes.
_threads = ThreadPoolExecutor(16, thread_name_prefix="blobs")


def off_loop(function: Callable[..., T], *arguments: object) -> "asyncio.Future[T]":
    """Run a blocking call in one of the threads that are kept for blobs."""
    return asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)


class BlobWriter:
    """Writes one blob, which is a draft until it is finished. Call its methods through `off_loop`."""

    def __init__(self, name: str, temporary: Path, final: Path) -> None:
        self.name = name
        self.size = 0
        self.slot_bytes = 0  # The room for each part in a blob that several share. Only a SlotWriter sets it.
        self._temporary = temporary
        self._final = final
        self._file: BinaryIO | None = None  # `_opened` creates it when it is first needed.
        self._unwritten = b""  # The content until then.
        self._written_back = 0  # How many bytes Linux has been told to start writing to the disk.

    def write(self, data: bytes) -> None:
        """Add data. This does not block while all that was written is under UNWRITTEN_BYTES."""
        self.size += len(data)
        if self._file is None and self.size < UNWRITTEN_BYTES:
            self._unwritten += data
        else:
            self._opened().write(data)
            self._start_writeback()

    def append(self, source: Path, span: range | None = None) -> None:
        """Add a whole file, or the bytes in `span`. The kernel copies them where it can."""
        target = self._opened()
        target.flush()
        with source.open("rb", buffering=0) as file:
            if span is None:
                span = range(os.fstat(file.fileno()).st_size)
            file.seek(span.start)
            while copied := copy_in_kernel(file, target, span.stop - file.tell()):
                self.size += copied
                self._start_writeback()
            # Whatever the kernel could not copy is read and written here.
            while block := file.read(min(BLOCK_BYTES, span.stop - file.tell())):
                self.write(block)

    def finish(self) -> None:
        """Put the file in its place and on the disk."""
        file = self._opened()
        file.flush()
        # It is renamed before the flush, so that one commit of the file system's journal covers content and name.
        _in_folder(self._final, self._temporary.rename)
        os.fsync(file.fileno())
        file.close()
        sync_path(self._final.parent)

    def link_or_copy(self, source: Path) -> None:
        """Finish the blob as a hard link to `source`, or failing that as a copy of it."""
        if self.try_link(source):
            sync_path(self._final.parent)
        else:
            self.append(source)
            self.finish()

    def try_link(self, source: Path) -> bool:
        """Make the blob a hard link to `source`, unflushed. Return False if the file system cannot."""
        try:
            _in_folder(self._final, partial(os.link, source))
        except OSError as error:
            if error.errno in _CANNOT_LINK:
                return False
            raise
        self.size = self._final.stat().st_size
        return True

    def discard(self) -> None:
        """Remove what was written. This never raises, and `trainshed gc` removes any file that it leaves."""
        self.close()
        for path in (self._temporary, self._final):
            with suppress(OSError):
                path.unlink()

    def close(self) -> None:
        """Stop writing. This never raises, and no thread writes to the file afterwards."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()

    def _opened(self) -> BinaryIO:
        if self._file is None:
            self._file = _in_folder(self._temporary, lambda path: path.open("xb"))
            os.fchmod(self._file.fileno(), _MODE)
            self._file.write(self._unwritten)
        return self._file

    def _start_writeback(self) -> None:
        """Have Linux start writing dirty pages, so that the disk works while the rest arrives."""
        size = self.size - self._written_back
        if size >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            file = self._opened()
            # To drop these pages from its cache, Linux must first write them. It starts that, and does not wait.
            os.posix_fadvise(file.fileno(), file.tell() - size, size, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size


class SlotWriter(BlobWriter):
    """Writes the part with this `number` into a blob that the other parts of its multipart upload share.

    The blob is divided into slots of `slot_bytes`. Part 1 has the first slot, part 2 the second, and so on.
    """

    def __init__(self, name: str, path: Path, number: int, slot_bytes: int) -> None:
        super().__init__(name, temporary=path, final=path)
        self.slot_bytes = slot_bytes
        descriptor = _in_folder(path, partial(os.open, flags=os.O_WRONLY | os.O_CREAT, mode=_MODE))
        self._file = open(descriptor, "wb")  # noqa: SIM115
        self._file.seek((number - 1) * slot_bytes)

    def write(self, data: bytes) -> None:
        """Add data, and drop what runs past the slot's end. The caller refuses a body that is longer than announced."""
        super().write(data[: self.slot_bytes - self.size])


class Blobs:
    """The folder of blobs, and which of them are in use just now."""

    def __init__(self, folder: Path) -> None:
        self.drafts_folder = folder / "drafts"
        self._folder = folder
        self._held: Counter[str] = Counter()
        self._unsynced_folders: set[Path] = set()
        self._syncing = asyncio.Lock()
        # The drafts' folder is made last, so its presence vouches for the rest.
        if not self.drafts_folder.is_dir():
            for shard in SHARDS:
                (folder / shard).mkdir(parents=True, exist_ok=True)
            self.drafts_folder.mkdir()
            _sync_all([folder, folder.parent])

    def path(self, name: str) -> Path:
        return self._folder / f"{name[:2]}/{name}"

    def shard_folder(self, shard: str) -> Path:
        return self._folder / shard

    @contextmanager
    def draft(self) -> Iterator[BlobWriter]:
        """Yield the writer of a new blob. An exception in the block removes the file.

        So finish the blob and name it in the index as the block's last act.
        """
        name = secrets.token_hex(16)
        draft = BlobWriter(name, self.drafts_folder / name, self.path(name))
        with self.hold([name]):
            try:
                yield draft
            except BaseException:
                draft.discard()
                raise

    @contextmanager
    def hold(self, names: Sequence[str]) -> Iterator[None]:
        """Keep these files from removal, whatever the index says of them meanwhile."""
        self._held.update(names)
        try:
            yield
        finally:
            for name in names:
                self._held[name] -= 1
                if not self._held[name]:
                    del self._held[name]

    def is_held(self, name: str) -> bool:
        return name in self._held

    def link(self, draft: BlobWriter, source: Path) -> bool:
        """Make the draft a hard link to `source`, and return whether the file system allowed that.

        It is quick enough for the loop, because the new name is only flushed by `sync_links`.
        """
        status = source.lstat()
        if not stat.S_ISREG(status.st_mode):
            raise TrainshedError(f"{source} is not a regular file, so it cannot be stored as an object.")
        if not draft.try_link(source):
            return False
        if stat.S_IMODE(status.st_mode) != _MODE:
            self.path(draft.name).chmod(_MODE)
        self._unsynced_folders.add(self.path(draft.name).parent)
        return True

    async def sync_links(self) -> None:
        """Flush the names that `link` has made."""
        # The lock makes a second caller wait for the folders that the first one took.
        async with self._syncing:
            folders = self._unsynced_folders
            self._unsynced_folders = set()
            if folders:
                await off_loop(_sync_all, folders)


def _in_folder(path: Path, create: Callable[[Path], T]) -> T:
    """Return `create(path)`, making the path's folder again if somebody's clean-up of empty folders has removed it."""
    try:
        return create(path)
    except FileNotFoundError:
        # Only two levels are made, so a deleted home stays deleted, and a link to an absent disk stays an error.
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(exist_ok=True)
            sync_path(folder.parent)
        return create(path)


def _sync_all(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(FileNotFoundError):
            sync_path(folder)
