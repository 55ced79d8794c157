"""Joins the batches of a channel's files into one table, and checks what no single reader can.

Each format has a reader, which yields a file's rows in batches. A batch is dense (an array with a column for each
feature) or sparse (`SparseRows`, with only the values that are present). The built-in XGBoost and the
`data_utils` of its image load their data through `TableReader`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy

from _trainshed_readers.batch import Array, BadData, Batch, SparseRows
from _trainshed_readers.csv_reader import read_csv
from _trainshed_readers.libsvm_reader import read_libsvm
from _trainshed_readers.parquet_reader import read_parquet
from _trainshed_readers.protobuf_reader import read_protobuf

CSV = "csv"
LIBSVM = "libsvm"
PARQUET = "parquet"
RECORDIO_PROTOBUF = "recordio-protobuf"
_SAME_COLUMNS = "Give all rows, in all files and channels, the same columns"


@dataclass
class Table:
    """All the rows of a channel, with their labels."""

    features: Array | SparseRows
    labels: Array
    width: int  # The number of features. A dense table may have further columns, which are empty.
    weights: Array | None = None
    query_ids: Array | None = None


class TableReader:
    """Reads tables that must all have the same columns, such as those for training and for validation."""

    def __init__(
        self, *, csv_weights: bool = False, check_labels: Callable[[Batch], None] | None = None
    ) -> None:
        self._csv_weights = csv_weights
        self._check_labels = check_labels
        # The place, the width and the names of the first dense batch, which all later ones must match.
        self._first_place = ""
        self._width = 0
        self._column_names: list[str] | None = None

    def read(self, files: Iterable[tuple[str, str]], data_format: str) -> Table | None:
        """Return the rows of the files, or None if they have none. Each file is its path and its name for messages."""
        table = _join(self._checked_batches(files, data_format))
        if table and data_format == CSV:
            # To XGBoost's parser, a delimiter at the end of every line does not begin another feature. Here such
            # a delimiter looks like any column with no value (all NaN), so every such column at the end is discounted.
            features: Array = table.features
            while table.width and numpy.isnan(features[:, table.width - 1]).all():
                table.width -= 1
        return table

    def _checked_batches(self, files: Iterable[tuple[str, str]], data_format: str) -> Iterator[Batch]:
        for path, name in files:
            with open(path, "rb") as stream:
                if not stream.peek(1):
                    continue
                for batch in self._batches(stream, name, data_format):
                    _check_values(batch)
                    if self._check_labels:
                        self._check_labels(batch)
                    if not isinstance(batch.features, SparseRows):
                        self._match_columns(batch)
                    yield batch

    def _batches(self, stream: IO[bytes], name: str, data_format: str) -> Iterator[Batch]:
        if data_format == CSV:
            return read_csv(stream, name, weighted=self._csv_weights)
        if data_format == LIBSVM:
            return read_libsvm(stream, name)
        if data_format == PARQUET:
            return read_parquet(stream, name)
        return read_protobuf(stream, name)

    def _match_columns(self, batch: Batch) -> None:
        """Put named columns in the first batch's order. Raises BadData if the batch has different columns."""
        features: Array = batch.features
        width = features.shape[1]
        names = batch.column_names
        if not self._first_place:
            self._first_place = batch.place_of(0)
            self._width = width
            self._column_names = names
        if width != self._width:
            problem = f"the row has {width} features, and {self._first_place} has {self._width}"
            raise BadData(batch.place_of(0), problem, _SAME_COLUMNS)
        if names and self._column_names and names != self._column_names:
            absent = [name for name in self._column_names if name not in names]
            if len(absent) == width:  # No name is shared, so only the order can be meant.
                return
            if absent:
                problem = f"the features lack {absent[0]!r}, which {self._first_place} has"
                raise BadData(batch.place_of(0), problem, _SAME_COLUMNS)
            batch.features = features[:, [names.index(name) for name in self._column_names]]


