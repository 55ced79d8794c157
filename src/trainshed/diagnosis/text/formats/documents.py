"""Reads logs that were saved as YAML, as a printed Python value, or as a web page such as an exported notebook.

Each `is_` function tells from a file's opening text whether the file has one format. The `read_` function
of that format takes the file's text in blocks, and yields events, which are tuples of (line number, time, log
stream, message). An "answer" is a response of CloudWatch's API, and a record is one entry of its list of events.
"""

import ast
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any

from trainshed.diagnosis.text.formats.events import (
    MAX_RECORD_CHARACTERS,
    BrokenExport,
    Event,
    event_of,
    plain_event,
    plain_events,
    too_long,
)
from trainshed.diagnosis.text.formats.json_files import LIST_NAMES
from trainshed.model.errors import TrainshedError

# Python's parser takes only a whole text. One answer of CloudWatch has about 1 MB of messages.
_MAX_PYTHON_CHARACTERS = 4 << 20
# All that may stand before the first record, and that record's first key: `events: - message: Epoch 1`
_YAML = re.compile(
    r"(?:---\s+)?"  # The start of a document.
    r"(?:queryLanguage: \w+\s+)?"  # Logs Insights may name its language first.
    r"(?:(?:- )?(?:events|results):\s+)?"  # The list's key. `--output yaml-stream` puts a dash before it.
    r"(?:- )?"  # A row of Logs Insights is itself a list, so it has a second dash.
    r"- (?:(?:eventId|ingestionTime|logStreamName|message|timestamp): "
    r"|field: ['\"]@)"  # A cell of such a row: `- - field: '@timestamp'`
)
_PYTHON = re.compile(
    # A whole answer: `{'events': [`
    r"\{'(?:events|results|queryLanguage|ResponseMetadata|nextForwardToken|nextBackwardToken)': "
    # Only its list of records or rows: `[{'timestamp': 1` or `[[{'field': '@message'`
    r"|\[+\{'(?:timestamp|message|ingestionTime|logStreamName|eventId|field)': "
)
_HTML = re.compile(r"<(?:!doctype html|html|pre|div|body|meta)[\s>]", re.IGNORECASE)
_LINE_ENDING_TAGS = frozenset(("br", "div", "p", "pre", "tr", "li", "h1", "h2", "h3"))
_HIDDEN_TAGS = frozenset(("script", "style", "title"))
# The classes of a notebook's source code and prompts, in JupyterLab's and the classic template.
_HIDDEN_CLASSES = frozenset(("jp-InputArea", "jp-OutputPrompt", "input", "prompt", "text_cell"))


def is_yaml(opening: str) -> bool:
    """Return whether the file is what the AWS CLI prints of CloudWatch with `--output yaml`."""
    return bool(_YAML.match(opening.lstrip()))


def is_python(opening: str) -> bool:
    """Return whether the file is boto3's answer from CloudWatch, as print() or pprint() shows it."""
    return bool(_PYTHON.match(opening.lstrip())) and ("'message': " in opening or "'@message'" in opening)


def is_html(opening: str) -> bool:
    return bool(_HTML.match(opening.lstrip()))


