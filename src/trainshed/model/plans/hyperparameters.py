"""Reads a hyperparameter's value. The API carries only texts, so the SDKs' estimators encode each as JSON."""

import json
import re
from typing import Any

from trainshed.model.data.nesting import nesting_depth

_MAX_NESTING = 100  # JSON with more levels than this is left as text.
# Numbers that a person wrote with an exponent: 2e-5, 1e6 or 1.5e3. A hash such as 1234e56 does not match.
_SCIENTIFIC = re.compile(
    r"-?(?:[\d.]+[eE][-+]\d{1,3}"  # An exponent with a sign, which no hash has.
    r"|(?:\d|\d+\.\d+)[eE]\d{1,2})"  # Without a sign, one digit or a decimal fraction must come before the e.
)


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


def json_or_text(text: str) -> Any:
    """Return the value that a person means by a text, such as one typed on the command line.

    That is the text read as JSON, unless reading it as a number would change its digits.
    """
    value = decode_hyperparameter(text)
    try:
        json.dumps(value, allow_nan=False)  # This raises for NaN and Infinity, which are not standard JSON.
    except ValueError:
        return text
    if type(value) in (int, float) and not _survives_as_number(text.strip(), value):
        return text
    return value


def _survives_as_number(text: str, value: float) -> bool:
    """Return True for 3, 0.00001 and 2e-5, and False for the version 1.10 or the commit 1234e56."""
    from decimal import Decimal

    if _SCIENTIFIC.fullmatch(text):
        return True
    without_exponent = format(Decimal(repr(value)), "f")  # 1e-05 becomes 0.00001.
    return without_exponent == text
