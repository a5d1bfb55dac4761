"""Where each value lies in a buffer, and reading it from there.

Decoding has two steps. The first finds the *cells* of the rows, in the binlog or in a result set.
The second turns each column's cells into Arrow buffers, whichever of the two they came from.
"""

from cdc_assets.jit import (
    Bytes,
    inline,
    load8,
    load64,
    reverse_bytes,
    routine,
)

# A cell is `start << SIZE_BITS | size`, or else one of these. A JSON diff is `DIFF - cell`.
NULL, MISSING, DIFF = -1, -2, -3
SIZE_BITS = 31
MAX_SIZE = (1 << SIZE_BITS) - 1
# What a kernel or a routine returns for bytes that cannot be what they should be.
DAMAGED = -1


@inline
def span(cell: int) -> tuple[int, int]:
    return cell >> SIZE_BITS, cell & MAX_SIZE


@inline
def little(buffer: Bytes, at: int, size: int) -> int:
    """Read a little-endian number of up to 8 bytes."""
    if at + 8 <= len(buffer):
        word = load64(buffer, at)
        return word if size >= 8 else word & ((1 << 8 * size) - 1)
    return _little_at_end(buffer, at, size)


@routine
def _little_at_end(buffer: Bytes, at: int, size: int) -> int:
    value = 0
    for index in range(size):
        value |= load8(buffer, at + index) << 8 * index
    return value


@inline
def big(buffer: Bytes, at: int, size: int) -> int:
    return reverse_bytes(little(buffer, at, size), size)


@inline
def signed(value: int, size: int) -> int:
    unused = 64 - 8 * size
    return value << unused >> unused


@inline
def bit(buffer: Bytes, at: int, index: int) -> int:
    return load8(buffer, at + (index >> 3)) >> (index & 7) & 1


@inline
def packed_integer(buffer: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a length-encoded integer, negative if it is damaged, and the place after it."""
    if at >= end:
        return DAMAGED, at
    first = load8(buffer, at)
    if first < 251:
        return first, at + 1
    size = 8 if first == 254 else first - 250
    if first == 251 or first == 255 or at + 1 + size > end:
        return DAMAGED, at
    return little(buffer, at + 1, size), at + 1 + size
