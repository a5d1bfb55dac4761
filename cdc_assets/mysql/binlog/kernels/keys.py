"""Numbering byte strings that recur: table maps, and the origins of GTIDs."""

from cdc_assets.jit import Bytes, Int64s, copy, inline, load8, load64, routine
from cdc_assets.mysql.binlog.kernels.layout import Record, Records, fields

# `start` and `end` are in the pool. Key 0 stands for none. `wanted` is of a table map.
KEY = fields("start end chain wanted")
UNASKED, WANTED, UNWANTED = range(3)
BUCKETS = 1 << 14


@inline
def _bucket(buffer: Bytes, at: int, end: int) -> int:
    mixed = 0
    # A table's name comes first.
    for index in range(at, min(at + 136, end - 7), 8):
        mixed = (mixed ^ load64(buffer, index)) * 0x2545F4914F6CDD1D
        mixed ^= mixed >> 32
    return mixed * 0x2545F4914F6CDD1D >> 40 & BUCKETS - 1


@inline
def _equal(left: Bytes, left_at: int, right: Bytes, right_at: int, size: int) -> bool:
    differing = 0
    for index in range(size):
        differing |= load8(left, left_at + index) ^ load8(right, right_at + index)
    return differing == 0


@routine
def key_of(
    state: Record, buckets: Int64s, keys: Records, pool: Bytes, buffer: Bytes, at: int, end: int
) -> int:
    """Get the number of these bytes, and add them if they are new."""
    bucket, size = _bucket(buffer, at, end), end - at
    number = buckets[bucket]
    while number:
        key = keys[number]
        if key["end"] - key["start"] == size and _equal(pool, key["start"], buffer, at, size):
            return int(number)
        number = key["chain"]
    key = keys[state.keys]
    key["start"], key["end"] = state.pooled, state.pooled + size
    key["chain"], key["wanted"] = buckets[bucket], UNASKED
    copy(pool, state.pooled, buffer, at, size)
    buckets[bucket] = state.keys
    state.pooled += size
    state.keys += 1
    return int(buckets[bucket])
