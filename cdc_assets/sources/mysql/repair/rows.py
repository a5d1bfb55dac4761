"""Adding a comparison's changes to the stream, as repair rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.lake.batches import whole_updates
from cdc_assets.lake.files import source_rows
from cdc_assets.model.arrow import from_strings
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.rows import OPS, Block, Changes
from cdc_assets.model.schema import OP
from cdc_assets.model.stream import RepairRequest
from cdc_assets.sources.mysql.tables import BinlogTables


def append_repairs(
    tables: BinlogTables,
    engine: DuckDB,
    name: TableName,
    changes: str,
    cause: RepairRequest,
    at: BinlogPosition,
) -> None:
    writer = tables.writer
    schema = writer.schema(name)
    for piece in whole_updates(engine.tables(changes)):
        count = len(piece)
        op = pc.index_in(piece[OP.name], from_strings(OPS)).to_numpy().astype(np.int8)
        rows = source_rows(schema.columns, piece)
        images = Changes(name, rows, op, np.arange(count), np.zeros(count, np.int32))
        tables.cascades.note(images, schema.definition, cause.seq, cause.ts)
        gtid, file = pa.nulls(1, pa.string()), from_strings([at.file])
        block = Block(
            count, [images], np.array([cause.ts]), gtid, file, np.array([at.offset]), repair=True
        )
        writer.append(block, writer.watermark)
