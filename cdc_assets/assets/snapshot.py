"""Each table's `snapshot`: a full read of the source, apart from capture."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cdc_assets.assets.capture import captured
from cdc_assets.assets.layers import layer_assets, table_spec
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.spread import part_ops, spread_job, step_op
from cdc_assets.catalog import register
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.stream import Reset, Table
from cdc_assets.sensors.work import snapshot_sensor
from cdc_assets.steps.sync import load


def snapshot_definitions(pipeline: Pipeline, tables: list[Table]) -> dg.Definitions:
    def materialize(
        context: dg.AssetExecutionContext, lake: Lake, chosen: list[Table]
    ) -> Iterator[dg.AssetMaterialization | str]:
        return _load(pipeline, lake, chosen, again=context.op_execution_context.op_config["again"])

    again = dg.Field(bool, default_value=False, description="Read tables that have been read too.")
    specs = [
        table_spec(
            *(pipeline, table.id, "snapshot"),
            description=f"A full read of {table.name}, without locks. It is taken at first, and "
            "whenever the log does not tell what changed.",
            kinds={"mysql"},
        )
        for table in tables
    ]
    assets = layer_assets(pipeline, "snapshot", specs, materialize, config_schema={"again": again})
    job = _snapshot_job(pipeline)
    return dg.Definitions(assets=assets, jobs=[job], sensors=[snapshot_sensor(pipeline, job.name)])


def _snapshot_job(pipeline: Pipeline) -> dg.JobDefinition:
    workers = pipeline.config.dagster.workers

    def read_part(part: int, lake: Lake) -> list[str]:
        from cdc_assets.steps.snapshot import snapshot

        # The last step tries again whatever failed here, and reports it.
        snapshot(lake, lake.tables(), (part, workers))
        return []

    def finish(lake: Lake) -> Iterator[dg.AssetMaterialization | str]:
        return _load(pipeline, lake, list(filter(snapshots.wanted, lake.tables())), again=False)

    parts = part_ops(pipeline, "snapshot", read_part) if workers > 1 else []
    last = step_op(pipeline, "read_tables", finish)
    return spread_job(pipeline, "snapshot", "Reads the tables that need it in full.", parts, last)


def _load(
    pipeline: Pipeline, lake: Lake, tables: list[Table], *, again: bool
) -> Iterator[dg.AssetMaterialization | str]:
    for name, source_id in lake.source_ids().items():
        if ids := [table.id for table in tables if table.source == source_id]:
            report = load(lake, name, ids, again=again)
            yield from captured(pipeline, *report.captures)
            for table in lake.tables(name, ids, retired=True):
                if not table.stale and not table.retired:
                    yield snapshot_materialization(pipeline, Stream(lake, table))
            yield from map(str, report.faults)
    yield from map(str, register(lake).values())


def snapshot_materialization(pipeline: Pipeline, stream: Stream) -> dg.AssetMaterialization:
    key = pipeline.table_key(stream.table.id, "snapshot")
    resets = [entry for entry in stream.table.recent if isinstance(entry, Reset)]
    if not resets:
        return dg.AssetMaterialization(key, description="The table needs no new snapshot.")
    files = stream.snapshot(resets[-1])
    metadata: dict[str, Any] = {
        "dagster/row_count": sum(file.rows for file in files),
        "bytes": sum(file.size for file in files),
        "reason": resets[-1].reason.text,
        "taken": dg.MetadataValue.timestamp(to_datetime(resets[-1].ts)),
    }
    return dg.AssetMaterialization(key, metadata=metadata)
