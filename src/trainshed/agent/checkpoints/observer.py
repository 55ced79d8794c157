"""Looks at a checkpoint folder again and again, to tell when the job is between two saves.

Each look lists the folder, and asks the kernel which changed files are open for writing (writers.py). Such a
file counts as part of a save that is under way, with three exceptions:

- A file that is open for appending is a log, and is valid at any length.
- A SQLite database is valid at any instant.
- A file that has stayed open while a whole save began and ended is no part of a save. It is "left open".
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from trainshed.agent.checkpoints.databases import is_part_of_database
from trainshed.agent.checkpoints.listing import FileVersion, Listing
from trainshed.agent.checkpoints.writers import WriteMode, ask_by_lease, ask_processes

# An open file that replaces a stored one counts as part of a save for this long. To leave it out would store
# its old version beside newer files.
_PATIENCE_WITH_REWRITES_S = 120


class FolderObservation(NamedTuple):
    """The folder at one moment, with its changed files sorted by how they are being written."""

    listing: Listing
    closed: set[str]  # The files and links that are not stored as they are now.
    logs: set[str]  # Open logs and databases that are not stored as they are now.
    databases: set[str]  # The databases among `logs`. They change anywhere, and not only at their end.
    left_open: set[str]  # Open, and no part of a save.
    saving: set[str]  # Open as a part of a save. While there is one, the folder is not whole.
    rest_s: float  # For how long the folder, without its logs and what is left open, has not changed.

    def matches(self, listing: Listing) -> bool:
        """Return whether the folder is still in this state."""
        return listing.keys() == self.listing.keys() and all(
            self._is_same(name, version) for name, version in listing.items()
        )

    def _is_same(self, name: str, version: FileVersion) -> bool:
        if name in self.logs or name in self.left_open:
            return version.inode == self.listing[name].inode
        return version == self.listing[name]


@dataclass
class _OpenFile:
    """What is remembered of a file for as long as the looks find it open."""

    inode: int
    access: WriteMode
    first_look: int  # The number of the look that first found it open.
    first_seen_at: float
    has_outlasted_a_save: bool = False


class Observer:
    """Looks at the folder, and remembers which files were open at earlier looks."""

    def __init__(
        self,
        folder: Path,
        list_folder: Callable[[], Listing],
        processes: Callable[[], Sequence[psutil.Process]],
    ) -> None:
        """List the folder for the first time. `list_folder` lists it, and `processes` returns the job's."""
        self._folder = folder
        self._list_folder = list_folder
        self._processes = processes
        self._looks = 0
        self._last = FolderObservation(list_folder(), set(), set(), set(), set(), set(), 0)
        self._open: dict[str, _OpenFile] = {}
        self._rests_since = time.monotonic()

    @property
    def last(self) -> FolderObservation:
        return self._last

    def look(self, stored: Listing) -> FolderObservation:
        """Look at the folder of a running job. Raises PermissionError if a file belongs to another user.

        `stored` is the listing of what has been stored already. Files count as changed against
        that.
        """
        listing = self._list_folder()
        return self._judge(listing, stored, self.find_open(listing, stored))

    def look_after_the_end(self, stored: Listing, killed: Mapping[str, WriteMode]) -> FolderObservation:
        """Look at the folder of a job that did not end well. Its death closed all files, whole or not.

        So these still count as open: the files in `killed`, which were open when we killed their writers, and
        those that were open at the last look. The exception is one that the job wrote more to before it went
        on to another file.
        """
        listing = self._list_folder()
        before = self._last.listing
        changed = {name: new for name, new in listing.items() if new.is_file and new != before.get(name)}
        others = [version.changed_ns for name, version in changed.items() if name not in self._open]
        went_on_at = max(others, default=0)
        in_doubt = {}
        for name, file in self._open.items():
            if name in listing and listing[name].inode == file.inode:
                was_finished = name in changed and changed[name].changed_ns <= went_on_at
                if file.has_outlasted_a_save or file.access is not WriteMode.WRITES or not was_finished:
                    in_doubt[name] = file.access
        in_doubt |= {name: access for name, access in killed.items() if name in listing}
        return self._judge(listing, stored, in_doubt)

    def find_open(self, listing: Listing, stored: Listing) -> dict[str, WriteMode]:
        """Return those of the changed files that are open for writing."""
        last = self._last
        to_ask = [
            name
            for name, version in listing.items()
            if version.is_file
            and version != stored.get(name)
            and not (name in last.closed and version == last.listing[name])
        ]
        # A lease tells quickly whether a file is open. The job's processes tell how, but slowly.
        open_, unknown, foreign = ask_by_lease(self._folder, to_ask)
        if foreign:
            raise ForeignFiles(sorted(foreign))
        found: dict[str, WriteMode] = {}
        for name in open_:
            known = self._open.get(name)
            # Reading a large job's descriptors is slow, so it is done once for each open file.
            if (
                known
                and known.access is not WriteMode.DATABASE
                and _has_grown(last.listing[name], listing[name])
            ):
                found[name] = known.access
        if unexplained := (open_ | unknown) - found.keys():
            found |= ask_processes(self._processes(), listing, unexplained)
        accesses = dict.fromkeys(open_, WriteMode.WRITES) | found
        databases = [name for name in accesses if is_part_of_database(self._folder, listing, name)]
        return accesses | dict.fromkeys(databases, WriteMode.DATABASE)

    def _judge(
        self, listing: Listing, stored: Listing, accesses: Mapping[str, WriteMode]
    ) -> FolderObservation:
        """Sort the changed files by how they are being written, and keep that as the last look.

        `accesses` has the files that count as open.
        """
        now = time.monotonic()
        last = self._last
        was_open = self._open
        self._looks += 1
        self._open = {}
        for name, access in accesses.items():
            known = was_open.get(name)
            inode = listing[name].inode
            if known and known.inode == inode and known.access is access:
                self._open[name] = known
            else:
                self._open[name] = _OpenFile(inode, access, self._looks, now)

        closed = {
            name
            for name, version in listing.items()
            if not version.is_folder and version != stored.get(name) and name not in self._open
        }
        just_closed = [name for name in closed if name in was_open or listing[name] != last.listing.get(name)]
        if just_closed:
            # A save has ended. What was open before its first file is no part of it.
            began = min(
                was_open[name].first_look if name in was_open else self._looks for name in just_closed
            )
            for file in self._open.values():
                if file.first_look < began:
                    file.has_outlasted_a_save = True

        look = FolderObservation(listing, closed, set(), set(), set(), set(), 0)
        for name, file in self._open.items():
            is_rewrite = name in stored and now - file.first_seen_at < _PATIENCE_WITH_REWRITES_S
            if file.access is WriteMode.APPENDS:
                look.logs.add(name)
            elif file.access is WriteMode.DATABASE:
                look.logs.add(name)
                look.databases.add(name)
            elif file.has_outlasted_a_save and not is_rewrite:
                look.left_open.add(name)
            else:
                look.saving.add(name)

        if not was_open.keys().isdisjoint(just_closed):
            self._rests_since = now  # Closing a file leaves no time on it.
        elif not look.matches(last.listing):
            self._rests_since = now - _age_s(look)
        self._last = look._replace(rest_s=now - self._rests_since)
        return self._last


class ForeignFiles(PermissionError):
    """These files are another user's, so we can neither read them nor tell whether they are open."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"{names[0]} belongs to another user, or cannot be read")
        self.names = names


def _has_grown(before: FileVersion, now: FileVersion) -> bool:
    return now.inode == before.inode and now.size >= before.size


def _age_s(look: FolderObservation) -> float:
    """Return the time since the latest change, without the logs and what is left open."""
    ignored = look.logs | look.left_open
    times = (version.changed_ns for name, version in look.listing.items() if name not in ignored)
    return max(time.time() - max(times, default=0) / 1e9, 0)
