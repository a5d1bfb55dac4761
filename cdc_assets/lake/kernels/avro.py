"""Avro's binary encoding, between rows and Arrow's columns. Each field is a union with null.

A column comes as its kind, a byte for each row that is 0 for null, its integers or offsets, and
its other data.
"""

from cdc_assets.jit import Bytes, Int64s, copy, inline, kernel, load8, shift_right, store8

# A kind above zero is that many bytes, copied as they are.
INTEGER, BYTES, DECIMAL = 0, -1, -2


@inline
def _long_size(value: int) -> int:
    rest, size = shift_right((value << 1) ^ (value >> 63), 7), 1
    while rest:
        rest >>= 7
        size += 1
    return size


@inline
def _put_long(out: Bytes, at: int, value: int) -> int:
    rest = (value << 1) ^ (value >> 63)
    while rest >> 7:
        store8(out, at, rest | 128)
        rest = shift_right(rest, 7)
        at += 1
    store8(out, at, rest)
    return at + 1


@inline
def _long(data: Bytes, at: int) -> tuple[int, int]:
    bits, shift = 0, 0
    while at < len(data) and shift < 64:
        byte = load8(data, at)
        bits |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return shift_right(bits, 1) ^ -(bits & 1), at
    return 0, len(data) + 1


@inline
def _decimal_size(data: Bytes, row: int) -> int:
    """Count a decimal's bytes, without the leading ones that only repeat the sign."""
    top = 16 * row + 15
    while top > 16 * row and load8(data, top) == 255 * (load8(data, top - 1) >> 7):
        top -= 1
    return top + 1 - 16 * row


@kernel
def measure(kind: int, valid: Bytes, numbers: Int64s, data: Bytes, sizes: Int64s) -> int:
    """Add one column's share to each row's size."""
    for row in range(len(sizes)):
        if not valid[row]:
            sizes[row] += 1
        elif kind == INTEGER:
            sizes[row] += 1 + _long_size(numbers[row])
        elif kind == BYTES:
            size = numbers[row + 1] - numbers[row]
            sizes[row] += 1 + _long_size(size) + size
        else:
            sizes[row] += 2 + _decimal_size(data, row) if kind == DECIMAL else 1 + kind
    return 0


@kernel
def write(
    kind: int, valid: Bytes, numbers: Int64s, data: Bytes, first: int, ends: Int64s, out: Bytes
) -> int:
    """Append one column to the rows from `first` on, each of which so far ends at `ends`."""
    for index in range(len(ends)):
        row, at = first + index, ends[index] + 1
        store8(out, at - 1, 2 if valid[row] else 0)
        if not valid[row]:
            pass
        elif kind == INTEGER:
            at = _put_long(out, at, numbers[row])
        elif kind == BYTES:
            size = numbers[row + 1] - numbers[row]
            at = _put_long(out, at, size)
            copy(out, at, data, numbers[row], size)
            at += size
        elif kind == DECIMAL:
            size = _decimal_size(data, row)
            at = _put_long(out, at, size) + size
            for byte in range(size):
                store8(out, at - 1 - byte, load8(data, 16 * row + byte))
        else:
            copy(out, at, data, row * kind, kind)
            at += kind
        ends[index] = at
    return 0


@kernel
def read_long(data: Bytes, at: int) -> tuple[int, int]:
    """Return a long and where it ends, which is past the data if it is cut short."""
    return _long(data, at)


@kernel
def scan(data: Bytes, kinds: Int64s, numbers: Int64s, starts: Int64s) -> int:
    """Find each value's integer or size, and where its bytes start, or -1 for null.

    Returns 0 if the data is not exactly these rows.
    """
    at = 0
    for row in range(starts.shape[1]):
        for column in range(len(kinds)):
            if at >= len(data):
                return 0
            kind, number, start = kinds[column], 0, -1
            at += 1
            if load8(data, at - 1):
                number, start = (kind, at) if kind > 0 else _long(data, at)
                size = 0 if kind == INTEGER else number
                if not 0 <= size <= len(data) - start or (kind == DECIMAL and not 0 < size <= 16):
                    return 0
                at = start + size
            numbers[column, row], starts[column, row] = number, start
    return 1 if at == len(data) else 0


@kernel
def gather(kind: int, data: Bytes, sizes: Int64s, starts: Int64s, out: Bytes) -> int:
    """Fill Arrow's data buffer for a column that `scan` has found."""
    at = 0
    for row in range(len(sizes)):
        start, size = starts[row], sizes[row]
        if size and kind == DECIMAL:
            sign = 255 * (load8(data, start) >> 7)
            for byte in range(16):
                store8(
                    out, at + byte, load8(data, start + size - 1 - byte) if byte < size else sign
                )
        elif size:
            copy(out, at, data, start, size)
        at += size if kind == BYTES else 16 if kind == DECIMAL else kind
    return at
