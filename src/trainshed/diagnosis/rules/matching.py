"""Tries rules on text, cheaply for the packaged ones and under a time limit for a user's.

A rule has regular expressions for one sort of failure (see `loading.py`), and it fits a text if one of them
matches. The packaged rules ship with trainshed. Each of their patterns is run only if the text holds its
literal: a piece of plain text that every match must have, such as "No module named " for `No module named
(.+)`.
"""

import functools
import re
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainshed.diagnosis.rules.loading import Rule, packaged_rules, serving_rules

_USER_RULE_BUDGET_S = 2.0
_SAMPLE_LENGTH = 40  # How many characters `find_user_matches` returns, from the start of a match.
_WORD = re.compile(r"\w+")
# One piece of a regex: an escape, a class in brackets, a count in braces, or any other character.
_TOKEN = re.compile(r"\\.|\[\^?(?:\\.|[^\]])+\]|\{[\d,]+\}|.")


class Hit(NamedTuple):
    """A rule that fits a text, with where it matched and its pattern's named groups."""

    rule: Rule
    start: int
    groups: dict[str, str]
    is_users_rule: bool = False


class _Pattern(NamedTuple):
    """One of a packaged rule's patterns."""

    rule: Rule
    source: str  # The regular expression.
    # Text that every match holds. Most patterns are never compiled, because theirs is absent.
    literal: str


class Matcher:
    """Holds the rules for one reading of one log."""

    def __init__(self, user_rules: Sequence[Rule], *, is_server: bool = False) -> None:
        """`is_server` says that the log is a model server's, and adds the packaged rules for serving."""
        self._user_rules = [_TimedRule(rule) for rule in user_rules]
        self._patterns = _packaged_patterns(is_server)
        self._exception_patterns = self._patterns
        self._line_patterns = [pattern for pattern in self._patterns if not pattern.rule.exception_only]

    @property
    def skipped(self) -> list[str]:
        """The names of the user's rules that ran out of time."""
        return [timed.rule.name for timed in self._user_rules if timed.left_s <= 0]

    def narrow_to(self, text: str) -> None:
        """Forget the patterns that cannot match any line or exception of this text."""
        # An exception's lines are joined with spaces and colons, so only single words are sure to be in the text.
        self._exception_patterns = [
            pattern
            for pattern in self._patterns
            if all(word in text for word in _WORD.findall(pattern.literal))
        ]
        self._line_patterns = [pattern for pattern in self._line_patterns if pattern.literal in text]

    def in_line(self, text: str) -> list[Hit]:
        """Return every rule that fits a line of output, the best first."""
        return list(self._hits(text, self._line_patterns, places=None))

    def in_exception(self, text: str, places: Sequence[str] = ()) -> Hit | None:
        """Return the best rule for an exception's text and the places where it was raised.

        Each place is written as "path:function".
        """
        return next(self._hits(text, self._exception_patterns, places=places), None)

    def for_signal(self, name: str, number: int) -> Hit | None:
        """Return the best rule for a signal that the log need not mention, by wording it as subprocess would."""
        return next(self._hits(f"died with <Signals.{name}: {number}>", self._patterns, places=()), None)

    def find_user_matches(self, block: bytes) -> list[bytes]:
        """Return the first text that each of the user's patterns matches in a raw block of a large log.

        Only parts of a large log are kept, and `take_excerpts` keeps those around these texts too.
        """
        text = block.decode("utf-8", "replace") if self._user_rules else ""
        found = (timed.search(pattern, text) for timed in self._user_rules for pattern in timed.rule.patterns)
        return [text[start : start + _SAMPLE_LENGTH].encode() for start, _ in filter(None, found)]

    def _hits(
        self, text: str, patterns: Sequence[_Pattern], *, places: Sequence[str] | None
    ) -> Iterator[Hit]:
        """Yield the rules that fit, the user's first. `places` is None for a line that is no exception.

        A rule that has a `last_frame` pattern fits only if that pattern also matches one of the places.
        """
        for timed in self._user_rules:
            rule = timed.rule
            if places is None and rule.exception_only:
                continue
            if rule.last_frame and not any(timed.search(rule.last_frame, place) for place in places or ()):
                continue
            for source in rule.patterns:
                if found := timed.search(source, text):
                    yield Hit(rule, *found, is_users_rule=True)
        for rule, source, literal in patterns:
            if literal in text and (match := _compiled(source).search(text)):
                if rule.last_frame and not any(map(_compiled(rule.last_frame).search, places or ())):
                    continue
                yield Hit(rule, match.start(), match.groupdict(""))


class _TimedRule:
    """A user's rule, with the CPU time that it has left for this log."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.left_s = _USER_RULE_BUDGET_S

    def search(self, pattern: str, text: str) -> tuple[int, dict[str, str]] | None:
        """Return the match's start and named groups, or None if there is no match or no time left."""
        import regex  # Slow to import, and only users' rules need it.

        if self.left_s <= 0:
            return None
        started = time.thread_time()
        try:
            match = regex.search(pattern, text, regex.MULTILINE, timeout=self.left_s)
        except TimeoutError:
            self.left_s = 0
            return None
        self.left_s -= time.thread_time() - started
        return (match.start(), match.groupdict("")) if match else None


def required_literal(pattern: str) -> str:
    """Return the longest text that every match of a pattern holds, or "" if that is not plain to see.

    For `errors? in (a|b) module`, the runs of plain text are "error", " in " and " module", and the last is longest.
    """
    runs = [""]  # Stretches of literal characters outside any group.
    depth = 0
    for token in _TOKEN.findall(pattern):
        if token in "()":
            depth += 1 if token == "(" else -1
            runs.append("")
        elif depth:
            continue
        elif token == "|":
            return ""
        elif token in "?*" or (token[0] == "{" and len(token) > 1):
            runs[-1] = runs[-1][:-1]  # The character before it is optional.
            runs.append("")
        elif token in ".^$+" or token[0] == "[" or (token[0] == "\\" and token[1].isalnum()):
            runs.append("")  # A wildcard, an anchor, a repeat or a class is no fixed text.
        else:
            runs[-1] += token[-1]  # A plain character, or an escaped one without its backslash.
    return "" if "(?i)" in pattern else max(runs, key=len)


@functools.cache
def _packaged_patterns(is_server: bool) -> list[_Pattern]:
    rules = serving_rules() + packaged_rules() if is_server else packaged_rules()
    return [_Pattern(rule, source, required_literal(source)) for rule in rules for source in rule.patterns]


@functools.cache
def _compiled(source: str) -> re.Pattern[str]:
    return re.compile(source)
