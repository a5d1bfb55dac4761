import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.errors import ConfigError
from tests.kafka.tables import follow

SCHEMA = {
    "type": "record",
    "name": "Item",
    "fields": [
        {"name": "id", "type": "int"},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {
            "name": "price",
            "type": [
                "null",
                {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
            ],
        },
        {"name": "data", "type": "bytes"},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
    ],
}
RECORD = {
    "id": 1,
    "at": datetime(2024, 1, 2, tzinfo=UTC),
    "price": Decimal("1" * 27 + ".50"),
    "data": b"\xff",
}


def test_json_is_appended_without_a_key(source):
    lake = source("json", columns={"day": "date"})
    row = {"n": 1, "day": "2024-01-02", "doc": {"a": [1]}}
    lake.sync(row, [row, {"N": 2, "ok": True, "": 0.5}], None)
    assert lake.rows(f"bus.{lake.topic}") == [
        (None, 2, None, True, 0.5),
        *[(date(2024, 1, 2), 1, '{"a":[1]}', None, None)] * 2,
    ]


def test_json_is_upserted_by_key_and_tombstones_delete(source):
    lake = source("json", table="shop.items", key="id")
    lake.sync(*({"id": n, "a": n} for n in (1, 2, 3)), {"id": 1, "b": "x"})
    lake.sync(None, None, keys=["2", {"id": 3}])
    assert lake.rows() == [(1, None, "x")]


def test_csv_as_people_write_it(source):
    lake = source("csv", table="shop.items", columns={"id": "int", "s": "text", "n": "double"})
    lake.sync(
        '\ufeffID,s,n\r\n1,"a,""b""\n",\r\n\r\n 2 ,\\N,0.5\n', "3,,1", '4,"open', "5,x", faults=1
    )
    assert lake.rows() == [(1, 'a,"b"\n', None), (2, None, 0.5), (3, "", 1.0)]
    assert lake.reasons() == ["it is not CSV in UTF-8", "a line of it does not have the 3 columns"]


def test_unknown_type_in_columns_is_refused(source):
    with pytest.raises(ConfigError, match="'integr', of id, is not a MySQL type"):
        source("csv", columns={"id": "integr"}).sync("1")


def test_raw_keeps_the_bytes(source):
    lake = source("raw", table="shop.items", key="key")
    lake.sync(b"\xff", b"", b"old", None, keys=[b"a", b"b", b"c", b"c"])
    assert lake.rows() == [(b"a", b"\xff"), (b"b", b"")]


def test_avro_bare_or_as_a_file(source, tmp_path):
    (tmp_path / "item.avsc").write_text(json.dumps(SCHEMA))
    lake = source("avro", table="shop.items", avro_schema=str(tmp_path / "item.avsc"))
    bare, file = io.BytesIO(), io.BytesIO()
    fastavro.schemaless_writer(bare, SCHEMA, RECORD | {"tags": ["a"]})
    fastavro.writer(file, SCHEMA, [RECORD | {"tags": ["a"]}])
    lake.sync(bare.getvalue(), file.getvalue(), bare.getvalue()[:-3], faults=1)
    assert lake.read().to_pylist() == [RECORD | {"tags": '["a"]'}] * 2


@pytest.mark.parametrize("format", ["json", "avro", "registry"])
def test_upserts_of_the_sink_read_back(pipeline, mock, registry, format):
    framing = {"schema_registry": registry.url} if format == "registry" else {}
    lake = follow(pipeline, mock, "avro" if framing else format, mode="upsert", **framing)
    lake.configure(table="shop.items", key="id", columns={"d": "decimal(30,2)"}, **framing)
    pipeline.check(
        "CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(30,2));\n"
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);"
    )
    pipeline.check(
        "UPDATE t SET d = 1234567890123456789012.34 WHERE id = 1;\n"
        "UPDATE t SET id = 4 WHERE id = 2;\nDELETE FROM t WHERE id = 3;"
    )
    lake.sync()
    assert lake.query("SELECT id, d FROM shop.items ORDER BY 1") == pipeline.run("SELECT * FROM t")


def test_topics_may_be_typed_with_commas_but_a_regex_needs_its_slashes():
    def topics(given):
        return KafkaSource.model_validate({"url": "kafka://b:1", "topics": given}).topics

    assert topics(["orders, db.*", "/a{1,2}/"]) == ("orders", "db.*", "/a{1,2}/")
    for slip in ("db\\..*", "/(/", ""):
        with pytest.raises(ValueError, match=r"regex|regular expression"):
            topics(slip)
