"""What an operator sees in Dagster, in good times and in bad."""

import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import dagster as dg
import pytest

import cdc_assets
from cdc_assets.assets import days
from cdc_assets.demo.server import free_port
from cdc_assets.sensors import runs
from cdc_assets.sources.mysql import source
from cdc_assets.sources.mysql.repair import buckets
from tests.assets.daemon import failure
from tests.assets.ui import Ui

CAPTURE, BINLOG = "cdc_capture_main", dg.AssetKey("main_binlog")
SCHEDULED = {"dagster/schedule_name": "cdc_equals_source_schedule"}


@pytest.fixture
def instance():
    """One on disk, as the sensors' states and the checks' history need."""
    with dg.instance_for_test() as instance:
        yield instance


@pytest.fixture
def ui(daemon, pipeline):
    pipeline.configure(tables={"*.a": {"daily": True, "history": True}})
    pipeline.sync()
    daemon.reload()
    daemon.run = partial(in_next_second, daemon.run)
    with Ui(daemon) as ui:
        yield ui


def in_next_second(work, *arguments, **options):
    """Dagster dates a result to the second, and hides one that seems older than its asset."""
    time.sleep(1 - time.time() % 1)
    return work(*arguments, **options)


def health(daemon):
    in_next_second(daemon.evaluate, "cdc_health")


def test_stopped_capture_sensor_is_a_pause_whose_lag_rises(
    ui, daemon, pipeline, clock, monkeypatch
):
    clock.now = datetime.now(UTC)
    monkeypatch.setattr(source, "server_clock", lambda _: clock.ts)
    assert daemon.run(CAPTURE).success and daemon.run("cdc_equals_source").success
    assert ui.checks(BINLOG)["lag"]["status"] == "SUCCEEDED"
    ui.switch(f"{CAPTURE}_sensor", on=False)
    pipeline.run("INSERT INTO a VALUES (3, 3)")
    for seconds in (60, 120):
        clock.advance(seconds=60)
        health(daemon)
        lag = ui.checks(BINLOG)["lag"]
        assert lag["status"] == "FAILED" and f"{CAPTURE}_sensor is stopped" in lag["description"]
        assert lag["lag_seconds"] == pytest.approx(seconds, abs=20)

    assert daemon.run("cdc_equals_source", tags=SCHEDULED).success
    assert "sensor is stopped" in failure(daemon.run("cdc_equals_source"))
    assert pipeline.query("SELECT count(*) FROM {db}_changes.a") == [(0,)]
    assert ui.checks(daemon.key("a"))["equals_source"]["status"] == "SUCCEEDED"

    ui.switch(f"{CAPTURE}_sensor", on=True)
    assert daemon.launch(CAPTURE).success
    assert ui.checks(BINLOG)["lag"]["status"] == "SUCCEEDED"
    pipeline.assert_equal()


def test_capture_run_merges_unless_the_merge_sensor_is_stopped(ui, daemon, pipeline):
    pipeline.run("UPDATE a SET v = 5")
    assert daemon.launch(CAPTURE).success
    pipeline.assert_equal()
    assert daemon.tick("cdc_merge") == "There is nothing new."

    ui.switch("cdc_merge_sensor", on=False)
    pipeline.run("UPDATE a SET v = 6")
    assert daemon.launch(CAPTURE).success
    assert pipeline.query("SELECT max(v) FROM {db}.a") == [(5,)]
    health(daemon)
    assert "cdc_merge_sensor is stopped" in ui.checks(daemon.key("a"))["not_stale"]["description"]


def test_snapshot_reads_and_an_asset_with_nothing_to_do_says_so(ui, daemon, pipeline):
    snapshot = daemon.key("a", "snapshot")
    pipeline.run("SET sql_log_bin = 0;\nINSERT INTO a VALUES (3, 3);\nSET sql_log_bin = 1;")
    assert daemon.materialize([snapshot]).success
    read = daemon.metadata(snapshot)
    assert read["dagster/row_count"] == 3 and "note" not in read

    # Enough commits to push the snapshot out of the table's recent entries.
    for value in range(20):
        pipeline.run(f"UPDATE a SET v = {value} + 10")
        cdc_assets.capture(pipeline.config_file)
    if_needed = {"ops": {"cdc_snapshot_assets": {"config": {"again": False}}}}
    assert daemon.materialize([snapshot], run_config=if_needed).success
    shown = daemon.metadata(snapshot)
    assert "nothing to do" in shown.pop("note") and shown == read

    keys = [daemon.key("a"), daemon.key("a", "history")]
    assert daemon.materialize(keys).success
    built = list(map(daemon.metadata, keys))
    assert daemon.materialize(keys).success
    for shown, before in zip(map(daemon.metadata, keys), built, strict=True):
        assert "nothing to do" in shown.pop("note") and shown == before


