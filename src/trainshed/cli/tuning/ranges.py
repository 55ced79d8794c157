"""Parses the values of `trainshed tune --range`, such as `lr=1e-4..0.1:log` and `opt=sgd,adam`."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from trainshed.model.plans.hyperparameters import json_or_text

MAX_LISTED_VALUES = 30  # AWS's limit for a categorical range.
_SCALINGS = {None: "Auto", "linear": "Linear", "log": "Logarithmic", "reverse-log": "ReverseLogarithmic"}
# Such as `3`, `-.5` or `1e-4`.
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# LOW..HIGH with an optional scaling, as in `1e-4..0.1:log`.
_SPAN = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::(linear|log|reverse-log))?")
_WHOLE = re.compile(r"[-+]?\d{1,18}")
# Such as 0,01 or 1,000: an integer at the start of a value, a comma, and digits that start with 0.
_NUMBER_WITH_COMMA = re.compile(r"(?:^|[,\[ ])(?:0|[1-9]\d*),0\d")


def parse_ranges(texts: Sequence[str], *, grid: bool) -> dict[str, list[dict[str, Any]]]:
    """Return the ParameterRanges. For a grid, a range of whole numbers becomes the list of them."""
    ranges: dict[str, list[dict[str, Any]]] = {}
    for text in texts:
        name, _, given = (part.strip() for part in text.partition("="))
        fields: dict[str, Any]
        span = _SPAN.fullmatch(given)
        if span:
            kind, fields = _span_range(low=span[1], high=span[2], scaling=span[3], grid=grid)
        elif "," in given or given.startswith("["):
            kind = "Categorical"
            fields = {"Values": [json.dumps(value) for value in _listed(text, given)]}
        else:
            raise _not_a_range(text)
        ranges.setdefault(f"{kind}ParameterRanges", []).append({"Name": name, **fields})
    return ranges


def _span_range(low: str, high: str, scaling: str | None, *, grid: bool) -> tuple[str, dict[str, Any]]:
    """Return the kind and the fields of the range LOW..HIGH."""
    is_integer = _WHOLE.fullmatch(low) and _WHOLE.fullmatch(high)
    if grid and is_integer and not scaling and 0 <= int(high) - int(low) < MAX_LISTED_VALUES:
        return "Categorical", {"Values": [str(number) for number in range(int(low), int(high) + 1)]}
    fields = {"MinValue": low, "MaxValue": high, "ScalingType": _SCALINGS[scaling]}
    return "Integer" if is_integer else "Continuous", fields


def _listed(text: str, given: str) -> list[Any]:
    """Return the values of `a,b,c` or `[a,b,c]`. A comma inside a JSON value, as in "a,b", is part of it.

    `given` is what follows `NAME=`, and `text` is the whole argument, which an error quotes.
    """
    if given.startswith("("):
        raise _not_a_range(text, "Parentheses could mean two ends or a list.")
    pieces = _split_at_commas(given)
    # The brackets of `[1,2]` enclose the whole list. Those of `[1,2],[3,4]` belong to its two values.
    if len(pieces) == 1 and given.startswith("[") and given.endswith("]"):
        pieces = _split_at_commas(given[1:-1])
    if _NUMBER_WITH_COMMA.search(given):
        raise _not_a_range(text, "A number has no comma in it: write 0.01 or 1000.")
    values = []
    for piece in pieces:
        value = json_or_text(piece)
        is_json = value != piece
        if not is_json and (problem := _problem_with_value(piece)):
            raise _not_a_range(text, problem)
        values.append(value)
    return values


def _split_at_commas(given: str) -> list[str]:
    """Split at the commas that are outside double quotes and brackets."""
    pieces = [""]
    depth = 0
    # A token is a whole quoted string, or else one character.
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|.', given, re.DOTALL):
        if token == "," and not depth:
            pieces.append("")
            continue
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        pieces[-1] += token
    return [piece.strip() for piece in pieces]


def _problem_with_value(piece: str) -> str:
    """Return why a piece that is no JSON looks like a mistake, or "" if it looks like a word."""
    if not piece:
        return "It has an empty value."
    if re.fullmatch(r"\d+;\s*\d+", piece):  # The middle piece of `0,1;0,2`.
        return "It has decimal commas: write 0.1,0.2."
    if re.search(r"\d\s*\.\.", piece):
        return "It mixes commas with LOW..HIGH."
    # The escapes are curly quotes, single and double.
    if re.search(r"""[][(){}"'\u2018\u2019\u201c\u201d]""", piece):
        return f'The value {piece} has a bracket or a quote. If it is meant so, put it in "double quotes".'
    return ""


def _not_a_range(text: str, problem: str = "") -> click.BadParameter:
    opening = f"{text!r} is not a range. {problem}".rstrip()
    advice = "Write lr=1e-4..0.1:log, layers=1..4 or opt=sgd,adam."
    return click.BadParameter(f"{opening} {advice}", param_hint="--range")
