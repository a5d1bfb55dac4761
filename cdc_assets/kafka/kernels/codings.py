"""Encoding and decoding a column of values. Each kernel fills `ends` and `out`, Arrow's buffers."""

from cdc_assets.jit import Bytes, Int32s, Int64s, copy, inline, kernel, load8, shift_right, store8
from cdc_assets.kafka.kernels.tokens import BACKSLASH, COLON, COMMA, QUOTE

_UPPER, _LOWER, _DIGIT, _PLUS, _SLASH, _PADDING, _SPACE = b"Aa0+/= "


@inline
def _base64_digit(number: int) -> int:
    if number < 26:
        return _UPPER + number
    if number < 52:
        return _LOWER + number - 26
    if number < 62:
        return _DIGIT + number - 52
    return _PLUS if number == 62 else _SLASH


@inline
def _base64_number(digit: int) -> int:
    if _UPPER <= digit < _UPPER + 26:
        return digit - _UPPER
    if _LOWER <= digit < _LOWER + 26:
        return digit - _LOWER + 26
    if _DIGIT <= digit < _DIGIT + 10:
        return digit - _DIGIT + 52
    if digit == _PLUS:
        return 62
    return 63 if digit == _SLASH else -1


@inline
def put_base64(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    while at < end:
        count, bits = min(3, end - at), 0
        for index in range(count):
            bits |= load8(data, at + index) << 16 - 8 * index
        for index in range(4):
            digit = _base64_digit(bits >> 18 - 6 * index & 63)
            store8(out, to + index, digit if index <= count else _PADDING)
        at, to = at + count, to + 4
    return to


@kernel
def encode_base64(data: Bytes, bounds: Int32s, ends: Int32s, out: Bytes) -> int:
    to = 0
    for row in range(1, len(bounds)):
        to = put_base64(out, to, data, int(bounds[row - 1]), int(bounds[row]))
        ends[row] = to
    return to


@kernel
def decode_base64(data: Bytes, bounds: Int32s, ends: Int32s, out: Bytes) -> int:
    """Decode padded base64, or return -1 if any value is something else."""
    to = 0
    for row in range(1, len(bounds)):
        start, end = int(bounds[row - 1]), int(bounds[row])
        if (end - start) & 3:
            return -1
        for _ in range(2):
            if end > start and load8(data, end - 1) == _PADDING:
                end -= 1
        bits, count = 0, 0
        for at in range(start, end):
            number = _base64_number(load8(data, at))
            if number < 0:
                return -1
            bits, count = (bits & 255) << 6 | number, count + 6
            if count >= 8:
                count -= 8
                store8(out, to, bits >> count)
                to += 1
        ends[row] = to
    return to


@kernel
def shorten_integers(data: Bytes, width: int, ends: Int32s, out: Bytes) -> int:
    """Write little-endian signed integers of `width` bytes big-endian, in as few as hold each."""
    to = 0
    for row in range(1, len(ends)):
        start, top = (row - 1) * width, row * width - 1
        while top > start and load8(data, top) == 255 * (load8(data, top - 1) >> 7):
            top -= 1
        for at in range(top, start - 1, -1):
            store8(out, to, load8(data, at))
            to += 1
        ends[row] = to
    return to


@kernel
def widen_integers(data: Bytes, bounds: Int32s, width: int, out: Bytes) -> int:
    """Undo `shorten_integers`. No value may be longer than `width`."""
    for row in range(len(bounds) - 1):
        start, end = int(bounds[row]), int(bounds[row + 1])
        sign = 255 * (load8(data, start) >> 7) if end > start else 0
        for index in range(width):
            at = end - 1 - index
            store8(out, row * width + index, load8(data, at) if at >= start else sign)
    return 0


@kernel
def space_json(data: Bytes, bounds: Int32s, ends: Int32s, out: Bytes) -> int:
    """Copy JSON with a space after each comma and colon, and none elsewhere."""
    to = 0
    for row in range(1, len(bounds)):
        at, end, quoted = int(bounds[row - 1]), int(bounds[row]), False
        while at < end:
            byte = load8(data, at)
            size = 2 if byte == BACKSLASH and at + 1 < end else 1
            quoted ^= byte == QUOTE
            if quoted or byte > _SPACE:
                copy(out, to, data, at, size)
                to += size
            if not quoted and byte in (COMMA, COLON):
                store8(out, to, _SPACE)
                to += 1
            at += size
        ends[row] = to
    return to


@kernel
def encode_varints(numbers: Int64s, ends: Int32s, out: Bytes) -> int:
    """Write Avro's integers: the sign in the lowest bit, and then seven bits to a byte."""
    to = 0
    for row in range(len(numbers)):
        rest = numbers[row] << 1 ^ numbers[row] >> 63
        while shift_right(rest, 7):
            store8(out, to, rest | 128)
            rest, to = shift_right(rest, 7), to + 1
        store8(out, to, rest)
        to += 1
        ends[row + 1] = to
    return to
