"""Lists a folder so exactly that two equal listings prove that nothing in it changed between them.

The agent compares such listings of a job's checkpoint folder, to sync the folder: to copy its changes to storage.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.model.data.locations import MAX_KEY_BYTES
from trainshed.system.files import is_real_folder, is_too_deep

TOP = ""  # The name of the folder itself.


class FileVersion(NamedTuple):
    """The state of a file, a folder or a link. It differs after any change."""

    mode: int
    inode: int  # The file's number on its disk. Another file under the same name has another.
    size: int
    modified_ns: int
    changed_ns: int  # Its ctime. Unlike the modification time, no program can set it back.
    target: str = ""  # Where a symbolic link points. It is empty for anything else.

    @classmethod
    def of(cls, status: os.stat_result, target: str = "") -> "FileVersion":
        return cls(
            status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, target
        )

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def has_content_of(self, other: "FileVersion") -> bool:
        """Return whether it is the same file, and has not been written to.

        `changed_ns` is not compared, since a rename or a new hard link changes it too.
        """
        return (self.inode, self.size, self.modified_ns) == (other.inode, other.size, other.modified_ns)


# The keys are paths below the folder, such as "step-1" and "step-1/model.pt", and `TOP`.
Listing = dict[str, FileVersion]


def list_folder(folder: Path, name_limit_bytes: int, notice: Callable[[str], None]) -> Listing:
    """Return the folder's files, folders and links by name, following no link.

    What cannot be synced, such as a name of over `name_limit_bytes`, is left out and reported to `notice`.
    Raises PermissionError for a folder that cannot be read, since its files would otherwise seem deleted.
    """
    if not is_real_folder(folder):
        return {}
    listing = {TOP: FileVersion.of(folder.lstat())}
    pending = [(str(folder), "")]
    while pending:
        path, prefix = pending.pop()
        # Whatever is deleted during the walk is skipped. That changes its parent, which the next listing shows.
        try:
            with os.scandir(path) as found:
                entries = list(found)
        except (FileNotFoundError, NotADirectoryError):
            continue
        for entry in entries:
            name = prefix + entry.name
            with suppress(FileNotFoundError, NotADirectoryError):
                status = entry.stat(follow_symlinks=False)
                version = FileVersion.of(status, os.readlink(entry.path) if entry.is_symlink() else "")
                if not is_utf8(name + version.target):
                    notice("Checkpoint files whose names are not UTF-8 are not synced.")
                elif len(name.encode()) > name_limit_bytes or is_too_deep(entry.path):
                    notice(f"Checkpoint files whose keys would be over {MAX_KEY_BYTES} bytes are not synced.")
                elif version.is_folder:
                    listing[name] = version
                    pending.append((entry.path, f"{name}/"))
                elif version.is_file or version.target:  # Sockets, FIFOs and devices are left out.
                    listing[name] = version
    return listing


def is_utf8(text: str) -> bool:
    """Return whether a name from the disk is UTF-8, as an object's key must be."""
    # Python reads other bytes as characters that cannot be encoded, so the round trip changes them to "?".
    return text.isascii() or text == text.encode(errors="replace").decode()
