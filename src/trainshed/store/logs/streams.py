"""The records of a host's log, which is called a stream as in CloudWatch, and where its bytes lie in its file.

`index.py` keeps the records in the database.

An offset counts all the bytes that a host has printed, and a position is a place in the file. The two are the same
until the log reaches its cap, the setting max_log_mb. From then on the file stops growing, and has two parts:

    | head | ring |

The head is the start of the log, which is kept for good. New output goes round in the ring, overwriting the oldest
there. So the log loses its middle, and its last lines, the tail, are in the ring.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.model.jobs.spool import remark
from trainshed.model.record import Record
from trainshed.system.files import sync_path

_LOST = b"[trainshed: this output was lost from the disk]"

# A place in the output of several streams, which is sorted by these: a time in milliseconds, a stream's id, an offset.
Cursor = tuple[int, int, int]


class Stream(Record, frozen=True):
    """The log of one host of one job, through all its attempts."""

    id: int
    job_id: str
    host: str
    log_group: str
    name: str
    created_ms: int
    size_bytes: int  # Of all that was printed, including what was dropped. So is `line_count`.
    line_count: int
    first_ms: int | None
    last_ms: int  # The creation time, until there is output.
    # These are 0 until the log reaches its cap.
    head_bytes: int  # The size of the start of the log, which is kept for good.
    head_lines: int
    ring_bytes: int  # The size of the part of the file in which the tail goes round.
    tail_start: int  # The offset at which the tail begins.
    tail_line: int  # The number of the tail's first line.

    @property
    def file_bytes(self) -> int:
        """How much of its file is in use."""
        return min(self.size_bytes, self.head_bytes + self.ring_bytes) if self.ring_bytes else self.size_bytes

    def has_dropped(self, line: int) -> bool:
        return self.head_lines <= line < self.tail_line

    def gap_line(self) -> bytes:
        """Return the line that is shown in place of the dropped ones."""
        count = self.tail_line - self.head_lines
        return remark(f"{count:,} lines are left out here, since the log reached its cap (max_log_mb).")

    def file_ranges(self, start: int, size_bytes: int) -> Iterator[tuple[int, int]]:
        """Yield the position and the size of each piece of the file that holds the bytes from the offset `start` on.

        There is more than one piece if the range runs past the end of the ring.
        """
        end = start + size_bytes
        while start < end:
            position = start
            size = end - start
            if self.ring_bytes:
                if start > self.head_bytes:
                    position = self.head_bytes + (start - self.head_bytes) % self.ring_bytes
                size = min(size, self.head_bytes + self.ring_bytes - position)
            yield position, size
            start += size


class Chunk(Record, frozen=True, order=True):
    """The record of some whole lines that share a time, by which a reader finds them in the stream's file.

    `start` is their byte offset in the stream.
    """

    at_ms: int
    stream_id: int
    start: int
    size_bytes: int
    first_line: int
    line_count: int


class LogFiles:
    """The folder that has one file for each stream."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def append(self, stream: Stream, lines: bytes) -> None:
        """Write lines at the offset `stream.size_bytes`, which is the log's end by its record."""
        try:
            descriptor = os.open(self._path(stream), os.O_WRONLY | os.O_CREAT, 0o600)
        except FileNotFoundError:  # Somebody has removed the folder, to free some disk.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(self._path(stream), os.O_WRONLY | os.O_CREAT, 0o600)
        with open(descriptor, "wb") as file:
            taken = 0
            for position, size in stream.file_ranges(stream.size_bytes, len(lines)):
                file.seek(position)
                file.write(lines[taken : taken + size])
                taken += size

    def read(self, stream: Stream, start: int, size_bytes: int) -> bytes:
        """Return the bytes at a range of offsets, or as many of them as the file still has."""
        try:
            with open(self._path(stream), "rb", buffering=0) as file:
                file_ranges = stream.file_ranges(start, size_bytes)
                return b"".join(os.pread(file.fileno(), size, position) for position, size in file_ranges)
        except FileNotFoundError:
            return b""

    def sync(self, streams: Sequence[Stream]) -> None:
        """Flush these streams' files and their names to the disk. This blocks."""
        paths = [self._path(stream) for stream in streams]
        for path in (*paths, self._folder):
            with suppress(FileNotFoundError):
                sync_path(path)

    def delete(self, stream: Stream) -> None:
        self._path(stream).unlink(missing_ok=True)

    def _path(self, stream: Stream) -> Path:
        # The id keeps apart names that differ only in case, on file systems that ignore it.
        return self._folder / f"{stream.job_id}.{stream.host}.{stream.id}.log"


def checked_lines(chunk: Chunk, data: bytes) -> bytes:
    """Return the data that was read for a chunk, or if it does not fit the record, a notice and blank lines.

    A power cut can keep the record and lose the bytes, and later lines must keep their numbers.
    """
    if len(data) == chunk.size_bytes and data.endswith(b"\n") and data.count(b"\n") == chunk.line_count:
        return data
    return _LOST + b"\n" * chunk.line_count
