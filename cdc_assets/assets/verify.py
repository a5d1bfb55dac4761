"""The checks that read whole tables, each on a schedule: against the source, and of the key."""

import time
from collections.abc import Callable, Iterator

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.checks import by_checked_asset, checks_op, evaluation
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of

TURN = ".dagster/cdc_assets_turn"
_KEYS_SHOWN = 20
Results = Iterator[dg.AssetCheckEvaluation | str]
Judge = Callable[[Pipeline, dg.AssetCheckExecutionContext, Lake, list[Table]], Results]


def verify_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    settings, ids = pipeline.config.dagster, lake.source_ids()
    with_mysql = {
        ids.get(name) for name in pipeline.config.sources if source_of(pipeline.config, name).server
    }

    def scheduled(
        name: str, judge: Judge, cron: str, description: str, checked: list[Table]
    ) -> dg.Definitions:
        def evaluate(context: dg.AssetCheckExecutionContext, lake: Lake) -> Results:
            now = by_checked_asset(pipeline, lake, lake.tables())
            selected = sorted(key.asset_key for key in context.selected_asset_check_keys)
            return judge(
                pipeline, context, lake, [one for key in selected for one in now.get(key, ())]
            )

        keys = by_checked_asset(pipeline, lake, checked)
        specs = [dg.AssetCheckSpec(name, asset=key, description=description) for key in keys]
        if not specs:
            return dg.Definitions()
        op, options = (
            checks_op(pipeline, name, specs, evaluate),
            pipeline.job_options(name, description),
        )
        job = dg.define_asset_job(selection=dg.AssetSelection.checks(op), **options)
        schedule = pipeline.schedule(job.name, cron)
        return dg.Definitions(asset_checks=[op], jobs=[job], schedules=[schedule])

    compared = "The rows equal MySQL's. Each run compares another share of a large table."
    comparable = [table for table in tables if table.source in with_mysql]
    keyed = [table for table in tables if Stream(lake, table).schema().definition.key]
    return dg.Definitions.merge(
        scheduled("equals_source", _equals_source, settings.verify, compared, comparable),
        scheduled("unique_key", _unique_key, settings.nightly, "No key has two rows.", keyed),
    )


def _equals_source(
    pipeline: Pipeline, context: dg.AssetCheckExecutionContext, lake: Lake, tables: list[Table]
) -> Results:
    from cdc_assets.steps.verify import verify

    turn = _next_turn(context)
    # A table that is still loading has nothing to compare, and `not_stale` speaks for the others.
    tables = [table for table in tables if not table.snapshot_request]
    for source in dict.fromkeys(table.source for table in tables):
        own = [table for table in tables if table.source == source]
        try:
            report = verify(lake, own, turn=turn)
        except CdcError as error:
            yield str(error)
            continue
        for event in captured(pipeline, *report.captures):
            context.op_execution_context.log_event(event)
        verdicts = {each.table.id: each for each in report.verdicts}
        for key, checked in by_checked_asset(pipeline, lake, own).items():
            found = [verdicts[table.id] for table in checked]
            fix = "Rows differ. Run: cdc-assets verify --repair --table"
            faults = [f"{each.table.name}: {each.fault}" for each in found if each.fault]
            faults += [f"{fix} {each.table.id}" for each in found if each.differing]
            yield evaluation(
                *(key, "equals_source", faults),
                rows_checked=sum(each.rows for each in found),
                rows_differing=sum(each.differing for each in found),
                keys=[example for each in found for example in each.examples][:_KEYS_SHOWN],
            )


def _next_turn(context: dg.AssetCheckExecutionContext) -> int:
    """One more than the last run's. Without one, any number is as good a start."""
    earlier = context.instance.get_runs(dg.RunsFilter(job_name=context.run.job_name), limit=10)
    turns = (int(run.tags[TURN]) + 1 for run in earlier if TURN in run.tags)
    turn = next(turns, int(time.time()))
    context.instance.add_run_tags(context.run.run_id, {TURN: str(turn)})
    return turn


def _unique_key(
    pipeline: Pipeline, _: dg.AssetCheckExecutionContext, lake: Lake, tables: list[Table]
) -> Results:
    from cdc_assets.steps.unique import duplicate_keys

    def fault(table: Table) -> str | None:
        try:
            repeated = duplicate_keys(lake, table)
        except CdcError as error:
            return f"{table.name}: {error}"
        fix = f"Run: cdc-assets snapshot --again --table {table.id}"
        return f"Keys with several rows: {repeated:,}. {fix}" if repeated else None

    for key, checked in by_checked_asset(pipeline, lake, tables).items():
        yield evaluation(key, "unique_key", map(fault, checked))
