"""Reads libsvm data for built-in XGBoost. Each line is `LABEL[:WEIGHT] [qid:ID] INDEX:VALUE ... [# COMMENT]`.

A qid names the query that a row belongs to, for ranking. A place names a row in errors: "train/a.txt, line 7".
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO

import numpy

from _trainshed_readers.batch import Array, BadData, Batch, SparseRows, in_column_order
from _trainshed_readers.rounding import round_like_xgboost
from _trainshed_readers.text import NUMBER, Block, quoted, read_blocks

# The parts of a row such as `1:2.0 qid:7 3:0.5 8:1`, whose weight (2.0) and query id (7) are optional. The bounds
# keep an index within 32 bits, and a query id within 64.
_PAIR = rb"\d{1,9}:%b" % NUMBER
_LABEL = rb"(?P<label>%b)(?::(?P<weight>%b))?" % (NUMBER, NUMBER)
_QUERY = rb"qid:(?P<query>\d{1,18})"
_LINE = re.compile(rb"%b(?:\s+%b)?(?P<pairs>(?:\s+%b)*)" % (_LABEL, _QUERY, _PAIR))
_FORM = "Write each row as LABEL INDEX:VALUE INDEX:VALUE ..., with numbers only"


def read_libsvm(stream: IO[bytes], file: str) -> Iterator[Batch]:
    """Yield the rows. As in XGBoost, an index is the column's number from 0. Raises BadData."""
    for block in read_blocks(stream, file):
        if b"#" in block.text:
            block = Block(file, block.first_line, re.sub(rb"#[^\n]*", b"", block.text))
        rows = [_match(place, line.strip()) for place, line in block.lines()]
        if rows:
            yield _batch(rows, block)


def _batch(rows: list[re.Match[bytes]], block: Block) -> Batch:
    """Return the matched lines of a block as arrays. Raises BadData if only some rows have a qid."""
    # All the rows' pairs in one list: an index, its value, the next index, and so on.
    words = b" ".join(row["pairs"] for row in rows).replace(b":", b" ").split()
    columns = numpy.fromiter(map(int, words[0::2]), numpy.int64)
    lengths = numpy.array([row["pairs"].count(b":") for row in rows])
    width = int(columns.max()) + 1 if columns.size else 0
    features = in_column_order(SparseRows(_numbers(words[1::2]), columns, lengths, width), block.place_of)
    batch = Batch(features, _numbers([row["label"] for row in rows]), block.place_of)
    if any(row["weight"] for row in rows):
        batch.weights = _numbers([row["weight"] or b"1" for row in rows])
    has_query = [row["query"] is not None for row in rows]
    if all(has_query):
        batch.query_ids = numpy.array([int(row["query"]) for row in rows])
    elif any(has_query):
        place = block.place_of(has_query.index(False))
        raise BadData(place, "the row has no qid, and others have one", "Give every row a qid")
    return batch


def _numbers(words: list[bytes]) -> Array:
    """Return the numbers as XGBoost's own parser rounds them to float32, which depends on how each is written."""
    values = numpy.fromiter(map(float, words), numpy.float64)
    return round_like_xgboost(values, b" ".join(words) + b"\n", b" ")


def _match(place: str, line: bytes) -> re.Match[bytes]:
    """Return the parts of a line, or raise BadData with the first word that is wrong."""
    match = _LINE.fullmatch(line)
    if match:
        return match
    if b":" not in line:
        raise BadData(
            place,
            f"{quoted(line)} is not libsvm, which is the default content type",
            'If the file is CSV, say so: TrainingInput(uri, content_type="text/csv"), or the channel\'s'
            " ContentType",
        )
    label, *words = line.split()
    if not re.fullmatch(_LABEL, label):
        raise BadData(place, f"the label {quoted(label)} is not a number", _FORM)
    if words and re.fullmatch(_QUERY, words[0]):
        del words[0]
    wrong = next(word for word in words if not re.fullmatch(_PAIR, word))
    raise BadData(place, f"{quoted(wrong)} is not INDEX:VALUE", _FORM)
