import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from cdc_assets.steps.unreadable import replay, unreadable
from tests.kafka.downstream import SECOND, debezium, ogg

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}


@pytest.fixture
def lake(source):
    return source("debezium-json")


def logical(kind, name, **parameters):
    return {"type": kind, "name": name, "parameters": parameters}


def test_each_of_debeziums_encodings(lake):
    money = DECIMAL | {"parameters": {"scale": "2", "connect.decimal.precision": "30"}}
    cases = [
        (money, "/2o=", Decimal("-1.50")),
        (money, 1111, Decimal(1111)),
        (money, "LONG", Decimal("1234567890123456789012.34")),
        (logical("int32", "org.apache.kafka.connect.data.Date"), -1, date(1969, 12, 31)),
        (
            logical("int64", "io.debezium.time.NanoTimestamp"),
            1000,
            datetime(1970, 1, 1, 0, 0, 0, 1),
        ),
        (logical("int32", "io.debezium.time.Time"), 3_600_000, "01:00:00"),
        (logical("int64", "io.debezium.time.MicroTime"), -1, "-00:00:00.000001"),
        (logical("bytes", "io.debezium.data.Bits", length="9"), "AgE=", 258),
        (
            logical("struct", "io.debezium.data.geometry.Geometry"),
            {"wkb": "AQ==", "srid": 2},
            b"\2\0\0\0\1",
        ),
        (
            logical("int64", None, **{"__debezium.source.column.type": "BIGINT UNSIGNED"}),
            -1,
            Decimal(2**64 - 1),
        ),
    ]
    fields, row, expected = (
        {f"c{n}": case[part] for n, case in enumerate(cases)} for part in range(3)
    )
    message = json.dumps(debezium("c", None, row, fields))
    lake.sync(message.replace('"LONG"', "1234567890123456789012.34"))
    assert lake.read().to_pylist() == [expected]


def test_kafka_key_names_the_key_and_a_tombstone_deletes_once(lake):
    wrapped = {"schema": {"type": "struct"}, "payload": {"id": 1}}
    lake.sync(
        *(debezium("c", None, {"id": n, "v": n}) for n in (1, 2, 3)),
        debezium("d", {"id": 1, "v": 1}, None),
        keys=[wrapped, {"id": 2}, {"id": 3}, wrapped],
    )
    lake.sync(
        None,
        None,
        None,
        debezium("u", None, {"id": 3, "v": 9}),
        keys=[wrapped, {"id": 2}, None, {"id": 3}],
    )
    assert lake.rows() == [(3, 9)]
    assert lake.query("SELECT id FROM shop_changes.items WHERE _cdc_op = 'delete' ORDER BY 1") == [
        (1,),
        (2,),
    ]


def test_heartbeats_and_transaction_markers_are_no_faults_and_truncate_empties(lake):
    lake.sync(
        debezium("c", None, {"id": 1}),
        {"ts_ms": SECOND},
        {"status": "BEGIN", "id": "x"},
        debezium("t", None, None),
        debezium("c", None, {"id": 2}),
    )
    assert lake.rows() == [(2,)]


def test_placeholder_for_an_unlogged_value_keeps_the_stored_one(source):
    lake = source("debezium-json", key="id")
    unknown = {"id": 1, "n": 2, "body": "__debezium_unavailable_value"}
    lake.sync(debezium("c", None, {"id": 1, "n": 1, "body": "x"}), debezium("u", unknown, unknown))
    assert lake.rows() == [(1, 2, "x")]


def test_types_without_a_schema_do_not_depend_on_how_messages_are_batched(source):
    rows = [
        {"id": 1, "late": None, "real": 1, "mixed": 1, "big": 2**62, "gone": 1},
        {"id": 2, "late": 2, "real": 0.5, "mixed": "x", "big": 0.5},
    ]
    together, apart = source("debezium-json", key="id"), source("debezium-json", key="id")
    together.sync(*(debezium("c", None, row) for row in rows))
    for row in rows:
        apart.sync(debezium("c", None, row))
    assert (
        together.rows()
        == apart.rows()
        == [(1, None, 1.0, "1", str(2**62), 1), (2, 2, 0.5, "x", "0.5", None)]
    )


def test_schema_topic_gives_types_and_a_restated_drop_destroys_nothing(lake):
    def said(statement):
        return {"source": {"snapshot": "true"}, "databaseName": "shop", "ddl": statement}

    created = said("CREATE TABLE items (id INT PRIMARY KEY, price DECIMAL(6,2), day DATE)")
    lake.sync(created)
    assert lake.table().incomplete
    lake.sync(debezium("r", None, {"id": 1, "price": "B88=", "day": 1}))
    lake.sync(said("DROP TABLE IF EXISTS items"), created)
    assert (lake.rows(), lake.table().incomplete) == (
        [(1, Decimal("19.99"), date(1970, 1, 2))],
        None,
    )


def test_goldengate_leaves_out_what_did_not_change(source):
    lake = source("ogg-json")
    lake.sync(
        ogg("I", None, {"ID": 9, "A": "x", "B": 0}),
        ogg("T", None, None),
        *(ogg("I", None, {"ID": n, "A": "a", "B": n}) for n in (1, 2, 3)),
    )
    lake.sync(
        ogg("U", {}, {"ID": 1, "A": None}),
        ogg("U", {"ID": 2}, {"ID": 4}),
        ogg("U", {"ID": 4, "B": 2}, {"B": 7}),
        ogg("D", {"ID": 3}, None),
    )
    assert lake.rows() == [(1, None, 1), (4, "a", 7)]


