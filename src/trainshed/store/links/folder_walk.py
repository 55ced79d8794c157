"""Lists a linked folder's files as S3 keys, in S3's order, for `folder.py`.

The walk goes depth first through sorted names. A subfolder's name gets a slash before sorting, which makes this the
order of whole keys. Subfolders that lie outside the prefix, or before the page's start, are never opened, so a page
costs little even in a huge tree.

`folder + LAST_CHARACTER` sorts after the keys that start with `folder`, and so stands for the end of that folder.
"""

import os
import stat
import time
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from trainshed.model.data.locations import MAX_KEY_BYTES
from trainshed.model.data.prefix import is_within
from trainshed.store.links.base import Hidden
from trainshed.store.query_parts import LAST_CHARACTER

DRAFT_PREFIX = ".trainshed-draft-"  # Of a file that is still being written, which is never listed.
# A folder's names are remembered only if the folder is large, and has not changed for a while. One that changed
# more recently could change again without getting a new time stamp.
_SETTLED_NS = 2 * 10**9
_WORTH_REMEMBERING_BYTES = 64 << 10  # The size of the folder's own list of names, and not of its files.


class FolderWalk:
    """Yields each key that has `prefix` and comes after `after`, with its real path and its `os.stat` result.

    An empty folder is a key that ends with a slash. What cannot be an object is collected in `hidden`.
    """

    def __init__(self, root: str, prefix: str, after: str) -> None:
        self._root = root
        self._prefix = prefix
        self._after = after
        self.hidden: list[Hidden] = []

    def __iter__(self) -> Iterator[tuple[str, str, os.stat_result]]:
        return self._below("", (self._root,), os.stat(self._root))

    def skip(self, folder: str) -> None:
        """Go on after all the keys that start with `folder`."""
        self._after = max(self._after, folder + LAST_CHARACTER)

    def _below(
        self, folder: str, lineage: tuple[str, ...], status: os.stat_result
    ) -> Iterator[tuple[str, str, os.stat_result]]:
        """Yield the keys below one folder.

        `folder` is its key, which is empty for the root. `lineage` is the real paths from the root down to the folder.
        """
        names = _names(lineage[-1], status)
        is_empty_subfolder = folder != "" and not names
        if is_empty_subfolder and self._is_in_listing(folder):
            yield folder, lineage[-1], status
        start = max(self._prefix, self._after)
        first = 0
        if start.startswith(folder):
            # The listing starts inside this folder, so the names before that place are skipped.
            first_name, _, _ = start.removeprefix(folder).partition("/")
            first = bisect_left(names, first_name)
        for name in islice(names, first, None):
            key = folder + name
            # The caller may have called `skip` for this folder since the last key was yielded.
            is_skipped = folder + LAST_CHARACTER <= self._after
            is_past_prefix = key > self._prefix + LAST_CHARACTER
            if is_skipped or is_past_prefix:
                return
            if self._is_wanted(key):
                try:
                    yield from self._visit(key, os.path.join(lineage[-1], name.rstrip("/")), lineage)
                except (FileNotFoundError, NotADirectoryError):
                    continue  # Removed meanwhile.
                except PermissionError:
                    self._hide(key, "it cannot be read", is_data=name != "lost+found/")

    def _is_in_listing(self, key: str) -> bool:
        return key > self._after and key.startswith(self._prefix)

    def _is_wanted(self, key: str) -> bool:
        """Return whether a file belongs in the listing, or a folder may hold a file that does."""
        if not key.endswith("/"):
            return self._is_in_listing(key)
        overlaps = key.startswith(self._prefix) or self._prefix.startswith(key)
        return overlaps and key + LAST_CHARACTER > self._after

    def _visit(
        self, key: str, path: str, lineage: tuple[str, ...]
    ) -> Iterator[tuple[str, str, os.stat_result]]:
        """Yield the keys of one file or folder, following a link that stays inside the root. Hide anything else."""
        encoded = key.encode(errors="replace")
        if len(encoded) > MAX_KEY_BYTES or encoded.decode() != key:
            return self._hide(key, "its name is too long or not UTF-8")
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            path = os.path.realpath(path)
            if not is_within(path, self._root):
                return self._hide(key, "it is a link that leads out of the folder")
            if not os.path.exists(path):
                return self._hide(key, "it is a link to nothing")
            if any(is_within(ancestor, path) for ancestor in lineage):
                return self._hide(key, "it is a link to a folder that holds it", is_data=False)
            status = os.stat(path)
        if key.endswith("/") and stat.S_ISDIR(status.st_mode):
            yield from self._below(key, (*lineage, path), status)
        elif not key.endswith("/") and stat.S_ISREG(status.st_mode):
            yield key, path, status
        else:
            self._hide(key, "it is not a regular file", is_data=False)

    def _hide(self, key: str, reason: str, *, is_data: bool = True) -> None:
        """Note an entry that is left out. `is_data` says whether it may be data that a job needs."""
        self.hidden.append(Hidden(key.encode(errors="backslashreplace").decode(), reason, is_data))


def _names(path: str, status: os.stat_result) -> list[str]:
    """Return a folder's sorted names. A large folder is read once for all the pages that it fills."""
    changed_ns = max(status.st_mtime_ns, status.st_ctime_ns)
    if status.st_size >= _WORTH_REMEMBERING_BYTES and time.time_ns() - changed_ns > _SETTLED_NS:
        return _remembered_names(path, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    return _read_names(path)


@lru_cache(maxsize=4)
def _remembered_names(path: str, _version: tuple[int, ...]) -> list[str]:
    """Return a folder's names from the cache. `_version` is only there to make a changed folder miss it."""
    return _read_names(path)


def _read_names(path: str) -> list[str]:
    """Return a folder's sorted names. A subfolder's ends with a slash, which sorts it as its keys do."""
    names = []
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.name.startswith(DRAFT_PREFIX):
                continue
            # `entry.is_dir()` would raise for a link that loops.
            is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
            names.append(f"{entry.name}/" if is_folder else entry.name)
    return sorted(names)
