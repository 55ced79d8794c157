"""Transfers on the service's own machine.

A host links or copies stored objects straight from the disk. It writes an upload into its outbox folder and
reports that in the spool, and the service takes the file from there.

A linked bucket stands for a folder, or for a bucket of an outside store such as AWS's. The service keeps a cache of
outside objects on the disk. A `ListedFile`'s `handle` is the path of its content, or of its place in that cache.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer import integrity
from trainshed.agent.transfer.base import Change, ListedFile, Transfer, link_or_copy
from trainshed.agent.transfer.downloads import Download, download_all
from trainshed.agent.transfer.outbox_file import OutboxFile
from trainshed.model.data.locations import LocalLocation, S3Location
from trainshed.model.errors import NotFound
from trainshed.model.jobs.events import AgentEvent, Published, Withdrawn
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import sync_path


class LocalTransfer(Transfer):
    """Fetches by hard links, and stores through the outbox."""

    def __init__(self, plan: HostPlan, outbox: Path, reporter: Reporter) -> None:
        super().__init__(plan, outbox, reporter)
        self._linked_buckets = plan.service.linked_buckets

    def fetch_all(self, wanted: Sequence[tuple[ListedFile, str]], *, may_share: bool) -> None:
        """Put each file at its target. `may_share` allows hard links, as the targets are never written to."""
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
            # The download has also filled the cache. To save space, replace the target with a link to that copy.
            # A link cannot overwrite a file, so it is made under another name first.
            with suppress(OSError):
                new_link = self._outbox.with_name("cached")
                os.link(cached, new_link)
                os.replace(new_link, download.target)

    def publish(self, changes: Sequence[Change]) -> None:
        events: list[AgentEvent] = []
        for location, outbox_file in changes:
            if isinstance(location, LocalLocation):
                _replace_file(Path(location.path), outbox_file)
            elif location.bucket in self._linked_buckets:
                # Not through the spool, which the service applies at once: a linked store may be slow.
                self._send(location, outbox_file)
            elif outbox_file:
                # `kept` says that we leave the file in the outbox, for the service to remove.
                events.append(Published(outbox_file.path.name, location, outbox_file.etag, kept=True))
            else:
                events.append(Withdrawn(location))
        self._reporter.emit(*events)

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
                if newer == stored:  # It was not replaced, so another try would fail too.
                    if os.path.exists(stored.handle):
                        raise  # The source is there, so the fault is the target's.
                    raise integrity.damaged(stored.location, "It is missing.") from None
                stored = newer


def _check(stored: ListedFile, target: str, *, is_copy: bool) -> None:
    """Raise TrainshedError if an object of our own store is not what was uploaded.

    The content of a hard link is read only if the file has changed since it was stored, so that fetching a large
    data set stays quick.
    """
    if isinstance(stored.location, S3Location) and stored.link is None:
        integrity.check_size(stored.location, target, stored.size)
        if is_copy or os.stat(target).st_mtime > stored.stored_at:
            integrity.check_content(stored.location, target, stored.etag)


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
        sync_path(draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
    outbox_file.discard()
