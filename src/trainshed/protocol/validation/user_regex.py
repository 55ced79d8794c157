"""Compiles users' regular expressions, and refuses those that would take too much time or memory.

They are compiled by the `regex` package, because its searches can have a timeout. Its compiler has none, so
`regex_size.py` first estimates from a pattern's text how large it would become. `required_text` makes searching
cheaper, by telling which lines cannot match.
"""

import re

import regex

from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.regex_size import unrolled_size
from trainshed.protocol.validation.regex_tokens import split_pattern

_MAX_LENGTH = 1000  # In characters.
_MAX_UNROLLED = 50_000  # In items, such as characters to match.
# A group that calls itself. Neither Python's `re` nor Java has that, and it can take a gigabyte within a match's time.
_RECURSION = re.compile(
    r"\(\?\s*"
    r"(?:R"  # The whole pattern: `(?R)`.
    r"|[+-]?\s*\d"  # A group by its number: `(?1)` or `(?-1)`.
    r"|&|P\s*[>&])"  # A group by its name: `(?&name)` or `(?P>name)`.
)


def compile_user_regex(text: str, what: str, flags: int = 0) -> "regex.Pattern[str]":
    """Compile a pattern, or raise InvalidRequest with `what` as its name.

    Search with a `timeout`, since a match can still take for ever.
    """
    if len(text) > _MAX_LENGTH:
        raise InvalidRequest(f"{what} is longer than {_MAX_LENGTH} characters.", hint="Shorten it.")
    # An escaped bracket, as in `\(?1`, opens no group and must not be taken for a recursion.
    without_escapes = re.sub(r"\\.", "", text, flags=re.DOTALL)
    if _RECURSION.search(without_escapes):
        raise InvalidRequest(f"{what} calls a group or itself: {text!r}.", hint="Write the group out.")
    if unrolled_size(text) > _MAX_UNROLLED:
        raise InvalidRequest(f"{what} repeats too much: {text!r}.", hint="Use * in place of large counts.")
    try:
        return regex.compile(text, flags, cache_pattern=False)
    except Exception as error:  # The engine raises ValueError, KeyError and more beside its own error.
        raise InvalidRequest(f"{what} is not a valid regular expression ({error}): {text!r}.") from None


def required_text(pattern: str) -> str:
    """Return text that every match contains, for skipping lines cheaply, or "" where that is in doubt.

    It is the longest literal stretch outside groups. So `epoch [0-9]+ val_loss=(.*)` gives " val_loss=".
    """
    tokens = split_pattern(pattern)
    if tokens is None:
        return ""
    runs = [""]  # The stretches of literal text outside groups. The last is still growing.
    depth = 0
    for token in tokens:
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth == 0 and token == "|":
            return ""  # A match needs only one of the alternatives.
        if token[0] in "*+?{":
            runs[-1] = runs[-1][:-1]  # The character before it may be absent or repeated.
            runs.append("")
        elif depth == 0 and _is_literal(token):
            runs[-1] += token[-1]  # Without its backslash, if it has one.
        else:
            runs.append("")
    return max(runs, key=len)


def _is_literal(token: str) -> bool:
    r"""Return whether a token that is no repeat matches just one fixed character, as `a` and `\.` do, but not `\d`."""
    if token[0] == "\\":
        return not token[-1].isalnum()
    return token[0] not in ".^$[)"
