import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cdc_assets.config import load_config
from cdc_assets.lake import Lake
from cdc_assets.lake.files import write_file
from cdc_assets.lake.formats import parquet
from cdc_assets.model.schema import GTID


def test_pages_and_encodings_are_those_that_old_hive_and_impala_read():
    table = pa.table({"n": range(9000), "word": ["a", None] * 4500, "flag": [True] * 9000})
    sink = pa.BufferOutputStream()
    parquet.write(sink, [table], table.schema, "micros")
    data = sink.getvalue()
    group = pq.ParquetFile(pa.BufferReader(data)).metadata.row_group(0)
    for column in map(group.column, range(3)):
        # A page's header begins with its type, which is 0 for version 1 and 6 for version 2.
        assert data.to_pybytes()[column.data_page_offset :][:2] == b"\x15\x00"
        assert set(column.encodings) - {"RLE"} in ({"PLAIN"}, {"PLAIN_DICTIONARY"})


def columns_of(data):
    group = pq.ParquetFile(pa.BufferReader(data)).metadata.row_group(0)
    return {each.path_in_schema: each for each in map(group.column, range(group.num_columns))}


@pytest.mark.parametrize("compression", ["zstd", "snappy"])
def test_each_column_is_compressed_only_if_that_pays(compression):
    chance, count = random.Random(1), 9000
    table = pa.table(
        {
            "id": range(count),
            "noise": [chance.random() for _ in range(count)],
            "email": [f"user{chance.randrange(10**6)}@example.com" for _ in range(count)],
            "token": [chance.randbytes(16) for _ in range(count)],
            "empty": pa.nulls(count, pa.string()),
        }
    )
    sink = pa.BufferOutputStream()
    parquet.write(sink, [table], table.schema, "micros", compression, keys=["email"])
    data = sink.getvalue()
    columns = columns_of(data)
    assert {name: column.compression.lower() for name, column in columns.items()} == {
        "id": "snappy",
        "noise": "uncompressed",
        "email": compression,
        "token": "uncompressed",
        "empty": compression,
    }
    assert columns["email"].statistics.min == min(table["email"].to_pylist())
    assert columns["token"].statistics is None
    assert pq.read_table(pa.BufferReader(data)).equals(table)


@pytest.mark.parametrize(
    ("timestamps", "settings", "catalog", "expected"),
    [
        ("micros", {}, None, "ZSTD"),
        ("micros", {"compression": "Snappy"}, None, "SNAPPY"),
        ("micros", {}, {"url": "hive://127.0.0.1:1"}, "SNAPPY"),
        ("int96_utc", {}, None, "SNAPPY"),
        ("text", {}, None, "SNAPPY"),
        ("micros_ntz", {"compression": "zstd"}, {"url": "hive://127.0.0.1:1"}, "ZSTD"),
    ],
)
def test_a_lake_for_hive_has_no_zstd_unless_asked(
    tmp_path, timestamps, settings, catalog, expected
):
    sections = {"sources": {"main": {"url": "mysql://root@127.0.0.1:1"}}, "catalog": catalog}
    path = tmp_path / "cdc.yaml"
    path.write_text(json.dumps({**sections, "lake": {"url": "lake", **settings}}))
    lake = Lake(load_config(path))
    lake.create(timestamps)
    file = write_file(lake, [pa.table({GTID.name: ["a"]})], [GTID], 1, "one.parquet")
    assert columns_of(lake.store.read(file.path))[GTID.name].compression == expected
