"""Avro and JSON Schema in a registry's framing, and Debezium's flattened records."""

import base64
import io
import json
import math
import random
import struct
from datetime import date
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.formats import avro_binary, columns
from tests.kafka.downstream import debezium

DAY = {"type": "int", "connect.name": "io.debezium.time.Date"}


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def envelope(row):
    origin = record("Source", db="string", table="string")
    return record(
        "Envelope", before=["null", row], after=["null", "Value"], source=origin, op="string"
    )


def change(op, before, after):
    return {"before": before, "after": after, "source": {"db": "shop", "table": "items"}, "op": op}


def random_type(rng, depth=0):
    """Returns a schema, a function for its values, and one that gives those as in JSON."""
    name = f"n{rng.getrandbits(48)}"
    texts = ["", 'q"\\', "\0\n\x1f\x7f", "😀é", "plain text of some length" * 3]
    doubles = [0.0, -0.0, 5e-324, -1.2345678901234567e-6, 1e308, math.inf, -math.inf]
    scalars = [
        ("long", lambda: rng.choice([0, -1, 2**63 - 1, -(2**63), rng.getrandbits(40)]), int),
        ("boolean", lambda: rng.random() < 0.5, bool),
        ("string", lambda: rng.choice(texts) + rng.choice(texts), str),
        ("double", lambda: rng.choice([*doubles, rng.random()]), float),
        ("float", lambda: rng.choice([0.5, -3.0, 1024.25]), float),
        ("bytes", lambda: rng.randbytes(rng.randrange(9)), _base64),
        ({"type": "fixed", "name": name, "size": 2}, lambda: rng.randbytes(2), _base64),
        ({"type": "enum", "name": name, "symbols": ["A", "B"]}, lambda: rng.choice("AB"), str),
    ]
    choice = rng.randrange(8 if depth > 2 else 14)
    if choice < 8:
        return scalars[choice]
    kind, make, shown = random_type(rng, depth + 1)
    if choice == 8:
        return (
            {"type": "array", "items": kind},
            lambda: [make() for _ in range(rng.randrange(3))],
            lambda items: list(map(shown, items)),
        )
    if choice == 9:
        return (
            {"type": "map", "values": kind},
            lambda: {key: make() for key in rng.sample(texts, rng.randrange(3))},
            lambda items: {key: shown(each) for key, each in items.items()},
        )
    return (
        record(name, a=kind if isinstance(kind, list) else rng.sample(["null", kind], 2), b="int"),
        lambda: {"a": make() if rng.random() < 0.7 else None, "b": 7},
        lambda row: row | {"a": None if row["a"] is None else shown(row["a"])},
    )


