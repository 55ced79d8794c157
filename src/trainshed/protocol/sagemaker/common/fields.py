"""Reads a request's fields, in the ways that the parsers of all kinds share.

A field that trainshed cannot honour is either refused (`unserved`) or stored with a notice to the user
(`no_effect_notice`). Each kind lists such fields by their dotted paths, such as "OutputDataConfig.KmsKeyId".
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.validation.shapes import Checked, Document, Extensions

# A model's data may have a file:// URI, which AWS refuses. The keys are the names of shapes in botocore's model.
LOCAL_MODEL_DATA: Extensions = {
    "Url": lambda uri: uri.startswith("file://"),
    "S3ModelUri": lambda uri: uri.startswith("file://"),
}
_MAX_UNKNOWN_NAMED = 10

# The SDKs send some fields whether or not the user set them. This maps such a field's path to a test of whether
# its value was set on purpose.
SetTests = Mapping[str, Callable[[Any], bool]]


def parse_body(operation: str, body: bytes, extensions: Extensions) -> Checked:
    """Return a request that fits AWS's model and has no NUL in any text, or raise InvalidRequest."""
    checked = SAGEMAKER.parse(operation, body, extensions)
    if b"\\u0000" in body:  # JSON has no other way to spell it.
        refuse_nul(checked.request, "")
    return checked


def refuse_nul(value: object, path: str) -> None:
    """Raise InvalidRequest if any text in the value has a NUL, which no argument, variable or path can hold."""
    if isinstance(value, str):
        if "\0" in value:
            raise InvalidRequest(f"{path} holds a NUL character.", hint="Remove it, or encode the value.")
    elif isinstance(value, dict):
        for key, item in value.items():
            refuse_nul(key, path)
            refuse_nul(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_nul(item, path)


def values_at(document: Document, path: str) -> Iterator[Any]:
    """Yield the values at a dotted path, which passes through every item of a list."""
    name, _, rest = path.partition(".")
    if name not in document:
        return
    value = document[name]
    if not rest:
        yield value
        return
    items = value if isinstance(value, list) else [value]
    for item in items:
        yield from values_at(item, rest)


def any_set(structure: Document) -> bool:
    """Return whether any member is turned on or filled in. SDKs send some structures with all members off."""
    return any(structure.values())


def unserved(what: str, hint: str) -> InvalidRequest:
    """Return the error for a request that AWS would accept, and trainshed cannot run."""
    return InvalidRequest(f"trainshed does not serve {what}.", hint)


def refuse_fields(request: Document, hints: Mapping[str, str]) -> None:
    """Raise InvalidRequest if the request has a field in `hints`, which maps each path to what to do instead."""
    for path, hint in hints.items():
        is_present = bool(list(values_at(request, path)))  # Even an empty or false value counts.
        if is_present:
            raise unserved(path, hint)


def no_effect_notice(path: str, instead: str) -> str:
    """Return the notice for a field that is only stored. `instead` says what happens in its place."""
    return f"{path} is stored but has no effect: {instead}."


def no_effect_notices(
    documents: Sequence[Document], stored_fields: Mapping[str, str], set_tests: SetTests | None = None
) -> Iterator[str]:
    """Yield a notice for each of these fields that is set in any of the documents.

    `stored_fields` says what happens in place of each. A field is set if its value is not empty or false, unless
    `set_tests` has a test for it.
    """
    for path, instead in stored_fields.items():
        is_set = (set_tests or {}).get(path, bool)
        if any(is_set(value) for document in documents for value in values_at(document, path)):
            yield no_effect_notice(path, instead)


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


def is_local_instance_type(name: str) -> bool:
    """Return whether this is an instance type of the SDK's local mode, which AWS's model lacks."""
    return name in ("local", "local_cpu", "local_gpu")


def local_extensions(instance_type_shape: str) -> Extensions:
    """Return what we accept beyond AWS's model: local mode's instance types, and file:// URIs.

    `instance_type_shape` is botocore's name for this request's instance types, such as "TrainingInstanceType".
    """
    return {
        instance_type_shape: is_local_instance_type,
        "S3Uri": lambda uri: uri.startswith("file://"),
    }
