"""Turns the body of a request for predictions into a DMatrix.

A DMatrix is XGBoost's table of input data. This stands in for the module of this name in AWS's XGBoost image,
which users' inference scripts import, so its public names and arguments are AWS's.
"""

from __future__ import annotations

import csv
import io
import tempfile
from typing import Any

import numpy
import scipy.sparse
import xgboost
from _trainshed_readers.batch import SparseRows
from _trainshed_readers.protobuf_reader import read_protobuf
from _trainshed_stand_ins import missing
from sagemaker_containers import _errors

from sagemaker_xgboost_container.constants import xgb_content_types

_DELIMITERS = (",", "\t", ";", " ", "|")  # The first of these that a CSV's first line has is used.


def decode(obj: str | bytes, content_type: str) -> Any:
    media_type = content_type.partition(";")[0].strip()
    if media_type == "text/csv":
        return csv_to_dmatrix(obj)
    if media_type in (xgb_content_types.LIBSVM, xgb_content_types.X_LIBSVM):
        return libsvm_to_dmatrix(obj)
    if media_type == xgb_content_types.X_RECORDIO_PROTOBUF and not isinstance(obj, str):
        return recordio_protobuf_to_dmatrix(obj)
    raise _errors.UnsupportedFormatError(media_type)


def csv_to_dmatrix(input: str | bytes, dtype: Any = None) -> Any:
    """Return a DMatrix of CSV rows that have no label. An empty field is a missing value."""
    lines = (input.decode() if isinstance(input, bytes) else input).splitlines()
    delimiter = next((mark for mark in _DELIMITERS if mark in lines[0]), ",")
    rows = [[field or "nan" for field in row] for row in csv.reader(lines, delimiter=delimiter)]
    return xgboost.DMatrix(numpy.array(rows).astype(dtype))


def libsvm_to_dmatrix(string_like: str | bytes) -> Any:
    """Return a DMatrix of LIBSVM text, read by XGBoost's own parser, which takes only a file."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(string_like.encode() if isinstance(string_like, str) else string_like)
        file.flush()
        return xgboost.DMatrix(f"{file.name}?format=libsvm")


def recordio_protobuf_to_dmatrix(string_like: bytes) -> Any:
    batches = read_protobuf(io.BytesIO(string_like), "the request", labelled=False)
    parts: list[Any] = [batch.features for batch in batches]
    if not any(isinstance(part, SparseRows) for part in parts):
        return xgboost.DMatrix(numpy.vstack(parts))
    if not all(isinstance(part, SparseRows) for part in parts):
        raise ValueError("The request has both dense and sparse records.")
    values = numpy.concatenate([part.values for part in parts])
    columns = numpy.concatenate([part.columns for part in parts])
    # SciPy takes the position at which each row starts, and then the end of the last row.
    starts = numpy.cumsum(numpy.concatenate([[0], *(part.lengths for part in parts)]))
    shape = (len(starts) - 1, max(part.width for part in parts))
    return xgboost.DMatrix(scipy.sparse.csr_matrix((values, columns, starts), shape=shape))


def __getattr__(name: str) -> Any:
    """Tell a script that asks for any other name that this stand-in lacks it."""
    raise AttributeError(missing(f"{__name__}.{name}"))
