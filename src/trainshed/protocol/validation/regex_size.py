"""Estimates from the text of a regular expression how large it is once compiled. `user_regex.py` refuses large ones.

Size is counted in items. An item is one thing to match, such as a character, an escape or a set in brackets. The
compiler of the `regex` package unrolls repeats, which means that it makes a copy for each repeat that is required.
So `(a{1000}){1000}` becomes a million items.
"""

import math
import re

from trainshed.protocol.validation.regex_tokens import split_pattern

# A group counts as this many items, since the time to compile a row of groups grows with the square of its length.
_GROUP_SIZE = 25
# With full case folding, each item counts as this many. The compiler then adds an alternative to a set for each
# character that can match several characters, as ß matches ss.
_FOLDED_SIZE = 100
# A repeat, with the bracket before it and its count: `(ab){3}` gives ")" and "3", and `a+` gives two empty texts.
_REPEAT = re.compile(r"(\)?)(?:\+|\{(\d+))")
_VERBOSE = re.compile(r"\(\?[\w\s]*x")  # The flag `x`, which allows spaces and # comments.
_COMMENT_IN_COUNT = re.compile(r"\{[\d\s,]*#")  # As in `a{10# note`, whose digits may go on in the next line.
# The flag f or V1, as in `(?fi)`. It turns on full case folding.
_FULL_CASE_FOLDING = re.compile(r"\(\?[a-zL\s]*(?:f|V1)")


def unrolled_size(pattern: str) -> float:
    """Return an upper estimate of the compiled size."""
    tokens = split_pattern(pattern)
    if tokens is None:  # It has rare syntax, such as a flag or a comment, which changes how the rest is read.
        return _unrolled_at_worst(pattern)
    return _unrolled_tokens(tokens)


def _unrolled_tokens(tokens: list[str]) -> int:
    """Return the size of a pattern from its tokens, such as `(`, `a`, `[0-9]`, `)` and `{3}`.

    What is repeated counts once for itself, and once more for each required copy. So `a{3}` has the size 4.
    """
    totals = [0]  # The size so far of the whole pattern, and of each group that is open.
    last_size = 0  # Of the last item or group, which is what a repeat copies.
    for token in tokens:
        if token == "(":
            totals.append(0)
        elif token == ")" and len(totals) > 1:
            last_size = totals.pop() + _GROUP_SIZE
            totals[-1] += last_size
        elif token[0] in "+{":  # `*` and `?` require no copy, and count as items.
            totals[-1] += last_size * _required_copies(token)
            last_size = 0  # A `+` straight after a repeat only makes that possessive, and copies nothing.
        else:
            last_size = 1
            totals[-1] += last_size
    return sum(totals)


def _required_copies(repeat: str) -> int:
    """Return how often a repeat must match at least: 1 for `+`, 3 for `{3,9}` and 0 for `{,9}`."""
    if repeat == "+":
        return 1
    least, _, _most = repeat.strip("{}").partition(",")
    return int(least or 0)


def _unrolled_at_worst(pattern: str) -> float:
    """Return an upper estimate of the compiled size of a pattern that cannot be split into tokens.

    We cannot tell where its groups begin. So every repeated group is taken to contain the whole pattern. Only such
    a pattern can contain flags, which is why case folding is counted only here.
    """
    may_have_comments = "#" in pattern and _VERBOSE.search(pattern) is not None
    if may_have_comments and _COMMENT_IN_COUNT.search(pattern):
        return math.inf  # The comment hides how large the count is.
    group_counts, item_counts = _repeat_counts(pattern, may_have_comments=may_have_comments)
    # At worst the repeated groups lie inside one another, so their counts multiply. Those of single items add up.
    group_copies = math.prod(count + 1 for count in group_counts)  # The 1 is the group itself.
    # At worst each character is an item, and each opening bracket starts a group.
    items = len(pattern) + _GROUP_SIZE * pattern.count("(") + sum(item_counts)
    item_size = _FOLDED_SIZE if _FULL_CASE_FOLDING.search(pattern) else 1
    return group_copies * items * item_size


def _repeat_counts(pattern: str, *, may_have_comments: bool) -> tuple[list[int], list[int]]:
    """Return the counts of the repeated groups, and those of the repeated items: [3] and [1, 5] for `(a+){3}b{5}`."""
    if may_have_comments:
        # A comment can stand between a group and its count. It ends at a line break, so treat every line break as
        # the end of a group.
        pattern = pattern.replace("\n", ")")
    without_spaces = re.sub(r"\s", "", pattern)
    group_counts = []
    item_counts = []
    for closing_bracket, count in _REPEAT.findall(without_spaces):
        if closing_bracket:
            group_counts.append(int(count or 1))
        else:
            item_counts.append(int(count or 1))
    return group_counts, item_counts
