"""The one way in which work is run, whether as assets, as checks or as the ops of a job."""

import contextlib
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.sensors.runs import WENT_ON, heartbeat
from cdc_assets.steps.open import open_lake

Context = dg.OpExecutionContext
# Work reports what it made or checked, and why it could not do the rest.
Reports = Iterable[dg.AssetMaterialization | dg.AssetCheckEvaluation | Fault]
Work = Callable[[Context, Lake], Reports]
TableWork = Callable[[Context, Lake, list[Table]], Reports]
_FAULTS_SHOWN = 20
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
    ending = [] if layer == "current" else [layer]

    def on_selected(context: Context, lake: Lake) -> Reports:
        keys = context.selected_asset_keys
        tables = [each for each in lake.tables() if pipeline.table_key(each.id, *ending) in keys]
        return work(context, lake, tables)

    if not specs:
        return []
    if specs[0].partitions_def:
        options["backfill_policy"] = dg.BackfillPolicy.single_run()
    return [as_assets(pipeline, layer, specs, on_selected, can_subset=True, **options)]


def as_checks(
    pipeline: Pipeline, name: str, specs: list[dg.AssetCheckSpec], work: Work
) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(name=pipeline.name(f"{name}_checks"), specs=specs, can_subset=True)
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        for one in _run(pipeline, context.op_execution_context, work):
            if one.asset_check_key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=one.asset_key,
                    check_name=one.check_name,
                    passed=one.passed,
                    description=one.description,
                    metadata=one.metadata,
                )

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


def evaluation(
    key: dg.AssetKey, check: str, faults: Iterable[Fault | str | None], **metadata: Any
) -> dg.AssetCheckEvaluation:
    """Make a check's result, which is a pass if there are no faults."""
    found = _first_few(faults) or None
    return dg.AssetCheckEvaluation(key, check, not found, metadata, description=found)


def _run(pipeline: Pipeline, context: Context, work: Work) -> Iterator[Any]:
    """Turn the work's reports into events, and then fail if some of them were faults."""
    faults, selected = [], context.selected_asset_keys
    made: dict[dg.AssetKey, list[dg.AssetMaterialization]] = {}
    pulse = pipeline.config.dagster.stuck_after / 6
    try:
        with _logging_to(context.log), heartbeat(context.instance, context.run_id, pulse):
            for report in work(context, open_lake(pipeline.config)):
                if isinstance(report, Fault):
                    faults.append(report)
                elif isinstance(report, dg.AssetCheckEvaluation):
                    yield report
                elif report.asset_key in selected:
                    made.setdefault(report.asset_key, []).append(report)
                else:
                    context.log_event(report)
    except CdcError as error:
        # It names its cause and its fix, and so needs no traceback.
        raise dg.Failure(str(error)) from None
    for key, events in made.items():
        # A result lets the assets downstream run, but it marks every day of the run's range.
        days = context.partition_keys if context.assets_def.partitions_def else []
        if {one.partition for one in events if one.partition} == set(days):
            assets = dg.AssetExecutionContext(context)
            for one in events:
                assets.add_asset_metadata(one.metadata, key, one.partition)
            yield dg.MaterializeResult(asset_key=key)
        else:
            yield from events
    if faults:
        context.instance.add_run_tags(context.run_id, {WENT_ON: "true"})
        raise dg.Failure(_first_few(faults))


def _first_few(faults: Iterable[Fault | str | None]) -> str:
    found = list(dict.fromkeys(str(fault) for fault in faults if fault))
    if len(found) > _FAULTS_SHOWN:
        found[_FAULTS_SHOWN:] = [f"And {len(found) - _FAULTS_SHOWN} more."]
    return "\n".join(found)


@contextlib.contextmanager
def _logging_to(log: logging.Logger) -> Iterator[None]:
    logger, forward = logging.getLogger("cdc_assets"), _Forward(log)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(forward)
    try:
        yield
    finally:
        logger.removeHandler(forward)
        logger.setLevel(level)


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
