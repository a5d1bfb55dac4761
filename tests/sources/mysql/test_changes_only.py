"""Tables under `snapshot: false`, which have changes and no current rows."""

import json

import pytest

import cdc_assets
from cdc_assets import CdcError
from cdc_assets.steps.clean import clean
from tests.kafka.tables import publish_to
from tests.lakes import files_holding

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, note TEXT);\nINSERT INTO t VALUES (1, 'earlier-row')"


def changes_only(pipeline, pattern="t", **settings):
    pipeline.configure(tables={f"{pipeline.database}.{pattern}": {"snapshot": False, **settings}})


def changes(pipeline, name="t"):
    return pipeline.query(f"SELECT _cdc_op, id FROM {{db}}_changes.{name} ORDER BY _cdc_seq")


def gaps(pipeline):
    found = cdc_assets.status(pipeline.config_file)
    assert not found.faults
    return " ".join(gap.reason for gap in found.sources[0].gaps)


def test_changes_reach_the_lake_and_a_sink_and_no_row_is_read(pipeline, mock):
    config, name = pipeline.config_file, f"{pipeline.database}.t"
    pipeline.run(TABLE)
    changes_only(pipeline, "*")
    publish_to(pipeline, mock, "json", partition=0)
    assert cdc_assets.plan(config)[0].tables == []
    pipeline.sync()
    pipeline.run("""
        INSERT INTO t VALUES (2, 'a');
        ALTER TABLE t MODIFY note BLOB, ADD v INT;
        TRUNCATE t;
        INSERT INTO t VALUES (3, 'b', 1);
        CREATE TABLE born (id INT PRIMARY KEY);
        INSERT INTO born VALUES (1)
    """)
    fetched = pipeline.rows_fetched()
    assert not pipeline.sync().snapshots and cdc_assets.snapshot(config, again=True) == []
    assert pipeline.rows_fetched() == fetched and not files_holding(pipeline.folder, "earlier-row")
    assert changes(pipeline) == [("insert", 2), ("insert", 3)] and changes(pipeline, "born")
    assert [json.loads(each.value())["id"] for each in mock.read(name)] == [2, 3]
    assert {each.state for each in cdc_assets.status(config).tables} == {"changes_only"}
    assert "truncated" in gaps(pipeline)
    assert "snapshot: false" in cdc_assets.verify(config)[0].fault
    for read in (lambda: pipeline.query("FROM {db}.born"), lambda: pipeline.read("t")):
        with pytest.raises(CdcError, match="snapshot: false"):
            read()

    pipeline.run("RENAME TABLE born TO moved;\nDROP TABLE moved;\nCREATE TABLE born (id INT)")
    pipeline.sync()
    pipeline.configure(tables={})
    assert len(pipeline.check("DELETE FROM t").snapshots) == 2


def test_a_cascade_through_it_is_a_gap_and_still_reaches_its_children(pipeline):
    changes_only(pipeline)
    pipeline.run("""
        CREATE TABLE top (id INT PRIMARY KEY);
        CREATE TABLE t (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE);
        CREATE TABLE low (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO top VALUES (1), (2), (3);
        INSERT INTO t SELECT * FROM top;
        INSERT INTO low SELECT * FROM top
    """)
    pipeline.sync()
    pipeline.run("DELETE FROM top WHERE id = 1;\nDELETE FROM t WHERE id = 2")
    pipeline.sync()
    assert pipeline.query("FROM {db}.low") == [(3,)] and "cascaded" in gaps(pipeline)
    assert [each.differing for each in cdc_assets.verify(pipeline.config_file)] == [0, 0]


def test_the_setting_stops_a_first_load_and_leaves_a_loaded_table_its_rows(pipeline, caplog):
    pipeline.check(TABLE)
    pipeline.run("SET sql_log_bin = 0;\nCREATE TABLE late (id INT);\nSET sql_log_bin = 1")
    cdc_assets.capture(pipeline.config_file)
    changes_only(pipeline, "*")
    pipeline.run("ALTER TABLE t MODIFY note BLOB")
    assert [each.table.name.table for each in pipeline.sync().snapshots] == ["t"]
    assert pipeline.query("FROM {db}.t") == [(1, b"earlier-row")]
    assert "keeps its current rows" in caplog.text


def test_retention_and_erase_remove_its_changes(pipeline, clock):
    pipeline.run(TABLE)
    changes_only(pipeline, retention="1d")
    pipeline.sync()
    for day in range(2, 6):
        pipeline.run(f"INSERT INTO t VALUES ({day}, 'private-{day}')")
        pipeline.sync()
        clock.advance(days=1)
    pipeline.run("DELETE FROM t WHERE id = 5")
    pipeline.sync()
    assert [each.fault for each in clean(pipeline.lake())] == [None]
    assert changes(pipeline) == [("insert", 5), ("delete", 5)]
    cdc_assets.erase(f"{pipeline.database}.t", ["5"], config=pipeline.config_file)
    assert changes(pipeline) == [] and not files_holding(pipeline.folder, "private-5")
    pipeline.configure(tables={})
    pipeline.check()
