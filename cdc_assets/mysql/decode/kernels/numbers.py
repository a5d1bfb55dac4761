"""Reading and formatting decimals. A `put_*` routine returns the place after what it wrote."""

import numpy as np

from cdc_assets.jit import (
    Bytes,
    below,
    copy,
    high_product,
    inline,
    load8,
    quotient,
    routine,
    store8,
    store64,
)
from cdc_assets.mysql.decode.kernels.cells import DAMAGED, big

POWERS = np.array([10**exponent for exponent in range(19)], np.int64)
ZERO, MINUS, POINT = b"0-."
# A packed DECIMAL is big-endian groups of nine digits, counted from the point.
_GROUP = 9


@inline
def put(out: Bytes, to: int, byte: int) -> int:
    store8(out, to, byte)
    return to + 1


@inline
def put_digits(out: Bytes, to: int, value: int, digits: int) -> int:
    for index in range(digits):
        rest = quotient(value, 10)
        store8(out, to + digits - 1 - index, ZERO + value - rest * 10)
        value = rest
    return to + digits


@inline
def count_digits(value: int) -> int:
    digits = 1
    while not below(value, 10):
        value, digits = quotient(value, 10), digits + 1
    return digits


@routine
def put_unsigned(out: Bytes, to: int, value: int) -> int:
    return put_digits(out, to, value, count_digits(value))


@inline
def _group_size(digits: int) -> int:
    return 4 if digits == _GROUP else (digits + 1) >> 1


@inline
def packed_decimal_size(precision: int, scale: int) -> int:
    whole = precision - scale
    groups = whole // _GROUP + scale // _GROUP
    return 4 * groups + _group_size(whole % _GROUP) + _group_size(scale % _GROUP)


@inline
def _next_group(buffer: Bytes, start: int, at: int, left: int, scale: int) -> tuple[int, int, int]:
    """Read the next group of a decimal with `left` digits to go: its value, digits and size."""
    digits = min(left, _GROUP)
    if left > scale:
        digits = left - scale - quotient(left - scale - 1, _GROUP) * _GROUP
    size = _group_size(digits)
    value = big(buffer, at, size)
    if load8(buffer, start) < 0x80:
        value ^= (1 << 8 * size) - 1
    if at == start:
        value ^= 0x80 << 8 * (size - 1)
    return value, digits, size


@inline
def _append(high: int, low: int, factor: int, value: int) -> tuple[int, int]:
    total = low * factor + value
    return high * factor + high_product(low, factor) + below(total, value), total


@inline
def _store128(out: Bytes, to: int, high: int, low: int, negative: bool) -> None:
    store64(out, to, -low if negative else low)
    store64(out, to + 8, ~high + (low == 0) if negative else high)


@inline
def store_packed_decimal(
    out: Bytes, to: int, buffer: Bytes, start: int, precision: int, scale: int
) -> bool:
    high = low = 0
    at, left = start, precision
    while left:
        value, digits, size = _next_group(buffer, start, at, left, scale)
        if value >= POWERS[digits]:
            return False
        high, low = _append(high, low, POWERS[digits], value)
        at, left = at + size, left - digits
    _store128(out, to, high, low, load8(buffer, start) < 0x80)
    return True


@inline
def store_decimal_text(
    out: Bytes, to: int, buffer: Bytes, start: int, size: int, precision: int, scale: int
) -> bool:
    point = start + size - scale - 1 if scale else -1
    if size <= scale or (scale and load8(buffer, point) != POINT):
        return False
    negative = load8(buffer, start) == MINUS
    digits = size - negative - (scale > 0)
    if digits > precision and digits > precision + (load8(buffer, start + negative) == ZERO):
        return False
    high = low = 0
    for at in range(start + negative, start + size):
        if at != point:
            digit = load8(buffer, at) - ZERO
            if not below(digit, 10):
                return False
            high, low = _append(high, low, 10, digit) if size > 18 else (0, low * 10 + digit)
    _store128(out, to, high, low, negative)
    return True


@inline
def put_decimal_text(out: Bytes, to: int, buffer: Bytes, at: int, size: int) -> int:
    """Copy a decimal's text without the leading zeros of ZEROFILL."""
    while size > 1 and load8(buffer, at) == ZERO and load8(buffer, at + 1) != POINT:
        at, size = at + 1, size - 1
    seen = 0
    for index in range(size):
        seen |= load8(buffer, at + index)
    copy(out, to, buffer, at, size)
    return to + size if seen < 0x40 else DAMAGED


@routine
def put_packed_decimal(
    out: Bytes, to: int, buffer: Bytes, start: int, precision: int, scale: int
) -> int:
    """Write a packed decimal as text, in up to `precision` + 3 bytes."""
    if load8(buffer, start) < 0x80:
        to = put(out, to, MINUS)
    first, at, left = to, start, precision
    while left:
        value, digits, size = _next_group(buffer, start, at, left, scale)
        if value >= POWERS[digits]:
            return DAMAGED
        if left == scale:
            to = put(out, put(out, to, ZERO) if to == first else to, POINT)
        if to > first:
            to = put_digits(out, to, value, digits)
        elif value:
            to = put_unsigned(out, to, value)
        at, left = at + size, left - digits
    return put(out, to, ZERO) if to == first else to
