"""Checks a home's database against its files, and repairs what it can, for `trainshed doctor`.

A repair removes no data. A file that is damaged, or that the database does not know, is kept in the folder
`Home.set_aside`.

A blob is the file that holds an object's bytes. A pin is a hard link that a running backup makes to a file, so
that the file outlasts its removal until it has been copied.
"""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.store.objects.blobs import SHARDS
from trainshed.system.files import remove_tree
from trainshed.system.home import Home, take_lock
from trainshed.upkeep.access import read_transaction, require_readable
from trainshed.upkeep.backup_folder import BackupFolder
from trainshed.upkeep.copying import Copier
from trainshed.upkeep.inventory import (
    Mismatch,
    blobs_in,
    expected_files,
    find_mismatches,
    garbage_files,
    is_blob,
    size_of,
)

# A new file is in place a little before the database names it, so only older files count as unnamed.
_SETTLED_AFTER_S = 60


class CheckReport(NamedTuple):
    """How a home's files differ from its database."""

    checked_files: int
    mismatches: list[Mismatch]
    unnamed: list[str]  # Objects' files that the database does not know, and that `gc` would remove.
    has_stale_pins: bool  # A backup was killed, and its hard links still keep removed files on the disk.


def check(home: Home) -> CheckReport:
    """Compare the files' sizes with the database, reading no content. The service may run meanwhile."""
    require_readable(home)
    present = set(blobs_in(home.root))
    with read_transaction(home) as connection:
        expected = expected_files(connection)
        unnamed = present - expected.keys() - garbage_files(connection)
    if mismatches := find_mismatches(expected, home.root.joinpath):
        # The service may have removed or rewritten a file since the database was read, so each is checked again.
        with read_transaction(home) as connection:
            now = expected_files(connection)
        suspects = {each.name: now[each.name] for each in mismatches if each.name in now}
        mismatches = find_mismatches(suspects, home.root.joinpath)
    # A repair links a file into `set_aside` and leaves it in place. Such a file is not reported again.
    unnamed = {
        name for name in unnamed if _is_settled(home.root / name) and not (home.set_aside / name).exists()
    }
    return CheckReport(len(expected), mismatches, sorted(unnamed), _has_stale_pins(home))


def repair(home: Home, backup: Path | None) -> Iterator[str]:
    """Fix what `check` finds, and yield a sentence for each thing done."""
    findings = check(home)
    copier = Copier()
    for folder in (home.logs, home.jobs, *(home.objects / name for name in (*SHARDS, "drafts"))):
        copier.make_folder(folder)
    for name in findings.unnamed:
        with suppress(FileNotFoundError):
            copier.link_or_copy(home.root / name, home.set_aside / name)
    if findings.unnamed:
        yield f"Kept the files that the database does not name in {home.set_aside}."
    with home.open_lock(home.backup_lock) as lock:
        if findings.has_stale_pins and take_lock(lock):
            remove_tree(home.backing_up)
            yield "Removed the links that an unfinished backup had left."
    if backup:
        yield from _copy_back(home, BackupFolder(backup), findings.mismatches, copier)
    copier.flush()


def _copy_back(home: Home, folder: BackupFolder, mismatches: list[Mismatch], copier: Copier) -> Iterator[str]:
    """Replace each missing or damaged file for which the backup has a fitting copy, and yield a sentence for it."""
    with folder.reading() as label:
        for name, expected, size_bytes in mismatches:
            copy = folder.locate(label.snapshot, name)
            # The size of an unfinished upload's file does not show whether the copy has all of its parts.
            may_lack_parts = is_blob(name) and expected.may_be_longer
            if may_lack_parts or not expected.fits(size_of(copy)):
                continue
            if size_bytes is not None:  # The damaged file is safely set aside before it is replaced.
                copier.link_or_copy(
                    home.root / name, home.set_aside / f"{name}.damaged-{secrets.token_hex(4)}"
                )
                copier.flush()
            copier.copy(copy, home.root / name)
            yield f"Copied {expected.what} back from the backup."


def _is_settled(path: Path) -> bool:
    try:
        return time.time() - os.stat(path).st_mtime > _SETTLED_AFTER_S
    except FileNotFoundError:
        return False


def _has_stale_pins(home: Home) -> bool:
    """Return whether a backup's folder of hard links is there although no backup holds the lock."""
    if not home.backing_up.exists():
        return False
    with home.open_lock(home.backup_lock) as lock:
        return take_lock(lock)
