"""Turns a table of rows into a DMatrix, which is XGBoost's own form of data."""

from __future__ import annotations

from typing import Any

import numpy
import scipy.sparse
import xgboost
from _trainshed_readers.batch import SparseRows
from _trainshed_readers.table import Table


def to_dmatrix(table: Table, width: int = 0, *, quantile_bins: int | None = None) -> Any:
    """Return a DMatrix. A sparse table is widened to `width` columns, if it has fewer.

    With `quantile_bins`, each column's values are sorted into that many bins, and only each value's bin is kept.
    That takes an eighth of the memory, and is all that `tree_method="hist"` needs.
    """
    features = table.features
    width = max(width, table.width)
    if isinstance(features, SparseRows):
        # SciPy takes the position at which each row starts, and then the end of the last row.
        starts = numpy.concatenate([[0], numpy.cumsum(features.lengths)])
        shape = (len(features.lengths), width)
        features = scipy.sparse.csr_matrix((features.values, features.columns, starts), shape=shape)
    else:
        features = features[:, :width]  # A dense table may have empty columns beyond its width.
    if quantile_bins:
        return xgboost.QuantileDMatrix(features, table.labels, weight=table.weights, max_bin=quantile_bins)
    matrix = xgboost.DMatrix(features, label=table.labels, weight=table.weights)
    if table.query_ids is not None:
        # For ranking, XGBoost takes the length of each run of rows that have the same query id.
        changes = numpy.flatnonzero(numpy.diff(table.query_ids)) + 1
        matrix.set_group(numpy.diff([0, *changes, len(table.query_ids)]).tolist())
    return matrix
