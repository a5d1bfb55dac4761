"""Adding a comparison's changes to the stream, as repair rows."""

from cdc_assets.engines import DuckDB
from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.stream import RepairRequest
from cdc_assets.sources.mysql.tables import BinlogTables
from cdc_assets.sources.repair_rows import repair_blocks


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
    for block in repair_blocks(engine, name, schema, changes, cause.ts, at):
        tables.cascades.note(block.tables[0], schema.definition, cause.seq, cause.ts)
        writer.append(block, writer.watermark)
