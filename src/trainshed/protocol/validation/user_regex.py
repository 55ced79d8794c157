"""Compiles users' regular expressions, and refuses those that would take too much time or memory.

They are compiled by the `regex` package, because its searches can have a timeout. Its compiler has none, and it
unrolls counted repeats: `(a{1000}){1000}` becomes a million items. So that size is estimated first, from the text.
An item is one thing to match, such as a character, an escape or a set in brackets.
"""

import math
import re

import regex

from trainshed.protocol.errors import InvalidRequest

_MAX_LENGTH = 1000  # In characters.
_MAX_UNROLLED = 50_000  # In items.
# A group counts as this many items, since the time to compile a row of groups grows with the square of its length.
_GROUP_SIZE = 25
# With full case folding, each item counts as this many. The compiler then adds an alternative to a set for each
# character that can match several characters, as ß matches ss.
_FOLDED_SIZE = 100
# One token of a pattern.
_TOKEN = re.compile(
    r"\\."  # An escape.
    # A set in brackets. A ] that comes first is a member of the set, and not its end.
    r"|\[\^?\]?(?:\\.|[^\]\\])*\]"
    r"|\{[\d,]*\}"  # A count in braces.
    r"|.",  # Any other character.
    re.DOTALL,
)
# Syntax with which _TOKEN cannot be trusted to split a pattern. Flags, comments, verbs, POSIX classes and fuzzy
# matching change what the characters around them mean.
_UNUSUAL = re.compile(
    # Any (? but a plain, atomic or named group or a lookaround. So `(?i)` or `(?#note)`.
    r"\(\?(?![:=!>]|<[=!]|P?<\w+>)"
    r"|\(\*"  # A verb, such as `(*SKIP)`.
    r"|\[:"  # A POSIX class, such as `[[:alpha:]]`.
    # An escaped letter or digit, such as `\x41` or `\p{L}`, other than the simple ones listed.
    r"|\\[^\WdDsSwWbBAZnrt]"
    r"|(?<!\\)\{(?![\d,]*\})"  # A brace that starts no count, as in the fuzzy match `a{e<=1}`.
)
_VERBOSE = re.compile(r"\(\?[\w\s]*x")  # The flag `x`, which allows spaces and # comments.
# The flag f or V1, as in `(?fi)`. It turns on full case folding.
_FULL_CASE_FOLDING = re.compile(r"\(\?[a-zL\s]*(?:f|V1)")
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
    if _unrolled_size(text) > _MAX_UNROLLED:
        raise InvalidRequest(f"{what} repeats too much: {text!r}.", hint="Use * in place of large counts.")
    try:
        return regex.compile(text, flags, cache_pattern=False)
    except Exception as error:  # The engine raises ValueError, KeyError and more beside its own error.
        raise InvalidRequest(f"{what} is not a valid regular expression ({error}): {text!r}.") from None


def required_text(pattern: str) -> str:
    """Return text that every match contains, for skipping lines cheaply, or "" where that is in doubt.

    It is the longest literal stretch outside groups. So `epoch [0-9]+ val_loss=(.*)` gives " val_loss=".
    """
    if _UNUSUAL.search(pattern):
        return ""
    runs = [""]  # The stretches of literal text outside groups. The last is still growing.
    depth = 0
    for token in _TOKEN.findall(pattern):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if depth == 0 and token == "|":
            return ""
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


def _unrolled_size(pattern: str) -> float:
    """Return an upper estimate of the compiled size. The compiler copies an item for each repeat."""
    if _UNUSUAL.search(pattern):
        return _unrolled_at_worst(pattern)
    totals = [0]  # The size so far of the whole pattern, and of each group that is open.
    last = 0  # The size of the last item or group, which a repeat copies.
    for token in _TOKEN.findall(pattern):
        if token == "(":
            totals.append(0)
        elif token[0] in "+{":
            # The item is counted already. Add a copy for each repeat that is required: 1 for `+`, and 3 for
            # `{3,9}`. `*` and `?` require none, so they do not come here.
            copies = 1 if token == "+" else int(token.strip("{}").partition(",")[0] or 0)
            totals[-1] += last * copies
            last = 0
        else:
            closes_group = token == ")" and len(totals) > 1
            last = totals.pop() + _GROUP_SIZE if closes_group else 1
            totals[-1] += last
    return sum(totals)


def _unrolled_at_worst(pattern: str) -> float:
    """Return an upper estimate of the compiled size of a pattern that has _UNUSUAL syntax.

    We cannot tell where its groups begin. So every repeated group is taken to contain the whole pattern.
    """
    text = pattern
    if "#" in pattern and _VERBOSE.search(pattern):
        if re.search(r"\{[\d\s,]*#", pattern):
            return math.inf  # A comment inside the braces hides how large the count is.
        # A comment can stand between a group and its count. It ends at a line break, so treat every line break as
        # the end of a group.
        text = pattern.replace("\n", ")")
    # Each repeat gives a pair of texts. `(ab){3}` gives (")", "3"), `a{3}` gives ("", "3") and `a+` gives ("", "").
    repeats = re.findall(r"(\)?)(?:\+|\{(\d+))", re.sub(r"\s", "", text))
    # At worst the repeated groups lie inside one another, so their counts multiply. Those of single items add up.
    # The `+ 1` counts the group itself, besides its copies.
    group_copies = math.prod(int(count or 1) + 1 for after_group, count in repeats if after_group)
    items = len(pattern) + _GROUP_SIZE * pattern.count("(")
    items += sum(int(count or 1) for after_group, count in repeats if not after_group)
    item_size = _FOLDED_SIZE if _FULL_CASE_FOLDING.search(pattern) else 1
    return group_copies * items * item_size
