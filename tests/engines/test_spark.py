"""The same steps on Spark as on DuckDB."""

import os
import shutil
import signal
import threading
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

from cdc_assets.demo.server import free_port
from cdc_assets.engines import DuckDB, engine_for
from cdc_assets.engines.spark import Spark
from cdc_assets.errors import CdcError, Conflict, DamagedFile
from cdc_assets.lake import layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import ChangeSet
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.merge import merge
from cdc_assets.steps.sync import load, sync
from cdc_assets.tables import ranges
from tests.lakes import succeeded
from tests.scenarios.cases import STEPS

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT);\nINSERT INTO t VALUES (1, 0), (2, 0);\n"


def use(pipeline, spark):
    pipeline.configure(engine=spark and {"url": spark.url, "min_size": 0})


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_ROWS", 2)


def test_small_job_stays_local_without_calling_the_server(pipeline):
    pipeline.configure(engine={"url": f"hive://127.0.0.1:{free_port()}", "min_size": "1MB"})
    pipeline.check(TABLE)
    with engine_for(pipeline.lake(), 999_999) as engine:
        assert isinstance(engine, DuckDB)


def test_server_that_is_down_fails_the_table_and_loses_nothing(pipeline):
    pipeline.configure(engine={"url": f"hive://127.0.0.1:{free_port()}", "min_size": 0})
    pipeline.run(TABLE)
    [fault] = map(str, sync(pipeline.lake()).faults)
    assert "Could not connect" in fault
    use(pipeline, None)
    pipeline.check()


@pytest.mark.jvm
def test_merges_equal_mysql_and_the_engines_take_turns(pipeline, spark, small_ranges):
    for step in STEPS:
        use(pipeline, spark)
        pipeline.check(step)
    lake = pipeline.lake()
    for table in lake.tables():
        assert all(
            file.crc32 is None for file in lake.current(table).files if table.name.table != "pairs"
        )
    assert lake.store.names(layout.SCRATCH) == []
    # Each change must find its row in the ranges that the other engine cut.
    use(pipeline, None)
    pipeline.check("UPDATE pairs SET n = 0;\nUPDATE kinds SET tiny = 0;\nUPDATE bag SET weight = 9")


@pytest.mark.jvm
def test_each_engine_builds_on_the_patches_of_the_other(pipeline, spark, monkeypatch):
    monkeypatch.setattr(ranges, "DELTA_MIN_BYTES", 0)
    monkeypatch.setattr(ranges, "DELTA_SHARE", 4)
    pipeline.check(TABLE)
    for engine, change in (
        (spark, "UPDATE t SET n = 1 WHERE id = 1"),
        (None, "DELETE FROM t WHERE id = 2"),
        (spark, "INSERT INTO t VALUES (2, 2)"),
        (spark, "ALTER TABLE t ADD m INT DEFAULT 3"),
    ):
        use(pipeline, engine)
        pipeline.check(change)
        assert pipeline.lake().current(pipeline.table("t")).has_deltas != change.startswith("ALTER")


@pytest.mark.jvm
@pytest.mark.parametrize(
    ("timestamps", "format"), [("int96", "parquet"), ("micros_ntz", "parquet"), ("text", "avro")]
)
def test_files_have_the_same_encodings_on_both_engines(
    pipeline_on, mysql, spark, timestamps, format
):
    pipeline = pipeline_on(mysql, lake={"timestamps": timestamps, "format": format})
    pipeline.configure({"include": [f"{pipeline.database}.kinds"]})
    encodings = []
    for engine, step in zip((None, spark), STEPS, strict=False):
        use(pipeline, engine)
        pipeline.check(step)
        [file] = pipeline.lake().current(pipeline.table("kinds")).files
        schema = pq.ParquetFile(pipeline.folder / "lake" / file.path).schema
        encodings.append([(each.name, each.physical_type, each.length) for each in schema])
    assert encodings[0] == encodings[1]


