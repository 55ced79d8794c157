"""Finds the option that a rejected one was meant to be."""

from collections.abc import Iterable


def other_spelling(option: str, known: Iterable[str]) -> str | None:
    """Return the first known option that differs only in case, dashes and underscores."""
    return next((other for other in known if _loosely(other) == _loosely(option)), None)


def _loosely(option: str) -> str:
    return option.replace("_", "").replace("-", "").lower()
