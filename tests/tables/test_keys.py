"""Keys in Arrow, against Python's own tuples."""

import random
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from cdc_assets.model.arrow import from_text, to_text
from cdc_assets.tables.key_filters import decode_filter, encode_filter, key_hashes, may_hold
from cdc_assets.tables.keys import KeyColumns, last_of_each, range_starts

VALUES = {
    pa.int64(): [-(2**63), -1, 0, 1, 5, 6, 7, 2**63 - 1],
    pa.string(): [None, "", "a", "a\0", "B", "é", "😀", "\uffff"],
    pa.binary(): [None, b"", b"\0", b"\x7f", b"\x80", b"\xff"],
    pa.decimal128(20, 2): [None, Decimal("-1.50"), Decimal("0.00"), Decimal("1" * 18 + ".01")],
    pa.date32(): [None, date(1, 1, 1), date(2020, 2, 29), date(9999, 12, 31)],
    pa.timestamp("us", "UTC"): [None, *(datetime(y, 1, 1, 0, 0, 0, 7, UTC) for y in (1970, 2038))],
    pa.bool_(): [False, True],
}


def rank(key):
    return [(value is not None, value) for value in key]


@pytest.mark.parametrize("seed", range(40))
def test_random_keys_are_sorted_found_and_divided(seed):
    rng = random.Random(seed)
    types = rng.choices(list(VALUES), k=rng.randint(1, 3)) if seed % 4 else [pa.int64()]

    def keys(count):
        return [tuple(rng.choice(VALUES[type]) for type in types) for _ in range(count)]

    def table(rows):
        columns = [pa.array([row[at] for row in rows], type) for at, type in enumerate(types)]
        whole = pa.table(columns, list("abc"[: len(types)]))
        return pa.concat_tables([whole[:2], whole[2:]])

    changed, stored = keys(rng.randrange(20)), keys(rng.randrange(30))
    stored = sorted(set(stored), key=rank) if seed % 8 < 4 else stored
    last = {key: at for at, key in enumerate(changed)}
    wanted = sorted(last, key=rank)
    assert last_of_each(table(changed)).tolist() == [last[key] for key in wanted]
    found = KeyColumns(table(stored)).find(KeyColumns(table(wanted)))
    assert found.tolist() == [at for at, key in enumerate(stored) if key in last]
    if stored:
        hashes = decode_filter(encode_filter(table(stored)))
        assert all(may_hold(hashes, table([*changed[:1], key])[-1:]) for key in stored)
    limits = sorted(set(keys(3)), key=rank)
    below = [sum(rank(key) < rank(limit) for key in wanted) for limit in limits]
    assert range_starts(table(wanted), table(limits)) == [0, *below, len(wanted)]


@pytest.mark.parametrize("type", VALUES, ids=str)
def test_value_text_reads_back(type):
    values = pa.array(VALUES[type], type)
    assert from_text(to_text(values), type) == values


def test_the_hashes_of_stored_filters_stay_the_same():
    keys = pa.table({"a": ["é", None], "b": pa.array([1, 2], pa.int16())})
    assert key_hashes(keys).tolist() == [zlib.crc32(b"\xc3\xa9\1\0"), zlib.crc32(b"\2\0")]
    assert decode_filter(b"X" + encode_filter(keys)[1:]) is None