def _base64(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("seed", range(40))
def test_records_are_transcoded_as_fastavro_reads_them_and_damage_is_refused(seed):
    rng = random.Random(seed)
    kind, make, shown = random_type(rng)
    schema = record("Top", value=kind)
    values, encoded = [make() for _ in range(30)], []
    for value in values:
        fastavro.schemaless_writer(data := io.BytesIO(), schema, {"value": value})
        encoded.append(data.getvalue())
    cut = [each[:-1] for each in encoded] + [each + b"\0" for each in encoded]
    noise = [rng.randbytes(rng.randrange(12)) for _ in range(200)]
    transcoder = avro_binary.Transcoder(avro_binary.expanded(schema))
    texts = columns.utf8(transcoder.to_json(pa.array(encoded + cut + noise), 0)).to_pylist()
    assert [json.loads(each)["value"] for each in texts[:30]] == list(map(shown, values))
    assert texts[30:90] == [None] * 60
    for text in filter(None, texts[90:]):
        json.loads(text)


def test_blocks_with_a_size_are_read():
    transcoder = avro_binary.Transcoder(avro_binary.expanded({"type": "array", "items": "int"}))
    assert transcoder.to_json(pa.array([bytes([3, 4, 2, 4, 2, 6, 0])]), 0).to_pylist() == [
        b"[1,2,3]"
    ]


@pytest.mark.parametrize("seed", range(3))
def test_base64_decimals_and_integers_agree_with_python(seed):
    rng = random.Random(seed)
    data = [None, *(rng.randbytes(size) for size in range(40))]
    text = columns.to_base64(pa.array(data))
    assert text.to_pylist() == [each if each is None else _base64(each) for each in data]
    assert columns.from_base64(text[1:]).to_pylist() == data[1:]
    for bad in ("A", "AA=A", "====", "AA A", "A==="):
        with pytest.raises(ValueError, match="malformed"):
            columns.from_base64(pa.array([bad]))
    edges = [0, -1, 127, 128, -128, -129, 255, 2**63 - 1, -(2**63)]
    numbers = edges + [rng.getrandbits(bits) * rng.choice([1, -1]) for bits in range(1, 240)]
    decimals = pa.array([Decimal(each) for each in numbers], pa.decimal256(76, 0))
    unscaled = columns.to_unscaled(decimals[1:])
    sizes = [(each + (each < 0)).bit_length() // 8 + 1 for each in numbers]
    expected = [each.to_bytes(size, signed=True) for each, size in zip(numbers, sizes, strict=True)]
    assert unscaled.to_pylist() == expected[1:]
    assert columns.from_unscaled(unscaled, 0).to_pylist() == numbers[1:]
    longs = avro_binary.concatenated(avro_binary.encode("long", pa.array(edges))).to_pylist()
    assert [fastavro.schemaless_reader(io.BytesIO(each), "long") for each in longs] == edges
    assert avro_binary.concatenated(avro_binary.encode("float", 1.5)) == struct.pack("<f", 1.5)


@pytest.fixture
def lake(source, registry):
    return lambda format, **more: source(format, schema_registry=registry.url, **more)


@pytest.mark.parametrize("format", ["debezium-avro", "avro"])
def test_references_and_invalid_defaults(lake, registry, format):
    row = record("Value", id="int", s="string") | {"namespace": "shop"}
    strict = json.loads(json.dumps(row))
    row["fields"][1]["default"] = None
    registry.register("row", row)
    references = [{"name": "shop.Value", "subject": "row", "version": 1}]
    values = {"id": 1, "s": "x"}
    if format == "avro":
        schema, full, message = (
            record("Top", v="shop.Value"),
            record("Top", v=strict),
            {"v": values},
        )
    else:
        schema, full = (envelope(each) | {"namespace": "shop"} for each in ("shop.Value", strict))
        message = change("c", None, values)
    lake = lake(format, table="shop.items")
    lake.sync(registry.encoded(schema, message, written_as=full, references=references))
    assert lake.rows() == [('{"id":1,"s":"x"}',) if format == "avro" else (1, "x")]


@pytest.mark.parametrize("format", ["debezium-avro", "avro"])
def test_unusable_schemas_are_dead_letters_and_the_rest_goes_on(lake, registry, format):
    row = record("Value", id="int")
    good = registry.encoded(
        *((row, {"id": 1}) if format == "avro" else (envelope(row), change("c", None, {"id": 1})))
    )
    numbers = [
        registry.register("a", "{")[0],
        registry.register("b", record("R", x="Missing"))[0],
        registry.register("c", "message M {}", schemaType="PROTOBUF")[0],
        99,
    ]
    lake = lake(format, table="shop.items")
    lake.sync(good, *(each.to_bytes(5) + b"\2" for each in numbers), good + b"\2", faults=1)
    assert lake.rows() == [(1,)]
    causes = [
        "malformed",
        "malformed",
        "PROTOBUF",
        "no schema with its id, 99",
        "not an Avro record",
    ]
    assert all(cause in reason for cause, reason in zip(causes, lake.reasons(), strict=True))


@pytest.mark.parametrize("made_by_connect", [{}, {"connect.name": "x.Envelope"}])
def test_avro_names_the_format_for_debeziums_envelopes(lake, registry, made_by_connect):
    lake = lake("avro")
    schema = envelope(record("Value", id="int")) | made_by_connect
    lake.sync(registry.encoded(schema, change("c", None, {"id": 1})), faults=1)
    assert "set format: debezium-avro" in lake.reasons()[0] and not lake.lake().tables()


def test_debezium_avro_needs_a_registry_and_debezium_json_asks_for_one(source, registry):
    with pytest.raises(ValueError, match="needs schema_registry"):
        KafkaSource.model_validate({"url": "kafka://b:1", "topics": "t", "format": "debezium-avro"})
    lake = source("debezium-json")
    lake.sync(
        registry.encoded(envelope(record("Value", id="int")), change("c", None, {"id": 1})),
        faults=1,
    )
    assert "set schema_registry" in lake.reasons()[0]


@pytest.mark.parametrize(
    ("kind", "values", "key_schema"),
    [
        ("string", ["a", "b"], "string"),
        ("long", [1, 2], "long"),
        ("string", ["a", "b"], record("Key", id="string")),
        ({"type": "int", "logicalType": "date"}, [date(2024, 1, 1), date(2024, 1, 2)], None),
    ],
)
def test_tombstone_with_an_avro_key_deletes(lake, registry, kind, values, key_schema):
    lake, key_schema = (
        lake("avro", table="shop.items", key="id"),
        key_schema or record("K", id=kind),
    )
    rows = [registry.encoded(record("Row", id=kind), {"id": each}) for each in values]
    key = registry.encoded(
        key_schema, values[0] if isinstance(key_schema, str) else {"id": values[0]}
    )
    lake.sync(*rows, None, keys=[None, None, key])
    assert lake.rows() == [(values[1],)]


def test_debeziums_lone_tombstone_is_read_by_its_keys_schema(lake, registry):
    lake, key = lake("debezium-avro"), record("Key", day=DAY)
    rows = [
        registry.encoded(envelope(record("Value", day=DAY)), change("c", None, {"day": n}))
        for n in (0, 1)
    ]
    lake.sync(*rows, None, keys=[registry.encoded(key, {"day": n}) for n in (0, 1, 0)])
    assert lake.rows() == [(date(1970, 1, 2),)]


def test_json_schema_framing_gives_its_types(lake, source, registry):
    def properties(**fields):
        listed = {
            name: each | {"connect.index": at} for at, (name, each) in enumerate(fields.items())
        }
        return {"type": "object", "properties": listed}

    price = {"type": "number", "title": "org.apache.kafka.connect.data.Decimal"}
    price |= {"connect.type": "bytes", "connect.parameters": {"scale": "2"}}
    day = {"type": "integer", "title": "io.debezium.time.Date", "connect.type": "int32"}
    row = {"oneOf": [{"type": "null"}, properties(day=day, price=price)]}
    number, _ = registry.register("v", properties(before=row, after=row), schemaType="JSON")
    message = json.dumps(debezium("c", None, {"day": 1, "price": "B88="})).encode()
    typed, untyped = lake("debezium-json"), source("json", table="shop.items")
    typed.sync(number.to_bytes(5) + message)
    untyped.sync(number.to_bytes(5) + b'{"id": 1}')
    assert (typed.rows(), untyped.rows()) == ([(date(1970, 1, 2), Decimal("19.99"))], [(1,)])


@pytest.mark.parametrize("schemas", [False, True])
@pytest.mark.parametrize("key", [{}, {"key": "id"}])
def test_flattened_records_with_deletes_rewritten(source, schemas, key):
    def wrapped(name, row):
        kinds = {"id": "int32", "n": "int32", "__deleted": "string"}
        fields = [{"field": each, "type": kinds[each]} for each in row]
        schema = {"type": "struct", "name": f"main.shop.items.{name}", "fields": fields}
        return {"schema": schema, "payload": row} if schemas else row

    changes = [(1, 1, "false"), (2, 2, "false"), (3, 3, "false"), (1, 5, "false"), (2, 2, "true")]
    rows = [
        wrapped("Value", dict(zip(("id", "n", "__deleted"), each, strict=True))) for each in changes
    ]
    lake = source("json", table="shop.items", **key)
    lake.sync(*rows, None, keys=[wrapped("Key", {"id": n}) for n in (1, 2, 3, 1, 2, 3)])
    assert lake.rows() == [(1, 5)]


def test_row_with_columns_called_schema_and_payload_is_no_wrapper(source):
    lake = source("json", table="shop.items")
    lake.sync({"schema": "v1", "payload": {"a": 1}})
    assert lake.rows() == [("v1", '{"a":1}')]
