"""An asset for each sink."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline, fail_on
from cdc_assets.errors import CdcError
from cdc_assets.model.stream import Table
from cdc_assets.sensors.work import sink_sensor
from cdc_assets.steps.publish import publish

_KINDS = {"envelope": "hive"}


def sink_definitions(pipeline: Pipeline, name: str, tables: list[Table]) -> dg.Definitions:
    settings = pipeline.config.sinks[name]
    fed = [table for table in tables if settings.selects(table.name)]

    @dg.asset(
        key=pipeline.sink_key(name),
        description=f"The changes of its tables, delivered to the {settings.type} sink.",
        deps=[pipeline.table_key(table.id, "changes") for table in fed],
        group_name=pipeline.group("sinks"),
        kinds={_KINDS.get(settings.type, settings.type)},
    )
    def sink(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[Any]]:
        # Under its sensor, a sink may gather small changes into larger files.
        finish = "dagster/sensor_name" not in context.run.tags
        with pipeline.step(context) as lake:
            report = publish(lake, [name], finish=finish)
            if name in report.faults:
                raise CdcError(report.faults[name].text)
        rows = report.rows[name]
        yield dg.MaterializeResult(metadata={"rows": sum(rows.values()), "tables": len(rows)})
        fail_on(context, report.faults.values())

    options = pipeline.job_options(f"publish_{name}", f"Delivers new changes to {name}.")
    job = dg.define_asset_job(selection=[sink], **options)
    return dg.Definitions(
        assets=[sink], jobs=[job], sensors=[sink_sensor(pipeline, name, job.name)]
    )
