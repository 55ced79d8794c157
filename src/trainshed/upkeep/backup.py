"""Makes a consistent copy of a home while its service runs, for `trainshed backup`.

The database is copied as it was at one moment, and the files must fit that copy, although the service goes on replacing
and removing them. So each file first gets a pin: a hard link in a folder of the home, which keeps its content until it
has been copied. `_Snapshot.take` goes through these steps:

1. Pin the blobs, which are the objects' files, unless an earlier backup has them.
2. Open a read transaction at a moment when the state files are not changing, and pin them. They are the home's keys,
   settings, queued checkpoints and the like.
3. Pin the blobs that are new since step 1, the logs and what jobs have left. Copy the database.
4. Copy the pinned files. One that has not changed since the earlier backup is linked from there.
5. Check the copy against the database. If the service removed a file before it was pinned, `back_up` tries again.

The backup's folder has the blobs, which its snapshots share, and a numbered snapshot with all other files. Its label
says which snapshot is complete, so writing the label is what makes the new snapshot replace the earlier one.

`backup_folder.py` describes that folder, and `contents.py` says which files are taken.
"""

import itertools
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trainshed.model.errors import TrainshedError
from trainshed.store.upgrades.migrate import copy_database
from trainshed.system.files import remove_tree, sync_path
from trainshed.system.home import Home, take_lock
from trainshed.upkeep.access import read_transaction, require_readable
from trainshed.upkeep.backup_folder import LAYOUT, BackupFolder, Label
from trainshed.upkeep.contents import job_files, state_files
from trainshed.upkeep.copying import DRAFT_NAME, Copier
from trainshed.upkeep.inventory import (
    Expected,
    Mismatch,
    blobs_in,
    expected_files,
    find_mismatches,
    garbage_files,
    is_blob,
    size_of,
)

_MAX_TRIES = 10
_QUIET_TIMEOUT_S = 120


class BackupReport(NamedTuple):
    """What a backup holds, and what it cost."""

    files: int
    copied_bytes: int
    problems: list[str]  # What the backup lacks, since the home lacks it too or it cannot be read.


def back_up(home: Home, root: Path) -> BackupReport:
    """Bring the backup in `root` up to date, or make it."""
    require_readable(home)
    folder = BackupFolder(root)
    with _writing(home, folder) as label:
        try:
            return _take_until_whole(home, folder, label)
        except sqlite3.Error as error:
            raise TrainshedError(
                f"Cannot copy {home.database} to {root}: {error}.", "Any earlier backup there is as it was."
            ) from None
        finally:
            remove_tree(home.backing_up)


