"""The sizes and times of a local folder's files, so that a later run can tell whether they changed.

An agent reads the state of a job's local inputs. The service reads it again to compare, as for `trainshed rerun`.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FILES_NAMED = 100  # How many files a state lists. The others count only in its digest and size.


class FolderState(NamedTuple):
    """A summary of a folder's files at one time."""

    first_files: dict[str, tuple[int, int]]  # Size and time in nanoseconds, by relative path.
    digest: str  # A hash of all files' names, sizes and times. No content is read.
    size_bytes: int
    links: list[str]  # The relative paths of its symbolic links.


def read_folder_state(
    folder: Path, on_file: Callable[[str, os.stat_result], None] = lambda path, status: None
) -> FolderState:
    """Return a folder's state, and call `on_file` with each file's full path and status.

    A symbolic link counts as a file with its target's size and time, so a link to a folder is not entered.
    Whatever cannot be read is left out.
    """
    first: dict[str, tuple[int, int]] = {}
    digest = hashlib.sha256()
    size = 0
    links = []
    pending = [""]  # The folders still to read, as prefixes such as "train/".
    while pending:
        prefix = pending.pop()
        entries = []
        with suppress(OSError), os.scandir(folder / prefix) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            name = prefix + entry.name
            if entry.is_symlink():
                links.append(name)
            elif entry.is_dir():
                pending.append(name + "/")
                continue
            with suppress(OSError):
                status = entry.stat()
                on_file(entry.path, status)
                size += status.st_size
                # A name that is not valid UTF-8 gets escapes, so that it can be stored as text.
                escaped_name = name.encode(errors="backslashreplace")
                digest.update(b"%b\0%d %d\n" % (escaped_name, status.st_size, status.st_mtime_ns))
                if len(first) < FILES_NAMED:
                    first[escaped_name.decode()] = (status.st_size, status.st_mtime_ns)
    return FolderState(first, digest.hexdigest(), size, links)