def _check_values(batch: Batch) -> None:
    """Raise BadData for the first label, weight or feature that XGBoost could not train on."""
    assert batch.labels is not None
    unusable = numpy.flatnonzero(~numpy.isfinite(batch.labels))
    if unusable.size:
        fix = "Put the label in the first column, and drop the rows that have none"
        raise BadData(batch.place_of(unusable[0]), "the label is missing or infinite", fix)
    if batch.weights is not None:
        unusable = numpy.flatnonzero(~numpy.isfinite(batch.weights) | (numpy.nan_to_num(batch.weights) < 0))
        if unusable.size:
            fix = "Give each row a weight of 0 or more. In CSV, csv_weights=1 makes it the second column"
            raise BadData(batch.place_of(unusable[0]), "the weight is missing, negative or infinite", fix)
    if isinstance(batch.features, SparseRows):
        positions = numpy.flatnonzero(numpy.isinf(batch.features.values))
        rows = [batch.features.row_of(position) for position in positions[:1]]
    else:
        rows = numpy.flatnonzero(numpy.isinf(batch.features).any(axis=1)).tolist()
    if rows:
        problem = "a feature is infinite, or too large for single precision"
        raise BadData(batch.place_of(rows[0]), problem, "Clip the value, or leave it out as missing")


def _join(batches: Iterator[Batch]) -> Table | None:
    """Return the batches as one table, or None if there are none. If any row has a weight, the others get 1."""
    # A bytearray grows in place, where joining arrays would need the table's memory twice.
    # Every reader gives features, labels and weights as float32, so their bytes are joined with no conversion.
    values, columns, lengths = bytearray(), bytearray(), bytearray()  # Dense rows fill only `values`.
    labels = bytearray()
    weights = bytearray()
    query_ids = bytearray()
    kinds = set()  # Each is a pair: whether a batch is sparse, and whether it has query ids. All must agree.
    width = 0
    for batch in batches:
        assert batch.labels is not None
        features = batch.features
        kinds.add((isinstance(features, SparseRows), batch.query_ids is not None))
        if len(kinds) > 1:
            problem = "the row is unlike those before it: some are sparse or have a qid, and others not"
            raise BadData(batch.place_of(0), problem, "Write all rows in the same way")
        if isinstance(features, SparseRows):
            values += features.values.tobytes()
            columns += features.columns.astype(numpy.int32).tobytes()
            lengths += features.lengths.astype(numpy.int64).tobytes()
            width = max(width, features.width)
        else:
            values += numpy.ascontiguousarray(features).data
        if batch.weights is not None:
            # Earlier rows that had no weight get 1 first, so that this batch's weights line up with its labels.
            weights += _missing_weights(labels, weights) + batch.weights.tobytes()
        if batch.query_ids is not None:
            query_ids += batch.query_ids.astype(numpy.int64).tobytes()
        labels += batch.labels.tobytes()
    if not labels:
        return None
    numbers = numpy.frombuffer(values, numpy.float32)
    all_labels = numpy.frombuffer(labels, numpy.float32)
    if lengths:  # The rows are sparse.
        all_columns = numpy.frombuffer(columns, numpy.int32)
        sparse = SparseRows(numbers, all_columns, numpy.frombuffer(lengths, numpy.int64), width)
        table = Table(sparse, all_labels, width)
    else:
        dense = numbers.reshape(len(all_labels), -1)
        table = Table(dense, all_labels, dense.shape[1])
    if weights:
        # The rows after the last weighted batch get 1 too.
        table.weights = numpy.frombuffer(weights + _missing_weights(labels, weights), numpy.float32)
    if query_ids:
        table.query_ids = numpy.frombuffer(query_ids, numpy.int64)
    return table


def _missing_weights(labels: bytearray, weights: bytearray) -> bytes:
    """Return a weight of 1 for each row that has a label and no weight yet. All are packed float32."""
    one = numpy.float32(1).tobytes()
    row_count = (len(labels) - len(weights)) // len(one)
    return one * row_count
