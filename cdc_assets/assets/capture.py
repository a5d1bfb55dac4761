"""An asset for each source. It reads the log once, and reports on each table's `changes`."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import dagster as dg

from cdc_assets.assets.continuous import follow_source
from cdc_assets.assets.current import merge_after_capture
from cdc_assets.assets.ops import Context, Reports, as_assets
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.catalog import register
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.reports import CaptureReport
from cdc_assets.model.stream import ChangeSet, Table
from cdc_assets.sensors.work import polling_sensor
from cdc_assets.sources import source_of
from cdc_assets.steps.capture import capture

Metadata = dict[str, Any]


def capture_definitions(pipeline: Pipeline, name: str, tables: list[Table]) -> dg.Definitions:
    source, continuous = source_of(pipeline.config, name), pipeline.config.dagster.continuous

    def work(context: Context, lake: Lake) -> Reports:
        if continuous and "dagster/sensor_name" in context.run.tags:
            report_on = partial(captured, pipeline, context, lake)
            yield from follow_source(pipeline, context, lake, name, report_on)
            return
        report = capture(lake, name)
        yield from captured(pipeline, context, lake, [report])
        yield from report.faults
        yield from register(lake).values()
        if "dagster/sensor_name" in context.run.tags:
            yield from merge_after_capture(pipeline, context, lake, name)

    spec = pipeline.spec(
        pipeline.source_asset(name),
        description=f"{source.description}, read from the checkpoint whenever there is more.",
        kinds={source.system},
    )
    log = as_assets(pipeline, f"capture_{name}", [spec], work)
    options = pipeline.job_options(f"capture_{name}", f"Reads the new changes of {name}.")
    # The source's checks may read whole tables.
    job = dg.define_asset_job(selection=dg.AssetSelection.assets(log).without_checks(), **options)
    own = pipeline.lake.by_source(tables).get(name, [])
    sensor = polling_sensor(
        pipeline.lake,
        job,
        lambda _, lake, __: continuous or source.capture_due(lake),
        f"Polls the position of {name}, and starts a run when it has moved.",
        pipeline.config.sources[name].interval,
        [pipeline.table_key(table.id, "changes") for table in own],
    )
    return dg.Definitions(assets=[log], jobs=[job], sensors=[sensor])


def captured(
    pipeline: Pipeline, context: Context, lake: Lake, reports: Sequence[CaptureReport]
) -> Reports:
    """Report the captures of one source, whichever job made them, and each day that grew."""
    if not reports:
        return
    name, last = reports[-1].source, reports[-1]
    key = pipeline.source_key(name)
    batches: dict[tuple[str, str], tuple[int, int]] = {}
    for report in reports:
        for place, day in report.days.items():
            rows, size = batches.get(place, (0, 0))
            batches[place] = rows + day.rows, size + day.bytes
    if not batches and key not in context.selected_asset_keys:
        return
    lake.refresh()
    tables = {table.id: table for table in lake.tables(name, retired=True)}
    keys = {table_id: pipeline.table_key(table_id, "changes") for table_id, _ in batches}
    before = _last_metadata(context.instance, [key, *keys.values()])
    lag = round(max(float(report.lag) for report in reports), 1)
    shared = {"position": last.position, "lag_seconds": lag}
    rows = sum(rows for rows, _ in batches.values())
    metadata: Metadata = {"rows": rows, "bytes": sum(size for _, size in batches.values())}
    metadata |= _throughput(lake, name, rows, lag, before.get((key, None), {}))
    yield dg.AssetMaterialization(key, metadata=metadata | shared)
    # Each event names its own day, so that midnight and a long catch-up need no special run.
    for (table_id, dt), (rows, size) in sorted(batches.items()):
        stream = Stream(lake, tables[table_id])
        metadata = _day_totals(stream, dt, before.get((keys[table_id], dt), {}))
        metadata |= {"batch_rows": rows, "batch_bytes": size}
        yield dg.AssetMaterialization(keys[table_id], partition=dt, metadata=metadata | shared)


def _last_metadata(
    instance: dg.DagsterInstance, keys: list[dg.AssetKey]
) -> dict[tuple[dg.AssetKey, str | None], Metadata]:
    events = (each.asset_entry.last_materialization for each in instance.get_asset_records(keys))
    return {
        (one.asset_key, one.partition): {name: each.value for name, each in one.metadata.items()}
        for event in events
        if event and (one := event.asset_materialization)
    }


def _throughput(lake: Lake, name: str, rows: int, seconds: float, before: Metadata) -> Metadata:
    """Count all changes so far, and their rate since `before`, or else that of this batch."""
    log, total = lake.source(name), sum(table.changes for table in lake.tables(name, retired=True))
    assert log
    until = to_datetime(log.checkpoint.watermark).timestamp()
    if "total_rows" in before:
        rows, seconds = max(0, total - before["total_rows"]), until - before["complete_until"]
    return {
        "total_rows": total,
        # A source's clock may count in whole seconds.
        "rows_per_second": round(rows / max(seconds, 1.0), 2),
        "complete_until": dg.MetadataValue.timestamp(until),
    }


def _day_totals(stream: Stream, dt: str, before: Metadata) -> Metadata:
    """Add up a day's changes. Going on from the last report spares reading the whole day."""
    seq = before.get("seq", 0)
    later = takewhile(lambda entry: stream.archive.dt_of(entry) >= dt, stream.backwards(seq))
    sets = [entry for entry in later if isinstance(entry, ChangeSet) and entry.dt == dt]
    # Compaction has joined counted rows with new ones, or the report is of another lake.
    if seq and (seq > stream.table.seq or any(each.first_seq <= seq for each in sets)):
        return _day_totals(stream, dt, {})
    files = [file for each in sets for file in each.files]
    counted = before if seq else {}
    rows = counted.get("rows", 0) + sum(file.rows for file in files)
    return {
        "rows": rows,
        "dagster/partition_row_count": rows,
        "bytes": counted.get("bytes", 0) + sum(file.size for file in files),
        "seq": stream.table.seq,
    }
