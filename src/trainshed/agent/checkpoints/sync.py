"""Decides when to take a generation of the checkpoint folder: while the job runs, at a signal, and at its end.

A generation is a stored state of the folder that lies between two of the job's saves. A thread makes each in
four steps:

1. It looks at the folder again and again (observer.py), with pauses between the looks (pacing.py).
2. It waits until the folder has news (a change worth storing), no file is being saved, and the folder has rested,
   that is, not changed for a while.
3. It pins the changed files: it opens them, so that they can be copied whatever the job does next (snapshot.py). A
   job that is too quick for that is frozen, with SIGSTOP, for the moment that it takes.
4. It gives the copies, a snapshot, to the outbox, which passes them on to the service (outbox.py).

A look sorts the files that have changed since the last generation into four sets:

- `closed`: nobody has them open for writing.
- `saving`: they are open as part of a save. The folder is "whole" only while there are none.
- `logs`: open logs and SQLite databases, which are valid at any moment.
- `left_open`: other files that have stayed open across a whole save, and so are no part of one.

The outbox remembers what it has sent: `stored` is the state that a retry would get, and `unfinished` has the files
that were sent although the job has never closed them.
"""

import os
import signal
import stat
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from trainshed.agent.checkpoints import pacing
from trainshed.agent.checkpoints.databases import is_part_of_database
from trainshed.agent.checkpoints.listing import list_folder
from trainshed.agent.checkpoints.observer import FolderObservation, ForeignFiles, Observer
from trainshed.agent.checkpoints.outbox import Outbox
from trainshed.agent.checkpoints.snapshot import FolderChanged, Snapshot
from trainshed.agent.checkpoints.writers import WriteMode
from trainshed.agent.control.reporter import Reporter
from trainshed.agent.monitor import freezing
from trainshed.system.files import is_real_folder, open_folders, remove_tree

_REST_HALF_LIFE_S = 0.5  # The rest that the folder needs halves each time we have waited this long.
_REST_HALF_LIFE_BEFORE_SIGNAL_S = 0.15  # The same while a signal waits to be sent.
_MAX_SIGNAL_DELAY_S = 3  # How long a signal to the job waits for a save to end.
_LOG_INTERVAL_S = 30  # A change to logs alone makes a generation no more often than this.
_LONG_WAIT_S = 600  # After waiting this long for one save, we tell the user.
_DEATH_NEWS_S = 0.05  # How long it may take until the agent hears that the job has died.
_SIGNAL_EXIT_BASE = 128  # A shell's exit code after a signal is this plus the signal's number.


