"""What a host does with the object store: it lists, fetches and stores files.

`Transfer` has the part that is the same on every machine, which goes through the service's HTTP API. local.py and
remote.py add how files are fetched and stored.
"""

import errno
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer.object_http import ObjectHttp, StoreOutOfReach
from trainshed.agent.transfer.outbox_file import OutboxFile
from trainshed.model.data.locations import MAX_KEY_BYTES, LocalLocation, Location, S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.plans.plan import HostPlan, UploadedFile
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


Change = tuple[Location, OutboxFile | None]  # None deletes.


class Transfer(ABC):
    """Lists, fetches and stores files for one host."""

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
        self._outbox = outbox
        self._reporter = reporter

    def list(self, location: Location, *, needed_prefix: str | None = None) -> Iterator[ListedFile]:
        """Yield the objects whose keys start with the location's, or a folder's files. May raise NotFound.

        A bucket that is linked to a folder leaves out the files that it cannot serve. With `needed_prefix`, leaving
        out what may be data under that prefix raises TrainshedError, so that a job never gets part of its input.
        """
        if isinstance(location, S3Location):
            return self._list_objects(location, needed_prefix)
        files = (entry for _, entry in walk(location.path) if entry.is_file())
        return (
            ListedFile(LocalLocation(file.path), name=file.path, size=file.stat().st_size, handle=file.path)
            for file in files
        )

    @abstractmethod
    def fetch_all(self, wanted: Sequence[tuple[ListedFile, str]], *, may_share: bool) -> None:
        """Put each file at its target, side by side where that is quicker.

        With `may_share`, the caller promises that the targets are never written to, so a hard link can do for a copy.
        """

    def fetch(self, stored: ListedFile, target: Path | str, *, may_share: bool) -> None:
        """Do as `fetch_all` does, for one file."""
        self.fetch_all([(stored, str(target))], may_share=may_share)

    def fetch_into(
        self, folder: Path, objects: Sequence[ListedFile], names: Sequence[str], *, may_share: bool
    ) -> None:
        """Fetch each object into the folder under its name. A name that ends with a slash makes only a folder."""
        made = set()
        wanted = []
        for stored, name in zip(objects, names, strict=True):
            parent, _, file = name.rpartition("/")
            if parent not in made:
                (folder / parent).mkdir(parents=True, exist_ok=True)
                made.add(parent)
            if file:
                wanted.append((stored, f"{folder}/{name}"))
        self.fetch_all(wanted, may_share=may_share)

    @contextmanager
    def new_outbox_file(self) -> Iterator[OutboxFile]:
        """Yield a new file in the outbox, for the caller to fill and then to `publish`.

        When the block ends, the file is flushed and closed. If the block raises, the file is discarded.
        """
        outbox_file = OutboxFile(self._outbox)
        try:
            yield outbox_file
            outbox_file.seal()
        except BaseException:
            outbox_file.discard()
            raise

    @abstractmethod
    def publish(self, changes: Sequence[Change]) -> None:
        """Store or delete each object, in order. Raises OSError."""

    def publish_listing(self, location: Location, files: Iterable[UploadedFile]) -> None:
        """Store a line of JSON for each file, from which the service learns what this host has uploaded."""
        with self.new_outbox_file() as listing:
            for file in files:
                listing.write(msgspec.json.encode(file) + b"\n")
        self.publish([(location, listing)])

    def upload(self, location: S3Location, file: Path) -> None:
        """Store a file by S3's API, waiting for the service if that is down. Raises OSError."""
        self._write(location, file)

    def ask(self, route: str) -> dict[str, Any]:
        """Return the answer of one of the service's routes under /_trainshed/."""
        return self._http.ask(route)

    def _send(self, location: S3Location, outbox_file: OutboxFile | None) -> None:
        """Store the outbox file over HTTP and discard it, or with None delete the object."""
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
                    # Wait for the service to come back, unless the host's folder is gone, and the job with it.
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


def name_limit_bytes(location: Location) -> int:
    """Return the longest name that a file below the location may have. No S3 client could fetch a longer key."""
    taken = len(location.child("").key.encode()) if isinstance(location, S3Location) else 0
    return MAX_KEY_BYTES - taken
