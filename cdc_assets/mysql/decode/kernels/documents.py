"""MySQL's binary JSON, as the text that a SELECT gives."""

import numpy as np

from cdc_assets.jit import (
    Bytes,
    Int32s,
    Int64s,
    copy,
    inline,
    kernel,
    load8,
    load64,
    routine,
    store64,
)
from cdc_assets.mysql.decode.kernels.addresses import put_hex
from cdc_assets.mysql.decode.kernels.cells import DAMAGED, big, little, signed, span
from cdc_assets.mysql.decode.kernels.doubles import put_double
from cdc_assets.mysql.decode.kernels.moments import put_moment, put_time, unpack_clock, unpack_date
from cdc_assets.mysql.decode.kernels.numbers import (
    MINUS,
    packed_decimal_size,
    put,
    put_packed_decimal,
    put_unsigned,
)

# The server allows 100 levels. Each takes a row of the stack.
STACK_SHAPE = (128, 5)
_KIND, _START, _END, _COUNT, _NEXT = range(5)
# No byte of a document gives more text than this, and no single step writes more than SLACK.
GROWTH, SLACK = 6, 128
# What older servers write otherwise: 1.0 as 1, U+001F and base64's line breaks without an escape,
# and a binary string in base64.
BARE_WHOLE, BARE_SEPARATOR, BARE_NEWLINE, OPAQUE_STRINGS = 1, 2, 4, 8

