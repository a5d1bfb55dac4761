"""What the UI shows of a table's columns: their types, and where each comes from."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import dagster as dg

from cdc_assets.assets.pipeline import Pipeline
from cdc_assets.dbt.columns import added_fields
from cdc_assets.lake import shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import ORIGIN
from cdc_assets.model.stream import Table
from cdc_assets.tables.base import DerivedTable

# Every layer of a table has the same columns, and every table has ours.
_column = lru_cache(maxsize=4096)(dg.TableColumn)


def table_metadata(
    pipeline: Pipeline, table: Table, kind: DerivedTable | None, inputs: Sequence[dg.AssetKey]
) -> dict[str, Any]:
    """Describe a layer of a table. Without `inputs` its columns come from the source itself."""
    schema, columns = Stream(pipeline.lake, table).schema(), []
    for column in schema.columns:
        notes = {"Key.": column.name in schema.definition.key, "Hashed.": column.mask == "hash"}
        note = " ".join(text for text, applies in notes.items() if applies)
        if value := column.value:
            columns.append(_column(column.name, str(value.type), note or None))
    metadata: dict[str, Any] = {}
    # Every run loads every definition, and lineage would double the size of thousands of them.
    if not pipeline.wide:
        source = pipeline.source_key(pipeline.lake.source_name(table.source))
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(
            {
                each.name: [dg.TableColumnDep(key, each.name) for key in inputs]
                or [dg.TableColumnDep(source, f"{table.name}.{each.name}")]
                for each in columns
            }
        )
    if kind:
        added = added_fields(kind, schema, pipeline.table_settings(table.name))
        columns += [_column(field.name, str(field.type)) for field in added]
        metadata["dagster/table_name"] = table.id.replace(".", f"{kind.suffix}.")
        metadata["dagster/io_manager_key"] = pipeline.name("io_manager")
    return {**metadata, "dagster/column_schema": dg.TableSchema(columns)}


def joined_metadata(pipeline: Pipeline, joined_id: str, members: list[Table]) -> dict[str, Any]:
    """Describe shards as one table."""
    united = shards.union_columns([Stream(pipeline.lake, table).schema() for table in members])
    columns = [dg.TableColumn(each.label, str(each.type)) for each in united]
    keys = [pipeline.table_key(table.id) for table in members]
    lineage = {
        each.label: [
            dg.TableColumnDep(key, member.name)
            for key, member in zip(keys, each.members, strict=True)
            if member
        ]
        for each in united
    }
    return {
        "dagster/table_name": joined_id,
        "dagster/io_manager_key": pipeline.name("io_manager"),
        "dagster/column_schema": dg.TableSchema([*columns, _column(ORIGIN.name, "text")]),
        **({} if pipeline.wide else {"dagster/column_lineage": dg.TableColumnLineage(lineage)}),
    }
