"""Stores jobs' output, which the spool reader appends, and finds lines for the CLI, the console and CloudWatch Logs.

Each host of a job has a stream: a file of raw lines, and a row in `log_streams`. A chunk is a run of whole lines
from one append, of up to about 64 KiB. Each has a row in `log_chunks`, through which a line number, a byte offset or a
time is found without reading the file.

The rows are the truth. A file may run on past the size in its row, after a rollback or a kill, and the next append
writes over that part.

A log that has reached its size cap loses its middle, and keeps its head and its tail: see `cap.py`. The lines that were
dropped read as one line that says how many are missing.
"""

import asyncio
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import name_of
from trainshed.store.database import Database
from trainshed.store.logs.cap import drop_middle
from trainshed.store.logs.streams import Chunk, Cursor, LogFiles, Stream, checked_lines
from trainshed.store.logs.tables import chunk_with_line, chunk_with_offset, select_chunks, select_streams
from trainshed.store.query_parts import LAST_CHARACTER, comes_later, sort_order

# No reader has to load much more than this to reach a line.
_CHUNK_BYTES = 64 * 1024
# `Stream.file_bytes`, in SQL.
_FILE_BYTES = "CASE WHEN ring_bytes THEN min(size_bytes, head_bytes + ring_bytes) ELSE size_bytes END"


