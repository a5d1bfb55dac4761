"""MariaDB's UUID, INET4 and INET6 as text. The log leaves out their trailing zero bytes."""

from cdc_assets.jit import Bytes, inline, load8, routine
from cdc_assets.mysql.decode.kernels.numbers import MINUS, POINT, ZERO, put, put_unsigned

_COLON, _A = b":a"


@inline
def _byte(buffer: Bytes, at: int, size: int, index: int) -> int:
    return load8(buffer, at + index) if index < size else 0


@inline
def put_hex(out: Bytes, to: int, value: int, digits: int) -> int:
    for index in range(digits):
        digit = value >> 4 * (digits - 1 - index) & 15
        to = put(out, to, ZERO + digit if digit < 10 else _A + digit - 10)
    return to


@routine
def put_uuid(out: Bytes, to: int, buffer: Bytes, at: int, size: int) -> int:
    for index in range(16):
        if 4 <= index <= 10 and index & 1 == 0:
            to = put(out, to, MINUS)
        to = put_hex(out, to, _byte(buffer, at, size, index), 2)
    return to


@routine
def put_inet4(out: Bytes, to: int, buffer: Bytes, at: int, size: int) -> int:
    for index in range(4):
        to = put_unsigned(out, put(out, to, POINT) if index else to, _byte(buffer, at, size, index))
    return to


@routine
def _word(buffer: Bytes, at: int, size: int, index: int) -> int:
    return _byte(buffer, at, size, 2 * index) << 8 | _byte(buffer, at, size, 2 * index + 1)


@routine
def put_inet6(out: Bytes, to: int, buffer: Bytes, at: int, size: int) -> int:
    # Unlike RFC 5952, the server also shortens a single zero word.
    gap, gap_words, run = -1, 0, 0
    for index in range(8):
        run = 0 if _word(buffer, at, size, index) else run + 1
        if run > gap_words:
            gap, gap_words = index + 1 - run, run
    holds_inet4 = gap_words == 6 or (gap_words == 5 and _word(buffer, at, size, 5) == 0xFFFF)
    for index in range(8):
        if index == gap:
            to = put(out, to if index else put(out, to, _COLON), _COLON)
        elif index == 6 and gap == 0 and holds_inet4:
            return put_inet4(out, to, buffer, at + 12, size - 12)
        elif not gap <= index < gap + gap_words:
            word = _word(buffer, at, size, index)
            to = put_hex(out, to, word, 1 + (word > 0xF) + (word > 0xFF) + (word > 0xFFF))
            if index < 7:
                to = put(out, to, _COLON)
    return to