def test_part_of_a_row_needs_a_key(source):
    lake = source("ogg-json")
    whole, part = ogg("I", None, {"ID": 1, "A": 1}), ogg("U", {}, {"ID": 1, "A": 2})
    lake.sync(whole | {"primary_keys": None}, part | {"primary_keys": None}, faults=1)
    assert "set the key of shop.items" in lake.reasons()[0]


def test_bare_row_is_not_taken_for_a_heartbeat_or_a_transaction(source):
    lake = source("debezium-json")
    idle = {"ts_ms": 1}, {"status": "BEGIN", "id": "1", "ts_ms": 1}
    lake.sync(*idle, '{"schema":null,"payload":null}', debezium("c", None, {"id": 1}))
    lake.sync({"id": 2, "status": "paid"}, {"id": 3, "ts_ms": 1}, faults=1)
    assert [each.count for each in unreadable(lake.lake(), "bus")] == [2]


def test_tables_of_one_name_in_two_schemas_stay_apart(source):
    lake = source("debezium-json", key="id")
    lake.sync(debezium("c", None, {"id": 1, "n": 1}, schema="eu"))
    lake.sync(
        *(debezium("c", None, {"id": n, "n": 2}, schema=s) for n, s in ((1, "us"), (2, "eu")))
    )
    assert lake.rows() == [(1, 1), (2, 2)] and lake.rows("shop.us_items") == [(1, 2)]


def test_iso_strings_and_decimals_with_a_scale_of_their_own(source):
    names = {"d": "time.IsoDate", "at": "time.IsoTimestamp", "t": "time.IsoTime"}
    fields = {name: logical("string", f"io.debezium.{kind}") for name, kind in names.items()}
    fields["n"] = logical("struct", "io.debezium.data.VariableScaleDecimal")
    row = {"d": "2024-03-05Z", "at": "2024-03-05T10:20:30.5Z", "t": "10:20:30Z"}
    lake = source("debezium-json")
    lake.sync(debezium("c", None, row | {"n": {"scale": 2, "value": "/2o="}}, fields))
    assert list(map(str, *lake.rows())) == [
        *("2024-03-05", "2024-03-05 10:20:30.500000", "10:20:30", "-1.50")
    ]


def test_nanoseconds_are_kept_beside_the_value_and_the_year_0_is_a_date(lake):
    names = {"at": "NanoTimestamp", "t": "NanoTime", "day": "Date"}
    fields = {name: logical("int64", f"io.debezium.time.{kind}") for name, kind in names.items()}
    fields["z"] = logical("string", "io.debezium.time.ZonedTimestamp")
    row = {
        "at": 1700000000123456700,
        "t": 1500,
        "day": -719464,
        "z": "2024-01-01T00:00:00.1234567Z",
    }
    lake.sync(debezium("c", None, row, fields))
    select = (
        'SELECT "at", _cdc_raw_at, t, day + INTERVAL 2000 YEAR, _cdc_raw_z FROM shop_changes.items'
    )
    assert lake.query(select) == [
        (
            datetime(2023, 11, 14, 22, 13, 20, 123456),
            "2023-11-14 22:13:20.123456700",
            "00:00:00.0000015",
            datetime(2000, 3, 5),
            row["z"],
        )
    ]


@pytest.mark.parametrize(
    ("mode", "text"), [("base64", "AQL/"), ("base64-url-safe", "AQL_"), ("hex", "0102ff")]
)
def test_bytes_sent_as_text_wait_until_their_encoding_is_set(lake, mode, text):
    created = {"source": {}, "databaseName": "shop", "ddl": "CREATE TABLE items (b BLOB)"}
    lake.sync(created, debezium("c", None, {"b": text}, {"b": "string"}), faults=1)
    assert "set binary" in lake.reasons()[0]
    lake.configure(binary=mode)
    replay(lake.lake(), "bus")
    lake.sync()
    assert lake.rows() == [(b"\1\2\xff",)]


def test_key_in_ddl_comes_before_the_kafka_key(lake):
    sql = "CREATE TABLE items (id INT PRIMARY KEY, cart INT)"
    rows = [debezium("c", None, {"id": n, "cart": 7}) for n in (1, 2)]
    lake.sync({"source": {}, "databaseName": "shop", "ddl": sql})
    lake.sync(*rows, keys=[{"cart": 7}] * 2)
    assert lake.rows() == [(1, 7), (2, 7)]


def test_zeros_that_debezium_replaces_are_restored_or_mark_the_table(lake):
    sql = "CREATE TABLE items (y YEAR, ts TIMESTAMP(2) NULL, d DATE NOT NULL DEFAULT '0000-00-00')"
    row = {"y": 1900, "ts": "1970-01-01T00:00:00Z", "d": 1}
    lake.sync({"source": {}, "databaseName": "shop", "ddl": sql}, debezium("c", None, row))
    assert lake.query("SELECT y, ts, _cdc_raw_ts FROM shop_changes.items") == [
        (0, None, "0000-00-00 00:00:00.00")
    ]
    assert not lake.table().incomplete
    lake.sync(debezium("c", None, row | {"d": 0}))
    assert "zero date" in str(lake.table().incomplete)
