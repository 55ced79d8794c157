"""How files get from a location to a host, and back.

On the service's machine, a host links or copies stored objects straight from the disk. It writes
an upload into its outbox folder and reports that in the spool, and the service takes the file
from there.
"""

import errno
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer import integrity
from trainshed.agent.transfer.downloads import Download, download_all
from trainshed.agent.transfer.object_http import ObjectHttp, StoreOutOfReach
from trainshed.model.data.locations import LocalLocation, Location, S3Location
from trainshed.model.errors import NotFound, TrainshedError
from trainshed.model.jobs.events import AgentEvent, Published, Withdrawn
from trainshed.model.plans.plan import HostPlan
from trainshed.protocol.http.client import SignedHttp
from trainshed.system.files import copy_file, walk


class ListedFile(NamedTuple):
    """An object or a local file, as a listing gave it."""

    location: Location
    name: str  # The key, or the path.
    size: int
    handle: str  # The path of its content on the disk. For an outside store, where its cached copy would be.
    # Set if its bucket is linked, that is, stands for a folder of the user's or for a bucket of another store.
    link: Literal["folder", "outside"] | None = None
    etag: str = ""
    stored_at: float = 0


class UploadFailed(OSError):
    """A store refused an upload. It is an OSError, so that callers treat it as they treat a disk that fails."""

    def __str__(self) -> str:
        return str(self.strerror)


class OutboxFile:
    """A file in the outbox, hashed as it is written."""

    def __init__(self, outbox: Path) -> None:
        outbox.mkdir(exist_ok=True)
        self.path = outbox / os.urandom(12).hex()
        self._file = self.path.open("xb")
        self._md5 = hashlib.md5(usedforsecurity=False)

    @property
    def etag(self) -> str:
        return self._md5.hexdigest()

    def write(self, data: bytes) -> int:
        self._md5.update(data)
        return self._file.write(data)

    def flush(self) -> None:
        self._file.flush()

    def seal(self) -> None:
        """Flush the file to the disk, and close it."""
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        self.path.unlink(missing_ok=True)


Change = tuple[Location, OutboxFile | None]  # None deletes.


class Transfer(Protocol):
    """Lists, fetches and stores files for one host."""

    def list(self, location: Location, *, needed_prefix: str | None = None) -> Iterator[ListedFile]:
        """Yield the objects whose keys start with the location's, or a folder's files. May raise NotFound.

        Raises TrainshedError if a linked folder cannot serve a file whose key starts with `needed_prefix`.
        """

    def fetch(self, stored: ListedFile, target: Path | str, *, may_share: bool) -> None:
        """Put the file at `target`. With `may_share`, the caller promises that the target is never written to."""

    def fetch_all(self, wanted: Sequence[tuple[ListedFile, str]], *, may_share: bool) -> None:
        """Do as `fetch` does for each object and its target, but side by side where that is quicker."""

    def folder_holding(self, objects: Sequence[ListedFile], names: Sequence[str]) -> Path | None:
        """Return a user's folder that has just these objects under these names, if any. Never write to it."""

    def new_outbox_file(self) -> AbstractContextManager[OutboxFile]:
        """Return a new file to fill. It is sealed when the block ends, or discarded if that raises."""

    def publish(self, changes: Sequence[Change]) -> None:
        """Store or delete each object, in order. Raises OSError."""

    def upload(self, location: S3Location, file: Path) -> None:
        """Store a file by S3's API, waiting for the service if that is down. Raises OSError."""

    def ask(self, route: str) -> dict[str, Any]:
        """Return the answer of one of the service's routes under /_trainshed/."""


