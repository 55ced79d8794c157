"""A request's ParameterRanges become checked ranges."""

import math
from collections import Counter

from trainshed.model.tuning.ranges import CategoricalRange, NumericRange, Range, Scaling
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.validation.shapes import Document

RANGE_LISTS = ("IntegerParameterRanges", "ContinuousParameterRanges", "CategoricalParameterRanges")
_SCALINGS = {"Linear": Scaling.LINEAR, "Logarithmic": Scaling.LOG, "ReverseLogarithmic": Scaling.REVERSE_LOG}
# The scaling Auto is logarithmic if a range ends at least this many times higher than it starts.
_AUTO_LOG_RATIO = 100
# Sampling widens a range of whole numbers by 0.5 at each end. Up to this limit, a float holds such halves exactly.
_MAX_WHOLE = 2**51
_MAX_REAL = 1e300


def parse_ranges(listed: Document, static: Document) -> tuple[Range, ...]:
    """Return the ranges of `listed`, which is the request's ParameterRanges, or raise InvalidRequest.

    `static` has the hyperparameters that are the same in every trial. No range may name one of those.
    """
    whole, real, categorical = (listed.get(name, ()) for name in RANGE_LISTS)
    ranges: list[Range] = [_numeric(each, whole=True) for each in whole]
    ranges += [_numeric(each, whole=False) for each in real]
    for choice in categorical:
        distinct_values = tuple(dict.fromkeys(choice["Values"]))
        ranges.append(CategoricalRange(name=choice["Name"], values=distinct_values))
    if not ranges:
        raise InvalidRequest("There is no hyperparameter to tune.", "Give at least one range.")
    for name, count in Counter(each.name for each in ranges).items():
        if not name:
            raise InvalidRequest("A range has an empty name.")
        if count > 1:
            raise InvalidRequest(f"The hyperparameter {name!r} has {count} ranges.", "Give it one.")
        if name in static:
            raise InvalidRequest(f"The hyperparameter {name!r} is both static and tuned.", "Leave one out.")
    return tuple(ranges)


def _numeric(listed: Document, *, whole: bool) -> NumericRange:
    name = listed["Name"]
    low = _bound(listed, "MinValue", whole)
    high = _bound(listed, "MaxValue", whole)
    if low > high:
        raise InvalidRequest(f"The range of {name!r} runs from {low:g} down to {high:g}.", "Swap its ends.")
    is_wide = low > 0 and high >= low * _AUTO_LOG_RATIO
    scaling_for_auto = Scaling.LOG if is_wide else Scaling.LINEAR
    scaling = _SCALINGS.get(listed.get("ScalingType", "Auto"), scaling_for_auto)
    if scaling is Scaling.LOG and low <= 0:
        raise InvalidRequest(
            f"The range of {name!r} starts at {low:g}, and logarithmic scaling needs values above 0."
        )
    if scaling is Scaling.REVERSE_LOG and (whole or low < 0 or high >= 1):
        raise InvalidRequest(
            f"The range of {name!r} cannot have reverse logarithmic scaling, which is for continuous"
            " values from 0 up to, and not including, 1."
        )
    return NumericRange(name=name, low=low, high=high, whole=whole, scaling=scaling)


def _bound(listed: Document, field: str, whole: bool) -> float:
    try:
        value = float(listed[field])
    except ValueError:
        value = math.nan
    limit = _MAX_WHOLE if whole else _MAX_REAL
    is_within_limit = abs(value) <= limit  # False for NaN too.
    if not is_within_limit or (whole and not value.is_integer()):
        noun = "whole number" if whole else "number"
        raise InvalidRequest(
            f"The {field} of {listed['Name']!r} is {listed[field]!r}.",
            f"Give a {noun} between -{limit:.0e} and {limit:.0e}.",
        )
    return value
