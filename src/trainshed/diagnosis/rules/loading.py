"""Reads and checks rules. The packaged ones and a user's own have the same TOML form.

A rule has patterns for one sort of failure in a log, and the words to say about it:

    [[rule]]
    name = "bad-shard"
    match = 'shard (?P<shard>[0-9]+) is corrupt'
    summary = "Shard {shard} is corrupt."

The packaged rules ship with trainshed, in `data/`. When rules fit several lines of a log,
`evidence/ranking.py` blames one line, which means that it chooses that line as what ended the job.
"""

import functools
import math
import re
from pathlib import Path
from typing import Literal

import msgspec

from trainshed.model.diagnosis import Platform
from trainshed.model.errors import TrainshedError

# A rule's role tells the ranking what a line that fits the rule means:
#   cause      It explains a failure.
#   general    The same, but the rule is used only if no closer one fits.
#   symptom    It is an effect, such as "Killed", and is blamed only when no cause is found.
#   bystander  It says only that the trouble was elsewhere, as when a process has lost its peer.
#   stop       Something outside ended the job, so later errors are its effects.
#   wrapper    It passes another error on.
#   ending     It shows that the job failed, but not why.
#   noise      It is never blamed.
Role = Literal["cause", "general", "symptom", "bystander", "stop", "wrapper", "ending", "noise"]
# One text, or a list of sentences. An inner list holds alternatives. `answer/wording.py` fills them in.
Sentences = str | tuple[str | tuple[str, ...], ...]

# The first rule that fits wins, so the order matters.
_PACKAGED_FILES = (
    "noise",
    "schedulers",
    "resources",
    "distributed",
    "services",
    "platform",
    "releases",
    "environment",
    "inputs",
    "processes",
    "models",
    "libraries",
    "general",
    "python",
)
_MAX_RULES = 500
_MAX_PATTERN_LENGTH = 1000
_MAX_REPEATS = 100_000
_HINT = "Each [[rule]] needs a name, a match and a summary; see docs/reference/diagnosis.md."


class BadRules(TrainshedError):
    """A rules file cannot be used."""


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Patterns for one sort of failure, and what to say of it.

    `summary`, `fix` and `missing` may use a pattern's named groups, as in `{module}`.
    """

    name: str
    match: str | tuple[str, ...]
    kind: str = "model_code"  # The class of the cause, such as "gpu_oom". The default is a bug in the script.
    summary: str = ""
    fix: Sentences = ""
    # A sentence on what the log cannot show. A rule that has one only guesses, so its cause is never sure.
    missing: str = ""
    # More patterns, which are searched for in the whole message only for their named groups.
    details: tuple[str, ...] = ()
    # Whether a process ends when it prints this.
    is_fatal: bool = False
    retry_helps: bool = False
    role: Role = "cause"
    # Whether the words count only in an exception, and not in any line of output.
    exception_only: bool = False
    # A pattern for the exception's last frame, written as "path:function".
    last_frame: str = ""
    # Kinds of failure that explain this one. If the log also shows one of them, that one is blamed.
    yields_to: tuple[str, ...] = ()

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.match,) if isinstance(self.match, str) else self.match


def parse_rules(toml_text: str) -> list[Rule]:
    """Return the rules in a user's file. Raise BadRules, naming the rule and the fault."""
    try:
        document = msgspec.toml.decode(toml_text.removeprefix("\ufeff"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRules(
            f"The rules are not valid TOML: {error}.", "Put patterns in single quotes, to keep backslashes."
        ) from None
    tables = document.pop("rule", [])
    if document or not isinstance(tables, list):
        raise BadRules(f"Expected only [[rule]] tables, and found {next(iter(document), '[rule]')!r}.", _HINT)
    if len(tables) > _MAX_RULES:
        raise BadRules(f"There are {len(tables)} rules, and the limit is {_MAX_RULES}.", "Remove some.")
    return [_checked(table, position) for position, table in enumerate(tables, 1)]


@functools.cache
def packaged_rules() -> tuple[Rule, ...]:
    """Return the rules that ship with trainshed, in the order in which they are tried."""
    rules: list[Rule] = []
    for name in _PACKAGED_FILES:
        rules += _rules_of(name)
    # The rules for noise and causes move to the front, and otherwise the order stays. So a line that shows both a
    # symptom and its cause is taken for the cause.
    return tuple(sorted(rules, key=lambda rule: rule.role not in ("noise", "cause")))


@functools.cache
def serving_rules() -> tuple[Rule, ...]:
    """Return the rules that come before the others for the log of a model's server."""
    return tuple(_rules_of("serving"))


@functools.cache
def phrases() -> dict[str, dict[Platform, str | tuple[str, ...]]]:
    """Return the phrases that fixes share, by name and then by platform. A list holds alternatives."""
    return msgspec.toml.decode(_read("phrases"), type=dict[str, dict[Platform, str | tuple[str, ...]]])


def _rules_of(name: str) -> list[Rule]:
    return msgspec.toml.decode(_read(name), type=dict[str, list[Rule]])["rule"]


def _read(name: str) -> bytes:
    return (Path(__file__).parent / "data" / f"{name}.toml").read_bytes()


def _checked(table: object, position: int) -> Rule:
    """Return one [[rule]] table as a rule, or raise BadRules. `position` counts the tables from 1."""
    import regex  # Slow to import, and only users' rules need it.

    name = table.get("name") if isinstance(table, dict) else None
    label = f"Rule {position}" + (f" ({name!r})" if name else "")
    try:
        rule = msgspec.convert(table, Rule)
    except msgspec.ValidationError as error:
        raise BadRules(f"{label}: {error}.", _HINT) from None
    if not rule.patterns:
        raise BadRules(f"{label} has no pattern in `match`.", _HINT)
    if rule.yields_to:
        raise BadRules(f"{label} has `yields_to`, but your own rules never yield.", "Remove it.")
    if rule.details:
        raise BadRules(
            f"{label} has `details`, which only built-in rules take.", "Put the groups in `match`."
        )
    if not rule.summary and rule.role in ("cause", "general", "symptom", "bystander", "stop"):
        raise BadRules(f"{label} has no summary.", _HINT)
    patterns = list(rule.patterns)
    if rule.last_frame:
        patterns.append(rule.last_frame)
    for pattern in patterns:
        if len(pattern) > _MAX_PATTERN_LENGTH or _repeats(pattern) > _MAX_REPEATS:
            raise BadRules(
                f"{label} has a pattern that is too large.",
                f"Keep it under {_MAX_PATTERN_LENGTH} characters, and use + in place of counts such as {{500}}.",
            )
        try:
            matches_anything = regex.search(pattern, "", timeout=1)
        except (regex.error, RecursionError, TimeoutError) as error:
            raise BadRules(
                f"{label}: {pattern!r} is not a regular expression: {error}.",
                "Put a backslash before a literal bracket, dot or star.",
            ) from None
        if matches_anything:
            raise BadRules(f"{label}: {pattern!r} matches every line.", "Give it some text to look for.")
    return rule


def _repeats(pattern: str) -> int:
    """Return the product of a pattern's counts, such as the 500 in `a{500}`.

    Compiling may copy a part of the pattern that many times, and no time limit covers compiling.
    """
    return math.prod(max(int(count), 1) for count in re.findall(r"\{\s*(\d+)", pattern))
