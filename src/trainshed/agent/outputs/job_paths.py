"""Finds on this host the paths that a job saw in its sandbox, for listing.py.

The sandbox is gone when outputs are listed, and a link's target is a path as the job saw it, such as
/opt/ml/checkpoints/9.pt. The operating system would look for that among the machine's files. So links are followed
here, one part of the path at a time. A path that ends outside the job's own folders is refused, so a link cannot
lead to any other file of the machine.
"""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from trainshed.model.data.prefix import is_within
from trainshed.system.files import is_real_folder

MAX_LINK_HOPS = 40  # How many links in a row are followed, as in Linux.


class JobPaths:
    """A job's view of the files. A `PurePosixPath` is a path as the job saw it, and a `Path` is one on this host."""

    def __init__(self, places: Mapping[str, Path | None]) -> None:
        """`places` maps each folder that the job saw, such as "/opt/ml", to where it is on this host.

        The value is None for a folder whose files are not the job's own, such as /usr or an input. Where one
        folder lies within another, the innermost counts.
        """
        self._places = places

    def resolve(self, path: PurePosixPath) -> PurePosixPath | None:
        """Return the path without links, as the job saw it.

        Return None if that is not in the job's own folders, or if it takes too many links to get there.
        """
        resolved = PurePosixPath("/")  # How far the walk has come.
        parts = list(path.parts[1:])  # The names that are still to be walked.
        hops = 0
        while parts:
            part = parts.pop(0)
            candidate = resolved.parent if part == ".." else resolved / part
            on_host = self.on_host(candidate)
            # The walk may pass through folders that are not the job's own, such as /opt, but reads no links there.
            if on_host is None or not os.path.islink(on_host):
                resolved = candidate
                continue
            # This is a link, so the walk goes on with the parts of its target.
            hops += 1
            if hops > MAX_LINK_HOPS:
                return None
            target = PurePosixPath(os.readlink(on_host))
            if target.is_absolute():
                resolved = PurePosixPath("/")
                target = target.relative_to(target.anchor)
            parts = [*target.parts, *parts]
        return resolved if self.on_host(resolved) else None

    def on_host(self, path: PurePosixPath) -> Path | None:
        """Return where a path of the job's is on this host, or None if it is not the job's own."""
        # This works on strings, since it runs for each part of each path, and pathlib is slow.
        folder = str(path)  # The loop climbs from here to the nearest folder that is in `_places`.
        while folder not in self._places:
            parent = posixpath.dirname(folder)
            if parent == folder:
                return None
            folder = parent
        place = self._places[folder]
        if place is None:
            return None
        return place / str(path).removeprefix(folder).lstrip("/")

    def read_link(self, path: PurePosixPath) -> str | None:
        """Return the target of the link that the job saw at `path`, or None if that is no link."""
        on_host = self.on_host(path)
        # With a link among its parent folders, `on_host` could be any file of the machine.
        if on_host and is_real_folder(on_host.parent) and on_host.is_symlink():
            return os.readlink(on_host)
        return None

    def is_all_own(self, folder: PurePosixPath) -> bool:
        """Return whether all below the folder is the job's own, with no input or system folder mounted there."""
        not_own = (path for path, place in self._places.items() if place is None)
        return not any(is_within(path, str(folder)) for path in not_own)
