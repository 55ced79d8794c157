"""Turns the body of a request into an array.

It stands in for the module of this name in AWS's inference toolkit. Users' handlers import it, so its private
functions have the real module's names and arguments too.
"""

from __future__ import annotations

import io
from typing import Any

import numpy
from sagemaker_training.encoders import json_to_numpy as _json_to_numpy
from sagemaker_training.encoders import npy_to_numpy as _npy_to_numpy

from sagemaker_inference import content_types
from sagemaker_inference.errors import UnsupportedFormatError


def decode(obj: Any, content_type: str) -> Any:
    if content_type == content_types.JSON:
        return _json_to_numpy(obj)
    if content_type == content_types.CSV:
        return _csv_to_numpy(obj)
    if content_type == content_types.NPY:
        return _npy_to_numpy(obj)
    if content_type == content_types.NPZ:
        return _npz_to_sparse(obj)
    raise UnsupportedFormatError(content_type)


def _csv_to_numpy(string_like: str, dtype: Any = None) -> Any:
    """Read CSV as NumPy does: without a `dtype`, each column gets the narrowest type that fits it."""
    return numpy.genfromtxt(io.StringIO(string_like), delimiter=",", dtype=dtype)


def _npz_to_sparse(npz_bytes: bytes) -> Any:
    import scipy.sparse

    return scipy.sparse.load_npz(io.BytesIO(npz_bytes))
