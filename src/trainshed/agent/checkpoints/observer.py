"""Looks at a checkpoint folder again and again, to tell when the job is between two saves.

Each look lists the folder, and asks the kernel which of the unstored files are open for writing (writers.py).
A file is unstored if it is new or has changed since the folder was last stored. An open one counts as part of
a save that is under way, with three exceptions:

- A file that is open for appending is a log, and is valid at any length.
- A SQLite database is valid at any instant.
- A file that has stayed open while a whole save began and ended is no part of a save. It is "left open".

For example, look 1 finds results.csv open. Look 2 finds model.pt open too, and both count as being saved.
Look 3 finds model.pt closed. That save began after results.csv was opened and has ended, so results.csv is
left open, and the folder is between two saves.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from trainshed.agent.checkpoints.databases import is_part_of_database
from trainshed.agent.checkpoints.listing import FileVersion, Listing
from trainshed.agent.checkpoints.writers import WriteMode, ask_by_lease, ask_processes

# An open file that replaces a stored one counts as part of a save for this long. To leave it out would store
# its old version beside newer files.
_PATIENCE_WITH_REWRITES_S = 120


@dataclass(frozen=True, kw_only=True)
class FolderObservation:
    """The folder at one moment, with the names of its unstored files sorted by how they are being written."""

    listing: Listing
    closed: set[str] = field(default_factory=set)  # Files that nobody has open for writing, and links.
    logs: set[str] = field(default_factory=set)  # Open logs and open databases.
    databases: set[str] = field(default_factory=set)  # Those of `logs` that are written in the middle too.
    left_open: set[str] = field(default_factory=set)  # Open, and no part of a save.
    saving: set[str] = field(default_factory=set)  # Open as a part of a save, so the folder is not whole.
    rest_s: float = 0  # For how long the folder, without `logs` and `left_open`, has not changed.

    def matches(self, listing: Listing) -> bool:
        """Return whether the folder is still in this state. Writing more to `logs` or `left_open` is no change."""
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
    mode: WriteMode
    first_look: int  # The number of the look that first found it open.
    first_seen_at: float  # The time of that look, by `time.monotonic`.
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
        self._look_number = 0
        self._last = FolderObservation(listing=list_folder())
        self._open: dict[str, _OpenFile] = {}  # The files that were open at the last look, by name.
        self._rests_since = time.monotonic()  # When the folder last changed, as `rest_s` counts it.

    @property
    def last(self) -> FolderObservation:
        return self._last

    def look(self, stored: Listing) -> FolderObservation:
        """Look at the folder of a running job. Raises PermissionError if a file belongs to another user.

        `stored` is the folder's listing as it was last stored.
        """
        listing = self._list_folder()
        return self._record_look(listing, stored, self.find_open(listing, stored))

    def look_after_the_end(self, stored: Listing, killed: Mapping[str, WriteMode]) -> FolderObservation:
        """Look at the folder of a job that did not end well.

        The job's death closed all its files, whole or not, so the kernel can no longer tell which were being
        written. These count as open instead:

        - The files that were open at the last look, unless the job seems to have finished them since.
        - The files in `killed`, which were open when we killed their writers.
        """
        listing = self._list_folder()
        finished = self._finished_before_the_end(listing)
        open_modes = {}
        for name, file in self._open.items():
            is_still_there = name in listing and listing[name].inode == file.inode
            if is_still_there and name not in finished:
                open_modes[name] = file.mode
        open_modes |= {name: mode for name, mode in killed.items() if name in listing}
        return self._record_look(listing, stored, open_modes)

    def find_open(self, listing: Listing, stored: Listing) -> dict[str, WriteMode]:
        """Return the unstored files that are open for writing, each with how it is written.

        It asks in two steps. Trying to take a lease, which is a kind of lock that the kernel refuses on a file
        that is open for writing, tells quickly whether a file is open. Reading the job's processes in /proc
        tells how, but slowly. So that is done only for the files that are still in question.
        """
        unstored = [
            name for name, version in listing.items() if version.is_file and version != stored.get(name)
        ]
        may_be_open = [name for name in unstored if not self._has_stayed_closed(name, listing[name])]
        answers = ask_by_lease(self._folder, may_be_open)
        if answers.foreign:
            raise ForeignFiles(sorted(answers.foreign))

        modes = dict.fromkeys(answers.open, WriteMode.WRITES)  # Unless we learn better below.
        in_question = set(answers.unknown)
        for name in answers.open:
            if mode := self._remembered_mode(name, listing[name]):
                modes[name] = mode
            else:
                in_question.add(name)
        if in_question:
            modes |= ask_processes(self._processes(), listing, in_question)
        databases = [name for name in modes if is_part_of_database(self._folder, listing, name)]
        return modes | dict.fromkeys(databases, WriteMode.DATABASE)

    def _has_stayed_closed(self, name: str, version: FileVersion) -> bool:
        """Return whether the last look found the file closed, and it is unchanged since."""
        return name in self._last.closed and version == self._last.listing[name]

    def _remembered_mode(self, name: str, version: FileVersion) -> WriteMode | None:
        """Return how an open file was written at the last look, or None if that must be found out anew."""
        file = self._open.get(name)
        if file is None or file.mode is WriteMode.DATABASE:  # Each look decides anew what is a database.
            return None
        before = self._last.listing[name]
        if version.inode != before.inode or version.size < before.size:
            return None  # It was replaced or emptied, so it has been opened again.
        return file.mode

    def _finished_before_the_end(self, listing: Listing) -> set[str]:
        """Return the files of a save that were open at the last look, and that a dead job seems to have finished.

        The sign is that the job wrote more to such a file, and afterwards wrote a file that was not open then.
        """
        written_ns = {  # When each file that has changed since the last look was last written.
            name: version.changed_ns
            for name, version in listing.items()
            if version.is_file and version != self._last.listing.get(name)
        }
        other_file_written_ns = max(
            (ns for name, ns in written_ns.items() if name not in self._open), default=0
        )
        finished = set()
        for name, file in self._open.items():
            is_part_of_save = file.mode is WriteMode.WRITES and not file.has_outlasted_a_save
            if is_part_of_save and name in written_ns and written_ns[name] <= other_file_written_ns:
                finished.add(name)
        return finished

    def _record_look(
        self, listing: Listing, stored: Listing, open_modes: Mapping[str, WriteMode]
    ) -> FolderObservation:
        """Work out what a look shows, and keep that as the last look. `open_modes` has the files that are open."""
        now = time.monotonic()
        last_listing = self._last.listing
        was_open = self._open
        self._look_number += 1
        self._open = self._track_open_files(listing, open_modes, now)

        unstored = {name for name, version in listing.items() if version != stored.get(name)}
        closed = {name for name in unstored - self._open.keys() if not listing[name].is_folder}

        # A save has ended if a file was closed since the last look. Either that look found the file open, or
        # the job opened, wrote and closed it between the two looks.
        open_until_now = [was_open[name] for name in closed if name in was_open]
        if open_until_now:
            self._note_end_of_save(began_at_look=min(file.first_look for file in open_until_now))
        elif any(listing[name] != last_listing.get(name) for name in closed):
            self._note_end_of_save(began_at_look=self._look_number)

        look = FolderObservation(listing=listing, closed=closed)
        self._add_open_files(look, stored, now)

        if open_until_now:
            # Closing a file changes none of its times, so we know only that it was closed by now.
            self._rests_since = now
        elif not look.matches(last_listing):
            self._rests_since = now - _seconds_since_last_change(look)
        self._last = replace(look, rest_s=now - self._rests_since)
        return self._last

    def _track_open_files(
        self, listing: Listing, open_modes: Mapping[str, WriteMode], now: float
    ) -> dict[str, _OpenFile]:
        """Return a record of each open file. One that was open in the same way at the last look keeps its record."""
        files = {}
        for name, mode in open_modes.items():
            known = self._open.get(name)
            inode = listing[name].inode
            if known and known.inode == inode and known.mode is mode:
                files[name] = known
            else:
                files[name] = _OpenFile(inode, mode, first_look=self._look_number, first_seen_at=now)
        return files

    def _note_end_of_save(self, *, began_at_look: int) -> None:
        """Mark the files that were open before a save began, and are still open now that it has ended."""
        for file in self._open.values():
            if file.first_look < began_at_look:
                file.has_outlasted_a_save = True

    def _add_open_files(self, look: FolderObservation, stored: Listing, now: float) -> None:
        """Put the name of each open file into the set of `look` where it belongs."""
        for name, file in self._open.items():
            is_recent_rewrite = name in stored and now - file.first_seen_at < _PATIENCE_WITH_REWRITES_S
            if file.mode is WriteMode.APPENDS:
                look.logs.add(name)
            elif file.mode is WriteMode.DATABASE:
                look.logs.add(name)
                look.databases.add(name)
            elif file.has_outlasted_a_save and not is_recent_rewrite:
                look.left_open.add(name)
            else:
                look.saving.add(name)


class ForeignFiles(PermissionError):
    """These files are another user's, so we can neither read them nor tell whether they are open."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"{names[0]} belongs to another user, or cannot be read")
        self.names = names


def _seconds_since_last_change(look: FolderObservation) -> float:
    """Return how long ago the folder last changed, without its logs and what is left open."""
    ignored = look.logs | look.left_open
    times_ns = (version.changed_ns for name, version in look.listing.items() if name not in ignored)
    last_change_s = max(times_ns, default=0) / 1e9
    return max(time.time() - last_change_s, 0)  # Files' times are by the wall clock, which may be set back.
