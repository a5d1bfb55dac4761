"""Each table's current rows, which a merge brings up to date."""

import time
from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.columns import joined_metadata, table_metadata
from cdc_assets.assets.ops import NOTHING_NEW, Context, Reports, as_job, as_layer, as_parts
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import check_results
from cdc_assets.catalog import register
from cdc_assets.dbt.sources import shards_key
from cdc_assets.errors import Fault, FaultKind
from cdc_assets.lake import Lake, shards
from cdc_assets.model.definition import TableName
from cdc_assets.model.reports import faults_of, stale
from cdc_assets.model.stream import Table
from cdc_assets.resources import CdcAsset
from cdc_assets.sensors.runs import FOLLOWING, MERGING, at_work
from cdc_assets.sensors.states import stopped_sensors
from cdc_assets.sensors.work import polling_sensor
from cdc_assets.steps.merge import merge, merge_due, merge_faults
from cdc_assets.tables.registry import CURRENT

# A merge that has run for longer is a large one, which a second would only repeat.
_SHORT_MERGE_SECONDS = 10
_PREVIEW_WIDTH = 80


def current_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    def spec(table: Table) -> dg.AssetSpec:
        inputs = [pipeline.table_key(table.id, layer) for layer in ("changes", "snapshot")]
        return pipeline.spec(
            pipeline.table_asset(table.id),
            description=f"The current rows of {table.name}, equal to a SELECT on the source.",
            deps=inputs,
            kinds={"parquet"},
            metadata=table_metadata(pipeline, table, CURRENT, inputs),
        )

    specs = list(map(spec, tables))
    assets: list[Any] = as_layer(pipeline, "current", specs, partial(_merge, pipeline, True))
    assets += [
        pipeline.spec(
            _joined_asset(pipeline, name, members),
            description="Shards as one table. It is a view, and as fresh as they are.",
            deps=[pipeline.table_key(table.id) for table in members],
            metadata=joined_metadata(pipeline, shards.joined_id(name), members),
        )
        for name, members in shards.joined(pipeline.lake).items()
    ]
    parts = as_parts(pipeline, "merge", partial(_merge, pipeline, False))
    job = as_job(pipeline, "merge", "Applies new changes to the current rows.", parts)
    sensor = polling_sensor(
        pipeline.lake,
        job,
        partial(_due, pipeline),
        "Has new changes merged: by the run that captured them if it can, or else by a new run.",
        reports_on=[each.key for each in specs],
    )
    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor])


def merge_after_capture(pipeline: Pipeline, context: Context, lake: Lake, source: str) -> Reports:
    """Merge in the run that has captured, which spares the wait for another tick and launch."""
    instance, settings, job = context.instance, pipeline.config.dagster, pipeline.name("merge")
    if settings.workers > 1 or pipeline.sensor_name("merge") in stopped_sensors(instance):
        return
    others = at_work(instance, settings, job_name=job)
    others += at_work(instance, settings, job_name=context.job_name, tags={MERGING: job})
    if any(
        time.time() - each.start_time > _SHORT_MERGE_SECONDS for each in others if each.start_time
    ):
        return
    instance.add_run_tags(context.run_id, {MERGING: job})
    failed = merge_faults(lake)
    tables = [table for table in lake.tables(source, retired=True) if table.id not in failed]
    for report in _merge(pipeline, False, context, lake, tables):
        # The merge job tries a table again, and fails if that does not help.
        if (
            isinstance(report, Fault)
            and report.kind is not FaultKind.NOT_REGISTERED
            and report.table
        ):
            context.log.warning(str(report))
        else:
            yield report


def _due(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Lake, retry: bool) -> bool:
    settings, job = pipeline.config.dagster, pipeline.name("merge")
    runs = [
        run for tag in (MERGING, FOLLOWING) for run in at_work(instance, settings, tags={tag: job})
    ]
    merging, failed = {each.dagster_run.job_name for each in runs}, merge_faults(lake)
    for table in merge_due(lake, lake.tables(retired=True)):
        capture = pipeline.name(f"capture_{lake.source_name(table.source)}")
        if table.id in failed and retry:
            return True
        if table.id not in failed and capture not in merging:
            return True
    return False


def _merge(
    pipeline: Pipeline, selected: bool, context: Context, lake: Lake, tables: list[Table]
) -> Reports:
    """Merge tables. Those that were selected are merged at once, and each gets a result."""
    outcomes = merge(lake, tables, paced=not selected)
    done = {each.table.id: each for each in outcomes}
    tables, merged = tables if selected else [each.table for each in outcomes], []
    yield from faults_of(outcomes)
    if failed := {pipeline.table_key(each.table.id) for each in outcomes if each.fault}:
        yield from check_results(pipeline, context.instance, lake, failed)
    for table in tables:
        if selected and table.stale:
            yield stale(table, table.stale)
        elif table.changes_only:
            context.log.warning(table.why_no_rows)
        elif table.id not in done:
            yield current_materialization(pipeline, lake, table, **NOTHING_NEW)
        elif not (done[table.id].fault or table.retired):
            merged.append(table)
    yield from merge_results(pipeline, lake, merged)
    yield from register(lake, tables).values()


def merge_results(pipeline: Pipeline, lake: Lake, merged: list[Table]) -> Reports:
    """Report these tables' current rows, and the joined tables that they are shards of."""
    yield from (current_materialization(pipeline, lake, table) for table in merged)
    ids = {table.id for table in merged}
    for name, members in shards.joined(lake).items():
        if any(table.id in ids for table in members):
            key = pipeline.key(_joined_asset(pipeline, name, members))
            yield dg.AssetMaterialization(key, metadata={"shards": len(members)})


def _joined_asset(pipeline: Pipeline, name: TableName, members: list[Table]) -> CdcAsset:
    joined_id, *ending = shards_key(name, members)
    path = [*joined_id.split("."), *ending]
    return pipeline.asset("joined", joined_id, path, ".".join(path))


def current_materialization(
    pipeline: Pipeline, lake: Lake, table: Table, **metadata: Any
) -> dg.AssetMaterialization:
    current = lake.current(table)
    files = current.files if current else []
    metadata |= {
        "dagster/row_count": current.rows if current else 0,
        "bytes": sum(file.size for file in files),
    }
    if files and (rows := pipeline.config.dagster.preview_rows):
        metadata["preview"] = _preview(lake, table, rows)
    return dg.AssetMaterialization(pipeline.table_key(table.id), metadata=metadata)


def _preview(lake: Lake, table: Table, rows: int) -> dg.TableMetadataValue:
    from cdc_assets.steps.read import sql

    name = table.id.replace(".", '"."')
    last = f'SELECT * FROM "{name}" ORDER BY 1 DESC LIMIT {rows}'
    [piece] = sql(lake, f"SELECT CAST(COLUMNS(*) AS VARCHAR)[:{_PREVIEW_WIDTH}] FROM ({last})")
    schema = dg.TableSchema([dg.TableColumn(name) for name in piece.column_names])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in piece.to_pylist()], schema)
