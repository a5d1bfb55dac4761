"""Reading the events that announce a transaction, and formatting its GTID.

A GTID's origin is a UUID and any tag, or MariaDB's domain and server_id.
"""

from cdc_assets.jit import (
    Bytes,
    Int32s,
    Int64s,
    copy,
    inline,
    kernel,
    load8,
    load32,
    load64,
    routine,
    shift_right,
    store8,
)
from cdc_assets.mysql.binlog.kernels.layout import (
    GTID,
    HEADER,
    MARIADB_GTID,
    SERVER_AT,
    TAGGED_GTID,
    Record,
    little_endian,
)

MAX_ORIGIN = 16 + 32
_UUID, _NUMBER, _TAG, _COMMITTED, _FIRST_COMMITTED = 1, 2, 3, 6, 7
_TIME_BITS = (1 << 55) - 1


@routine
def _varint(buffer: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a varint, whose first byte's low one-bits count the further bytes."""
    if at >= end:
        return 0, end + 1
    first, size = load8(buffer, at), 1
    while first >> size - 1 & 1:
        size += 1
    if at + size > end:
        return 0, end + 1
    if size == 9:
        return load64(buffer, at + 1), at + 9
    return shift_right(little_endian(buffer, at, size), size), at + size


@inline
def _tagged(state: Record, buffer: Bytes, at: int, end: int, origin: Bytes) -> int:
    for _ in range(3):  # the format's version, the size and the last field that matters
        _, at = _varint(buffer, at, end)
    size = -1
    while at < end:
        field, at = _varint(buffer, at, end)
        if field > _FIRST_COMMITTED:
            break
        value = 0
        for index in range(16 if field == _UUID else 1):
            value, at = _varint(buffer, at, end)
            if field == _UUID:
                store8(origin, index, value)
                size = 16
        if field == _NUMBER:
            state.number = shift_right(value, 1)
        elif field == _TAG:
            if size != 16 or not 0 <= value <= min(MAX_ORIGIN - 16, end - at):
                return -1
            copy(origin, 16, buffer, at, value)
            size, at = 16 + value, at + value
        elif field >= _COMMITTED and value:
            state.time = value & _TIME_BITS
    return size if at <= end else -1


@routine
def announce(state: Record, buffer: Bytes, start: int, end: int, kind: int, origin: Bytes) -> int:
    """Take the transaction's number and commit time. Gives its origin's size, or -1."""
    at = start + HEADER
    state.time, state.number = load32(buffer, start) * 1_000_000, 0
    if kind == TAGGED_GTID:
        return _tagged(state, buffer, at, end, origin)
    if at + (13 if kind == MARIADB_GTID else 25) > end:
        return -1
    if kind == MARIADB_GTID:
        state.number = load64(buffer, at)
        copy(origin, 0, buffer, at + 8, 4)
        copy(origin, 4, buffer, start + SERVER_AT, 4)
        return 8
    # MySQL 8 has the commit time here, then on a replica that on the first server, if known.
    for time_at in range(at + 42, min(at + 50, end - 6), 7):
        time = little_endian(buffer, time_at, 7)
        if time & _TIME_BITS:
            state.time = time & _TIME_BITS
        if time <= _TIME_BITS:
            break
    state.number = load64(buffer, at + 17)
    copy(origin, 0, buffer, at + 1, 16)
    return 16 if kind == GTID else 0


@kernel
def format_gtids(
    prefixes: Bytes, bounds: Int64s, which: Int64s, numbers: Int64s, text: Bytes, ends: Int32s
) -> None:
    """Write each one's prefix, and its number if positive. There must be room for 19 digits."""
    at = 0
    for index in range(len(which)):
        start = bounds[which[index]]
        size = bounds[which[index] + 1] - start
        copy(text, at, prefixes, start, size)
        at += size
        rest = numbers[index]
        while rest > 0:
            at, rest = at + 1, rest // 10
        rest, digit_at = numbers[index], at
        while rest > 0:
            digit_at -= 1
            store8(text, digit_at, 48 + rest % 10)
            rest //= 10
        ends[index] = at
