"""Appending rows that a table already has, so that their earlier images can be erased."""

from collections.abc import Sequence

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import literal, names, same
from cdc_assets.errors import CdcError
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.schema import MISSING, OP
from cdc_assets.sources.repair_rows import repair_blocks
from cdc_assets.tables.replay import rows_at


def restate(
    writer: StreamWriter,
    name: TableName,
    version: int,
    keys: Sequence[Sequence[str]],
    position: BinlogPosition,
) -> None:
    """Append the rows with these stored keys, of this schema version, as repair inserts."""
    table, schema = writer.tables[name], writer.schema(name)
    if table.snapshot_request or table.retired:
        return
    if schema.key_fields != writer.source.schema(table, version).key_fields:
        raise CdcError(f"The key of {name} has just been changed.", "Run this again.")
    fields = [column.fields[0] for column in schema.key]
    types = [field.type for field in fields]
    values = ", ".join(f"({', '.join(map(literal, key, types))})" for key in keys)
    with DuckDB(writer.lake) as engine:
        rows, _ = rows_at(engine, Stream(writer.lake, table))
        wanted = (
            f"SELECT live.* FROM ({rows}) AS live SEMI JOIN (VALUES {values}) "
            f"AS wanted ({names(fields)}) ON {same(fields, 'live', 'wanted')}"
        )
        found = engine.materialize(wanted)
        if engine.rows(f"SELECT 1 FROM {found} WHERE {MISSING.name} IS NOT NULL"):
            raise CdcError(
                f"The lake knows such a row of {name} only in part.",
                "First run: cdc-assets verify --repair",
            )
        inserts = f"SELECT 'insert' AS {OP.name}, * FROM {found}"
        for block in repair_blocks(engine, name, schema, inserts, writer.watermark, position):
            writer.append(block, writer.watermark)
