"""The expressions that may stand for any value in a pipeline's definition.

Each is a dictionary with one key, which names its function. The value under that key is its body:

    {"Get": "Parameters.Epochs"}
    {"Std:Join": {"On": "/", "Values": ["s3://bucket", {"Get": "Execution.PipelineExecutionId"}]}}
    {"Std:JsonGet": {"PropertyFile": {"Get": "Steps.evaluate.PropertyFiles.report"}, "Path": "metrics.accuracy"}}

Validation uses `expressions_in` and `parse_get` to look at them. A running step calls `evaluate`.
"""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from trainshed.model.pipelines.values import PipelineError, as_text, shown, unknown_name

GET = "Get"
JOIN = "Std:Join"
JSON_GET = "Std:JsonGet"
MAX_JOINED_LENGTH = 1 << 20

Path = tuple[str | int, ...]  # The keys and indexes that lead into a document.

# One part of a path: `[0]`, `['name']`, `["name"]` or `.name`.
_PATH_PART = re.compile(
    r"""\.?(?: \[(?P<index>-?\d{1,9})\] | \['(?P<single>.*?)'\] | \["(?P<double>.*?)"\] | (?P<word>[^.\[\]]+) )""",
    re.VERBOSE,
)
# An item of a list in a Describe answer can be chosen by its name, which is in one of these fields.
_NAME_FIELDS = (
    "OutputName",
    "InputName",
    "ChannelName",
    "MetricName",
    "VariantName",
    "TrainingJobName",
    "ContainerHostname",
    "Name",
    "Key",
)


class Reference(NamedTuple):
    """What a Get names. `Steps.train.ModelArtifacts` has the root Steps, the name train, and a path of one key."""

    root: str
    name: str
    path: Path


class Scope(NamedTuple):
    """The values that expressions read."""

    # By root and then by name: the parameters, the execution's variables, and the properties of steps.
    roots: Mapping[str, Mapping[str, Any]]
    files: dict[str, Any]  # The decoded JSON files that Std:JsonGet reads, by URI.


def function_of(value: object) -> str | None:
    """Return GET, JOIN or JSON_GET if the value is an expression, and None if it is plain."""
    if isinstance(value, dict) and len(value) == 1:
        (key,) = value
        if key in (GET, JOIN, JSON_GET):
            return str(key)
    return None


def expressions_in(value: object) -> Iterator[dict[str, Any]]:
    """Yield every expression in a value, each after those that are inside it."""
    if isinstance(value, dict):
        for item in value.values():
            yield from expressions_in(item)
        if function_of(value):
            yield value
    elif isinstance(value, list):
        for item in value:
            yield from expressions_in(item)


def check_form(expression: dict[str, Any]) -> None:
    """Raise PipelineError unless the expression has the fields that its function needs."""
    ((function, body),) = expression.items()
    if function == GET:
        if not isinstance(body, str):
            raise PipelineError(f"A Get needs a text, and has {shown(body)}.")
    elif function == JOIN:
        if not isinstance(body, dict) or not isinstance(body.get("Values"), list):
            raise PipelineError("A Std:Join needs a list of Values.")
    else:
        if not isinstance(body, dict) or not body.get("Path") or not _file_of(body):
            raise PipelineError("A Std:JsonGet needs a Path, and a PropertyFile or an S3Uri.")
        if isinstance(body["Path"], str):
            parse_path(body["Path"])


def parse_path(text: str) -> Path:
    """Return the parts of a path such as `a.b[0]['c.d']`. It may start with JSONPath's `$`."""
    parts: list[str | int] = []
    position = 1 if text == "$" or text.startswith(("$.", "$[")) else 0
    while position < len(text):
        match = _PATH_PART.match(text, position)
        if match is None:
            raise PipelineError(f"{shown(text)} is not a path.", "Write one such as a.b[0]['c'].")
        assert match.lastgroup is not None
        part = match[match.lastgroup]
        parts.append(int(part) if match.lastgroup == "index" else part)
        position = match.end()
    return tuple(parts)


