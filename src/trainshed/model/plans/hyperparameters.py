"""Reads a hyperparameter's value. The API carries only texts, so the SDKs' estimators encode each as JSON."""

import json
from typing import Any

_MAX_NESTING = 100  # JSON with more levels than this is left as text.


def decode_hyperparameter(text: str) -> Any:
    """Return the value that the text encodes, or the text itself if it is not JSON, as AWS's images do."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if _nests_within(value, _MAX_NESTING) else text


def unquote_hyperparameter(text: str) -> str:
    """Return the content of a JSON string, and any other text as it is."""
    value = decode_hyperparameter(text)
    return value if isinstance(value, str) else text


def _nests_within(value: Any, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return True
    members = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_nests_within(member, levels - 1) for member in members)
