"""Turns an array into the body of a response.

It stands in for the module of this name in AWS's inference images. Users' scripts and the default handlers import it.
"""

from __future__ import annotations

import io
from typing import Any

import numpy
from sagemaker_training.encoders import array_to_json as _array_to_json
from sagemaker_training.encoders import array_to_npy as _array_to_npy

from sagemaker_inference import content_types
from sagemaker_inference.errors import UnsupportedFormatError

SUPPORTED_CONTENT_TYPES = {content_types.CSV, content_types.JSON, content_types.NPY}


def encode(array_like: Any, content_type: str) -> str | bytes:
    """Return the array as JSON, CSV or NPY. Raises UnsupportedFormatError for any other content type."""
    if content_type == content_types.JSON:
        return _array_to_json(array_like)
    if content_type == content_types.CSV:
        return _array_to_csv(array_like)
    if content_type == content_types.NPY:
        return _array_to_npy(array_like)
    raise UnsupportedFormatError(content_type)


def _array_to_csv(array_like: Any) -> str:
    text = io.StringIO()
    numpy.savetxt(text, array_like, fmt="%s", delimiter=",")
    return text.getvalue()
