"""Each table's current rows, which a merge brings up to date."""

from functools import partial
from typing import Any

import dagster as dg

from cdc_assets.assets.health import staleness
from cdc_assets.assets.ops import Context, Reports, as_job, as_layer, as_parts
from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.catalog import register
from cdc_assets.dbt.sources import shards_key
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import faults_of, stale
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Table
from cdc_assets.sensors.work import merge_sensor
from cdc_assets.steps.merge import merge

_PREVIEW_WIDTH = 80


def current_definitions(pipeline: Pipeline, lake: Lake, tables: list[Table]) -> dg.Definitions:
    work = partial(_merge, pipeline)
    parts = as_parts(pipeline, "merge", work)
    job = as_job(pipeline, "merge", "Applies new changes to the current rows.", parts)
    specs = [
        pipeline.table_spec(
            table,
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
    assets: list[Any] = [*as_layer(pipeline, "current", specs, work), *unions]
    sensor = merge_sensor(pipeline.config, job.name)
    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor])


def _merge(pipeline: Pipeline, context: Context, lake: Lake, tables: list[Table]) -> Reports:
    # Tables that were selected are merged at once, and each gets a result or a fault.
    selected = context.has_assets_def
    outcomes = merge(lake, tables, paced=not selected)
    tables = tables if selected else [each.table for each in outcomes]
    yield from faults_of(outcomes)
    failed = {each.table.id for each in outcomes if each.fault}
    live, merged = [table for table in tables if not table.retired], set()
    for table in live:
        if selected and table.stale:
            yield stale(table, table.stale)
        elif table.id not in failed:
            merged.add(table.id)
            yield current_materialization(pipeline, lake, table)
    for key, members in _joined(pipeline, lake).items():
        if any(table.id in merged for table in members):
            yield dg.AssetMaterialization(key, metadata={"shards": len(members)})
    if not (pipeline.wide or selected):
        yield from staleness(pipeline, lake, live)
    yield from register(lake, tables).values()


def _joined(pipeline: Pipeline, lake: Lake) -> dict[dg.AssetKey, list[Table]]:
    joined = shards.joined(lake)
    return {pipeline.table_key(*shards_key(name, each)): each for name, each in joined.items()}


def _columns(schema: TableSchema) -> dg.TableSchema:
    columns = []
    for column in schema.columns:
        notes = {"Key.": column.name in schema.definition.key, "Hashed.": column.mask == "hash"}
        note = " ".join(text for text, applies in notes.items() if applies)
        if column.value:
            columns.append(dg.TableColumn(column.name, str(column.value.type), note or None))
    return dg.TableSchema(columns)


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
    [piece] = sql(lake, f"SELECT CAST(COLUMNS(*) AS VARCHAR)[:{_PREVIEW_WIDTH}] FROM ({last})")
    schema = dg.TableSchema([dg.TableColumn(name) for name in piece.column_names])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in piece.to_pylist()], schema)
