import pyarrow.parquet as pq
import pytest

import cdc_assets
from cdc_assets.lake import partitions
from cdc_assets.steps import repartition
from cdc_assets.steps.compact import compact
from cdc_assets.steps.sync import load, sync
from cdc_assets.steps.upkeep import upkeep
from tests.lakes import data_files, end_grace, settle, succeeded

TABLE = """
    CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(9), shop INT);
    INSERT INTO t VALUES (1, 'a', 1), (2, 'b/c', 2), (3, NULL, 2);
"""
CHANGES = "FROM {db}_changes.t ORDER BY _cdc_seq"


def partition(pipeline, *columns):
    pipeline.configure(tables={f"{pipeline.database}.t": {"partition_by": columns}})


def ids_by_folder(pipeline):
    found = {}
    for path in data_files(pipeline, "*_changes.db/**/*.parquet"):
        below_day = "/".join(str(path).partition("/dt=")[2].split("/")[1:-1])
        found.setdefault(below_day, set()).update(pq.ParquetFile(path).read()["id"].to_pylist())
    return found


def test_old_and_new_changes_follow_a_changed_partition_by(pipeline, clock, monkeypatch):
    end_grace(monkeypatch)
    pipeline.check(TABLE)
    for _ in range(2):
        pipeline.check("UPDATE t SET id = -id;\nUPDATE t SET id = -id")
    clock.advance(days=1)
    pipeline.check("DELETE FROM t WHERE id = 3")
    for _, outcomes in upkeep(lake := pipeline.lake(), lake.tables()):
        succeeded(outcomes)
    null = "__HIVE_DEFAULT_PARTITION__"
    for columns, expected in [
        (["land"], {"land=a": {1, -1}, "land=b%2Fc": {2, -2}, f"land={null}": {3, -3}}),
        (["Shop"], {"shop=1": {1, -1}, "shop=2": {2, -2, 3, -3}}),
        ([], {"": {1, -1, 2, -2, 3, -3}}),
    ]:
        before = pipeline.query(CHANGES)
        partition(pipeline, *columns)
        pipeline.check("UPDATE t SET id = -id")
        assert pipeline.query(CHANGES)[:-4] == before
        assert ids_by_folder(pipeline) == expected
    end_grace(monkeypatch)
    settle(pipeline)
    assert not data_files(pipeline, "**/land=*") | data_files(pipeline, "**/shop=*")


def test_a_change_of_partitions_that_was_cut_short_is_finished(pipeline, clock, monkeypatch):
    partition(pipeline, "land")
    pipeline.check(TABLE)
    pipeline.check("DELETE FROM t WHERE id = 1")
    partition(pipeline, "shop")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(repartition, "_rewritten", lambda *_: 1 / 0)
        pipeline.sync()
    pipeline.run("DELETE FROM t WHERE id = 2")
    load(pipeline.lake())
    clock.advance(days=1)
    load(pipeline.lake())
    assert "is not finished" in compact(pipeline.lake())[0].fault.text
    [(_, outcomes), *_] = upkeep(lake := pipeline.lake(), lake.tables())
    assert succeeded(outcomes)
    pipeline.check()
    assert ids_by_folder(pipeline) == {"shop=1": {1}, "shop=2": {2}}


def test_a_partition_outlasts_a_new_name_and_type_of_its_column(pipeline):
    partition(pipeline, "shop")
    pipeline.check(TABLE)
    pipeline.check("ALTER TABLE t CHANGE shop store BIGINT;\nDELETE FROM t WHERE id = 1")
    partition(pipeline, "store")
    pipeline.check("DELETE FROM t WHERE id = 2")
    assert ids_by_folder(pipeline) == {"shop=1": {1}, "shop=2": {2}}
    partition(pipeline, "stor")
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "partition_by names stor" in fault


@pytest.mark.parametrize("format", ["parquet", "avro"])
@pytest.mark.parametrize("as_format_1", [False, True])
def test_null_and_the_empty_string_keep_their_order_in_a_compacted_day(
    pipeline, clock, monkeypatch, format, as_format_1
):
    def split_by_value(rows, *_):
        for land in dict.fromkeys(rows["land"].to_pylist()):
            yield (land or None,), rows.filter([each == land for each in rows["land"].to_pylist()])

    if as_format_1:
        monkeypatch.setattr(partitions, "split", split_by_value)
    pipeline.configure(lake={"url": "lake", "format": format})
    partition(pipeline, "land")
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY, land VARCHAR(9))")
    lands = ["''", "NULL", "'a'", "''", "NULL", "''"]
    for first in (0, 6):
        rows = (f"({first + at}, {land})" for at, land in enumerate(lands))
        pipeline.check(f"INSERT INTO t VALUES {', '.join(rows)}")
    assert len(data_files(pipeline, f"*_changes.db/**/*.{format}")) == (6 if as_format_1 else 4)
    clock.advance(days=1)
    pipeline.sync()
    succeeded(compact(lake := pipeline.lake(), lake.tables()))
    seqs = [seq for (seq,) in pipeline.query("SELECT _cdc_seq FROM {db}_changes.t ORDER BY 1")]
    for handled in range(12):
        since = seqs[handled - 1] if handled else 0
        pieces = cdc_assets.changes(f"{pipeline.database}.t", pipeline.config_file, since=since)
        assert [id for rows in pieces for id in rows["id"].to_pylist()] == [*range(handled, 12)]
