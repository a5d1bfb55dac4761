"""Each table's `snapshot`: a full read of the source, apart from capture."""

from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.current import current_materialization
from cdc_assets.assets.ops import Context, Reports, as_job, as_layer, as_op
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.catalog import register
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.stream import Reset, Table
from cdc_assets.sensors.reports import Events, reporting_sensor
from cdc_assets.sensors.work import snapshot_sensor
from cdc_assets.steps import merge
from cdc_assets.steps.snapshot import snapshot
from cdc_assets.steps.sync import load

# A tick has a minute.
_TABLES_PER_TICK = 200


def snapshot_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    workers = pipeline.config.dagster.workers

    def read_part(part: int, _: Context, lake: Lake) -> Reports:
        # The last step tries again whatever failed here, and reports it.
        snapshot(lake, lake.tables(), (part, workers))
        return []

    def finish(context: Context, lake: Lake) -> Reports:
        return _load(pipeline, context, lake, list(filter(snapshots.wanted, lake.tables())))

    specs = [
        pipeline.table_spec(
            table,
            "snapshot",
            description=f"A full read of {table.name}, without locks. It is taken at first, and "
            "whenever the log does not tell what changed.",
            kinds={"mysql"},
        )
        for table in tables
    ]
    again = dg.Field(bool, default_value=False, description="Read tables that have been read too.")
    work = partial(_load, pipeline)
    assets = as_layer(pipeline, "snapshot", specs, work, config_schema={"again": again})
    parts = [
        as_op(pipeline, f"snapshot_part_{part + 1}", partial(read_part, part))
        for part in range(workers)
        if workers > 1
    ]
    last = [as_op(pipeline, "read_tables", finish)]
    job = as_job(pipeline, "snapshot", "Reads the tables that need it in full.", parts, last)
    catch_up = reporting_sensor(
        pipeline.config,
        pipeline.name("catch_up_sensor"),
        "Reports the tables that the lake has and that no run has materialized.",
        partial(_unreported, pipeline),
        seconds=120,
    )
    sensors = [snapshot_sensor(pipeline.config, job.name), catch_up]
    return dg.Definitions(assets=assets, jobs=[job], sensors=sensors)


def _load(pipeline: Pipeline, context: Context, lake: Lake, tables: list[Table]) -> Reports:
    again = context.has_assets_def and context.op_config["again"]
    for name, own in lake.by_source(tables).items():
        ids = [table.id for table in own]
        report = load(lake, name, ids, again=again)
        yield from captured(pipeline, *report.captures)
        for table in lake.tables(name, ids, retired=True):
            if not table.stale and not table.retired:
                yield _materialization(pipeline, lake, table)
        yield from report.faults
    yield from register(lake).values()


def _unreported(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Lake) -> Events:
    """Report the tables that were loaded without Dagster, or that it has forgotten."""
    merged = lake.progress(merge.CONSUMER)
    loaded = [table for table in lake.tables() if table.id in merged and not table.stale]
    unknown = {pipeline.table_key(table.id, "snapshot"): table for table in loaded}
    for record in instance.get_asset_records(list(unknown)) if unknown else ():
        if record.asset_entry.last_materialization:
            del unknown[record.asset_entry.asset_key]
    for table in list(unknown.values())[:_TABLES_PER_TICK]:
        yield _materialization(pipeline, lake, table)
        yield current_materialization(pipeline, lake, table)


def _materialization(pipeline: Pipeline, lake: Lake, table: Table) -> dg.AssetMaterialization:
    key = pipeline.table_key(table.id, "snapshot")
    resets = [entry for entry in table.recent if isinstance(entry, Reset)]
    if not resets:
        return dg.AssetMaterialization(key, description="The table needs no new snapshot.")
    files = Stream(lake, table).snapshot(resets[-1])
    metadata: dict[str, Any] = {
        "dagster/row_count": sum(file.rows for file in files),
        "bytes": sum(file.size for file in files),
        "reason": resets[-1].reason.text,
        "taken": dg.MetadataValue.timestamp(to_datetime(resets[-1].ts)),
    }
    return dg.AssetMaterialization(key, metadata=metadata)
