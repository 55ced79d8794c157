"""The agent's side of the spool.

The spool is the file from which the service reads a host's events and output. The doorbell is a
FIFO, and a byte in it tells the service to read on.
"""

import math
import os
import threading
import time
from contextlib import suppress

from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed
from trainshed.model.jobs.events import AgentEvent, Noticed, Printed, SpoolEntry
from trainshed.model.jobs.spool import MAX_OUTPUT_BYTES, encode_entry, remark
from trainshed.system.workspace import Workspace

_MAX_BACKLOG_BYTES = 32 << 20


class Reporter:
    """Writes events and output to the spool, from any thread, and rings the doorbell.

    Writing never raises. What a full disk refuses waits in memory, so that the job need not notice.
    """

    def __init__(self, workspace: Workspace, doorbell: int) -> None:
        """Make the spool. Raises FileExistsError if it exists, which means that another agent has claimed the host.

        `doorbell` is a descriptor of the doorbell FIFO, open for writing.
        """
        self._spool = os.open(workspace.spool, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._doorbell = doorbell
        self._lock = threading.RLock()
        self._backlog = bytearray()  # What the spool has not taken yet.
        self._count = 0  # The number of the latest entry.
        self._has_ended = False
        self._rang_at = -math.inf
        self._unrung_bytes = 0  # What was written to the spool since the doorbell last rang.
        # The job's output goes to the spool at once, but the doorbell rings for it no more often than this.
        self.ring_gap_s = 0.0
        self._notices: set[str] = set()
        self.failure: Exception | None = None  # Other threads leave an error here, for the main one to raise.

    @property
    def spool_bytes(self) -> int:
        """The disk space that the spool takes. The service frees the part that it has read."""
        return os.fstat(self._spool).st_blocks * 512

    def emit(self, *events: AgentEvent, can_wait: bool = False) -> None:
        """Add the events, and ring the doorbell: at once, or with `can_wait` after at most `ring_gap_s`."""
        self._add([(event, b"") for event in events], can_wait=can_wait)

    def output(self, lines: bytes, *, ours: bool = False) -> None:
        """Add whole lines to the log. `ours` marks them as not the job's."""
        entries: list[tuple[AgentEvent, bytes]] = []
        while lines:
            end = lines.rfind(b"\n", 0, MAX_OUTPUT_BYTES) + 1
            if end:  # The piece ends after the last line that fits in one entry.
                piece = lines[:end]
            else:  # No line fits, so the first is cut, with room for a line feed.
                end = MAX_OUTPUT_BYTES - 1
                piece = lines[:end] + b"\n"
            lines = lines[end:]
            entries.append((Printed(len(piece), ours), piece))
        self._add(entries, can_wait=not ours)

    def say(self, text: str) -> None:
        """Add a remark of ours to the job's log."""
        self.output(remark(text), ours=True)

    def notice(self, text: str) -> None:
        """Add a remark to the log and to the job's notices, unless it is there already."""
        text = text.encode(errors="backslashreplace").decode()  # A file's name need not be UTF-8.
        if text not in self._notices:
            self._notices.add(text)
            self.emit(Noticed(text))
            self.say(text)

    @property
    def ring_due_at(self) -> float:
        """When to call `flush` again, for output that the service has not been told of."""
        return self._rang_at + self.ring_gap_s if self._unrung_bytes else math.inf

    def flush(self) -> bool:
        """Write what waits in memory, ring the doorbell if that is due, and return whether all is written."""
        with self._lock:
            with suppress(OSError):
                while self._backlog:
                    written = os.write(self._spool, self._backlog)
                    del self._backlog[:written]
                    self._unrung_bytes += written
            if self._unrung_bytes > MAX_OUTPUT_BYTES or self.ring_due_at <= time.monotonic():
                self._rang_at = time.monotonic()
                self._unrung_bytes = 0
                with suppress(OSError):  # The service is busy or down. It reads the spool later.
                    os.write(self._doorbell, b".")
            return not self._backlog

    def raise_any_failure(self) -> None:
        """Raise the error that another thread has left, or AttemptFailed if too much waits for a full disk."""
        if self.failure:
            raise self.failure
        with self._lock:
            if len(self._backlog) > _MAX_BACKLOG_BYTES:
                raise AttemptFailed("Insufficient disk space for the job's log.", kind=EndingKind.DISK_FULL)

    def emit_last(self, event: AgentEvent) -> None:
        """Add the event, and drop whatever another thread reports after it."""
        with self._lock:
            self.emit(event)
            self._has_ended = True

    def _add(self, entries: list[tuple[AgentEvent, bytes]], *, can_wait: bool = False) -> None:
        with self._lock:
            if self._has_ended:
                return
            if not can_wait:
                self._rang_at = -math.inf  # This makes the next ring due at once.
            for event, payload in entries:
                self._count += 1
                self._backlog += encode_entry(SpoolEntry(self._count, time.time(), event), payload)
            self.flush()
