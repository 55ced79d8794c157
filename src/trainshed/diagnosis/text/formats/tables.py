"""Reads logs that were saved with a row for each event: CSV, drawn tables, the AWS CLI's text and Kubernetes' files.

`find_columns` and the `is_` functions recognise a format from a file's opening text. The `read_` functions
yield events, which are tuples of (line number, time, log stream, message). A line that is no row becomes an
event with no time and no stream.
"""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from trainshed.diagnosis.text.formats.events import (
    MAX_RECORD_CHARACTERS,
    MESSAGE_NAMES,
    STREAM_NAMES,
    TIME_NAMES,
    BrokenExport,
    Event,
    lines_of,
    plain_event,
)
from trainshed.model.errors import TrainshedError

_LINES_BEFORE_A_HEADER = 12  # A title, or the paging tokens of the AWS CLI's table.
_MAX_HEADER_CHARACTERS = 1000
_OTHER_COLUMNS = {"timestamp", "logstreamname", "ingestiontime"}  # Of CloudWatch, beside the message.
_NAME = re.compile(r"[@\w .()$/-]{0,60}")  # What can be a column's name, such as `@message` or `bin(5m)`.
# A row that starts with a time, in a CSV file with no header: `1700000000000,Epoch 1`
_HEADERLESS_ROW = re.compile(
    r'"?(?:\d{13}'  # Milliseconds since 1970.
    r'|\d{4}-\d\d-\d\d[T ][\d:.]{8,20}(?:Z|[+-][\d:]{4,5})?)"?'  # Or a date and time, and perhaps a zone.
    r"([,;])"  # The delimiter.
    r"(?!\d{3})"  # Python's logging puts a comma before milliseconds, as in "12:00:00,123". That is no CSV.
)
# `--output text` sorts the members by name: GetLogEvents has three, and FilterLogEvents five.
_TEXT_ROW = re.compile(
    r"EVENTS\t"
    r"(?:\d{20,}\t\d{13}\t(?P<stream>[^\t]*)\t"  # FilterLogEvents: eventId, ingestionTime and logStreamName.
    r"|\d{13}\t)"  # GetLogEvents: ingestionTime.
    r"(?P<rest>.*)",  # The message, and then the timestamp if the message has only one line.
    re.DOTALL,
)
_TEXT_ROW_END = re.compile(r"\t(\d{13})\s*\Z")  # The timestamp, in milliseconds since 1970.
# What a container runtime writes: the time, the stream, and whether the line is full or partial.
# CRI is Kubernetes' Container Runtime Interface. An example is `2024-05-01T12:00:00.1Z stdout F Epoch 1`.
_CRI_ROW = re.compile(r"(\d{4}-\S+) (?:stdout|stderr) ([FP])(?: |$)")


class Columns(NamedTuple):
    """How a table is laid out. The last three fields are indexes of cells."""

    header_line: int  # 0 if there is no header.
    delimiter: str
    width: int
    message: int
    time: int | None = None
    stream: int | None = None


def find_columns(opening: str) -> Columns | None:
    """Return the layout of a file that opens as a table of events, or None.

    Raises TrainshedError if it is unclear which column holds the log.
    """
    for number, line in enumerate(islice(opening.split("\n"), _LINES_BEFORE_A_HEADER), 1):
        line = line[:_MAX_HEADER_CHARACTERS].rstrip("\r")
        delimiters = ("|",) if line.startswith("|") else (",", ";", "\t")
        for delimiter in delimiters:
            cells = line.strip("| ").split("|") if delimiter == "|" else line.split(delimiter)
            names = [cell.strip('" \xa0').lower() for cell in cells]
            if all(map(_NAME.fullmatch, names)) and (columns := _from_header(names, number, delimiter)):
                return columns
    if row := _HEADERLESS_ROW.match(opening):
        return Columns(header_line=0, delimiter=row[1], width=2, message=1, time=0)
    return None


def ends_rows_with_cr(opening: str) -> bool:
    """Return whether a table's header ends in a carriage return alone, as Excel for the Mac may write it."""
    header, separator, rest = opening.partition("\r")
    is_one_line = bool(separator) and "\n" not in header and not rest.startswith("\n")
    columns = find_columns(header) if is_one_line else None
    return columns is not None and columns.header_line == 1


