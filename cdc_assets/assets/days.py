"""What goes by the day: each table's `changes`, `compacted`, `daily` and `history`."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta

import dagster as dg

from cdc_assets.assets.layers import layer_assets, table_spec
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.spread import Report, part_ops, share, spread_job
from cdc_assets.lake import Lake
from cdc_assets.model.days import day_of, now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.sensors.runs import delete_old_runs
from cdc_assets.steps.compact import check_days, compact
from cdc_assets.steps.derive import daily, history
from cdc_assets.steps.upkeep import upkeep

_BY_DAY: dict[str, Callable[[Lake, list[Table], Iterable[str]], list[Outcome]]] = {
    "changes": check_days,
    "compacted": compact,
    "daily": daily,
}
_DESCRIPTIONS = {
    "changes": "Every change to {}, by day. A backfill checks the files and registers them again.",
    "compacted": "The same changes of {}, in few sorted files, once their day is over.",
    "daily": "The rows of {} as of each day's end.",
    "history": "Every version of each row of {}, with the times between which it held.",
}


def day_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    config, zone = pipeline.config, pipeline.config.lake.timezone
    names = {source_id: name for name, source_id in lake.source_ids().items()}
    began = [lake.source_by_id(source_id).checkpoint.first_ts for source_id in names]
    first = day_of(min([now(), *filter(None, began)]), zone)
    past = dg.DailyPartitionsDefinition(start_date=first, timezone=zone)
    # Only the changes exist before their day has ended.
    with_today = dg.DailyPartitionsDefinition(start_date=first, timezone=zone, end_offset=1)
    days = {"changes": with_today, "compacted": past, "daily": past}
    specs: dict[str, list[dg.AssetSpec]] = {layer: [] for layer in _DESCRIPTIONS}

    def add(table: Table, layer: str, deps: list[dg.AssetKey], kind: str = "parquet") -> None:
        database, name = table.id.split(".")
        suffix = "changes" if layer == "compacted" else layer
        specs[layer].append(
            table_spec(
                *(pipeline, table.id, layer),
                description=_DESCRIPTIONS[layer].format(table.name),
                deps=deps,
                kinds={kind},
                partitions_def=days.get(layer),
                metadata={"dagster/table_name": f"{database}_{suffix}.{name}"},
            )
        )

    for table in tables:
        stream = [pipeline.table_key(table.id, layer) for layer in ("changes", "snapshot")]
        add(table, "changes", [pipeline.source_key(names[table.source])], config.lake.format)
        add(table, "compacted", stream[:1], config.lake.format)
        settings = config.table(table.name)
        for layer in ("daily", "history"):
            if getattr(settings, layer):
                add(table, layer, stream)
    assets = [one for layer in specs for one in _assets(pipeline, layer, specs[layer])]
    job = _nightly_job(pipeline)
    return dg.Definitions(
        assets=assets, jobs=[job], schedules=[pipeline.schedule(job.name, config.dagster.nightly)]
    )


def _assets(pipeline: Pipeline, layer: str, specs: list[dg.AssetSpec]) -> list[dg.AssetsDefinition]:
    def materialize(
        context: dg.AssetExecutionContext, lake: Lake, tables: list[Table]
    ) -> Iterator[dg.AssetMaterialization | str]:
        if layer in _BY_DAY:
            yield from _reports(
                pipeline, layer, _BY_DAY[layer](lake, tables, context.partition_keys)
            )
            return
        yield from _reports(pipeline, layer, built := history(lake, tables))
        for table_id in {table.id for table in tables} - {each.table.id for each in built}:
            key = pipeline.table_key(table_id, layer)
            yield dg.AssetMaterialization(key, description="It was up to date already.")

    return layer_assets(pipeline, layer, specs, materialize)


def _nightly_job(pipeline: Pipeline) -> dg.JobDefinition:
    def tidy_part(part: int, lake: Lake) -> Iterator[Report]:
        tables = share(lake, part)
        for step, outcomes in upkeep(lake, tables):
            if step == "compacted":
                outcomes += _quiet_yesterday(lake, tables, outcomes)
                # With its totals, a day stays materialized once its capture runs are deleted.
                yield from _reports(pipeline, "changes", outcomes)
            if step in _DESCRIPTIONS:
                yield from _reports(pipeline, step, outcomes)
            else:
                yield from (str(each.fault) for each in outcomes if each.fault)

    @dg.op(name=pipeline.name("delete_old_runs"), out=dg.Out(dg.Nothing))
    def prune(context: dg.OpExecutionContext) -> None:
        with pipeline.step(context):
            keep = pipeline.config.dagster.keep_runs
            deleted = delete_old_runs(context.instance, pipeline.name("runs"), keep)
        context.log.info("Deleted %s old runs.", deleted)

    parts = part_ops(pipeline, "nightly", tidy_part)
    description = "Compacts the days that are over, builds daily and history, and cleans up."

    # Its own runs are not routine: they hold the status of the days.
    return spread_job(pipeline, "nightly", description, [*parts, prune], run_tags={})


def _quiet_yesterday(lake: Lake, tables: list[Table], done: list[Outcome]) -> list[Outcome]:
    """A day without changes is whole too, and would otherwise show as missing."""
    today = date.fromisoformat(day_of(now(), lake.config.lake.timezone))
    yesterday = (today - timedelta(days=1)).isoformat()
    busy = {each.table.id for each in done if each.dt == yesterday or each.fault}
    quiet = [table for table in tables if table.id not in busy and not table.retired]
    return [each for each in compact(lake, quiet, [yesterday]) if not each.fault]


def _reports(
    pipeline: Pipeline, layer: str, outcomes: Iterable[Outcome]
) -> Iterator[dg.AssetMaterialization | str]:
    for each in outcomes:
        metadata = {"rows": each.rows, "bytes": each.bytes, "files": each.files}
        key = pipeline.table_key(each.table.id, layer)
        yield (
            str(each.fault)
            if each.fault
            else dg.AssetMaterialization(key, partition=each.dt, metadata=metadata)
        )
