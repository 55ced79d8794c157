"""Reads the text of config.toml, and names the cause of each mistake in it."""

import difflib
import re
import sys
import unicodedata
from collections.abc import Iterator
from typing import Any

import msgspec

from trainshed.model.errors import TrainshedError
from trainshed.model.settings.config import Config

_SEE_THE_DOCS = "Fix the file; docs/reference/configuration.md lists the settings."
_TOML_ERROR_PLACE = re.compile(r"\(at line (\d+), column (\d+)\)")
_FILE_SYSTEM_ID = re.compile(r"fs-[0-9a-f]{8,}")  # The form that a request's FileSystemId must have.
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def parse_config(content: bytes, source: str) -> Config:
    """Return the settings. `source` is the file's name, for messages."""
    table = _parse_toml(content, source)
    for name, value in table.items():
        _check_name(name, source)
        _refuse_misplaced_settings(name, value, source)
    _check_file_systems(table.get("file_systems"), source)
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")  # msgspec writes a setting's name as `$.name`.
        raise TrainshedError(f"{source} has a bad setting: {problem}.", _advice_on_value(problem)) from None


def _parse_toml(content: bytes, source: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        text = content.decode("utf-8-sig")  # This drops the byte order mark that some editors write.
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TrainshedError(f"{source} is not UTF-8 text (line {line}).", "Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise TrainshedError(f"{source} is nested too deeply.", _SEE_THE_DOCS) from None
    except ValueError as error:
        advice = _advice_on_syntax(text, str(error))
        raise TrainshedError(f"{source} is not valid TOML: {error}.", advice) from None


def _advice_on_syntax(text: str, problem: str) -> str:
    """Say what is at the place where the parser stopped. The line is not quoted, as it may hold a secret."""
    place = _TOML_ERROR_PLACE.search(problem)
    if place is None:
        return _SEE_THE_DOCS
    line = text.split("\n")[int(place[1]) - 1]
    column = int(place[2]) - 1
    character = line[column : column + 1]
    if character and character in _CURLY_QUOTES:
        return f'That is a curly quote, {character}. Type a straight one, ".'
    if character == "\0":
        return "Save it as UTF-8."
    if character == "\r":
        return "Its lines end with a carriage return alone. Save it with LF or CRLF line endings."
    if not character.isascii():
        name = unicodedata.name(character, "control character").lower()
        return f"There is a {name} (U+{ord(character):04X}) there. Type that part of the line again."
    if not problem.startswith("Invalid value"):
        return _SEE_THE_DOCS
    if boolean := re.match(r"true|false", line[column:].lower()):
        return f"Write {boolean[0]} in lower case."
    return 'A value is a number, true or false, "text in quotes", or a [list] of them.'


def _check_name(name: str, source: str) -> None:
    if name not in Config.__struct_fields__:
        close = difflib.get_close_matches(name.lower(), Config.__struct_fields__, n=1)
        advice = f"Did you mean `{close[0]}`?" if close else _SEE_THE_DOCS
        raise TrainshedError(f"{source} has an unknown setting, {name!r}.", advice)


def _refuse_misplaced_settings(table_name: str, value: Any, source: str) -> None:
    """Raise for a top-level setting inside a table.

    The mistake is easy to make, since TOML puts a line that is added at the file's end in the last table.
    """
    for key in _keys_within(value):
        if key in Config.__struct_fields__ and key not in _own_keys(table_name):
            raise TrainshedError(
                f"{source} has `{key}` inside the table [{table_name}].",
                f"`{key}` belongs above the first table: move it to the top of the file.",
            )


def _keys_within(value: Any) -> Iterator[str]:
    """Yield the keys of all tables in a TOML value, at any depth."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            yield from each
            pending.extend(each.values())
        elif isinstance(each, list):
            pending.extend(each)


def _own_keys(setting: str) -> set[str]:
    """Return the keys that rightly belong in a setting's table."""
    structs = (kind for kind in _types_within(setting) if isinstance(kind, msgspec.inspect.StructType))
    return {field.name for struct in structs for field in struct.fields}


def _check_file_systems(folders: Any, source: str) -> None:
    """Check the table [file_systems], which gives the local folder that stands in for each FileSystemId."""
    if not isinstance(folders, dict):
        return  # The table is absent, or msgspec will refuse its type.
    for key, folder in folders.items():
        if not _FILE_SYSTEM_ID.fullmatch(key):
            raise TrainshedError(
                f"{source} has {key!r} inside the table [file_systems], and that is no FileSystemId.",
                "An id looks like fs-0123abcd. A setting belongs above the first table.",
            )
        if not isinstance(folder, str):
            raise TrainshedError(
                f"{source} gives the file system {key} no folder.", f'Write {key} = "/absolute/path".'
            )


def _advice_on_value(problem: str) -> str:
    """List the allowed values, where the setting has only a few."""
    # The decoder's message names the setting after " - at ", between backticks.
    setting = re.search(r" - at `(\w+)", problem)
    if setting and problem.startswith("Invalid enum value"):
        for kind in _types_within(setting[1]):
            if isinstance(kind, msgspec.inspect.LiteralType):
                return "The allowed values are " + ", ".join(f'"{value}"' for value in kind.values) + "."
    return _SEE_THE_DOCS


def _types_within(setting: str) -> Iterator[msgspec.inspect.Type]:
    """Yield a setting's type, and those of what it holds."""
    fields = msgspec.structs.fields(Config)
    pending = [msgspec.inspect.type_info(field.type) for field in fields if field.name == setting]
    while pending:
        kind = pending.pop()
        yield kind
        if isinstance(kind, msgspec.inspect.CollectionType):
            pending.append(kind.item_type)
        elif isinstance(kind, msgspec.inspect.DictType):
            pending.append(kind.value_type)
        elif isinstance(kind, msgspec.inspect.UnionType):
            pending.extend(kind.types)
