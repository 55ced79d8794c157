"""Copies one state of a folder while the job goes on changing it.

Holding a file open keeps it through a rename or a deletion. Only a rewrite in place can destroy it, and
a lease makes the job's `open` wait for us first. If that call would empty the file anyway, the job gets
a new, empty file under the same name, and we keep the old one. So the job need not wait for any copy.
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
from trainshed.agent.checkpoints.listing import Version
from trainshed.agent.checkpoints.observer import Look
from trainshed.agent.monitor import signalling
from trainshed.system.files import copy_file, is_real_folder, open_real_file, require_room

_GUARD_INTERVAL_S = 0.02
_MAX_WAIT_S = 0.8  # For the job, in one call of `open`.
_SPARE_DESCRIPTORS = 256


class Overtaken(Exception):
    """The job changed a file before it was copied, so this state of the folder cannot be had."""


@dataclass(eq=False)
class _Pin:
    """Our hold on one file."""

    name: str
    version: Version
    may_grow: bool  # Only its first `version.size` bytes are ours.
    file: IO[bytes] | None = None
    link: Path | None = None  # In place of `file`.
    is_leased: bool = False
    wanted_since: float | None = None


class Snapshot:
    """Call `pin`, check that the folder is still as it was, and call `start`. Always call `close`."""

    def __init__(
        self, folder: Path, look: Look, target: Path, processes: Callable[[], Sequence[psutil.Process]]
    ) -> None:
        """`target` is a new folder for the copies, on the disk of `folder`."""
        self.look, self.target = look, target
        self.copies: dict[str, Path] = {}
        self.held_up_s = 0.0  # For how long the job has waited for us.
        self._folder, self._processes = folder, processes
        self._pins: dict[str, _Pin] = {}
        self._wanted: list[_Pin] = []
        self._lock = threading.Lock()  # For the pins, which the guard and the copier share.
        self._failure: Exception | None = None
        self._ended = threading.Event()
        self._threads: list[threading.Thread] = []
        self._copier: threading.Thread | None = None

    def pin(self, names: Iterable[str]) -> None:
        """Take hold of these files. Raises Overtaken."""
        self.target.mkdir(parents=True)
        self._spawn(self._guard)
        most_descriptors = _raise_descriptor_limit() - _SPARE_DESCRIPTORS
        for name in names:
            may_grow = name in self.look.logs or name in self.look.left_open
            pin = _Pin(name, self.look.listing[name], may_grow)
            try:
                with self._lock:
                    if self._failure:
                        raise self._failure
                    self._pins[name] = pin
                    self._hold(pin, most_descriptors)
                if name in self.look.databases:
                    self._copy(pin)  # No lease can protect it, so the caller checks that it is unchanged.
            except (FileNotFoundError, BlockingIOError):
                raise Overtaken(name) from None

    def start(self) -> None:
        self._copier = self._spawn(self._copy_all)

    def wait(self) -> None:
        """Return once all is copied. Raises Overtaken, or OSError."""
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

    def _hold(self, pin: _Pin, most_descriptors: int) -> None:
        path = self._folder / pin.name
        file = pin.file = open_real_file(path)
        if pin.may_grow:
            if os.fstat(file.fileno()).st_ino != pin.version.inode:
                raise Overtaken(pin.name)
            return
        pin.is_leased = file.fileno() < most_descriptors and writers.take_lease(file.fileno())
        if Version.of(os.fstat(file.fileno())) != pin.version:
            raise Overtaken(pin.name)
        if not pin.is_leased:
            # On NFS, an open file would keep the job from removing its folder.
            with suppress(OSError):
                os.link(path, link := self.target / f"held-{len(self._pins)}", follow_symlinks=False)
                pin.link, pin.file = link, None
                file.close()
                self._note_own_change(pin)

    def _copy_all(self) -> None:
        # The smallest first, so that as few files as can be are at risk for long.
        waiting = sorted(self._pins.values(), key=lambda pin: pin.version.size, reverse=True)
        require_room(self.target, sum(pin.version.size for pin in waiting))
        while waiting and not self._ended.is_set():
            pin = self._wanted.pop() if self._wanted else waiting.pop()
            if pin.name not in self.copies:
                self._copy(pin)
        self._ended.set()

    def _copy(self, pin: _Pin) -> None:
        copy = self.target / os.urandom(8).hex()
        source = f"/dev/fd/{pin.file.fileno()}" if pin.file else str(pin.link)
        copy_file(source, copy)
        if pin.may_grow and copy.stat().st_size >= pin.version.size:
            os.truncate(copy, pin.version.size)
        elif not Version.of(os.stat(source)).has_content_of(pin.version):
            raise Overtaken(pin.name)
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
        """Making or removing our link changes a file's `changed_ns`, which must not pass for the job's doing."""
        with suppress(OSError):
            version = Version.of((self._folder / pin.name).lstat())
            if version.has_content_of(pin.version):
                self.look.listing[pin.name] = version

    def _guard(self) -> None:
        pause_s = _GUARD_INTERVAL_S
        while not self._ended.wait(pause_s):
            spent_s = time.thread_time()
            with self._lock:
                wanted = [
                    pin
                    for pin in self._pins.values()
                    if pin.is_leased and pin.file and writers.is_lease_wanted(pin.file.fileno())
                ]
            pause_s = min(_GUARD_INTERVAL_S + 5 * (time.thread_time() - spent_s), _MAX_WAIT_S / 4)
            if wanted:
                self.held_up_s += pause_s
            for pin in wanted:
                self._make_way(pin)

    def _make_way(self, pin: _Pin) -> None:
        """Let the job open a file that we have not yet copied."""
        if self._copier is None:
            raise Overtaken(pin.name)
        if pin.wanted_since is None:
            # Most files are copied before the guard's next round.
            pin.wanted_since = time.monotonic()
            self._wanted.append(pin)
            return
        processes = self._processes()
        with self._lock:
            if pin.name not in self._pins or pin.file is None:
                return
            openers = writers.find_openers(processes, os.fstat(pin.file.fileno()))
            if openers and all(opener.flags & os.O_TRUNC for opener in openers):
                if self._replace_with_empty(pin.file, openers):
                    pin.is_leased = False  # Nobody can open it any more.
            elif openers and all(opener.flags & os.O_APPEND for opener in openers):
                pin.may_grow, pin.is_leased = True, False
                writers.give_up_lease(pin.file.fileno())
        if pin.is_leased and time.monotonic() - pin.wanted_since > _MAX_WAIT_S:
            raise Overtaken(pin.name)

    def _replace_with_empty(self, file: IO[bytes], openers: Sequence[writers.Opener]) -> bool:
        """Return whether it was done. A stop breaks `open` off, and the kernel then starts it again."""
        status = os.fstat(file.fileno())
        if status.st_nlink != 1:  # Under its other names, the job must see the file change.
            return False
        empty = self.target / "empty"
        empty.touch()
        empty.chmod(stat.S_IMODE(status.st_mode))
        os.chown(empty, status.st_uid, -1)
        with signalling.frozen(self._processes) as freeze:
            path = Path(os.readlink(f"/proc/self/fd/{file.fileno()}"))
            is_in_folder = path.is_relative_to(self._folder) and is_real_folder(path.parent)
            with freeze.lock, suppress(PermissionError):  # A container's folder may be root's.
                if is_in_folder and all(signalling.is_stopped(opener.thread) for opener in openers):
                    empty.replace(path)
                    return True
        empty.unlink()
        return False

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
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
        """The job goes on at once, even if a large copy is still under way."""
        self._ended.set()
        with self._lock:
            self._failure = self._failure or error
            for pin in self._pins.values():
                if pin.is_leased and pin.file:
                    writers.give_up_lease(pin.file.fileno())
                    pin.is_leased = False


def _raise_descriptor_limit() -> int:
    """The job has started by now, so it keeps the limit that it was given."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        return hard
    return soft
