"""Trials as a search sees them: points in the ranges, with their ranks."""

from typing import NamedTuple


class Point(NamedTuple):
    """One choice of hyperparameters."""

    definition: int  # An index into the tuning job's definitions.
    positions: tuple[float, ...]  # In each of its ranges, from 0 to 1.


class Observation(NamedTuple):
    """A point that was tried, and how well it did."""

    point: Point
    rank: float | None  # From 0 for the best to 1 for the worst. None while the trial runs.
