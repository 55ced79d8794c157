"""Turns the SearchExpression of a request into a condition, and refuses one that makes no sense."""

from datetime import datetime, timezone

from trainshed.model.experiments.search import (
    Comparison,
    Condition,
    ElementFilter,
    Filter,
    Junction,
    Value,
    as_number,
)
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.search.properties import Property, find_property
from trainshed.protocol.validation.shapes import NUMBER_TYPES, Document

_MAX_FILTERS = 100  # In all of an expression. Each may cost a look at every document.
_ORDERINGS = {
    "LessThan": Comparison.LESS,
    "LessThanOrEqualTo": Comparison.LESS_OR_EQUAL,
    "GreaterThan": Comparison.GREATER,
    "GreaterThanOrEqualTo": Comparison.GREATER_OR_EQUAL,
}


def parse_expression(shape_name: str, expression: Document) -> Condition:
    """Return the condition that a SearchExpression sets. Raises InvalidRequest.

    `shape_name` is botocore's name for the type of what is searched, such as "Experiment".
    """
    if _count_filters(expression) > _MAX_FILTERS:
        raise InvalidRequest(
            f"A search can have {_MAX_FILTERS} filters in all.", "The operator In takes many values at once."
        )
    return _junction(shape_name, expression)


def _count_filters(expression: Document) -> int:
    """Return the number of filters at all depths. An empty expression counts as one, so those are limited too."""
    inner = [*expression.get("NestedFilters", ()), *expression.get("SubExpressions", ())]
    return max(1, len(expression.get("Filters", ())) + sum(map(_count_filters, inner)))


def _junction(shape_name: str, expression: Document) -> Junction:
    """Return an expression's filters and subexpressions, joined by its operator, which is And or Or."""
    parts: list[Condition] = []
    for asked in expression.get("Filters", ()):
        parts.append(_filter(find_property(shape_name, asked["Name"]), asked))
    for nested in expression.get("NestedFilters", ()):
        parts.append(_element_filter(shape_name, nested))
    for inner in expression.get("SubExpressions", ()):
        parts.append(_junction(shape_name, inner))
    # An expression without parts matches everything, whatever its operator.
    return Junction(tuple(parts), is_any=bool(parts) and expression.get("Operator") == "Or")


def _element_filter(shape_name: str, nested: Document) -> ElementFilter:
    """Return one of the NestedFilters, whose filters must all be true of the same element of a list."""
    list_name = nested["NestedPropertyName"]
    filters = []
    for asked in nested["Filters"]:
        found = find_property(shape_name, asked["Name"])
        refusal = f"{asked['Name']} cannot be in nested filters on {list_name}."
        if found.list_name is None:
            raise InvalidRequest(refusal, "Move it to Filters.")
        if found.list_name != list_name:
            raise InvalidRequest(refusal, f"Set NestedPropertyName to {found.list_name}.")
        filters.append(_filter(found, asked))
    return ElementFilter(list_name, tuple(filters))


def _filter(found: Property, asked: Document) -> Filter:
    """Return the condition for one of the request's filters, `asked`, on the property that it names."""
    operator = asked.get("Operator", "Equals")
    operands: list[Value]
    if operator in ("Exists", "NotExists"):
        comparison = Comparison.EXISTS
        operands = []
    elif "Value" not in asked:
        raise InvalidRequest(f"The filter on {asked['Name']} needs a Value for the operator {operator}.")
    elif operator in _ORDERINGS:
        comparison = _ORDERINGS[operator]
        operands = [_number(found, asked["Value"])]
    elif operator == "Contains":
        if found.type in (*NUMBER_TYPES, "timestamp"):
            raise InvalidRequest(f"{found.name} is not a text, so Contains does not apply to it.")
        comparison = Comparison.CONTAINS
        operands = [found.indexed(asked["Value"])]
    else:
        comparison = Comparison.IS_ONE_OF
        texts = [text.strip() for text in asked["Value"].split(",")] if operator == "In" else [asked["Value"]]
        operands = [value for text in texts for value in _equal_values(found, text)]
    negated = operator in ("NotExists", "NotEquals")
    return Filter(found.name, comparison, tuple(operands), negated=negated, with_children=found.has_children)


def _equal_values(found: Property, text: str) -> list[Value]:
    """Return the values in the index that a filter's text is equal to."""
    if found.type in (*NUMBER_TYPES, "timestamp"):
        return [_number(found, text)]
    if found.type == "boolean":
        return [text.lower()]
    # A property of the type "any" may hold a number in one document and a text in another.
    if found.type == "any" and (number := as_number(text)) is not None:
        return [number, text]
    return [found.indexed(text)]


def _number(found: Property, text: str) -> float:
    """Return a filter's text as a number, or as seconds since the epoch if the property is a time."""
    if found.type == "timestamp":
        return _seconds(found, text)
    if found.type not in (*NUMBER_TYPES, "any"):
        raise InvalidRequest(f"{found.name} is not a number or a time, so it cannot be less or greater.")
    number = as_number(text)
    if number is None:
        raise InvalidRequest(f"The filter on {found.name} needs a number as its Value, and not {text!r}.")
    return number


def _seconds(found: Property, text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise InvalidRequest(
            f"The filter on {found.name} needs a time such as 2026-01-31T09:00:00, and not {text!r}."
        ) from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return moment.timestamp()
