"""Checks on a request's fields that the parsers of all kinds share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document, Extensions

# What we accept beyond AWS's model in the address of a model's data.
LOCAL_MODEL_DATA: Extensions = {
    "Url": lambda uri: uri.startswith("file://"),
    "S3ModelUri": lambda uri: uri.startswith("file://"),
}
_MAX_UNKNOWN_NAMED = 10


def values_at(document: Document, path: str) -> Iterator[Any]:
    """Yield the values at a dotted path, which passes through every item of a list."""
    name, _, rest = path.partition(".")
    if name not in document:
        return
    value = document[name]
    if rest:
        for item in value if isinstance(value, list) else [value]:
            yield from values_at(item, rest)
    else:
        yield value


def unserved(what: str, hint: str) -> InvalidRequest:
    """Return the error for a request that AWS would accept."""
    return InvalidRequest(f"trainshed does not serve {what}.", hint)


def unknown_notices(paths: Sequence[str]) -> Iterator[str]:
    """Yield one notice that names the request's unknown fields, if it has any."""
    if paths:
        named = ", ".join(repr(path[:200]) for path in paths[:_MAX_UNKNOWN_NAMED])
        yield f"The request has fields that trainshed does not know, and they have no effect: {named}."


def refuse_repeats(field: str, names: Iterable[str]) -> None:
    """Raise InvalidRequest if a name is given more than once."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidRequest(f"{field} {name!r} is given {count} times.", hint="Each must be unique.")


def local_extensions(instance_type_shape: str) -> Extensions:
    """Return what we accept beyond AWS's model: local mode's instance types, and file:// URIs."""
    return {
        instance_type_shape: lambda name: name in ("local", "local_cpu", "local_gpu"),
        "S3Uri": lambda uri: uri.startswith("file://"),
    }
