"""SHA-256 of many values at once.

Values of one length in blocks go through the rounds side by side, each in a lane, which compiles to
SIMD. That is four times as fast as hashlib or DuckDB, and holds no GIL: see docs/benchmarks.md.
"""

import numpy as np

from cdc_assets.jit import (
    Bytes,
    Int64s,
    inline,
    kernel,
    load8,
    load32,
    reverse_bytes,
    routine,
    store32,
)

BLOCK = 64
_LANES = 32
# The first rows of each part of the scratch, which has a word for each lane in a row. At fixed
# distances in one array, the compiler can tell that they do not overlap.
_STATE, _AFTER_PREFIX, _WORDS, _A, _E, _ROWS = 0, 8, 16, 80, 148, 216
SCRATCH_BYTES = 4 * _LANES * _ROWS
_PRIMES = np.array([n for n in range(2, 312) if all(n % d for d in range(2, n))])
# FIPS 180-4 defines its constants as the first 32 bits of these fractions.
_ROUNDS = (np.cbrt(_PRIMES) % 1 * 2**32).astype(np.int64)
_START = (np.sqrt(_PRIMES[:8]) % 1 * 2**32).astype(np.int64)


@inline
def _get(scratch: Bytes, row: int, lane: int) -> int:
    return load32(scratch, 4 * _LANES * row + 4 * lane)


@inline
def _set(scratch: Bytes, row: int, lane: int, word: int) -> None:
    store32(scratch, 4 * _LANES * row + 4 * lane, word)


@kernel
def sha256(
    prefix: Bytes,
    data: Bytes,
    bounds: Int64s,
    blocks: Int64s,
    order: Int64s,
    digests: Bytes,
    scratch: Bytes,
) -> int:
    """Hash one block of prefix followed by each value. `order` sorts `blocks`."""
    for index in range(8):
        _set(scratch, _STATE + index, 0, _START[index])
    _load(scratch, 0, prefix, 0, BLOCK)
    _compress(scratch, 1)
    for index in range(8):
        _set(scratch, _AFTER_PREFIX + index, 0, _get(scratch, _STATE + index, 0))
    first = 0
    while first < len(order):
        total, lanes = blocks[order[first]], 1
        while lanes < min(_LANES, len(order) - first) and blocks[order[first + lanes]] == total:
            lanes += 1
        for index in range(8):
            word = _get(scratch, _AFTER_PREFIX + index, 0)
            for lane in range(_LANES):
                _set(scratch, _STATE + index, lane, word)
        for block in range(total):
            for lane in range(lanes):
                start, end = bounds[order[first + lane]], bounds[order[first + lane] + 1]
                _load(scratch, lane, data, start + block * BLOCK, end)
                if block == total - 1:
                    bits = (BLOCK + end - start) * 8
                    _set(scratch, _WORDS + 14, lane, bits >> 32)
                    _set(scratch, _WORDS + 15, lane, bits)
            _compress(scratch, lanes)
        for lane in range(lanes):
            for index in range(8):
                word = reverse_bytes(_get(scratch, _STATE + index, lane), 4)
                store32(digests, 32 * order[first + lane] + 4 * index, word)
        first += lanes
    return 0


@inline
def _load(scratch: Bytes, lane: int, data: Bytes, start: int, end: int) -> None:
    """Load one block of a value, with the mark that follows its last byte."""
    for index in range(16):
        at, word = start + 4 * index, 0
        if at + 4 <= end:
            word = reverse_bytes(load32(data, at), 4)
        elif at <= end:
            word = 0x80 << 8 * (3 - end + at)
            for byte in range(end - at):
                word |= load8(data, at + byte) << 8 * (3 - byte)
        _set(scratch, _WORDS + index, lane, word)


@inline
def _rotate(word: int, by: int) -> int:
    """Rotate a word to the right. Only the low 32 bits count, here and in each sum."""
    return word >> by | word << (32 - by)


@routine
def _compress(s: Bytes, lanes: int) -> None:
    for t in range(_WORDS + 16, _WORDS + 64):
        for lane in range(lanes):
            x, y = _get(s, t - 15, lane), _get(s, t - 2, lane)
            low = _rotate(x, 7) ^ _rotate(x, 18) ^ x >> 3
            high = _rotate(y, 17) ^ _rotate(y, 19) ^ y >> 10
            _set(s, t, lane, _get(s, t - 16, lane) + low + _get(s, t - 7, lane) + high)
    # The standard's b, c and d are earlier values of a, as f, g and h are of e.
    for index in range(4):
        for lane in range(lanes):
            _set(s, _A + 3 - index, lane, _get(s, _STATE + index, lane))
            _set(s, _E + 3 - index, lane, _get(s, _STATE + 4 + index, lane))
    for t in range(64):
        constant = _ROUNDS[t]
        for lane in range(lanes):
            a, b = _get(s, _A + t + 3, lane), _get(s, _A + t + 2, lane)
            c, g = _get(s, _A + t + 1, lane), _get(s, _E + t + 1, lane)
            e, f = _get(s, _E + t + 3, lane), _get(s, _E + t + 2, lane)
            mixed = _get(s, _E + t, lane) + (_rotate(e, 6) ^ _rotate(e, 11) ^ _rotate(e, 25))
            mixed += (e & f ^ ~e & g) + constant + _get(s, _WORDS + t, lane)
            _set(s, _E + t + 4, lane, _get(s, _A + t, lane) + mixed)
            mixed += (_rotate(a, 2) ^ _rotate(a, 13) ^ _rotate(a, 22)) + (a & b ^ (a ^ b) & c)
            _set(s, _A + t + 4, lane, mixed)
    for index in range(8):
        last = (_A if index < 4 else _E) + 67 - (index & 3)
        for lane in range(lanes):
            _set(s, _STATE + index, lane, _get(s, _STATE + index, lane) + _get(s, last, lane))
