"""Appending rows that a table already has, so that their earlier images can be erased."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import literal, names, same
from cdc_assets.errors import CdcError
from cdc_assets.lake.files import source_rows
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.arrow import from_strings
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import INSERT, Block, Changes
from cdc_assets.model.schema import MISSING
from cdc_assets.tables.replay import rows_at


def restate(
    writer: StreamWriter,
    name: TableName,
    version: int,
    keys: Sequence[Sequence[str]],
    position: tuple[str, int],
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
        for piece in filter(len, engine.tables(wanted)):
            count, (file, offset) = len(piece), position
            if piece[MISSING.name].null_count < count:
                raise CdcError(
                    f"The lake knows such a row of {name} only in part.",
                    "First run: cdc-assets verify --repair",
                )
            op, event = np.full(count, INSERT, np.int8), np.zeros(count, np.int32)
            images = Changes(name, source_rows(schema.columns, piece), op, np.arange(count), event)
            ts, gtid = np.array([writer.watermark]), pa.nulls(1, pa.string())
            at = from_strings([file]), np.array([offset])
            writer.append(Block(count, [images], ts, gtid, *at, repair=True), writer.watermark)
