"""Splits the text of a user's regular expression into tokens, so that it can be examined without being compiled.

From the tokens, `regex_size.py` estimates the compiled size, and `user_regex.py` finds text that every match contains.
Users' patterns are in the syntax of the `regex` package, which has more than that of `re`.
"""

import re

_TOKEN = re.compile(
    r"\\."  # An escape.
    # A set in brackets. A ] that comes first is a member of the set, and not its end.
    r"|\[\^?\]?(?:\\.|[^\]\\])*\]"
    r"|\{[\d,]*\}"  # A count in braces.
    r"|.",  # Any other character.
    re.DOTALL,
)
# Syntax that changes what the characters around it mean, so that _TOKEN might split the pattern wrongly.
_UNUSUAL = re.compile(
    # Any `(?`, as in the flag `(?i)` or the comment `(?#note)`, unless it opens one of these groups:
    r"\(\?(?!"
    r"[:=!>]"  # A plain group `(?:`, a lookahead `(?=` or `(?!`, or an atomic group `(?>`.
    r"|<[=!]"  # A lookbehind: `(?<=` or `(?<!`.
    r"|P?<\w+>"  # A named group: `(?P<loss>` or `(?<loss>`.
    r")"
    r"|\(\*"  # An order to the engine about backtracking, such as `(*SKIP)`.
    r"|\[:"  # A POSIX class, such as `[[:alpha:]]`.
    # An escaped letter or digit, such as `\x41` or `\p{L}`. `[^\W...]` is any word character but the listed ones,
    # so these are allowed: \d \D \s \S \w \W \b \B \A \Z \n \r \t.
    r"|\\[^\WdDsSwWbBAZnrt]"
    r"|(?<!\\)\{(?![\d,]*\})"  # A brace that starts no count, as in the fuzzy match `a{e<=1}`.
)


def split_pattern(pattern: str) -> list[str] | None:
    r"""Return a pattern's tokens, or None if it has syntax that we cannot split reliably.

    `a\.([0-9]{2})` gives `a`, `\.`, `(`, `[0-9]`, `{2}` and `)`.
    """
    if _UNUSUAL.search(pattern):
        return None
    return _TOKEN.findall(pattern)
