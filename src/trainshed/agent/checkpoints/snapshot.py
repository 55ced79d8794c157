"""Copies one state of a folder while the job goes on changing it.

1. `pin` opens each changed file, so that a rename or a deletion cannot take it away. Against a rewrite in place, it
   also takes a lease: a lock of the kernel's that makes the job's `open` for writing wait for us (see writers.py).
2. One thread, the copier, copies the files and lets go of each.
3. Another, the guard, looks for a file that the job is waiting to open, and has it copied next.
4. If that is not quick enough, the guard finds out what the job's `open` asks for. To append is harmless, so
   the lease is given up. If the call would empty the file, the job gets a new, empty one under that name, and
   we keep the old. In any other case the snapshot soon fails with FolderChanged.

So the job never waits long for a copy.

`sync.py` takes a snapshot when a look at the folder (observer.py) finds the job between two saves, and
`outbox.py` sends the copies on. These files get no lease, since the job has them open for writing:

- A log, or a file that is left open across saves, may grow. Its copy is cut to the size that the look found.
- A SQLite database may change anywhere, so `pin` copies it at once.
"""

import os
import resource
import stat
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from trainshed.agent.checkpoints import writers
from trainshed.agent.checkpoints.listing import FileVersion
from trainshed.agent.checkpoints.observer import FolderObservation
from trainshed.agent.monitor import freezing
from trainshed.system.files import copy_file, is_real_folder, open_real_file, require_room

_GUARD_INTERVAL_S = 0.02
_MAX_WAIT_S = 0.8  # The longest that one of the job's calls of `open` waits for us.
_SPARE_DESCRIPTORS = 256  # Of our limit on open files, this many are left for the agent's other work.
_PAUSE_PER_CPU_S = 5  # The guard's pause grows by this many times the processor time of its last round.


class FolderChanged(Exception):
    """The job changed a file before it was copied, so this state of the folder cannot be had."""


@dataclass(eq=False)
class _Pin:
    """Our hold on one file."""

    name: str
    version: FileVersion
    may_grow: bool  # The job may append to it, so only its first `version.size` bytes belong to the snapshot.
    file: IO[bytes] | None = None
    link: Path | None = None  # A hard link that keeps the file in place of `file`, where it has no lease.
    is_leased: bool = False
    wanted_since: float | None = None  # When we saw that the job waits to open it.


