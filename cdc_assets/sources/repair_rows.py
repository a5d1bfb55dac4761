"""Differences between two sets of rows, as blocks of change rows with `_cdc_repair`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.lake.batches import whole_updates
from cdc_assets.lake.files import source_rows
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import from_strings
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.rows import OPS, Block, Changes
from cdc_assets.model.schema import OP, TableSchema
from cdc_assets.tables.difference import as_applied, between
from cdc_assets.tables.long_columns import long_columns

_NOWHERE = BinlogPosition("", 0)


def repair_blocks(
    engine: DuckDB,
    name: TableName,
    schema: TableSchema,
    changes: str,
    ts: int,
    at: BinlogPosition = _NOWHERE,
) -> Iterator[Block]:
    """Run a SELECT of changes. Each block has one table's."""
    for piece in whole_updates(engine.tables(changes)):
        count = len(piece)
        op = pc.index_in(piece[OP.name], from_strings(OPS)).to_numpy().astype(np.int8)
        rows = source_rows(schema.columns, piece)
        images = Changes(name, rows, op, np.arange(count), np.zeros(count, np.int32))
        gtid, file = pa.nulls(1, pa.string()), from_strings([at.file])
        yield Block(count, [images], np.array([ts]), gtid, file, np.array([at.offset]), repair=True)


def restated(stream: Stream) -> Iterator[Block]:
    """Yield the changes that do to a table's rows what the reset at the end of its stream does."""
    old, new = (as_applied(stream, stream.table.seq - back) for back in (1, 0))
    if old and new and (old.files or new.files):
        long = long_columns(stream, [*old.files, *new.files])
        with DuckDB(stream.lake, out_of_line=long) as engine:
            changes = between(engine, stream, old, new)
            yield from repair_blocks(engine, stream.table.name, new.schema, changes, new.ts)
