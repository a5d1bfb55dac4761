"""An asset for each sink."""

import dagster as dg

from cdc_assets.assets.ops import Context, Reports, as_assets
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Table
from cdc_assets.sensors.work import polling_sensor
from cdc_assets.steps.publish import publish, publish_due, sink_status


def sink_definitions(pipeline: Pipeline, name: str, tables: list[Table]) -> dg.Definitions:
    settings, key = pipeline.config.sinks[name], pipeline.sink_key(name)

    def work(context: Context, lake: Lake) -> Reports:
        # Under its sensor, a sink may gather small changes into larger files.
        report = publish(lake, [name], finish="dagster/sensor_name" not in context.run.tags)
        if name in report.faults:
            raise CdcError(report.faults[name].text)
        rows = report.rows[name]
        metadata = {"rows": sum(rows.values()), "tables": len(rows)}
        return [dg.AssetMaterialization(key, metadata=metadata), *report.faults.values()]

    def due(_: dg.DagsterInstance, lake: Lake, retry: bool) -> bool:
        if not retry and (status := sink_status(lake, name)).pending_tables <= len(status.faults):
            return False
        return publish_due(lake, name)

    fed = [table for table in tables if settings.selects(table.name)]
    spec = pipeline.spec(
        pipeline.sink_asset(name),
        description=f"The changes of its tables, delivered to the {settings.type} sink.",
        deps=[pipeline.table_key(table.id, "changes") for table in fed],
        kinds={"hive" if settings.type == "envelope" else settings.type},
    )
    sink = as_assets(pipeline, f"publish_{name}", [spec], work)
    options = pipeline.job_options(f"publish_{name}", f"Delivers new changes to {name}.")
    job = dg.define_asset_job(selection=dg.AssetSelection.assets(sink).without_checks(), **options)
    sensor = polling_sensor(
        pipeline.lake, job, due, f"Starts a run when {name} has changes waiting."
    )
    return dg.Definitions(assets=[sink], jobs=[job], sensors=[sensor])
