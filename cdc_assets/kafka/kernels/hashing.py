"""A 64-bit hash of each row of some text columns. The lake keeps these, so they cannot change."""

from cdc_assets.jit import Bytes, Int32s, Int64s, inline, kernel, load8, load64, shift_right

_FIRST, _SECOND = 0xFF51AFD7ED558CCD - 2**64, 0xC4CEB9FE1A85EC53 - 2**64


@inline
def _mix(value: int) -> int:
    """Apply MurmurHash3's finalizer, which is one to one."""
    value = (value ^ shift_right(value, 33)) * _FIRST
    value = (value ^ shift_right(value, 33)) * _SECOND
    return value ^ shift_right(value, 33)


@kernel
def add_column(data: Bytes, bounds: Int32s, hashes: Int64s) -> int:
    for row in range(len(hashes)):
        at, end = int(bounds[row]), int(bounds[row + 1])
        value, rest = _mix(hashes[row] ^ ~(end - at)), 0
        while at + 8 <= end:
            value, at = _mix(value ^ load64(data, at)), at + 8
        for index in range(at, end):
            rest = rest << 8 | load8(data, index)
        hashes[row] = _mix(value ^ rest)
    return 0
