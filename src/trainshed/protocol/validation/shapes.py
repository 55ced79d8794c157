"""Checks a request against botocore's service model, and words the violations as AWS does.

botocore ships a JSON file for each AWS service, the model, which describes every request as a tree of shapes. A shape
is a structure, a list, a map or a plain type, with constraints such as a length or a pattern. A value of the wrong type
raises MalformedRequest at once. Broken constraints are collected, and raise one InvalidRequest that lists them.
"""

import functools
import gzip
import importlib.util
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import regex

from trainshed.model.data.nesting import containers_by_level
from trainshed.protocol.errors import InvalidRequest, MalformedRequest

Document = dict[str, Any]
# What trainshed accepts although AWS does not, such as a file:// URI for the shape S3Uri. It maps a shape's name to a
# test, and a text that passes the test is not checked against that shape's constraints.
Extensions = Mapping[str, Callable[[str], bool]]

MAX_DEPTH = 32
MAX_VALUES = 100_000
NUMBER_TYPES = ("integer", "long", "float", "double")  # Of shapes.

_MAX_SHOWN = 10  # Violations in one message.
_MAX_SHOWN_LENGTH = 200
_MAX_MATCHED_LENGTH = 8192  # Only so much of a text is matched against its pattern.
_MATCH_TIMEOUT_S = 0.25
# How long we look for more violations after the first, since each may take as long as _MATCH_TIMEOUT_S.
_SEARCH_LIMIT_S = 0.5
_MAX_TIMESTAMP = 253402300800  # The year 10000.
_FLOAT_LIMIT = int(sys.float_info.max) + 1
_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float),
}
# A number of each type must be at least -bound, and less than bound.
_BOUNDS = {
    "integer": 2**31,
    "long": 2**63,
    "float": _FLOAT_LIMIT,
    "double": _FLOAT_LIMIT,
    "timestamp": _MAX_TIMESTAMP,
}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # JSON has no such numbers, so botocore sends these texts.


class Reference(msgspec.Struct, frozen=True):
    """The name of another shape."""

    shape: str


class Shape(msgspec.Struct, frozen=True, omit_defaults=True):
    """A type and its constraints, as botocore's model gives them."""

    type: str
    members: dict[str, Reference] = {}  # Of a structure.
    required: tuple[str, ...] = ()
    member: Reference | None = None  # The shape of a list's items.
    key: Reference | None = None  # The shapes of a map's keys and values.
    value: Reference | None = None
    min: float | None = None  # These limit a number's value, and the length of anything else.
    max: float | None = None
    pattern: str | None = None
    enum: tuple[str, ...] = ()


class Checked(msgspec.Struct, frozen=True):
    """A request that fits the model."""

    request: Document  # Without nulls, and without the members that the model lacks.
    unknown: tuple[str, ...]  # The paths of those members.


class ServiceModel:
    """The shapes of one AWS service's requests. The model's file is read on first use."""

    def __init__(self, service: str) -> None:
        self._service = service

    @functools.cached_property
    def shapes(self) -> Mapping[str, Shape]:
        """The shapes by name. An operation's input is also found under "@" and the operation's name."""
        return _Shapes(_read_model(self._service))

    def parse(self, operation: str, body: bytes, extensions: Extensions | None = None) -> Checked:
        """Decode a JSON body, and check it as `check` does."""
        try:
            document = msgspec.json.decode(body or b"{}")
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MalformedRequest(f"The request's body is not valid JSON: {error}.") from None
        except RecursionError:
            raise _too_deep() from None
        _check_extent(document)
        return self.check(operation, document, extensions)

    def check(self, operation: str, document: object, extensions: Extensions | None = None) -> Checked:
        """Return the request if it fits the operation's input. Otherwise raise, listing the violations."""
        input_shape = f"@{operation}"  # See `shapes`.
        if input_shape not in self.shapes:
            raise InvalidRequest(f"trainshed's botocore is too old for {operation}.", hint="Upgrade boto3.")
        validation = _Validation(self.shapes, extensions or {})
        request = validation.visit(input_shape, document, path="")
        if validation.violations:
            raise validation.refusal()
        return Checked(request, tuple(validation.unknown))


