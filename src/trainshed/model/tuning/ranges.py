"""The values that a tuned hyperparameter can take. A search sees every numeric range as 0 to 1."""

import enum
import math
from collections.abc import Callable

from trainshed.model.record import Record


class Scaling(enum.Enum):
    LINEAR = "linear"
    LOG = "log"
    REVERSE_LOG = "reverse_log"  # Fine steps near 1, as for a momentum.


class NumericRange(Record, frozen=True, kw_only=True, tag="numeric"):
    name: str
    low: float
    high: float
    whole: bool = False
    scaling: Scaling = Scaling.LINEAR

    def value_at(self, position: float) -> str:
        start, end = self._ends()
        value = _SCALES[self.scaling][1](start * (1 - position) + end * position)
        value = min(max(value, self.low), self.high)
        return str(round(value)) if self.whole else repr(float(value))

    def position_of(self, text: str) -> float | None:
        """None for a value that the range does not hold."""
        try:
            value = float(unquoted(text))
        except ValueError:
            return None
        if not self.low <= value <= self.high or (self.whole and not value.is_integer()):
            return None
        start, end = self._ends()
        position = (_SCALES[self.scaling][0](value) - start) / (end - start) if end > start else 0.5
        return min(max(position, 0.0), 1.0)

    def _ends(self) -> tuple[float, float]:
        # Rounding would otherwise give the two ends half of their share.
        margin, scale = 0.5 * self.whole, _SCALES[self.scaling][0]
        return scale(self.low - margin), scale(self.high + margin)


class CategoricalRange(Record, frozen=True, kw_only=True, tag="categorical"):
    name: str
    values: tuple[str, ...]

    def value_at(self, position: float) -> str:
        return self.values[min(int(position * len(self.values)), len(self.values) - 1)]

    def position_of(self, text: str) -> float | None:
        same = [n for n, value in enumerate(self.values) if value == text]
        alike = [n for n, value in enumerate(self.values) if unquoted(value) == unquoted(text)]
        return ((same or alike)[0] + 0.5) / len(self.values) if alike else None


Range = NumericRange | CategoricalRange


def unquoted(text: str) -> str:
    """The SDK's framework estimators send values as JSON strings."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


# Each scale, and its inverse.
_SCALES: dict[Scaling, tuple[Callable[[float], float], Callable[[float], float]]] = {
    Scaling.LINEAR: (float, float),
    Scaling.LOG: (math.log, math.exp),
    Scaling.REVERSE_LOG: (lambda value: -math.log1p(-value), lambda scaled: -math.expm1(-scaled)),
}
