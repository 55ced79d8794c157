"""Freezes a job for a moment, so that it changes no file while we look at its checkpoints or signal it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from trainshed.agent.monitor.signalling import send

_STOPS_WITHIN_S = 0.2
_MAX_FREEZE_S = 0.9
_NOT_YET_STOPPED = ("R", "S", "D")  # Linux's states for running, sleeping and waiting for a disk.
_freezing = threading.Lock()  # Only one thread at a time may freeze the job.


class Freeze:
    """Pauses a job's processes with SIGSTOP, until `thaw` sends SIGCONT. Use it through `frozen`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # A caller holds this to put off `thaw`, even the timer's.
        self._stopped: list[psutil.Process] = []
        self._is_over = False  # `thaw` has run, so nothing more may be stopped.

    def stop(self, processes: Callable[[], Sequence[psutil.Process]]) -> None:
        """Pause the processes, and wait a moment until all their threads have stopped.

        A thread that waits for a disk may take longer, and is not waited for.
        """
        deadline = time.monotonic() + _STOPS_WITHIN_S
        seen = set[psutil.Process]()
        # A process may have forked just before its signal, so look again until no new one turns up.
        while found := [process for process in processes() if process not in seen]:
            seen.update(found)
            # What somebody else has stopped is not ours to continue.
            running = [process for process in found if not is_stopped(Path(f"/proc/{process.pid}"))]
            with self.lock:
                if self._is_over:
                    return
                self._stopped += running
                send(running, signal.SIGSTOP)
            for process in running:
                for thread in Path(f"/proc/{process.pid}/task").glob("*"):
                    while _state(thread) in _NOT_YET_STOPPED and time.monotonic() < deadline:
                        time.sleep(0.001)

    def thaw(self) -> None:
        with self.lock:
            self._is_over = True
            send(self._stopped, signal.SIGCONT)
            self._stopped.clear()


@contextmanager
def frozen(processes: Callable[[], Sequence[psutil.Process]]) -> Iterator[Freeze]:
    """Keep the job from changing its files during the block, but for less than a second.

    A timer lets the job go on when that time is up, even if the block has not ended.
    """
    freeze = Freeze()
    timer = threading.Timer(_MAX_FREEZE_S, freeze.thaw)
    with _freezing:
        timer.start()
        try:
            freeze.stop(processes)
            yield freeze
        finally:
            timer.cancel()
            freeze.thaw()


def is_stopped(thread: Path) -> bool:
    """Return whether a signal has stopped the thread, which is given by its folder in /proc."""
    return _state(thread) == "T"


def _state(task: Path) -> str:
    """Return the letter for the state of a process or thread, given by its folder in /proc, or "" if it is gone.

    The folder's file `stat` reads "PID (NAME) STATE ...".
    """
    with suppress(OSError, IndexError):
        return (task / "stat").read_bytes().rpartition(b")")[2].split()[0].decode()
    return ""
