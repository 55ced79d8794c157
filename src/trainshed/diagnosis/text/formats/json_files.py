"""Reads logs that were saved as JSON: CloudWatch's answers, JSON lines, Docker's logs and notebooks.

`json` parses only whole values, and a file may be larger than memory. So `_Cursor` steps over the brackets and keys
that surround the list of records, and hands each record to `json` by itself.

A record is one entry of the log, such as `{"timestamp": 1700000000000, "message": "Epoch 1"}`. The `read_`
functions turn each into an event, which is a tuple of (line number, time, log stream, message).
"""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from trainshed.diagnosis.text.formats.events import (
    MAX_RECORD_CHARACTERS,
    TIME_NAMES,
    BrokenExport,
    Event,
    event_of,
    lines_of,
    plain_event,
    plain_events,
    too_long,
)

# The members that hold the records: of GetLogEvents, a subscription, Logs Insights and a notebook.
LIST_NAMES = ("events", "logEvents", "results", "cells")

# An object whose first key is one that an export or a notebook starts with: `{"events": [`
_OBJECT_WITH_LIST = re.compile(
    r'\{\s*"(?:events|logEvents|cells|nbformat|messageType|searchedLogStreams|queryLanguage|nextForwardToken'
    r"|nextBackwardToken"
    # Programs print "results" too, so its value must be an empty list or a list of rows: `{"results": [[`
    r'|results(?="\s*:\s*\[\s*[\[\]]))"\s*:'
)
# A list, perhaps of lists, whose first value is an object, a string or a number: `[{` or `[ [17`
_LIST = re.compile(r"\[[\s\[]*[{\"\d]")
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
# A value that fails to parse this near the end of what has been read may only be waiting for the next block.
_NEAR_THE_END_CHARACTERS = 16
_decode = json.JSONDecoder(strict=False).raw_decode


def is_document(opening: str) -> bool:
    """Return whether a file that opens so is a JSON list of events, or an object that has one."""
    opening = opening.lstrip()
    if _OBJECT_WITH_LIST.match(opening):
        return True
    is_list = bool(_LIST.match(opening))
    try:
        first, end = _decode(opening[1:].lstrip() if is_list else opening)
    except (ValueError, RecursionError):
        return False
    if is_list:
        return event_of(first, line=1) is not None and not _is_printed_value(opening)
    # Records that follow one another and each span several lines, as `jq '.events[]'` prints them.
    return _is_timed_record(first) and "\n" in opening[:end]


def is_json_lines(opening: str) -> bool:
    """Return whether the first line is a record with a time and a message."""
    return _is_timed_record(_parsed_line(opening.lstrip().partition("\n")[0]))


