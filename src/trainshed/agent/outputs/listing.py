"""Lists what a job saved in one of its output folders, ready to be packed or uploaded.

A link that leads out of the folder would be useless in an archive, so it is replaced by what it leads to. The
sandbox is gone by now, and a link's target is a path as the job saw it. So links are followed here step by
step, and only through the job's own folders. None can then lead to another file of the machine.

For example, the job sees /opt/ml/model/best, a link to /opt/ml/checkpoints/9.pt. `_resolve` finds that target,
`_on_host` says where it is on this host, and the file is listed as `best`. A link to /etc/passwd is "lost": it
is listed as a link, and noted in `lost_links` so that the user can be told.
"""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trainshed.model.data.prefix import is_within
from trainshed.system.files import is_real_folder, is_too_deep, open_folders, walk

_MAX_LINK_HOPS = 40  # As in Linux.
_MAX_LINKED_ENTRIES = 1_000_000


class OutputFile(NamedTuple):
    """A file, a folder or a link, under the name that it is to be stored by."""

    name: str
    mode: int
    size: int
    modified_at: float
    source: str  # The path of a file's content on this host, or the target of a link.


class OutputFolder:
    """The `files` of one output folder, and what could not be listed."""

    def __init__(self, path: str, places: Mapping[str, Path | None], *, keeps_links: bool) -> None:
        """List the folder that the job saw at `path`.

        `places` maps each folder that the job saw, such as "/opt/ml", to where it is on this host. The value is
        None for a folder whose files are not the job's own, such as /usr or an input. The innermost folder counts.

        With `keeps_links`, a link whose target is within the output folder stays a link.
        """
        self._places = places
        self._keeps_links = keeps_links
        self._linked_entries = 0  # How many entries have been listed through links to folders.
        # The target of each link that could not be followed, by its name. The output folder's own name is "".
        self.lost_links: dict[str, str] = {}
        self.is_too_deep = False  # Some paths in it are too long to read.
        self.files: list[OutputFile] = []
        self._root = self._resolve(PurePosixPath(path))
        folder = self._on_host(self._root) if self._root else None
        # The job may have put a link in the place of the output folder itself.
        link_target = self._read_link(PurePosixPath(path))
        if link_target and (folder is None or not _has_files(folder)):
            self.lost_links[""] = link_target
        elif self._root and folder and is_real_folder(folder):
            self.files = list(self._list(self._root, prefix="", above=()))

    def _read_link(self, path: PurePosixPath) -> str | None:
        """Return the target of the link that the job saw at `path`, or None if that is no link."""
        on_host = self._on_host(path)
        if on_host and is_real_folder(on_host.parent) and on_host.is_symlink():
            return os.readlink(on_host)
        return None

    def _list(
        self, folder: PurePosixPath, prefix: str, above: tuple[PurePosixPath, ...]
    ) -> Iterator[OutputFile]:
        """Yield all that is below `folder`, with `prefix` before each name.

        `above` are the folders whose links were followed to get here. They show when links form a circle.
        """
        on_host = self._on_host(folder)
        assert on_host is not None
        open_folders(on_host)  # The job may have taken away our permission to read them.
        for name, entry in walk(on_host):
            status = entry.stat(follow_symlinks=False)
            if entry.is_symlink():
                link = _described(prefix + name, status, os.readlink(entry.path))
                yield from self._follow(link, folder / name, (*above, folder))
            elif stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                if stat.S_ISDIR(status.st_mode) and is_too_deep(entry.path):
                    self.is_too_deep = True
                yield _described(prefix + name, status, entry.path)

    def _follow(
        self, link: OutputFile, path: PurePosixPath, above: tuple[PurePosixPath, ...]
    ) -> Iterator[OutputFile]:
        """Yield what stands for the link that the job saw at `path`: the link itself, or what it leads to."""
        assert self._root is not None
        target = self._resolve(path)
        on_host = self._on_host(target) if target else None
        if target is None or on_host is None:
            yield self._note_lost(link)
        elif target.is_relative_to(self._root) and (self._keeps_links or not on_host.exists()):
            # The link stays, as asked or because it is broken. A relative one works wherever it is unpacked.
            yield link._replace(source=posixpath.relpath(target, (self._root / link.name).parent))
        elif on_host.is_file():
            yield _described(link.name, on_host.stat(), str(on_host))
        elif _has_files(on_host) and self._is_all_own(target) and not self._is_endless(target, path, above):
            # A folder, whose content takes the link's place.
            yield _described(link.name, on_host.stat(), str(on_host))
            for file in self._list(target, f"{link.name}/", above):
                self._linked_entries += 1
                yield file
        else:
            yield self._note_lost(link)

    def _note_lost(self, link: OutputFile) -> OutputFile:
        """Record that a link cannot be followed, and return it."""
        self.lost_links[link.name] = link.source
        return link

    def _is_all_own(self, folder: PurePosixPath) -> bool:
        """Return whether all below the folder is the job's own, with no input or system folder mounted there."""
        return all(place is not None for seen, place in self._places.items() if is_within(seen, str(folder)))

    def _is_endless(
        self, target: PurePosixPath, link: PurePosixPath, above: tuple[PurePosixPath, ...]
    ) -> bool:
        """Return whether a link to a folder closes a circle, or following links has already gone too far."""
        if len(above) > _MAX_LINK_HOPS or self._linked_entries > _MAX_LINKED_ENTRIES:
            return True
        return any(path.is_relative_to(target) for path in (link, *above))

    def _resolve(self, path: PurePosixPath) -> PurePosixPath | None:
        """Return the path without links, as the job saw it. None if it is not in the job's own folders."""
        resolved = PurePosixPath("/")
        parts = list(path.parts[1:])
        hops = 0
        while parts:
            part = parts.pop(0)
            candidate = resolved.parent if part == ".." else resolved / part
            on_host = self._on_host(candidate)
            if on_host is None or not os.path.islink(on_host):
                resolved = candidate
                continue
            hops += 1
            if hops > _MAX_LINK_HOPS:
                return None
            target = PurePosixPath(os.readlink(on_host))
            if target.is_absolute():
                resolved = PurePosixPath("/")
                target = target.relative_to(target.anchor)
            parts = [*target.parts, *parts]
        return resolved if self._on_host(resolved) else None

    def _on_host(self, path: PurePosixPath) -> Path | None:
        """Return where a path of the job's is on this host, or None if it is not the job's own."""
        # This works on strings, since it runs for each part of each path, and pathlib is slow.
        folder = str(path)
        while folder not in self._places:
            parent = posixpath.dirname(folder)
            if parent == folder:
                return None
            folder = parent
        place = self._places[folder]
        if place is None:
            return None
        return place / str(path).removeprefix(folder).lstrip("/")


def _has_files(folder: Path) -> bool:
    """Return whether a file or a link is below the folder.

    A folder with neither may be only a mount point, where the job saw files that are gone with its sandbox.
    """
    return any(not entry.is_dir(follow_symlinks=False) for _, entry in walk(folder))


def _described(name: str, status: os.stat_result, source: str) -> OutputFile:
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    return OutputFile(name, status.st_mode, size, status.st_mtime, source)
