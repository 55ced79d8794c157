"""Lists, copies and watches input files that the user can still edit, such as those of a `file://` channel.

A job must not train on files that change under it. So `channels.py` gives it a copy where `is_cheap_to_copy` says
so. Otherwise the job reads the originals, and fails if `SharedFiles` finds that one was altered.
"""

import fcntl
import os
import shutil
import stat
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from trainshed.agent.transfer.base import ListedFile
from trainshed.model.data.prefix import is_within
from trainshed.model.errors import TrainshedError
from trainshed.system.files import copy_file, walk

_SMALL_FILE_COUNT = 256
_SMALL_BYTES = 32 << 20
# A clone is a copy that shares the original's blocks. It takes no space, but it takes time to make and to remove.
_CLONED_FILE_COUNT = 10_000
_FICLONE = 0x40049409  # Linux's ioctl that makes a clone.
_NAMES_SHOWN = 3


class SharedFiles:
    """Notices changes to the user's files that a job reads in place.

    `add` notes each file's version, a hash of its size and time, before the job starts. `describe_changes`
    compares later. There may be millions of files, so they are kept in three parallel sequences.
    """

    def __init__(self) -> None:
        self.paths: list[str] = []
        self._names: list[str] = []
        self._versions = array("q")  # 64-bit integers.

    def add(self, path: str, status: os.stat_result, name: str | None = None) -> None:
        """Remember a file. `name` is what its user calls it, if that is not the path."""
        if stat.S_ISREG(status.st_mode):
            self.paths.append(path)
            self._names.append(name or path)
            self._versions.append(_version(status))

    def describe_changes(self, ignored_folders: Sequence[str]) -> str:
        """Name the files that were written, replaced or removed since `add`, or return an empty text."""
        changed = [
            name
            for path, name, version in zip(self.paths, self._names, self._versions, strict=True)
            if _version_now(path) != version and not any(is_within(name, each) for each in ignored_folders)
        ]
        shown = ", ".join(changed[:_NAMES_SHOWN])
        not_shown = len(changed) - _NAMES_SHOWN
        return f"{shown} and {not_shown:,} more" if not_shown > 0 else shown


def is_cheap_to_copy(paths: Sequence[str], size_bytes: int, target_folder: Path) -> bool:
    """Return whether the files are few and small, or their copies can share the originals' blocks."""
    if len(paths) <= _SMALL_FILE_COUNT and size_bytes <= _SMALL_BYTES:
        return True
    if not 0 < len(paths) <= _CLONED_FILE_COUNT:
        return False
    # If the first file can be cloned into the target, so can the others on the same file system.
    try:
        with open(paths[0], "rb") as original, tempfile.TemporaryFile(dir=target_folder) as clone:
            fcntl.ioctl(clone.fileno(), _FICLONE, original.fileno())
        return len({os.stat(path).st_dev for path in paths}) == 1
    except OSError:
        return False


def files_below(folder: str, *, home: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of every file, following links as an upload would.

    A link to nothing or an unreadable folder raises an error. trainshed's own `home` is left out, and so is a link
    that leads back to a folder above it.
    """
    real_home = os.path.realpath(home)
    # Each folder that is still to be read, with the real paths of the folders on the way to it.
    pending = [(folder, [os.path.realpath(folder)])]
    while pending:
        here, on_the_way = pending.pop()
        with os.scandir(here) as listing:
            entries = list(listing)
        for entry in entries:
            _refuse_broken_link(entry)
            if entry.is_file():
                yield entry.path, entry.stat()
            elif entry.is_dir():
                real = os.path.realpath(entry.path)
                if real != real_home and not any(is_within(above, real) for above in on_the_way):
                    pending.append((entry.path, [*on_the_way, real]))


def folder_holding(objects: Sequence[ListedFile], names: Sequence[str]) -> Path | None:
    """Return the user's folder whose files are exactly these objects, if there is one. Never write to it.

    There can be one only if the objects' bucket is linked to a folder, that is, serves the user's own files.
    An object's `handle` is then its file's path. `names` are the objects' paths within the job's channel.
    """
    paths = {name: stored.handle for stored, name in zip(objects, names, strict=True)}
    if not paths or any(stored.link != "folder" for stored in objects):
        return None
    if not names[0]:  # The folder is worked out from the first name, so that must not be empty.
        return None
    # If the first object is /data/train/a/1.csv and is named a/1.csv, the folder can only be /data/train.
    folder = objects[0].handle.removesuffix(f"/{names[0].rstrip('/')}")
    if any(path != f"{folder}/{name.rstrip('/')}" for name, path in paths.items()):
        return None  # An object lies elsewhere.
    if any(name not in paths for name, entry in walk(folder) if not entry.is_dir(follow_symlinks=False)):
        return None  # The folder has further files.
    return Path(folder)


def copy_folder(source: Path, target: Path, *, home: Path, whole: bool = False) -> None:
    """Copy a folder, following links as an upload would.

    trainshed's `home` is left out, since the copy may lie in it. A link to nothing is left out too,
    unless the copy must be `whole`, which makes such a link an error.
    """
    left_out = partial(_names_left_out, home=home, whole=whole)
    shutil.copytree(
        source, target, ignore=left_out, copy_function=_copy_with_mode_and_times, dirs_exist_ok=True
    )
    target.chmod(0o755)


def copy_mode_and_times(original: str, copy: Path | str) -> None:
    """Give the copy the original's mode and times. Caches such as Hugging Face's know a file by its time."""
    status = os.stat(original)
    os.chmod(copy, status.st_mode & 0o777 | 0o600)  # The owner can always read and write the copy.
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def _names_left_out(folder: str, names: list[str], *, home: Path, whole: bool) -> list[str]:
    """Return those of a folder's entries that `copy_folder` does not copy."""
    paths = {name: Path(folder, name) for name in names}
    if whole:
        for path in paths.values():
            _refuse_broken_link(path)
    real_folder = Path(folder).resolve()
    endless = (home, real_folder, *real_folder.parents)  # Copying one of these folders would never end.
    left_out = []
    for name, path in paths.items():
        is_copied = path.is_file() or (path.is_dir() and path.resolve() not in endless)
        if not is_copied:
            left_out.append(name)
    return left_out


def _copy_with_mode_and_times(original: str, copy: str) -> None:
    copy_file(original, copy)
    copy_mode_and_times(original, copy)


def _refuse_broken_link(entry: os.DirEntry[str] | Path) -> None:
    """Raise TrainshedError if the entry is a link to nothing."""
    if entry.is_symlink() and not os.path.exists(entry):
        raise TrainshedError(
            f"{os.fspath(entry)} is a link to nothing.",
            "Fix the link or remove it, so that the job does not run on a part of its data.",
        )


def _version(status: os.stat_result) -> int:
    """Return a number that changes when the file is written."""
    # Not ctime, which changes when another job links the file.
    return hash((status.st_size, status.st_mtime_ns))


def _version_now(path: str) -> int | None:
    try:
        return _version(os.stat(path))
    except OSError:
        return None