def read_document(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield the events of one JSON document, or of several in a row. Text between or after them is kept as it is."""
    cursor = _Cursor(blocks)
    try:
        while (character := cursor.peek()) in ("[", "{"):
            yield from _read_list(cursor) if character == "[" else _read_object(cursor)
    except (ValueError, RecursionError):
        line = cursor.line()
        yield from cursor.rest()
        raise BrokenExport(f"The file's JSON is cut off or damaged at line {line}.") from None
    yield from cursor.rest()


def read_json_lines(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield an event for each line. One that is no record, such as a traceback's, is kept as it is."""
    unfinished = ""
    for number, line in enumerate(lines_of(blocks), 1):
        record = _parsed_line(line)
        event = event_of(record, number)
        if event is None:
            yield plain_event(number, line)
            continue
        _, time, stream, message = event
        # Docker divides a long line among records, and only the last of them ends in a line feed.
        is_part = "stream" in record and "log" in record and not message.endswith("\n")
        if is_part and len(unfinished) < MAX_RECORD_CHARACTERS:
            unfinished += message
        else:
            yield number, time, stream, unfinished + message
            unfinished = ""
    if unfinished:
        yield plain_event(number, unfinished)


class _Cursor:
    """A position in a text that arrives in blocks."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text = ""
        self._at = 0
        self._line = 1
        self._counted_to = 0  # The position in `_text` that `_line` is the line of.

    def line(self) -> int:
        """Return the line of the file that the cursor is on."""
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def peek(self) -> str:
        """Move past spaces, commas and colons, and return the next character. It is empty at the file's end."""
        while True:
            gap = _BETWEEN_VALUES.match(self._text, self._at)
            assert gap
            self._at = gap.end()
            if self._at < len(self._text):
                return self._text[self._at]
            if not self._read_more():
                return ""

    def skip(self) -> None:
        """Move past the bracket that `peek` has returned."""
        self._at += 1

    def value(self) -> Any:
        """Parse the value that starts here, and move past it. Raises ValueError if there is none."""
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_near_the_end = error.pos > len(self._text) - _NEAR_THE_END_CHARACTERS
                may_be_incomplete = is_near_the_end or error.msg.startswith("Unterminated string")
                if not may_be_incomplete:
                    raise
                if not self._read_more():
                    raise
                continue
            # A number at the very end may go on in the next block.
            if end < len(self._text) or not self._read_more():
                self._at = end
                return value

    def rest(self) -> Iterator[Event]:
        """Yield the remaining lines as they are."""
        yield from plain_events(chain([self._text[self._at :]], self._blocks), self.line())

    def _read_more(self) -> bool:
        if len(self._text) - self._at > MAX_RECORD_CHARACTERS:
            raise too_long(self.line())
        block = next(self._blocks, None)
        if block is None:
            return False
        self.line()  # Counts the lines that are about to be dropped.
        self._counted_to = 0
        self._text = self._text[self._at :] + block
        self._at = 0
        return True


def _read_list(cursor: _Cursor) -> Iterator[Event]:
    cursor.skip()
    while cursor.peek() != "]":
        line = cursor.line()
        record = cursor.value()
        if event := event_of(record, line):
            yield event
        elif isinstance(record, dict) and "cell_type" in record:
            yield plain_event(line, _outputs(record))
        else:
            yield plain_event(line, json.dumps(record))
    cursor.skip()


def _read_object(cursor: _Cursor) -> Iterator[Event]:
    """Yield the events in an object's list of records, or the object's own if it is a record itself."""
    line = cursor.line()
    members = {}
    cursor.skip()
    while cursor.peek() != "}":
        name = str(cursor.value())
        if cursor.peek() == "[" and name in LIST_NAMES:
            yield from _read_list(cursor)
        else:
            members[name] = cursor.value()
    cursor.skip()
    if event := event_of(members, line):
        yield event


def _outputs(cell: dict[str, Any]) -> str:
    """Return what a notebook's cell printed. Its source is left out, since that is no part of the log."""
    printed = []
    try:
        for output in cell.get("outputs", ()):
            if "traceback" in output:
                printed.append("\n".join(["", *output["traceback"], ""]))
            elif "data" in output:
                printed += [*output["data"].get("text/plain", ""), "\n"]
            else:
                printed += output.get("text", "")  # A string, or a list of them.
        return "".join(printed)
    except (TypeError, AttributeError):
        raise ValueError("These are not a notebook's outputs.") from None


def _parsed_line(line: str) -> Any:
    """Return the JSON object on a line, or None."""
    if line.startswith("{"):
        try:
            return _decode(line)[0]
        except (ValueError, RecursionError):
            pass
    return None


def _is_timed_record(value: Any) -> bool:
    """Return whether a value is an object with a time and a message."""
    has_time = isinstance(value, dict) and any(name in value for name in TIME_NAMES)
    return has_time and bool(event_of(value, line=1))


def _is_printed_value(opening: str) -> bool:
    """Return whether the opening is a list that a plain log starts with, such as a program's own arguments."""
    try:
        _, end = _decode(opening)
    except (ValueError, RecursionError):
        return False
    # In an export, only another list or the end of the file follows a list.
    next_character = opening[end:].lstrip()[:1]
    return next_character not in ("", "[")
