"""Reads a hyperparameter's value. The API carries only texts, so the SDKs' estimators encode each as JSON."""

import json
from typing import Any

from trainshed.model.data.nesting import nesting_depth

_MAX_NESTING = 100  # JSON with more levels than this is left as text.


def decode_hyperparameter(text: str) -> Any:
    """Return the value that the text encodes, or the text itself if it is not JSON, as AWS's images do."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if nesting_depth(value) <= _MAX_NESTING else text


def unquote_hyperparameter(text: str) -> str:
    """Return the content of a JSON string, and any other text as it is."""
    value = decode_hyperparameter(text)
    return value if isinstance(value, str) else text
