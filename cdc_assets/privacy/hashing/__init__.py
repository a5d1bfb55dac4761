"""HMAC-SHA256 of a whole column, equal to `hmac.digest` of each value."""

import hashlib
import hmac
from functools import cache

import numpy as np
import pyarrow as pa

from cdc_assets.errors import CdcError
from cdc_assets.model.arrow import from_strings
from cdc_assets.privacy.hashing.sha256 import BLOCK, SCRATCH_BYTES, sha256

_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def hmac_hex(key: bytes, values: pa.Array) -> pa.Array:
    """Hash each text or bytes value, and give the digests in hex. NULL stays NULL."""
    _check_kernel()
    return _hmac_hex(key, values)


@cache
def _check_kernel() -> None:
    """Compare the kernel with hashlib, on every length up to three blocks."""
    key, texts = b"key", [(str(size) * size)[:size] for size in range(3 * BLOCK)]
    expected = [hmac.digest(key, text.encode(), "sha256").hex() for text in texts]
    if _hmac_hex(key, from_strings(texts)).to_pylist() != expected:
        raise CdcError(
            "The compiled SHA-256 differs from hashlib's on this machine, so nothing was hashed. "
            "Report this, with the CPU's model and the versions of NumPy and Numba."
        )


def _hmac_hex(key: bytes, values: pa.Array) -> pa.Array:
    count = len(values)
    if values.null_count == count:
        return pa.nulls(count, pa.string())
    _, offsets, buffer = values.buffers()
    data = np.frombuffer(buffer or b"", np.uint8)
    bounds = np.frombuffer(offsets, np.int32, count + 1, 4 * values.offset).astype(np.int64)
    key = hashlib.sha256(key).digest() if len(key) > BLOCK else key
    padded = np.frombuffer(key.ljust(BLOCK, b"\0"), np.uint8)
    scratch = np.empty(SCRATCH_BYTES, np.uint8)
    for pad in (0x36, 0x5C):
        blocks = (np.diff(bounds) + 8) // BLOCK + 1
        order, digests = np.argsort(blocks, kind="stable"), np.empty(32 * count, np.uint8)
        sha256(padded ^ np.uint8(pad), data, bounds, blocks, order, digests, scratch)
        data, bounds = digests, np.arange(count + 1, dtype=np.int64) * 32
    valid = values.is_valid().buffers()[1] if values.null_count else None
    buffers = [valid, pa.py_buffer(bounds * 2), pa.py_buffer(_HEX[data])]
    return pa.Array.from_buffers(pa.large_string(), count, buffers).cast(pa.string())
