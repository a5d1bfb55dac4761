"""A reset as change rows, for a sink that cannot replace its table."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import ascending, names
from cdc_assets.lake.batches import whole_updates
from cdc_assets.lake.files import with_fields
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import CHANGE_FIELDS, TableSchema
from cdc_assets.tables.difference import as_applied, between
from cdc_assets.tables.long_columns import long_columns
from cdc_assets.tables.replay import rows_of


class ResetRows(NamedTuple):
    schema: TableSchema
    ts: int
    # Of the files that are read before the first piece comes.
    bytes: int
    pieces: Iterable[pa.Table]


def reset_rows(stream: Stream, seq: int, *, whole: bool, skip: int | None) -> ResetRows:
    """Read the rows at a seq: whole, or as they differ from those just before.

    Their order is always the same, so a run can go on after the first `skip`. A reader that never
    does so gives None, which spares sorting a whole table.
    """
    new = as_applied(stream, seq)
    assert new
    old, schema = None if whole else as_applied(stream, seq - 1), new.schema
    files = [*new.files, *(old.files if old else ())]
    # Rows without a key are sorted by all their values.
    long = long_columns(stream, files) if schema.key or skip is None else ()

    def pieces() -> Iterator[pa.Table]:
        with DuckDB(stream.lake, out_of_line=long) as engine:
            if old is None:
                rows = (
                    f"SELECT 'insert' AS _cdc_op, * FROM ({rows_of(engine, stream, new)}) AS found"
                )
                if skip is not None:
                    rows += f" ORDER BY {ascending(schema.key_fields or schema.fields)}"
            else:
                rows = between(engine, stream, old, new)
            time = f"MAKE_TIMESTAMP({new.ts}::BIGINT)"
            own = f"{seq} AS _cdc_seq, {time} AS _cdc_ts, {time} AS _cdc_source_ts"
            items = f"_cdc_op, {own}, {not whole} AS _cdc_repair, {names(schema.fields)}"
            offset = f" OFFSET {skip}" if skip else ""
            tables = engine.tables(f"SELECT {items} FROM ({rows}) AS sent{offset}")
            fields = [*CHANGE_FIELDS, *schema.fields]
            types = arrow_schema(fields)
            yield from whole_updates(with_fields(table, fields).cast(types) for table in tables)

    return ResetRows(schema, new.ts, sum(file.size for file in files), pieces() if files else ())
