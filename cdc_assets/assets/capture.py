"""An asset for each source. It reads the log once, and reports on each table's `changes`."""

from typing import Any

import dagster as dg

from cdc_assets.assets.ops import Context, Reports, as_assets
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.catalog import register
from cdc_assets.lake import Lake
from cdc_assets.model.reports import CaptureReport
from cdc_assets.sensors.work import capture_sensor
from cdc_assets.sources import source_of
from cdc_assets.steps.capture import capture


def capture_definitions(pipeline: Pipeline, name: str) -> dg.Definitions:
    source, key = source_of(pipeline.config, name), pipeline.source_key(name)

    def work(_: Context, lake: Lake) -> Reports:
        report = capture(lake, name)
        yield from captured(pipeline, report)
        size = sum(day.bytes for day in report.days.values())
        yield dg.AssetMaterialization(key, metadata=_metadata(report, report.rows, size))
        yield from report.faults
        yield from register(lake).values()

    spec = dg.AssetSpec(
        key,
        description=f"{source.description}, read from the checkpoint whenever there is more.",
        group_name=pipeline.group("sources"),
        kinds={source.system},
    )
    log = as_assets(pipeline, f"capture_{name}", [spec], work)
    options = pipeline.job_options(f"capture_{name}", f"Reads the new changes of {name}.")
    # The source's other checks may read whole tables.
    lag = dg.AssetSelection.checks(dg.AssetCheckKey(key, "lag"))
    job = dg.define_asset_job(
        selection=dg.AssetSelection.assets(key).without_checks() | lag, **options
    )
    sensor = capture_sensor(pipeline.config, name, job.name)
    return dg.Definitions(assets=[log], jobs=[job], sensors=[sensor])


def captured(pipeline: Pipeline, *reports: CaptureReport) -> Reports:
    """Report each day that grew, so that midnight and a long catch-up need no special run."""
    for report in reports:
        for (table_id, dt), day in report.days.items():
            key = pipeline.table_key(table_id, "changes")
            metadata = _metadata(report, day.rows, day.bytes)
            yield dg.AssetMaterialization(key, partition=dt, metadata=metadata)


def _metadata(report: CaptureReport, rows: int, size: int) -> dict[str, Any]:
    lag = round(float(report.lag), 1)
    return {"rows": rows, "bytes": size, "position": report.position, "lag_seconds": lag}
