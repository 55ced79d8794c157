"""Reads a log in whatever form it was saved, so that the diagnosis sees what the job printed.

An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV. Each of its
records is an event: a message, with its time and its stream (the host or container that it came from).
A file goes through these steps, in one pass:

1. Its first bytes choose a reader from `formats`. Plain text needs none, and goes straight to `take_excerpts`.
2. The reader yields events. They are written out as text, each behind a tag with its line, time and stream.
3. `take_excerpts` keeps the parts of that text which matter, so memory stays bounded.
4. The tags in those parts give the events back, and these are put oldest first.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from functools import partial
from itertools import chain, pairwise

from trainshed.diagnosis.text.decoding import BLOCK_BYTES, unpacked, utf8_blocks
from trainshed.diagnosis.text.excerpts import Excerpt, KeptEvent, take_excerpts
from trainshed.diagnosis.text.formats import documents, json_files, tables
from trainshed.diagnosis.text.formats.events import BrokenExport, Event
from trainshed.diagnosis.text.lines import TRACEBACK_HEADING

Reader = Callable[[Iterator[str]], Iterator[Event]]

_OPENING_BYTES = 256 << 10
# The tag is made of ASCII's separators of records and units, which logs do not use.
# `_tagged` writes it. The groups are the line's number, the time and the stream.
_TAG = re.compile("\x1e(\\d{1,15})\x1f([^\x1f\n]*)\x1f([^\x1f\n]*)\x1f")
# The date, the time and any fraction of a second: `2024-05-01T12:00:00.123`
_WRITTEN_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,](\d+))?")
_EPOCH_TIME = re.compile(r"(\d{10})\.?(\d*)")  # Seconds, and then whatever finer digits there are.
_HOST = re.compile(r"algo-\d+")


def read_saved_log(
    log: str | bytes | Iterable[bytes], more_alarms: Callable[[bytes], Iterable[bytes]]
) -> tuple[list[Excerpt], str]:
    """Return the excerpts of a file, and a sentence on how the file is broken, which is empty if it is whole.

    An alarm is a word, such as "Error:", whose surroundings are kept. `more_alarms` returns further such words for a
    block of the file.
    Raises TrainshedError for a file that cannot be read as a log.
    """
    blocks = utf8_blocks(unpacked(log))
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    opening = first[:_OPENING_BYTES].decode(errors="replace")
    if tables.ends_rows_with_cr(opening):
        opening = opening.replace("\r", "\n")
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    reader = _reader_for(opening)
    if reader is None:
        return take_excerpts(blocks, first_line=1, more_alarms=more_alarms), ""
    problems: list[str] = []
    tagged = _tagged(reader(codecs.iterdecode(blocks, "utf-8", "replace")), problems)
    events = _kept_events(take_excerpts(tagged, first_line=1, more_alarms=more_alarms))
    text = "\n".join(event.text for event in events)
    return [Excerpt(1, text, events)], " ".join(problems)


def _is_newest_first(times: list[str], texts: list[str]) -> bool:
    """Return whether events with these times and texts run backwards, as CloudWatch Logs Insights lists them.

    If the times cannot tell, as after a spreadsheet has rounded them, a traceback's order does.
    """
    steps = list(pairwise(time for time in times if time))
    rises = any(one < other for one, other in steps)
    falls = any(one > other for one, other in steps)
    if rises or falls:
        return not rises
    # In a log that runs forwards, a traceback's heading comes just before its first frame.
    neighbours = list(pairwise(text.strip() for text in texts if text.strip()))
    forwards = any(one.endswith(f"{TRACEBACK_HEADING}:") and 'File "' in other for one, other in neighbours)
    backwards = any(other.endswith(f"{TRACEBACK_HEADING}:") and 'File "' in one for one, other in neighbours)
    return backwards and not forwards


def _reader_for(opening: str) -> Reader | None:
    """Return the reader for a file that opens with this text, or None for plain text."""
    readers: list[tuple[Callable[[str], bool], Reader]] = [
        (json_files.is_document, json_files.read_document),
        (json_files.is_json_lines, json_files.read_json_lines),
        (documents.is_yaml, documents.read_yaml),
        (documents.is_python, documents.read_python),
        (documents.is_html, documents.read_html),
        (tables.is_cli_text, tables.read_cli_text),
        (tables.is_container_log, tables.read_container_log),
    ]
    for recognises, reader in readers:
        if recognises(opening):
            return reader
    if columns := tables.find_columns(opening):
        read_table = tables.read_drawn_table if columns.delimiter == "|" else tables.read_csv
        return partial(read_table, columns=columns)
    return None


def _tagged(events: Iterator[Event], problems: list[str]) -> Iterator[bytes]:
    """Yield the events as blocks of tagged text. What the reader finds wrong with the file goes into `problems`."""
    texts = []
    size = 0
    try:
        for line, time, stream, message in events:
            text = f"\x1e{line}\x1f{time}\x1f{stream}\x1f{message}\n"
            texts.append(text)
            size += len(text)
            if size >= BLOCK_BYTES:
                yield "".join(texts).encode(errors="replace")
                texts.clear()
                size = 0
    except BrokenExport as problem:
        problems.append(str(problem))
    yield "".join(texts).encode(errors="replace")


def _kept_events(excerpts: list[Excerpt]) -> list[KeptEvent]:
    """Return the events in excerpts of tagged text, oldest first."""
    events: list[KeptEvent] = []
    for excerpt in excerpts:
        # Splitting gives the text before the first tag, and then each tag's three groups and its message.
        cut_text, *parts = _TAG.split(excerpt.text)
        starts_within_a_message = "\x1f" not in cut_text  # Otherwise the cut went through a tag.
        if events and starts_within_a_message:
            events.append(KeptEvent(events[-1].line, "", "", cut_text))
        for line, time, stream, text in zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True):
            host = _HOST.search(stream)
            events.append(KeptEvent(int(line), _sortable(time), host[0] if host else stream, text))
    if len({event.speaker for event in events if event.speaker}) == 1:
        events = [event._replace(speaker="") for event in events]  # A single stream needs no label.
    if _is_newest_first([event.time for event in events], [event.text for event in events]):
        events.reverse()
    return events


def _sortable(time: str) -> str:
    """Return a time as "YYYY-MM-DD HH:MM:SS.fffffffff", or an empty string if its form is not known."""
    if written := _WRITTEN_TIME.match(time):
        return f"{written[1]} {written[2]}.{written[3] or '':0<9}"
    if epoch := _EPOCH_TIME.fullmatch(time):
        return f"{datetime.fromtimestamp(int(epoch[1]), timezone.utc):%Y-%m-%d %H:%M:%S}.{epoch[2]:0<9}"
    return ""
