"""Reads manifests, and picks a host's share of a manifest or of any other listing.

A manifest is a file that lists a channel's objects. A plain one is a JSON array of a prefix and names. An augmented
one has a JSON object on each line, whose attributes are values or the URIs of objects.
"""

import io
import json
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, TypeVar

from trainshed.model.data.locations import MAX_KEY_BYTES, S3Location, parse_location
from trainshed.model.data.nesting import nesting_depth
from trainshed.model.errors import TrainshedError
from trainshed.model.jobs.spec import Channel

T = TypeVar("T")
Field = S3Location | bytes  # An object to stream, or a value from the manifest itself.
MAX_MANIFEST_BYTES = 1 << 30
_MAX_BUCKET_LENGTH = 255
_MAX_DEPTH = 100
_PLAIN_FORM = 'Write a JSON array: [{"prefix": "s3://bucket/folder/"}, "one.csv", "two.csv"].'
_AUGMENTED_FORM = "Write one JSON object on each line, with every one of the channel's AttributeNames."


def parse_manifest(content: bytes) -> tuple[S3Location, list[str]]:
    """Return the prefix and the keys of a ManifestFile."""
    entries = _decode(_text(content), "The manifest", _PLAIN_FORM)
    first = entries[0] if isinstance(entries, list) and entries else None
    if not isinstance(first, dict) or "prefix" not in first:
        raise TrainshedError("The manifest does not start with its prefix.", _PLAIN_FORM)
    prefix = _location(first["prefix"], "The manifest's prefix")
    room_bytes = MAX_KEY_BYTES - len(prefix.key.encode())
    for number, suffix in enumerate(entries[1:], start=2):
        if not isinstance(suffix, str) or not suffix or not _is_unicode(suffix):
            # `!a:.100` shows the entry in ASCII, cut to 100 characters.
            raise TrainshedError(
                f"Entry {number} of the manifest is {suffix!a:.100}, not a name.", _PLAIN_FORM
            )
        if len(suffix.encode()) > room_bytes:
            raise TrainshedError(
                f"Entry {number} of the manifest makes a key of over {MAX_KEY_BYTES} bytes.", _PLAIN_FORM
            )
    if len(entries) == 1:
        raise TrainshedError("The manifest names no object.", _PLAIN_FORM)
    return prefix, [prefix.key + suffix for suffix in entries[1:]]


def parse_augmented_manifest(file: BinaryIO, attributes: Sequence[str]) -> Iterator[list[Field]]:
    """Yield the attributes of each line. Only one line is in memory at a time."""
    encoding = json.detect_encoding(file.read(4))  # The first four bytes tell UTF-8, -16 and -32 apart.
    file.seek(0)
    is_empty = True
    try:
        for number, line in enumerate(io.TextIOWrapper(file, encoding), start=1):
            if line.strip():
                is_empty = False
                yield _line_fields(line.removesuffix("\n"), f"Line {number} of the manifest", attributes)
    except UnicodeError:
        raise TrainshedError("The manifest is not UTF-8 text.", "Save it as UTF-8.") from None
    if is_empty:
        raise TrainshedError("The manifest is empty.", _AUGMENTED_FORM)


def host_share(entries: Sequence[T], channel: Channel, *, rank: int, hosts: int, epoch: int = 0) -> list[T]:
    """Return one host's entries for an epoch. All hosts shuffle alike, so that their shards never overlap.

    `rank` is the host's place, from 0, among the `hosts` that get the channel.
    """
    order = list(entries)
    if channel.shuffle_seed is not None:
        random.Random(f"{channel.shuffle_seed} {epoch}").shuffle(order)
    return order[rank::hosts] if channel.sharded else order


def _line_fields(line: str, where: str, attributes: Sequence[str]) -> list[Field]:
    """Return the attributes of one line of an augmented manifest. An error calls the line `where`."""
    values = _decode(line, where, _AUGMENTED_FORM)
    for name in attributes:
        if not isinstance(values, dict) or name not in values:
            raise TrainshedError(f"{where} has no attribute {name!r}.", _AUGMENTED_FORM)
    return [_field(name, values[name], where) for name in attributes]


def _field(name: str, value: Any, where: str) -> Field:
    """Return an attribute as the object that it names, if its name ends with `-ref`, and otherwise as bytes."""
    if name.endswith("-ref"):
        return _location(value, f"{where}: {name}")
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="backslashreplace")


def _location(value: Any, what: str) -> S3Location:
    if not isinstance(value, str) or not re.match("s3://[^/]", value) or not _is_unicode(value):
        raise TrainshedError(f"{what} is {value!a:.100}.", "Write it as s3://BUCKET/KEY.")
    location = parse_location(value)
    assert isinstance(location, S3Location)
    if len(location.key.encode()) > MAX_KEY_BYTES or len(location.bucket) > _MAX_BUCKET_LENGTH:
        raise TrainshedError(f"{what} is too long.", f"A key has at most {MAX_KEY_BYTES} bytes.")
    return location


def _is_unicode(text: str) -> bool:
    """Return whether the text is valid Unicode. JSON can spell a lone surrogate, such as U+D800, which is not."""
    return text.encode(errors="replace").decode() == text


def _text(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise TrainshedError(
            f"The manifest is not UTF-8 text (byte {error.start}).", "Save it as UTF-8."
        ) from None


def _decode(text: str, what: str, hint: str) -> Any:
    """Return the value of a JSON text. An error calls the text `what`, and gives `hint` as its advice."""
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if "\n" in text else f"column {error.colno}"
        raise TrainshedError(f"{what} is not valid JSON: {error.msg} ({place}).", hint) from None
    except RecursionError:
        raise _too_deep(what, hint) from None
    except ValueError as error:
        raise TrainshedError(f"{what} is not valid JSON: {error}.", hint) from None
    may_be_too_deep = text.count("[") + text.count("{") > _MAX_DEPTH  # Much quicker than measuring.
    if may_be_too_deep and nesting_depth(value) > _MAX_DEPTH:
        raise _too_deep(what, hint)
    return value


def _too_deep(what: str, hint: str) -> TrainshedError:
    return TrainshedError(f"{what} is nested more than {_MAX_DEPTH} deep.", hint)
