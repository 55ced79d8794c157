"""Keeps the service going on a full disk: it sets some room aside, and repeats the writes that failed."""

import asyncio
import errno
import logging
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from trainshed.model.errors import is_disk_full
from trainshed.system.files import free_bytes, reserve_space
from trainshed.system.home import RESERVE_BYTES, Home

_log = logging.getLogger(__name__)
T = TypeVar("T")

FULL_BYTES = 1 << 20  # A disk with less room than this counts as full.
# The room that is allocated to SQLite's write-ahead log (WAL), the file to which each commit is appended. At about
# half of this size SQLite moves the log into the database, if that can grow, and then writes the log from its start.
_WAL_BYTES = 8 << 20
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # No file descriptors or no memory are left.
_TRIES_FOR_OTHER_FAULTS = 6
_REPORT_EVERY_S = 60
_SHORTAGE_PAUSE_S = 1  # Between the tries of `retry_work`.
# The pause between the tries of `retry_write` starts at 0. Each time it doubles and gains a step, up to a limit.
_WRITE_PAUSE_STEP_S = 0.05
_LONGEST_WRITE_PAUSE_S = 2


class DiskReserve:
    """Room for recording a job's ending and for deleting things, when the disk has none.

    One part is a file that is deleted when the disk is full, whose room any program may then take.
    The other is allocated to the database's write-ahead log, where nothing else can use it.
    """

    def __init__(self, home: Home) -> None:
        self._path = home.reserve
        self._wal = home.database.with_name(f"{home.database.name}-wal")
        if free_bytes(home.root) < FULL_BYTES:
            self.release()  # Even opening the database takes room.

    def restore(self) -> None:
        """Set both parts aside again, if the disk has room for them."""
        with suppress(OSError):
            self._lengthen_wal()
        with suppress(OSError):
            # The file may take only a small share of the free space, so that it never fills the disk itself.
            if not self._path.exists() and free_bytes(self._path.parent) > 4 * RESERVE_BYTES:
                reserve_space(self._path, RESERVE_BYTES)

    def release(self) -> None:
        """Delete the reserved file, so that its room can be used."""
        with suppress(OSError):
            self._path.unlink()

    async def retry_write(self, write: Callable[[], T]) -> T:
        """Repeat a transaction for as long as a shortage lasts. Any other fault gets a few more tries."""
        pause_s = 0.0
        tries_left = _TRIES_FOR_OTHER_FAULTS
        report_at = 0.0
        while True:
            try:
                return write()
            except (OSError, sqlite3.OperationalError) as error:
                if not is_shortage(error):
                    tries_left -= 1
                    if not tries_left:
                        raise
                if time.monotonic() >= report_at:
                    report_at = time.monotonic() + _REPORT_EVERY_S
                    _log.error("A write to the home failed, and will be repeated: %s", error)
                if is_disk_full(error):
                    self.release()
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s + _WRITE_PAUSE_STEP_S, _LONGEST_WRITE_PAUSE_S)

    async def retry_work(self, work: Callable[[], Awaitable[T]], gives_up: Callable[[], bool]) -> T:
        """Repeat work for as long as a shortage lasts, or until `gives_up` returns True, as when a job is stopping."""
        while True:
            try:
                return await work()
            except (OSError, sqlite3.OperationalError) as error:
                if not is_shortage(error) or gives_up():
                    raise
                if is_disk_full(error):
                    self.release()
            await asyncio.sleep(_SHORTAGE_PAUSE_S)

    def _lengthen_wal(self) -> None:
        """Allocate zeros after the write-ahead log. SQLite takes them for the log's end, and writes over them."""
        size = self._wal.stat().st_size
        if size < _WAL_BYTES and hasattr(os, "posix_fallocate"):
            with self._wal.open("r+b") as wal:
                os.posix_fallocate(wal.fileno(), size, _WAL_BYTES - size)


def is_shortage(error: BaseException) -> bool:
    """Return whether a write failed for want of what may come free: disk, memory, descriptors or a lock."""
    if isinstance(error, OSError):
        return is_disk_full(error) or error.errno in _SHORTAGES
    # SQLite reports a full disk as an I/O error when it meets it in a flush, or under a quota.
    return is_disk_full(error) or str(error) in ("database is locked", "disk I/O error")
