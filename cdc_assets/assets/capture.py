"""An asset for each source. It reads the log once, and reports on each table's `changes`."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline, fail_on
from cdc_assets.catalog import register
from cdc_assets.model.reports import CaptureReport
from cdc_assets.sensors.work import capture_sensor
from cdc_assets.sources import source_of
from cdc_assets.steps.capture import capture


def capture_definitions(pipeline: Pipeline, name: str) -> dg.Definitions:
    source = source_of(pipeline.config, name)

    @dg.asset(
        key=pipeline.source_key(name),
        description=f"{source.description}, read from the checkpoint whenever there is more.",
        group_name=pipeline.group("sources"),
        kinds={source.system},
    )
    def log(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        with pipeline.step(context) as lake:
            report = capture(lake, name)
            for event in captured(pipeline, report):
                context.log_event(event)
            size = sum(day.bytes for day in report.days.values())
            yield dg.MaterializeResult(metadata=_metadata(report, report.rows, size))
            fail_on(context, [*report.faults, *register(lake).values()])

    options = pipeline.job_options(f"capture_{name}", f"Reads the new changes of {name}.")
    # The source's other checks may read whole tables.
    lag = dg.AssetSelection.checks(dg.AssetCheckKey(log.key, "lag"))
    selection = dg.AssetSelection.assets(log).without_checks() | lag
    job = dg.define_asset_job(selection=selection, **options)
    sensor = capture_sensor(pipeline, name, job.name)
    return dg.Definitions(assets=[log], jobs=[job], sensors=[sensor])


def captured(pipeline: Pipeline, *reports: CaptureReport) -> Iterator[dg.AssetMaterialization]:
    """Each event names its own day, so that midnight and a long catch-up need no special run."""
    for report in reports:
        for (table_id, dt), day in report.days.items():
            key = pipeline.table_key(table_id, "changes")
            metadata = _metadata(report, day.rows, day.bytes)
            yield dg.AssetMaterialization(key, partition=dt, metadata=metadata)


def _metadata(report: CaptureReport, rows: int, size: int) -> dict[str, Any]:
    lag = round(float(report.lag), 1)
    return {"rows": rows, "bytes": size, "position": report.position, "lag_seconds": lag}
