"""Reduces a log of any size to a bounded set of excerpts, in one pass.

A small log is kept whole. Of a large one we keep the start, the end, and the surroundings of the first and
last few distinct lines that hold each alarm. An alarm is a word such as "Error:", and a hit is one of its places.

A window is the bytes that are kept around one hit. An export is a log that a tool saved in a structured
form, such as CloudWatch's JSON or CSV.

`take_excerpts` works in these steps:

1. It appends each block to the bytes that it holds.
2. Whenever those outgrow the head and the tail together, `_sift` keeps the windows in them and drops all but the
   tail. The first time, it also keeps the head.
3. At the end, the head, the windows and the bytes still held are joined wherever they touch.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

_HEAD_BYTES = 64 << 10
_TAIL_BYTES = 384 << 10
_MARGIN_BYTES = 5 << 10  # Kept on each side of a hit.
_KEPT_AT_EACH_END = 5  # How many of the first, and of the last, hits of each alarm are kept.
_HITS_PER_BLOCK = 1000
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
    """One event of an export, such as a row of CSV, that lies in an excerpt."""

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
    windows_by_alarm: dict[bytes, _AlarmWindows] = {}
    head: list[_Span] = []
    held = _Span(0, first_line, b"")  # What is read and not yet dropped. In the end it is the log's tail.
    for block in blocks:
        if len(held.data) > _HEAD_BYTES + _TAIL_BYTES:
            held = _sift(held, windows_by_alarm, head, more_alarms)
        held = held._replace(data=held.data + block)
    if len(held.data) > _HEAD_BYTES + _TAIL_BYTES:
        held = _sift(held, windows_by_alarm, head, more_alarms)
    windows = [span for kept in windows_by_alarm.values() for span in (*kept.first, *kept.last)]
    return [
        Excerpt(span.first_line, span.data.decode("utf-8", "replace"))
        for span in _merged([*head, *windows, held])
    ]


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
        # The first `_MARGIN_BYTES` are part of the head, or were searched last time. Each search starts at `hit + 1`.
        hit = _MARGIN_BYTES - 1
        for _ in range(_HITS_PER_BLOCK):
            hit = data.find(alarm, hit + 1, end + len(alarm))
            if hit < 0:
                return
            shape = data[hit : hit + _SHAPE_BYTES].translate(None, _NOT_LETTERS)[:_SHAPE_LETTERS]
            if shape not in self._shapes:
                self._shapes.add(shape)
                yield hit


def _sift(
    held: _Span,
    windows_by_alarm: dict[bytes, _AlarmWindows],
    head: list[_Span],
    more_alarms: Callable[[bytes], Iterable[bytes]],
) -> _Span:
    """Search all but the tail of what is held, and return the tail.

    What is found goes into `windows_by_alarm`. The first call also puts the log's start into `head`.
    """
    if not head:
        head.append(held._replace(data=held.data[:_HEAD_BYTES]))
    cut = len(held.data) - _TAIL_BYTES
    # The search goes one margin into the tail, and the next one starts there. So a margin is held before every hit.
    end = cut + _MARGIN_BYTES
    for alarm in _ALARMS:
        windows = windows_by_alarm.setdefault(alarm, _AlarmWindows())
        windows.scan(held, alarm, end)
    for alarm in more_alarms(held.data[_MARGIN_BYTES : end + _MARGIN_BYTES]):
        windows = windows_by_alarm.setdefault(_OTHER_ALARMS, _AlarmWindows())
        windows.scan(held, alarm, end)
    return _slice(held, cut, len(held.data))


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
