"""`changes` and `tail` give each change once, in order, from any position."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

import cdc_assets
from cdc_assets import CdcError, ConfigError
from cdc_assets.sinks import batches
from tests.lakes import files_holding
from tests.released.test_capture_goes_on import unpack

COMMAND = Path(sys.executable).with_name("cdc-assets")


def rows_of(pipeline, name="t", **options):
    pieces = cdc_assets.changes(f"{pipeline.database}.{name}", pipeline.config_file, **options)
    return [row for piece in pieces for row in piece.to_pylist()]


def apply(held, rows, columns=("id", "v")):
    for row in rows:
        held[tuple(map(row.get, columns))] += (
            1 if row["_cdc_op"].endswith(("insert", "after")) else -1
        )
    return +held if min(held.values(), default=0) >= 0 else None


@pytest.mark.parametrize("seed", range(2))
def test_a_consumer_that_stops_anywhere_ends_with_the_table(pipeline, monkeypatch, seed):
    monkeypatch.setattr(batches, "_BATCH_ROWS", 3)
    draw, held, position = random.Random(seed), Counter(), 0
    pipeline.check(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT);\nINSERT INTO t VALUES (0, 0), (1, 1)"
    )
    statements = [
        "TRUNCATE t",
        "ALTER TABLE t ADD note TEXT",
        *(f"REPLACE INTO t (id, v) VALUES ({n % 5}, {n}), ({n % 3 + 5}, {n})" for n in range(5)),
        "UPDATE t SET v = v + 1",
        "DELETE FROM t WHERE id % 2",
        "SET sql_log_bin = 0;\nUPDATE t SET v = -v;\nSET sql_log_bin = 1",
    ]
    draw.shuffle(statements)
    for statement in statements:
        pipeline.run(statement)
        if "sql_log_bin" in statement:
            cdc_assets.snapshot(pipeline.config_file, again=True)
        pipeline.sync()
        rows = rows_of(pipeline, since=position, existing=True)
        rows = rows[: draw.randint(0, len(rows))] if position else rows
        held = apply(held, rows)
        position = rows[-1]["_cdc_seq"] if rows else position
    held = apply(held, rows_of(pipeline, since=position, existing=True))
    assert held == Counter(pipeline.run("SELECT id, v FROM t"))


def test_the_rows_are_those_of_the_changes_table(pipeline):
    name = f"{pipeline.database}.t"
    pipeline.configure(tables={name: {"drop": ["secret"]}})
    pipeline.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, gone TEXT, secret TEXT, d DATE)")
    pipeline.sync()
    pipeline.run(
        """SET sql_mode = '';
        INSERT INTO t VALUES (1, 1, 'x', 'private', '0000-00-00');
        ALTER TABLE t RENAME COLUMN a TO b, DROP gone, MODIFY id BIGINT;
        UPDATE t SET b = 2;
        TRUNCATE t"""
    )
    pipeline.sync()
    query = f"SELECT * EXCLUDE (dt) FROM {pipeline.database}_changes.t ORDER BY _cdc_seq"
    expected = cdc_assets.sql(query, pipeline.config_file)
    found = pa.concat_tables(cdc_assets.changes(name, lake=pipeline.folder / "lake"))
    assert found.drop_columns("_cdc_table").equals(expected) and len(found) == 4
    assert "private" not in repr(found.to_pylist()) and "_cdc_raw_d" in found.column_names


def test_only_the_last_existing_row_has_a_position(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY);\nINSERT INTO t VALUES (1), (2), (3)")
    *first, last = (row["_cdc_seq"] for row in rows_of(pipeline, existing=True))
    assert first == [0, 0] and rows_of(pipeline, since=last) == []
    with pytest.raises(ConfigError, match="no position in this lake"):
        rows_of(pipeline, since=last + 1000)


def test_a_position_that_retention_has_passed_is_refused(pipeline, clock):
    pipeline.configure(tables={f"{pipeline.database}.t": {"retention": "1d"}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
    for day in range(1, 5):
        clock.advance(days=1)
        pipeline.check(f"INSERT INTO t VALUES ({day})")
    cdc_assets.compact(pipeline.config_file)
    with pytest.raises(CdcError, match="Retention has removed") as refused:
        rows_of(pipeline)
    earliest = int(refused.value.fix.split(" is ")[1].split(".")[0])
    assert [row["id"] for row in rows_of(pipeline, since=earliest)][-1] == 4
    assert len(rows_of(pipeline, existing=True)) == 4


def test_a_waiting_reader_goes_on_after_an_erase(pipeline, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_ROWS", 1)
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    for row in ("1, 'a'", "2, 'b'", "3, 'private'"):
        pipeline.check(f"INSERT INTO t VALUES ({row})")
    pipeline.check("DELETE FROM t WHERE id = 3")
    name = f"{pipeline.database}.t"
    pieces = cdc_assets.changes(name, pipeline.config_file, wait=True)
    seen = next(pieces)["id"].to_pylist()
    cdc_assets.erase(name, ["3"], pipeline.config_file)
    assert not files_holding(pipeline.folder / "lake", "private")
    pipeline.check("INSERT INTO t VALUES (4, 'd')")
    while 4 not in seen:
        seen += next(pieces)["id"].to_pylist()
    assert seen == [1, 2, 4]


def test_tail_prints_all_tables_in_commit_order_and_can_wait(pipeline):
    pipeline.check("CREATE TABLE a (id INT PRIMARY KEY);\nCREATE TABLE b (v TEXT, raw BLOB)")
    pipeline.check(
        """INSERT INTO a VALUES (1);
        INSERT INTO b VALUES ('x\\ry\\n', 0xff);
        INSERT INTO a VALUES (2)"""
    )
    assert [row.get("id") for row in rows_of(pipeline, "*")] == [1, None, 2]
    command = [COMMAND, "tail", "--follow", "-c", pipeline.config_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tail:
        try:
            rows = [json.loads(tail.stdout.readline()) for _ in range(3)]
            pipeline.check("CREATE TABLE c (n INT);\nINSERT INTO c VALUES (7)")
            rows.append(json.loads(tail.stdout.readline()))
        finally:
            tail.kill()
    assert [row["_cdc_table"][-1] for row in rows] == ["a", "b", "a", "c"]
    assert (rows[1]["v"], rows[1]["raw"], rows[3]["n"]) == ("x\ry\n", "ff", 7)


def test_a_reset_without_changes_in_an_old_lake_is_refused(tmp_path):
    config, refused = unpack(tmp_path), []
    for table in cdc_assets.status(config).tables:
        try:
            list(cdc_assets.changes(table.name, config))
        except CdcError as error:
            refused.append(str(error))
    assert any("release 0.1.0" in each for each in refused), refused


def test_rows_in_todays_schema_need_no_sql_and_are_the_same(pipeline, monkeypatch):
    pipeline.run(
        "CREATE TABLE t (id INT PRIMARY KEY, gone TEXT, _cdc_op TINYINT, a BIGINT UNSIGNED,"
        " b DECIMAL(65,2), c FLOAT, d DATE, e DATETIME, f TIMESTAMP NULL, g BLOB, h BIT, i TIME)"
    )
    pipeline.sync()
    pipeline.run("INSERT INTO t (id, gone) VALUES (1, 'x');\nALTER TABLE t DROP gone")
    pipeline.sync()
    [first] = rows_of(pipeline)
    pipeline.run(
        "SET sql_mode = '';\nINSERT INTO t VALUES"
        " (2, 3, 4, 5.5, 6.5, '0000-00-00', '9999-12-31', '2027-01-31', 0xff, 1, '-1:00')"
    )
    pipeline.sync()
    query = f"SELECT * EXCLUDE (dt) FROM {pipeline.database}_changes.t WHERE id = 2"
    expected = cdc_assets.sql(query, pipeline.config_file)
    monkeypatch.setattr("duckdb.connect", None)
    name = f"{pipeline.database}.t"
    [found] = cdc_assets.changes(name, pipeline.config_file, since=first["_cdc_seq"])
    assert found.drop_columns("_cdc_table").equals(expected)
    assert found["_cdc_table"].to_pylist() == [name]
