"""Stores jobs' output, which the spool reader appends, and finds lines for the CLI, the console and CloudWatch Logs.

Each host of a job has a stream: a file of raw lines, and a row in `log_streams`. A chunk is a run of whole lines
from one append, of up to about 64 KiB. Each has a row in `log_chunks`, through which a line number, a byte offset or a
time is found without reading the file.

The rows are the truth. A file may run on past the size in its row, after a rollback or a kill, and the next append
writes over that part.

A log that has reached its size cap loses its middle. Its start, the head, is kept for good. The rest of the file
becomes a ring: writing goes round in it, and overwrites the oldest output. So the ring holds the log's last lines, the
tail. Offsets and line numbers go on counting all that was printed, and `streams.py` turns an offset into a position in
the file. The first chunk that was dropped keeps its row, and reads as a line that says how much is missing.
"""

import asyncio
import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from trainshed.model.errors import NotFound
from trainshed.model.jobs.job import name_of
from trainshed.store.database import Database
from trainshed.store.logs.streams import Chunk, Cursor, LogFiles, Stream, checked_lines
from trainshed.store.query_parts import LAST_CHARACTER, comes_later, sort_order

# No reader has to load much more than this to reach a line.
_CHUNK_BYTES = 64 * 1024
_HEAD_SHARE = 0.25  # Of a log's cap. The tail gets the rest.
# The ring is longer than the tail that it keeps by this much, which is more than any one transaction appends.
# So an append that is rolled back has overwritten only lines that were already dropped.
_RING_SLACK_BYTES = 2 << 20
_STREAM = (
    "SELECT id, job_id, host, log_group, name, created_ms, size_bytes, line_count, first_ms, last_ms,"
    " head_bytes, head_lines, ring_bytes, tail_start, tail_line FROM log_streams"
)
# `Stream.file_bytes`, in SQL.
_FILE_BYTES = "CASE WHEN ring_bytes THEN min(size_bytes, head_bytes + ring_bytes) ELSE size_bytes END"
_CHUNK = "SELECT at_ms, stream_id, start, size_bytes, first_line, line_count FROM log_chunks"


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

    def append(
        self, job_id: str, host: str, at: float, lines: bytes, *, max_bytes: int | None = None
    ) -> None:
        """Add whole lines. This joins the caller's transaction, and a rollback undoes it.

        `max_bytes` is the cap. Once the log is over it, the log keeps that size for good.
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
            self._database.executemany("INSERT INTO log_chunks VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._database.execute(
                "UPDATE log_streams SET size_bytes = ?, line_count = ?, first_ms = coalesce(first_ms, ?),"
                " last_ms = ? WHERE id = ?",
                (size_bytes, line_count, at_ms, at_ms, stream.id),
            )
            if stream.ring_bytes:  # It has reached its cap before.
                self._drop_middle(self.stream_numbered(stream.id))
            elif max_bytes and size_bytes > max_bytes:
                self._drop_middle(self._with_head_and_ring(self.stream_numbered(stream.id), max_bytes))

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
        first = self._last_chunk_at(stream, "first_line", first_line)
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
        # One byte more is read, to see whether the first wanted byte begins a line.
        first_byte = max(stream.tail_start, stream.size_bytes - max_bytes - 1)
        start = self._last_chunk_at(stream, "start", first_byte).start
        data = self._read_chunks(stream, start, stream.size_bytes - start)
        if len(data) > max_bytes:
            earliest = len(data) - max_bytes
            line_start = data.index(b"\n", earliest - 1) + 1  # Of the first line that fits whole.
            data = data[line_start:] if line_start < len(data) else data[earliest:]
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
        return self._streams("job_id = ? ORDER BY id", job_id)

    def stream_named(self, log_group: str, name: str) -> Stream | None:
        return next(iter(self._streams("log_group = ? AND name = ?", log_group, name)), None)

    def stream_numbered(self, stream_id: int) -> Stream:
        return self._streams("id = ?", stream_id)[0]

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
        return self._streams(f"{' AND '.join(conditions)} ORDER BY {order} LIMIT ?", *values, limit)

    def offset_at(self, stream: Stream, at_ms: int) -> int:
        """Return the offset at which the output from that time on starts."""
        found = self._chunks("stream_id = ? AND at_ms >= ? ORDER BY at_ms, start LIMIT 1", stream.id, at_ms)
        return next((chunk.start for chunk in found), stream.size_bytes)

    def chunks_between(self, stream: Stream, low: int, high: int, *, backward: bool) -> Iterator[Chunk]:
        """Return the chunks that overlap the offsets from `low` to `high`, except those with only empty lines."""
        if low >= min(high, stream.size_bytes):
            return iter(())
        # A chunk of only empty lines has one byte, the newline, for each line.
        return self._chunks(
            "stream_id = ? AND start >= ? AND start < ? AND size_bytes > line_count"
            f" ORDER BY start {'DESC' if backward else 'ASC'}",
            stream.id,
            self._last_chunk_at(stream, "start", low).start,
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
            return self._chunks(f"(at_ms, stream_id, start) {onward} (?, ?, ?) ORDER BY {order}", *first)
        at_ms, stream_id, start = first
        order = sort_order(["at_ms", "start"], descending=backward)
        query = f"stream_id = ? AND (at_ms, start) {onward} (?, ?) ORDER BY {order}"
        runs = []
        for stream in streams:  # Each is queried by itself, and the results are merged.
            # The query compares no ids. So `bound` is an offset that puts this stream's chunks where its id would.
            if stream.id == stream_id:
                bound = start
            elif stream.id > stream_id:
                bound = -1  # Its chunks of the cursor's own time all sort after the cursor.
            else:
                bound = stream.size_bytes  # Those chunks all sort before the cursor.
            runs.append(self._chunks(query, stream.id, at_ms, bound))
        return iter(heapq.merge(*runs, reverse=backward))

    def content(self, stream: Stream, chunk: Chunk) -> bytes:
        """Return a chunk's lines, or the line that stands for a dropped part."""
        if stream.has_dropped(chunk.first_line):
            return stream.gap_line()
        return checked_lines(chunk, self._files.read(stream, chunk.start, chunk.size_bytes))

    def _read_chunks(self, stream: Stream, start: int, size_bytes: int) -> bytes:
        """Return the lines of the chunks that begin within a range, up to any that were dropped."""
        end = start + size_bytes
        if start < stream.tail_start:  # The range begins before the dropped part, so it ends with the head.
            end = min(end, stream.head_bytes)
        chunks = list(
            self._chunks("stream_id = ? AND start >= ? AND start < ? ORDER BY start", stream.id, start, end)
        )
        data = self._files.read(stream, start, sum(chunk.size_bytes for chunk in chunks))
        lines = []
        for chunk in chunks:
            offset = chunk.start - start
            lines.append(checked_lines(chunk, data[offset : offset + chunk.size_bytes]))
        return b"".join(lines)

    def _with_head_and_ring(self, stream: Stream, max_bytes: int) -> Stream:
        """Return a stream that has just passed its cap, with the sizes that its head and its ring keep from now on.

        With a cap of 100 MB, the head is the first 25 MB and the tail the newest 75 MB, to the nearest chunk.
        """
        first_dropped = self._last_chunk_at(stream, "start", int(max_bytes * _HEAD_SHARE))
        return replace(
            stream,
            head_bytes=first_dropped.start,
            head_lines=first_dropped.first_line,
            ring_bytes=stream.size_bytes - first_dropped.start + _RING_SLACK_BYTES,
        )

    def _drop_middle(self, stream: Stream) -> None:
        """Forget the chunks between the head and the tail, and save the bounds of both."""
        tail_bytes = stream.ring_bytes - _RING_SLACK_BYTES
        tail = self._last_chunk_at(stream, "start", stream.size_bytes - tail_bytes)
        # While the tail still touches the head, nothing is dropped.
        if tail.start > stream.head_bytes:
            stream = replace(stream, tail_start=tail.start, tail_line=tail.first_line)
        # The chunk that starts at `head_bytes` keeps its row, to stand for all that is dropped.
        self._database.execute(
            "DELETE FROM log_chunks WHERE stream_id = ? AND start > ? AND start < ?",
            (stream.id, stream.head_bytes, stream.tail_start),
        )
        self._database.execute(
            "UPDATE log_streams SET head_bytes = ?, head_lines = ?, ring_bytes = ?, tail_start = ?,"
            " tail_line = ? WHERE id = ?",
            (
                stream.head_bytes,
                stream.head_lines,
                stream.ring_bytes,
                stream.tail_start,
                stream.tail_line,
                stream.id,
            ),
        )

    def _last_chunk_at(self, stream: Stream, column: Literal["start", "first_line"], value: int) -> Chunk:
        """Return the chunk that holds a byte offset, if `column` is "start", or a line, if it is "first_line"."""
        query = f"stream_id = ? AND {column} <= ? ORDER BY {column} DESC LIMIT 1"
        return next(self._chunks(query, stream.id, value))

    def _find(self, job_id: str, host: str) -> Stream | None:
        return next(iter(self._streams("job_id = ? AND host = ?", job_id, host)), None)

    def _streams(self, condition: str, *values: Any) -> list[Stream]:
        return [Stream(*row) for row in self._database.execute(f"{_STREAM} WHERE {condition}", values)]

    def _chunks(self, condition: str, *values: Any) -> Iterator[Chunk]:
        return (Chunk(*row) for row in self._database.execute(f"{_CHUNK} WHERE {condition}", values))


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
