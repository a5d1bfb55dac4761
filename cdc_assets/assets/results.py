"""The result of each check, as the lake and its sources tell it now.

Dagster shows a result only until its asset's next materialization. So every run reports the checks
of what it has materialized, and the results of those that read whole tables are kept in the lake.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.errors import Fault
from cdc_assets.lake import Lake
from cdc_assets.lake.checks import SCANS, Scan, last_scans
from cdc_assets.model.days import now, to_datetime
from cdc_assets.model.status import TableState, TableStatus
from cdc_assets.model.stream import Table
from cdc_assets.sensors.states import stopped_sensors
from cdc_assets.sources import source_of
from cdc_assets.steps.publish import sink_status
from cdc_assets.steps.status import source_status, table_statuses

DESCRIPTIONS = {
    "lag": "Nothing has waited for longer than dagster.max_lag. A quiet source is never late.",
    "not_stale": "Nothing keeps the rows from following their source.",
    "readable": "Every message could be read.",
    "delivering": "No table is held up by a fault.",
    "equals_source": "The rows equal MySQL's. Each run compares another share of a large table.",
    "unique_key": "No key has two rows.",
}
_FAULTS_SHOWN = 20
Evaluations = Iterator[dg.AssetCheckEvaluation]


def check_results(
    pipeline: Pipeline,
    instance: dg.DagsterInstance,
    lake: Lake,
    assets: Collection[dg.AssetKey] | None = None,
) -> Evaluations:
    """Evaluate the checks of these assets, or of all."""
    stopped = stopped_sensors(instance)
    for name in pipeline.config.sources:
        if assets is None or pipeline.source_key(name) in assets:
            yield from _source(pipeline, lake, name, stopped)
    for name in pipeline.config.sinks:
        if assets is None or pipeline.sink_key(name) in assets:
            yield from _sink(pipeline, lake, name, stopped)
    checked = pipeline.by_checked_asset(lake, lake.tables())
    checked = {key: own for key, own in checked.items() if assets is None or key in assets}
    if not checked:
        return
    statuses = table_statuses(lake, [table for own in checked.values() for table in own])
    faults = {each.id: _staleness(pipeline, each, stopped) for each in statuses}
    reads = {each.id: f"{each.name}: {each.read}." for each in statuses if each.read}
    for key, own in checked.items():
        result = _evaluation(key, "not_stale", (faults[table.id] for table in own))
        if result.passed and (progress := first_few(reads.get(table.id) for table in own)):
            result = dg.AssetCheckEvaluation(key, "not_stale", True, description=progress)
        yield result
    for check in SCANS:
        yield from scan_results(check, last_scans(lake, check), checked)


def scan_results(
    check: str,
    scans: Mapping[str, Scan],
    checked: Mapping[dg.AssetKey, list[Table]],
    examples: Mapping[str, list[str]] | None = None,
) -> Evaluations:
    """Sum up the tables' last results for each asset, saying when and how much was checked."""
    for key, own in checked.items():
        if not (found := [scans[table.id] for table in own if table.id in scans]):
            continue
        rows, read = sum(each.rows for each in found), sum(each.checked for each in found)
        share = read / rows if rows else float(not any(each.fault for each in found))
        last = max(found, key=lambda each: (bool(each.fault), each.at))
        when = to_datetime(last.at)
        metadata: dict[str, Any] = {
            "rows_checked": read,
            "rows_differing": sum(each.differing for each in found),
            "percent_checked": round(100 * share, 1),
            "checked_at": dg.MetadataValue.timestamp(when),
        }
        if last.run_id:
            metadata["checked_in"] = dg.MetadataValue.dagster_run(last.run_id)
        if examples is not None:
            keys = [one for table in own for one in examples.get(table.id, ())]
            metadata["keys"] = keys[:_FAULTS_SHOWN]
        faults = first_few(each.fault for each in found)
        text = f"Checked {100 * share:.3g}% of the rows at {when:%F %T} UTC. {faults}"
        yield dg.AssetCheckEvaluation(key, check, not faults, metadata, description=text.strip())


def first_few(faults: Iterable[Fault | str | None]) -> str:
    found = list(dict.fromkeys(str(fault) for fault in faults if fault))
    if len(found) > _FAULTS_SHOWN:
        found[_FAULTS_SHOWN:] = [f"And {len(found) - _FAULTS_SHOWN} more."]
    return "\n".join(found)


def _evaluation(
    key: dg.AssetKey, check: str, faults: Iterable[Fault | str | None], **metadata: Any
) -> dg.AssetCheckEvaluation:
    found = first_few(faults) or None
    return dg.AssetCheckEvaluation(key, check, not found, metadata, description=found)


def _staleness(pipeline: Pipeline, table: TableStatus, stopped: set[str]) -> str | None:
    if table.state is TableState.STALE:
        return f"{table.name} is stale. {table.detail}"
    job = {TableState.UNMERGED: "merge", TableState.LOADING: "snapshot"}.get(table.state)
    if job and (sensor := pipeline.sensor_name(job)) in stopped:
        return f"{table.name} waits for a {job}, and {sensor} is stopped. Start it."
    return None


def _source(pipeline: Pipeline, lake: Lake, name: str, stopped: set[str]) -> Evaluations:
    key, status = pipeline.source_key(name), source_status(lake, name)
    if status.lag_seconds is not None:
        interval = pipeline.config.sources[name].interval
        yield _lag(pipeline, key, status.lag_seconds, f"capture_{name}", stopped, interval)
    elif since := status.complete_until:
        known = f"The lake has its changes up to {since:%F %T} UTC."
        yield _evaluation(key, "lag", [status.fault or "It does not answer.", known])
    else:
        yield _evaluation(key, "lag", ["The source has not been captured yet."])
    if source_of(pipeline.config, name).has_dead_letters:
        log = lake.source(name)
        yield _evaluation(key, "readable", log.dead_letter_faults(name) if log else ())


def _sink(pipeline: Pipeline, lake: Lake, name: str, stopped: set[str]) -> Evaluations:
    key, status = pipeline.sink_key(name), sink_status(lake, name)
    seconds = max(0, now() - status.pending_since) / 1e6 if status.pending_since else 0
    yield _lag(pipeline, key, seconds, f"publish_{name}", stopped, timedelta(0))
    yield _evaluation(key, "delivering", status.faults.values())


def _lag(
    pipeline: Pipeline,
    key: dg.AssetKey,
    seconds: float,
    job: str,
    stopped: set[str],
    interval: timedelta,
) -> dg.AssetCheckEvaluation:
    """Judge a lag. With the sensor off nothing is on its way, so the interval is the limit."""
    sensor, fault = pipeline.sensor_name(job), None
    limit = pipeline.config.dagster.max_lag
    if sensor in stopped and seconds > min(interval, limit).total_seconds():
        fault = f"It is {seconds:,.0f} s behind, and {sensor} is stopped. Start it."
    elif seconds > limit.total_seconds():
        fault = f"It is {seconds:,.0f} s behind. Look at the latest run of {pipeline.name(job)}."
    return _evaluation(key, "lag", [fault], lag_seconds=round(float(seconds), 1))
