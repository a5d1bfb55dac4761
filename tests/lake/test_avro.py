import io
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from cdc_assets.errors import CdcError
from cdc_assets.lake.formats import avro, parquet
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import Field
from cdc_assets.model.types import LakeType

FIRST, LAST = datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)
EDGES = [sign * 2**bits + near for sign in (1, -1) for bits in range(127) for near in (-1, 0)]
VALUES = {
    **{
        LakeType(f"int{bits}"): [n for n in EDGES if -(2 ** (bits - 1)) <= n < 2 ** (bits - 1)]
        for bits in (8, 16, 32, 64)
    },
    LakeType("decimal", 38, 9): [Decimal(f"{n}e-9") for n in [*EDGES, 10**38 - 1, 1 - 10**38]],
    LakeType("float"): [0.0, -1.5, 2.0**127, float("inf")],
    LakeType("double"): [5e-324, 0.1, -1.7976931348623157e308],
    LakeType("boolean"): [True, False],
    LakeType("text"): ["", "a", "\0", "数据😀", "x" * 63, "x" * 64, "y" * 9000],
    LakeType("binary"): [b"", b"\xff\0", bytes(range(256))],
    LakeType("date"): [date.min, date(1582, 10, 10), date(1969, 12, 31), date.max],
    LakeType("datetime"): [FIRST, LAST, datetime(1970, 1, 1) - timedelta(microseconds=1)],
    LakeType("timestamp"): [datetime(2038, 1, 19, 3, 14, 7, 1, UTC)],
}
FIELDS = [Field(number, f"c{number}", type) for number, type in enumerate(VALUES)]


def rows(seed, count):
    pick = random.Random(seed).choice
    columns = [
        [pick([None, pick(each), pick(each)]) for _ in range(count)] for each in VALUES.values()
    ]
    return pa.table(columns, schema=arrow_schema(FIELDS))


def pieces(table):
    """Sliced and chunked, as capture hands them over."""
    return [table.slice(0, 3), table.slice(3, 0), pa.concat_tables([table[3:14], table[14:]])]


def test_another_library_reads_the_same_values():
    table = rows(1, 4000)
    reader = fastavro.block_reader(io.BytesIO(avro.encode(pieces(table), FIELDS, "micros")))
    blocks = [list(block) for block in reader]
    assert len(blocks) > 3
    assert [row for block in blocks for row in block] == table.to_pylist()


@pytest.mark.parametrize("timestamps", ["micros", "int96", "text"])
@pytest.mark.parametrize("count", [0, 4000])
def test_nothing_is_lost_against_parquet(timestamps, count):
    table, wanted = rows(2, count), FIELDS[::-1]
    got, expected = (
        format.decode(bytes(format.encode(pieces(table), FIELDS, timestamps)), wanted)
        for format in (avro, parquet)
    )
    assert got.equals(expected, check_metadata=True)
    assert got.equals(table.select([field.name for field in wanted]))


def test_dictionaries_empty_columns_and_a_row_larger_than_a_block():
    fields = [Field(number, f"c{number}", LakeType("text")) for number in range(3)]
    words = pa.array(["z" * 3_000_000, None, "b"])
    table = pa.table(
        [words.dictionary_encode(), pa.nulls(3, pa.string()), [""] * 3], ["c0", "c1", "c2"]
    )
    assert (
        avro.decode(bytes(avro.encode([table], fields, "text")), fields).to_pylist()
        == table.to_pylist()
    )


def test_damaged_blocks_never_crash_the_reader():
    data, chance = bytes(avro.encode([rows(3, 50)], FIELDS, "micros")), random.Random(4)
    header, refused = len(avro.Writer(FIELDS).data), 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[chance.randrange(header, len(data) - 20)] ^= chance.randrange(1, 256)
        try:
            assert avro.decode(bytes(damaged), FIELDS) == avro.decode(data, FIELDS)
        except CdcError:
            refused += 1
    assert refused > 150
