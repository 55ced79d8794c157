"""Checks and decides the conditions of a Condition step.

An example is `{"Type": "LessThan", "LeftValue": {"Get": "Parameters.Rate"}, "RightValue": 0.5}`. Its LeftValue is an
expression, which gets a value only when the pipeline runs.
"""

import operator
from collections.abc import Callable
from typing import Any

from trainshed.model.pipelines.expressions import function_of
from trainshed.model.pipelines.values import PipelineError, as_number, as_text, shown, unknown_name

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "GreaterThan": operator.gt,
    "GreaterThanOrEqualTo": operator.ge,
    "LessThan": operator.lt,
    "LessThanOrEqualTo": operator.le,
}
# The fields that each type of condition needs.
_FIELDS = {
    "Equals": ("LeftValue", "RightValue"),
    **dict.fromkeys(_ORDERINGS, ("LeftValue", "RightValue")),
    "In": ("QueryValue", "Values"),
    "Not": (),
    "Or": ("Conditions",),
}


def check_conditions(conditions: object, stand_in: Callable[[Any], Any]) -> None:
    """Raise PipelineError if a list of conditions is malformed, or compares what cannot be compared.

    `stand_in` gives a value of the type that an expression will have, or None if that is not known.
    """
    if not isinstance(conditions, list):
        raise PipelineError(f"Conditions must be a list, and is {shown(conditions)}.")
    for condition in conditions:
        if not isinstance(condition, dict):
            raise PipelineError(f"{shown(condition)} is not a condition.")
        kind = as_text(condition.get("Type"))
        if kind not in _FIELDS:
            raise unknown_name("type of condition", kind, _FIELDS)
        for field in _FIELDS[kind]:
            if field not in condition:
                raise PipelineError(f"A condition of type {kind} needs {field}.")
        if kind == "Not":
            check_conditions([_negated(condition)], stand_in)
        elif kind == "Or":
            check_conditions(condition["Conditions"], stand_in)
        elif kind == "In" and not _is_expression(condition["Values"]):
            _require_list(condition["Values"])
        elif kind in _ORDERINGS:
            sides = [condition[field] for field in _FIELDS[kind]]
            left, right = (stand_in(side) if _is_expression(side) else side for side in sides)
            if left is not None and right is not None:
                _orderable(left, right)  # Raises if the two cannot be compared.


def holds(condition: dict[str, Any]) -> bool:
    """Return whether a checked condition is true, once its expressions have been evaluated."""
    kind = condition["Type"]
    if kind == "Not":
        return not holds(_negated(condition))
    if kind == "Or":
        return any(holds(each) for each in condition["Conditions"])
    if kind == "In":
        return any(_are_equal(condition["QueryValue"], each) for each in _require_list(condition["Values"]))
    if kind == "Equals":
        return _are_equal(condition["LeftValue"], condition["RightValue"])
    return _ORDERINGS[kind](*_orderable(condition["LeftValue"], condition["RightValue"]))


def _is_expression(value: object) -> bool:
    return function_of(value) is not None


def _negated(condition: dict[str, Any]) -> Any:
    """Return the condition inside a Not. Older SDKs call its field Expression."""
    return condition.get("Condition", condition.get("Expression"))


def _require_list(values: object) -> list[Any]:
    if not isinstance(values, list):
        raise PipelineError(f"The Values of an In condition must be a list, and are {shown(values)}.")
    return values


def _are_equal(left: object, right: object) -> bool:
    """Return whether two values are equal. A text equals the number or the boolean that it spells."""
    if isinstance(left, bool) or isinstance(right, bool):
        return as_text(left).lower() == as_text(right).lower()
    if isinstance(left, int | float) or isinstance(right, int | float):
        return as_number(left) == as_number(right)
    return left == right


def _orderable(left: object, right: object) -> tuple[object, object]:
    """Return two values as numbers if both are or spell one, or else as the two texts that they are."""
    numbers = (as_number(left), as_number(right))
    if None not in numbers:
        return numbers
    if isinstance(left, str) and isinstance(right, str):
        return left, right
    odd_one = left if numbers[0] is None else right
    raise PipelineError(
        f"A condition asks which of two numbers is greater, but {shown(odd_one)} is no number."
    )