class LocalTransfer:
    """Transfers on the service's machine. It fetches by hard links, and stores through the outbox."""

    def __init__(self, plan: HostPlan, outbox: Path, reporter: Reporter) -> None:
        access = plan.service
        patience_s = plan.config.store_timeout_s
        service = SignedHttp(
            access.endpoint,
            access.access_key_id,
            access.secret,
            plan.region,
            patience_s=patience_s,
            ca=access.ca,
        )
        self._http = ObjectHttp(service, patience_s)
        self._linked_buckets = access.linked_buckets
        self._outbox = outbox
        self._reporter = reporter

    def list(self, location: Location, *, needed_prefix: str | None = None) -> Iterator[ListedFile]:
        if isinstance(location, S3Location):
            return self._list_objects(location, needed_prefix)
        files = (entry for _, entry in walk(location.path) if entry.is_file())
        return (
            ListedFile(LocalLocation(file.path), name=file.path, size=file.stat().st_size, handle=file.path)
            for file in files
        )

    def fetch(self, stored: ListedFile, target: Path | str, *, may_share: bool) -> None:
        self.fetch_all([(stored, str(target))], may_share=may_share)

    def fetch_all(self, wanted: Sequence[tuple[ListedFile, str]], *, may_share: bool) -> None:
        # The objects of outside stores that the cache lacks, each with the path that it will have there.
        uncached: dict[Download, str] = {}
        for stored, target in wanted:
            if not (stored.link == "outside" and isinstance(stored.location, S3Location)):
                self._take(stored, target, may_share)  # It is on this machine.
                continue
            try:
                link_or_copy(stored.handle, target, may_share)
            except FileNotFoundError:
                uncached[Download(stored.location, stored.size, target)] = stored.handle
        if uncached:
            download_all(self._http, [*uncached], self._reporter.say)
        if not may_share:
            return
        for download, cached in uncached.items():
            # The download has filled the cache, and one copy on the disk is enough.
            with suppress(OSError):
                spare = self._outbox.with_name("cached")
                os.link(cached, spare)
                os.replace(spare, download.target)

    def folder_holding(self, objects: Sequence[ListedFile], names: Sequence[str]) -> Path | None:
        paths = {name: stored.handle for stored, name in zip(objects, names, strict=True)}
        if not paths or any(stored.link != "folder" for stored in objects):
            return None
        if not names[0]:
            return None
        # If the first object is /data/train/a/1.csv and is named a/1.csv, the folder can only be /data/train.
        folder = objects[0].handle.removesuffix(f"/{names[0].rstrip('/')}")
        if any(path != f"{folder}/{name.rstrip('/')}" for name, path in paths.items()):
            return None  # An object lies elsewhere.
        if any(name not in paths for name, entry in walk(folder) if not entry.is_dir(follow_symlinks=False)):
            return None  # The folder has further files.
        return Path(folder)

    @contextmanager
    def new_outbox_file(self) -> Iterator[OutboxFile]:
        outbox_file = OutboxFile(self._outbox)
        try:
            yield outbox_file
            outbox_file.seal()
        except BaseException:
            outbox_file.discard()
            raise

    def publish(self, changes: Sequence[Change]) -> None:
        events: list[AgentEvent] = []
        for location, outbox_file in changes:
            if isinstance(location, LocalLocation):
                _replace_file(Path(location.path), outbox_file)
            elif location.bucket in self._linked_buckets:
                self._send(location, outbox_file)
            elif outbox_file:
                events.append(Published(outbox_file.path.name, location, outbox_file.etag, kept=True))
            else:
                events.append(Withdrawn(location))
        self._reporter.emit(*events)

    def upload(self, location: S3Location, file: Path) -> None:
        self._write(location, file)

    def ask(self, route: str) -> dict[str, Any]:
        return self._http.ask(route)

    def _take(self, stored: ListedFile, target: str, may_share: bool) -> None:
        """Link or copy a file of this machine to `target`. If it was replaced since the listing, take the new one."""
        while True:
            try:
                link_or_copy(stored.handle, target, may_share)
                _check(stored, target, is_copy=not may_share)
                return
            except FileNotFoundError:
                # The object may have been replaced since it was listed.
                newer = next((each for each in self.list(stored.location) if each.name == stored.name), None)
                if newer is None:
                    raise NotFound(f"{stored.location} was deleted while the job was fetching it.") from None
                if newer == stored:
                    if os.path.exists(stored.handle):
                        raise  # The source is there, so the fault is the target's.
                    raise integrity.damaged(stored.location, "It is missing.") from None
                stored = newer

    def _send(self, location: S3Location, outbox_file: OutboxFile | None) -> None:
        """Store or delete an object over HTTP. The service applies the spool at once, and a store may be slow."""
        try:
            self._write(location, outbox_file.path if outbox_file else None)
        finally:
            if outbox_file:
                outbox_file.discard()

    def _write(self, location: S3Location, file: Path | None) -> None:
        """Upload the file, or with None delete the object."""
        try:
            while True:
                try:
                    return self._http.upload(location, file) if file else self._http.delete(location)
                except StoreOutOfReach:
                    # Wait for the service to come back, unless the host's folder has been removed.
                    if not self._outbox.parent.exists():
                        raise
                    time.sleep(0.5)
        except TrainshedError as error:
            raise UploadFailed(errno.EIO, f"Cannot write {location}. {error}".removesuffix(".")) from None

    def _list_objects(self, location: S3Location, needed_prefix: str | None) -> Iterator[ListedFile]:
        after = ""
        more = True
        while more:
            page = self._http.page(location, after, needed_prefix)
            for what in page["hidden"]:
                self._reporter.notice(f"The linked bucket {location.bucket} leaves out {what}.")
            link = page["link"]
            more = page["more"]
            for each in page["objects"]:
                after = each["key"]
                yield ListedFile(
                    S3Location(location.bucket, each["key"]),
                    name=each["key"],
                    size=each["size"],
                    handle=each["path"],
                    link=link,
                    etag=each["etag"],
                    stored_at=each["modified_at"],
                )


def _check(stored: ListedFile, target: str, *, is_copy: bool) -> None:
    """Raise TrainshedError if an object of our own store is not what was uploaded.

    The content of a hard link is read only if it was written to since, so that staging a large data set stays
    quick.
    """
    if isinstance(stored.location, S3Location) and stored.link is None:
        integrity.check_size(stored.location, target, stored.size)
        if is_copy or os.stat(target).st_mtime > stored.stored_at:
            integrity.check_content(stored.location, target, stored.etag)


def link_or_copy(source: str, target: Path | str, may_share: bool) -> None:
    """Make a hard link where that is allowed and possible, and otherwise a copy."""
    if may_share:
        with suppress(OSError):
            os.link(source, target)
            return
    # A target that is a link to a stored object must not be written through.
    with suppress(FileNotFoundError):
        os.unlink(target)
    copy_file(source, target)


def _replace_file(path: Path, outbox_file: OutboxFile | None) -> None:
    """Put the outbox file at a local path in one step, or with None delete what is there."""
    if outbox_file is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        path.rmdir()  # An emptied folder may have had this name.
    draft = path.with_name(f".{outbox_file.path.name}")
    try:
        link_or_copy(str(outbox_file.path), draft, may_share=True)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
    outbox_file.discard()
