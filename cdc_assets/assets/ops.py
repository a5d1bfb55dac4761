"""The one way in which work is run, whether as assets, as checks or as the ops of a job."""

import contextlib
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import DESCRIPTIONS, check_results, first_few
from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.logs import logging_to
from cdc_assets.model.stream import Table
from cdc_assets.sensors.runs import WENT_ON, heartbeat

Context = dg.OpExecutionContext
# Work reports what it made or checked, and why it could not do the rest.
Reports = Iterable[dg.AssetMaterialization | dg.AssetCheckEvaluation | Fault]
Work = Callable[[Context, Lake], Reports]
TableWork = Callable[[Context, Lake, list[Table]], Reports]
# In the metadata of an asset that was materialized, and had nothing to do.
NOTHING_NEW = {"note": "There was nothing to do: it was up to date already."}
_SECONDS_BETWEEN_PROGRESS = 5


def as_assets(
    pipeline: Pipeline, name: str, specs: Sequence[dg.AssetSpec], work: Work, **options: Any
) -> dg.AssetsDefinition:
    @dg.multi_asset(name=pipeline.name(f"{name}_assets"), specs=specs, **options)
    def assets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _run(pipeline, context.op_execution_context, work)

    return assets


def as_layer(
    pipeline: Pipeline, layer: str, specs: Sequence[dg.AssetSpec], work: TableWork, **options: Any
) -> list[dg.AssetsDefinition]:
    """Define a layer of all tables as one multi-asset, since thousands must load quickly."""

    def on_selected(context: Context, lake: Lake) -> Reports:
        keys = context.selected_asset_keys
        tables = [each for each in lake.tables() if pipeline.table_key(each.id, layer) in keys]
        return work(context, lake, tables)

    if not specs:
        return []
    if specs[0].partitions_def:
        options["backfill_policy"] = dg.BackfillPolicy.single_run()
    return [as_assets(pipeline, layer, specs, on_selected, can_subset=True, **options)]


def as_checks(
    pipeline: Pipeline, name: str, assets: Iterable[dg.AssetKey], names: list[str], work: Work
) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(check, asset=key, description=DESCRIPTIONS[check])
        for key in assets
        for check in names
    ]

    @dg.multi_asset_check(name=pipeline.name(f"{name}_checks"), specs=specs, can_subset=True)
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[Any]:
        pending = set(context.selected_asset_check_keys)
        for one in _run(pipeline, context.op_execution_context, work):
            if one.asset_check_key in pending:
                pending.remove(one.asset_check_key)
                yield dg.AssetCheckResult(
                    asset_key=one.asset_key,
                    check_name=one.check_name,
                    passed=one.passed,
                    description=one.description,
                    metadata=one.metadata,
                )
            elif one.asset_check_key not in context.selected_asset_check_keys:
                yield one

    return checks


def as_op(pipeline: Pipeline, name: str, work: Work) -> dg.OpDefinition:
    @dg.op(name=pipeline.name(name), ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
    def step(context: Context) -> Iterator[Any]:
        yield from _run(pipeline, context, work)
        yield dg.Output(None)

    return step


def as_parts(pipeline: Pipeline, name: str, work: TableWork) -> list[dg.OpDefinition]:
    """Define an op for each worker. None names a table, so a new table waits for no reload."""
    parts = pipeline.config.dagster.workers

    def part_op(part: int) -> dg.OpDefinition:
        def on_share(context: Context, lake: Lake) -> Reports:
            # Each table falls to one part, even if the parts see the lake at different moments.
            tables = lake.tables(retired=True)
            share = [table for table in tables if zlib.crc32(table.id.encode()) % parts == part]
            return work(context, lake, share)

        return as_op(pipeline, f"{name}_part_{part + 1}", on_share)

    return [part_op(part) for part in range(parts)]


def as_job(
    pipeline: Pipeline, name: str, about: str, *stages: Sequence[dg.OpDefinition], **options: Any
) -> dg.JobDefinition:
    """Define a job whose stages follow each other, with each stage's ops side by side."""

    @dg.graph(name=pipeline.name(name))
    def graph() -> None:
        done: list[Any] = []
        for stage in stages:
            done = [op(done) if done else op() for op in stage]

    usual = pipeline.job_options(name, about) | {"executor_def": pipeline.executor}
    return graph.to_job(**usual | options)


def _run(pipeline: Pipeline, context: Context, work: Work) -> Iterator[Any]:
    """Turn the work's reports into events, and then fail if some of them were faults."""
    selected, failure, faults = context.selected_asset_keys, None, []
    touched, answered = set(selected), set[dg.AssetKey]()
    by_day: dict[dg.AssetKey, list[dg.AssetMaterialization]] = {}
    pulse = pipeline.config.dagster.stuck_after / 6
    with logging_to(_Forward(context.log)), heartbeat(context.instance, context.run_id, pulse):
        try:
            for report in work(context, pipeline.open()):
                if isinstance(report, Fault):
                    faults.append(report)
                elif isinstance(report, dg.AssetCheckEvaluation):
                    yield report
                elif report.asset_key not in selected:
                    touched.add(report.asset_key)
                    context.log_event(report)
                elif report.partition:
                    by_day.setdefault(report.asset_key, []).append(report)
                elif report.asset_key in answered:
                    # A step has one result for an asset, and a continuous run goes on after it.
                    context.log_event(report)
                else:
                    answered.add(report.asset_key)
                    yield dg.MaterializeResult(asset_key=report.asset_key, metadata=report.metadata)
        except CdcError as error:
            # It names its cause and its fix, and so needs no traceback.
            failure = dg.Failure(str(error))
        yield from _day_results(context, by_day)
        # If the lake cannot be read, the run or the health sensor says so.
        with contextlib.suppress(CdcError):
            if touched:
                yield from check_results(pipeline, context.instance, pipeline.open(), touched)
    if failure:
        raise failure
    if faults:
        context.instance.add_run_tags(context.run_id, {WENT_ON: "true"})
        raise dg.Failure(first_few(faults))


def _day_results(
    context: Context, by_day: dict[dg.AssetKey, list[dg.AssetMaterialization]]
) -> Iterator[Any]:
    """Yield a result for each asset that has every day of the run, since a result marks all."""
    for key, events in by_day.items():
        if {one.partition for one in events} == set(context.partition_keys):
            assets = dg.AssetExecutionContext(context)
            for one in events:
                assets.add_asset_metadata(one.metadata, key, one.partition)
            yield dg.MaterializeResult(asset_key=key)
        else:
            yield from events


class _Forward(logging.Handler):
    def __init__(self, log: logging.Logger) -> None:
        super().__init__()
        self._log = log
        self._next_progress = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        # Each line is a row in Dagster's database, so progress is thinned out.
        if record.levelno < logging.WARNING:
            if time.monotonic() < self._next_progress:
                return
            self._next_progress = time.monotonic() + _SECONDS_BETWEEN_PROGRESS
        self._log.log(record.levelno, "%s", record.getMessage())
