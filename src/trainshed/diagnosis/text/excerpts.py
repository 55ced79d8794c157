"""Reduces a log of any size to a bounded set of excerpts, in one pass.

A small log is kept whole. Of a large one we keep the start (the head), the end (the tail), and a few windows between
them. An alarm is a word such as "Error:", a hit is one place where it stands, and a window is the bytes around a hit.
Each alarm keeps the windows of its first and last few hits.

`take_excerpts` works in these steps:

1. It appends each block of the log to the bytes that it holds.
2. Whenever those outgrow the head and the tail together, a `_Sifter` keeps the windows in them and drops all but the
   tail. The first time, it also keeps the head.
3. At the end, the head, the windows and the bytes still held are joined wherever they touch.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

_HEAD_BYTES = 64 << 10
_TAIL_BYTES = 384 << 10
_MARGIN_BYTES = 5 << 10  # Kept on each side of a hit.
_KEPT_AT_EACH_END = 5  # How many of the first, and of the last, hits of each alarm are kept.
_MAX_HITS_PER_SCAN = 1000  # Further hits are passed over, so that a flood of errors is quick to read.
# Hits are told apart by their shape: the first `_SHAPE_LETTERS` letters in the `_SHAPE_BYTES` that start at the hit.
# So "Error: step 7" and "Error: step 8" have one shape.
_SHAPE_BYTES = 160
_SHAPE_LETTERS = 60
_REMEMBERED_SHAPES = 20_000
# The key under which all of `more_alarms` keep their windows, so that their number cannot make memory grow.
_OTHER_ALARMS = b""

_ALARMS = (
    b"Error:",
    b"Exception:",
    b"error:",
    b"ERROR",
    b"Traceback (most",
    b"Killed",
    b"CANCELLED AT",
    b"death signal",
    b"failed (exitcode",
    b"core dumped",
    b"Segmentation fault",
    b"Bus error",
    b"Illegal instruction",
    b"out of memory",
    b"No space left",
    b"Assertion `",
    b"Watchdog caught",
    b"An error occurred (",
    b"Reporting training",
    b" - Training job ",
)
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())


class KeptEvent(NamedTuple):
    """One event of an export, such as a row of CSV, that lies in an excerpt.

    An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV. `exports.py` reads it.
    """

    line: int  # The line of the file on which it starts.
    time: str  # "YYYY-MM-DD HH:MM:SS" and finer digits, or empty.
    speaker: str  # Its host or stream, if the export has several.
    text: str


class Excerpt(NamedTuple):
    """An unbroken part of a log, or all that is kept of an export."""

    first_line: int
    text: str
    events: Sequence[KeptEvent] = ()  # Of an export. `text` then holds their texts, oldest first.


class _Span(NamedTuple):
    """Some bytes of the log, with the offset and the line number at which they start."""

    offset: int
    first_line: int
    data: bytes


def take_excerpts(
    blocks: Iterable[bytes], *, first_line: int, more_alarms: Callable[[bytes], Iterable[bytes]]
) -> list[Excerpt]:
    """Return the excerpts in the log's order. `more_alarms` may name further words that matter in a block.

    `first_line` is the number of the first block's first line.
    """
    sifter = _Sifter(more_alarms)
    held = _Span(offset=0, first_line=first_line, data=b"")  # What is read and not yet dropped.
    for block in blocks:
        held = sifter.sift(held)
        held = held._replace(data=held.data + block)
    tail = sifter.sift(held)
    spans = _merged([*sifter.kept(), tail])
    return [Excerpt(span.first_line, span.data.decode("utf-8", "replace")) for span in spans]


class _Sifter:
    """Keeps the head and the windows of the bytes that are about to be dropped."""

    def __init__(self, more_alarms: Callable[[bytes], Iterable[bytes]]) -> None:
        self._more_alarms = more_alarms
        self._head: _Span | None = None  # None until something is dropped.
        self._windows_by_alarm: defaultdict[bytes, _AlarmWindows] = defaultdict(_AlarmWindows)

    def sift(self, held: _Span) -> _Span:
        """Return what must still be held: all of it while it is small, and otherwise only its tail."""
        if len(held.data) <= _HEAD_BYTES + _TAIL_BYTES:
            return held
        if self._head is None:
            self._head = held._replace(data=held.data[:_HEAD_BYTES])
        tail_start = len(held.data) - _TAIL_BYTES
        # A hit needs a margin before it. So the next search skips the tail's first margin, and this one covers it.
        end = tail_start + _MARGIN_BYTES
        for alarm in _ALARMS:
            self._windows_by_alarm[alarm].scan(held, alarm, end)
        # The extra margin at the end shows the whole of a word that starts just before `end`.
        for alarm in self._more_alarms(held.data[_MARGIN_BYTES : end + _MARGIN_BYTES]):
            self._windows_by_alarm[_OTHER_ALARMS].scan(held, alarm, end)
        return _slice(held, tail_start, len(held.data))

    def kept(self) -> list[_Span]:
        """Return the head and all windows, in no order."""
        spans = [] if self._head is None else [self._head]
        for windows in self._windows_by_alarm.values():
            spans += [*windows.first, *windows.last]
        return spans


class _AlarmWindows:
    """The windows around one alarm's hits. Lines that differ only in numbers count once."""

    def __init__(self) -> None:
        self.first: list[_Span] = []
        self.last: deque[_Span] = deque(maxlen=_KEPT_AT_EACH_END)
        self._shapes: set[bytes] = set()

    def scan(self, span: _Span, alarm: bytes, end: int) -> None:
        """Keep the surroundings of the first and the last new hits of `alarm` in `span.data[:end]`."""
        fresh = list(self._fresh_hits(span.data, alarm, end))
        room = _KEPT_AT_EACH_END - len(self.first)
        self.first += [_window(span, hit) for hit in fresh[:room]]
        self.last += [_window(span, hit) for hit in fresh[room:][-_KEPT_AT_EACH_END:]]

    def _fresh_hits(self, data: bytes, alarm: bytes, end: int) -> Iterator[int]:
        """Yield the offset of each hit whose shape is new, from `_MARGIN_BYTES` up to `end`."""
        if len(self._shapes) > _REMEMBERED_SHAPES:
            self._shapes.clear()
        # Start after the first margin, which is in the head or was searched last time.
        hit = _MARGIN_BYTES - 1
        for _ in range(_MAX_HITS_PER_SCAN):
            hit = data.find(alarm, hit + 1, end + len(alarm))
            if hit < 0:
                return
            shape = data[hit : hit + _SHAPE_BYTES].translate(None, _NOT_LETTERS)[:_SHAPE_LETTERS]
            if shape not in self._shapes:
                self._shapes.add(shape)
                yield hit


def _window(span: _Span, hit: int) -> _Span:
    return _slice(span, hit - _MARGIN_BYTES, hit + _MARGIN_BYTES)


def _slice(span: _Span, start: int, end: int) -> _Span:
    return _Span(
        span.offset + start, span.first_line + span.data.count(b"\n", 0, start), span.data[start:end]
    )


def _merged(spans: list[_Span]) -> list[_Span]:
    """Return the spans in order, with those that touch or overlap joined."""
    merged: list[_Span] = []
    for span in sorted(spans):
        previous = merged[-1] if merged else None
        if previous and span.offset <= previous.offset + len(previous.data):
            overlap = previous.offset + len(previous.data) - span.offset
            merged[-1] = previous._replace(data=previous.data + span.data[overlap:])
        else:
            merged.append(span)
    return merged