_SMALL_OBJECT, _LARGE_OBJECT, _SMALL_ARRAY, _LARGE_ARRAY, _LITERAL = range(5)
_INT16, _UINT16, _INT32, _UINT32, _INT64, _UINT64, _DOUBLE, _STRING = range(5, 13)
_OPAQUE = 15
_SCALAR_SIZES = np.array([0, 0, 0, 0, 1, 2, 2, 4, 4, 8, 8, 8])
_TIMESTAMP, _DATE, _TIME, _DATETIME, _DECIMAL, _VAR_STRING = 7, 10, 11, 12, 246, 253

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _U, _N, _EQUALS, _NEWLINE = b'"\\,: un=\n'
_OPEN_OBJECT, _OPEN_ARRAY, _CLOSE_OBJECT, _CLOSE_ARRAY = b"{[}]"
_LITERALS = np.frombuffer(b"null true false", np.uint8)
_ESCAPES = np.frombuffer(b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu", np.uint8)
_BASE64_PREFIX = np.frombuffer(b'"base64:type', np.uint8)
_BASE64 = np.frombuffer(
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8
)
_ONES = 0x0101010101010101


@kernel
def to_json_text(
    buffer: Bytes,
    cells: Int64s,
    column: int,
    quirks: int,
    stack: Int64s,
    offsets: Int32s,
    out: Bytes,
) -> int:
    """Convert a column of binary JSON to text. Return the size written, or DAMAGED."""
    to = offsets[0] = 0
    for row in range(len(cells)):
        at, size = span(cells[row, column])
        if at >= 0:
            if to + SLACK > len(out):
                return DAMAGED
            if size == 0:
                # What a NOT NULL column holds when it was given no value.
                to = _put_literal(out, to, 0)
            else:
                to = _put_document(out, to, buffer, at, at + size, quirks, stack)
            if to < 0:
                return DAMAGED
        offsets[row + 1] = to
    return to


@inline
def _put_document(
    out: Bytes, to: int, buffer: Bytes, at: int, end: int, quirks: int, stack: Int64s
) -> int:
    kind, at, depth = load8(buffer, at), at + 1, -1
    while True:
        # Each turn writes something, so offsets that run in a circle end here too.
        if to < 0 or to + SLACK > len(out):
            return DAMAGED
        if kind > _LARGE_ARRAY:
            to = _put_scalar(out, to, buffer, kind, at, end, quirks)
        else:
            word = 4 if kind & 1 else 2
            depth += 1
            if at + 2 * word > end or depth == len(stack):
                return DAMAGED
            count, size = little(buffer, at, word), little(buffer, at + word, word)
            entry = 2 * word + 3 if kind <= _LARGE_OBJECT else word + 1
            if at + size > end or 2 * word + count * entry > size:
                return DAMAGED
            stack[depth, _KIND], stack[depth, _START], stack[depth, _END] = kind, at, at + size
            stack[depth, _COUNT], stack[depth, _NEXT] = count, 0
            to = put(out, to, _OPEN_OBJECT if kind <= _LARGE_OBJECT else _OPEN_ARRAY)
        if to < 0 or to + depth + 8 > len(out):
            return DAMAGED
        while depth >= 0 and stack[depth, _NEXT] == stack[depth, _COUNT]:
            is_object = stack[depth, _KIND] <= _LARGE_OBJECT
            to, depth = put(out, to, _CLOSE_OBJECT if is_object else _CLOSE_ARRAY), depth - 1
        if depth < 0:
            return to

        start, end, index = stack[depth, _START], stack[depth, _END], stack[depth, _NEXT]
        stack[depth, _NEXT] += 1
        word = 4 if stack[depth, _KIND] & 1 else 2
        entries = start + 2 * word
        if index:
            to = put(out, put(out, to, _COMMA), _SPACE)
        if stack[depth, _KIND] <= _LARGE_OBJECT:
            entry = entries + index * (word + 2)
            key = start + little(buffer, entry, word)
            to = _put_string(out, to, buffer, key, little(buffer, entry + word, 2), end, quirks)
            if to < 0:
                return DAMAGED
            to = put(out, put(out, to, _COLON), _SPACE)
            entries += stack[depth, _COUNT] * (word + 2)
        entry = entries + index * (word + 1)
        kind, at = load8(buffer, entry), entry + 1
        if not (_LITERAL <= kind <= _UINT32 and _SCALAR_SIZES[kind] <= word):
            at = start + little(buffer, at, word)


@inline
def _put_scalar(
    out: Bytes, to: int, buffer: Bytes, kind: int, at: int, end: int, quirks: int
) -> int:
    if kind == _STRING:
        size, at = _read_size(buffer, at, end)
        return _put_string(out, to, buffer, at, size, end, quirks)
    if kind == _OPAQUE:
        size, start = _read_size(buffer, at + 1, end)
        if size < 0 or start + size > end:
            return DAMAGED
        if load8(buffer, at) == _VAR_STRING and not quirks & OPAQUE_STRINGS:
            return _put_string(out, to, buffer, start, size, end, quirks)
        return _put_opaque(out, to, buffer, load8(buffer, at), start, size, quirks)
    if kind > _DOUBLE or at + _SCALAR_SIZES[kind] > end:
        return DAMAGED
    value = little(buffer, at, _SCALAR_SIZES[kind])
    if kind == _LITERAL:
        return _put_literal(out, to, value) if value <= 2 else DAMAGED
    if kind == _DOUBLE:
        if value >> 52 & 0x7FF == 0x7FF:
            return DAMAGED
        return put_double(out, to, value, quirks & BARE_WHOLE == 0)
    if kind & 1 and signed(value, _SCALAR_SIZES[kind]) < 0:
        to, value = put(out, to, MINUS), -signed(value, _SCALAR_SIZES[kind])
    return put_unsigned(out, to, value)


@inline
def _put_literal(out: Bytes, to: int, number: int) -> int:
    copy(out, to, _LITERALS, 5 * number, 5)
    return to + 4 + (number == 2)


@inline
def _read_size(buffer: Bytes, at: int, end: int) -> tuple[int, int]:
    size = 0
    for index in range(min(5, end - at)):
        byte = load8(buffer, at + index)
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return size, at + index + 1
    return DAMAGED, at


@inline
def _needs_escape(word: int) -> int:
    """Tell whether one of eight bytes is a control character, a quote or a backslash."""
    quotes, backslashes = word ^ _ONES * _QUOTE, word ^ _ONES * _BACKSLASH
    found = (word - _ONES * 0x20) | (quotes - _ONES) | (backslashes - _ONES)
    return found & ~word & _ONES << 7


@routine
def _put_string(
    out: Bytes, to: int, buffer: Bytes, at: int, size: int, limit: int, quirks: int
) -> int:
    """Write a JSON string, and leave room for two bytes more."""
    end = at + size
    if size < 0 or end > limit or to + size + 16 > len(out):
        return DAMAGED
    to = put(out, to, _QUOTE)
    while at < end:
        if at + 8 <= len(buffer):
            word, step = load64(buffer, at), min(8, end - at)
            if _needs_escape(word) << 64 - 8 * step == 0:
                store64(out, to, word)
                at, to = at + step, to + step
                continue
        byte, at = load8(buffer, at), at + 1
        if byte >= (0x1F if quirks & BARE_SEPARATOR else 0x20) and byte not in (_QUOTE, _BACKSLASH):
            to = put(out, to, byte)
            continue
        if to + end - at + 22 > len(out):
            return DAMAGED
        letter = byte if byte >= 0x20 else load8(_ESCAPES, byte)
        to = put(out, put(out, to, _BACKSLASH), letter)
        if letter == _U:
            to = put_hex(out, to, byte, 4)
    return put(out, to, _QUOTE)


@routine
def _put_opaque(
    out: Bytes, to: int, buffer: Bytes, field_type: int, at: int, size: int, quirks: int
) -> int:
    """Write a value of one of SQL's own types as JSON."""
    if field_type == _DECIMAL:
        precision, scale = (load8(buffer, at), load8(buffer, at + 1)) if size > 2 else (0, 1)
        if not (scale <= precision <= 90 and size == 2 + packed_decimal_size(precision, scale)):
            return DAMAGED
        return put_packed_decimal(out, to, buffer, at + 2, precision, scale)
    if field_type in (_TIMESTAMP, _DATE, _TIME, _DATETIME):
        if size != 8:
            return DAMAGED
        value = load64(buffer, at)
        bits, fraction = abs(value) >> 24, abs(value) & 0xFFFFFF
        to = put(out, to, _QUOTE)
        if field_type == _TIME:
            clock = unpack_clock(bits) + fraction
            to = put_time(out, to, -clock if value < 0 else clock, 6)
        else:
            date, clock = unpack_date(bits >> 17), unpack_clock(bits & 0x1FFFF) + fraction
            to = put_moment(out, to, date, clock, -1 if field_type == _DATE else 6)
        return put(out, to, _QUOTE)
    if to + 2 * size + 32 > len(out):
        return DAMAGED
    copy(out, to, _BASE64_PREFIX, 0, len(_BASE64_PREFIX))
    to = put(out, put_unsigned(out, to + len(_BASE64_PREFIX), field_type), _COLON)
    for start in range(0, size, 3):
        if start and start % 57 == 0:
            bare = quirks & BARE_NEWLINE
            to = put(out, to, _NEWLINE) if bare else put(out, put(out, to, _BACKSLASH), _N)
        taken = min(3, size - start)
        group = big(buffer, at + start, taken) << 8 * (3 - taken)
        for index in range(4):
            letter = load8(_BASE64, group >> 18 - 6 * index & 63)
            to = put(out, to, letter if index <= taken else _EQUALS)
    return put(out, to, _QUOTE)
