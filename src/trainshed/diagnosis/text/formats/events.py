"""What the readers of saved logs share: the event, and the names that exports give to its parts.

An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV.
"""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from trainshed.model.errors import TrainshedError

# An event is one record of a saved log. Its members are the line of the file on which it starts, its time as the
# file spells it, its log stream, and its message, which may hold several lines. The time and the stream may be
# empty. It is a plain tuple, since a large export has millions.
Event = tuple[int, object, str, str]

# The names of each part in CloudWatch, Logs Insights, Docker, Google Cloud and loggers that write JSON.
MESSAGE_NAMES = ("message", "@message", "log", "textPayload", "msg", "Message", "MESSAGE")
TIME_NAMES = ("timestamp", "@timestamp", "time", "Timestamp", "asctime", "ts", "date")
STREAM_NAMES = ("logStreamName", "@logStream", "logStream")
_CLOUDWATCH_NAMES = {"timestamp", "message", "ingestionTime", "logStreamName", "eventId"}
_TRACEBACK_NAMES = frozenset(("exc_info", "exception", "stack_trace", "traceback", "error"))

# One event, cell or row may be this long. CloudWatch's own events have at most 1 MiB.
MAX_RECORD_CHARACTERS = 16 * 1024 * 1024
# Milliseconds since 1970, or a written time: `1700000000000` or `2024-05-01 12:00:00.123 UTC`
_TIME = re.compile(r"\d{13}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d\S*(?: UTC)?")


class BrokenExport(Exception):
    """Raised by a reader once it has yielded all that it could. The text says what is wrong with the file."""


def too_long(line: int) -> TrainshedError:
    """Return the error for a record that is over the limit."""
    return TrainshedError(
        f"The record at line {line} is over {MAX_RECORD_CHARACTERS >> 20} MiB, or is never closed.",
        "Save the log as plain text, which may have any size.",
    )


def plain_event(line: int, text: str) -> Event:
    """Return the event for a text that has no time and no stream."""
    return line, "", "", text


def plain_events(blocks: Iterable[str], first_line: int = 1) -> Iterator[Event]:
    """Yield each line as it is, for the part of a file that is no export."""
    for number, line in enumerate(lines_of(blocks), first_line):
        yield plain_event(number, line)


def event_of(record: Any, line: int) -> Event | None:
    """Return the event in a record of JSON, YAML or Python, or None if the record has no message."""
    if isinstance(record, str):
        return plain_event(line, record)
    if isinstance(record, list):
        record = _named(record)
    if not isinstance(record, dict):
        return None
    if record.keys() <= _CLOUDWATCH_NAMES and isinstance(record.get("message"), str):
        # The largest exports are CloudWatch's own, so those are spared the search for other names.
        return line, record.get("timestamp", ""), str(record.get("logStreamName", "")), record["message"]
    message = _first(record.get("jsonPayload", record), MESSAGE_NAMES)  # Google Cloud nests it.
    if not isinstance(message, str):
        return None
    has_traceback_field = not _TRACEBACK_NAMES.isdisjoint(record)
    if has_traceback_field:
        details = [str(value) for name, value in record.items() if name in _TRACEBACK_NAMES and value]
        message = "\n".join([message, *details])
    return line, _first(record, TIME_NAMES) or "", str(_first(record, STREAM_NAMES) or ""), message


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    """Yield the lines, with their line feeds, of a text that comes in blocks which may end within a line.

    A line that is over the limit of a record comes in parts.
    """
    unfinished = ""
    for block in blocks:
        lines = io.StringIO(unfinished + block, newline="\n").readlines()
        unfinished = ""
        if lines and not lines[-1].endswith("\n") and len(lines[-1]) < MAX_RECORD_CHARACTERS:
            unfinished = lines.pop()
        yield from lines
    if unfinished:
        yield unfinished


def _first(record: Any, names: tuple[str, ...]) -> Any:
    """Return the value of the first of these names that the record has, or None."""
    if isinstance(record, dict):
        for name in names:
            if name in record:
                return record[name]
    return None


def _named(row: list[Any]) -> dict[str, Any]:
    """Return a row as a record.

    A row of Logs Insights is a list of `field` and `value` pairs. One from `--query 'events[].[timestamp,message]'`
    has only values, and then the message is the last that is not a time.
    """
    record = {}
    for cell in row:
        if isinstance(cell, dict):
            record[str(cell.get("field"))] = cell.get("value")
        elif _TIME.fullmatch(str(cell)):
            record.setdefault("timestamp", cell)
        else:
            record["message"] = cell
    return record
