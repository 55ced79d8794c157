"""The subset of JSONPath that a transform job's InputFilter and OutputFilter may use.

A path is `$` and then a series of steps, each of which selects from the result of the one before. For example,
`$.features[1:]` has the steps `Names` and `Positions`, and gives all but the first item of the member `features`.
"""

import re
from typing import Any, NamedTuple

from trainshed.model.errors import TrainshedError

# A name in single or double quotes, with a group for each kind.
_NAME = r"""\s*(?:'([^']*)'|"([^"]*)")\s*"""
_STEP = re.compile(
    # `[...]`, whose content is the first group. A ] within quotes does not end it.
    r"""\.?\[((?:'[^']*'|"[^"]*"|[^\]'"])+)\]"""
    r"""|\.([^.\[\]\s'"@?()]+)"""  # `.name`, whose name is the second group.
)
_NAMES = re.compile(rf"{_NAME}(?:,{_NAME})*")
# An index, which is the first group, or a slice, whose start and end are the other two.
_POSITION = re.compile(r"(-?[0-9]+)|(-?[0-9]+)?\s*:\s*(-?[0-9]+)?")
_WILDCARD = "*"


class NoMatch(TrainshedError):
    """A value lacks what a path selects."""


class Names(NamedTuple):
    """Selects members of an object. One name gives its value, and several names give an object."""

    names: tuple[str, ...]

    @property
    def selects_one(self) -> bool:
        return len(self.names) == 1

    def select(self, value: Any) -> Any:
        for name in self.names:
            if not isinstance(value, dict) or name not in value:
                raise NoMatch(f"it has no member {name!r}")
        return value[self.names[0]] if self.selects_one else {name: value[name] for name in self.names}


class Positions(NamedTuple):
    """Selects items of an array. One index gives its item, and anything else gives an array."""

    positions: tuple[int | slice, ...]

    @property
    def selects_one(self) -> bool:
        return len(self.positions) == 1 and isinstance(self.positions[0], int)

    def select(self, value: Any) -> Any:
        if not isinstance(value, list):
            raise NoMatch("it is not an array")
        items = []
        for position in self.positions:
            if isinstance(position, slice):
                items += value[position]
            elif -len(value) <= position < len(value):
                items.append(value[position])
            else:
                raise NoMatch(f"its length is {len(value)}, and so it has no index {position}")
        return items[0] if self.selects_one else items


class Wildcard:
    """Selects all the items of an array or the values of an object, as an array."""

    selects_one = False

    def select(self, value: Any) -> Any:
        if isinstance(value, dict):
            return list(value.values())
        if not isinstance(value, list):
            raise NoMatch("it is neither an array nor an object")
        return value


Step = Names | Positions | Wildcard


class JsonPath:
    """A parsed path. Raises TrainshedError if the text is not a valid path."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.steps = _parse(text.strip())

    @property
    def fits_csv(self) -> bool:
        """Whether it can select from a row of CSV, which is an array of plain values."""
        return len(self.steps) <= 1 and not any(isinstance(step, Names) for step in self.steps)

    def select(self, value: Any) -> Any:
        """Return what the path selects. Raises NoMatch."""
        return _select(self.steps, value)


def _select(steps: tuple[Step, ...], value: Any) -> Any:
    """Apply the steps in turn. After a step that selects several items, the rest apply to each of them.

    For example, `$[*].a` gives [1, 2] for [{"a": 1}, {"a": 2}].
    """
    if not steps:
        return value
    selected = steps[0].select(value)
    rest = steps[1:]
    if steps[0].selects_one or not rest:
        return _select(rest, selected)
    items = selected.values() if isinstance(selected, dict) else selected
    return [_select(rest, item) for item in items]


def _parse(text: str) -> tuple[Step, ...]:
    if not text.startswith("$"):
        raise _not_a_path(text)
    steps: list[Step] = []
    position = 1
    while position < len(text):
        found = _STEP.match(text, position)
        if found is None:
            raise _not_a_path(text)
        in_brackets, name = found.groups()
        if (name or in_brackets).strip() == _WILDCARD:
            steps.append(Wildcard())
        elif name:
            steps.append(Names((name,)))
        elif _NAMES.fullmatch(in_brackets):
            steps.append(Names(tuple(single or double for single, double in re.findall(_NAME, in_brackets))))
        else:
            steps.append(Positions(tuple(_position(part, text) for part in in_brackets.split(","))))
        position = found.end()
    return tuple(steps)


def _position(part: str, text: str) -> int | slice:
    """Return one index or slice from between brackets. `text` is the whole path, for the error."""
    found = _POSITION.fullmatch(part.strip())
    if found is None:
        raise _not_a_path(text)
    index, start, end = (None if number is None else int(number) for number in found.groups())
    return slice(start, end) if index is None else index


def _not_a_path(text: str) -> TrainshedError:
    return TrainshedError(
        f"{text!r} is not a JSONPath that a transform job takes.",
        "Start with $, and go on with .name, ['a','b'], [0,-1], [1:] or [*].",
    )
