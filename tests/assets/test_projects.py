"""The definitions inside a user's own Dagster project."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from dagster_aws.s3 import S3Resource

import cdc_assets
from cdc_assets.sensors.reload import reload_sensor
from cdc_assets.storage.stores.s3 import aws_client
from tests.assets.daemon import failure


def materialize(daemon, asset, *also, **options):
    defs = dg.Definitions.merge(daemon.defs, dg.Definitions([asset]))
    return defs.resolve_implicit_global_asset_job_def().execute_in_process(
        asset_selection=[asset.key, *also], raise_on_error=False, **options
    )


def test_input_is_a_data_frame_or_an_arrow_table_by_its_annotation(daemon, pipeline):
    pipeline.check(
        f"ALTER TABLE a MODIFY v BIGINT;\nINSERT INTO a VALUES (3, NULL), (4, {2**62 + 1});"
    )
    pipeline.run("INSERT INTO b VALUES (2, 2)")
    cdc_assets.capture(pipeline.config_file)
    daemon.reload()
    seen = {}

    @dg.asset(ins={"a": dg.AssetIn(daemon.key("a")), "b": dg.AssetIn(daemon.key("b"))})
    def both(a: pd.DataFrame, b: pa.Table) -> None:
        seen.update(a=a["v"].max(), b=sorted(b["id"].to_pylist()))

    assert failure(materialize(daemon, both, daemon.key("b"))) == ""
    assert seen == {"a": 2**62 + 1, "b": [1, 2]}

    @dg.asset(ins={"a": dg.AssetIn(daemon.key("a"))})
    def listed(a: list) -> None: ...

    assert "Annotate it as pandas.DataFrame" in failure(materialize(daemon, listed))


def test_partitioned_input_is_one_day_and_never_a_day_that_is_not_known(daemon, pipeline, clock):
    pipeline.configure(tables={"*.a": {"daily": True}})
    clock.now = datetime.now(UTC) - timedelta(days=2)
    first = clock.now.date().isoformat()
    pipeline.sync()
    for key in (3, 4):
        pipeline.run(f"INSERT INTO a VALUES ({key}, 0)")
        cdc_assets.capture(pipeline.config_file)
        clock.advance(days=1)
    daemon.reload()
    seen = {}

    def reader(layer):
        days = dg.DailyPartitionsDefinition(first)

        @dg.asset(ins={"rows": dg.AssetIn(daemon.key("a", layer))}, partitions_def=days)
        def day(rows: pa.Table) -> None:
            seen[layer] = sorted(rows["id"].to_pylist())

        return day

    assert failure(materialize(daemon, reader("changes"), partition_key=first)) == ""
    assert "has not been built" in failure(
        materialize(daemon, reader("daily"), partition_key=first)
    )
    daily = daemon.key("a", "daily")
    assert failure(materialize(daemon, reader("daily"), daily, partition_key=first)) == ""
    assert seen == {"changes": [3], "daily": [1, 2, 3]}


class Flat(cdc_assets.CdcTranslator):
    def get_asset_spec(self, asset):
        return (
            super()
            .get_asset_spec(asset)
            .replace_attributes(
                key=dg.AssetKey(["lake", "_".join(asset.key.path)]),
                group_name=asset.layer,
                owners=["team:data"],
                tags={"tier": "raw"},
            )
        )


def test_translator_names_assets_their_events_their_checks_and_dbt_sources(daemon, pipeline):
    pipeline.configure(tables={"all.t": {"from": f"{pipeline.database}.*"}})
    pipeline.sync()
    daemon.defs = cdc_assets.build_definitions(pipeline.config_file, translator=Flat())
    specs = {spec.key: spec for spec in daemon.defs.resolve_all_asset_specs()}
    assert {(key.path[0], *spec.owners, spec.tags["tier"]) for key, spec in specs.items()} == {
        ("lake", "team:data", "raw")
    }
    table = dg.AssetKey(["lake", f"{pipeline.database}_a"])
    assert specs[table].group_name == "current" and specs[table].kinds == {"parquet"}

    pipeline.run("INSERT INTO a VALUES (3, 3)")
    run = daemon.launch("cdc_capture_main")
    made = {event.asset_key for event in run.get_asset_materialization_events()}
    assert len(made) == 4 and made <= specs.keys()
    assert daemon.check(table, "not_stale").passed
    assert failure(daemon.materialize([table])) == ""

    sources = yaml.safe_load(cdc_assets.dbt_sources(pipeline.config_file, translator=Flat()))
    tables = [table for source in sources["sources"] for table in source["tables"]]
    keys = {dg.AssetKey(each["config"]["meta"]["dagster"]["asset_key"]) for each in tables}
    assert len(keys) == 5 and keys <= specs.keys()


def test_dg_lists_scaffolds_and_checks_the_component(pipeline):
    project = pipeline.folder
    (project / "src/ours/defs").mkdir(parents=True)
    (project / "src/ours/__init__.py").touch()
    (project / "src/ours/definitions.py").write_text(
        "from pathlib import Path\nimport dagster as dg\n"
        "defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)\n"
    )
    (project / "pyproject.toml").write_text(
        '[project]\nname = "ours"\n[tool.dg]\ndirectory_type = "project"\n'
        '[tool.dg.project]\nroot_module = "ours"\n'
    )
    (project / "user.toml").write_text("[cli.telemetry]\nenabled = false\n")
    programs = Path(sys.executable).parent
    environment = os.environ | {
        "PYTHONPATH": str(project / "src"),
        "DG_CLI_CONFIG": str(project / "user.toml"),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
    }

    def run(program, *words):
        command = [programs / program, *words]
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pipeline.config_file.unlink()
    assert "cdc_assets.CdcComponent" in run("dg", "list", "components", "--json")
    run("dg", "scaffold", "defs", "cdc_assets.CdcComponent", "lake")
    run("dg", "check", "defs")

    pipeline.configure()
    pipeline.check("CREATE TABLE t (id INT PRIMARY KEY)")
    component = project / "src/ours/defs/lake/defs.yaml"
    written = yaml.safe_load(component.read_text())
    written["attributes"]["key_prefix"] = "raw"
    component.write_text(json.dumps(written))
    assert f"[raw, {pipeline.database}, t]" in run("cdc-assets", "dbt-sources")


def test_server_that_cannot_reload_is_asked_once():
    validated = []
    sensor = reload_sensor("reload", lambda: True, lambda: validated.append(True))
    for _ in range(3):
        assert "does not reload" in sensor(dg.build_sensor_context()).skip_message
    assert validated == [True]


def test_glue_is_called_as_the_s3_resources_identity(pipeline, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "someone-else")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "other")
    s3 = S3Resource(aws_access_key_id="ours", aws_secret_access_key="secret")
    config = cdc_assets.CdcResource(config_path=str(pipeline.config_file), s3=s3).load_config()
    glue = aws_client("glue", config, "us-east-1")
    assert "ours" in glue.generate_presigned_url("get_databases")


def test_s3_field_takes_only_an_s3_resource(pipeline):
    resource = cdc_assets.CdcResource(config_path=str(pipeline.config_file), s3="lake")
    with pytest.raises(cdc_assets.ConfigError, match="is a str"):
        resource.load_config()
