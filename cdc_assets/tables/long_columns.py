"""Choosing the columns whose long values DuckDB is to keep out of line."""

from collections.abc import Iterable

from cdc_assets.engines import out_of_line
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile

# DuckDB has room for so many bytes of rows that are larger than this.
LARGE_ROW_BYTES, ROOM_BYTES = 2 << 10, 32 << 20


def long_columns(stream: Stream, files: Iterable[DataFile]) -> frozenset[Field]:
    """List the fields to keep out of line while these files are replayed. Most need none."""
    files = list(files)
    sizes = ((file.decoded_size or file.size, file.rows) for file in files)
    if sum(size for size, rows in sizes if size > rows * LARGE_ROW_BYTES) <= ROOM_BYTES:
        return frozenset()
    versions = [stream.table.schema, *(file.schema for file in files)]
    schemas = [stream.schema(each) for each in range(min(versions), max(versions) + 1)]
    columns = [column for schema in schemas for column in schema.columns]
    # Keys are sorted, retyped columns are cast, and a default comes in as a literal.
    inspected = {column.id for schema in schemas for column in schema.key}
    inspected |= {each for c in columns if c.replaces for each in (c.id, c.replaces)}
    inspected |= {c.id for c in columns if len((c.fill or "").encode()) > out_of_line.LONG_BYTES}
    fields = (column.value for column in columns if column.id not in inspected)
    return frozenset(each for each in fields if each and each.type.name in ("text", "binary"))