def read_yaml(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield each record as soon as the parser has passed its end, so that the document is never held whole."""
    import yaml  # It is slow to import, and few logs need it.

    parser = yaml.parse(_Readable(blocks), Loader=yaml.CBaseLoader)
    # The mappings and sequences that are open, outermost first: the line of each, and its items so far.
    # A mapping's items are its keys and values in turn. Only scalars and cells are kept as items.
    containers: list[tuple[int, list[Any]]] = []
    line = 1
    try:
        for step in parser:
            line = step.start_mark.line + 1
            if isinstance(step, yaml.CollectionStartEvent):
                if containers:
                    _, outer_items = containers[-1]
                    outer_items[:] = _without_key(outer_items)
                containers.append((line, []))
            elif isinstance(step, yaml.ScalarEvent) and containers:
                containers[-1][1].append(step.value)
            elif isinstance(step, yaml.CollectionEndEvent):
                start, items = containers.pop()
                is_mapping = isinstance(step, yaml.MappingEndEvent)
                record = dict(zip(map(str, items[::2]), items[1::2], strict=False)) if is_mapping else items
                if is_mapping and "field" in record and containers:
                    containers[-1][1].append(record)  # A cell of a row of Logs Insights.
                elif event := event_of(record, start):
                    yield event
    except yaml.YAMLError:
        raise BrokenExport(f"The file's YAML is cut off or damaged after line {line}.") from None


def read_python(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield the events of one or more printed answers. Nothing in the text is run."""
    text = ""
    for block in blocks:
        text += block
        if len(text) > _MAX_PYTHON_CHARACTERS:
            raise TrainshedError(
                f"The file is a printed Python value of over {_MAX_PYTHON_CHARACTERS >> 20} MiB.",
                "Save it with json.dump(), which may have any size.",
            )
    try:
        printed = [each.value for each in ast.parse(text).body if isinstance(each, ast.Expr)]
        nodes = [node for value in printed for node in _record_nodes(value)]
        events = [event_of(ast.literal_eval(node), node.lineno) for node in nodes]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        yield from plain_events([text])  # The text may still show the cause, if read as an ordinary log.
        line = getattr(error, "lineno", None) or 1
        raise BrokenExport(f"The file's Python value is cut off or damaged at line {line}.") from None
    yield from (event for event in events if event)


def read_html(blocks: Iterator[str]) -> Iterator[Event]:
    """Yield each line that the page shows, apart from a notebook's source code."""
    page = _Page()
    try:
        for block in blocks:
            page.feed(block)
            if len(page.rawdata) > MAX_RECORD_CHARACTERS:
                raise too_long(page.getpos()[0])
            yield from page.take_lines()
        page.close()
    except AssertionError:  # How HTMLParser refuses a declaration that it does not know.
        yield from page.take_lines()
        raise BrokenExport(f"The file's HTML is damaged at line {page.getpos()[0]}.") from None
    page.end_line()
    yield from page.take_lines()


class _Readable:
    """Blocks of text as the file that the YAML parser asks for."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = (block for block in blocks if block)

    def read(self, _size: int) -> str:
        return next(self._blocks, "")


class _Page(HTMLParser):
    """Collects a page's visible text as lines."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Event] = []
        self._text = ""  # Of the line that is open.
        self._hidden_tag = ""  # The tag of the hidden element that we are in, if any.
        self._hidden_depth = 0  # How many elements with that tag are open.

    def take_lines(self) -> list[Event]:
        lines = self._lines
        self._lines = []
        return lines

    def end_line(self, lines_below: int = 0) -> None:
        """End the open line, which lies so many lines of the file below the parser's position."""
        self._lines.append(plain_event(self.getpos()[0] + lines_below, self._text))
        self._text = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        classes = (dict(attrs).get("class") or "").split()
        if self._hidden_depth:
            if tag == self._hidden_tag:
                self._hidden_depth += 1
        elif tag in _HIDDEN_TAGS or (tag == "div" and _HIDDEN_CLASSES.intersection(classes)):
            self._hidden_tag = tag
            self._hidden_depth = 1
        elif tag in _LINE_ENDING_TAGS:
            self.end_line()
        elif tag == "td":
            self._text += " "
        elif tag == "module":
            self._text += "<module>"  # A traceback that nobody escaped.

    def handle_endtag(self, tag: str) -> None:
        if self._hidden_depth and tag == self._hidden_tag:
            self._hidden_depth -= 1
        elif tag in _LINE_ENDING_TAGS:
            self.end_line()

    def handle_data(self, data: str) -> None:
        if self._hidden_depth:
            return
        *whole_lines, rest = data.split("\n")
        for index, line in enumerate(whole_lines):
            self._text += line
            self.end_line(index)
        self._text += rest
        if len(self._text) > MAX_RECORD_CHARACTERS:
            self.end_line()


def _without_key(items: list[Any]) -> list[Any]:
    """Return a container's items without a last key, whose value is the container that opens now."""
    return items[:-1] if len(items) % 2 and isinstance(items[-1], str) else items


def _record_nodes(value: ast.expr) -> list[ast.expr]:
    """Return the items of a printed list, or of the list of records in a printed answer."""
    if isinstance(value, ast.Dict):
        for key, member in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant) and key.value in LIST_NAMES:
                return _record_nodes(member)
    return value.elts if isinstance(value, ast.List) else []
