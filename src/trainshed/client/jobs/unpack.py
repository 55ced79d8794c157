"""Writes files whose names and links came from a job, so that none lands outside one folder."""

import os
import shutil
import stat
from pathlib import Path
from typing import IO

from trainshed.model.errors import TrainshedError
from trainshed.system.archives import read_members

CHUNK_BYTES = 1 << 20
MAX_ENTRIES = 5_000_000
_MAX_PATH_BYTES = 3000
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 200
_NOTHING_KEPT = "Nothing of it was kept."
# What a bad name can cause, as opposed to a bad disk.
_NAME_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)


class Unpacker:
    """Fills a new, empty folder. Add archives, files and links, and then call `finish`.

    Links are made last, so no file is ever written through one. An entry that cannot be made safely is left
    out, and named in `skipped`.
    """

    def __init__(self, folder: Path) -> None:
        self.file_count = 0
        self.size_bytes = 0
        self.skipped: list[str] = []
        self._folder = folder.resolve()
        self._links: list[tuple[str, str]] = []

    def add_archive(self, tar_stream: IO[bytes]) -> None:
        for count, (member, content) in enumerate(read_members(tar_stream)):
            if count >= MAX_ENTRIES:
                raise TrainshedError(f"The archive has over {MAX_ENTRIES:,} entries.", _NOTHING_KEPT)
            self.require_room(member.name, member.size)
            if member.isdir():
                self._place(member.name, is_folder=True)
            elif member.issym():
                self.add_link(member.name, member.linkname)
            elif member.islnk():
                self._add_hard_link(member.name, member.linkname)
            elif content:
                self.add_file(member.name, content, executable=bool(member.mode & stat.S_IXUSR))
            else:
                self._skip(member.name, "not a regular file")

    def add_file(
        self, name: str, content: IO[bytes], *, executable: bool = False, modified_ns: int | None = None
    ) -> None:
        if path := self._place(name):
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
            with open(descriptor, "wb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
                self.size_bytes += file.tell()
            if modified_ns is not None:
                os.utime(path, ns=(modified_ns, modified_ns))
            self.file_count += 1

    def add_link(self, name: str, target: str) -> None:
        if self._path(name) is None or len(target) > _MAX_PATH_BYTES:
            self._skip(name, "a link that cannot be made")
        else:
            self._links.append((name, target))

    def require_room(self, name: str, size_bytes: int) -> None:
        """Raise if the disk has no room for a file. There is no other limit, since a model may be of any size."""
        disk = shutil.disk_usage(self._folder)
        # Some network file systems give no figures.
        if disk.total and size_bytes > disk.free:
            raise TrainshedError(
                f"{name[:200]!a} has {size_bytes:,} bytes, and the disk has no room for that.",
                f"{_NOTHING_KEPT} Free some space, or choose a folder on another disk.",
            )

    def finish(self) -> None:
        """Make the links, and keep those that lead to something inside the folder."""
        # All parent folders are made before any link is, so that no folder is made through a link.
        placed = [(name, path, target) for name, target in self._links if (path := self._place(name))]
        made = {}
        for name, path, target in placed:
            try:
                path.symlink_to(target)
                made[name] = path
            except (OSError, ValueError):
                self._skip(name, "a link that cannot be made")
        # Removing one link can change where another leads.
        while stray := [name for name, path in made.items() if not self._leads_inside(path)]:
            for name in stray:
                made.pop(name).unlink()
                self._skip(name, "a link to something outside the results")
        self.file_count += len(made)

    def _leads_inside(self, link: Path) -> bool:
        try:
            # The caller may rename the folder, and an absolute link would then lead outside it.
            if link.readlink().is_absolute():
                return False
            return link.resolve(strict=True).is_relative_to(self._folder)
        except (OSError, RuntimeError):
            return False

    def _add_hard_link(self, name: str, first_name: str) -> None:
        """Give the file `first_name`, which came earlier in the archive, a second name."""
        first = self._path(first_name)
        if first is None or not os.path.isfile(first) or first == self._path(name):
            self._skip(name, "a link to something outside the results")
        elif path := self._place(name):
            try:
                os.link(first, path)
            except OSError:  # The file system has no hard links.
                self.require_room(name, first.stat().st_size)
                shutil.copy(first, path)
            self.file_count += 1

    def _place(self, name: str, *, is_folder: bool = False) -> Path | None:
        """Make an entry's parent folders, remove any file in its way, and return its path.

        If the entry cannot be made, add it to `skipped` and return None.
        """
        path = self._path(name)
        if path is None:
            self._skip(name, "its name leads outside the folder, or is too long")
            return None
        try:
            (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if not is_folder:
                if path.is_dir():
                    raise IsADirectoryError
                path.unlink(missing_ok=True)
        except _NAME_CLASHES:
            self._skip(name, "a file and a folder share a name")
            return None
        return path

    def _path(self, name: str) -> Path | None:
        """Return where a name leads, or None if that is outside the folder or too long."""
        parts = os.fsencode(name).split(b"/")
        too_long = (
            len(parts) > _MAX_DEPTH
            or max(map(len, parts)) > _MAX_NAME_BYTES
            or len(os.fsencode(name)) > _MAX_PATH_BYTES
        )
        if name.startswith("/") or b".." in parts or "\0" in name or too_long:
            return None
        return self._folder / name

    def _skip(self, name: str, reason: str) -> None:
        self.skipped.append(f"{name[:200]} ({reason})")
