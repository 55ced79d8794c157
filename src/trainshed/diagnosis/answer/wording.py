"""Turns a rule's summary and fix into sentences about one job. `explanation.py` and `judging.py` use it.

A template may hold two things in braces:

- `{name}` is a field: a named group of the rule's patterns, or one of those in `fields.py`.
- `{name}` or `{name:argument}` may also be a phrase from `rules/data/phrases.toml`, which has one wording for each
  platform (where the job ran, such as SageMaker or Slurm). The phrase sees its argument as the field
  `{argument}`. So in `{install:{package}}`, the phrase `install` is given the value of the field `package`.

A fix that is a list keeps only the sentences whose fields the log supplies. An inner list holds
alternatives, and the first that can be filled is used.
"""

import re
from collections.abc import Callable

from trainshed.diagnosis.rules.loading import Sentences, phrases
from trainshed.model.diagnosis import Platform

_FIELD = re.compile(r"\{(?P<name>\w+)(?::(?P<argument>(?:[^{}]|\{\w+\})+))?\}")
_MAX_FIELD_LENGTH = 200


class _UnknownField(Exception):
    """The log does not supply a field that a sentence needs."""


class Wording:
    """Fills templates for one job."""

    def __init__(self, platform: Platform, field: Callable[[str], str | None]) -> None:
        """`field` returns the value of the named field, or None if the log does not supply it."""
        self._platform = platform
        self._field = field

    def fill(self, template: Sentences) -> str:
        """Return the sentences that can be filled. A lone string keeps its unknown fields as they are."""
        if isinstance(template, str):
            return _FIELD.sub(lambda match: self._first(match[0], argument="") or match[0], template)
        filled = (self._first(choice, argument="") for choice in template)
        return " ".join(sentence for sentence in filled if sentence)

    def _first(self, alternatives: str | list[str] | tuple[str, ...], argument: str) -> str | None:
        """Return the first of the alternatives whose fields are all known, filled in.

        `argument` is the value of `{argument}` when the alternatives are a phrase's. Otherwise it is empty.
        """
        for text in [alternatives] if isinstance(alternatives, str) else alternatives:
            try:
                return self._strictly(text, argument)
            except _UnknownField:
                continue
        return None

    def _strictly(self, text: str, argument: str) -> str:
        """Return the text filled in, or raise _UnknownField."""
        return _FIELD.sub(lambda match: self._value(match, argument), text)

    def _value(self, match: re.Match[str], argument: str) -> str:
        """Return what stands for one pair of braces: the argument, a field, or else a phrase."""
        name = match["name"]
        if name == "argument" and argument:
            return argument
        if value := self._field(name):
            return value[:_MAX_FIELD_LENGTH]
        # A phrase's own argument may hold fields too, so it is filled first.
        phrase = self._first(
            self._wordings_of(name), argument=self._strictly(match["argument"] or "", argument)
        )
        if phrase is None:
            raise _UnknownField(name)
        return phrase

    def _wordings_of(self, phrase: str) -> str | tuple[str, ...]:
        """Return a phrase's alternatives for the job's platform. There are none if no phrase has that name."""
        by_platform = phrases().get(phrase, {})
        # trainshed runs SageMaker programs, so SageMaker's wording is the next best for it.
        order = (
            [self._platform, "sagemaker", "plain"]
            if self._platform == "trainshed"
            else [self._platform, "plain"]
        )
        return next((by_platform[platform] for platform in order if platform in by_platform), ())
