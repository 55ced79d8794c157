"""Finds the metrics that a job's MetricDefinitions ask for in its output."""

import asyncio
import math
import re
from collections.abc import Sequence
from contextlib import suppress

from trainshed.model.jobs.job import MetricPoint
from trainshed.model.jobs.spec import MetricRule
from trainshed.protocol.log_text import log_text
from trainshed.protocol.validation.user_regex import required_text
from trainshed.service.metrics.automatic import AutomaticMetrics
from trainshed.service.metrics.patterns import Pattern
from trainshed.service.process.tasks import TimeSlice
from trainshed.store.metrics import OURS, fits_cloudwatch

# The processor time that a rule may take for one piece of output, and for each line on top of that.
_RULE_BUDGET_S = 0.5
_LINE_BUDGET_S = 20e-6
_FLOOD_BYTES = 16 << 10  # In a larger piece of output, automatic metrics are looked for in a thread.
_NOT_FINITE = re.compile(r"[-+]?\b(?:nan|inf|infinity)\b", re.IGNORECASE)
# The ways in which a regex may expect a number to be written.
_NUMBER_FORMS = ("0.0", "0", "0.0e-00")


class MetricExtractor:
    """Turns one host's output into points, by the job's rules or, if it has none, automatically.

    As on AWS, rules see the text that CloudWatch holds, in which a tab reads `#011`.
    """

    def __init__(self, rules: Sequence[MetricRule]) -> None:
        self._notices: dict[tuple[str, str], str] = {}  # By the metric and the problem.
        self._taken = 0  # How many of them `take_notices` has returned.
        self._automatic = None if rules else AutomaticMetrics()
        self._rules: list[_Rule] = []
        for rule in map(_Rule, rules):
            if rule.name.startswith(OURS):
                self._notice(rule.name, "is not recorded", f": names that start with {OURS} are reserved")
            elif rule.pattern.compiled.groups:  # A regex without a group can capture no value.
                self._rules.append(rule)

    async def extract(self, at: float, lines: bytes) -> list[MetricPoint]:
        """Return, for each rule and line, the first group of the first match, if it is a number.

        A rule whose regex takes too long is dropped. It gives one last NaN, so that its last value so far is not taken
        for the job's result.
        """
        if self._automatic:
            # Our own patterns are quick, but a flood has many lines.
            if len(lines) > _FLOOD_BYTES:
                found = await asyncio.to_thread(self._automatic.extract, at, lines)
            else:
                found = self._automatic.extract(at, lines)
            self._notices |= {("", notice): notice for notice in self._automatic.notices}
            return found
        text = log_text(lines)
        rules = [rule for rule in self._rules if rule.required in text]
        split = text.split("\n") if rules else []
        points: list[MetricPoint] = []
        time_slice = TimeSlice()  # Lets other tasks of the event loop run every few milliseconds.
        for rule in rules:
            try:
                points += await self._points(rule, at, split, time_slice)
            except TimeoutError:
                self._rules.remove(rule)
                points.append(MetricPoint(rule.name, at, math.nan))
                self._notice(
                    rule.name,
                    "is no longer recorded: its regex took too long on the job's output",
                    ". Its curve is closed with a NaN. Avoid nested repeats such as (a+)+, and a leading .*",
                )
        return points

    def take_notices(self) -> list[str]:
        """Return what the user should be told, each thing once."""
        fresh = list(self._notices.values())[self._taken :]
        self._taken = len(self._notices)
        return fresh

    async def _points(
        self, rule: "_Rule", at: float, lines: list[str], time_slice: TimeSlice
    ) -> list[MetricPoint]:
        """Return one rule's points. Raises TimeoutError when one line, or all together, take too long."""
        candidates = [line for line in lines if line and rule.required in line]
        limit_s = rule.pattern.spent_s + _RULE_BUDGET_S + _LINE_BUDGET_S * len(candidates)
        points = []
        for line in candidates:
            value = await self._value(rule, line)
            if value is not None:
                if not fits_cloudwatch(value):
                    self._notice(
                        rule.name,
                        "has values that CloudWatch cannot hold",
                        f", such as {value}. If the last one is such, the metric has no final value",
                    )
                points.append(MetricPoint(rule.name, at, value))
            if rule.pattern.spent_s > limit_s:
                raise TimeoutError
            await time_slice.yield_if_over()
        return points

    async def _value(self, rule: "_Rule", line: str) -> float | None:
        """Return the number that the rule finds in a line, or None."""
        match = await rule.pattern.search(line)
        capture = match[1] if match else None
        if capture is not None:
            with suppress(ValueError):
                return float(capture)
        value = await rule.find_not_finite(line)
        if value is None and capture:
            self._notice(rule.name, "skips text that is not a number", f", such as {capture[:40]!r}")
        elif value is None and capture == "":
            hint = ". A lazy group such as (.*?) needs something after it"
            self._notice(rule.name, "skips lines where its regex matches and its group is empty", hint)
        return value

    def _notice(self, name: str, problem: str, detail: str) -> None:
        self._notices.setdefault((name, problem), f"Metric {name!r} {problem}{detail}.")


class _Rule:
    """One of the MetricDefinitions, with its regex compiled."""

    def __init__(self, rule: MetricRule) -> None:
        self.name = rule.name
        self.pattern = Pattern(rule.regex)
        self.required = required_text(rule.regex)  # A line without this text cannot match.

    async def find_not_finite(self, line: str) -> float | None:
        """Return the NaN or infinity that stands where the rule looks for its number, if one does.

        The usual `loss=([0-9.]+)` does not match `loss=nan`, so the line is tried with a number there.
        """
        lowered = line.lower()
        if ("nan" not in lowered and "inf" not in lowered) or not _NOT_FINITE.search(line):
            return None
        for number in _NUMBER_FORMS:
            match = await self.pattern.search(_NOT_FINITE.sub(number, line))
            if match is None or match[1] is None:
                continue
            # Find the word whose replacement the group has captured, since a line may have several.
            shift = 0  # How far the replacements so far have moved the rest of the line.
            for word in _NOT_FINITE.finditer(line):
                if match.start(1) <= word.start() + shift < match.end(1):
                    return float(word[0])
                shift += len(number) - len(word[0])
        return None
