import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

import cdc_assets
from cdc_assets.config.dagster import STARTED_AT
from cdc_assets.demo.server import free_port
from cdc_assets.lake import lake as lake_module
from cdc_assets.lake.read_progress import ProgressNotes, read_progress
from cdc_assets.model.status import ReadProgress
from cdc_assets.sensors import runs
from cdc_assets.sensors.retention import delete_old_runs
from tests.assets.daemon import WORK, failure
from tests.lakes import data_files
from tests.servers.replication import until

CAPTURE, BINLOG = "cdc_capture_main", dg.AssetKey("main_binlog")


@pytest.fixture
def later(monkeypatch):
    """Moves the clock that the sensors read."""

    class Clock:
        ahead = 0

        def __call__(self, seconds):
            self.ahead += seconds

        def time(self):
            return time.time() + self.ahead

    monkeypatch.setattr(runs, "time", clock := Clock())
    return clock


def test_sensors_load_and_follow_tables_that_the_definitions_do_not_know(daemon, pipeline):
    daemon.settle()
    pipeline.assert_equal()
    assert daemon.metadata(daemon.key("a", "snapshot"))["dagster/row_count"] == 2
    pipeline.run("UPDATE a SET v = 9 WHERE id = 1;\nCREATE TABLE c SELECT 1 AS id;")
    daemon.settle()
    pipeline.assert_equal()
    [(today,)] = pipeline.query("SELECT DISTINCT dt FROM {db}_changes.a")
    changes = daemon.metadata(daemon.key("a", "changes"), today)
    assert (
        changes["rows"] == 2 and changes["bytes"] > 0 and changes["position"].startswith("binlog.")
    )
    assert daemon.instance.get_materialized_partitions(daemon.key("b", "changes")) == set()

    assert "have changed" in daemon.evaluate("cdc_reload").skip_message
    daemon.reload()
    assert "up to date" in daemon.evaluate("cdc_reload").skip_message
    assert daemon.key("c") in daemon.defs.resolve_all_asset_keys()


def test_slip_in_cdc_yaml_does_not_take_the_definitions_down(daemon, pipeline):
    daemon.settle()
    pipeline.configure(dagster={"nightly": "0 25 * * *"})
    assert "is not a cron schedule" in daemon.evaluate("cdc_reload").skip_message


def test_interval_is_the_least_time_between_captures(daemon, pipeline, later):
    pipeline.configure({"interval": "1m"})
    daemon.reload()
    assert daemon.tick(CAPTURE).success
    pipeline.run("DELETE FROM a")
    assert "interval ends" in daemon.tick(CAPTURE)
    later(60)
    assert daemon.tick(CAPTURE).success


def test_source_that_is_down_fails_one_run_and_is_retried(daemon, pipeline, later):
    daemon.settle()
    pipeline.configure({"url": f"mysql://root:hunter2@127.0.0.1:{free_port()}"})
    daemon.reload()
    assert daemon.key("a") in daemon.defs.resolve_all_asset_keys()
    fault = failure(daemon.tick(CAPTURE))
    assert "Cannot connect" in fault and "hunter2" not in fault
    assert "Trying again in" in daemon.tick(CAPTURE)
    later(runs.FIRST_BACKOFF)
    assert "Cannot connect" in daemon.tick(CAPTURE)
    daemon.evaluate("cdc_health")
    assert not daemon.check(BINLOG, "lag").passed

    pipeline.configure({"url": pipeline.server.url})
    pipeline.run("DELETE FROM a")
    daemon.reload()
    daemon.settle()
    pipeline.assert_equal()
    assert daemon.check(BINLOG, "lag").passed


def test_a_read_under_way_and_a_table_without_rows_show_as_they_are(daemon, pipeline, monkeypatch):
    monkeypatch.setattr("cdc_assets.lake.read_progress.FIRST_SECONDS", 0)
    pipeline.configure(tables={"*.b": {"snapshot": False}})
    cdc_assets.capture(pipeline.config_file)
    daemon.reload()
    lake, table = pipeline.lake(), pipeline.table("a")
    with ProgressNotes(lake, table.source) as notes:
        notes.tables = {table.id: ReadProgress(100, 700, 10.0, "db1, which is busy")}
        until(lambda: read_progress(lake, table.source))
        daemon.evaluate("cdc_health")
    said = daemon.check(daemon.key("a"), "not_stale").description
    assert "100 of about 700 rows, 10 a second, 0:01:00 left, waiting for db1" in said
    pipeline.run("INSERT INTO b VALUES (2, 2)")
    daemon.settle()
    assert daemon.materialize([daemon.key("a"), daemon.key("b")]).success
    daemon.evaluate("cdc_catch_up")
    assert daemon.instance.get_latest_materialization_event(daemon.key("b")) is None
    assert pipeline.query("SELECT id FROM {db}_changes.b") == [(2,)]


def test_run_that_finds_no_lake_makes_none(daemon, pipeline):
    shutil.rmtree(pipeline.folder / "lake")
    daemon.reload()
    assert "There is no lake" in failure(daemon.tick(CAPTURE))
    assert not list(pipeline.folder.glob("lake/*"))