class _Operation(msgspec.Struct):
    input: Reference | None = None


class _Model(msgspec.Struct):
    operations: dict[str, _Operation]
    shapes: dict[str, msgspec.Raw]


class _Shapes(Mapping[str, Shape]):
    """A model's shapes. SageMaker has thousands and we use few, so each stays JSON until it is looked up."""

    def __init__(self, model_json: bytes) -> None:
        model = msgspec.json.decode(model_json, type=_Model)
        # Decoding and encoding again drops the documentation, which is most of the file.
        self._encoded = {
            name: msgspec.json.encode(msgspec.json.decode(raw, type=Shape))
            for name, raw in model.shapes.items()
        }
        for name, operation in model.operations.items():
            if operation.input:
                self._encoded[f"@{name}"] = self._encoded[operation.input.shape]
        self._decoded: dict[str, Shape] = {}

    def __getitem__(self, name: str) -> Shape:
        if name not in self._decoded:
            self._decoded[name] = msgspec.json.decode(self._encoded[name], type=Shape)
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


class _Validation:
    """One pass over a request, which collects its violations and unknown members."""

    def __init__(self, shapes: Mapping[str, Shape], extensions: Extensions) -> None:
        self._shapes = shapes
        self._extensions = extensions
        self.violations: list[str] = []
        self.unknown: list[str] = []
        self._gives_up_at = 0.0  # The thread's CPU time at which we stop looking for more violations.

    def refusal(self) -> InvalidRequest:
        count = len(self.violations)
        errors = "errors" if count > 1 else "error"
        listed = "; ".join(self.violations[:_MAX_SHOWN])
        return InvalidRequest(f"{count} validation {errors} detected: {listed}")

    def visit(self, name: str, value: Any, path: str) -> Any:
        """Check a value against the shape of this name, and return it without nulls and unknown members.

        `path` says where the value is in the request, as in `InputDataConfig.1.member.ChannelName`.
        """
        shape = self._shapes[name]
        _check_type(shape, value, path)
        if shape.type == "structure":
            return self._structure(shape, value, f"{path}." if path else "")
        if shape.type == "string" and name in self._extensions and self._extensions[name](value):
            return value
        broken = list(broken_constraints(shape, value))
        for constraint in broken:
            self._report(value, path, constraint)
        if broken:
            return value  # What is inside it is not checked.
        if shape.member:  # A list.
            return [
                self.visit(shape.member.shape, item, f"{path}.{number}.member")
                for number, item in enumerate(value, 1)
            ]
        if shape.key and shape.value:  # A map.
            self._check_map(self._shapes[shape.key.shape], self._shapes[shape.value.shape], value, path)
        return value

    def _structure(self, shape: Shape, value: Document, prefix: str) -> Document:
        """Check a structure's members, and return those that the shape has and that are not null."""
        kept = {}
        for member, content in value.items():
            if member not in shape.members:
                self.unknown.append(prefix + member)
            elif content is not None:
                kept[member] = self.visit(shape.members[member].shape, content, prefix + member)
        for member in shape.required:
            if member not in kept:
                self._report(None, prefix + member, "Member must not be null")
        return kept

    def _check_map(self, keys: Shape, values: Shape, entries: Document, path: str) -> None:
        """Check the keys and the values of a map. Unlike a structure, a map is kept just as it was sent."""
        for key, value in entries.items():
            for label, shape, part in (("keys", keys, key), ("value", values, value)):
                _check_type(shape, part, path)
                if broken := ", ".join(broken_constraints(shape, part)):
                    self._report({key: value}, path, f"Map {label} must satisfy constraint: [{broken}]")
            if values.type == "structure":
                self._structure(values, value, f"{path}.{key}.")

    def _report(self, value: object, path: str, constraint: str) -> None:
        """Add a violation to the list. Raises the refusal at once if listing them has taken too long."""
        shown = "null" if value is None else f"'{_show(value)}'"
        self.violations.append(
            f"Value {shown} at '{_wire_path(path)}' failed to satisfy constraint: {constraint}"
        )
        if len(self.violations) == 1:
            self._gives_up_at = time.thread_time() + _SEARCH_LIMIT_S
        if time.thread_time() > self._gives_up_at:
            raise self.refusal()


