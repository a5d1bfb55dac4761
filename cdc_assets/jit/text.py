"""Writing text, for the kernels of every package."""

from cdc_assets.jit import Bytes, inline, store8


@inline
def put_utf8(out: Bytes, to: int, point: int) -> int:
    """Write a code point as UTF-8, and return the place after it."""
    if point < 0x80:
        store8(out, to, point)
        return to + 1
    rest = 1 + (point >= 0x800) + (point >= 0x10000)
    store8(out, to, point >> 6 * rest | 0xFF80 >> rest)
    for index in range(1, rest + 1):
        store8(out, to + index, 0x80 | point >> 6 * (rest - index) & 63)
    return to + rest + 1
