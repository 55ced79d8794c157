"""Collects the files that are uploaded for a job: most often its code, and sometimes a channel or a model.

`folder_walk.py` decides which of a folder's files belong, and `archive.py` packs them.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from trainshed.client.display.progress import Progress
from trainshed.client.service.connection import Connection
from trainshed.client.submit.upload.archive import unreadable, upload_archive
from trainshed.client.submit.upload.folder_walk import FolderWalk, NameFilter, mode_and_size
from trainshed.model.data.locations import S3Location
from trainshed.model.data.sizes import format_size
from trainshed.model.errors import TrainshedError
from trainshed.system.archives import MAX_SOURCE_ENTRIES

MAX_SOURCE_BYTES = 5 << 30
NAMES_SHOWN = 8  # In one notice.


class LeftOut(NamedTuple):
    """A file or a folder that is not uploaded."""

    name: str  # A folder's ends with a slash.
    reason: str


class Source:
    """The files of one upload, and those that were left out. Add files, and then call an upload method."""

    def __init__(self, origin: Path | None = None) -> None:
        """`origin` is the script's folder. The archive records it, so that a rerun can look for edits there."""
        self._origin = origin
        self.entries: dict[str, Path | bytes] = {}  # Files and folders, by their names in the upload.
        self.left_out: list[LeftOut] = []
        self.size_bytes = 0

    def add_bytes(self, name: str, content: bytes) -> None:
        self._add(name, content, len(content))

    def add_file(self, name: str, path: Path) -> None:
        """Add a file even if `add_folder` has left it out, and take it off that list."""
        self.left_out = [entry for entry in self.left_out if entry.name != name]
        self._add(name, path, path.stat().st_size)

    def remove(self, name: str) -> bool:
        """Take a file out, and return whether it was there."""
        path = self.entries.get(name)
        if not isinstance(path, Path) or not path.is_file():
            return False
        del self.entries[name]
        self.size_bytes -= path.stat().st_size
        return True

    def add_folder(
        self,
        folder: Path,
        *,
        under: str = "",
        use_gitignore: bool = True,
        name_filter: NameFilter | None = None,
        excluded: Mapping[Path, str] | None = None,
    ) -> None:
        """Add a folder's content, inside the folder `under` if that is given. `FolderWalk` explains the rest."""
        prefix = f"{under}/" if under else ""
        walk = FolderWalk(
            folder, use_gitignore=use_gitignore, name_filter=name_filter, excluded=excluded or {}
        )
        try:
            for found in walk.entries():
                name = prefix + found.name
                if found.why_left_out:
                    self.left_out.append(LeftOut(f"{name}/" if found.is_folder else name, found.why_left_out))
                elif found.is_folder:
                    self.entries[name] = found.path
                else:
                    self._add(name, found.path, found.size_bytes)
        except OSError as error:
            raise unreadable(error) from None

    def omissions(self) -> list[str]:
        """Return one sentence for each reason that something was left out."""
        sentences = []
        for reason in dict.fromkeys(entry.reason for entry in self.left_out):
            names = [entry.name for entry in self.left_out if entry.reason == reason]
            more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
            # A file's name may have bytes that are not UTF-8, which cannot be printed as they are.
            shown = ", ".join(os.fsencode(n).decode(errors="replace")[:80] for n in names[:NAMES_SHOWN])
            sentences.append(f"Left out of the source upload ({reason}): {shown}{more}.")
        return sentences

    def check_size(self) -> None:
        """Raise if it is too large for a source archive."""
        advice = "Pass data as a channel, and list it in .gitignore to leave it out."
        if len(self.entries) > MAX_SOURCE_ENTRIES:
            raise TrainshedError(f"The source upload has over {MAX_SOURCE_ENTRIES:,} files.", advice)
        if self.size_bytes > MAX_SOURCE_BYTES:
            sizes: dict[str, int] = {}
            for name, entry in self.entries.items():
                if isinstance(entry, Path):
                    _, sizes[name] = mode_and_size(entry)
            largest = max(sizes, key=sizes.__getitem__, default="")
            raise TrainshedError(
                f"The source upload holds {format_size(self.size_bytes)}, and the limit is"
                f" {MAX_SOURCE_BYTES >> 30} GiB. Its largest file is {largest}.",
                advice,
            )

    def upload(self, connection: Connection, location: S3Location) -> None:
        """Upload all the files as one .tar.gz archive."""
        self.check_size()
        upload_archive(connection, location, self.entries, size_bytes=self.size_bytes, origin=self._origin)

    def upload_files(self, connection: Connection, folder: S3Location, label: str) -> None:
        """Upload each file as an object of its own."""
        with Progress(label, self.size_bytes) as progress:
            for name, file in self.entries.items():
                if isinstance(file, Path) and file.is_file():
                    connection.put_object(folder.child(name), file, progress.advance)

    def _add(self, name: str, content: Path | bytes, size: int) -> None:
        if name not in self.entries:
            self.size_bytes += size
        self.entries[name] = content