@contextmanager
def _writing(home: Home, folder: BackupFolder) -> Iterator[Label]:
    """Lock the folder and yield its label. Raises unless it is empty or a backup of this home."""
    root = folder.root
    if root.is_relative_to(home.root):
        raise TrainshedError(f"{root} is inside the home.", "Name a folder elsewhere, best on another disk.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_new = not folder.label_file.exists()
    if is_new and set(root.iterdir()) - {folder.lock_file, folder.label_draft, root / "lost+found"}:
        raise TrainshedError(f"{root} is neither empty nor a backup.", "Name a new folder.")
    with home.open_lock(home.backup_lock) as home_lock, folder.lock_file.open("a+b") as folder_lock:
        if not take_lock(home_lock, patience_s=0.5) or not take_lock(folder_lock):
            raise TrainshedError("Another backup or a restore is under way.", "Try again when it is done.")
        if not folder.label_file.exists():  # Another backup may have written one before we had the locks.
            with suppress(PermissionError):  # FAT has no modes.
                root.chmod(0o700)  # It will hold keys.
            folder.write_label(Label(LAYOUT, _home_id(home), str(home.root)))
        label = folder.read_label()
        if label.home_id != _home_id(home):
            raise TrainshedError(
                f"{root} is the backup of another home, which was at {label.home}. It was not changed.",
                "Name a new folder, or run `trainshed restore` to get that home back.",
            )
        yield label


def _home_id(home: Home) -> str:
    """Return the random id by which a backup knows its home, and make one at the first backup."""
    if not size_of(home.backup_id):
        home.backup_id.write_text(secrets.token_hex(16))
        sync_path(home.backup_id)
    return home.backup_id.read_text()


def _take_until_whole(home: Home, folder: BackupFolder, label: Label) -> BackupReport:
    """Take snapshots until one is whole, and make that one replace the snapshot that the label names."""
    for _ in range(_MAX_TRIES):
        snapshot = _Snapshot(home, folder, label.snapshot + 1)
        report = snapshot.take()
        if report is None:
            continue
        new_label = replace(label, home=str(home.root), snapshot=snapshot.number, taken_at=snapshot.taken_at)
        folder.write_label(new_label)
        snapshot.remove_earlier()
        return report
    raise TrainshedError(
        f"In {_MAX_TRIES} tries, files were removed from {home.root} before they could be copied.",
        "Try again when jobs save less often. Any earlier backup is as it was.",
    )


class _Snapshot:
    """One try at a backup. A file's name here is its path within the home."""

    def __init__(self, home: Home, folder: BackupFolder, number: int) -> None:
        self._home = home
        self._folder = folder
        self.number = number
        self.taken_at = time.time()
        self._copier = Copier()
        self._earlier_blobs = set(blobs_in(folder.root))  # Earlier backups have copied these.
        self._needed_blobs: set[str] = set()  # The blobs of this snapshot, which `take` finds.
        self._pins: dict[str, Path] = {}  # By the file's name.
        self._pin_numbers = itertools.count()
        self._problems: list[str] = []

    def take(self) -> BackupReport | None:
        """Write the snapshot. Return None if the service removed a file too soon, so that it is not whole."""
        home = self._home
        self._start_afresh()
        # The service removes a replaced blob after two seconds, so the pinning in the transaction must be quick.
        # Most blobs are therefore pinned before it.
        self._pin_new_blobs()
        with self._quiet_moment() as (connection, state_pins):
            expected = expected_files(connection)
            # Garbage is the blobs that the service is about to remove.
            present = self._pin_new_blobs() - garbage_files(connection)
            self._needed_blobs = present | {name for name in expected if is_blob(name)}
            job_pins = {name: self._pin(name, path) for name, path in job_files(home, connection)}
            copy_database(connection, self._place(home.database.name))
        other_pins = state_pins | job_pins  # Of all files but the blobs and the database.
        # Logs go before blobs, since a log that has reached its size limit is overwritten as its job goes on.
        for name, source in other_pins.items():
            self._copy_if_changed(name, source)
        self._copy_blobs(expected)
        # A state file that could not be linked had nothing to keep it, and may have gone before it was copied.
        if not all(os.path.lexists(pin) for pin in state_pins.values()):
            return None
        lacking = self._fill_gaps(expected)
        if lacking and self._was_any_removed_meanwhile(lacking):
            return None
        self._copier.flush()
        problems = [*map(str, lacking), *self._problems]
        file_count = len(self._needed_blobs) + len(other_pins) + 1  # With the database.
        return BackupReport(file_count, self._copier.copied_bytes, problems)

    def remove_earlier(self) -> None:
        """Remove the other snapshots, and the objects' files that only they needed."""
        for snapshot in self._folder.root.glob("snapshot-*"):
            if snapshot != self._folder.snapshot(self.number):
                remove_tree(snapshot)
        for name in self._earlier_blobs - self._needed_blobs:
            self._place(name).unlink()
        for draft in self._folder.root.glob(f"objects/*/{DRAFT_NAME}"):
            draft.unlink()

    def _start_afresh(self) -> None:
        """Make empty folders for this snapshot and for the pins, in place of what a failed try has left."""
        remove_tree(self._folder.snapshot(self.number))
        remove_tree(self._home.backing_up)
        self._home.backing_up.mkdir()
        self._copier.make_folder(self._folder.snapshot(self.number))

    @contextmanager
    def _quiet_moment(self) -> Iterator[tuple[sqlite3.Connection, dict[str, Path]]]:
        """Yield a read transaction, and the pins of the state files by name.

        It tries until those files are the same before and after the transaction begins, so that they fit the database.
        """
        deadline = time.monotonic() + _QUIET_TIMEOUT_S
        while time.monotonic() < deadline:
            pins = {name: self._pin(name, path) for name, path in state_files(self._home)}
            with read_transaction(self._home) as connection:
                if _are_the_same_files(pins, dict(state_files(self._home))):
                    yield connection, pins
                    return
            for pin in pins.values():
                if pin.parent == self._home.backing_up:  # A file that could not be linked is its own pin.
                    pin.unlink()
            time.sleep(0.02)
        raise TrainshedError(
            f"For {_QUIET_TIMEOUT_S} s, checkpoints in {self._home.root} changed without a pause.",
            "Try again when jobs save less often. Any earlier backup is as it was.",
        )

    def _pin_new_blobs(self) -> set[str]:
        """Pin the objects' files that the backup lacks, and return the names of all in the home."""
        names = set(blobs_in(self._home.root))
        for name in names - self._earlier_blobs - self._pins.keys():
            self._pin(name, self._home.root / name)
        return names

    def _pin(self, name: str, path: Path) -> Path:
        """Make a hard link to the file, and return the link's path. If that fails, return the file's own path."""
        pin = self._home.backing_up / str(next(self._pin_numbers))
        try:
            os.link(path, pin, follow_symlinks=False)
        except OSError:
            pin = path
        self._pins[name] = pin
        return pin

    def _copy_if_changed(self, name: str, source: Path) -> None:
        """Copy a file into the snapshot, or link the earlier snapshot's copy if the file has not changed since."""
        earlier = self._folder.locate(self.number - 1, name)
        if _looks_the_same(source, earlier):
            self._copier.link_or_copy(earlier, self._place(name))
            with suppress(FileNotFoundError):
                self._copier.remember(source.lstat(), self._place(name))
        else:
            self._copy(name, source)

    def _copy_blobs(self, expected: Mapping[str, Expected]) -> None:
        """Copy the blobs of which the backup has no complete copy yet."""
        whole = {
            name
            for name in self._needed_blobs & self._earlier_blobs
            if self._is_stored_whole(name, expected.get(name))
        }
        # A new blob may be a hard link to one of these. If the copier knows their copies, it links to them.
        for name in whole:
            with suppress(FileNotFoundError):
                self._copier.remember((self._home.root / name).stat(), self._place(name))
        for name in sorted(self._needed_blobs - whole):
            self._copy(name, self._pins.get(name, self._home.root / name))

    def _is_stored_whole(self, name: str, expected: Expected | None) -> bool:
        """Return whether an earlier backup's copy of a blob will do. An unfinished upload's blob may have new parts."""
        if expected is None:  # The database does not name the blob, so there is no size to check.
            return True
        return not expected.may_be_longer and expected.fits(size_of(self._place(name)))

    def _copy(self, name: str, source: Path) -> None:
        """Copy a file into the backup. One that is gone is passed over, and one that is unreadable is reported."""
        if not os.path.lexists(source):
            return  # If the database needs it, the check at the end says so.
        if not source.is_symlink() and (source.is_dir() or not os.access(source, os.R_OK)):
            self._problems.append(f"{self._home.root / name} cannot be read")
            return
        try:
            self._copier.copy(source, self._place(name))
        except FileNotFoundError:
            if os.path.lexists(source):
                raise

    def _fill_gaps(self, expected: Mapping[str, Expected]) -> list[Mismatch]:
        """Keep the earlier backup's copy of each file that the home has lost, and return the remaining mismatches."""
        lacking = []
        for mismatch in find_mismatches(expected, self._place):
            earlier = self._folder.locate(self.number - 1, mismatch.name)
            earlier_has_more = (size_of(earlier) or 0) > (mismatch.size_bytes or 0)  # None means no file.
            if earlier_has_more:
                self._copier.link_or_copy(earlier, self._place(mismatch.name))
            if not mismatch.expected.fits(size_of(self._place(mismatch.name))):
                lacking.append(mismatch)
        return lacking

    def _was_any_removed_meanwhile(self, lacking: list[Mismatch]) -> bool:
        """Return whether the database no longer names one of these files, so that another try would not need it.

        A file that the database still names is lost from the home, and no other try would find it.
        """
        with read_transaction(self._home) as connection:
            still_expected = expected_files(connection)
        return any(mismatch.name not in still_expected for mismatch in lacking)

    def _place(self, name: str) -> Path:
        """Return where this snapshot keeps a file."""
        return self._folder.locate(self.number, name)


def _are_the_same_files(before: Mapping[str, Path], after: Mapping[str, Path]) -> bool:
    if before.keys() != after.keys():
        return False
    try:
        return all(os.path.samestat(before[name].lstat(), after[name].lstat()) for name in before)
    except FileNotFoundError:
        return False


def _looks_the_same(source: Path, copy: Path) -> bool:
    """Return whether a copy has the size and the modification time of its source."""
    try:
        ours = source.lstat()
        theirs = copy.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return not copy.is_symlink() and (ours.st_size, ours.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns)
