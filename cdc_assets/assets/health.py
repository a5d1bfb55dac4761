"""Checks of what `status` knows: lag, stale tables and unreadable messages."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import dagster as dg

from cdc_assets.assets.ops import as_checks, evaluation
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.lake import Lake
from cdc_assets.model.days import now
from cdc_assets.model.stream import Table
from cdc_assets.sensors.reports import Events, reporting_sensor
from cdc_assets.sources import source_of
from cdc_assets.steps.publish import sink_status
from cdc_assets.steps.status import source_status, table_statuses

_DESCRIPTIONS = {
    "lag": "Nothing has waited for longer than dagster.max_lag. A quiet source is never late.",
    "not_stale": "Nothing keeps the rows from following their source.",
    "readable": "Every message could be read.",
    "delivering": "No table is held up by a fault.",
}
Evaluate = Callable[[Lake], Iterable[dg.AssetCheckEvaluation]]


def health_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    ops, evaluators = [], []

    def add(name: str, keys: Iterable[dg.AssetKey], checks: list[str], evaluate: Evaluate) -> None:
        specs = [
            dg.AssetCheckSpec(check, asset=key, description=_DESCRIPTIONS[check])
            for key in keys
            for check in checks
        ]
        if specs:
            ops.append(as_checks(pipeline, name, specs, lambda _, lake: evaluate(lake)))
            evaluators.append(evaluate)

    checked = pipeline.by_checked_asset(lake, tables)
    add("tables", checked, ["not_stale"], lambda lake: staleness(pipeline, lake, lake.tables()))
    for name in pipeline.config.sources:
        checks = ["lag"]
        if source_of(pipeline.config, name).has_dead_letters:
            checks.append("readable")
        add(f"source_{name}", [pipeline.source_key(name)], checks, partial(_source, pipeline, name))
    for name in pipeline.config.sinks:
        checks = ["lag", "delivering"]
        add(f"sink_{name}", [pipeline.sink_key(name)], checks, partial(_sink, pipeline, name))

    def changed(instance: dg.DagsterInstance, lake: Lake) -> Events:
        found = {one.asset_check_key: one for each in evaluators for one in each(lake)}
        latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(found))
        # A check that is planned, or whose run failed, has no result.
        passed = {key: getattr(one.evaluation, "passed", None) for key, one in latest.items()}
        return [one for key, one in found.items() if one.passed != passed.get(key)]

    about = "Reports a check of lag or staleness when its result has changed."
    sensor = reporting_sensor(pipeline.config, pipeline.name("health_sensor"), about, changed, 60)
    return dg.Definitions(asset_checks=ops, sensors=[sensor])


def staleness(
    pipeline: Pipeline, lake: Lake, tables: Collection[Table]
) -> Iterator[dg.AssetCheckEvaluation]:
    stale = {
        each.id: f"{each.name} is stale. {each.detail}"
        for each in table_statuses(lake, tables)
        if each.state == "stale"
    }
    for key, checked in pipeline.by_checked_asset(lake, tables).items():
        yield evaluation(key, "not_stale", (stale.get(table.id) for table in checked))


def _source(pipeline: Pipeline, name: str, lake: Lake) -> Iterator[dg.AssetCheckEvaluation]:
    key, status = pipeline.source_key(name), source_status(lake, name)
    if status.lag_seconds is None:
        yield evaluation(key, "lag", [status.fault or "The source has not been captured yet."])
    else:
        yield _lag(pipeline, key, status.lag_seconds)
    if source_of(pipeline.config, name).has_dead_letters:
        log = lake.source(name)
        yield evaluation(key, "readable", log.dead_letter_faults(name) if log else ())


def _sink(pipeline: Pipeline, name: str, lake: Lake) -> Iterator[dg.AssetCheckEvaluation]:
    key, status = pipeline.sink_key(name), sink_status(lake, name)
    since = status.pending_since
    yield _lag(pipeline, key, max(0, now() - since) / 1e6 if since else 0)
    yield evaluation(key, "delivering", status.faults.values())


def _lag(pipeline: Pipeline, key: dg.AssetKey, seconds: float) -> dg.AssetCheckEvaluation:
    limit = pipeline.config.dagster.max_lag.total_seconds()
    fault = f"It is {seconds:,.0f} s behind. Look at its latest run." if seconds > limit else None
    return evaluation(key, "lag", [fault], lag_seconds=round(float(seconds), 1))
