"""Lists what a job saved in one of its output folders, ready to be packed or uploaded.

A link that leads out of the folder would be useless in an archive, so it is replaced by what it leads to. For
example, if /opt/ml/model/best is a link to /opt/ml/checkpoints/9.pt, that file is listed as `best`.

Links are followed only to the job's own files, by job_paths.py. A link to /etc/passwd is "lost": it is listed as a
link, and noted in `lost_links` so that the user can be told.

Here a `PurePosixPath` is a path as the job saw it, and a `Path` is a path on this host.
"""

import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trainshed.agent.outputs.job_paths import MAX_LINK_HOPS, JobPaths
from trainshed.system.files import is_real_folder, is_too_deep, open_folders, walk

# A few links to folders can multiply the listing. Past this many entries, further links to folders are lost.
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

        `places` says where the job's folders are on this host, as `JobPaths` describes.
        With `keeps_links`, a link whose target is within the output folder stays a link.
        """
        self._paths = JobPaths(places)
        self._keeps_links = keeps_links
        self._linked_entries = 0  # How many entries have been listed through links to folders.
        # The target of each link that could not be followed, by its name. The output folder's own name is "".
        self.lost_links: dict[str, str] = {}
        self.is_too_deep = False  # Whether a subfolder's content is left out, as its path is too long.
        self.files: list[OutputFile] = []

        # The output folder's path without links, or None if it leads out of the job's own folders.
        self._root = self._paths.resolve(PurePosixPath(path))
        self._list_root(PurePosixPath(path))

    def _list_root(self, path: PurePosixPath) -> None:
        """Fill `files`. If the job has replaced the output folder with a link to no files, note that link as lost."""
        folder = self._paths.on_host(self._root) if self._root else None
        if link_target := self._paths.read_link(path):
            leads_to_files = folder is not None and _has_files(folder)
            if not leads_to_files:
                self.lost_links[""] = link_target
                return
        if self._root and folder and is_real_folder(folder):
            self.files = list(self._list(self._root, prefix="", came_from=()))

    def _list(
        self, folder: PurePosixPath, prefix: str, came_from: tuple[PurePosixPath, ...]
    ) -> Iterator[OutputFile]:
        """Yield the files, folders and links below `folder`, with `prefix` before each name. Skip FIFOs and the like.

        `came_from` are the folders whose links were followed to get here. They show when links form a circle.
        """
        on_host = self._paths.on_host(folder)
        assert on_host is not None
        open_folders(on_host)  # The job may have taken away our permission to read them.
        for name, entry in walk(on_host):
            status = entry.stat(follow_symlinks=False)
            if entry.is_symlink():
                link = _output_file(prefix + name, status, source=os.readlink(entry.path))
                yield from self._follow(link, folder / name, came_from=(*came_from, folder))
            elif stat.S_ISREG(status.st_mode):
                yield _output_file(prefix + name, status, source=entry.path)
            elif stat.S_ISDIR(status.st_mode):
                if is_too_deep(entry.path):
                    self.is_too_deep = True
                yield _output_file(prefix + name, status, source=entry.path)

    def _follow(
        self, link: OutputFile, path: PurePosixPath, came_from: tuple[PurePosixPath, ...]
    ) -> Iterator[OutputFile]:
        """Yield what stands for the link that the job saw at `path`: the link itself, or what it leads to."""
        assert self._root is not None
        target = self._paths.resolve(path)
        on_host = self._paths.on_host(target) if target else None
        if target is None or on_host is None:
            yield self._note_lost(link)
            return

        leads_inside = target.is_relative_to(self._root)
        if leads_inside and (self._keeps_links or not on_host.exists()):
            # The link stays, as asked or because it is broken. It is made relative, to work wherever it is unpacked:
            # in /opt/ml/model, `a/best` to /opt/ml/model/9.pt becomes `a/best` to ../9.pt.
            stored_link = self._root / link.name
            yield link._replace(source=posixpath.relpath(target, start=stored_link.parent))
        elif on_host.is_file():
            yield _output_file(link.name, on_host.stat(), source=str(on_host))
        elif _has_files(on_host) and self._may_enter(target, link=path, came_from=came_from):
            # The folder and its content take the link's place.
            yield _output_file(link.name, on_host.stat(), source=str(on_host))
            for file in self._list(target, prefix=f"{link.name}/", came_from=came_from):
                self._linked_entries += 1
                yield file
        else:
            yield self._note_lost(link)

    def _note_lost(self, link: OutputFile) -> OutputFile:
        """Record that a link cannot be followed, and return it."""
        self.lost_links[link.name] = link.source
        return link

    def _may_enter(
        self, folder: PurePosixPath, *, link: PurePosixPath, came_from: tuple[PurePosixPath, ...]
    ) -> bool:
        """Return whether the folder that a link leads to may be listed in the link's place."""
        if not self._paths.is_all_own(folder):  # An input or a system folder was mounted below it.
            return False
        if len(came_from) > MAX_LINK_HOPS or self._linked_entries > _MAX_LINKED_ENTRIES:
            return False
        # If the folder holds this link, or a folder that we came from, listing it would bring us here again.
        closes_a_circle = any(path.is_relative_to(folder) for path in (link, *came_from))
        return not closes_a_circle


def _has_files(folder: Path) -> bool:
    """Return whether a file or a link is below the folder.

    A folder with neither may be only a mount point, where the job saw files that are gone with its sandbox.
    """
    return any(not entry.is_dir(follow_symlinks=False) for _, entry in walk(folder))


def _output_file(name: str, status: os.stat_result, source: str) -> OutputFile:
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    return OutputFile(name, status.st_mode, size, status.st_mtime, source)
