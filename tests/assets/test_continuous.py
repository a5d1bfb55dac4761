"""With `dagster.continuous`, the sensor's run follows its source and reports as it goes."""

from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from cdc_assets.assets import continuous
from cdc_assets.assets.pipeline import Pipeline
from tests.assets.daemon import failure
from tests.servers.replication import until

CAPTURE = "cdc_capture_main"


@pytest.fixture
def instance(tmp_path):
    """It is on disk, since two threads use it."""
    (tmp_path / "home").mkdir()
    settings = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path / "home"), overrides=settings) as instance:
        yield instance


@pytest.fixture
def following(daemon, pipeline, monkeypatch):
    monkeypatch.setattr(continuous, "TICK_SECONDS", 0.2)
    pipeline.sync()
    pipeline.configure(dagster={"continuous": True})
    daemon.reload()
    return daemon


def test_one_run_reports_each_interval_until_its_sensor_is_stopped(
    following, pipeline, monkeypatch
):
    daemon, paused = following, set()
    monkeypatch.setattr(Pipeline, "paused_sources", lambda *_: paused)

    def shows(rows):
        event = daemon.instance.get_latest_materialization_event(daemon.key("a"))
        return event and event.asset_materialization.metadata["dagster/row_count"].value == rows

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(daemon.launch, CAPTURE)
        try:
            for rows in (3, 4):
                pipeline.run(f"ALTER TABLE a ADD c{rows} INT;\nINSERT INTO a (id) VALUES ({rows})")
                until(lambda rows=rows: shows(rows))
            assert "still at work" in daemon.evaluate(CAPTURE).skip_message
        finally:
            paused.add("main")
    assert running.result().success, failure(running.result())
    pipeline.assert_equal()
    [(today,)] = pipeline.query("SELECT DISTINCT dt FROM {db}_changes.a")
    assert daemon.metadata(daemon.key("a", "changes"), today)["rows"] == 2
    assert daemon.check(daemon.key("a"), "not_stale").passed
    assert daemon.evaluate(CAPTURE).run_requests


def test_the_run_fails_with_its_source(following, pipeline):
    pipeline.configure({"url": pipeline.server.url.replace("root", "nobody")})
    following.reload()
    run = following.launch(CAPTURE)
    assert not run.success and "refused the login" in failure(run)
