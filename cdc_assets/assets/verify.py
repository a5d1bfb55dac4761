"""The checks that read whole tables, each on a schedule: against the source, and of the key."""

import time
from collections.abc import Callable

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.ops import Context, Reports, as_checks, evaluation
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of

TURN = ".dagster/cdc_assets_turn"
_KEYS_SHOWN = 20
Judge = Callable[[Pipeline, Context, Lake, list[Table]], Reports]


def verify_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    settings = pipeline.config.dagster

    def scheduled(
        name: str, judge: Judge, cron: str, description: str, checked: list[Table]
    ) -> dg.Definitions:
        def evaluate(context: Context, lake: Lake) -> Reports:
            now = pipeline.by_checked_asset(lake, lake.tables())
            keys = sorted(key.asset_key for key in context.selected_asset_check_keys)
            return judge(pipeline, context, lake, [one for key in keys for one in now.get(key, ())])

        keys = pipeline.by_checked_asset(lake, checked)
        specs = [dg.AssetCheckSpec(name, asset=key, description=description) for key in keys]
        if not specs:
            return dg.Definitions()
        op = as_checks(pipeline, name, specs, evaluate)
        options = pipeline.job_options(name, description)
        job = dg.define_asset_job(selection=dg.AssetSelection.checks(op), **options)
        schedule = pipeline.schedule(job.name, cron)
        return dg.Definitions(asset_checks=[op], jobs=[job], schedules=[schedule])

    compared = "The rows equal MySQL's. Each run compares another share of a large table."
    comparable = [
        table
        for name, own in lake.by_source(tables).items()
        if source_of(pipeline.config, name).server
        for table in own
    ]
    keyed = [table for table in tables if Stream(lake, table).schema().definition.key]
    return dg.Definitions.merge(
        scheduled("equals_source", _equals_source, settings.verify, compared, comparable),
        scheduled("unique_key", _unique_key, settings.nightly, "No key has two rows.", keyed),
    )


def _equals_source(
    pipeline: Pipeline, context: Context, lake: Lake, tables: list[Table]
) -> Reports:
    from cdc_assets.steps.verify import verify

    turn = _next_turn(context)
    # A table that is still loading has nothing to compare, and `not_stale` speaks for the others.
    tables = [table for table in tables if not table.snapshot_request]
    for own in lake.by_source(tables).values():
        try:
            report = verify(lake, own, turn=turn)
        except CdcError as error:
            yield Fault.of(error)
            continue
        yield from captured(pipeline, *report.captures)
        verdicts = {each.table.id: each for each in report.verdicts}
        for key, checked in pipeline.by_checked_asset(lake, own).items():
            found = [verdicts[table.id] for table in checked]
            fix = "Rows differ. Run: cdc-assets verify --repair --table"
            faults = [f"{each.table.name}: {each.fault}" for each in found if each.fault]
            faults += [f"{fix} {each.table.id}" for each in found if each.differing]
            metadata = {
                "rows_checked": sum(each.rows for each in found),
                "rows_differing": sum(each.differing for each in found),
                "keys": [example for each in found for example in each.examples][:_KEYS_SHOWN],
            }
            yield evaluation(key, "equals_source", faults, **metadata)


def _next_turn(context: Context) -> int:
    """Number this run after the last one. Without one, any number is as good a start."""
    earlier = context.instance.get_runs(dg.RunsFilter(job_name=context.run.job_name), limit=10)
    turns = (int(run.tags[TURN]) + 1 for run in earlier if TURN in run.tags)
    turn = next(turns, int(time.time()))
    context.instance.add_run_tags(context.run.run_id, {TURN: str(turn)})
    return turn


def _unique_key(pipeline: Pipeline, _: Context, lake: Lake, tables: list[Table]) -> Reports:
    from cdc_assets.steps.unique import duplicate_keys

    def fault(table: Table) -> str | None:
        try:
            repeated = duplicate_keys(lake, table)
        except CdcError as error:
            return f"{table.name}: {error}"
        fix = f"Run: cdc-assets snapshot --again --table {table.id}"
        return f"Keys with several rows: {repeated:,}. {fix}" if repeated else None

    for key, checked in pipeline.by_checked_asset(lake, tables).items():
        yield evaluation(key, "unique_key", map(fault, checked))
