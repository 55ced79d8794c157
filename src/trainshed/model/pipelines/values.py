"""Converts the plain values of a pipeline: parameters, outputs of steps, and what expressions give.

It also has `PipelineError`, and helpers that word its messages.
"""

import difflib
import json
import math
from collections.abc import Iterable
from typing import Literal

from trainshed.model.errors import TrainshedError
from trainshed.model.pipelines.records import ParameterValue

ValueType = Literal["String", "Integer", "Float", "Boolean"]

_MAX_SHOWN_LENGTH = 100
_MAX_NAMES_LISTED = 8


class PipelineError(TrainshedError):
    """A definition has a mistake, or one of its expressions has no value."""


def as_text(value: object) -> str:
    """Return a text as it is, and any other value as JSON, so that True gives `true`."""
    return value if isinstance(value, str) else json.dumps(value)


def shown(value: object) -> str:
    """Return a value for an error message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN_LENGTH else text[:_MAX_SHOWN_LENGTH] + "..."


def convert(value: object, wanted: ValueType) -> ParameterValue:
    """Return the value as this type. Raises PipelineError if that would lose or invent something."""
    text = as_text(value)
    if wanted == "String":
        return text
    if wanted == "Boolean":
        if text.lower() not in ("true", "false"):
            raise PipelineError(f"{shown(value)} is neither true nor false.")
        return text.lower() == "true"
    number = as_number(value)
    # The text is tested and not the number, since an int that is too large for a float would raise OverflowError.
    if number is None or not math.isfinite(float(text)):
        raise PipelineError(f"{shown(value)} is not a number.")
    if wanted == "Float":
        return float(number)
    if number != int(number):
        raise PipelineError(f"{shown(value)} is not a whole number.")
    return int(number)


def as_number(value: object) -> int | float | None:
    """Return the number that a value is or spells, or None. A boolean is no number."""
    for number_type in (int, float):
        try:
            return number_type(as_text(value))
        except ValueError:
            continue
    return None


def unknown_name(what: str, name: object, known: Iterable[str]) -> PipelineError:
    """Return the error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(str(name).lower()[:_MAX_SHOWN_LENGTH], by_lower_case, n=1)
    if nearest:
        hint = f"Did you mean {by_lower_case[nearest[0]]!r}?"
    elif by_lower_case:
        names = list(by_lower_case.values())
        more = ", ..." if len(names) > _MAX_NAMES_LISTED else "."
        hint = f"Choose from: {', '.join(names[:_MAX_NAMES_LISTED])}{more}"
    else:
        hint = "There are none."
    return PipelineError(f"There is no {what} {shown(name)}.", hint)