class Logs:
    """Appends to the logs of all jobs, and reads them by line, by offset or by time."""

    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._files = LogFiles(folder)

    def open_stream(
        self, job_id: str, host: str, log_group: str, created_at: float, name: str | None = None
    ) -> None:
        """Create a host's stream unless it has one. A host keeps its first stream through all attempts."""
        if self._find(job_id, host) is None:
            name = name or f"{name_of(job_id)}/{host}-{int(created_at)}"
            created_ms = int(created_at * 1000)
            self._database.execute(
                "INSERT INTO log_streams (job_id, host, log_group, name, created_ms, last_ms)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                (job_id, host, log_group, name, created_ms, created_ms),
            )

    def append(self, job_id: str, host: str, at: float, lines: bytes, *, max_bytes: int = 0) -> None:
        """Add whole lines. This joins the caller's transaction, and a rollback undoes it.

        `max_bytes` is the cap, or 0 for none. Once the log is over it, the log keeps that size for good.
        """
        if not lines:
            return
        if not lines.endswith(b"\n"):
            lines += b"\n"
        stream = self._find(job_id, host)
        if stream is None:
            raise NotFound(f"Job {job_id} has no log stream for {host}.")
        self._files.append(stream, lines)

        # A stream's times never go backwards, even if the clock does.
        at_ms = max(int(at * 1000), stream.last_ms)
        rows, line_count = _split_into_chunks(stream, at_ms, lines)
        size_bytes = stream.size_bytes + len(lines)
        with self._database.transaction():
            self._database.executemany(
                "INSERT INTO log_chunks (stream_id, at_ms, start, size_bytes, first_line, line_count)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                rows,
            )
            self._database.execute(
                "UPDATE log_streams SET size_bytes = ?, line_count = ?, first_ms = coalesce(first_ms, ?),"
                " last_ms = ? WHERE id = ?",
                (size_bytes, line_count, at_ms, at_ms, stream.id),
            )
            was_over_cap = stream.ring_bytes > 0
            if was_over_cap or 0 < max_bytes < size_bytes:
                drop_middle(self._database, self.stream_numbered(stream.id), max_bytes)

    def append_if_possible(self, job_id: str, host: str, at: float, lines: bytes) -> None:
        """Append lines unless the file cannot be written, so that a full disk does not hold up a job's ending."""
        with suppress(OSError):
            self.append(job_id, host, at, lines)

    def line_count(self, job_id: str, host: str | None = None) -> int:
        return sum(stream.line_count for stream in self.streams_of(job_id) if host in (None, stream.host))

    def read(self, job_id: str, host: str, first_line: int, max_bytes: int) -> bytes:
        """Return up to `max_bytes` of whole lines, from the line `first_line` on. Lines are counted from 0.

        The first line is returned even if it alone is longer. Lines that were dropped read as one that says so, and
        therefore only `line_after` can tell where to go on.
        """
        stream = self._find(job_id, host)
        if stream is None or not 0 <= first_line < stream.line_count:
            return b""
        if stream.has_dropped(first_line):
            return stream.gap_line()
        first = chunk_with_line(self._database, stream, first_line)
        skipped_lines = first_line - first.first_line
        # The last piece of the split is all that follows the skipped lines.
        data = self.content(stream, first).split(b"\n", skipped_lines)[-1]
        data += self._read_chunks(stream, first.start + first.size_bytes, max_bytes - len(data))
        last_newline = data.rfind(b"\n", 0, max_bytes)
        if last_newline == -1:  # The first line alone is longer than `max_bytes`.
            last_newline = data.index(b"\n")
        return data[: last_newline + 1]

    def line_after(self, job_id: str, host: str, first_line: int, lines: bytes) -> int:
        """Return the line that follows those which `read` has just given for `first_line`."""
        stream = self._find(job_id, host)
        if stream and stream.has_dropped(first_line):
            return stream.tail_line
        return first_line + lines.count(b"\n")

    def tail(self, job_id: str, host: str, max_bytes: int) -> tuple[int, bytes]:
        """Return a line's number, and the log from that line to its end, in at most `max_bytes`.

        If the last line alone is longer than that, only its end is returned.
        """
        stream = self._find(job_id, host)
        if stream is None or not stream.size_bytes:
            return 0, b""
        # `_last_lines` needs the byte before the wanted ones too. `tail_start` is 0 unless lines were dropped.
        first_byte = max(stream.tail_start, stream.size_bytes - max_bytes - 1)
        start = chunk_with_offset(self._database, stream, first_byte).start
        data = self._read_chunks(stream, start, stream.size_bytes - start)
        if len(data) > max_bytes:
            data = _last_lines(data, max_bytes)
        return stream.line_count - data.count(b"\n"), data

    async def sync(self, job_id: str) -> None:
        """Flush the job's output to the disk."""
        streams = [stream for stream in self.streams_of(job_id) if stream.size_bytes]
        if streams:
            await asyncio.to_thread(self._files.sync, streams)

    def delete(self, job_id: str) -> None:
        # The files go first, since on a full disk the index needs their room.
        for stream in self.streams_of(job_id):
            self._files.delete(stream)
        self._database.execute("DELETE FROM log_streams WHERE job_id = ?", (job_id,))

    def disk_use_bytes(self, log_group: str | None = None) -> int:
        """Return the size of one group's files, or of all."""
        query = f"SELECT total({_FILE_BYTES}) FROM log_streams WHERE log_group = coalesce(?, log_group)"
        return int(self._database.execute(query, (log_group,)).fetchone()[0])

    def groups(self) -> list[str]:
        """Return the log groups that have streams."""
        return [row[0] for row in self._database.execute("SELECT DISTINCT log_group FROM log_streams")]

    def streams_of(self, job_id: str) -> list[Stream]:
        return select_streams(self._database, "job_id = ? ORDER BY id", job_id)

    def stream_named(self, log_group: str, name: str) -> Stream | None:
        return next(iter(select_streams(self._database, "log_group = ? AND name = ?", log_group, name)), None)

    def stream_numbered(self, stream_id: int) -> Stream:
        return select_streams(self._database, "id = ?", stream_id)[0]

    def list_streams(
        self,
        log_group: str,
        prefix: str,
        limit: int,
        *,
        by_activity: bool = False,
        descending: bool = False,
        after: tuple[int, str] | None = None,
    ) -> list[Stream]:
        """Return a page of streams. `after` is the `last_ms` and the name of the previous page's last one."""
        columns = ["last_ms", "name"] if by_activity else ["name"]
        conditions = ["log_group = ?"]
        values: list[object] = [log_group]
        if after is not None:
            conditions.append(comes_later(columns, descending=descending))
            last_ms, name = after
            values += [last_ms, name] if by_activity else [name]
        if prefix:
            conditions.append("name >= ? AND name < ?")
            values += [prefix, prefix + LAST_CHARACTER]
        order = sort_order(columns, descending=descending)
        return select_streams(
            self._database, f"{' AND '.join(conditions)} ORDER BY {order} LIMIT ?", *values, limit
        )

    def offset_at(self, stream: Stream, at_ms: int) -> int:
        """Return the offset at which the output from that time on starts."""
        found = select_chunks(
            self._database, "stream_id = ? AND at_ms >= ? ORDER BY at_ms, start LIMIT 1", stream.id, at_ms
        )
        return next((chunk.start for chunk in found), stream.size_bytes)

    def chunks_between(self, stream: Stream, low: int, high: int, *, backward: bool) -> Iterator[Chunk]:
        """Return the chunks that overlap the offsets from `low` to `high`, except those with only empty lines."""
        if low >= min(high, stream.size_bytes):
            return iter(())
        # A chunk of only empty lines has one byte, the newline, for each line.
        return select_chunks(
            self._database,
            "stream_id = ? AND start >= ? AND start < ? AND size_bytes > line_count"
            f" ORDER BY start {'DESC' if backward else 'ASC'}",
            stream.id,
            chunk_with_offset(self._database, stream, low).start,
            high,
        )

    def chunks_by_time(
        self, streams: Sequence[Stream] | None, first: Cursor, *, backward: bool
    ) -> Iterator[Chunk]:
        """Return the chunks of these streams in the order of their cursors, from `first` on. None means all streams.

        A chunk's cursor is its time, its stream's id and its offset.
        """
        onward = "<=" if backward else ">="
        if streams is None:
            order = sort_order(["at_ms", "stream_id", "start"], descending=backward)
            return select_chunks(
                self._database, f"(at_ms, stream_id, start) {onward} (?, ?, ?) ORDER BY {order}", *first
            )
        at_ms, _, _ = first
        order = sort_order(["at_ms", "start"], descending=backward)
        query = f"stream_id = ? AND (at_ms, start) {onward} (?, ?) ORDER BY {order}"
        # Each stream is queried by itself, and the results are merged. `Chunk`s compare by their cursors.
        runs = [
            select_chunks(self._database, query, stream.id, at_ms, _offset_for(stream, first))
            for stream in streams
        ]
        return iter(heapq.merge(*runs, reverse=backward))

    def content(self, stream: Stream, chunk: Chunk) -> bytes:
        """Return a chunk's lines, or the line that stands for a dropped part."""
        if stream.has_dropped(chunk.first_line):
            return stream.gap_line()
        return checked_lines(chunk, self._files.read(stream, chunk.start, chunk.size_bytes))

    def _read_chunks(self, stream: Stream, start: int, size_bytes: int) -> bytes:
        """Return the lines of the chunks that begin within a range, up to any that were dropped."""
        end = start + size_bytes
        # `tail_start` is 0 unless lines were dropped. If some were, a range that begins in the head ends with it.
        if start < stream.tail_start:
            end = min(end, stream.head_bytes)
        chunks = list(
            select_chunks(
                self._database,
                "stream_id = ? AND start >= ? AND start < ? ORDER BY start",
                stream.id,
                start,
                end,
            )
        )
        data = self._files.read(stream, start, sum(chunk.size_bytes for chunk in chunks))
        lines = []
        for chunk in chunks:
            offset = chunk.start - start
            lines.append(checked_lines(chunk, data[offset : offset + chunk.size_bytes]))
        return b"".join(lines)

    def _find(self, job_id: str, host: str) -> Stream | None:
        return next(iter(select_streams(self._database, "job_id = ? AND host = ?", job_id, host)), None)


