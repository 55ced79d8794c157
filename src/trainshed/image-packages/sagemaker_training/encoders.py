"""Converts between arrays and CSV, JSON or NumPy's own format.

This stands in for the module of this name in AWS's training toolkit, so its public names and arguments are AWS's.
Users' scripts and the model server's default handlers call it. Each function imports NumPy for itself, so that the
module can be imported without NumPy.
"""

from __future__ import annotations

import csv
import io
import json
from typing import Any

from sagemaker_training import content_types
from sagemaker_training.errors import ClientError, UnsupportedFormatError


def encode(array_like: Any, content_type: str) -> str | bytes:
    if content_type == content_types.CSV:
        return array_to_csv(array_like)
    if content_type == content_types.JSON:
        return array_to_json(array_like)
    if content_type == content_types.NPY:
        return array_to_npy(array_like)
    raise UnsupportedFormatError(content_type)


def decode(obj: Any, content_type: str) -> Any:
    if content_type == content_types.CSV:
        return csv_to_numpy(obj)
    if content_type == content_types.JSON:
        return json_to_numpy(obj)
    if content_type == content_types.NPY:
        return npy_to_numpy(obj)
    raise UnsupportedFormatError(content_type)


def array_to_csv(array_like: Any) -> str:
    """Return an array as CSV. A flat array becomes one column."""
    import numpy

    table = numpy.asarray(array_like)
    if table.ndim == 1:
        table = table[:, None]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(table)
    return text.getvalue()


def array_to_json(array_like: Any) -> str:
    return json.dumps(array_like, default=_as_list)


def array_to_npy(array_like: Any) -> bytes:
    import numpy

    content = io.BytesIO()
    numpy.save(content, array_like)
    return content.getvalue()


def csv_to_numpy(string_like: str, dtype: Any = None) -> Any:
    """Return CSV as an array. Without a `dtype`, it has floats if all fields are numbers, and else text."""
    import numpy

    try:
        fields = numpy.array(list(csv.reader(io.StringIO(string_like), strict=True))).squeeze()
    except (csv.Error, TypeError, ValueError) as error:
        raise ClientError(f"The CSV cannot be read: {error}") from None
    try:
        return fields.astype(dtype)
    except ValueError as error:
        if dtype is None:
            return fields
        raise ClientError(f"The CSV does not hold values of the type {dtype}: {error}") from None


def json_to_numpy(string_like: str, dtype: Any = None) -> Any:
    import numpy

    return numpy.array(json.loads(string_like), dtype=dtype)


def npy_to_numpy(npy_array: bytes) -> Any:
    import numpy

    return numpy.load(io.BytesIO(npy_array), allow_pickle=True)


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be written as JSON.")
    return value.tolist()
