"""Each table's `snapshot`: a full read of the source, apart from capture."""

import time
from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.columns import table_metadata
from cdc_assets.assets.current import current_materialization
from cdc_assets.assets.ops import NOTHING_NEW, Context, Reports, as_job, as_layer, as_op
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.catalog import register
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.stream import Reset, Table
from cdc_assets.sensors.reports import Events, reporting_sensor
from cdc_assets.sensors.work import polling_sensor
from cdc_assets.sources import source_of
from cdc_assets.steps import merge
from cdc_assets.steps.snapshot import snapshot
from cdc_assets.steps.sync import load

_UNREADABLE = {"note": "Nothing was read, since the source has no snapshot_from."}
# A tick has a minute.
_TABLES_PER_TICK, _SECONDS_PER_TICK = 200, 20


def snapshot_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    workers = pipeline.config.dagster.workers

    def read_part(part: int, context: Context, lake: Lake) -> Reports:
        # The last step tries again whatever failed here, and reports it.
        snapshot(lake, _waiting(pipeline, context.instance, lake), (part, workers))
        return []

    def finish(context: Context, lake: Lake) -> Reports:
        return _load(pipeline, context, lake, _waiting(pipeline, context.instance, lake))

    def due(instance: dg.DagsterInstance, lake: Lake, retry: bool) -> bool:
        noted = {} if retry else lake.progress(snapshots.CONSUMER)
        failed = {table_id for table_id, each in noted.items() if each.fault}
        return any(table.id not in failed for table in _waiting(pipeline, instance, lake))

    specs = [
        pipeline.spec(
            pipeline.table_asset(table.id, "snapshot"),
            description=f"A full read of {table.name}, without locks. It is taken at first, "
            "whenever the log does not tell what changed, and when this asset is materialized.",
            kinds={"mysql"},
            metadata=table_metadata(pipeline, table, None, []),
        )
        for table in tables
    ]
    again = dg.Field(bool, default_value=True, description="If false, read only what needs it.")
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
        pipeline.lake,
        pipeline.sensor_name("catch_up"),
        "Reports the tables that the lake has and that no run has materialized.",
        partial(_unreported, pipeline),
        seconds=120,
    )
    about, keys = "Starts a run when a table waits for a full read.", [one.key for one in specs]
    sensor = polling_sensor(pipeline.lake, job, due, about, reports_on=keys)
    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor, catch_up])


def _waiting(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Lake) -> list[Table]:
    """List the tables to read. A snapshot captures, so those of a paused source wait."""
    wanted = lake.by_source(filter(snapshots.wanted, lake.tables()))
    paused = pipeline.paused_sources(instance) if wanted else set()
    return [table for name, own in wanted.items() if name not in paused for table in own]


def _load(pipeline: Pipeline, context: Context, lake: Lake, tables: list[Table]) -> Reports:
    again = context.has_assets_def and context.op_config["again"]
    for name, own in lake.by_source(tables).items():
        ids, readable = [table.id for table in own], bool(source_of(lake.config, name).server)
        report = load(lake, name, ids, again=again and readable)
        yield from captured(pipeline, context, lake, report.captures)
        read = {each.table.id for each in report.snapshots}
        for table in lake.tables(name, ids, retired=True):
            if not (table.stale or table.retired or table.changes_only):
                note = NOTHING_NEW if readable else _UNREADABLE
                yield _materialization(pipeline, lake, table, {} if table.id in read else note)
        yield from report.faults
    yield from register(lake).values()


def _unreported(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Lake) -> Events:
    """Report the tables that were loaded without Dagster, or that it has forgotten."""
    merged = lake.progress(merge.CONSUMER)
    loaded = [
        table
        for table in lake.tables()
        if table.id in merged and not (table.stale or table.changes_only)
    ]
    unknown = {pipeline.table_key(table.id, "snapshot"): table for table in loaded}
    for record in instance.get_asset_records(list(unknown)) if unknown else ():
        if record.asset_entry.last_materialization:
            del unknown[record.asset_entry.asset_key]
    deadline = time.monotonic() + _SECONDS_PER_TICK
    for table in list(unknown.values())[:_TABLES_PER_TICK]:
        yield _materialization(pipeline, lake, table, {})
        yield current_materialization(pipeline, lake, table)
        if time.monotonic() > deadline:
            return


def _materialization(
    pipeline: Pipeline, lake: Lake, table: Table, note: dict[str, str]
) -> dg.AssetMaterialization:
    """Report a table's last snapshot, with the time at which it was really taken."""
    stream = Stream(lake, table)
    metadata: dict[str, Any] = dict(note)
    if reset := next((entry for entry in stream.backwards() if isinstance(entry, Reset)), None):
        files = stream.snapshot(reset)
        metadata |= {
            "dagster/row_count": sum(file.rows for file in files),
            "bytes": sum(file.size for file in files),
            "reason": reset.reason.text,
            "taken": dg.MetadataValue.timestamp(to_datetime(reset.ts)),
        }
    return dg.AssetMaterialization(pipeline.table_key(table.id, "snapshot"), metadata=metadata)
