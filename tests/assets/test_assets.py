import json
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox
from dagster_aws.s3 import S3Resource

import cdc_assets
from cdc_assets.assets import definitions
from cdc_assets.resources import CdcResource
from tests.assets.daemon import failure
from tests.lakes import data_files
from tests.servers import s3


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).date().isoformat()


@pytest.fixture
def three_days(daemon, pipeline, clock):
    """Table a changed three days ago and two days ago. Table b never did."""
    pipeline.configure(tables={f"{pipeline.database}.a": {"daily": True, "history": True}})
    clock.now = datetime.now(UTC) - timedelta(days=3)
    pipeline.sync()
    for days, script in [(0, "INSERT INTO a VALUES (3, 3)"), (1, "UPDATE a SET v = 0"), (2, "")]:
        clock.advance(days=days)
        pipeline.run(script)
        cdc_assets.capture(pipeline.config_file)
    daemon.reload()


@pytest.mark.usefixtures("three_days")
def test_backfill_is_one_run_with_each_days_own_figures(daemon, pipeline):
    layers = [daemon.key("a", layer) for layer in ("changes", "compacted", "daily")]
    days = [days_ago(3), days_ago(2), days_ago(1)]
    for key in layers:
        assert failure(daemon.materialize([key], (days[0], days[-1]))) == ""
    rows = [[daemon.metadata(key, day)["rows"] for day in days] for key in layers]
    assert rows == [[1, 6, 0], [1, 6, 0], [3, 3, 3]]
    files = data_files(pipeline)
    assert daemon.materialize(layers[1:], (days[0], days[-1])).success
    assert data_files(pipeline) == files

    pipeline.check("CREATE TABLE late (id INT PRIMARY KEY)")
    daemon.reload()
    late = daemon.key("late", "changes")
    assert f"{days[0]} was never captured" in failure(
        daemon.materialize([late], (days[0], days_ago(0)))
    )
    assert daemon.instance.get_materialized_partitions(late) == {days_ago(0)}


@pytest.mark.usefixtures("three_days")
def test_nightly_run_also_fills_a_day_without_changes(daemon):
    assert failure(daemon.run("cdc_nightly")) == ""
    partitions = daemon.instance.get_materialized_partitions
    assert partitions(daemon.key("a", "compacted")) == {days_ago(3), days_ago(2), days_ago(1)}
    assert partitions(daemon.key("a", "daily")) == {days_ago(3), days_ago(2), days_ago(1)}
    assert daemon.metadata(daemon.key("b", "changes"), days_ago(1))["rows"] == 0
    assert daemon.metadata(daemon.key("a", "history"))["rows"] > 0
    assert (
        len(daemon.materialize([daemon.key("a", "history")]).get_asset_materialization_events())
        == 1
    )


def test_verify_check_names_the_row_and_snapshot_repairs_it(daemon, pipeline):
    pipeline.sync()
    daemon.reload()
    pipeline.run("SET sql_log_bin = 0;\nUPDATE a SET v = 7 WHERE id = 2;")
    assert daemon.run("cdc_equals_source").success and daemon.run("cdc_unique_key").success
    wrong = daemon.check(daemon.key("a"), "equals_source")
    assert not wrong.passed and "2" in wrong.metadata["keys"].value[0]
    assert daemon.check(daemon.key("b"), "equals_source").passed
    assert daemon.check(daemon.key("a"), "unique_key").passed

    keys = [daemon.key("a", "snapshot"), daemon.key("a")]
    if_needed = {"ops": {"cdc_snapshot_assets": {"config": {"again": False}}}}
    assert daemon.materialize(keys, run_config=if_needed).success
    assert pipeline.query("SELECT max(v) FROM {db}.a") == [(2,)]
    assert daemon.materialize(keys).success
    pipeline.assert_equal()


def test_wide_lake_has_its_tables_checks_on_the_source(daemon, pipeline, monkeypatch):
    monkeypatch.setattr(definitions, "MOST_TABLES_WITH_CHECKS", 1)
    pipeline.sync()
    daemon.reload()
    pipeline.run("INSERT INTO b VALUES (2, 2);\nSET sql_log_bin = 0;\nDELETE FROM a;")
    checked = daemon.tick("cdc_capture_main").get_asset_check_evaluations()
    assert [each.check_name for each in checked] == ["lag", "not_stale"]
    daemon.run("cdc_equals_source")
    wrong = daemon.check(dg.AssetKey("main_binlog"), "equals_source")
    assert wrong.description.endswith(f"--table {pipeline.database}.a")
    assert wrong.metadata["rows_differing"].value == 2


def test_masked_column_is_in_neither_schema_nor_preview(daemon, pipeline):
    pipeline.configure(tables={"*.a": {"drop": "v"}}, dagster={"preview_rows": 1})
    daemon.reload()
    daemon.settle()
    daemon.reload()
    spec = daemon.defs.resolve_assets_def(daemon.key("a")).get_asset_spec(daemon.key("a"))
    assert [(c.name, c.type) for c in spec.metadata["dagster/column_schema"].columns] == [
        ("id", "int32")
    ]
    [latest] = daemon.instance.fetch_materializations(daemon.key("a"), limit=1).records
    assert [row.data for row in latest.asset_materialization.metadata["preview"].records] == [
        {"id": "2"}
    ]


