"""The checks that read whole tables, each on a schedule: against the source, and of the key."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.ops import Context, Reports, as_checks
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import DESCRIPTIONS, scan_results
from cdc_assets.errors import CdcError, Fault, FaultKind
from cdc_assets.lake import Lake
from cdc_assets.lake.checks import Scan, last_scans, save_scans
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of

Checked = dict[dg.AssetKey, list[Table]]
Judge = Callable[[Context, Lake, Checked], Reports]


def verify_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    settings, lake = pipeline.config.dagster, pipeline.lake

    def scheduled(name: str, judge: Judge, cron: str, tables: list[Table]) -> dg.Definitions:
        def work(context: Context, lake: Lake) -> Reports:
            keys = {key.asset_key for key in context.selected_asset_check_keys}
            checked = pipeline.by_checked_asset(lake, lake.tables())
            return judge(context, lake, {key: own for key, own in checked.items() if key in keys})

        if not tables:
            return dg.Definitions()
        op = as_checks(pipeline, name, pipeline.by_checked_asset(lake, tables), [name], work)
        options = pipeline.job_options(name, DESCRIPTIONS[name])
        job = dg.define_asset_job(selection=dg.AssetSelection.checks(op), **options)
        schedule = pipeline.schedule(job.name, cron)
        return dg.Definitions(asset_checks=[op], jobs=[job], schedules=[schedule])

    comparable = [
        table
        for name, own in lake.by_source(tables).items()
        if source_of(pipeline.config, name).server
        for table in own
    ]
    keyed = [table for table in tables if Stream(lake, table).schema().definition.key]
    return dg.Definitions.merge(
        scheduled("equals_source", partial(_equals_source, pipeline), settings.verify, comparable),
        scheduled("unique_key", _unique_key, settings.nightly, keyed),
    )


def _equals_source(pipeline: Pipeline, context: Context, lake: Lake, checked: Checked) -> Reports:
    from cdc_assets.steps.scans import next_rounds, verify_round

    scans = last_scans(lake, "equals_source")
    examples: dict[str, list[str]] = {}
    for (name, turn), tables in next_rounds(lake, chain(*checked.values()), scans).items():
        if name in pipeline.paused_sources(context.instance):
            yield from _paused(pipeline, context, name)
            continue
        try:
            report, new = verify_round(lake, tables, turn, context.run_id)
        except CdcError as error:
            yield Fault.of(error)
            continue
        scans |= new
        examples |= {each.table.id: each.examples for each in report.verdicts}
        yield from captured(pipeline, context, lake, report.captures)
    yield from scan_results("equals_source", scans, checked, examples)


def _paused(pipeline: Pipeline, context: Context, source: str) -> Reports:
    sensor = pipeline.sensor_name(f"capture_{source}")
    cause = f"{source} was not compared, since that captures, and {sensor} is stopped."
    if "dagster/schedule_name" in context.run.tags:
        context.log.warning(cause)
    else:
        yield Fault(FaultKind.FAILED, cause, "Start it, or run: cdc-assets verify")


def _unique_key(context: Context, lake: Lake, checked: Checked) -> Reports:
    from cdc_assets.steps.unique import duplicate_keys

    def scan(table: Table) -> Scan:
        current = lake.current(table)
        rows = current.rows if current else 0
        try:
            repeated = duplicate_keys(lake, table)
        except CdcError as error:
            return Scan(now(), context.run_id, rows, 0, fault=f"{table.name}: {error}")
        fix = f"Run: cdc-assets snapshot --again --table {table.id}"
        fault = f"Keys with several rows: {repeated:,}. {fix}" if repeated else None
        return Scan(now(), context.run_id, rows, rows, repeated, fault)

    scans = {table.id: scan(table) for own in checked.values() for table in own}
    save_scans(lake, "unique_key", scans)
    return scan_results("unique_key", scans, checked)
