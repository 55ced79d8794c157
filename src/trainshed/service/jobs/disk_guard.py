"""Stops a job that is filling the home's disk, while there is still room to record why.

While there is room, it notes the size of each running job as a baseline. Once the disk is low, it measures again,
and kills the job that has grown most since then, if it is jobs that are filling the disk.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from trainshed.model.jobs.ending import Ending, EndingKind
from trainshed.model.jobs.events import Phase
from trainshed.service.jobs.attempts.folders import attempt_folder
from trainshed.service.jobs.ledger import Ledger
from trainshed.service.process.disk_reserve import FULL_BYTES, DiskReserve
from trainshed.store.logs.index import Logs
from trainshed.system.files import free_bytes, walk
from trainshed.system.home import Home

# The disk is low under this much free space, or under a tenth of its size if that is less.
_LOW_BYTES = 256 << 20
# The pause between checks is the time in which a writer this fast would make the disk low, within the bounds below.
_FASTEST_WRITER_BYTES_PER_S = 2 << 30
_SHORTEST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 5
_IDLE_PAUSE_S = 1  # On a low disk with no job to stop.
_HALT_PATIENCE_S = 5  # On a full disk, a job that was told to end is killed after this long.
_BLOCK_BYTES = 512  # The unit of `st_blocks`.


class DiskUse(NamedTuple):
    """The disk's free space and the size of the running jobs, at one moment."""

    free_bytes: int
    job_bytes: Mapping[str, int]  # By the id of each running job.


def find_culprit(before: DiskUse, now: DiskUse) -> str | None:
    """Return the job that is filling a low disk, if it is jobs that are doing so.

    That is the one which has grown most, once it has taken more than is left. A job that is only large,
    or that grows a little while another program fills the disk, is left alone.
    """
    growth = {job_id: size - before.job_bytes.get(job_id, 0) for job_id, size in now.job_bytes.items()}
    taken_by_jobs = sum(size for size in growth.values() if size > 0)
    taken_in_all = before.free_bytes - now.free_bytes
    # Jobs are to blame if they account for a third, since what a job saves is often stored a second time.
    if not growth or 3 * taken_by_jobs < taken_in_all:
        return None
    job_id = max(growth, key=growth.__getitem__)
    return job_id if growth[job_id] > max(now.free_bytes, FULL_BYTES) else None


def disk_full_ending(home: Home) -> Ending:
    """Return the ending of a job that cannot go on because the disk is full."""
    message = f"Insufficient disk space: the disk of {home.root} is full. Free some, and run the job again."
    return Ending(kind=EndingKind.DISK_FULL, message=message)


class DiskGuard:
    """Watches the free space, and kills the running job that is using it up."""

    def __init__(self, home: Home, ledger: Ledger, logs: Logs, reserve: DiskReserve) -> None:
        self._home = home
        self._ledger = ledger
        self._logs = logs
        self._reserve = reserve
        self._aborts: dict[str, Callable[[Ending], None]] = {}  # By the id of each running job.
        # While the disk is full: when each job that was told to end was first seen still running.
        self._halted_since: dict[str, float] = {}
        # The jobs' growth is measured from this. It is renewed while the disk has ample room, when room has been
        # gained, and when a culprit has been found.
        self._baseline = DiskUse(free_bytes(self._home.root), job_bytes={})
        self._last_measured_free_bytes = self._baseline.free_bytes
        # The baseline above has no jobs' sizes. If the last service left jobs, the first check replaces it.
        self._has_baseline = not self._ledger.unfinished

    @contextmanager
    def watching(self, job_id: str, abort: Callable[[Ending], None]) -> Iterator[None]:
        """Within the block, `abort` may be called with the ending that the job is to get."""
        self._aborts[job_id] = abort
        try:
            yield
        finally:
            self._aborts.pop(job_id, None)
            self._halted_since.pop(job_id, None)

    async def run(self) -> None:
        """Check the disk for ever, and more often the less room it has."""
        while True:
            disk = shutil.disk_usage(self._home.root)
            low_bytes = min(_LOW_BYTES, disk.total // 10)
            await self._check(disk.free, low_bytes)
            is_low_with_no_jobs = disk.free <= low_bytes and not self._aborts
            shortest_s = _IDLE_PAUSE_S if is_low_with_no_jobs else _SHORTEST_PAUSE_S
            pause_s = (disk.free - low_bytes) / _FASTEST_WRITER_BYTES_PER_S
            await asyncio.sleep(min(max(pause_s, shortest_s), _LONGEST_PAUSE_S))

    async def _check(self, free: int, low_bytes: int) -> None:
        if self._should_measure(free, low_bytes):
            use = await self._measure()
            self._last_measured_free_bytes = use.free_bytes
            has_ample_room = use.free_bytes > 2 * low_bytes
            has_gained_room = use.free_bytes > self._baseline.free_bytes
            if has_ample_room or has_gained_room or not self._has_baseline:
                self._baseline = use
                self._has_baseline = True
            elif use.free_bytes < low_bytes:
                self._stop_culprit(use)
        if free < FULL_BYTES:
            self._reserve.release()
            self._end_halted_jobs()
        else:
            self._halted_since.clear()
            self._reserve.restore()

    def _should_measure(self, free: int, low_bytes: int) -> bool:
        """Return whether the free space has changed enough to be worth a walk through the jobs' folders."""
        last = self._last_measured_free_bytes
        has_halved_or_doubled = free < last / 2 or free > 2 * last + FULL_BYTES
        has_become_low = free < low_bytes <= last
        return has_halved_or_doubled or has_become_low or not self._has_baseline

    async def _measure(self) -> DiskUse:
        sizes = {}
        for job_id in list(self._aborts):
            if job := self._ledger.unfinished.get(job_id):
                folder = attempt_folder(self._home, job_id, len(job.attempts))
                sizes[job_id] = await asyncio.to_thread(_own_bytes, folder)
                sizes[job_id] += sum(stream.file_bytes for stream in self._logs.streams_of(job_id))
        return DiskUse(free_bytes(self._home.root), sizes)

    def _stop_culprit(self, use: DiskUse) -> None:
        job_id = find_culprit(self._baseline, use)
        if job_id is None or job_id not in self._aborts:
            return
        self._baseline = use  # Another job is stopped only for what it writes from now on.
        # An upload that finds no room fails by itself, and gives back what it took.
        if self._ledger.get(job_id).phase is not Phase.UPLOADING:
            message = (
                f"Insufficient disk space: the job was filling the disk of {self._home.root}, and was"
                f" killed. Its files and output took {use.job_bytes[job_id] >> 20:,} MiB."
                " Free some space, or have the job write less."
            )
            abort = self._aborts.pop(job_id)
            abort(Ending(kind=EndingKind.DISK_FULL, message=message))

    def _end_halted_jobs(self) -> None:
        """Kill the jobs that were told to end and have not. On a full disk, an agent may be unable to report."""
        now = time.monotonic()
        for job_id in list(self._aborts):
            is_halted = self._ledger.get(job_id).attempts[-1].halt is not None
            if not is_halted:
                continue
            halted_since = self._halted_since.setdefault(job_id, now)
            if now - halted_since > _HALT_PATIENCE_S:
                abort = self._aborts.pop(job_id)
                abort(disk_full_ending(self._home))


def _own_bytes(folder: Path) -> int:
    """Return the disk space of a folder's files. The hard links to one file share its size equally."""
    size = 0
    for _, entry in walk(folder):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            hard_links = 1 if entry.is_dir(follow_symlinks=False) else max(status.st_nlink, 1)
            size += status.st_blocks * _BLOCK_BYTES // hard_links
    return size