def test_two_prefixes_and_a_users_pandas_asset_make_one_graph(pipeline):
    pipeline.configure(tables={"all.t": {"from": f"{pipeline.database}.*"}})
    pipeline.check(
        "CREATE TABLE `订单 1` (id INT PRIMARY KEY);\nINSERT INTO `订单 1` VALUES (4), (5);"
    )

    @dg.asset(deps=[["raw", "all", "t"]])
    def total(raw_cdc: CdcResource) -> int:
        return int(raw_cdc.read("all.t").to_pandas()["id"].sum())

    defs = dg.Definitions.merge(
        cdc_assets.build_definitions(pipeline.config_file, key_prefix="raw"),
        cdc_assets.build_definitions(pipeline.config_file, key_prefix="other/copy"),
        dg.Definitions(assets=[total]),
    )
    dg.Definitions.validate_loadable(defs)
    ancestors = defs.resolve_asset_graph().get_ancestor_asset_keys(total.key)
    assert dg.AssetKey(["raw", "main_binlog"]) in ancestors
    assert dg.materialize([total], resources=defs.resources).output_for_node("total") == 9


def test_component_finds_cdc_yaml_beside_defs_yaml(pipeline):
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
    settings = pipeline.settings | {"lake": {"url": str(pipeline.folder / "lake")}}
    with create_defs_folder_sandbox() as sandbox:
        body = {"type": "cdc_assets.CdcComponent", "attributes": {"key_prefix": "raw"}}
        folder = sandbox.scaffold_component(cdc_assets.CdcComponent, defs_yaml_contents=body)
        (folder / "cdc.yaml").write_text(json.dumps(settings))
        with sandbox.load_component_and_build_defs(folder) as (_, defs):
            assert dg.AssetKey(["raw", pipeline.database, "t"]) in defs.resolve_all_asset_keys()


def test_snapshot_and_merge_spread_over_processes(daemon, pipeline, monkeypatch):
    pipeline.configure(dagster={"workers": 2})
    cdc_assets.capture(pipeline.config_file)
    monkeypatch.setenv("CDC_ASSETS_CONFIG", str(pipeline.config_file))
    with dg.instance_for_test() as instance:
        for name in ("cdc_snapshot", "cdc_merge"):
            job = dg.build_reconstructable_job("tests.assets.daemon", "job_named", (name,))
            with dg.execute_job(job, instance) as run:
                assert failure(run) == ""
                assert len({each.pid for each in run.get_step_success_events()}) >= 2
    pipeline.assert_equal()


def test_s3_resource_is_the_only_way_to_the_bucket(daemon, pipeline, tmp_path, monkeypatch):
    with s3.start(tmp_path) as server:
        # Anything that went past the resource would find a closed port.
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        monkeypatch.setenv("SECRET", "test")
        pipeline.configure(lake={"url": server.bucket()})
        bucket = S3Resource(
            endpoint_url=server.endpoint,
            region_name="us-east-1",
            aws_access_key_id="test",
            aws_secret_access_key=dg.EnvVar("SECRET"),
        )
        cdc = CdcResource(config_path=str(pipeline.config_file), s3=bucket)
        with cdc.process_config_and_initialize_cm() as ready:
            cdc_assets.capture(ready.load_config())
        daemon.defs = cdc_assets.build_definitions(cdc)
        daemon.settle()

        @dg.asset
        def rows(cdc: CdcResource) -> int:
            return len(cdc.read(f"{pipeline.database}.a"))

        assert dg.materialize([rows], resources=daemon.defs.resources).output_for_node("rows") == 2


def test_sink_has_its_own_sensor_and_checks(daemon, pipeline):
    pipeline.configure(sinks={"out": {"type": "hudi", "url": "hudi", "include": "*.a"}})
    pipeline.sync()
    daemon.reload()
    pipeline.run("INSERT INTO a VALUES (3, 3);\nINSERT INTO b VALUES (3, 3);")
    daemon.settle("cdc_publish_out")
    sink = dg.AssetKey("out_sink")
    assert daemon.metadata(sink) == {"rows": 1, "tables": 1}
    assert daemon.check(sink, "lag").passed and daemon.check(sink, "delivering").passed
    assert daemon.defs.resolve_asset_graph().get(sink).parent_keys == {daemon.key("a", "changes")}


def test_unreadable_kafka_message_fails_a_check(daemon, pipeline, mock):
    topic = mock.topic()
    mock.send(topic, [b'{"id": 1}', b"{broken"])
    source = {"url": mock.url, "topics": [topic], "format": "json", "table": "events.clicks"}
    pipeline.configure(sources={"main": source | {"interval": 0}})
    daemon.reload()
    daemon.tick("cdc_capture_main")
    assert daemon.tick("cdc_merge").success
    assert daemon.metadata(dg.AssetKey(["events", "clicks"]))["dagster/row_count"] == 1
    daemon.evaluate("cdc_health")
    assert "unreadable" in daemon.check(dg.AssetKey("main_topics"), "readable").description
    assert len(cdc_assets.unreadable(pipeline.config_file)["main"]) == 1
    assert cdc_assets.unreadable(pipeline.config_file, action="discard") == {"main": []}
    daemon.evaluate("cdc_health")
    assert daemon.check(dg.AssetKey("main_topics"), "readable").passed
