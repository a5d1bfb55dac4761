"""Where a JSON token or value ends, by RFC 8259. No function reads at or past `end`."""

from cdc_assets.jit import Bytes, inline, load8, load32, load64, routine, shift_right

# What is returned in place of a position.
MALFORMED, TOO_DEEP = -1, -2
QUOTE, BACKSLASH, COMMA, COLON, OBJECT, ARRAY, NULL = b'"\\,:{[n'
# Each closing bracket is this far from its opening one.
CLOSING = 2
_MINUS, _PLUS, _POINT, _ZERO, _NINE = b"-+.09"
_A, _B, _E, _F, _N, _R, _T, _U, _SLASH = b"abefnrtu/"
_TRUE, _FALS, _NULL, _INFINITY, _NAN = (
    int.from_bytes(word, "little") for word in (b"true", b"fals", b"null", b"Infinity", b"NaN")
)
_SPACES = sum(1 << byte for byte in b" \t\n\r")
_ONES = 0x0101010101010101


@inline
def peek(data: Bytes, at: int, end: int) -> int:
    return load8(data, at) if at < end else 0


@inline
def skip_space(data: Bytes, at: int, end: int) -> int:
    while at < end and load8(data, at) <= 32 and _SPACES >> load8(data, at) & 1:
        at += 1
    return at


@inline
def plain_end(data: Bytes, at: int, end: int) -> int:
    """Skip 8 bytes at a time, to a quote, backslash or control character, or a little short."""
    while at + 8 <= end:
        word = load64(data, at)
        low = word & 127 * _ONES
        found = (low ^ QUOTE * _ONES) - _ONES | (low ^ BACKSLASH * _ONES) - _ONES | low - 32 * _ONES
        found = shift_right(found & ~word, 7) & _ONES
        if found:
            return at + shift_right((found & -found) * 0x0001020304050607, 56)
        at += 8
    return at


@routine
def _unit(data: Bytes, at: int, end: int) -> int:
    """Read the code unit of a \\u escape, or return -1."""
    if at + 6 > end or load8(data, at) != BACKSLASH or load8(data, at + 1) != _U:
        return -1
    unit = 0
    for index in range(at + 2, at + 6):
        byte = load8(data, index)
        if _ZERO <= byte <= _NINE:
            unit = 16 * unit + byte - _ZERO
        elif _A <= byte | 32 <= _F:
            unit = 16 * unit + (byte | 32) - _A + 10
        else:
            return -1
    return unit


@routine
def escape(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read the character that an escape stands for, or -1, and where the escape ends."""
    byte = peek(data, at + 1, end)
    if byte in (QUOTE, BACKSLASH, _SLASH):
        return byte, at + 2
    for letter, code in ((_N, 10), (_T, 9), (_R, 13), (_B, 8), (_F, 12)):
        if byte == letter:
            return code, at + 2
    high = _unit(data, at, end)
    if not 0xD800 <= high < 0xE000:
        return high, at + 6
    low = _unit(data, at + 6, end)
    if high >= 0xDC00 or not 0xDC00 <= low < 0xE000:
        return -1, at
    return 0x10000 + (high - 0xD800 << 10) + low - 0xDC00, at + 12


@inline
def string_end(data: Bytes, at: int, end: int) -> int:
    if peek(data, at, end) != QUOTE:
        return MALFORMED
    at += 1
    while True:
        at = plain_end(data, at, end)
        byte = peek(data, at, end)
        if byte == QUOTE:
            return at + 1
        code, at = escape(data, at, end) if byte == BACKSLASH else (byte - 32, at + 1)
        if code < 0:
            return MALFORMED


@inline
def _digits_end(data: Bytes, start: int, end: int) -> int:
    at = start
    while _ZERO <= peek(data, at, end) <= _NINE:
        at += 1
    return at if at > start else MALFORMED


@routine
def _bare_end(data: Bytes, at: int, end: int) -> int:
    """Skip a number or a word. NaN and Infinity count, since Python's producers write them."""
    word = load32(data, at) if at + 4 <= end else 0
    if word in (_NULL, _TRUE):
        return at + 4
    if word == _FALS and peek(data, at + 4, end) == _E:
        return at + 5
    if word & 0xFFFFFF == _NAN:
        return at + 3
    at += peek(data, at, end) == _MINUS
    if at + 8 <= end and load64(data, at) == _INFINITY:
        return at + 8
    at = at + 1 if peek(data, at, end) == _ZERO else _digits_end(data, at, end)
    if at > 0 and peek(data, at, end) == _POINT:
        at = _digits_end(data, at + 1, end)
    if at > 0 and peek(data, at, end) | 32 == _E:
        at = _digits_end(data, at + 1 + (peek(data, at + 1, end) in (_PLUS, _MINUS)), end)
    return at


@inline
def after_name(data: Bytes, name_end: int, end: int) -> int:
    """Find where a member's value starts."""
    if name_end < 0:
        return name_end
    at = skip_space(data, name_end, end)
    return skip_space(data, at + 1, end) if peek(data, at, end) == COLON else MALFORMED


@routine
def value_end(data: Bytes, at: int, end: int, stack: Bytes) -> int:
    """Skip a value. `stack` has room for each bracket that may be open at once."""
    depth = 0
    while True:
        byte, opened = peek(data, at, end), False
        if byte == QUOTE:
            at = string_end(data, at, end)
        elif byte not in (OBJECT, ARRAY):
            at = _bare_end(data, at, end)
        elif depth == len(stack):
            return TOO_DEEP
        else:
            stack[depth] = byte
            depth, at = depth + 1, skip_space(data, at + 1, end)
            opened = peek(data, at, end) != byte + CLOSING
        while not opened:
            if at < 0 or not depth:
                return at
            at = skip_space(data, at, end)
            byte = peek(data, at, end)
            if byte == COMMA:
                at = skip_space(data, at + 1, end)
                break
            depth, at = depth - 1, at + 1 if byte == stack[depth - 1] + CLOSING else MALFORMED
        if stack[depth - 1] == OBJECT:
            at = after_name(data, string_end(data, at, end), end)
            if at < 0:
                return at
