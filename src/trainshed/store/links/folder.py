"""Serves a local folder as a linked bucket. A key is a path below the folder, and never leads out of it.

There is no index: each request looks at the files, so a user may change them at any time. An empty folder is an object
whose key ends with a slash. A write goes to a draft beside its target, and is then renamed into place.
"""

import errno
import hashlib
import mimetypes
import os
import secrets
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trainshed.model.data.bucket_link import FolderLink
from trainshed.model.data.prefix import MAX_NAME_BYTES, is_within
from trainshed.model.errors import TrainshedError
from trainshed.store.links.base import Denied, LinkedBucket, Page, Unavailable
from trainshed.store.links.folder_walk import DRAFT_PREFIX, FolderWalk
from trainshed.store.objects.key_ranges import folder_of
from trainshed.store.objects.records import NO_DETAILS, Details, StoredObject
from trainshed.system.files import sync_path

_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_PLACE_TAKEN = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)


class LinkedFolder(LinkedBucket):
    """A bucket that is a local folder. An object's `blob` is its file's real path.

    `LinkedBucket` documents the methods that are overridden here. Its `read`, `put` and `delete` call `_read_piece`,
    `_put` and `_delete`.
    """

    def __init__(self, name: str, link: FolderLink) -> None:
        super().__init__(name, link)
        self._root = link.path
        # A deletion removes the folders that it empties, which a write may be about to use.
        self._folders_lock = threading.Lock()

    async def probe(self) -> None:
        await self._in_thread(self._probe)

    async def find(self, key: str) -> StoredObject | None:
        return await self._in_thread(self._find, key)

    async def browse(self, prefix: str, delimiter: str, *, after: str, limit: int) -> Page:
        return await self._in_thread(self._browse, prefix, delimiter, after, limit)

    def path(self, stored: StoredObject) -> Path:
        return Path(stored.blob)

    def require_storable(self, key: str, details: Details) -> None:
        if not _is_path(key):
            raise TrainshedError(
                f"The key {key!r} cannot be a file of the linked folder {self._root}.",
                f"Each part between slashes needs 1 to {MAX_NAME_BYTES} bytes, and cannot be '.' or '..'.",
            )
        # A file cannot keep a content type either, but clients send one unasked, so it is dropped silently.
        lost = sorted(details.headers.keys() - {"content-type"})
        if details.tags:
            lost.append("tags")
        if lost:
            raise TrainshedError(
                f"The bucket {self.name} is a linked folder, whose files cannot keep {', '.join(lost)}.",
                "Leave that out, or write to another bucket.",
            )

    def _probe(self) -> None:
        with self._translating_errors(""):
            os.scandir(self._root).close()
        if self.link.writable and not os.access(self._root, os.W_OK):
            raise Denied(f"The service may not write to {self._root}.", "Link it without --write.")

    def _find(self, key: str) -> StoredObject | None:
        with self._translating_errors(key):
            path = self._real_path(key) if _is_path(key) else None
            if path is None:
                return None
            try:
                status = os.stat(path)
            except OSError as error:
                if error.errno in _NO_SUCH_FILE:
                    return None
                raise
            if not _is_object(key, path, status):
                return None
        # Only the extension is passed, since `guess_type` would read a whole key as a URL.
        kind, compression = mimetypes.guess_type("file" + os.path.splitext(key)[1])
        headers = {"content-type": kind} if kind and not compression else {}
        return self._object(key, path, status, Details(headers=headers))

    def _browse(self, prefix: str, delimiter: str, after: str, limit: int) -> Page:
        walk = FolderWalk(self._root, prefix, after)
        entries: list[StoredObject | str] = []
        with self._translating_errors(prefix):
            for key, path, status in walk:
                # With a delimiter, one folder's name is listed in place of all the keys in it.
                folder = folder_of(key, prefix, delimiter)
                if folder is None:
                    entries.append(self._object(key, path, status, NO_DETAILS))
                else:
                    walk.skip(folder)
                    if folder > after:
                        entries.append(folder)
                if len(entries) >= limit:
                    break
        return Page(entries, walk.hidden)

    def _read_piece(self, stored: StoredObject, piece: range) -> bytes:
        with self._translating_errors(stored.key):
            try:
                # The file may have been replaced. These flags refuse a link, and do not wait at a FIFO.
                descriptor = os.open(stored.blob, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except FileNotFoundError:
                raise self._changed(stored) from None
            with open(descriptor, "rb") as file:
                file.seek(piece.start)
                content = file.read(len(piece))
                # The ETag is checked after the read, so that a change during the read is noticed too.
                if len(content) != len(piece) or _etag(os.fstat(descriptor)) != stored.etag:
                    raise self._changed(stored)
        return content

    async def _put(self, key: str, file: Path, details: Details) -> str:
        return await self._in_thread(self._write, key, file)

    def _write(self, key: str, file: Path) -> str:
        with self._translating_errors(key):
            target = self._write_target(key)
            if target is None:
                raise Denied(f"The key {key!r} leads out of the linked folder {self._root}, through a link.")
            if key.endswith("/"):
                if file.stat().st_size:
                    raise TrainshedError(f"The key {key!r} names a folder, which cannot have content.")
                with self._folders_lock:
                    _make_folders(target)
                return _etag(target.stat())
            draft = target.with_name(DRAFT_PREFIX + secrets.token_hex(8))
            try:
                self._fill(draft, file)
                with suppress(OSError):  # A private file stays private, where modes can be set at all.
                    draft.chmod(target.stat().st_mode & 0o777)
                status = draft.stat()
                draft.replace(target)
            finally:
                with suppress(OSError):
                    draft.unlink()
            with suppress(FileNotFoundError):  # Deleted already.
                sync_path(target.parent)
            return _etag(status)

    def _fill(self, draft: Path, file: Path) -> None:
        """Make the draft a hard link to the file, or else a copy of it, and flush it."""
        with self._folders_lock:
            _make_folders(draft.parent)
            try:
                os.link(file, draft)
            except OSError:
                draft.touch(exist_ok=False)  # This keeps the folder from deletion during the copy below.
        if not draft.samefile(file):
            shutil.copyfile(file, draft)
        # The ETag comes from this time. The file system's own clock is too coarse to tell two quick writes apart.
        now_ns = time.time_ns()
        with suppress(OSError):
            os.utime(draft, ns=(now_ns, now_ns))
        sync_path(draft)

    def _delete(self, key: str) -> None:
        """Delete the key's file, and the folders above it that this leaves empty."""
        if self._find(key) is None:
            return
        target = self._write_target(key)
        if target is None:
            return
        with self._translating_errors(key):
            with self._folders_lock:
                with suppress(FileNotFoundError):
                    if key.endswith("/") and not target.is_symlink():
                        target.rmdir()
                    else:
                        target.unlink()
                folder = target.parent
                with suppress(OSError):  # It is not empty.
                    while str(folder) != self._root:
                        folder.rmdir()
                        folder = folder.parent
            with suppress(FileNotFoundError):
                sync_path(folder)

    def _real_path(self, key: str) -> str | None:
        """Return a key's path with links resolved, or None if it leads out of the folder."""
        path = os.path.realpath(os.path.join(self._root, key))
        return path if is_within(path, self._root) else None

    def _write_target(self, key: str) -> Path | None:
        """Return the path that a write replaces, or None if the key leads out of the folder.

        If the key names a symbolic link, this is the link itself, and never the file that it points to.
        """
        parent, _, name = key.removesuffix("/").rpartition("/")
        folder = self._real_path(parent)
        if folder is None or self._real_path(key) is None:
            return None
        return Path(folder, name)

    def _object(self, key: str, path: str, status: os.stat_result, details: Details) -> StoredObject:
        size = 0 if key.endswith("/") else status.st_size
        return StoredObject(self.name, key, size, _etag(status), status.st_mtime, path, details)

    @contextmanager
    def _translating_errors(self, key: str) -> Iterator[None]:
        """Turn the block's OSErrors into our errors about this key. Raises Denied at once if the folder is gone."""
        if not os.path.isdir(self._root) or os.path.realpath(self._root) != self._root:
            raise Denied(
                f"The bucket {self.name} is a link to {self._root}, and there is no such folder.",
                "Check the path, and that its disk is mounted.",
            )
        try:
            yield
        except OSError as error:
            problem = f"{os.path.join(self._root, key)}: {error.strerror}."
            if error.errno in _PLACE_TAKEN:
                raise TrainshedError(problem, "In a linked folder, a name is a file or a folder.") from None
            if error.errno in (*_FORBIDDEN, errno.ENOSPC, errno.EDQUOT):
                raise Denied(problem) from None
            raise Unavailable(problem) from None


def _is_path(key: str) -> bool:
    """Return whether a key can be the path of a file below the folder."""
    return "\0" not in key and all(
        part not in ("", ".", "..")
        and len(part.encode()) <= MAX_NAME_BYTES
        and not part.startswith(DRAFT_PREFIX)
        for part in key.removesuffix("/").split("/")
    )


def _is_object(key: str, path: str, status: os.stat_result) -> bool:
    """Return whether the path is an empty folder, for a key that ends with a slash, or else a regular file."""
    if key.endswith("/"):
        return stat.S_ISDIR(status.st_mode) and not os.listdir(path)
    return stat.S_ISREG(status.st_mode)


def _etag(status: os.stat_result) -> str:
    """Return an ETag made of a file's size and time, since an MD5 would mean reading the file.

    It ends in "-1", like that of a multipart upload, so that clients do not take it for an MD5.
    """
    version = f"{status.st_size} {status.st_mtime_ns}".encode()
    return f"{hashlib.blake2b(version, digest_size=16).hexdigest()}-1"


def _make_folders(folder: Path) -> None:
    """Make a folder and its missing parents, and flush each new name to the disk."""
    for missing in reversed([each for each in (folder, *folder.parents) if not each.is_dir()]):
        missing.mkdir()
        sync_path(missing.parent)
