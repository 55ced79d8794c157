"""Reads the rows of `log_streams` and `log_chunks` as records. `index.py` says what streams and chunks are."""

from collections.abc import Iterator
from typing import Any

from trainshed.store.database import Database
from trainshed.store.logs.streams import Chunk, Stream

# The columns are in the order of the records' fields.
_STREAM = (
    "SELECT id, job_id, host, log_group, name, created_ms, size_bytes, line_count, first_ms, last_ms,"
    " head_bytes, head_lines, ring_bytes, tail_start, tail_line FROM log_streams"
)
_CHUNK = "SELECT at_ms, stream_id, start, size_bytes, first_line, line_count FROM log_chunks"


def select_streams(database: Database, condition: str, *values: Any) -> list[Stream]:
    """Return the streams that meet a condition, which is the SQL that follows WHERE."""
    return [Stream(*row) for row in database.execute(f"{_STREAM} WHERE {condition}", values)]


def select_chunks(database: Database, condition: str, *values: Any) -> Iterator[Chunk]:
    """Return the chunks that meet a condition. Each row is read only when it is asked for."""
    return (Chunk(*row) for row in database.execute(f"{_CHUNK} WHERE {condition}", values))


def chunk_with_offset(database: Database, stream: Stream, offset: int) -> Chunk:
    """Return the stream's last chunk that starts at or before a byte offset."""
    condition = "stream_id = ? AND start <= ? ORDER BY start DESC LIMIT 1"
    return next(select_chunks(database, condition, stream.id, offset))


def chunk_with_line(database: Database, stream: Stream, line: int) -> Chunk:
    """Return the stream's last chunk that starts at or before a line."""
    condition = "stream_id = ? AND first_line <= ? ORDER BY first_line DESC LIMIT 1"
    return next(select_chunks(database, condition, stream.id, line))
