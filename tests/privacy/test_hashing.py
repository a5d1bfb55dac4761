import pyarrow as pa
import pytest

from cdc_assets.errors import CdcError
from cdc_assets.privacy import hashing


def test_digest_is_that_of_rfc_4231():
    [digest] = hashing.hmac_hex(b"Jefe", pa.array(["what do ya want for nothing?"])).to_pylist()
    assert digest == "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"


def test_nothing_is_hashed_by_a_kernel_that_differs_from_hashlib(monkeypatch):
    right = hashing.sha256

    def wrong_in_the_last_digest(prefix, data, bounds, blocks, order, digests, scratch):
        right(prefix, data, bounds, blocks, order, digests, scratch)
        digests[-1] ^= 1

    monkeypatch.setattr(hashing, "sha256", wrong_in_the_last_digest)
    hashing._check_kernel.cache_clear()
    for _ in range(2):
        with pytest.raises(CdcError, match="differs from hashlib"):
            hashing.hmac_hex(b"key", pa.array(["ann@example.com"]))
