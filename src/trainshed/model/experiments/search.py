"""A validated request to SageMaker's Search. protocol/sagemaker/search parses it, and store/search answers it.

A document is what Describe says of a job or a resource. A property is a dotted path in it, such as
`Parents.TrialName`. A path that leads through a list has a value for each element.
"""

import enum
import math
import re
import sys
from typing import NamedTuple, TypeGuard

from trainshed.model.resources import Kind

Value = float | str
_DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


class PropertyValue(NamedTuple):
    """One value in a document."""

    name: str  # The property's dotted path.
    value: Value
    element: int = 0  # Its position in the outermost list on its path.


class Comparison(enum.Enum):
    """What a filter asks of a value."""

    EXISTS = enum.auto()
    IS_ONE_OF = enum.auto()
    CONTAINS = enum.auto()
    LESS = enum.auto()
    LESS_OR_EQUAL = enum.auto()
    GREATER = enum.auto()
    GREATER_OR_EQUAL = enum.auto()


class Filter(NamedTuple):
    """Holds for a document if some value of the property passes the comparison, or with `negated` if none does."""

    name: str
    comparison: Comparison
    operands: tuple[Value, ...] = ()
    negated: bool = False
    with_children: bool = False  # The properties below the name count too, as Tags.team does for Tags.


class ElementFilter(NamedTuple):
    """Holds for a document if all the filters hold for one and the same element of a list."""

    list_name: str
    filters: tuple[Filter, ...]


class Junction(NamedTuple):
    """Holds for a document if all of its parts do, or with `is_any` if at least one does."""

    parts: "tuple[Condition, ...]"
    is_any: bool = False


Condition = Filter | ElementFilter | Junction


class SearchQuery(NamedTuple):
    """Which documents of one kind are wanted, and in what order."""

    kind: Kind
    condition: Condition
    sort_by: str  # A property. Documents that lack it come last.
    descending: bool


def as_number(text: str) -> float | None:
    """Return the finite number that a text spells in decimal, or None."""
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def is_finite_number(value: object) -> TypeGuard[float]:
    """Return whether a value from JSON is a number that a float can hold. A JSON integer may be too large."""
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