def test_failed_run_is_retried_with_doubling_backoff_even_with_nothing_new(daemon, later):
    daemon.settle()
    for _ in range(3):
        daemon.instance.report_run_failed(started(daemon))
    assert "Trying again in" in daemon.tick(CAPTURE)
    later(21)
    assert "Trying again in" in daemon.tick(CAPTURE)
    later(20)
    assert daemon.tick(CAPTURE).success


def test_failed_nightly_run_is_repeated_hourly_and_three_times_at_most(daemon, later):
    assert not daemon.evaluate("cdc_nightly").run_requests
    daemon.instance.report_run_failed(started(daemon, "cdc_nightly"))
    later(3000)
    assert not daemon.evaluate("cdc_nightly").run_requests
    later(700)
    for _ in range(3):
        assert daemon.evaluate("cdc_nightly").run_requests
        daemon.instance.report_run_failed(started(daemon, "cdc_nightly"))
    assert not daemon.evaluate("cdc_nightly").run_requests


def test_ticks_share_one_store(daemon, monkeypatch):
    daemon.settle()
    monkeypatch.setattr(lake_module, "open_store", lambda *_: pytest.fail("It logged in again."))
    for sensor in (*WORK, "cdc_health", "cdc_catch_up"):
        assert not daemon.evaluate(sensor).run_requests


def started(daemon, name=CAPTURE):
    job = daemon.defs.resolve_job_def(name)
    return daemon.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)


def test_silent_run_is_replaced_and_a_slow_one_is_not(daemon, later):
    run = started(daemon)
    later(170)
    assert "still at work" in daemon.tick(CAPTURE)
    later(20)
    assert daemon.tick(CAPTURE).success
    assert daemon.instance.get_run_by_id(run.run_id).is_failure


def test_run_from_before_a_restart_is_replaced_at_once(daemon, monkeypatch):
    run = started(daemon)
    monkeypatch.setenv(STARTED_AT, str(time.time() + 1))
    daemon.evaluate(CAPTURE)
    assert daemon.instance.get_run_by_id(run.run_id).is_failure


def test_damaged_table_does_not_hold_up_the_others(daemon, pipeline):
    daemon.settle()
    daemon.reload()
    for file in data_files(pipeline, f"**/{pipeline.database}.db/a/**/*.parquet"):
        file.write_bytes(b"damaged")
    pipeline.run("UPDATE a SET v = 5")
    assert daemon.tick(CAPTURE).success
    assert f"{pipeline.database}.a" in failure(daemon.tick("cdc_merge"))
    assert daemon.tick("cdc_merge") == "There is nothing new."
    # Dagster dates a result to the second, and hides one that seems older than its asset.
    time.sleep(1)
    daemon.evaluate("cdc_health")
    assert not daemon.check(daemon.key("a"), "not_stale").passed
    assert daemon.check(daemon.key("b"), "not_stale").passed
    assert "No result has changed" in daemon.evaluate("cdc_health").skip_message

    pipeline.run("UPDATE b SET v = 5")
    daemon.tick(CAPTURE)
    daemon.tick("cdc_merge")
    assert pipeline.query("SELECT v FROM {db}.b") == [(5,)]


def test_table_that_a_capture_run_cannot_merge_is_left_to_the_merge_job(daemon, pipeline):
    daemon.settle()
    for file in data_files(pipeline, f"**/{pipeline.database}.db/a/**/*.parquet"):
        file.write_bytes(b"damaged")
    pipeline.run("UPDATE a SET v = 5;\nUPDATE b SET v = 5;")
    assert daemon.launch(CAPTURE).success
    assert pipeline.query("SELECT v FROM {db}.b") == [(5,)]
    assert not daemon.check(daemon.key("a"), "not_stale").passed
    assert f"{pipeline.database}.a" in failure(daemon.tick("cdc_merge"))


def test_tables_loaded_by_a_command_show_as_materialized(daemon, pipeline):
    pipeline.sync()
    daemon.evaluate("cdc_catch_up")
    assert daemon.metadata(daemon.key("a"))["dagster/row_count"] == 2
    assert daemon.evaluate("cdc_catch_up").asset_events == []


def test_heartbeat_keeps_a_run_alive_and_old_runs_leave_no_files(daemon):
    with dg.instance_for_test() as daemon.instance:
        alive = started(daemon)
        [before] = daemon.instance.get_run_records()
        with runs.heartbeat(daemon.instance, alive.run_id, timedelta(seconds=0.01)):
            while runs.HEARTBEAT not in daemon.instance.get_run_by_id(alive.run_id).tags:
                time.sleep(0.01)
        assert daemon.instance.get_run_records()[0].update_timestamp > before.update_timestamp

        routine, nightly = daemon.run("cdc_merge"), daemon.run("cdc_nightly")
        assert (
            delete_old_runs(daemon.instance, "cdc_runs", datetime.now(UTC) - timedelta(hours=1))
            == 0
        )
        assert (
            delete_old_runs(daemon.instance, "cdc_runs", datetime.now(UTC) + timedelta(seconds=2))
            == 1
        )
        assert set(daemon.instance.get_run_ids()) == {alive.run_id, nightly.run_id}
        assert not list(Path(daemon.instance.root_directory).rglob(f"{routine.run_id}*"))
