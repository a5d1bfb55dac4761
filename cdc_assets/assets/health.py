"""The checks of lag, stale tables and faults, and the sensor that keeps all results true."""

from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.ops import Context, Reports, as_checks
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.results import check_results
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.sensors.reports import Events, reporting_sensor
from cdc_assets.sources import source_of

_SECONDS = 29
# A lag that has moved by less is not worth another row in Dagster's database.
_LAG_STEP = 20


def health_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    def work(context: Context, lake: Lake) -> Reports:
        selected = context.selected_asset_check_keys
        found = check_results(pipeline, context.instance, lake, {key.asset_key for key in selected})
        return [one for one in found if one.asset_check_key in selected]

    checks = {"tables": (list(pipeline.by_checked_asset(pipeline.lake, tables)), ["not_stale"])}
    for name in pipeline.config.sources:
        readable = ["readable"] if source_of(pipeline.config, name).has_dead_letters else []
        checks[f"source_{name}"] = [pipeline.source_key(name)], ["lag", *readable]
    for name in pipeline.config.sinks:
        checks[f"sink_{name}"] = [pipeline.sink_key(name)], ["lag", "delivering"]
    ops = [as_checks(pipeline, name, *each, work) for name, each in checks.items() if each[0]]
    about = "Reports each check whose result has changed, or has gone out of view."
    news = partial(_changed, pipeline)
    sensor = reporting_sensor(pipeline.lake, pipeline.sensor_name("health"), about, news, _SECONDS)
    return dg.Definitions(asset_checks=ops, sensors=[sensor])


def _changed(pipeline: Pipeline, instance: dg.DagsterInstance, lake: Lake) -> Events:
    found = {one.asset_check_key: one for one in check_results(pipeline, instance, lake)}
    # Dagster has no public call for a check's latest result.
    latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(found))
    assets = instance.get_asset_records(list({key.asset_key for key in found}))
    made = {each.asset_entry.asset_key: each.asset_entry.last_materialization for each in assets}
    for key, one in found.items():
        shown, event = latest.get(key), made.get(key.asset_key)
        if not shown or _differs(one, shown.evaluation):
            yield one
        elif event and event.run_id != shown.run_id and event.timestamp >= shown.create_timestamp:
            # A later materialization has pushed it out of view.
            yield one


def _differs(found: dg.AssetCheckEvaluation, shown: Any) -> bool:
    # A check that is planned, or whose run failed, has no result.
    if not isinstance(shown, dg.AssetCheckEvaluation):
        return True
    lags: list[Any] = [one.metadata.get("lag_seconds") for one in (found, shown)]
    moved = all(lags) and abs(lags[0].value - lags[1].value) >= _LAG_STEP
    return moved or (found.passed, found.description) != (shown.passed, shown.description)
