"""What a producer may have changed or left unsaid marks its table, and nothing else does."""

import pytest

from cdc_assets.errors import CdcError
from cdc_assets.sources import source_of
from cdc_assets.steps.capture import capture
from cdc_assets.steps.snapshot import snapshot
from tests.kafka.downstream import SECOND, canal, ddl, debezium

NEW, OLD = "3.1.0.Final", "2.4.2.Final"


def said(statement, version=NEW, database="shop"):
    origin = {"version": version, "db": database, "ts_ms": SECOND - 1000}
    return {"source": origin, "databaseName": database, "ddl": statement}


def reasons(lake):
    return {each.name.table: str(each.incomplete or "") for each in lake.lake().tables()}


def assert_marked(lake, cases):
    """Each case's last item is part of its table's reason, or None if the table is whole."""
    found = reasons(lake)
    for number, (*case, expected) in enumerate(cases):
        reason = found[f"t{number}"]
        assert expected in reason if expected else not reason, (case, reason)


@pytest.mark.parametrize("version", [NEW, OLD])
def test_debeziums_values(source, version):
    old = version == OLD
    cases = [
        ("FLOAT", "r", 1.5, "six digits"),
        ("FLOAT", "r", 0, None),
        ("FLOAT", "c", 1.5, None),
        ("FLOAT(5,2)", "r", 1.5, None),
        ("YEAR", "r", 2000, "YEAR 0"),
        ("DATE NOT NULL", "c", 0, "zero date"),
        ("DATE NOT NULL DEFAULT '1970-01-01'", "c", 0, None),
        ("DATE", "c", 0, None),
        ("DATE", "c", None, None),
        ("DATE DEFAULT '0000-00-00'", "c", None, "zero date"),
        ("INT DEFAULT 5", "c", 5, "replace_null_with_default"),
        ("INT NOT NULL DEFAULT 5", "c", 5, None),
        ("DATETIME DEFAULT CURRENT_TIMESTAMP", "c", 0, "replace_null_with_default"),
        ("TEXT", "c", "é 雪 🌵", None),
        ("TEXT", "c", "\ufffd", "U+FFFD"),
        ("TEXT", "r", "\ufffd", None),
        ("TEXT COLLATE utf8mb4_bin", "c", "\ufffd", "U+FFFD" if old else None),
        ("TEXT", "c", "雪".encode().decode("cp1252"), "read as latin1" if old else None),
        ("ENUM('雪')", "c", "雪", None),
        ("ENUM('🌵')", "c", "🌵", "character set"),
    ]
    lake = source("debezium-json")
    for number, (kind, op, value, _) in enumerate(cases):
        row = debezium(op, None, {"id": 1, "v": value}, table=f"t{number}", version=version)
        lake.send(said(f"CREATE TABLE t{number} (id INT PRIMARY KEY, v {kind})", version), row)
    lake.sync()
    assert_marked(lake, cases)


def test_maxwells_values(source):
    cases = [
        ("TIME", "insert", "04:00:00", "wraps"),
        ("TIME", "insert", None, None),
        ("POINT", "insert", "POINT (1 2)", "SRID"),
        ("BIT(9)", "insert", 258, None),
        ("BIT(9)", "bootstrap-insert", 258, "BIT"),
        ("BIT(40)", "insert", 5, "BIT"),
        ("FLOAT", "bootstrap-insert", 1.5, "six digits"),
        ("DATE", "insert", "0000-00-00", "zero month"),
        ("JSON NOT NULL", "insert", None, "JSON's null"),
    ]
    lake, messages = source("maxwell-json"), []
    for number, (kind, op, value, _) in enumerate(cases):
        own = {"database": "shop", "table": f"t{number}", "ts": SECOND // 1000}
        sql = f"CREATE TABLE t{number} (id INT PRIMARY KEY, v {kind})"
        messages += [own | {"type": "table-create", "sql": sql}]
        messages += [own | {"type": op, "data": {"id": 1, "v": value}}]
    lake.sync(*messages)
    assert_marked(lake, cases)


def test_canals_repeated_hour_and_a_default_outside_ascii(source):
    cases = [("2024-10-27 02:30:00", "came twice"), ("2024-10-27 03:30:00", None)]
    lake = source("canal-json", timezone="Europe/Oslo")
    for number, (text, _) in enumerate(cases):
        row = canal("INSERT", {"id": 1, "v": text}, types={"v": "timestamp"}, table=f"t{number}")
        lake.send(ddl(f"CREATE TABLE t{number} (id INT PRIMARY KEY, v TIMESTAMP NULL)"), row)
    lake.sync()
    assert_marked(lake, cases)
    lake.sync(ddl("ALTER TABLE t1 ADD w CHAR(1) DEFAULT 'é'", at=1))
    assert "character set" in reasons(lake)["t1"]


@pytest.mark.parametrize(
    ("origin", "marked"),
    [
        ({"version": NEW}, True),
        ({"version": NEW, "thread": 7}, False),
        ({"version": OLD, "gtid": "3e11fa47-71ca-11e1-9e33-c80aa9429562:23"}, True),
        ({"version": OLD, "gtid": "0-1-23"}, False),
    ],
)
def test_row_without_a_thread_is_of_an_xa_transaction(source, origin, marked):
    lake = source("debezium-json")
    row = debezium("c", None, {"id": 1}, connector="mysql", **origin)
    lake.sync(said("CREATE TABLE items (id INT PRIMARY KEY)", origin["version"]), row)
    assert ("XA" in reasons(lake)["items"]) == marked


@pytest.mark.parametrize(("key", "whole"), [("id", True), ("n", False), (None, True)])
def test_kafka_key_counts_only_once_ddl_or_the_settings_agree(source, key, whole):
    lake = source("debezium-json")
    rows = [
        debezium("r", None, {"id": id, "n": id}, {"id": "int32", "n": "int32"}) for id in (1, 2)
    ]
    lake.sync(*rows, keys=[{"id": 1}, {"id": 2}])
    assert "need not be unique" in reasons(lake)["items"]
    if key:
        lake.configure(key=key)
        row = debezium("c", None, {"id": 3, "n": 3}, {"id": "int32", "n": "int32"}, at=1)
        lake.sync(row, keys=[{"id": 3}])
    else:
        lake.sync(said("CREATE TABLE items (id INT PRIMARY KEY, n INT)"), partition=1)
    assert (not reasons(lake)["items"]) == whole


def test_value_that_comes_after_the_read_of_mysql_stays_marked(pipeline, source):
    db = pipeline.database
    pipeline.run("CREATE TABLE items (id INT PRIMARY KEY, d DATE NOT NULL);")
    lake = source("debezium-json", snapshot_from=pipeline.server.url)
    lake.send(debezium("c", None, {"id": 1, "d": 1}, db=db))
    opened = lake.lake()
    capture(opened, "bus")
    snapshot(opened, opened.tables())
    lake.sync(debezium("c", None, {"id": 2, "d": 0}, db=db))
    assert "zero date" in reasons(lake)["items"]


def test_doctor_refuses_a_server_whose_updates_debezium_leaves_out(pipeline, source):
    lake = source("debezium-json", snapshot_from=pipeline.server.url)
    lake.send(debezium("c", None, {"id": 1}))
    config = lake.lake().config
    pipeline.server.sql("SET GLOBAL binlog_row_value_options = PARTIAL_JSON")
    try:
        with pytest.raises(CdcError, match="Debezium leaves those rows out"):
            list(source_of(config, "bus").check(config))
    finally:
        pipeline.server.sql("SET GLOBAL binlog_row_value_options = ''")
    assert "ok" in dict(source_of(config, "bus").check(config))
