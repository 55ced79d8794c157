"""Keeps a job's checkpoints in the home until `export.py` has put them in their checkpoint location.

The location is the S3 prefix or the local folder that the job's request names for its checkpoints. A generation is
one state of the job's checkpoint folder, stored as its changes since the one before.
`service/results/checkpoints.py` adds generations, in a thread, since everything here blocks. Each location has
a folder in the home with these files:

    location.json   The location itself, since the folder is named by a hash.
    writer.json     The job that wrote last.
    entries.json    The times, modes, links and folders that go with the objects at the location.
    queue/NUMBER/   Generations that are stored, and are not yet wholly exported.
    arriving/       A generation that is being copied from another disk.
    leaving/        An exported generation that is being deleted.

A generation enters the queue by one rename, and leaves it only after its export. An export is safe
to repeat, so a kill at any point loses nothing.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from trainshed.model.data.locations import Location
from trainshed.model.jobs.checkpoints import MANIFEST, Changes, Entries, decode_changes, decode_entries
from trainshed.model.record import Record
from trainshed.system.files import sync_path, write_durably


class Writer(Record, frozen=True):
    """A job that has stored a generation.

    The last one's KMS key is used for exports, and its creation time shows whether it took over from an earlier job.
    """

    job_id: str = ""
    created_at: float = 0
    kms_key_id: str = ""


class Backlog(msgspec.Struct):
    """Some generations, merged into one."""

    changes: Changes = {}  # The new entry of each changed name, or None if the job has removed it.
    contents: dict[str, Path] = {}  # Where the content of each changed file lies, by the file's name.
    replaced: dict[str, list[Path]] = {}  # Contents that a later generation has made needless.


class CheckpointQueue:
    """The generations of one location that wait for their export."""

    def __init__(self, root: Path, location: Location) -> None:
        self.location = location
        self.folder = root / hashlib.sha256(str(location.child("")).encode()).hexdigest()[:32]
        self._queue = self.folder / "queue"
        self._entries = self.folder / "entries.json"

    def generations(self) -> list[Path]:
        """Return the folders of the generations that wait, oldest first."""
        try:
            return [self._queue / name for name in sorted(os.listdir(self._queue))]
        except FileNotFoundError:
            return []

    def add(self, generation: Path, writer: Writer) -> None:
        """Move a generation's folder, whose files are flushed, to the end of the queue."""
        self._queue.mkdir(parents=True, exist_ok=True)
        if not (self.folder / "location.json").exists():
            _write_json(self.folder / "location.json", self.location)
            sync_path(self.folder.parent)
        if writer != self.read_writer():
            _write_json(self.folder / "writer.json", writer)
        last = max((int(each.name) for each in self.generations()), default=0)
        place = self._queue / f"{last + 1:012}"
        if generation.stat().st_dev == self._queue.stat().st_dev:
            generation.rename(place)
            sync_path(self._queue)
        else:
            self._copy_from_other_disk(generation, place)

    def merge(self, generations: Sequence[Path]) -> Backlog:
        """Return the changes of several generations as one. A later change to a name wins."""
        backlog = Backlog()
        for generation in generations:
            for name, entry in decode_changes((generation / MANIFEST).read_bytes()).items():
                if name in backlog.contents:
                    backlog.replaced.setdefault(name, []).append(backlog.contents.pop(name))
                backlog.changes[name] = entry
                if entry and entry.content:
                    backlog.contents[name] = generation / entry.content
        return backlog

    def prune(self, generations: Sequence[Path]) -> None:
        """Delete each file's content that a later one of these generations replaces, to free the disk.

        An earlier generation is then incomplete by itself, so all of these must be exported together.
        """
        for contents in self.merge(generations).replaced.values():
            for content in contents:
                content.unlink(missing_ok=True)

    def remove(self, generations: Sequence[Path]) -> None:
        """Remove exported generations.

        The oldest goes first. After a kill, those that are left are exported again, and an old one that was left
        without its successors would undo their changes.
        """
        trash = self.folder / "leaving"
        for generation in generations:
            shutil.rmtree(trash, ignore_errors=True)
            generation.rename(trash)
            sync_path(self._queue)
        shutil.rmtree(trash, ignore_errors=True)

    def read_writer(self) -> Writer:
        try:
            return msgspec.json.decode((self.folder / "writer.json").read_bytes(), type=Writer)
        except FileNotFoundError:
            return Writer()

    def read_entries(self) -> Entries:
        try:
            return decode_entries(self._entries.read_bytes())
        except FileNotFoundError:
            return {}

    def write_entries(self, entries: Entries) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        _write_json(self._entries, entries)

    def _copy_from_other_disk(self, generation: Path, place: Path) -> None:
        draft = self.folder / "arriving"
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(generation, draft)
        for path in (*draft.iterdir(), draft):
            sync_path(path)
        draft.rename(place)
        sync_path(self._queue)
        # The rename comes first, so that a kill leaves no half-deleted generation to be added again.
        shutil.rmtree(generation.rename(generation.with_suffix(".copied")))


def locations_with_backlog(root: Path) -> list[Location]:
    """Return the locations that have generations waiting, as after a restart."""
    locations: list[Location] = []
    for described in root.glob("*/location.json"):
        with suppress(FileNotFoundError):
            if os.listdir(described.with_name("queue")):
                locations.append(msgspec.json.Decoder(Location).decode(described.read_bytes()))
    return locations


def _write_json(path: Path, value: object) -> None:
    write_durably(path, msgspec.json.encode(value), draft=path.with_suffix(".draft"))
