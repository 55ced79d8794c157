"""Reads CSV as built-in XGBoost takes it: numbers only, no header, and the label first.

The first row decides the delimiter and the width, and is checked for common mistakes, such as a header. Each block of
lines is then parsed by Arrow, which is quick. If Arrow is missing or refuses a block, it is parsed line by line, which
can name the line and the column that are wrong. A "place" is the text by which an error names a file and a line.
"""

from __future__ import annotations

import csv
import importlib.util
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy

from _trainshed_readers.batch import Array, BadData, Batch
from _trainshed_readers.rounding import round_like_xgboost
from _trainshed_readers.text import NUMBER, Block, quoted, read_blocks

# The comma comes late, so that a decimal comma is reported and is not taken for the delimiter.
_DELIMITERS = (b";", b"\t", b"|", b",")
_SPACE = b" "
# A valid field is a number, or is empty.
_FIELD = re.compile(rb"(?:%b)?" % NUMBER)
# The start of a value and not of a column's name, such as `-.5`, `"3"` or `NaN`.
_VALUE_START = re.compile(rb'[\s"]*(?:[-+.]*\d|(?i:nan|inf|true|false)\b)')
# The start of a LIBSVM row, such as `1 3:0.5` or `1:2.0 qid:7`: the label, any weight, and the first key.
_LIBSVM_LINE = re.compile(rb"\s*%b(?::%b)?\s+(?:qid|\d+):" % (NUMBER, NUMBER))
_REMOVE_HEADER = "Remove the header row. With pandas, write to_csv(path, header=False, index=False)"
# A shorter row that counts up from 0 may well be data.
_MIN_NUMBERED_HEADER_WIDTH = 5


def read_csv(stream: IO[bytes], file: str, *, weighted: bool) -> Iterator[Batch]:
    """Yield the rows. With `weighted`, the second column is each row's weight. Raises BadData."""
    # Both are set by the file's first row.
    delimiter = b""
    width = 0
    for block in read_blocks(stream, file):
        block.text = _with_blank_rows_emptied(block.text)
        opening = list(itertools.islice(block.lines(), 2))
        if not opening:
            continue
        if not width:
            place, first_line = opening[0]
            delimiter = next((mark for mark in _DELIMITERS if mark in first_line), _SPACE)
            width = len(_split(place, first_line, delimiter))
            _check_first_row(opening, delimiter, weighted=weighted)
        table = _parse(block, delimiter, width)
        if weighted:
            yield Batch(table[:, 2:], table[:, 0], block.place_of, weights=table[:, 1])
        else:
            yield Batch(table[:, 1:], table[:, 0], block.place_of)


def _with_blank_rows_emptied(text: bytes) -> bytes:
    """Return the text with each line emptied that has only delimiters, as a spreadsheet writes a blank row."""
    # A pattern that opens with a line feed is found many times faster than one that opens with ^.
    text = re.sub(rb"\n[ \t,;|]+(?=\n)", b"\n", text)
    first_line = re.match(rb"[ \t,;|]+(?=\n)", text)
    return text[first_line.end() :] if first_line else text


def _check_first_row(opening: list[tuple[str, bytes]], delimiter: bytes, *, weighted: bool) -> None:
    """Raise BadData if the first row is libsvm, is a header, or has no features.

    `opening` has the place and the text of the file's first two lines.
    """
    place, line = opening[0]
    if _LIBSVM_LINE.match(line):
        fix = 'Set content_type="text/libsvm" on the channel'
        raise BadData(place, f"{quoted(line)} is libsvm, and the channel's content type says CSV", fix)
    fields = _split(place, line, delimiter)
    if _are_names(fields, [later for _, later in opening[1:]]):
        raise BadData(place, f"{quoted(line)} is a header row, and CSV must have none", _REMOVE_HEADER)
    if len(fields) < (3 if weighted else 2):
        wanted = "a label, a weight and the features" if weighted else "a label and the features"
        raise BadData(
            place, f"{quoted(line)} has no features", f"Give each row {wanted}, with commas between"
        )
    # pandas writes the header 0,1,2,... for columns that have no names.
    if fields == [b"%d" % number for number in range(len(fields))]:
        has_fractions_below = any(b"." in later for _, later in opening[1:])
        if len(fields) >= _MIN_NUMBERED_HEADER_WIDTH or (len(fields) > 2 and has_fractions_below):
            fix = f"{_REMOVE_HEADER}. If the row is data, write its label as 0.0"
            raise BadData(place, f"{quoted(line)} is a header row of column numbers", fix)


