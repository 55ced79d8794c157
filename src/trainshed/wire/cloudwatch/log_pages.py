"""Reads a page of log events for GetLogEvents or FilterLogEvents.

The store keeps a log in chunks, each of which has some lines and one time. A page reads only so many chunks, so
it costs a bounded amount of work, however large the log is.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from trainshed.protocol.log_text import EVENT_OVERHEAD_BYTES, log_events
from trainshed.store.logs.index import Logs
from trainshed.store.logs.streams import Chunk, Cursor, Stream

MAX_PAGE_EVENTS = 10_000

_MAX_PAGE_BYTES = 1 << 20  # AWS's limit on the size of a page.
# Our limits on how much of the log is read to fill one page.
_MAX_READ_BYTES = 2 << 20
_MAX_READ_LINES = 20_000
_MAX_READ_CHUNKS = 1000


class LogEvent(Struct, frozen=True):
    """One line of a log, or one piece of a very long line."""

    stream: Stream
    at_ms: int
    position: int  # Its line's offset in the stream in bytes, plus 1 for each earlier piece of that line.
    message: str


class Bookmark(Struct, frozen=True):
    """Where a search goes on: at a chunk, after some of its events."""

    cursor: Cursor  # The chunk's time in milliseconds, its stream's id and its offset in that stream.
    skip: int = 0  # How many of the chunk's events earlier pages have dealt with.


class LogSearch(Struct, frozen=True, kw_only=True):
    """What a FilterLogEvents request looks for."""

    streams: Sequence[Stream] | None  # None looks at every stream of the group whose name has the prefix.
    log_group: str
    prefix: str
    matches: Callable[[str], bool]
    start_ms: int
    end_ms: int  # Inclusive.
    backward: bool


def stream_page(
    logs: Logs, stream: Stream, low: int, high: int, limit: int, *, backward: bool
) -> list[LogEvent]:
    """Return the first events from position `low` up to `high`, or the last ones. Empty only if there are none."""
    page = _Page(limit)
    for chunk in logs.chunks_between(stream, low, high, backward=backward):
        if page.is_full or (page.events and page.has_read_enough):
            break
        page.count_as_read(chunk)
        for event in _events_of(logs, stream, chunk, backward=backward):
            if low <= event.position < high and not page.add(event):
                break
    if backward:
        page.events.reverse()
    return page.events


def search_page(
    logs: Logs, search: LogSearch, start: Bookmark, limit: int
) -> tuple[list[LogEvent], Bookmark | None]:
    """Return matching events in time order, and where to go on. As on AWS, a page before the last may be empty."""
    page = _Page(limit)
    streams = {stream.id: stream for stream in search.streams or ()}
    for chunk in logs.chunks_by_time(search.streams, start.cursor, backward=search.backward):
        if not search.start_ms <= chunk.at_ms <= search.end_ms:
            break  # `start` is within the range and chunks come in order of time, so the range has ended.
        cursor = (chunk.at_ms, chunk.stream_id, chunk.start)
        if page.has_read_enough:
            return page.events, Bookmark(cursor)
        page.count_as_read(chunk)
        if chunk.stream_id not in streams:
            streams[chunk.stream_id] = logs.stream_numbered(chunk.stream_id)
        stream = streams[chunk.stream_id]
        # When the search names no streams, the store gives the chunks of every log group.
        if stream.log_group != search.log_group or not stream.name.startswith(search.prefix):
            continue
        events = _events_of(logs, stream, chunk, backward=search.backward)
        skip = start.skip if cursor == start.cursor else 0
        for index, event in enumerate(events[skip:], skip):
            if search.matches(event.message) and not page.add(event):
                return page.events, Bookmark(cursor, index)
    return page.events, None


def _events_of(logs: Logs, stream: Stream, chunk: Chunk, *, backward: bool) -> list[LogEvent]:
    messages = log_events(logs.content(stream, chunk), chunk.start)
    if backward:
        messages.reverse()
    return [LogEvent(stream, chunk.at_ms, position, message) for position, message in messages]


class _Page:
    """Collects events up to AWS's limits, and counts how much of the log was read to find them."""

    def __init__(self, limit: int) -> None:
        self.events: list[LogEvent] = []
        self.is_full = False
        self._limit = limit
        self._room_bytes = _MAX_PAGE_BYTES
        self._read_share = 0.0  # The part that has been used of what one page may read. 1 is all of it.

    @property
    def has_read_enough(self) -> bool:
        return self._read_share >= 1

    def count_as_read(self, chunk: Chunk) -> None:
        shares = (
            chunk.size_bytes / _MAX_READ_BYTES,
            chunk.line_count / _MAX_READ_LINES,
            1 / _MAX_READ_CHUNKS,
        )
        self._read_share += max(shares)

    def add(self, event: LogEvent) -> bool:
        """Add an event, or return False if the page has no room for it."""
        self._room_bytes -= len(event.message.encode()) + EVENT_OVERHEAD_BYTES
        if self._room_bytes < 0 or len(self.events) == self._limit:
            self.is_full = True
            return False
        self.events.append(event)
        return True
