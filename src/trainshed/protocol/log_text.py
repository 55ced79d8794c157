"""Turns a job's raw output into the events of CloudWatch Logs, and parses the filter patterns that search those."""

import re
from collections.abc import Callable

from trainshed.protocol.errors import InvalidRequest

EVENT_OVERHEAD_BYTES = 26  # What CloudWatch counts for each event, beside its message.
MAX_MESSAGE_BYTES = 256 * 1024 - EVENT_OVERHEAD_BYTES

_UNESCAPED = b"\n" + bytes(range(0x20, 0x100))  # The newline, and all bytes from the space up.
# One term of a filter: its sign, and then a phrase in quotes or a bare word.
_TERM = re.compile(
    r"\s*([?-]?)"  # The sign: `-` excludes the term, and `?` makes it one of several choices.
    # A phrase such as `"out of memory"`, in which a backslash escapes the next character.
    r'(?:"((?:[^"\\]|\\.)*)"'
    r'|([^\s"]+))'  # A word.
)


def log_text(raw: bytes) -> str:
    """Return output as text, with U+FFFD in place of broken UTF-8.

    A control character becomes `#` and three octal digits, so a tab is `#011`.
    """
    control_codes = set(raw.translate(None, delete=_UNESCAPED))
    for code in control_codes:
        raw = raw.replace(bytes([code]), b"#%03o" % code)
    return raw.decode(errors="replace")


def log_events(lines: bytes, start: int) -> list[tuple[int, str]]:
    """Return the position and the message of each event in whole lines that begin at the offset `start` of a log.

    An event's position is its line's offset in bytes. An empty line makes no event. A line that is too long for one
    message makes several, at the positions offset, offset + 1 and so on.
    """
    events = []
    offset = start
    for raw, text in zip(lines.split(b"\n"), log_text(lines).split("\n"), strict=True):
        may_be_too_long = len(raw) > MAX_MESSAGE_BYTES // 4  # Escaping makes at most four bytes of one.
        if may_be_too_long:
            events += list(enumerate(_pieces(text), offset))
        elif raw:
            events.append((offset, text))
        offset += len(raw) + 1
    return events


def parse_filter(pattern: str) -> Callable[[str], bool]:
    """Return a test of messages, from a pattern of terms: `a`, `"a b"`, `-a` (without) and `?a ?b` (either)."""
    pattern = pattern.strip()
    terms: dict[str, list[str]] = {"": [], "?": [], "-": []}
    position = 0
    while position < len(pattern):
        match = _TERM.match(pattern, position)
        if match is None:
            raise InvalidRequest("Invalid filter pattern: a quotation mark is not closed.")
        sign, quoted, word = match.groups()
        if word and word[0] in "{[%":
            raise InvalidRequest(
                "trainshed does not serve JSON, space-delimited or regular-expression filter patterns.",
                hint='Use terms, "phrases", ?either and -without. Quote a term that starts with {, [ or %.',
            )
        terms[sign].append(word or re.sub(r"\\(.)", r"\1", quoted))
        position = match.end()
    required = [term for term in terms[""] if term.strip()]
    excluded = terms["-"]
    # CloudWatch ignores the optional terms of a pattern that has other kinds too.
    either = [] if required or excluded else terms["?"]

    def matches(message: str) -> bool:
        if any(term in message for term in excluded):
            return False
        if either:
            return any(term in message for term in either)
        return all(term in message for term in required)

    return matches


def _pieces(text: str) -> list[str]:
    """Split a line into messages of at most MAX_MESSAGE_BYTES."""
    data = text.encode()
    pieces = []
    while data:
        pieces.append(data[:MAX_MESSAGE_BYTES].decode(errors="ignore"))  # Drops only a character cut in two.
        data = data[len(pieces[-1].encode()) :]
    return pieces
