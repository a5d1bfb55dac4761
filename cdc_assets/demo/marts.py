"""The demo's second code location: dbt models over the shop."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DbtCliResource, DbtProject, dbt_assets
from dbt.adapters.duckdb.connections import DuckDBConnectionManager
from filelock import FileLock

from cdc_assets.config.dagster import DagsterSettings
from cdc_assets.sensors.runs import lone_schedule

project = DbtProject(Path(os.environ["CDC_ASSETS_CONFIG"]).with_name("dbt"))
dbt = DbtCliResource(project, dbt_executable=str(Path(sys.executable).with_name("dbt")))
if not project.manifest_path.exists():
    dbt.cli(["parse", "--quiet"], target_path=project.target_path).wait()


class Marts(DagsterDbtTranslator):
    def get_asset_spec(self, *arguments: Any, **options: Any) -> dg.AssetSpec:
        return super().get_asset_spec(*arguments, **options).replace_attributes(group_name="marts")


@dbt_assets(manifest=project.manifest_path, project=project, dagster_dbt_translator=Marts())
def marts(context: dg.AssetExecutionContext, dbt: DbtCliResource) -> Iterator[Any]:
    # DuckDB lets one process write to marts.duckdb, so a build by hand waits for the scheduled one.
    with FileLock(project.project_dir / "marts.lock"):
        yield from dbt.cli(["build"], context=context).stream().fetch_column_metadata()
        # The columns were read over a connection of this process, which would keep the file locked.
        DuckDBConnectionManager.close_all_connections()  # type: ignore[no-untyped-call]


build = dg.define_asset_job("build_marts", [marts], executor_def=dg.in_process_executor)
often = lone_schedule(build.name, "*/2 * * * *", "UTC", DagsterSettings())
defs = dg.Definitions(assets=[marts], jobs=[build], schedules=[often], resources={"dbt": dbt})
