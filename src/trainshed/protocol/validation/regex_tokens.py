"""Splits the text of a regular expression into tokens, for `user_regex.py` and `regex_size.py`."""

import re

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
    # An escaped letter or digit, such as `\x41` or `\p{L}`, other than these: \d \D \s \S \w \W \b \B \A \Z \n \r \t.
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