def test_day_has_its_total_and_the_source_all_its_rows(ui, daemon, pipeline, clock):
    def insert(first, count):
        rows = ", ".join(f"({key}, 0)" for key in range(first, first + count))
        pipeline.run(f"INSERT INTO a VALUES {rows}")

    changes, clock.now = daemon.key("a", "changes"), datetime.now(UTC)
    insert(10, 5)
    assert daemon.tick(CAPTURE).success
    insert(20, 7)
    assert daemon.run("cdc_equals_source").success
    insert(30, 3)
    assert daemon.materialize([daemon.key("b", "snapshot")]).success
    plotted = daemon.instance.fetch_materializations(BINLOG, limit=9, ascending=True).records
    assert [each.asset_materialization.metadata["rows"].value for each in plotted] == [5, 7, 3]

    insert(100, 100)
    cdc_assets.capture(pipeline.config_file)
    insert(200, 200)
    clock.advance(seconds=100)
    assert daemon.tick(CAPTURE).success
    log, day = daemon.metadata(BINLOG), daemon.metadata(changes)
    assert log["total_rows"] == 315 and log["rows_per_second"] == pytest.approx(3, rel=0.2)
    [latest] = daemon.instance.fetch_materializations(changes, limit=1).records
    query = f"SELECT count(*) FROM {{db}}_changes.a WHERE dt = '{latest.partition_key}'"
    assert pipeline.query(query) == [(day["rows"],)] and day["batch_rows"] == 200


def test_failed_check_stays_in_view_through_merges_and_turns(ui, daemon, pipeline, monkeypatch):
    monkeypatch.setattr(buckets, "SHARE_ROWS", 3000)
    pipeline.check("INSERT INTO a VALUES " + ", ".join(f"({n}, 0)" for n in range(3, 4097)))
    pipeline.run("SET sql_log_bin = 0;\nUPDATE a SET v = 7 WHERE id = 2;\nSET sql_log_bin = 1;")
    assert daemon.run("cdc_unique_key").success
    for _ in range(3):
        assert daemon.run("cdc_equals_source").success
    pipeline.run("UPDATE a SET v = 9 WHERE id = 1")
    assert daemon.launch(CAPTURE).success
    assert daemon.metadata(daemon.key("a"))["dagster/row_count"] == 4096
    shown = ui.checks(daemon.key("a"))
    assert {name: each["status"] for name, each in shown.items()} == {
        "equals_source": "FAILED",
        "unique_key": "SUCCEEDED",
        "not_stale": "SUCCEEDED",
    }
    assert 25 <= shown["equals_source"]["percent_checked"] <= 75
    assert shown["unique_key"]["description"].startswith("Checked 100% of the rows")

    daemon.instance.report_runless_asset_event(dg.AssetMaterialization(daemon.key("a")))
    assert ui.checks(daemon.key("a"))["equals_source"] is None
    health(daemon)
    assert ui.checks(daemon.key("a")) == shown


def test_every_layer_has_its_columns_their_lineage_and_its_automation(ui, daemon, pipeline):
    specs = {spec.key: spec for spec in daemon.defs.resolve_all_asset_specs()}
    for layer, sensor in {
        ("changes",): "capture_main",
        ("snapshot",): "snapshot",
        (): "merge",
        ("compacted",): "nightly",
        ("daily",): "nightly",
        ("history",): "nightly",
    }.items():
        key = daemon.key("a", *layer)
        assert ui.automation(key) == {f"cdc_{sensor}_sensor"}
        name = specs[key].metadata.get("dagster/table_name", f"{pipeline.database}.a")
        columns = [each.name for each in specs[key].metadata["dagster/column_schema"].columns]
        assert columns == cdc_assets.read(name, pipeline.config_file).column_names
        column = "v"
        while key != BINLOG:
            origin = specs[key].metadata["dagster/column_lineage"].deps_by_column[column][0]
            key, column = origin.asset_key, origin.column_name
        assert column == f"{pipeline.database}.a.v"


def test_all_of_a_table_is_materialized_in_one_run_with_its_checks(ui, daemon, pipeline):
    pipeline.run("UPDATE a SET v = 5")
    keys = [BINLOG, daemon.key("a", "changes"), daemon.key("a", "snapshot"), daemon.key("a")]
    job = daemon.defs.resolve_implicit_global_asset_job_def()
    today = datetime.now(UTC).date().isoformat()
    job.execute_in_process(instance=daemon.instance, asset_selection=keys, partition_key=today)
    shown = ui.checks(BINLOG) | ui.checks(daemon.key("a"))
    assert [each["status"] for each in shown.values()] == ["SUCCEEDED"] * 4
    pipeline.assert_equal()


