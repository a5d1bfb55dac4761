"""The scenarios of the MySQL source, through each real Debezium. No table may be wrong and ok."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

from cdc_assets.steps.status import source_status
from tests.kafka.disorder import disordered
from tests.kafka.downstream import following
from tests.kafka.tables import CHANGES, DDL, TABLES, UNCHANGED_BY_DEBEZIUM, edge_tables
from tests.kafka.verdicts import verdicts, wrong
from tests.lakes import files_holding
from tests.pipeline import assert_equals_source
from tests.scenarios.test_scenarios import Scenario
from tests.servers.debezium import BARE, JSON, VERSIONS, Debezium, avro
from tests.servers.mysql import start

pytestmark = pytest.mark.jvm
each_debezium = pytest.mark.parametrize("version", VERSIONS)
# As docs/from-debezium.md advises.
ADVISED = {"skipped.operations": "none", "enable.time.adjuster": "false"}
ADJUSTED = {"sanitize.field.names": "true", "field.name.adjustment.mode": "avro"}
# At the others Debezium stops, on DDL that it cannot parse or follow, or that is not logged.
LEFT_OUT = ("moved-columns", "quoting", "unlogged-ddl")
# A zero date that comes as NULL, and a BOOL of 2 that comes as true, look like any other.
WITHOUT_A_SIGN = {"read_zero_date", "logged_zero_date", "logged_bool"}


def mysql_for(version):
    """The older ones do not know 8.4."""
    return "8.4" if version >= "3" else "5.7"


def scenarios_for(version):
    folder, server = Path(__file__).parents[1] / "scenarios/rows", mysql_for(version)
    found = [Scenario(path) for path in sorted(folder.glob("*.sql"))]
    for each in found:
        # Debezium needs full row images, with no diffs of JSON.
        each.steps = [re.sub("MINIMAL|NOBLOB", "FULL", step) for step in each.steps]
        each.steps = [re.sub("'?PARTIAL_JSON'?", "''", step) for step in each.steps]
        # Its latest parser wants the database named.
        named = f"ALTER DATABASE {each.database} CHARACTER"
        each.steps = [step.replace("ALTER DATABASE CHARACTER", named) for step in each.steps]
    return [
        each
        for each in found
        if server in (each.header("servers") or [server]) and each.path.stem not in LEFT_OUT
    ]


@each_debezium
def test_scenarios_are_equal_or_flagged(version, pipeline_on, mock, tmp_path):
    scenarios, counts = scenarios_for(version), Counter()
    with start(mysql_for(version), tmp_path / "mysql") as server:
        pipeline = pipeline_on(server)
        for each in scenarios:
            server.sql(f"CREATE DATABASE {each.database} CHARACTER SET utf8mb4")
            each.run(server, 0)
        lake = following(mock, tmp_path / "lake", "debezium-json")
        lake.configure(replace_null_with_default=version < "2")
        settings = ADVISED | {"database.include.list": f"{pipeline.database},case_.*"}
        encodings = {"json": JSON | {"converter.replace.null.with.default": "false"}}
        with Debezium(pipeline, version, encodings, settings) as debezium:
            for step in range(max(len(each.steps) for each in scenarios)):
                for each in scenarios:
                    if 0 < step < len(each.steps):
                        each.run(server, step)
                lake.deliver(debezium.records()["json"])
                lake.sync()
                found = verdicts(lake, server, [each.database for each in scenarios])
                assert not wrong(found), step
                counts.update(found.values())
    # The converter of 1.9 cannot send NULL in a column with a default, which flags more tables.
    assert counts["equal"] > counts["flagged"] / (2 if version < "2" else 1)


@each_debezium
def test_each_value_that_it_changes_is_equal_or_flagged(version, pipeline_on, server_of, mock):
    pipeline = pipeline_on(server_of(mysql_for(version)))
    pipeline.run(edge_tables("read"))
    with Debezium(pipeline, version) as debezium:
        records = debezium.records()["json"]
        pipeline.run(edge_tables("logged"))
        records += debezium.records()["json"]
    lake = following(mock, pipeline.folder / "lake2", "debezium-json")
    lake.deliver(records)
    lake.sync()
    found = verdicts(lake, pipeline.server, [pipeline.database])
    print(wrong(found))
    assert {name.split(".")[1] for name in wrong(found)} <= WITHOUT_A_SIGN
    assert found[f"{pipeline.database}.logged_float"] == "equal"

    mirror = following(mock, pipeline.folder / "lake3", "debezium-json")
    mirror.configure(snapshot_from=pipeline.server.url)
    mirror.deliver(records)
    mirror.sync()
    found = verdicts(mirror, pipeline.server, [pipeline.database])
    assert found == dict.fromkeys(found, "equal")


@each_debezium
def test_values_keys_and_ddl_in_each_encoding(version, pipeline_on, server_of, mock, registry):
    pipeline = pipeline_on(server_of(mysql_for(version)))
    server, database = pipeline.server, pipeline.database
    pipeline.run(TABLES + UNCHANGED_BY_DEBEZIUM)
    encodings = {"avro": avro(registry), "bare": BARE, "json": JSON}
    with Debezium(pipeline, version, encodings, ADVISED | ADJUSTED) as debezium:
        snapshot = debezium.records()
        pipeline.run("".join(CHANGES).replace("2001-02-00", "2001-02-03") + DDL)
        pipeline.run("UPDATE numbers SET f = IF(id = 11, 16777216, 0.1) WHERE f = 0;")
        changes = debezium.records()

    def lake(name, encoding, **settings):
        format = "debezium-avro" if encoding == "avro" else "debezium-json"
        settings |= {"schema_registry": registry.url}
        return following(mock, pipeline.folder / name, format, **settings)

    for encoding in encodings:
        records = snapshot[encoding] + changes[encoding]
        steady = lake(encoding, encoding)
        for piece in (snapshot, changes):
            steady.deliver(piece[encoding])
            steady.sync()
        found = verdicts(steady, server, [database])
        assert found == dict.fromkeys(found, "equal"), encoding
        for seed in range(2):
            shaken = lake(f"{encoding}{seed}", encoding)
            for run in disordered(records, random.Random(f"{version}{encoding}{seed}")):
                shaken.deliver(run)
                shaken.sync(faults=None)
            assert not wrong(verdicts(shaken, server, [database])), (encoding, seed)

    repaired = lake("repaired", "avro", snapshot_from=server.url)
    for run in disordered(snapshot["avro"] + changes["avro"], random.Random(version)):
        repaired.deliver(run)
        repaired.sync(faults=None)
    assert not wrong(verdicts(repaired, server, [database]))


def test_compressed_transactions_keep_their_equal_changes(pipeline, mock):
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, v INT);\nCREATE TABLE bag (n INT);")
    pipeline.run("INSERT INTO t VALUES (1, 0);\nINSERT INTO bag VALUES (0);")
    lake = following(mock, pipeline.folder / "lake2", "debezium-json")
    with Debezium(pipeline) as debezium:
        lake.deliver(debezium.records()["json"])
        pipeline.run(
            "SET binlog_transaction_compression = ON;\nBEGIN;\nUPDATE t SET v = 1;\n"
            "UPDATE t SET v = 0;\nUPDATE t SET v = 1;\nINSERT INTO bag VALUES (1);\n"
            "INSERT INTO bag VALUES (1);\nCOMMIT;\nINSERT INTO t VALUES (2, 2);\n"
            "INSERT INTO bag VALUES (2);"
        )
        changes = debezium.records()["json"]
    for _ in range(2):
        lake.deliver(changes)
        lake.sync()
        found = verdicts(lake, pipeline.server, [pipeline.database])
        assert found == dict.fromkeys(found, "equal"), [(e.value or b"")[-420:] for e in changes]


@pytest.mark.parametrize("mirrored", [False, True])
def test_what_the_connector_leaves_out_stays_out(pipeline, mock, mirrored):
    db = pipeline.database
    pipeline.run(
        "CREATE TABLE orders (id INT PRIMARY KEY, n INT, pin TEXT, data VARBINARY(9));\n"
        "INSERT INTO orders VALUES (1, 1, 'private', 0x0102FF), (2, 1, 'private', NULL);\n"
        "CREATE TABLE cards (id INT PRIMARY KEY, pan TEXT);\n"
        "INSERT INTO cards VALUES (1, 'private');"
    )
    settings = {"table.include.list": f"{db}.orders,{db}.zz", "binary.handling.mode": "hex"}
    settings |= {"column.exclude.list": f"{db}.orders.pin", "message.key.columns": f"{db}.orders:n"}
    own = {"snapshot_from": pipeline.server.url, "include": f"{db}.*"} if mirrored else {}
    lake = following(mock, pipeline.folder / "lake2", "debezium-json", binary="hex", **own)
    with Debezium(pipeline, settings=settings) as debezium:
        lake.deliver(debezium.records()["json"])
        lake.sync()
        assert lake.rows(f"{db}.orders") == [(1, 1, b"\1\2\xff"), (2, 1, None)]
        assert not lake.table(f"{db}.orders").incomplete and lake.table(f"{db}.cards").incomplete
        pipeline.run(
            "CREATE TABLE _orders_gho LIKE orders;\nINSERT INTO _orders_gho SELECT * FROM orders;\n"
            "RENAME TABLE orders TO _orders_del, _orders_gho TO orders;\n"
            "INSERT INTO orders VALUES (3, 3, 'private', '');"
        )
        lake.deliver(debezium.records()["json"])
    lake.sync()
    assert lake.rows(f"{db}.orders") == [(1, 1, b"\1\2\xff"), (2, 1, None), (3, 3, b"")]
    assert bool(lake.table(f"{db}.orders").incomplete) != mirrored
    assert not files_holding(lake.config_file.parent, "private")
    assert "sends no TRUNCATE" in source_status(lake.lake(), "bus").warnings[0]


def test_names_follow_a_server_that_keeps_them_in_lower_case(pipeline_on, mock, tmp_path):
    with start("5.7", tmp_path / "mysql", options=["--lower-case-table-names=1"]) as server:
        pipeline = pipeline_on(server)
        pipeline.run("CREATE TABLE Orders (id INT PRIMARY KEY);\nINSERT INTO Orders VALUES (1);")
        lake = following(mock, tmp_path / "lake", "debezium-json")
        with Debezium(pipeline, "1.9.7") as debezium:
            for script in (
                "",
                "TRUNCATE ORDERS;\nINSERT INTO Orders VALUES (2);\nCREATE TABLE NewOne (n INT);",
                "INSERT INTO NEWONE VALUES (1);\nALTER TABLE newONE ADD m INT DEFAULT 3;",
            ):
                pipeline.run(script)
                lake.deliver(debezium.records()["json"])
                lake.sync()
        found = verdicts(lake, server, [pipeline.database])
    assert found == {f"{pipeline.database}.{name}": "equal" for name in ("orders", "newone", "zz")}


@pytest.mark.parametrize("deletes", ["tombstone", "rewrite"])
def test_flattened_records(pipeline, mock, registry, deletes):
    pipeline.run(
        "CREATE TABLE t (id INT, day DATE, price DECIMAL(6,2), PRIMARY KEY (id, day));\n"
        "INSERT INTO t VALUES (1, '2024-01-02', 1.5), (2, '2024-01-03', NULL), (3, 20240104, 3);"
    )
    flatten = {"flatten.delete.tombstone.handling.mode": deletes}
    encodings = {"avro": avro(registry) | flatten, "json": JSON | flatten}
    with Debezium(pipeline, encodings=encodings) as debezium:
        first = debezium.records()
        pipeline.run("DELETE FROM t WHERE id = 2;\nUPDATE t SET id = 4, price = -1 WHERE id = 3;")
        second = debezium.records()
    for format in encodings:
        own = {"table": "shop.t", "schema_registry": registry.url}
        lake = following(mock, pipeline.folder / format, format, **own)
        lake.deliver(each for each in first[format] + second[format] if each.topic.endswith(".t"))
        lake.sync()
        assert_equals_source(lake.read("shop.t"), pipeline.server, pipeline.database, "t")
