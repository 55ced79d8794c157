"""The values that a tuned hyperparameter can take.

The search for good values works with positions from 0 to 1, whatever the range. A range turns a position into
a value with `value_at`, and a value into a position with `position_of`.
"""

import enum
import math

from trainshed.model.plans.hyperparameters import unquote_hyperparameter
from trainshed.model.record import Record


class Scaling(enum.Enum):
    """How the values of a numeric range are spread over 0 to 1."""

    LINEAR = "linear"
    LOG = "log"
    REVERSE_LOG = "reverse_log"  # Fine steps near 1, as for a momentum.

    def apply(self, value: float) -> float:
        """Return the value on the scale that a search covers evenly."""
        if self is Scaling.LOG:
            return math.log(value)
        if self is Scaling.REVERSE_LOG:
            return -math.log1p(-value)
        return float(value)

    def undo(self, scaled: float) -> float:
        """Return the value for which `apply` gives this."""
        if self is Scaling.LOG:
            return math.exp(scaled)
        if self is Scaling.REVERSE_LOG:
            return -math.expm1(-scaled)
        return float(scaled)


class NumericRange(Record, frozen=True, kw_only=True, tag="numeric"):
    """The real or whole numbers from `low` to `high`, both included."""

    name: str
    low: float
    high: float
    whole: bool = False
    scaling: Scaling = Scaling.LINEAR

    def value_at(self, position: float) -> str:
        """Return the hyperparameter's value at a position from 0 to 1."""
        start, end = self._ends()
        value = self.scaling.undo(start * (1 - position) + end * position)
        value = min(max(value, self.low), self.high)
        return str(round(value)) if self.whole else repr(float(value))

    def position_of(self, text: str) -> float | None:
        """Return where a value lies from 0 to 1, or None for one that the range does not hold."""
        try:
            value = float(unquote_hyperparameter(text))
        except ValueError:
            return None
        if not self.low <= value <= self.high or (self.whole and not value.is_integer()):
            return None
        start, end = self._ends()
        # A range of a single value has no width, and the value is put in the middle.
        position = (self.scaling.apply(value) - start) / (end - start) if end > start else 0.5
        return min(max(position, 0.0), 1.0)

    def _ends(self) -> tuple[float, float]:
        """Return the points of the scale at which the positions 0 and 1 lie."""
        # Without a margin, rounding would choose `low` and `high` half as often as the numbers between.
        margin = 0.5 if self.whole else 0
        return self.scaling.apply(self.low - margin), self.scaling.apply(self.high + margin)


class CategoricalRange(Record, frozen=True, kw_only=True, tag="categorical"):
    """A list of values in no order."""

    name: str
    values: tuple[str, ...]

    def value_at(self, position: float) -> str:
        """Return the value at a position from 0 to 1. Each has an equal share, and 1 itself gives the last."""
        return self.values[min(int(position * len(self.values)), len(self.values) - 1)]

    def position_of(self, text: str) -> float | None:
        """Return the middle of the value's share of 0 to 1, or None for a value that is not listed."""
        if text in self.values:
            return (self.values.index(text) + 0.5) / len(self.values)
        # Failing an exact match, ignore the quotes that the SDK puts around a hyperparameter's value.
        for index, value in enumerate(self.values):
            if unquote_hyperparameter(value) == unquote_hyperparameter(text):
                return (index + 0.5) / len(self.values)
        return None


Range = NumericRange | CategoricalRange
