"""Columns that were retyped or added with a default, in the changes and days from before."""

import duckdb
import pytest

import cdc_assets
from cdc_assets.catalog.iceberg import contents
from cdc_assets.steps.read import read
from cdc_assets.steps.status import status
from tests.iceberg.readers import READERS, assert_iceberg_equal, read_with
from tests.lakes import end_grace, files_holding, settle

ALTER = """
    ALTER TABLE t MODIFY n BIGINT, MODIFY price DECIMAL(12, 4), ADD note CHAR(9) DEFAULT 'was-here',
      ADD day DATE DEFAULT '2001-02-03', DROP gone;
    INSERT INTO t (id, n, note) VALUES (9, 1 << 40, NULL);
"""


@pytest.fixture
def aged(pipeline, clock):
    """A table with a compacted day, an open one and daily rows."""
    pipeline.configure(tables={"*": {"daily": True, "partition_by": "n"}})
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, n INT, price DECIMAL(5, 2), gone INT)")
    for id in (1, 2):
        pipeline.check(f"INSERT INTO t VALUES ({id}, 7, 1.5, 3)")
    clock.advance(days=1)
    pipeline.check("UPDATE t SET n = 8 WHERE id = 1")
    cdc_assets.compact(pipeline.config_file)
    return pipeline


def assert_filled(pipeline, readers=("pyiceberg",)):
    assert_iceberg_equal(pipeline.lake(), readers=readers)
    for suffix in ("_changes", "_daily"):
        rows = read_with("pyiceberg", pipeline.lake(), f"{pipeline.database}{suffix}.t").to_pylist()
        assert {(row["n"], row["note"]) for row in rows if row["id"] == 2} == {(7, "was-here")}


def test_sync_fills_them_in(aged, monkeypatch):
    then = read(aged.lake(), f"{aged.database}.t", "2020-03-02 01:00")
    aged.check(ALTER)
    assert_filled(aged, READERS)
    aged.check("ALTER TABLE t MODIFY note BLOB, ADD more INT DEFAULT 4;\nUPDATE t SET more = 5")
    assert_iceberg_equal(aged.lake(), readers=READERS)
    assert read(aged.lake(), f"{aged.database}.t", "2020-03-02 01:00") == then
    days = f"SELECT count(*) FROM '{aged.folder}/lake/{aged.database}_daily.db/t/*/*/*.parquet'"
    with pytest.raises(duckdb.Error, match="READ_THE_ICEBERG"):
        duckdb.sql(days).fetchall()
    end_grace(monkeypatch)
    settle(aged)
    assert duckdb.sql(days).fetchall() == [(2,)]


def test_a_large_table_is_withheld_until_compact(aged, monkeypatch):
    monkeypatch.setattr(contents, "FILLED_AT_ONCE", 0)
    aged.run(ALTER)
    cdc_assets.capture(aged.config_file)
    cdc_assets.merge(aged.config_file)
    assert not list(aged.folder.glob("lake/iceberg/*_changes/t"))
    [changes, _] = status(aged.lake()).notes
    assert "_changes.t has no Iceberg table, since its older files lack a column" in changes
    cdc_assets.compact(aged.config_file)
    assert status(aged.lake()).notes == []
    assert_filled(aged)


def test_a_mask_takes_a_default_out_again(aged):
    aged.check(ALTER)
    aged.configure(tables={"*.t": {"daily": True, "partition_by": "n", "drop": ["note"]}})
    cdc_assets.confirm_masks(aged.config_file)
    aged.sync()
    assert files_holding(aged.folder / "lake", "was-here") == []
    assert_iceberg_equal(aged.lake())
