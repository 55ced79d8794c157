"""Turns a snapshot into a generation, and hands that to the service.

A snapshot (snapshot.py) has the folder's listing at one moment, and copies of the files that have changed.

A generation is one whole state of the checkpoint folder. It travels as a folder with copies of the changed
files, and a manifest of the changes in which None marks a deletion. On the service's machine, the service
takes that folder from the host's outbox when it reads the event `CheckpointTaken`. From a Ray node, the
folder is uploaded first.
"""

import os
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec

from trainshed.agent.checkpoints.listing import TOP, FileVersion, Listing
from trainshed.agent.checkpoints.snapshot import Snapshot
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.transfer.base import Transfer
from trainshed.agent.transfer.integrity import md5_of
from trainshed.model.jobs.checkpoints import MANIFEST, Changes, Entry, upload_location
from trainshed.model.jobs.events import CheckpointTaken
from trainshed.model.plans.plan import HostPlan
from trainshed.system.files import remove_tree, sync_path

T = TypeVar("T")
R = TypeVar("R")

# Files are synced to the disk in several threads, since the file system can serve many syncs with one write.
_THREADS = 8


class _Generation(NamedTuple):
    folder: Path
    changes: Changes


class Outbox:
    """Sends each snapshot's changes, and remembers the state that has been sent."""

    def __init__(self, plan: HostPlan, transfer: Transfer, reporter: Reporter) -> None:
        self._plan = plan
        self._transfer = transfer
        self._reporter = reporter
        self.stored: Listing = {}  # The state that a retry would get.
        # Files that the job has never closed. Users see them under the S3 prefix, but a retry does not get them.
        self.unfinished: Listing = {}
        self._last: _Generation | None = None  # The last one that was left for the service.

    def send(self, snapshot: Snapshot) -> None:
        """Send what has changed since the last generation. Raises OSError, and then nothing has changed."""
        stored, unfinished = self._state_after(snapshot)
        changes = self._changes_in(snapshot, stored=stored, unfinished=unfinished)
        folder = snapshot.target
        if not changes:
            remove_tree(folder)
        elif self._plan.service.is_remote:
            self._upload(folder, changes)
        else:
            self._leave_for_service(folder, changes)
        self.stored = stored
        self.unfinished = unfinished

    def _state_after(self, snapshot: Snapshot) -> tuple[Listing, Listing]:
        """Return what `stored` and `unfinished` will be once the snapshot has been sent.

        A file is "left open" if the job keeps it open across its saves, so its content may be half written.
        A retry gets the version of it that was stored before. If there is none, the file is unfinished.
        """
        listing = snapshot.look.listing
        left_open = snapshot.look.left_open
        stored = {name: version for name, version in listing.items() if name not in left_open}
        stored |= {name: self.stored[name] for name in left_open if name in self.stored}
        unfinished = {name: listing[name] for name in left_open - stored.keys()}
        return stored, unfinished

    def _changes_in(self, snapshot: Snapshot, *, stored: Listing, unfinished: Listing) -> Changes:
        """Seal the snapshot's copies, and return the manifest that leads from the last state to the given one."""
        listing = snapshot.look.listing
        deleted = {*self.stored, *self.unfinished} - listing.keys()
        changes: Changes = dict.fromkeys(deleted)

        # Folders and links have no copies, so their changes are found by comparing the two states.
        for name, version in stored.items():
            if not version.is_file and version != self.stored.get(name):
                changes[name] = _entry(version)

        etags = _map_in_threads(self._seal, list(snapshot.copies.values()))
        for (name, copy), etag in zip(snapshot.copies.items(), etags, strict=True):
            changes[name] = _entry(listing[name], content=copy.name, etag=etag, unfinished=name in unfinished)

        changes.pop(TOP, None)  # This entry is the checkpoint folder itself, which is not stored.
        return changes

    def _seal(self, copy: Path) -> str:
        """Make a copy ready to be stored, and return its ETag. One that will be uploaded needs no sync."""
        copy.chmod(0o644)
        if not self._plan.service.is_remote:
            sync_path(copy)
        return md5_of(copy)

    def _upload(self, folder: Path, changes: Changes) -> None:
        """Upload a generation's files and its manifest, and tell the service where they are."""
        location = upload_location(self._plan.config.region, self._plan.job_id).child(folder.name)
        (folder / MANIFEST).write_bytes(msgspec.json.encode(changes))
        _map_in_threads(
            lambda file: self._transfer.upload(location.child(file.name), file), [*folder.iterdir()]
        )
        self._reporter.emit(CheckpointTaken(folder.name, location))
        remove_tree(folder)

    def _leave_for_service(self, folder: Path, changes: Changes) -> None:
        """Finish a generation's folder in the outbox, and tell the service to take it."""
        superseded = self._absorb_last(folder, changes)  # This may add to `changes`.
        (folder / MANIFEST).write_bytes(msgspec.json.encode(changes))
        for path in (folder / MANIFEST, folder):
            sync_path(path)
        self._reporter.emit(CheckpointTaken(folder.name))
        self._last = _Generation(folder, changes)
        # The older generation may go only once the event for this one is in the spool, which is when `flush`
        # returns True. It is renamed first, so that the service never finds it half removed.
        if superseded and self._reporter.flush():
            with suppress(FileNotFoundError):  # The service has come back, and has taken it after all.
                remove_tree(superseded.rename(superseded.with_suffix(".superseded")))

    def _absorb_last(self, folder: Path, changes: Changes) -> Path | None:
        """Merge the last generation into this one, if the service has not taken it yet.

        Its entries are added to `changes`, and its copies are linked into `folder`. Return its folder, which can
        then be removed, or None if nothing was merged. So only one generation waits while the service is down.
        """
        if self._last is None or not self._last.folder.exists():
            return None
        last_folder, last_changes = self._last
        still_true = {name: entry for name, entry in last_changes.items() if name not in changes}
        try:
            for entry in still_true.values():
                if entry and entry.content:
                    os.link(last_folder / entry.content, folder / entry.content)
        except OSError:
            return None  # The service may have just taken it. If not, both generations wait.
        changes.update(still_true)
        return last_folder


def _entry(version: FileVersion, content: str = "", etag: str = "", *, unfinished: bool = False) -> Entry:
    """Return a manifest's entry. For a file, `content` is the name of its copy in the generation's folder."""
    kind: Literal["file", "folder", "link"] = "link"
    if version.is_file:
        kind = "file"
    elif version.is_folder:
        kind = "folder"
    return Entry(
        kind=kind,
        modified_ns=version.modified_ns,
        mode=stat.S_IMODE(version.mode) & 0o777,
        target=version.target,
        etag=etag,
        content=content,
        unfinished=unfinished,
    )


def _map_in_threads(work: Callable[[T], R], items: list[T]) -> list[R]:
    if len(items) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(work, items))