def _last_lines(data: bytes, max_bytes: int) -> bytes:
    """Return the last whole lines that fit in `max_bytes`, or the end of the last line if that alone is too long."""
    earliest = len(data) - max_bytes
    # The search starts one byte early, since a newline there means that a line starts right at `earliest`.
    line_start = data.index(b"\n", earliest - 1) + 1
    return data[line_start:] if line_start < len(data) else data[earliest:]


def _offset_for(stream: Stream, cursor: Cursor) -> int:
    """Return the offset that stands for a cursor in a query of one stream, which compares no streams' ids.

    It matters only for the chunks that have the cursor's own time. Those are ordered by their stream's id.
    """
    _, stream_id, start = cursor
    if stream.id > stream_id:
        return -1  # They all come after the cursor.
    if stream.id < stream_id:
        return stream.size_bytes  # They all come before it.
    return start


def _split_into_chunks(stream: Stream, at_ms: int, lines: bytes) -> tuple[list[tuple[int, ...]], int]:
    """Return the rows of `log_chunks` for lines that are added to a stream, and the stream's new count of lines."""
    rows: list[tuple[int, ...]] = []
    start = 0
    line = stream.line_count
    while start < len(lines):
        # A chunk takes `_CHUNK_BYTES`, and then the rest of the line in which those end.
        last_byte = min(start + _CHUNK_BYTES, len(lines)) - 1
        end = lines.index(b"\n", last_byte) + 1
        count = lines.count(b"\n", start, end)
        rows.append((stream.id, at_ms, stream.size_bytes + start, end - start, line, count))
        start = end
        line += count
    return rows, line
