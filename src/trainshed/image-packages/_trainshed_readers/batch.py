"""What the readers of all data formats share: the `Batch` of rows that each yields, and the error `BadData`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy
from sagemaker_algorithm_toolkit.exceptions import UserError

Array = Any  # A NumPy array. The oldest images' NumPy cannot spell its type.


class BadData(UserError):
    """Data that cannot be read as it is. A rule of `trainshed why` knows the form of the message."""

    def __init__(self, place: str, problem: str, fix: str) -> None:
        super().__init__(f"Bad data in {place}: {problem}. Fix: {fix}.")


@dataclass
class SparseRows:
    """Rows in compressed form. A value that is not stored is missing, and is not zero."""

    values: Array  # Those of the first row, then those of the second, and so on.
    columns: Array  # The column of each value.
    lengths: Array  # How many values each row has.
    width: int

    def row_of(self, position: int) -> int:
        """Return the row that holds the value at this position."""
        return int(numpy.searchsorted(numpy.cumsum(self.lengths), position, side="right"))


@dataclass
class Batch:
    """One or more consecutive rows of a file."""

    features: Array | SparseRows  # float32. In a dense table, NaN is a missing value.
    labels: Array | None
    place_of: Callable[[int], str]  # Names a row for the user, as in "train/a.csv, line 7".
    weights: Array | None = None
    query_ids: Array | None = None  # For ranking.
    column_names: list[str] | None = None  # Those of the features, if the format has names.


def as_float32(values: Array) -> Array:
    """Return the values in single precision. Those that are too large for it become infinite."""
    with numpy.errstate(over="ignore"):
        return numpy.asarray(values, dtype=numpy.float32)


def in_column_order(rows: SparseRows, place_of: Callable[[int], str]) -> SparseRows:
    """Return the rows with each one's values sorted by column. Raises BadData if a column is repeated."""
    row_numbers = numpy.repeat(numpy.arange(len(rows.lengths)), rows.lengths)
    keys = row_numbers * rows.width + rows.columns  # These order the values by row, and then by column.
    if (numpy.diff(keys) > 0).all():
        return rows
    order = numpy.argsort(keys, kind="stable")
    repeats = numpy.flatnonzero(numpy.diff(keys[order]) == 0)
    if repeats.size:
        position = order[repeats[0]]
        raise BadData(
            place_of(rows.row_of(position)),
            f"the index {rows.columns[position]} is given twice",
            "Give each feature once in a row",
        )
    return SparseRows(rows.values[order], rows.columns[order], rows.lengths, rows.width)
