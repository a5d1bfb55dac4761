"""Text in other character sets, as UTF-8."""

from cdc_assets.jit import (
    Bytes,
    Int32s,
    Int64s,
    inline,
    kernel,
    load8,
    load64,
    store64,
)
from cdc_assets.jit.text import put_utf8
from cdc_assets.mysql.decode.kernels.cells import DAMAGED, big, little, span

# Families of character sets. The first three look each character up in a table.
TABLE, EUC_JP, GB18030, UCS2, UTF16, UTF16LE, UTF32 = range(7)
# A table's entry is a code point, perhaps marked as not converting back to the same bytes, or
# LEAD for the first byte of a longer character. Two bytes are looked up as a big-endian number,
# and so are the last two of EUC-JP's three, without the top bit. GB18030's four follow those.
LEAD, LOSSY = -1, 1 << 24
FOUR_BYTES, FOUR_BYTE_COUNT = 1 << 16, 39_420
_UNKNOWN = ord("?") | LOSSY
_SUPPLEMENTARY = 189_000
_HIGH_BITS = 0x8080808080808080 - (1 << 64)


@kernel
def transcode(
    buffer: Bytes,
    cells: Int64s,
    column: int,
    family: int,
    table: Int32s,
    lossy: Bytes,
    offsets: Int32s,
    out: Bytes,
) -> int:
    """Convert text to UTF-8, marking losses in `lossy`. Return the size written, or DAMAGED."""
    keeps_ascii = family <= GB18030
    for byte in range(128 if keeps_ascii else 0):
        keeps_ascii &= table[byte] == byte
    to = offsets[0] = 0
    for row in range(len(cells)):
        at, size = span(cells[row, column])
        end = at + size if at >= 0 else at
        seen = 0
        while at < end:
            if to + 8 > len(out):
                return DAMAGED
            if keeps_ascii and at + 8 <= end and load64(buffer, at) & _HIGH_BITS == 0:
                store64(out, to, load64(buffer, at))
                at, to = at + 8, to + 8
                continue
            if family <= GB18030:
                point, size = _look_up(buffer, at, end, family, table)
            else:
                point, size = _read_unit(buffer, at, end, family)
            seen |= point
            at, to = at + size, put_utf8(out, to, point & ~LOSSY)
        lossy[row] = seen >= LOSSY
        offsets[row + 1] = to
    return to


@inline
def _look_up(buffer: Bytes, at: int, end: int, family: int, table: Int32s) -> tuple[int, int]:
    first = load8(buffer, at)
    if table[first] != LEAD:
        return int(table[first]), 1
    if at + 2 > end:
        return _UNKNOWN, 1
    second = load8(buffer, at + 1)
    if family == EUC_JP and first == 0x8F:
        if at + 3 > end or second < 0xA1:
            return _UNKNOWN, 1
        return int(table[big(buffer, at + 1, 2) & 0x7FFF]), 3
    if family == GB18030 and 0x30 <= second <= 0x39 and at + 4 <= end:
        number = ((first - 0x81) * 10 + second - 0x30) * 126 + load8(buffer, at + 2) - 0x81
        number = number * 10 + load8(buffer, at + 3) - 0x30
        if 0 <= number < FOUR_BYTE_COUNT:
            return int(table[FOUR_BYTES + number]), 4
        number -= _SUPPLEMENTARY
        return 0x10000 + number if 0 <= number < 0x100000 else _UNKNOWN, 4
    return int(table[first << 8 | second]), 2


@inline
def _read_unit(buffer: Bytes, at: int, end: int, family: int) -> tuple[int, int]:
    size = 4 if family == UTF32 else 2
    if at + size > end:
        return _UNKNOWN, size
    point = little(buffer, at, 2) if family == UTF16LE else big(buffer, at, size)
    if point >> 10 == 0x36 and family in (UTF16, UTF16LE) and at + 4 <= end:
        low = little(buffer, at + 2, 2) if family == UTF16LE else big(buffer, at + 2, 2)
        return 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), 4
    # UCS-2 and UTF-32 columns accept surrogates, which UTF-8 has no place for.
    return _UNKNOWN if point >> 11 == 0x1B or point > 0x10FFFF else point, size
