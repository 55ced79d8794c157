"""The layout of a backup's folder, which `backup.py` writes and `restore.py` and `check.py` read.

    backup.json     the label, which says whose backup it is and which snapshot is complete
    backup.new      the next label, while it is being written
    lock            locked by whoever reads or writes the backup
    objects/        the objects' files, which never change, and so serve one snapshot after another
    snapshot-N/     the database and all other files

A new backup only adds files until it replaces backup.json, so the earlier one is usable until then.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.system.files import write_durably
from trainshed.system.home import take_lock
from trainshed.upkeep.inventory import is_blob

LAYOUT = 1  # The version of this layout.


class Label(msgspec.Struct, frozen=True):
    """The content of backup.json."""

    layout: int
    home_id: str
    home: str  # The home's path, for messages.
    snapshot: int = 0  # The number of the complete snapshot, or 0 until the first backup has finished.
    taken_at: float = 0


class BackupFolder:
    """The paths in a backup, and its label."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.label_file = root / "backup.json"
        self.label_draft = root / "backup.new"
        self.lock_file = root / "lock"

    def snapshot(self, number: int) -> Path:
        return self.root / f"snapshot-{number}"

    def locate(self, number: int, name: str) -> Path:
        """Return where the snapshot `number` keeps a file, whose `name` is its path within a home."""
        return (self.root if is_blob(name) else self.snapshot(number)) / name

    def read_label(self) -> Label:
        try:
            label = msgspec.json.decode(self.label_file.read_bytes(), type=Label)
        except msgspec.DecodeError as error:
            raise TrainshedError(f"{self.label_file} is damaged: {error}.", "Use another backup.") from None
        if label.layout > LAYOUT:
            raise TrainshedError(f"{self.root} was written by a later trainshed.", "Upgrade trainshed.")
        return label

    def write_label(self, label: Label) -> None:
        write_durably(self.label_file, msgspec.json.encode(label), draft=self.label_draft)

    @contextmanager
    def reading(self) -> Iterator[Label]:
        """Yield the label of a whole backup, and keep a new one from changing the folder meanwhile."""
        if not self.label_file.exists():
            raise TrainshedError(
                f"{self.root} is not a backup: it has no {self.label_file.name}.",
                "Name the folder that you gave to `trainshed backup`.",
            )
        # An existing lock file is opened only for reading, since a backup may be on a read-only disk.
        with self.lock_file.open("rb" if self.lock_file.exists() else "a+b") as lock:
            if not take_lock(lock, shared=True):
                raise TrainshedError(
                    f"A backup is being written to {self.root}.", "Try again when it is done."
                )
            label = self.read_label()
            if not label.snapshot:
                raise TrainshedError(
                    f"The first backup to {self.root} never finished.", "Use another backup."
                )
            yield label