def test_mysql_that_is_down_shows_as_a_failed_source(ui, daemon, pipeline):
    assert daemon.run(CAPTURE).success
    pipeline.configure({"url": f"mysql://root@127.0.0.1:{free_port()}"})
    daemon.reload()
    assert "Cannot connect" in failure(daemon.launch(CAPTURE))
    lag = ui.checks(BINLOG)["lag"]
    assert lag["status"] == "FAILED" and "Cannot connect" in lag["description"]
    assert "has its changes up to" in lag["description"]
    assert "Cannot connect" in failure(daemon.materialize([daemon.key("a", "snapshot")]))
    assert daemon.instance.get_latest_materialization_event(daemon.key("a", "snapshot")) is None


KILLED = """
import os, signal, sys
import dagster as dg
import cdc_assets
from cdc_assets.tables import merging

merging.merge_table = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
job = cdc_assets.build_definitions(sys.argv[1]).resolve_job_def("cdc_capture_main")
job.execute_in_process(instance=dg.DagsterInstance.get(), tags={"dagster/sensor_name": "any"})
"""


def test_killed_worker_shows_as_a_failed_run_and_is_replaced(ui, daemon, pipeline, monkeypatch):
    pipeline.run("UPDATE a SET v = 5")
    worker = subprocess.run([sys.executable, "-c", KILLED, pipeline.config_file], check=False)
    assert worker.returncode == -signal.SIGKILL
    [killed] = daemon.instance.get_runs()
    assert daemon.tick("cdc_merge") == "There is nothing new."
    assert "still at work" not in daemon.evaluate(CAPTURE).skip_message
    assert daemon.instance.get_latest_materialization_event(daemon.key("a")) is None

    later = time.time() + 200
    monkeypatch.setattr(runs, "time", type("Clock", (), {"time": lambda: later}))
    assert daemon.tick("cdc_merge").success
    assert daemon.instance.get_run_by_id(killed.run_id).is_failure
    assert "no sign of life" in daemon.instance.all_logs(killed.run_id)[-1].message
    assert ui.checks(daemon.key("a"))["not_stale"]["status"] == "SUCCEEDED"
    pipeline.assert_equal()


def test_failing_sink_shows_its_fault_and_the_lake_goes_on(daemon, pipeline):
    pipeline.configure(sinks={"out": {"type": "hudi", "url": "hudi", "include": "*.a"}})
    pipeline.sync()
    daemon.reload()
    sink, folder = dg.AssetKey("out_sink"), pipeline.folder / "hudi"
    moved = shutil.move(folder, pipeline.folder / "away")
    folder.write_text("A file is in the folder's place.")
    pipeline.run("UPDATE a SET v = 5")
    with Ui(daemon) as ui:
        assert daemon.launch(CAPTURE).success
        assert "hudi" in failure(daemon.tick("cdc_publish_out"))
        shown = ui.checks(sink)["delivering"]
        assert shown["status"] == "FAILED" and "hudi" in shown["description"]
        pipeline.assert_equal()

        folder.unlink()
        shutil.move(moved, folder)
        assert daemon.run("cdc_publish_out").success
        assert {each["status"] for each in ui.checks(sink).values()} == {"SUCCEEDED"}


def test_old_check_results_go_and_the_latest_stay(ui, daemon, pipeline, monkeypatch):
    def count(table, where="1"):
        path = daemon.instance.event_log_storage.path_for_shard("index")
        with closing(sqlite3.connect(path)) as database:
            return database.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchone()[0]

    health(daemon)
    for value in range(3):
        pipeline.run(f"UPDATE a SET v = {value} + 10")
        assert daemon.launch(CAPTURE).success
    shown = ui.checks(daemon.key("a"))
    assert count("asset_check_executions") == 9 and count("event_logs", "run_id = ''") == 3

    class Later(datetime):
        @classmethod
        def now(cls, zone=UTC):
            return datetime.now(zone) + timedelta(days=4)

    monkeypatch.setattr(days, "datetime", Later)
    assert failure(daemon.run("cdc_nightly")) == ""
    assert count("asset_check_executions") == 3 and count("event_logs", "run_id = ''") == 1
    assert ui.checks(daemon.key("a")) == shown

    def refuse(_):
        raise Exception("Not allowed to delete runs from user cloud")

    assert daemon.run("cdc_merge").success
    monkeypatch.setattr(daemon.instance, "delete_run", refuse)
    assert failure(daemon.run("cdc_nightly")) == ""