class Snapshot:
    """A copy of the changed files of one state of the folder.

    Call `pin`, check that the folder is still as it was, and call `start`. Always call `close`.
    """

    def __init__(
        self,
        folder: Path,
        look: FolderObservation,
        target: Path,
        processes: Callable[[], Sequence[psutil.Process]],
    ) -> None:
        """Prepare to copy `folder` as `look` found it.

        `target` is a new folder for the copies, on the disk of `folder`. `processes` returns the job's
        processes.
        """
        self.look = look
        self.target = target
        self.copies: dict[str, Path] = {}  # The finished copies in `target`, by the file's name.
        self.held_up_s = 0.0  # For how long the job has waited for us.
        self._folder = folder
        self._processes = processes
        self._pins: dict[str, _Pin] = {}  # The files that we still hold, by name.
        self._wanted: list[_Pin] = []  # The job waits for these, so they are copied first.
        self._lock = threading.Lock()  # For the pins, which the guard and the copier share.
        self._failure: Exception | None = None
        self._ended = threading.Event()  # Set once all is copied, or the snapshot has failed or is closed.
        self._threads: list[threading.Thread] = []
        self._copier: threading.Thread | None = None

    def pin(self, names: Iterable[str]) -> None:
        """Open and lease these files of the folder. Raises FolderChanged."""
        self.target.mkdir(parents=True)
        self._spawn(self._guard)
        max_descriptors = _raise_descriptor_limit() - _SPARE_DESCRIPTORS
        for name in names:
            may_grow = name in self.look.logs or name in self.look.left_open
            pin = _Pin(name, self.look.listing[name], may_grow)
            try:
                with self._lock:
                    if self._failure:
                        raise self._failure
                    self._pins[name] = pin
                    self._hold(pin, max_descriptors)
                if name in self.look.databases:
                    self._copy(pin)  # No lease can protect it, so `sync.py` then checks that it is unchanged.
            except (FileNotFoundError, BlockingIOError):
                raise FolderChanged(name) from None

    def start(self) -> None:
        """Begin to copy in the background."""
        self._copier = self._spawn(self._copy_all)

    def wait(self) -> None:
        """Return once all is copied. Raises FolderChanged, or OSError."""
        assert self._copier
        self._copier.join()
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Let go of the job's files. The copies stay."""
        self._ended.set()
        for thread in self._threads:
            thread.join()
        for pin in list(self._pins.values()):
            self._release(pin)

    def _hold(self, pin: _Pin, max_descriptors: int) -> None:
        """Open the file and lease it, or else keep it by a hard link. Raises FolderChanged.

        A lease lasts only while the file is open. So a file whose descriptor is `max_descriptors` or higher gets
        none and is closed, lest we run out of descriptors. A file that may grow is only kept open.
        """
        path = self._folder / pin.name
        file = pin.file = open_real_file(path)
        if pin.may_grow:
            if os.fstat(file.fileno()).st_ino != pin.version.inode:
                raise FolderChanged(pin.name)
            return
        pin.is_leased = file.fileno() < max_descriptors and writers.take_lease(file.fileno())
        if FileVersion.of(os.fstat(file.fileno())) != pin.version:
            raise FolderChanged(pin.name)
        if not pin.is_leased:
            with suppress(OSError):  # If no link can be made, the file stays open.
                self._hold_by_link(pin, file)

    def _hold_by_link(self, pin: _Pin, file: IO[bytes]) -> None:
        """Make a hard link to the file, and close it. On NFS, an open file keeps the job from removing its folder."""
        link = self.target / f"held-{len(self._pins)}"
        os.link(self._folder / pin.name, link, follow_symlinks=False)
        pin.link = link
        pin.file = None
        file.close()
        self._note_own_change(pin)

    def _copy_all(self) -> None:
        """Copy every pinned file, starting with any that the job waits for. This is the copier's thread."""
        # `pop` takes from the end, so the smallest go first, and few files are at risk for long.
        waiting = sorted(self._pins.values(), key=lambda pin: pin.version.size, reverse=True)
        require_room(self.target, sum(pin.version.size for pin in waiting))
        while waiting and not self._ended.is_set():
            pin = self._wanted.pop() if self._wanted else waiting.pop()
            if pin.name not in self.copies:
                self._copy(pin)
        self._ended.set()

    def _copy(self, pin: _Pin) -> None:
        """Copy one file and let go of it. Raises FolderChanged if it no longer has the content that was pinned."""
        copy = self.target / os.urandom(8).hex()
        # /dev/fd/N leads to the file that we hold open, even if the job has renamed or deleted it.
        source = f"/dev/fd/{pin.file.fileno()}" if pin.file else str(pin.link)
        copy_file(source, copy)
        if pin.may_grow and copy.stat().st_size >= pin.version.size:
            os.truncate(copy, pin.version.size)  # Leave out what the job has appended since the look.
        elif not FileVersion.of(os.stat(source)).has_content_of(pin.version):
            raise FolderChanged(pin.name)
        self.copies[pin.name] = copy
        self._release(pin)

    def _release(self, pin: _Pin) -> None:
        with self._lock:
            del self._pins[pin.name]
            if pin.file:
                pin.file.close()
            if pin.link:
                pin.link.unlink(missing_ok=True)
                self._note_own_change(pin)

    def _note_own_change(self, pin: _Pin) -> None:
        """Put the file's new ctime into the look. It comes from our making or removing a link, not from the job."""
        with suppress(OSError):
            version = FileVersion.of((self._folder / pin.name).lstat())
            if version.has_content_of(pin.version):
                self.look.listing[pin.name] = version

    def _guard(self) -> None:
        """Keep looking for leased files that the job is waiting to open."""
        pause_s = _GUARD_INTERVAL_S
        while not self._ended.wait(pause_s):
            cpu_before_s = time.thread_time()
            with self._lock:
                wanted = [
                    pin
                    for pin in self._pins.values()
                    if pin.is_leased and pin.file and writers.is_lease_wanted(pin.file.fileno())
                ]
            cpu_s = time.thread_time() - cpu_before_s
            # Asking about thousands of leases takes time, so the guard then looks less often.
            pause_s = min(_GUARD_INTERVAL_S + _PAUSE_PER_CPU_S * cpu_s, _MAX_WAIT_S / 4)
            if wanted:
                self.held_up_s += pause_s
            for pin in wanted:
                self._make_way(pin)

    def _make_way(self, pin: _Pin) -> None:
        """Let the job open a file that we have not yet copied. These are steps 3 and 4 at the top of this file."""
        if self._copier is None:  # We are still pinning, so giving up loses little.
            raise FolderChanged(pin.name)
        if pin.wanted_since is None:
            # It is copied next. That is most often done before the guard's next round.
            pin.wanted_since = time.monotonic()
            self._wanted.append(pin)
            return
        processes = self._processes()
        with self._lock:
            if pin.name not in self._pins or pin.file is None:
                return  # The copier has finished with it meanwhile.
            self._let_in_if_harmless(pin, pin.file, processes)
        is_job_still_waiting = pin.is_leased
        if is_job_still_waiting and time.monotonic() - pin.wanted_since > _MAX_WAIT_S:
            raise FolderChanged(pin.name)

    def _let_in_if_harmless(self, pin: _Pin, file: IO[bytes], processes: Sequence[psutil.Process]) -> None:
        """End the job's wait if all its calls of `open` would empty the file, or all append. Call with the lock."""
        openers = writers.find_openers(processes, os.fstat(file.fileno()))
        if not openers:
            return
        if all(opener.flags & os.O_TRUNC for opener in openers):
            if self._replace_with_empty(file, openers):
                pin.is_leased = False  # The old file has no name now, so nobody can open it.
        elif all(opener.flags & os.O_APPEND for opener in openers):
            pin.may_grow = True
            pin.is_leased = False
            writers.give_up_lease(file.fileno())

    def _replace_with_empty(self, file: IO[bytes], openers: Sequence[writers.Opener]) -> bool:
        """Put an empty file in this one's place, and return whether that was done.

        The job's waiting `open` has found the old file already. Stopping the job with a signal breaks that
        call off. When the job goes on, the kernel starts the call again, and it then finds the new file.
        """
        status = os.fstat(file.fileno())
        if status.st_nlink != 1:  # Under its other names, the job must see the file change.
            return False
        empty = self.target / "empty"
        empty.touch()
        empty.chmod(stat.S_IMODE(status.st_mode))
        os.chown(empty, uid=status.st_uid, gid=-1)  # -1 leaves the group as it is.
        with freezing.frozen(self._processes) as freeze:
            path = Path(os.readlink(f"/proc/self/fd/{file.fileno()}"))  # The job may have renamed the file.
            is_in_folder = path.is_relative_to(self._folder) and is_real_folder(path.parent)
            # A timer may end the freeze at any moment. Holding `freeze.lock` puts that off until we are done.
            with freeze.lock, suppress(PermissionError):  # A container's folder may be root's.
                if is_in_folder and all(freezing.is_stopped(opener.thread) for opener in openers):
                    empty.replace(path)
                    return True
        empty.unlink()
        return False

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        """Run `work` in a new thread. An exception there fails the snapshot."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                self._fail(error)

        thread = threading.Thread(target=run, daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _fail(self, error: Exception) -> None:
        """Record the error and give up all leases, so that the job need not wait for a copy under way."""
        self._ended.set()
        with self._lock:
            self._failure = self._failure or error
            for pin in self._pins.values():
                if pin.is_leased and pin.file:
                    writers.give_up_lease(pin.file.fileno())
                    pin.is_leased = False


def _raise_descriptor_limit() -> int:
    """Raise our limit on open files, and return it. The job has started, so it keeps its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        return hard
    return soft
