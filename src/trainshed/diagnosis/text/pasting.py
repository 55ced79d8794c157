"""Undoes what pasting and terminals do to a line: escapes, colours and scraps of JSON.

`lines.py` calls `plain_text` as it turns a log's excerpts into lines.

An export is a log that a tool saved in a structured form, such as CloudWatch's JSON or CSV. A whole export
has a parser in `formats`. The patterns here handle the JSON that those parsers cannot: JSON that a message
quotes, and a part of an export that was copied without its start.
"""

import html
import json
import re
import time

# A JSON string with its quotes. The paste may have ended before the closing one.
_STRING = r'"(?:[^"\\]|\\.)*(?:"|$)'
_MESSAGE_KEYS = (
    "@?message|Message|log|msg|text|evalue|Cause|cause|errorMessage|FailureReason|error|StatusMessage"
)
# The AWS CLI's `--query` lets people give a failure reason any key, so the key is known by its value.
_REASON = (
    r"\w+"  # Any key. Its value is only looked at, so that `_JSON_MESSAGE` can capture it next.
    r'(?="\s*:\s*"(?:Algorithm|Client|Capacity|InternalServer)Error: )'
)
# A key (group 1) and its message (group 2), as in `"message": "Epoch 1"`. Logs Insights uses the key "value".
_JSON_MESSAGE = re.compile(rf'"({_MESSAGE_KEYS}|value|{_REASON})"\s*:\s*({_STRING})')
# One string of a JSON list on a line of its own, as in a notebook's file: `"Epoch 1\n",`
_JSON_ITEM = re.compile(
    r'\s*("(?:[^"\\]|\\.)*'
    r"\\[nu]"  # Only an escape such as \n or \u001b tells JSON from text that a program printed in quotes.
    r'(?:[^"\\]|\\.)*"),?\s*'
)
_MAX_JSON_ITEM_LENGTH = 20_000  # The cost of `_JSON_ITEM` can grow with the square of a line's length.
# The character ESC, which opens a terminal's codes. Unlike `model.data.escapes`, this knows its other spellings.
_ESCAPE = (
    r"(?:\x1b"  # The character itself.
    r"|#033"  # CloudWatch's spelling.
    r"|\\u001[bB]|\\x1[bB]|\\033|\\e"  # Written out with a backslash, as by JSON, Python and shells.
    r"|\^\["  # As `cat -v` shows it.
    r"|[\ufffd\u241b\u2190])"  # What viewers draw for it: a replacement mark, an ESC symbol or a left arrow.
)
# A terminal's code. The bounds are generous, and only keep a damaged code from swallowing the line.
_COLOUR = re.compile(
    rf"{_ESCAPE}\[[0-9;?]{{0,30}}[A-Za-z]"  # A colour or a move of the cursor: `#033[1;31m`
    r"|\x1b\][^\x07\x1b]{0,500}(?:\x07|\x1b\\)"  # A window's title or a link, ended by BEL or by ESC and \.
    r"|\[\d\d?(?:;\d{1,3}){0,6}m"  # A colour that has lost its ESC: `[34m`
)
# An event's time, as in `"timestamp": 1700000000000` or `"time": "2024-05-01T12:00:00.123Z"`.
_JSON_TIME = re.compile(
    r'"@?time(?:stamp)?"\s*:\s*"?'
    r"(\d{13}"  # Milliseconds since 1970.
    r"|\d{4}-[\dT:. -]{14,24})"  # Or a date and time, with up to nine digits after the seconds.
    r"[^,}\n]{0,10}"  # The time zone and the closing quote, which are dropped.
)
# The members of an export that hold no message, such as `"ingestionTime": 1700000000000` or `"events": [`.
_JSON_SCAFFOLD = re.compile(
    r'"(?:ingestionTime|eventId|@?logStream(?:Name)?|@ptr|field|stream|events|searchedLogStreams|next\w*Token)"'
    r'\s*:\s*(?:"[^"]*"|\d+|\[)'
)
# A line of which only JSON's brackets and commas are left, such as `},`.
_JSON_PUNCTUATION = re.compile(r"(?m)^[ \t\r{}\[\],]+$")
# Milliseconds since 1970 that open a line or a table's row: `| 1700000000000 | Epoch 1`
_EPOCH_MS = re.compile(r"^(?:\| +)?(1\d{12})(?=\s)")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|nbsp|#39|#x27|#34);")
# A path such as `C:\Users\nina`, whose \n is no line break. The lookbehind rules out a first folder that
# starts with n, because "x:\nnext" is more often a colon and a line break.
_WINDOWS_PATH = re.compile(r"\b[A-Za-z]:\\[A-Za-z]{2}(?<!\\n.)")
# Each round of escaping doubles the backslashes, and adds one before a quote. So in up to three rounds a line
# break gets 1, 2 or 4 of them, as in `\r\n` or `\\n`, and a quote gets 1, 3 or 7.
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


def plain_text(line: str) -> str:
    """Return the text that a line of a file stands for. It may hold several lines.

    The order matters in three places. A leading time is read first, before anything moves the line's start.
    JSON is unquoted before escapes are undone, because a quote that has lost its backslash would end its
    string early. Leftover punctuation goes late, once the other steps have put it on lines of its own.
    """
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
    return line.translate(_CHARACTERS)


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
        # The SDK prints a FailureReason after "Reason: ", and `evidence` recognises one by that word.
        return f"\n{'Reason: ' if match[1] == 'FailureReason' else ''}{text}\n"

    if len(line) < _MAX_JSON_ITEM_LENGTH and (item := _JSON_ITEM.fullmatch(line)):
        return _unquote(item[1])
    # A printed variable such as SM_HPS={"text": "title"} holds the job's settings, and no messages.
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
            # JSON can spell half of a surrogate pair, which UTF-8 cannot hold. Encoding makes it a "?".
            return str(json.loads(candidate, strict=False)).encode("utf-8", "replace").decode()
        except ValueError:
            continue
    return string.strip('"')
