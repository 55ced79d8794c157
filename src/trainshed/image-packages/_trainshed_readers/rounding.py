"""Rounds numbers to single precision as XGBoost's own parser of text does.

That parser rounds the whole part, the fraction and the power of ten each on its own, so its result can be a
step away from the nearest float32. Trees split at the values that they were trained on. With the nearest
float32, a model would therefore send some rows another way than the model from AWS's image does.
"""

from __future__ import annotations

import numpy

from _trainshed_readers.batch import Array, as_float32

_MAX_EXPONENT = 37  # The parser clamps a larger power of ten, and we do not imitate that.


def _scale(exponent: int) -> Array:
    """Return ten to this power, multiplied up in float32 in the parser's own steps."""
    scale = numpy.float32(1)
    for factor in [1e8] * (exponent // 8) + [10] * (exponent % 8):
        scale *= numpy.float32(factor)
    return scale


# The parser's inexact powers of ten, by exponent.
_SCALES = numpy.array([_scale(exponent) for exponent in range(_MAX_EXPONENT + 1)])
# The float64 powers, by exponent plus _MAX_EXPONENT. Dividing by one recovers the 1.5 of 1.5e-3.
_POWERS_OF_TEN = 10.0 ** numpy.arange(-_MAX_EXPONENT, _MAX_EXPONENT + 1)


def round_like_xgboost(values: Array, text: bytes, delimiter: bytes) -> Array:
    """Return the float64 `values` as float32. They were read from `text`, which has a field for each."""
    rounded = _in_two_parts(values)
    if b"e" not in text and b"E" not in text:
        return rounded
    fields, exponents = _exponents(text, delimiter)
    in_range = numpy.abs(exponents) <= _MAX_EXPONENT
    fields = fields[in_range]
    exponents = exponents[in_range]
    # A number such as 1.5e-3 is rounded again: first the 1.5, and then its product with the power of ten.
    places = numpy.unravel_index(fields, values.shape)
    significands = _in_two_parts(values[places] / _POWERS_OF_TEN[exponents + _MAX_EXPONENT])
    scales = _SCALES[numpy.abs(exponents)]
    with numpy.errstate(over="ignore"):
        rounded[places] = numpy.where(exponents < 0, significands / scales, significands * scales)
    return rounded


def _in_two_parts(values: Array) -> Array:
    """Return the values as float32, by rounding the whole part and the fraction apart and adding them."""
    wholes = numpy.trunc(values)
    rounded = as_float32(wholes)
    fractions = numpy.subtract(
        values, wholes, out=numpy.zeros_like(rounded), where=numpy.isfinite(rounded), casting="same_kind"
    )
    rounded += fractions
    return rounded


def _exponents(text: bytes, delimiter: bytes) -> tuple[Array, Array]:
    """Return the indexes of the fields that have an exponent, and those exponents.

    Fields count from 0 through all rows, so `b"1,2e-3\\n4e5,6\\n"` gives the indexes [1, 2] and the exponents [-3, 5].
    """
    codes = numpy.frombuffer(text, numpy.uint8)
    marks = numpy.flatnonzero((codes == ord("e")) | (codes == ord("E")))
    field_ends = numpy.flatnonzero((codes == ord(delimiter)) | (codes == ord("\n")))
    signs = codes[marks + 1]
    positions = numpy.where((signs == ord("-")) | (signs == ord("+")), marks + 2, marks + 1)
    sizes = numpy.zeros(len(marks), numpy.int64)  # The exponents without their signs.
    # Each pass reads the next digit of all the exponents at once.
    while True:
        digits = codes[positions].astype(numpy.int64) - ord("0")
        is_digit = (digits >= 0) & (digits <= 9)
        if not is_digit.any():
            return numpy.searchsorted(field_ends, marks), numpy.where(signs == ord("-"), -sizes, sizes)
        # A size stops growing just past the limit, so that a long run of digits cannot overflow.
        sizes = numpy.where(is_digit, numpy.minimum(sizes * 10 + digits, _MAX_EXPONENT + 1), sizes)
        positions = numpy.where(is_digit, positions + 1, positions)
