"""Each table's current rows, which a merge brings up to date."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from cdc_assets.assets.health import staleness
from cdc_assets.assets.layers import layer_assets, table_spec
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.assets.spread import Report, part_ops, share, spread_job
from cdc_assets.catalog import register
from cdc_assets.dbt.sources import shards_key
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Table
from cdc_assets.sensors.work import merge_sensor
from cdc_assets.steps.merge import merge

_PREVIEW_WIDTH = 80


def current_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    def materialize(
        _: dg.AssetExecutionContext, lake: Lake, chosen: list[Table]
    ) -> Iterator[dg.AssetMaterialization | str | None]:
        faults = {each.table.id: str(each.fault) for each in merge(lake, chosen) if each.fault}
        for table in chosen:
            fault = faults.get(table.id) or (table.stale and f"{table.name}: {table.stale}")
            yield fault or current_materialization(pipeline, lake, table)
        yield from map(str, register(lake, chosen).values())

    def merge_part(part: int, lake: Lake) -> Iterator[Report]:
        outcomes = merge(lake, share(lake, part), paced=True)
        live = [each for each in outcomes if not each.table.retired]
        yield from (str(each.fault) for each in outcomes if each.fault)
        yield from (
            current_materialization(pipeline, lake, each.table) for each in live if not each.fault
        )
        merged = {each.table.id for each in live if not each.fault}
        for key, members in _joined(pipeline, lake).items():
            if any(table.id in merged for table in members):
                yield dg.AssetMaterialization(key, metadata={"shards": len(members)})
        if not pipeline.wide:
            yield from staleness(pipeline, lake, [each.table for each in live])
        yield from map(str, register(lake, [each.table for each in outcomes]).values())

    parts = part_ops(pipeline, "merge", merge_part)

    job = spread_job(pipeline, "merge", "Applies new changes to the current rows.", parts)
    specs = [
        table_spec(
            *(pipeline, table.id),
            description=f"The current rows of {table.name}, equal to a SELECT on the source. "
            f"The sensor of {job.name} keeps them up to date.",
            deps=[pipeline.table_key(table.id, layer) for layer in ("changes", "snapshot")],
            kinds={"parquet"},
            metadata={
                "dagster/table_name": table.id,
                "dagster/column_schema": _columns(Stream(lake, table).schema()),
            },
        )
        for table in tables
    ]
    unions = [
        dg.AssetSpec(
            key,
            description="Shards as one table. It is a view, and as fresh as they are.",
            deps=[pipeline.table_key(table.id) for table in members],
            group_name=pipeline.group(".".join(key.path[len(pipeline.prefix) :])),
        )
        for key, members in _joined(pipeline, lake).items()
    ]
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [
        *layer_assets(pipeline, "", specs, materialize),
        *unions,
    ]
    return dg.Definitions(assets=assets, jobs=[job], sensors=[merge_sensor(pipeline, job.name)])


def _joined(pipeline: Pipeline, lake: Lake) -> dict[dg.AssetKey, list[Table]]:
    joined = shards.joined(lake)
    return {pipeline.table_key(*shards_key(name, each)): each for name, each in joined.items()}


def _columns(schema: TableSchema) -> dg.TableSchema:
    def note(name: str, mask: str | None) -> str | None:
        notes = ["Key."] * (name in schema.definition.key) + ["Hashed."] * (mask == "hash")
        return " ".join(notes) or None

    return dg.TableSchema(
        [
            dg.TableColumn(column.name, str(column.value.type), note(column.name, column.mask))
            for column in schema.columns
            if column.value
        ]
    )


def current_materialization(
    pipeline: Pipeline, lake: Lake, table: Table
) -> dg.AssetMaterialization:
    current = lake.current(table)
    files = current.files if current else []
    metadata: dict[str, Any] = {
        "dagster/row_count": current.rows if current else 0,
        "bytes": sum(file.size for file in files),
    }
    if files and (rows := pipeline.config.dagster.preview_rows):
        metadata["preview"] = _preview(lake, table, rows)
    return dg.AssetMaterialization(pipeline.table_key(table.id), metadata=metadata)


def _preview(lake: Lake, table: Table, rows: int) -> dg.TableMetadataValue:
    from cdc_assets.steps.read import sql

    name = table.id.replace(".", '"."')
    last = f'SELECT * FROM "{name}" ORDER BY 1 DESC LIMIT {rows}'
    query = f"SELECT CAST(COLUMNS(*) AS VARCHAR)[:{_PREVIEW_WIDTH}] FROM ({last})"
    [piece] = sql(lake, query)
    schema = dg.TableSchema([dg.TableColumn(name) for name in piece.column_names])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in piece.to_pylist()], schema)
