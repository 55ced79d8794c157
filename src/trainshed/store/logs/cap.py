"""Keeps a log within its size cap, the setting max_log_mb, by dropping its middle.

With a cap of 100 MB, a log keeps its first 25 MB, the head, and its newest 75 MB, the tail. Both end at the edges of
chunks, which are the runs of lines that `index.py` stores. When the log first passes the cap, its file is divided for
good:

    | head: 25 MB | ring: 75 MB, and 2 MiB of slack |

New output goes round in the ring, and overwrites the oldest there: see `streams.py`. This file only updates the
database, which says what has been dropped. Offsets and line numbers go on counting all that was printed.

The slack is for an append whose transaction is rolled back, since its bytes are in the file by then. No transaction
appends as much as the slack, so they have overwritten only lines that were already dropped.
"""

from msgspec.structs import replace

from trainshed.store.database import Database
from trainshed.store.logs.streams import Stream
from trainshed.store.logs.tables import chunk_with_offset

_HEAD_SHARE = 0.25  # Of the cap. The tail gets the rest.
_RING_SLACK_BYTES = 2 << 20


def drop_middle(database: Database, stream: Stream, max_bytes: int) -> None:
    """Forget what lies between the head and the tail. Call this after each append to a log that is over its cap.

    `max_bytes` counts only the first time, since the file's parts then keep their sizes.
    """
    if not stream.ring_bytes:
        stream = _with_head_and_ring(database, stream, max_bytes)
    tail_bytes = stream.ring_bytes - _RING_SLACK_BYTES
    first_kept = chunk_with_offset(database, stream, stream.size_bytes - tail_bytes)
    # While the tail still touches the head, nothing is dropped, and `tail_start` stays 0.
    if first_kept.start > stream.head_bytes:
        stream = replace(stream, tail_start=first_kept.start, tail_line=first_kept.first_line)
    # The first dropped chunk, which starts at `head_bytes`, keeps its row. It reads as a line that tells of the gap.
    database.execute(
        "DELETE FROM log_chunks WHERE stream_id = ? AND start > ? AND start < ?",
        (stream.id, stream.head_bytes, stream.tail_start),
    )
    database.execute(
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


def _with_head_and_ring(database: Database, stream: Stream, max_bytes: int) -> Stream:
    """Return a stream that has just passed its cap, with the sizes that its head and its ring keep from now on."""
    after_head = chunk_with_offset(database, stream, int(max_bytes * _HEAD_SHARE))
    tail_bytes = stream.size_bytes - after_head.start
    return replace(
        stream,
        head_bytes=after_head.start,
        head_lines=after_head.first_line,
        ring_bytes=tail_bytes + _RING_SLACK_BYTES,
    )
