"""Whatever a message holds, it is read or set aside, and its neighbours are untouched."""

import io
import json
import os
import random

import fastavro
import pytest

from cdc_assets.steps.sync import sync
from tests.kafka.downstream import canal, ddl, debezium, ogg
from tests.kafka.test_debezium import DECIMAL, logical
from tests.kafka.test_maxwell import maxwell, said
from tests.kafka.test_plain import RECORD, SCHEMA

SEEDS = range(int(os.environ.get("CDC_FUZZ_SEEDS", 1)))
ODD = [
    *(None, True, 0, -1, 2**63, 10**50, 0.1, 1e308, [], {}, [None], [[]], {"": {}}, ["id", "ID"]),
    *("", " ", "\0", "'", "ID", "é😀", "\ud800", "1e999", "NaN", "=", "0000-00-00", "9" * 400),
    *("decimal(99,98)", "decimal(2,5)", "bit(99)", "binary(999999999)", "enum()", "datetime(9)"),
    *("blob", "DELETE", "u", "d", "t", "T", "int64", "struct", "io.debezium.time.Date"),
]
TYPES = {"s": "enum('a')", "d": "decimal(20,2)", "t": "timestamp(3)", "b": "binary(2)"}
ROW = {"id": 1, "s": 1, "d": 1.5, "t": "2024-01-02 03:04:05", "b": "x"}
FIELDS = {
    "id": "int32",
    "d": DECIMAL | {"parameters": {"scale": "2", "connect.decimal.precision": "9"}},
    "t": logical("int64", "io.debezium.time.MicroTime"),
    "b": logical("bytes", "io.debezium.data.Bits", length="9"),
    "g": logical("struct", "io.debezium.data.geometry.Point"),
}
CODED = {"id": 1, "d": "B88=", "t": 5, "b": "AgE=", "g": {"wkb": "AQ==", "srid": None}}


def avro_file():
    file = io.BytesIO()
    fastavro.writer(file, SCHEMA, [RECORD | {"tags": ["a"]}], sync_marker=b"0" * 16)
    return file.getvalue()


SAMPLES = {
    "canal-json": [
        canal("INSERT", ROW, types=TYPES),
        canal("UPDATE", ROW, ROW, old=[{"d": "1"}, {"id": "2"}], types=TYPES),
        ddl("ALTER TABLE items ADD n INT DEFAULT 1"),
    ],
    "debezium-json": [debezium("u", CODED, CODED, FIELDS), debezium("d", CODED, None)],
    "maxwell-json": [
        maxwell("update", ROW, old={"id": 2}, primary_key_columns=["id"], position="b.000001:4"),
        maxwell("bootstrap-start", {}),
        said("CREATE TABLE items (id INT, s SET('a'), d JSON, t POINT, b BIT(9))"),
        maxwell("insert", {"id": 1, "s": ["a"], "d": {}, "t": "POINT (1 2)", "b": 1}),
    ],
    "ogg-json": [ogg("I", None, ROW), ogg("U", {"id": 1}, ROW)],
    "json": [ROW, [ROW, ROW]],
    "csv": [b'1,"a b",2024-01-02\n2,c,\n'],
    "avro": [avro_file()],
}


def mutated(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(ODD)
    value = value.copy()
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        moved = value.pop(place)
        if isinstance(value, dict) and rng.random() < 0.7:
            value[rng.choice([each for each in ODD if isinstance(each, str)])] = moved
    else:
        value[place] = mutated(value[place], rng)
    return value


def damaged(sample, rng):
    if not isinstance(sample, bytes) and rng.random() < 0.8:
        return json.dumps(mutated(sample, rng)).encode()
    data = bytearray(sample if isinstance(sample, bytes) else json.dumps(sample).encode())
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 1, 9999])] = rng.choice([rng.randbytes(1), b"", b"[" * 2000])
    return bytes(data)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", SAMPLES)
def test_damaged_messages_never_stop_the_source(source, format, seed):
    rng = random.Random(seed)
    columns = {"id": "int", "s": "text", "day": "date"} if format == "csv" else {}
    lake = source(format, columns=columns)
    messages = [damaged(rng.choice(SAMPLES[format]), rng) for _ in range(120)]
    keys = [damaged({"id": 1}, rng) if rng.random() < 0.2 else None for _ in messages]
    lake.send(*(None if rng.random() < 0.05 else each for each in messages), keys=keys)
    sound = {
        "canal-json": canal("INSERT", {"id": 7}, table="sound"),
        "debezium-json": debezium("c", None, {"id": 7}, table="sound"),
        "maxwell-json": maxwell("insert", {"id": 7}, table="sound"),
        "ogg-json": ogg("I", None, {"ID": 7}, table="shop.sound"),
        "json": {"id": 7},
        "csv": "7,,",
        "avro": avro_file(),
    }
    lake.send(sound[format])
    [fault] = map(str, sync(lake.lake()).faults)
    assert "could not be read" in fault
    name = "shop.sound" if "-" in format else f"bus.{lake.topic}"
    assert lake.query(
        f"SELECT COUNT(*) FROM {name.replace('.', '_changes.')} WHERE _cdc_pos = 120"
    ) == [(1,)]