def read_csv(blocks: Iterator[str], columns: Columns) -> Iterator[Event]:
    """Yield an event for each row. A row that does not fit the columns is kept as text."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    # A progress bar's carriage return would end a row that is not quoted, so it gets CloudWatch's spelling.
    lines = (line.rstrip("\r\n").replace("\r", "#015") + "\n" for line in lines_of(blocks))
    yield from _lines_above(lines, columns)
    rows = csv.reader(lines, delimiter=columns.delimiter, strict=True)
    problem = ""
    while True:
        number = columns.header_line + rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            break
        except csv.Error as error:
            problem = problem or f"The file's CSV is cut off or damaged at line {number}: {error}."
        else:
            yield _event(cells, columns, number)
    if problem:
        raise BrokenExport(problem)


def read_drawn_table(blocks: Iterator[str], columns: Columns) -> Iterator[Event]:
    """Yield the events of a table whose cells lie between `|`, as in `--output table` and Markdown."""
    lines = lines_of(blocks)
    yield from _lines_above(lines, columns)
    row = ""  # The lines so far of the row that is open. It is empty between rows.
    for number, line in enumerate(lines, columns.header_line + 1):
        if not row:
            first_number = number
            if not line.startswith("|"):
                yield plain_event(number, line)
                continue
            if not line.strip("|+-: \r\n"):  # A border, such as `|---|---|`.
                continue
        row += line
        # A message of several lines leaves its row open until the last of them.
        if line.rstrip().endswith("|") or len(row) > MAX_RECORD_CHARACTERS:
            cells = row.strip().strip("|").replace("\\|", "|").split("|")
            _, time, stream, message = _event(cells, columns, first_number)
            yield first_number, time, stream.strip(), message
            row = ""
    if row:
        yield plain_event(first_number, row)
        raise BrokenExport(f"The file's table is cut off at line {first_number}.")


def is_cli_text(opening: str) -> bool:
    """Return whether the file is what the AWS CLI prints with `--output text`. Its tokens may come first."""
    return any(map(_TEXT_ROW.match, opening.split("\n")[:_LINES_BEFORE_A_HEADER]))


def read_cli_text(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield the events of `--output text`, whose time stands after the message's last line."""
    message = None  # Of the row that is open.
    for number, line in enumerate(lines_of(blocks), 1):
        if message is None:
            row = _TEXT_ROW.match(line)
            if row is None:
                # These are the CLI's paging tokens and its list of streams, which are no part of the log.
                if not line.startswith(("b/", "f/", "SEARCHEDLOGSTREAMS", "NEXTTOKEN")):
                    yield plain_event(number, line)
                continue
            first_number = number
            stream = row["stream"] or ""
            message = ""
            line = row["rest"]
        end = _TEXT_ROW_END.search(line)
        message += line[: end.start()] if end else line
        if end or len(message) > MAX_RECORD_CHARACTERS:
            yield first_number, end[1] if end else "", stream, message
            message = None
    if message is not None:
        yield first_number, "", stream, message
        raise BrokenExport(f"The file is cut off in the event at line {first_number}.")


def is_container_log(opening: str) -> bool:
    """Return whether the file is one that a Kubernetes node keeps under /var/log/pods."""
    return bool(_CRI_ROW.match(opening))


def read_container_log(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield an event for each printed line, whose partial rows are joined."""
    unfinished = ""
    for number, line in enumerate(lines_of(blocks), 1):
        row = _CRI_ROW.match(line)
        if row is None:
            yield plain_event(number, line)
        elif row[2] == "P" and len(unfinished) < MAX_RECORD_CHARACTERS:
            unfinished += line[row.end() :].rstrip("\r\n")
        else:
            yield number, row[1], "", unfinished + line[row.end() :]
            unfinished = ""
    if unfinished:
        yield plain_event(number, unfinished)


def _from_header(names: list[str], line: int, delimiter: str) -> Columns | None:
    """Return the layout if these are the names of a log's columns, in lower case."""

    def indexes(known: tuple[str, ...]) -> list[int]:
        """Return the columns that have the first of the known names that the header has."""
        name = next((name.lower() for name in known if name.lower() in names), None)
        return [index for index, each in enumerate(names) if each == name]

    messages = indexes(MESSAGE_NAMES)
    times = indexes(TIME_NAMES)
    streams = indexes(STREAM_NAMES)
    is_cloudwatchs = "@timestamp" in names or (
        line == 1 and "timestamp" in names and set(names) <= _OTHER_COLUMNS
    )
    if is_cloudwatchs and not messages:
        raise TrainshedError(
            f"The table has no column of messages. Line {line} names {', '.join(names)}.",
            "Export it again with the message among the fields.",
        )
    if not messages or not (times or streams or "@message" in names):
        return None
    if len(messages) > 1:
        raise TrainshedError(
            f"Line {line} names {len(messages)} columns {names[messages[0]]}, so it is unclear which is the log.",
            "Delete or rename the others.",
        )
    time = times[0] if times else None
    stream = streams[0] if streams else None
    return Columns(line, delimiter, len(names), messages[0], time, stream)


def _lines_above(lines: Iterator[str], columns: Columns) -> Iterator[Event]:
    """Take the header from `lines`, and yield what stands above it, but for the top of a drawn table."""
    for number, line in enumerate(islice(lines, columns.header_line), 1):
        if number < columns.header_line and not line.startswith(("|", "+-", "--")):
            yield plain_event(number, line)


def _event(cells: list[str], columns: Columns, line: int) -> Event:
    """Return a row's event. Surplus cells are parts of a message that holds the delimiter and was not quoted."""
    _, delimiter, width, message, time, stream = columns
    if len(cells) > width:
        end = message + 1 + len(cells) - width
        cells[message:end] = [delimiter.join(cells[message:end]).rstrip(delimiter)]
    elif len(cells) < width:
        if len(cells) <= max(message, time or 0):  # The message's cell or the time's is missing.
            return plain_event(line, delimiter.join(cells))
        cells += [""] * (width - len(cells))
    when = "" if time is None else cells[time].strip()
    # If the time's cell holds no time, the line is plain text that happens to have the delimiter.
    if when and not when[0].isdigit() and not when[-1].isdigit():
        return plain_event(line, delimiter.join(cells))
    return line, when, "" if stream is None else cells[stream], cells[message]
