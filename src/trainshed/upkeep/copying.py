"""Copies files for a backup, a restore or a repair, so that each is whole or absent after a kill or a power cut.

A copy is first written as a draft, a file named `DRAFT_NAME` beside its target. It is flushed to the disk, and then
renamed. At the end, `Copier.flush` flushes the folders, so that the new names survive a power cut too.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from trainshed.system.files import copy_file, sync_path

DRAFT_NAME = ".trainshed-copy"


class Copier:
    """Copies files. Those that are hard links of one another stay so, where the target's disk has links."""

    def __init__(self) -> None:
        self.copied_bytes = 0
        self._copies: dict[tuple[int, ...], Path] = {}  # By the `_identity` of a source that has hard links.
        self._folders: set[Path] = set()  # Those that are not flushed yet.

    def copy(self, source: Path, target: Path) -> None:
        """Replace `target` with a copy of a file or of a symbolic link. It keeps its mode and its time."""
        draft = self._draft_for(target)
        status = source.lstat()
        if source.is_symlink():
            draft.symlink_to(os.readlink(source))
        elif not self._link_to_earlier_copy(status, draft):
            copy_file(source, draft)
            sync_path(draft)
            # The time from before the copy, so that a file which grew meanwhile counts as changed.
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
            with suppress(PermissionError):  # FAT has no modes.
                shutil.copymode(source, draft)
            self.copied_bytes += status.st_size
        draft.replace(target)
        self.remember(status, target)

    def link_or_copy(self, source: Path, target: Path) -> None:
        """Replace `target` with a hard link to `source`, or with a copy where no link can be made."""
        draft = self._draft_for(target)
        if _try_link(source, draft):
            draft.replace(target)
        else:
            self.copy(source, target)

    def remember(self, source: os.stat_result, copy: Path) -> None:
        """Note where a file's copy is, so that other hard links to the file become links to that copy."""
        if source.st_nlink > 1:
            self._copies[_identity(source)] = copy

    def flush(self) -> None:
        """Put the names of all copies on the disk. Their content is there already."""
        for folder in self._folders:
            if folder.exists():
                sync_path(folder)
        self._folders.clear()

    def make_folder(self, folder: Path) -> None:
        """Make a folder and its parents, and note them for `flush`."""
        self._folders.add(folder)
        if not folder.is_dir():
            self.make_folder(folder.parent)
            folder.mkdir()

    def _link_to_earlier_copy(self, source: os.stat_result, draft: Path) -> bool:
        """Make the draft a hard link to this file's copy under another name. Return False if that cannot be done."""
        earlier = self._copies.get(_identity(source))
        return earlier is not None and _try_link(earlier, draft)

    def _draft_for(self, target: Path) -> Path:
        self.make_folder(target.parent)
        draft = target.with_name(DRAFT_NAME)
        draft.unlink(missing_ok=True)
        return draft


def _identity(status: os.stat_result) -> tuple[int, ...]:
    """Return a key for one file. Its inode number is not enough, since a removed file's is used again."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _try_link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:
        return False
    return True