def parse_get(text: str, step_names: Container[str]) -> Reference:
    """Return what the text of a Get names. The steps' names are needed since one may hold a dot."""
    root, _, rest = text.partition(".")
    if root != "Steps":
        return Reference(root, rest, ())
    name, _, path = rest.partition(".")
    if name not in step_names:
        # Try each dot as the end of the step's name. The longest name that exists wins.
        for dot in re.finditer(r"\.", rest):
            if rest[: dot.start()] in step_names:
                name = rest[: dot.start()]
                path = rest[dot.end() :]
    return Reference(root, name, parse_path(path))


def follow(document: Any, path: Path) -> Any:
    """Return the value at a path. Raises PipelineError, with the nearest name, if there is none."""
    for part in path:
        if isinstance(document, list) and isinstance(part, int):
            if not -len(document) <= part < len(document):
                raise PipelineError(f"There is no item {part} in a list of {len(document)}.")
            document = document[part]
            continue
        if isinstance(document, list):
            document = _items_by_name(document)
        if not isinstance(document, dict):
            raise PipelineError(f"{shown(document)} has no part {part!r}.")
        if part not in document:
            raise unknown_name("value named", part, document)
        document = document[part]
    return document


def evaluate(value: Any, scope: Scope) -> Any:
    """Return the value with every expression replaced by its result. Raises PipelineError.

    `scope.files` must already hold the file of each Std:JsonGet, whose URI `file_uri` gives.
    """
    function = function_of(value)
    if function == GET:
        return _get(value[GET], scope)
    if function == JOIN:
        return _join(value[JOIN], scope)
    if function == JSON_GET:
        return _json_get(value[JSON_GET], scope)
    if isinstance(value, dict):
        return {key: evaluate(item, scope) for key, item in value.items()}
    if isinstance(value, list):
        return [evaluate(item, scope) for item in value]
    return value


def file_uri(json_get: dict[str, Any], scope: Scope) -> str:
    """Return the URI of the file that the body of a Std:JsonGet reads.

    The body has an S3Uri, or else a PropertyFile, which is a Get that evaluates to a URI.
    """
    return as_text(evaluate(_file_of(json_get), scope))


def _file_of(json_get: dict[str, Any]) -> Any:
    return json_get.get("PropertyFile") or json_get.get("S3Uri")


def _get(text: str, scope: Scope) -> Any:
    reference = parse_get(text, scope.roots["Steps"])
    try:
        return follow(scope.roots[reference.root], (reference.name, *reference.path))
    except PipelineError as error:
        raise PipelineError(f"{text} has no value. {error}") from None


def _join(body: dict[str, Any], scope: Scope) -> str:
    separator = as_text(evaluate(body.get("On") or "", scope))
    texts = [as_text(evaluate(item, scope)) for item in body["Values"]]
    if sum(len(text) + len(separator) for text in texts) > MAX_JOINED_LENGTH:
        raise PipelineError(f"A Std:Join gives more than {MAX_JOINED_LENGTH:,} characters.")
    return separator.join(texts)


def _json_get(body: dict[str, Any], scope: Scope) -> Any:
    uri = file_uri(body, scope)
    path = as_text(evaluate(body["Path"], scope))
    try:
        return follow(scope.files[uri], parse_path(path))
    except PipelineError as error:
        raise PipelineError(f"{uri} has nothing at {path}. {error}") from None


def _items_by_name(items: list[Any]) -> dict[str, Any]:
    """Return a list's items by their names, so that a path can say `Outputs['train']`. Unnamed items are left out."""
    named = {}
    for item in items:
        for field in _NAME_FIELDS:
            if isinstance(item, dict) and isinstance(item.get(field), str):
                named[item[field]] = item
                break
    return named
