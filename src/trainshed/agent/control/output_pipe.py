"""Carries a job's output from a pipe to the spool, in whole lines.

The agent's loops, such as that in `agent/monitor/command.py`, use an `OutputPipe` in three steps:

1. They wait until the pipe is readable, and call `pump`, which passes on the whole lines.
2. They let the pipe rest, that is, leave it unread until `rests_until`, so that small writes are gathered.
   The job goes on meanwhile, unless it fills the pipe.
3. At the end they call `drain`, which also passes on a last line that has no newline.

Unbuffered output comes a word at a time, and without rests each word would become an entry of the spool. After a read,
the pipe takes one short rest, with two exceptions:

- A lone line, which comes whole and after a silence, is not part of a burst, so no rest follows it.
- In a flood, when the job prints very fast, the pipe rests only if the service is behind with reading the spool. The
  further behind, the more rests, which slows the job down.
"""

import fcntl
import os
import time
from contextlib import suppress

from trainshed.agent.control.reporter import Reporter

_PIPE_BYTES = 256 << 10
_MAX_DRAIN_READS = 256  # A job that is still running may write as fast as `drain` reads.

# A line with no end yet is passed on all the same once it has this many bytes, or has waited this long.
_MAX_PARTIAL_BYTES = 256 << 10
_PARTIAL_PATIENCE_S = 5

_REST_S = 0.01
_LONE_LINE_AFTER_S = 3 * _REST_S  # The silence that makes a line a lone one.
_FLOOD_BYTES = _PIPE_BYTES // 8  # A read of this size shows a flood.
# In a flood, the pipe takes one rest for each this many unread bytes of the spool, up to _MAX_RESTS.
_UNREAD_BYTES_PER_REST = 32 << 20
_MAX_RESTS = 10


class OutputPipe:
    """A pipe that a command writes to through `writer`. It should not be read before `rests_until`."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        with suppress(OSError, AttributeError):  # Only Linux can enlarge a pipe, and it may refuse.
            fcntl.fcntl(self._reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._partial = b""  # The last line, which has no end yet.
        self._partial_since = 0.0  # When that line began. All times here are from `time.monotonic`.
        self.rests_until = 0.0
        self.heard_at = time.monotonic()  # When the job last printed.

    def fileno(self) -> int:
        return self._reader

    def pump(self) -> bool:
        """Pass on the whole lines that have come, and return whether there was anything to read."""
        try:
            data = os.read(self._reader, _PIPE_BYTES)
        except BlockingIOError:
            data = b""
        now = time.monotonic()
        if data:
            self._pass_on_lines(data, now)
        is_too_long = len(self._partial) > _MAX_PARTIAL_BYTES
        if self._partial and (is_too_long or now - self._partial_since > _PARTIAL_PATIENCE_S):
            # A progress bar redraws itself after each carriage return. Cutting there keeps its last drawing whole.
            last_drawing_at = self._partial.rfind(b"\r")
            has_text_before = last_drawing_at > 0
            self._end_line(last_drawing_at if has_text_before else len(self._partial))
        return bool(data)

    def drain(self) -> None:
        """Pass on all that has come, even a line that has no end yet."""
        for _ in range(_MAX_DRAIN_READS):
            if not self.pump():
                break
        self._end_line(len(self._partial))

    def close(self) -> None:
        os.close(self._reader)
        os.close(self.writer)

    def _pass_on_lines(self, data: bytes, now: float) -> None:
        """Pass on the lines that `data` completes, keep what follows them, and set the length of the next rest."""
        lines, newline, partial = (self._partial + data).rpartition(b"\n")
        begins_a_line = newline or not self._partial
        if begins_a_line:
            self._partial_since = now
        is_lone_line = not partial and now - self.heard_at > _LONE_LINE_AFTER_S
        self._partial = partial
        self.heard_at = now
        self._reporter.output(lines + newline)

        if len(data) >= _FLOOD_BYTES:
            unread_bytes = self._reporter.spool_bytes  # The service frees the part that it has read.
            rests = min(unread_bytes // _UNREAD_BYTES_PER_REST, _MAX_RESTS)
        else:
            rests = 0 if is_lone_line else 1
        self.rests_until = now + rests * _REST_S

    def _end_line(self, end: int) -> None:
        """Pass on the first `end` bytes of the unfinished line as a line of their own."""
        if end:
            self._reporter.output(self._partial[:end] + b"\n")
            self._partial = self._partial[end:]
            self._partial_since = time.monotonic()
