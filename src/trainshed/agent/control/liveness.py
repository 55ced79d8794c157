"""Tells a frozen process from a slow one, by the kernel's counts of its processor time and context switches.

The service watches its helper processes in this way: agents, and the nursery. A healthy one wakes every
second or so, which moves those counts, and one that only waits for a core has the status "running". Callers
call `look` at intervals, and count those looks and not seconds. So time in which the service did not run either, as on
a suspended laptop, is not held against the process.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

import psutil

_log = logging.getLogger(__name__)
_LOOKS_BEFORE_RESUMING = 2


class LivenessProbe:
    """Tells, from one look to the next, whether a process has run."""

    def __init__(self, process: psutil.Process, name: str) -> None:
        """Watch `process`, which the service's log calls `name`."""
        self.still_looks = 0  # How many looks in a row have found that it did not run.
        self._process = process
        self._name = name
        self._counters: tuple[float, int] | None = None

    @classmethod
    def of(cls, pid: int, name: str, *, holding: Path | None = None) -> "LivenessProbe | None":
        """Return a probe for the process, or None if it is gone.

        A pid may be reused. So with `holding`, only a process that has that file open counts.
        """
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if holding is None or any(_is_same(file.path, holding) for file in process.open_files()):
                return cls(process, name)
        return None

    def look(self) -> None:
        """See whether it has run since the last look. One that a signal has stopped is resumed."""
        try:
            status = self._process.status()
            counters = self._read_counters()
        except psutil.NoSuchProcess:
            self.still_looks += 1
            return
        except psutil.Error:
            return
        has_run = counters != self._counters or status == psutil.STATUS_RUNNING
        # Some kernels, such as gVisor, count no switches, so there only a stopped process counts as still.
        _, switches = counters
        cannot_tell = not switches and status != psutil.STATUS_STOPPED
        self._counters = counters
        self.still_looks = 0 if has_run or cannot_tell else self.still_looks + 1
        if status == psutil.STATUS_STOPPED and self.still_looks >= _LOOKS_BEFORE_RESUMING:
            _log.warning(
                "The %s (pid %d) was stopped by a signal, and is resumed.", self._name, self._process.pid
            )
            with suppress(psutil.Error):
                self._process.resume()

    def kill(self) -> None:
        with suppress(psutil.Error):
            self._process.kill()

    def _read_counters(self) -> tuple[float, int]:
        """Return its processor time, and how often any of its threads has left a core."""
        switches = sum(self._process.num_ctx_switches())
        # On Linux that count is only the main thread's. Each other thread has an id that works as a pid.
        for thread in self._process.threads() if psutil.LINUX else ():
            if thread.id != self._process.pid:
                with suppress(psutil.NoSuchProcess):
                    switches += sum(psutil.Process(thread.id).num_ctx_switches())
        times = self._process.cpu_times()
        return times.user + times.system, switches


def _is_same(path: str, other: Path) -> bool:
    with suppress(OSError):
        return os.path.samefile(path, other)
    return False