@pytest.mark.jvm
def test_missing_file_is_named_and_not_passed_over(pipeline, spark):
    pipeline.check(TABLE)
    use(pipeline, spark)
    lake = pipeline.lake()
    [file] = lake.current(pipeline.table("t")).files
    lake.store.remove(file.path)
    with Spark(lake) as engine, pytest.raises(DamagedFile, match="is missing"):
        engine.scan([file], ROW_FIELDS)


@pytest.mark.jvm
def test_job_whose_scratch_folder_was_removed_does_not_count(pipeline, spark):
    use(pipeline, spark)
    lake = pipeline.lake()
    with pytest.raises(Conflict, match="scratch folder"), Spark(lake):
        lake.store.remove(layout.SCRATCH)


@pytest.mark.jvm
def test_lake_that_spark_cannot_see_is_refused(pipeline, spark, monkeypatch):
    use(pipeline, spark)
    lake = pipeline.lake()
    monkeypatch.setattr(lake.store, "url", lambda path="": f"file://{pipeline.folder}/no/{path}")
    with pytest.raises(CdcError, match="Spark cannot read the lake"):
        Spark(lake)


@pytest.mark.jvm
def test_interrupt_cancels_the_queries_of_every_thread(pipeline, spark):
    use(pipeline, spark)
    with Spark(pipeline.lake()) as engine:
        some = engine.materialize("SELECT UNNEST(GENERATE_SERIES(1, 1000000)) AS n")
        # Spark ends a task only between batches of its input, so a huge join would not do.
        pause = "JAVA_METHOD('java.lang.Thread', 'sleep', CAST(1 + n % 2 AS BIGINT))"
        endless = f"SELECT COUNT(*) FROM {some} AS numbers WHERE {pause} <> ''"
        interrupt = threading.Timer(5, os.kill, (os.getpid(), signal.SIGINT))
        with ExitStack() as stack, pytest.raises(KeyboardInterrupt):
            stack.callback(interrupt.cancel)
            interrupt.start()
            engine.map(engine.rows, [endless, endless])
    # Their tasks would hold every core of the server for many minutes.
    assert spark.sql("SELECT COUNT(*) FROM RANGE(10)") == [(10,)]


@pytest.mark.jvm
def test_compaction_daily_and_history_are_equal_on_both_engines(pipeline, spark, clock, tmp_path):
    settings = {"daily": True, "history": True, "deletes": "keep"}
    pipeline.configure(tables={f"{pipeline.database}.*": settings})
    for script in (
        TABLE + "CREATE TABLE bag (n DOUBLE);\nINSERT INTO bag VALUES (1), (1), (NULL), (0)",
        "UPDATE t SET n = 1;\nTRUNCATE bag;\nINSERT INTO bag VALUES (1), (2), (2), (-0e0)",
        "UPDATE t SET id = 3 WHERE id = 1;\nALTER TABLE t ADD at DATETIME DEFAULT '1000-01-01'",
        "DELETE FROM t WHERE id = 2;\nDELETE FROM bag WHERE n = 2 LIMIT 1",
    ):
        clock.advance(hours=1)
        pipeline.run(script)
        load(pipeline.lake())
    clock.advance(days=1)
    load(pipeline.lake())
    saved, results = shutil.copytree(pipeline.folder / "lake", tmp_path / "saved"), []
    for engine in (None, spark):
        shutil.rmtree(pipeline.folder / "lake")
        shutil.copytree(saved, pipeline.folder / "lake")
        use(pipeline, engine)
        for step in (merge, compact, daily, history):
            lake = pipeline.lake()
            assert succeeded(step(lake, lake.tables()))
        kinds = ("", "_changes", "_daily", "_history")
        selects = [f"FROM {{db}}{kind}.{name}" for kind in kinds for name in ("t", "bag")]
        # As text, since -0.0 equals 0.0.
        results.append([sorted(map(repr, pipeline.query(select))) for select in selects])
    assert all(results[0]) and results[0] == results[1]
    entries = Stream(pipeline.lake(), pipeline.table("t")).entries()
    assert any(each.files[0].crc32 is None for each in entries if isinstance(each, ChangeSet))