def _check_extent(document: object) -> None:
    """Raise if a document is nested too deeply, or holds too many values."""
    count = 0
    for depth, containers in enumerate(containers_by_level(document), start=1):
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            raise MalformedRequest(f"The request's body holds more than {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise _too_deep()


def _too_deep() -> MalformedRequest:
    return MalformedRequest(f"The request's body is nested more than {MAX_DEPTH} deep.")


def _check_type(shape: Shape, value: Any, path: str) -> None:
    """Raise MalformedRequest unless the value has the shape's type."""
    if shape.type in ("float", "double") and value in _NOT_FINITE:
        return
    bound = _BOUNDS.get(shape.type)
    has_wrong_type = shape.type in _TYPES and type(value) not in _TYPES[shape.type]
    is_out_of_bounds = not has_wrong_type and bound is not None and not -bound <= value < bound
    if has_wrong_type or is_out_of_bounds:
        where = f"at '{_wire_path(path)}'" if path else "of the request"
        raise MalformedRequest(f"Value '{_show(value)}' {where} cannot be converted to {shape.type}.")


def broken_constraints(shape: Shape, value: Any) -> Iterator[str]:
    """Yield each constraint of the shape that a value of the right type breaks, in AWS's words."""
    has_length = isinstance(value, str | list | dict)
    measure = "length" if has_length else "value"
    size = len(value) if has_length else value
    if shape.max is not None and size > shape.max:
        yield f"Member must have {measure} less than or equal to {shape.max:.0f}"
    if shape.min is not None and size < shape.min:
        yield f"Member must have {measure} greater than or equal to {shape.min:.0f}"
    if shape.enum and value not in shape.enum:
        yield f"Member must satisfy enum value set: [{', '.join(shape.enum)}]"
    if shape.pattern and not _matches(shape.pattern, value):
        yield f"Member must satisfy regular expression pattern: {shape.pattern}"


def _matches(pattern: str, text: str) -> bool:
    """Return whether the text fits the pattern. A match that takes too long counts as a failure."""
    if pattern == ".*":  # This needs no regex, since a dot matches anything but a newline.
        return "\n" not in text
    try:
        return bool(_compiled(pattern).fullmatch(text[:_MAX_MATCHED_LENGTH], timeout=_MATCH_TIMEOUT_S))
    except TimeoutError:
        return False


@functools.cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    """Compile one of AWS's patterns, which are written for Java."""
    # In Java, a pair of UTF-16 escapes, such as \uD83D\uDE00, is one character. JSON reads it in the same way.
    pattern = regex.sub(r"(?i)\\ud[89ab]\w\w\\ud[c-f]\w\w", lambda pair: json.loads(f'"{pair[0]}"'), pattern)
    # In Java, \d and \w match only ASCII, but \p{L} does not.
    return regex.compile(pattern, 0 if r"\p{" in pattern else regex.ASCII)


def _wire_path(path: str) -> str:
    """Return a path as AWS's messages spell it: `ResourceConfig.InstanceType` gives `resourceConfig.instanceType`."""
    return ".".join(part[:1].lower() + part[1:] for part in path.split("."))


def _show(value: object) -> str:
    if isinstance(value, dict):
        value = "{" + ", ".join(f"{key}={item}" for key, item in value.items()) + "}"
    text = str(value)
    return text if len(text) <= _MAX_SHOWN_LENGTH else text[:_MAX_SHOWN_LENGTH] + "..."


def _read_model(service: str) -> bytes:
    # Importing botocore would cost more time and memory than all of the checking.
    package = importlib.util.find_spec("botocore")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'botocore'")
    versions = Path(package.origin).parent / "data" / service
    path = max(versions.glob("*/service-2.json*"))  # The folders are named by date, so this is the newest.
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
