"""Each table's `changes`, and what the nightly job derives from them."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.columns import table_metadata
from cdc_assets.assets.ops import NOTHING_NEW, Context, Reports, as_job, as_layer, as_op, as_parts
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import DESCRIPTIONS
from cdc_assets.lake import Lake
from cdc_assets.model.days import day_of, now
from cdc_assets.model.reports import Outcome, faults_of
from cdc_assets.model.stream import Table
from cdc_assets.sensors.work import repeating_sensor
from cdc_assets.steps.compact import check_days, compact
from cdc_assets.steps.derive import derive
from cdc_assets.steps.upkeep import upkeep
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT, of_rows

_DESCRIPTIONS = {
    "changes": "Every change to {}, by day. A backfill checks the files and registers them again.",
    "compacted": "The same changes of {}, in few sorted files, once their day is over.",
    "daily": "The rows of {} as of each day's end.",
    "history": "Every version of each row of {}, with the times between which it held.",
}
_INPUTS = {"changes": [], "compacted": ["changes"]}


def day_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    lake, config, zone = pipeline.lake, pipeline.config, pipeline.config.lake.timezone
    began = [lake.source_by_id(each).checkpoint.first_ts for each in lake.source_ids().values()]
    first = day_of(min([now(), *filter(None, began)]), zone)

    def spec(layer: str, kind: DerivedTable, table: Table, days: Any) -> dg.AssetSpec:
        names = _INPUTS.get(layer, ["changes", "snapshot"])
        inputs = [pipeline.table_key(table.id, name) for name in names]
        return pipeline.spec(
            pipeline.table_asset(table.id, layer),
            description=_DESCRIPTIONS.get(layer, "Derived from {}.").format(table.name),
            deps=inputs or [pipeline.source_key(lake.source_name(table.source))],
            kinds={config.lake.format if kind is CHANGES else "parquet"},
            partitions_def=days if kind.by_day else None,
            metadata=table_metadata(pipeline, table, kind, inputs),
        )

    assets, built = [], []
    derived = {kind.name: kind for kind in of_rows() if kind is not CURRENT}
    for layer, kind in {"changes": CHANGES, "compacted": CHANGES, **derived}.items():
        # Only the changes exist before their day has ended.
        ahead = 1 if layer == "changes" else 0
        days = dg.DailyPartitionsDefinition(start_date=first, timezone=zone, end_offset=ahead)
        enabled = [table for table in tables if kind.enabled(pipeline.table_settings(table.name))]
        specs = [spec(layer, kind, table, days) for table in enabled]
        assets += as_layer(pipeline, layer, specs, partial(_build, pipeline, layer, kind))
        built += [each.key for each in specs if layer != "changes"]
    ops = as_parts(pipeline, "nightly", partial(_nightly, pipeline))
    ops.append(as_op(pipeline, "delete_old_runs", partial(_delete_old_runs, pipeline)))
    about = "Compacts the days that are over, builds daily and history, and cleans up."
    # Its own runs are never deleted, since they hold the status of the days.
    job = as_job(pipeline, "nightly", about, ops, run_tags={})
    schedule = pipeline.schedule(job.name, config.dagster.nightly)
    sensor = repeating_sensor(job, schedule.name, config.dagster, built)
    return dg.Definitions(assets=assets, jobs=[job], schedules=[schedule], sensors=[sensor])


def _build(
    pipeline: Pipeline,
    layer: str,
    kind: DerivedTable,
    context: Context,
    lake: Lake,
    tables: list[Table],
) -> Reports:
    if kind is CHANGES:
        step = check_days if layer == "changes" else compact
        outcomes = step(lake, tables, context.partition_keys)
    else:
        outcomes = derive(kind, lake, tables, context.partition_keys if kind.by_day else None)
    if not kind.by_day:
        done = {each.table.id for each in outcomes}
        for table in (table for table in tables if table.id not in done):
            rows = kind.rows(lake, table)
            outcomes.append(Outcome.of(table, rows.files if rows else [], changed=False))
    return _reports(pipeline, layer, outcomes)


def _nightly(pipeline: Pipeline, _: Context, lake: Lake, tables: list[Table]) -> Reports:
    for step, outcomes in upkeep(lake, tables):
        if step == "compacted":
            outcomes += _quiet_yesterday(lake, tables, outcomes)
            # With its totals, a day stays materialized once its capture runs are deleted.
            yield from _reports(pipeline, "changes", outcomes)
        yield from faults_of(outcomes) if step == "expired" else _reports(pipeline, step, outcomes)


def _delete_old_runs(pipeline: Pipeline, context: Context, lake: Lake) -> Reports:
    from cdc_assets.sensors.retention import delete_old_results, delete_old_runs

    config, instance = pipeline.config, context.instance
    before = datetime.now(UTC) - config.dagster.keep_runs
    checked = {pipeline.table_key(table.id) for table in lake.tables(retired=True)}
    checked |= {*map(pipeline.source_key, config.sources), *map(pipeline.sink_key, config.sinks)}
    delete_old_results(instance, checked, list(DESCRIPTIONS), before)
    try:
        deleted = delete_old_runs(instance, pipeline.name("runs"), before)
    except Exception as error:  # Dagster+ refuses with a plain Exception, and keeps runs itself.
        context.log.warning("Old runs were not deleted: %s", error)
    else:
        context.log.info("Deleted %s old runs.", deleted)
    return []


def _quiet_yesterday(lake: Lake, tables: list[Table], done: list[Outcome]) -> list[Outcome]:
    """Compact yesterday where it had no changes, since it would otherwise show as missing."""
    today = date.fromisoformat(day_of(now(), lake.config.lake.timezone))
    yesterday = (today - timedelta(days=1)).isoformat()
    busy = {each.table.id for each in done if each.dt == yesterday or each.fault}
    quiet = [table for table in tables if table.id not in busy and not table.retired]
    return [each for each in compact(lake, quiet, [yesterday]) if not each.fault]


def _reports(pipeline: Pipeline, layer: str, outcomes: Iterable[Outcome]) -> Reports:
    for each in outcomes:
        metadata: dict[str, Any] = {"rows": each.rows, "bytes": each.bytes, "files": each.files}
        metadata["dagster/partition_row_count" if each.dt else "dagster/row_count"] = each.rows
        if not each.changed and layer != "changes":
            metadata |= NOTHING_NEW
        key = pipeline.table_key(each.table.id, layer)
        yield each.fault or dg.AssetMaterialization(key, partition=each.dt, metadata=metadata)