def _are_names(fields: list[bytes], later_lines: list[bytes]) -> bool:
    """Return whether the first row is all words, or opens with a word where the next row has a number.

    So `label,age` is a header, and so is `label,2023,2024` above `1,5,7`. Empty fields are ignored.
    """
    is_word = [not _VALUE_START.match(field) for field in fields if field]
    if not is_word or not is_word[0]:
        return False
    if all(is_word):
        return True
    if not fields[0]:  # The first word is not in the first column, so it is not above the next row's start.
        return False
    return any(_VALUE_START.match(line) for line in later_lines)


def _parse(block: Block, delimiter: bytes, width: int) -> Array:
    """Return the block as a table of float32, rounded as XGBoost's own parser would."""
    if delimiter != _SPACE and importlib.util.find_spec("pyarrow"):
        text = block.text
        has_exponents = b"e" in text or b"E" in text
        has_blank_lines = text.startswith(b"\n") or b"\n\n" in text
        if has_exponents and has_blank_lines:
            # The rounding finds an exponent's field by counting line ends and delimiters.
            text = re.sub(rb"\n+", b"\n", text).lstrip(b"\n")
        values = _parse_with_arrow(text, delimiter, width)
        if values is not None:
            return round_like_xgboost(values, text, delimiter)
    # This is many times slower, but it knows each line's number, and takes quotes and padding.
    rows = [_checked_fields(place, line, delimiter, width) for place, line in block.lines()]
    values = numpy.array([[float(field or b"nan") for field in row] for row in rows])
    return round_like_xgboost(values, b"".join(b",".join(row) + b"\n" for row in rows), b",")


def _parse_with_arrow(text: bytes, delimiter: bytes, width: int) -> Array | None:
    """Return the text as a table of float64, or None unless each line is a plain row of `width` numbers."""
    import pyarrow
    import pyarrow.csv

    if b"(" in text:  # Arrow would take nan(anything).
        return None
    names = [str(number) for number in range(width)]
    # The oldest images' Arrow can only take the names from a header.
    header = delimiter.join(name.encode() for name in names) + b"\n"
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(header + text),
            parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter.decode(), quote_char=False),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pyarrow.float64()), null_values=[""]
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    values = numpy.empty((table.num_rows, width), order="F")
    for number, column in enumerate(table.columns):
        # In the oldest images' Arrow, a column wraps its chunks.
        chunks = column.chunks if isinstance(column, pyarrow.ChunkedArray) else column.data.chunks
        numpy.concatenate([_float64_of(chunk) for chunk in chunks], out=values[:, number])
    return values


def _float64_of(chunk: Any) -> Array:
    """Return an Arrow array with NaN for each null. Arrow's own conversion would import pandas, which is slow."""
    validity, content = chunk.buffers()  # The first has one bit for each value, which is 0 for a null.
    values = numpy.frombuffer(content, numpy.float64, len(chunk))
    if not chunk.null_count:
        return values
    is_valid = numpy.unpackbits(numpy.frombuffer(validity, numpy.uint8), bitorder="little")[: len(chunk)]
    return numpy.where(is_valid, values, numpy.nan)


def _checked_fields(place: str, line: bytes, delimiter: bytes, width: int) -> list[bytes]:
    """Return a line's fields. Raises BadData unless there are `width` of them, each a number or empty."""
    fields = _split(place, line, delimiter)
    if len(fields) != width:
        raise BadData(
            place,
            f"the row has {len(fields)} columns, and the first row has {width}",
            "Give every row the same columns, and leave a field empty where a value is missing",
        )
    for column, field in enumerate(fields, 1):
        if not _FIELD.fullmatch(field):
            raise BadData(place, f"column {column} holds {quoted(field)}, which is not a number", _fix(field))
    return fields


def _split(place: str, line: bytes, delimiter: bytes) -> list[bytes]:
    if delimiter == _SPACE:
        return line.split()
    if b'"' not in line:
        return [field.strip() for field in line.split(delimiter)]
    try:
        rows = csv.reader([line.decode("latin-1")], delimiter=delimiter.decode(), strict=True)
        return [field.encode("latin-1").strip() for field in next(rows)]
    except csv.Error:
        raise BadData(place, f"the quotes in {quoted(line)} do not pair", "Write plain numbers") from None


def _fix(field: bytes) -> str:
    """Return what to do about a field that is not a number."""
    if field.lower() in (b"true", b"false"):
        return "Write 1 and 0. With pandas, call get_dummies(dtype=int), or astype(int) on the column"
    if field.lower() in (b"na", b"n/a", b"#n/a", b"<na>", b"null", b"none", b"?", b"-", b"\\n"):
        return "Leave the field empty where a value is missing"
    if re.fullmatch(rb"[-+]?\d[\d.,' ]*", field):
        return "Write numbers with a decimal point, and with no separator between thousands"
    return "Encode text as numbers, for example with pandas.get_dummies(dtype=int), or drop the column"
