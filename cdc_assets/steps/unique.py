"""Checking that the current rows hold each key once."""

from cdc_assets.engines import engine_for
from cdc_assets.engines.sql import names
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Table
from cdc_assets.tables import select


def duplicate_keys(lake: Lake, table: Table) -> int:
    """How many keys have more than one row. A table without a key may repeat its rows."""
    stream, current = Stream(lake, table), lake.current(table)
    if current is None or not (schema := stream.schema(current.schema)).key:
        return 0
    with engine_for(lake, sum(file.size for file in current.files)) as engine:
        rows = select.live(select.rows(engine, stream, current.files, schema))
        [(count,)] = engine.rows(
            f"SELECT COUNT(*) FROM (SELECT 1 AS one FROM ({rows}) AS stored "
            f"GROUP BY {names(schema.key_fields)} HAVING COUNT(*) > 1) AS repeated"
        )
    return int(count)
