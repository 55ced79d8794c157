"""Undoes what pasting and terminals do to a line: escapes, colours and scraps of JSON.

An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV. A whole export
has a parser in `formats`. The patterns here handle the JSON that those parsers cannot: JSON that a message
quotes, and a part of an export that was copied without its start.
"""

import html
import json
import re
import time

_STRING = r'"(?:[^"\\]|\\.)*(?:"|$)'
_MESSAGE_KEYS = (
    "@?message|Message|log|msg|text|evalue|Cause|cause|errorMessage|FailureReason|error|StatusMessage"
)
# The AWS CLI's `--query` lets people give a failure reason any key, so the key is known by its value.
_REASON = r'\w+(?="\s*:\s*"(?:Algorithm|Client|Capacity|InternalServer)Error: )'
_JSON_MESSAGE = re.compile(rf'"({_MESSAGE_KEYS}|value|{_REASON})"\s*:\s*({_STRING})')
_JSON_ITEM = re.compile(r'\s*("(?:[^"\\]|\\.)*\\[nu](?:[^"\\]|\\.)*"),?\s*')
_MAX_JSON_ITEM_LENGTH = 20_000
# Unlike `model.escapes`, these also know the spellings that an escape gets in exports and pastes.
_ESCAPE = r"(?:\x1b|#033|\\u001[bB]|\\x1[bB]|\\033|\\e|\^\[|[\ufffd\u241b\u2190])"
_COLOUR = re.compile(
    rf"{_ESCAPE}\[[0-9;?]{{0,30}}[A-Za-z]|\x1b\][^\x07\x1b]{{0,500}}(?:\x07|\x1b\\)|\[\d\d?(?:;\d{{1,3}}){{0,6}}m"
)
_JSON_TIME = re.compile(r'"@?time(?:stamp)?"\s*:\s*"?(\d{13}|\d{4}-[\dT:. -]{14,24})[^,}\n]{0,10}')
# The members of an export that hold no message.
_JSON_SCAFFOLD = re.compile(
    r'"(?:ingestionTime|eventId|@?logStream(?:Name)?|@ptr|field|stream|events|searchedLogStreams|next\w*Token)"'
    r'\s*:\s*(?:"[^"]*"|\d+|\[)'
)
_JSON_PUNCTUATION = re.compile(r"(?m)^[ \t\r{}\[\],]+$")
_EPOCH_MS = re.compile(r"^(?:\| +)?(1\d{12})(?=\s)")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|#39|#x27|#34);")
_WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\[A-Za-z]{2}(?<!\\n.)")
_ESCAPED_BREAK = re.compile(r"(?:\\{1,4}r)?\\{1,4}n")
_ESCAPED_QUOTE = re.compile(r"\\{1,7}([\"'])")
# CloudWatch writes a control character as "#" and its octal code.
_REPLACEMENTS = (
    ("#015", "\n"),
    ("#012", "\n"),
    ("#011", " "),
    ("#010", ""),
    ("<br>", "\n"),
    ("<br/>", "\n"),
)
# Other line breaks and spaces, curly quotes, and characters that cannot be seen.
_CHARACTERS = str.maketrans(
    {"\r": "\n", "\u2028": "\n", "\x85": "\n", "\t": " ", "\xa0": " ", "\u202f": " "}
    | {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"}
    | dict.fromkeys("\x00\x08\ufeff\u200b", "")
)
_ODD_CHARACTER = re.compile("[" + "".join(map(chr, _CHARACTERS)) + "]")


def plain_text(line: str) -> str:
    """Return the text that a line of a file stands for. It may hold several lines."""
    line = _EPOCH_MS.sub(lambda match: _stamp(match[1]), line)
    if '"' in line:
        line = _from_json(line, depth=3)
    if "[" in line or "\x1b" in line:
        line = _COLOUR.sub("", line)
    if "\\n" in line and not _WINDOWS_PATH.search(line) and not _quotes_a_break(line):
        line = _ESCAPED_QUOTE.sub(r"\1", _ESCAPED_BREAK.sub("\n", line))
    if "&" in line:
        line = _ENTITY.sub(lambda entity: html.unescape(entity[0]), line)
    for escaped, plain in _REPLACEMENTS:
        line = line.replace(escaped, plain)
    line = _JSON_PUNCTUATION.sub("", line)
    return line.translate(_CHARACTERS) if _ODD_CHARACTER.search(line) else line


def _quotes_a_break(line: str) -> bool:
    """Return whether a backslash and n belong to a value that a message shows, as in a repr."""
    return line.count("\\n") == 1 and "\\n'" in line


def _from_json(line: str, *, depth: int) -> str:
    """Return the line with the messages in its JSON unquoted, following `depth` levels of JSON in JSON."""

    # A pattern, not a parser: pasted JSON is seldom whole.
    def unpack(match: re.Match[str]) -> str:
        text = _unquote(match[2])
        if depth and '"' in text:
            text = _from_json(text, depth=depth - 1)
        return f"\n{'Reason: ' if match[1] == 'FailureReason' else ''}{text}\n"

    if len(line) < _MAX_JSON_ITEM_LENGTH and (item := _JSON_ITEM.fullmatch(line)):
        return _unquote(item[1])
    if line.startswith("SM_"):
        return line
    line = _JSON_TIME.sub(lambda match: f"\n{_stamp(match[1])}\n", _JSON_SCAFFOLD.sub("", line))
    return _JSON_MESSAGE.sub(unpack, line)


def _stamp(when: str) -> str:
    """Return a time as "YYYY-MM-DD HH:MM:SS.fff", from that form or from milliseconds since 1970."""
    if not when.isdigit():
        return when[:23].rstrip(" .-")
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(int(when) // 1000))}.{when[-3:]}"


def _unquote(string: str) -> str:
    """Return the text of a JSON string, which may have lost its closing quote."""
    for candidate in (string, string + '"'):
        try:
            return str(json.loads(candidate, strict=False)).encode("utf-8", "replace").decode()
        except ValueError:
            continue
    return string.strip('"')
