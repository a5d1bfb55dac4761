"""A double in the fewest digits that read back as it, by Giulietti's Schubfach method."""

import numpy as np

from cdc_assets.jit import (
    Bytes,
    below,
    high_product,
    inline,
    quotient,
    routine,
)
from cdc_assets.mysql.decode.kernels.numbers import (
    MINUS,
    POINT,
    POWERS,
    ZERO,
    count_digits,
    put,
    put_digits,
    put_unsigned,
)

_LEAST_POWER = -292
_E = ord("e")
# MySQL writes an exponent once the point is further than this from the digits.
_PLAIN_DIGITS = 15


def _power_of_ten(exponent: int) -> tuple[int, int]:
    """Compute the first 128 bits of a power of ten, rounded up."""
    numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    shift = 127 - (exponent * 1741647 >> 19)
    high, low = divmod(-((-numerator << max(shift, 0)) // (denominator << max(-shift, 0))), 1 << 64)
    return high, low


_TENS = np.array([_power_of_ten(n) for n in range(_LEAST_POWER, 325)], np.uint64).view(np.int64)


@inline
def _scale(power: int, value: int) -> int:
    """Multiply, and return the product's top word, made odd if it is inexact."""
    high, low = _TENS[power - _LEAST_POWER, 0], _TENS[power - _LEAST_POWER, 1]
    carried = high_product(low, value)
    middle = high * value + carried
    return (high_product(high, value) + below(middle, carried)) | below(1, middle)


@routine
def _shortest(fraction: int, biased: int) -> tuple[int, int]:
    """Find the digits and the decimal exponent of a positive double."""
    significand, exponent = (fraction | 1 << 52, biased - 1075) if biased else (fraction, -1074)
    narrow_below = fraction == 0 and biased > 1
    power = (exponent * 1262611 - (524031 if narrow_below else 0)) >> 22
    shift = exponent + (-power * 1741647 >> 19) + 1
    odd = significand & 1
    lower = _scale(-power, (4 * significand - 2 + narrow_below) << shift) + odd
    exact = _scale(-power, 4 * significand << shift)
    upper = _scale(-power, (4 * significand + 2) << shift) - odd
    digits = exact >> 2
    if digits >= 10:
        fewer = quotient(digits, 10)
        up = 40 * fewer + 40 <= upper
        if (lower <= 40 * fewer) != up:
            return fewer + up, power + 1
    up = 4 * digits + 4 <= upper
    if (lower <= 4 * digits) == up:
        middle = 4 * digits + 2
        up = exact > middle or (exact == middle and digits & 1 == 1)
    return digits + up, power


@routine
def put_double(out: Bytes, to: int, bits: int, marks_whole: bool) -> int:
    """Write a double as JSON, in up to 36 bytes. `marks_whole` adds ".0" to a whole number."""
    if bits < 0:
        to = put(out, to, MINUS)
    digits = exponent = 0
    if bits << 1:
        digits, exponent = _shortest(bits & ((1 << 52) - 1), bits >> 52 & 0x7FF)
        while quotient(digits, 10) * 10 == digits:
            digits, exponent = quotient(digits, 10), exponent + 1
    count = count_digits(digits)
    point = count + exponent
    if point <= -_PLAIN_DIGITS or (point > _PLAIN_DIGITS and exponent >= 0):
        to = put_digits(out, to, quotient(digits, POWERS[count - 1]), 1)
        if count > 1:
            to = put_digits(out, put(out, to, POINT), digits, count - 1)
        to = put(out, to, _E)
        return put_unsigned(out, put(out, to, MINUS) if point < 1 else to, abs(point - 1))
    if exponent >= 0:
        to = put_digits(out, to, digits * POWERS[exponent], point)
        return put(out, put(out, to, POINT), ZERO) if marks_whole else to
    to = put_unsigned(out, to, quotient(digits, POWERS[-exponent]) if point > 0 else 0)
    return put_digits(out, put(out, to, POINT), digits, -exponent)
