"""Transfers on another machine than the service's: signed HTTP both ways, with a cache on the node.

A node of a Ray cluster cannot reach the files of the service's store, so it uses our S3 API.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer import integrity
from trainshed.agent.transfer.base import Change, ListedFile, Transfer, link_or_copy
from trainshed.agent.transfer.downloads import Download, download_all
from trainshed.model.data.locations import Location, S3Location
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import free_bytes, walk

_SPARE_BYTES = 1 << 30  # The cache leaves this much of the disk free.


class RemoteTransfer(Transfer):
    """Transfers on a Ray node. A local path means one of the node's, such as a shared file system."""

    def __init__(self, plan: HostPlan, outbox: Path, reporter: Reporter, cache: Path) -> None:
        super().__init__(plan, outbox, reporter)
        self._cache = ObjectCache(cache, int(plan.config.node_cache_gb * 1e9))

    def list(self, location: Location, *, needed_prefix: str | None = None) -> Iterator[ListedFile]:
        for stored in super().list(location, needed_prefix=needed_prefix):
            # A linked bucket stands for a user's folder or for a bucket of an outside store. Such a folder is on
            # the service's machine, so a node must download from it as from an outside store.
            yield stored._replace(link="outside") if stored.link == "folder" else stored

    def fetch_all(self, wanted: Sequence[tuple[ListedFile, str]], *, may_share: bool) -> None:
        missing: dict[Download, ListedFile] = {}
        for stored, target in wanted:
            if not isinstance(stored.location, S3Location):
                link_or_copy(stored.handle, target, may_share)  # `handle` is the local file's path.
            elif not self._cache.take(stored, target, may_share):
                missing[Download(stored.location, stored.size, target)] = stored
        if not missing:
            return
        room_bytes = self._cache.make_room(sum(download.size for download in missing))
        for download, etag in download_all(self._http, [*missing], self._reporter.say).items():
            listed = missing[download]
            # The check takes the ETag for an MD5, which a linked bucket's ETag need not be.
            if listed.link is None:
                integrity.check_content(download.location, download.target, etag)
            is_unchanged_since_listing = etag == listed.etag
            if is_unchanged_since_listing and download.size <= room_bytes:
                self._cache.keep(listed, download.target, may_share)
                room_bytes -= download.size

    def publish(self, changes: Sequence[Change]) -> None:
        try:
            for location, outbox_file in changes:
                assert isinstance(location, S3Location), "A job with local outputs is not placed on a node"
                self._send(location, outbox_file)
        finally:
            for _, outbox_file in changes:
                if outbox_file:
                    outbox_file.discard()


class ObjectCache:
    """Whole objects by name and ETag, shared by a node's jobs. The least recently used go first."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes
        folder.mkdir(parents=True, exist_ok=True)

    def take(self, stored: ListedFile, target: str, may_share: bool) -> bool:
        """Put the cached object at `target`, and return whether the cache had it."""
        path = self._path(stored)
        try:
            status = path.stat()
            if status.st_size != stored.size:  # A power cut has left the cached file incomplete.
                return False
            # The access time records the last use, for `make_room`.
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
            link_or_copy(str(path), target, may_share)
        except FileNotFoundError:
            return False
        return True

    def keep(self, stored: ListedFile, source: str, may_share: bool) -> None:
        """Add the downloaded file `source` to the cache. With `may_share` it is linked, and otherwise copied."""
        draft = self._folder / f"draft-{os.urandom(8).hex()}"
        with suppress(OSError):  # A failure to cache does no harm, since the job has its copy.
            try:
                link_or_copy(source, draft, may_share)
                draft.replace(self._path(stored))
            finally:
                draft.unlink(missing_ok=True)

    def make_room(self, size_bytes: int) -> int:
        """Remove old objects until `size_bytes` more would fit, and return how many bytes may now be added.

        Running jobs lose nothing by that, since they have their own links or copies.
        """
        entries = []
        for _, entry in walk(self._folder):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_atime_ns, entry.stat().st_size, entry.path))
        used_bytes = sum(size for _, size, _ in entries)
        disk_limit_bytes = used_bytes + free_bytes(self._folder) - _SPARE_BYTES
        limit_bytes = min(self._limit_bytes, disk_limit_bytes)
        for _, size, path in sorted(entries):
            if used_bytes + size_bytes <= limit_bytes:
                break
            Path(path).unlink(missing_ok=True)
            used_bytes -= size
        return limit_bytes - used_bytes

    def _path(self, stored: ListedFile) -> Path:
        return self._folder / hashlib.sha256(f"{stored.etag} {stored.location}".encode()).hexdigest()