class CheckpointSync:
    """Stores each whole state of one host's checkpoint folder as a generation.

    The agent calls `start` once the command runs. Before it sends the job a signal, it calls
    `prepare_for_signal`, `pause` and `note_signal`. At the end it calls `note_end`, kills what is left of the
    job, and calls `finish` and `close`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        name_limit_bytes: int,
        outbox: Outbox,
        outbox_folder: Path,
        reporter: Reporter,
        processes: Callable[[], Sequence[psutil.Process]],
        take_over: Callable[[Sequence[str]], None] | None,
    ) -> None:
        """Take the folder's present state as stored already, so the agent creates this just before the job starts.

        Files with names of over `name_limit_bytes` are left out. Snapshots are made in `outbox_folder`.
        `processes` returns the job's processes. `take_over` makes the agent's user the owner of the named files,
        when a container's user owns them.
        """
        self._folder = folder
        self._outbox = outbox
        self._outbox_folder = outbox_folder
        self._reporter = reporter
        self._processes = processes
        self._take_over = take_over
        self._list = partial(list_folder, folder, name_limit_bytes, reporter.notice)
        self._observer = Observer(folder, self._list, processes)
        outbox.stored = self._observer.last.listing  # The observer has just listed the folder.
        self._looking = threading.Lock()  # Only one thread at a time may use the observer.
        self._stopping = threading.Event()  # Once set, the background thread ends for good.
        self._thread: threading.Thread | None = None
        self._taken_at = time.monotonic()  # When the last generation was stored.
        # How long the job has waited for us since our last pause. The next pause grows with it.
        self._held_up_s = 0.0
        self._was_overtaken = False  # At the last try for a snapshot, the job changed the folder first.
        self._being_copied: Snapshot | None = None  # The background thread's, until it is stored or dropped.
        self._before_signal: Snapshot | None = None  # From `prepare_for_signal`, for `finish` to store.
        self._at_signal: FolderObservation | None = None  # From `note_signal`.
        self._open_when_killed: dict[str, WriteMode] = {}  # From `note_end`.

    def start(self, interval_s: float) -> None:
        """Begin to take generations in the background."""
        self._thread = threading.Thread(target=self._keep_syncing, args=(interval_s,), daemon=True)
        self._thread.start()

    def prepare_for_signal(self, wait: Callable[[float], bool]) -> None:
        """Give a save that is under way a moment to end, and take a snapshot if the folder is whole.

        `wait` passes some time, and returns whether the job is still running.
        """
        self._stopping.set()
        threshold = pacing.RestThreshold(_REST_HALF_LIFE_BEFORE_SIGNAL_S)
        deadline = time.monotonic() + _MAX_SIGNAL_DELAY_S
        with self._looking, suppress(OSError):  # `finish` meets the same error, and raises it.
            while time.monotonic() < deadline:
                if self._try_to_get_ready_for_signal(threshold):
                    return
                is_running = wait(pacing.SHORTEST_REST_S)
                if not is_running:
                    return

    def pause(self) -> None:
        """Take no more generations in the background. One that is being copied is still stored."""
        self._stopping.set()
        with self._looking:  # Wait for a look that is under way.
            pass

    def note_signal(self) -> None:
        """Record the folder's state just before a signal. Call it after `pause`, while the job is frozen."""
        with self._looking, suppress(OSError):
            self._at_signal = self._observer.look(self._outbox.stored)

    def note_end(self, *, ended_well: bool) -> None:
        """Record which files are open at the command's end. Call it before its other processes are killed."""
        self._stopping.set()
        if not ended_well:
            with self._looking, suppress(OSError):
                self._open_when_killed = self._observer.find_open(self._list(), self._outbox.stored)

    def finish(self, exit_code: int) -> None:
        """Store the last whole state, once all of the job's processes are gone. Raises OSError."""
        self._join()
        if self._before_signal:
            with suppress(FolderChanged):
                self._store(self._before_signal)
        if is_real_folder(self._folder):
            self._make_readable()
        if look := self._last_whole_state(exit_code):
            try:
                self._store(self._pin(look))
            except FolderChanged:
                raise OSError(f"Something was still writing to {self._folder} after the job's end") from None

    def close(self) -> None:
        """Wait for the background thread, and remove a snapshot that `finish` did not store."""
        self._join()
        self._drop(self._before_signal)

    # While the job runs

    def _keep_syncing(self, interval_s: float) -> None:
        """Store one generation after another. This is the background thread."""
        pause_s = interval_s
        while not self._stopping.wait(pause_s):
            try:
                pause_s = max(self._sync_once(interval_s), pacing.PAUSE_PER_HELD_UP_S * self._held_up_s)
            except OSError as error:
                self._reporter.notice(
                    f"Syncing checkpoints failed, and is retried: {error.strerror or error}."
                )
                pause_s = max(interval_s, 1)
            except Exception as error:
                self._reporter.failure = error
                return

    def _sync_once(self, interval_s: float) -> float:
        """Store the folder's next whole state, if it has news. Return how long to pause.

        Each round of the loop is one look. If nothing is new, it returns. If the folder is whole and has rested,
        it takes a snapshot, stores it and returns. Otherwise it pauses and looks again.
        """
        threshold = pacing.RestThreshold(_REST_HALF_LIFE_S)
        started_at = time.monotonic()
        self._held_up_s = 0
        while True:
            with self._looking:
                if self._stopping.is_set():
                    return 0
                look, look_cpu_s = self._timed_look()
                needed_rest_s = threshold.rest_needed_s(look)
                if self._is_idle(look):
                    return pacing.idle_pause_s(interval_s=interval_s, look_cpu_s=look_cpu_s)
                if not look.saving and look.rest_s >= needed_rest_s:
                    self._begin_copying(look, needed_rest_s)
            # If copying has begun, it may take long, so we wait for it without the lock.
            if self._being_copied:
                with suppress(FolderChanged):
                    self._store(self._being_copied)
                return interval_s

            waited_s = time.monotonic() - started_at
            self._tell_of_long_save(look, waited_s)
            pause_s = pacing.busy_pause_s(
                look,
                needed_s=needed_rest_s,
                waited_s=waited_s,
                interval_s=interval_s,
                look_cpu_s=look_cpu_s,
                held_up_s=self._held_up_s,
            )
            self._held_up_s = 0  # This pause makes up for it.
            self._stopping.wait(pause_s)

    def _timed_look(self) -> tuple[FolderObservation, float]:
        """Return a new look, and the seconds of processor time that it took."""
        cpu_before_s = time.thread_time()
        look = self._look()
        return look, time.thread_time() - cpu_before_s

    def _is_idle(self, look: FolderObservation) -> bool:
        """Return whether no save is under way, and there is nothing to store yet."""
        if look.saving:
            return False
        logs_are_due = time.monotonic() - self._taken_at > _LOG_INTERVAL_S
        return not self._has_news(look, including_logs=logs_are_due)

    def _begin_copying(self, look: FolderObservation, needed_rest_s: float) -> None:
        """Set `_being_copied` to a new snapshot, or to None if the job changes the folder first or is ending."""
        self._being_copied = self._try_snapshot(look, needed_rest_s)
        # The files may be closed only because the job died in the middle of a save. If so, `note_end` is called in
        # a moment, and the snapshot must not be stored.
        if self._being_copied and self._stopping.wait(_DEATH_NEWS_S):
            self._drop(self._being_copied)
            self._being_copied = None

    def _tell_of_long_save(self, look: FolderObservation, waited_s: float) -> None:
        if look.saving and waited_s > _LONG_WAIT_S:
            self._reporter.notice(
                f"Checkpoints are not stored while the job keeps {min(look.saving)} open for writing."
            )

    # Before a signal

    def _try_to_get_ready_for_signal(self, threshold: pacing.RestThreshold) -> bool:
        """Look once, and take a snapshot if one is due. Return whether the signal need wait no longer."""
        look = self._look()
        needed_rest_s = threshold.rest_needed_s(look)
        if look.saving:
            return look.rest_s > pacing.FULL_REST_S  # If the save has stalled, waiting would not help.
        if not self._has_news(look, including_logs=True) or self._has_snapshot_of(look):
            return True  # This state is stored already, or is about to be.
        if look.rest_s < needed_rest_s:
            return False
        snapshot = self._try_snapshot(look, needed_rest_s)
        if snapshot is None:
            return False
        self._drop(self._before_signal)
        self._before_signal = snapshot
        return True

    def _has_snapshot_of(self, look: FolderObservation) -> bool:
        """Return whether a snapshot of this state exists already."""
        snapshots = (self._being_copied, self._before_signal)
        return any(snapshot.look.matches(look.listing) for snapshot in snapshots if snapshot is not None)

    # After the job's end

    def _join(self) -> None:
        """End the background thread, and wait for it."""
        self._stopping.set()
        if self._thread:
            self._thread.join()

    def _make_readable(self) -> None:
        """Let us read every folder and file. The job was root in its sandbox and needed no permission, but we do."""
        open_folders(self._folder)
        for name, version in self._list().items():
            if version.is_file and not version.mode & stat.S_IRUSR:
                (self._folder / name).chmod(version.mode & 0o777 | stat.S_IRUSR)

    def _last_whole_state(self, exit_code: int) -> FolderObservation | None:
        """Return the folder's final state, or None if it has no news or may hold only part of a save."""
        stored = self._outbox.stored
        if exit_code == 0 and self._at_signal is None:
            # The job succeeded undisturbed, so all that it left is whole, even the files sent as unfinished.
            look = self._observer.look(stored)
            return look if look.listing != stored or self._outbox.unfinished else None
        return self._whole_state_after_failure_or_signal(exit_code)

    def _whole_state_after_failure_or_signal(self, exit_code: int) -> FolderObservation | None:
        """Return the folder's final state if it has news, and if the job's end cannot have cut a save short."""
        previous_look = self._observer.last
        look = self._observer.look_after_the_end(self._outbox.stored, self._open_when_killed)
        if look.saving:
            self._reporter.notice(
                f"{min(look.saving)} was still being written when the job ended, so the checkpoints stay as"
                " they were before that save."
            )
            return None
        if not self._has_news(look, including_logs=True):
            return None
        # No file is half written, but the end may have come between two files of a save.
        if not look.closed:
            return look  # Only files that stay open, such as logs, have changed. So there was no save.
        was_at_rest = previous_look.rest_s >= pacing.FULL_REST_S and not previous_look.saving
        if was_at_rest and previous_look.matches(look.listing):
            return look  # The last save was over before the job ended.
        if self._ended_after_saving(look, exit_code):
            return look
        self._reporter.say("The job was killed during a save or just after it, so that save is left out.")
        return None

    def _ended_after_saving(self, look: FolderObservation, exit_code: int) -> bool:
        """Return whether the job ended by itself, or saved in answer to our signal and then ended."""
        has_exited = exit_code <= _SIGNAL_EXIT_BASE  # No signal killed it.
        if self._at_signal is None:
            return has_exited
        listing_at_signal = self._at_signal.listing
        has_saved_since = any(look.listing[name] != listing_at_signal.get(name) for name in look.closed)
        # A handler that has saved may pass the signal on, and a shell around the script dies of it.
        died_of_sigterm = exit_code == _SIGNAL_EXIT_BASE + signal.SIGTERM
        return has_saved_since and (has_exited or died_of_sigterm)

    # Looks and snapshots, at any of those times

    def _look(self) -> FolderObservation:
        """Look at the folder. Files that belong to a container's user are made ours first."""
        try:
            return self._observer.look(self._outbox.stored)
        except PermissionError as error:
            if self._take_over is None:
                raise
            if isinstance(error, ForeignFiles):
                self._take_over(error.names)
            else:
                self._take_over([os.path.relpath(error.filename, self._folder)])
        return self._observer.look(self._outbox.stored)

    def _has_news(self, look: FolderObservation, *, including_logs: bool) -> bool:
        """Return whether the folder has changed enough for a generation.

        A deletion or a new folder alone is not enough: it is the start of a save or the tidying after one.
        Files that are still open, such as logs, are enough only with `including_logs`.
        """
        if look.closed:
            return True
        if not including_logs or not self._files_to_copy(look):
            return False
        # Only open files have changed. If another name came or went meanwhile, a save is starting or tidying up,
        # unless that name is one of a database's own files, such as its journal.
        new_or_gone = (look.listing.keys() ^ self._outbox.stored.keys()) - look.logs - look.left_open
        return all(is_part_of_database(self._folder, look.listing, name) for name in new_or_gone)

    def _files_to_copy(self, look: FolderObservation) -> list[str]:
        """Return the closed files, the logs, and some of the files that are left open.

        One that is left open is copied only if no closed version of it is stored, and it has changed since it
        was last sent as unfinished.
        """
        outbox = self._outbox
        unfinished = [
            name
            for name in look.left_open
            if name not in outbox.stored and look.listing[name] != outbox.unfinished.get(name)
        ]
        closed_files = [name for name in look.closed if look.listing[name].is_file]  # A link needs no copy.
        return [*closed_files, *look.logs, *unfinished]

    def _try_snapshot(self, look: FolderObservation, needed_rest_s: float) -> Snapshot | None:
        """Pin the folder and return the snapshot, or None if the job changed the folder first.

        The job is frozen for it only if the last try failed in that way, or if the job never rests. That shows in
        `needed_rest_s`, which has then shrunk to 0.
        """
        snapshot = None
        never_rests = needed_rest_s == 0
        with suppress(FolderChanged):
            if never_rests or self._was_overtaken:
                snapshot = self._pin_frozen(look, never_rests=never_rests)
            else:
                snapshot = self._pin(look)
        self._was_overtaken = snapshot is None
        return snapshot

    def _pin_frozen(self, look: FolderObservation, *, never_rests: bool) -> Snapshot:
        """Freeze the job, look again and pin. Raises FolderChanged."""
        started_at = time.monotonic()
        try:
            with freezing.frozen(self._processes):
                frozen_look = self._observer.look(self._outbox.stored)
                if not self._may_pin(frozen_look, look, never_rests=never_rests):
                    raise FolderChanged
                # Files' times are coarse. After this pause, the job's next write gives its file a different time.
                time.sleep(pacing.SHORTEST_REST_S / 2)
                return self._pin(frozen_look)
        finally:
            self._held_up_s += time.monotonic() - started_at

    def _may_pin(
        self, frozen_look: FolderObservation, earlier_look: FolderObservation, *, never_rests: bool
    ) -> bool:
        """Return whether the state in which the job was frozen makes a generation."""
        if frozen_look.saving:
            return False
        # It must still be the state that has rested. Of a job that never rests, any whole state will do.
        if never_rests or earlier_look.matches(frozen_look.listing):
            return self._has_news(frozen_look, including_logs=True)
        return False

    def _pin(self, look: FolderObservation) -> Snapshot:
        """Open the changed files as they were at the look, and start to copy them. Raises FolderChanged."""
        target = self._outbox_folder / f"generation-{os.urandom(8).hex()}"
        snapshot = Snapshot(self._folder, look, target, self._processes)
        try:
            snapshot.pin(self._files_to_copy(look))
            # Each entry is the same before and after, so the folder really was in this state in between.
            after = self._list()
            if not look.matches(after):
                raise FolderChanged
            # `matches` allows writes to logs. A database does not only grow at its end, so it must be untouched.
            if any(after[name] != look.listing[name] for name in look.databases):
                raise FolderChanged
        except BaseException:
            self._drop(snapshot)
            raise
        snapshot.start()
        return snapshot

    def _store(self, snapshot: Snapshot) -> None:
        """Wait for the snapshot's copies, and send them as a generation. Raises FolderChanged or OSError."""
        try:
            snapshot.wait()
            snapshot.close()  # This lets go of the job's files, and keeps the copies.
            self._outbox.send(snapshot)
        except BaseException:
            self._drop(snapshot)
            raise
        finally:
            self._held_up_s += snapshot.held_up_s
            self._being_copied = None
            if snapshot is self._before_signal:
                self._before_signal = None
        self._taken_at = time.monotonic()

    def _drop(self, snapshot: Snapshot | None) -> None:
        """Remove a snapshot without storing it."""
        if snapshot:
            snapshot.close()
            remove_tree(snapshot.target)
