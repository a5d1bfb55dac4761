"""Some of a table's rows, read from the source while its log moves on.

Like a snapshot, the read becomes exact once the changes that were logged meanwhile are replayed
over it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import FromItem, names, same, subquery
from cdc_assets.lake.files import laid_out, source_rows, stored_columns
from cdc_assets.lake.stream import Stream
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import ROW_FIELDS, Field, TableSchema
from cdc_assets.model.stream import ChangeSet, Repaired, Table
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.tables import read_keys
from cdc_assets.tables import select
from cdc_assets.tables.difference import difference
from cdc_assets.tables.partial import moved_keys
from cdc_assets.tables.replay import replay, rows_at, segments


@dataclass
class Comparison:
    # A SELECT of the changes that would make the lake right.
    changes: str
    count: int
    # False if some rows changed in a way that left them out of the comparison.
    whole: bool
    version: int


class SourceRead:
    def __init__(
        self, engine: DuckDB, stream: Stream, conn: Connection, found: Iterable[Rows], keys: str
    ) -> None:
        """Read the rows `found`, and those of the lake whose `keys` this SELECT gives.

        The source must already show all that the stream holds.
        """
        self.engine, self.table, self.schema = engine, stream.table, stream.schema()
        self._fields = [*ROW_FIELDS, *self.schema.fields]
        self._identity = identity(self.schema)
        wanted = engine.materialize(
            f"SELECT DISTINCT {names(self._identity)} FROM ({keys}) AS wanted"
        )
        rows = f"SELECT * FROM {self._load(found)}"
        if can_look_up(self.schema):
            more = self._load(self._look_up(conn, self._join(f"FROM {wanted}", "ANTI", rows)))
            rows = f"{rows} UNION ALL SELECT * FROM {more}"
        if self.schema.key:
            # A row that moved meanwhile may have been read twice.
            rows = f"SELECT DISTINCT ON ({names(self._identity)}) * FROM ({rows})"
        self._rows = f"SELECT * FROM {engine.materialize(rows)}"
        self._scope = f"FROM {wanted} UNION SELECT {names(self._identity)} FROM ({self._rows})"

    def compare(self, table: Table | None) -> Comparison | None:
        """Compare with the table once capture has passed the read. None if DDL came between."""
        engine, schema = self.engine, self.schema
        if table is None or table.snapshot_request or table.retired:
            return None
        stream = Stream(engine.lake, table)
        entries = stream.entries(self.table.seq)
        if not all(isinstance(entry, ChangeSet | Repaired) for entry in entries):
            return None
        sets = [entry for entry in entries if isinstance(entry, ChangeSet)]
        [segment] = segments(stream, sets, self.table.seq, table.seq, schema.version)
        source, unsure = self._rows, segment.changes(engine, stream)
        if schema.key:
            source = replay(engine, stream, source, [segment])
            incomplete = (
                f"SELECT {names(self._identity)} FROM ({source}) WHERE _cdc_missing IS NOT NULL"
            )
            unsure = f"{moved_keys(unsure, schema)} UNION ALL {incomplete}"
        scope = f"FROM {engine.materialize(self._join(self._scope, 'ANTI', unsure))}"
        # A parent often has no children, and then none of the lake's files is needed.
        held = rows_at(engine, stream)[0] if engine.rows(f"{scope} LIMIT 1") else source
        sides = (self._join(rows, "SEMI", scope) for rows in (held, source))
        lake_rows, source_rows = (f"FROM {engine.materialize(side)}" for side in sides)
        differing = engine.materialize(difference(engine, lake_rows, source_rows, schema))
        changes = f"SELECT * FROM {differing}"
        [(count,)] = engine.rows(
            f"SELECT COUNT(*) FROM ({changes}) WHERE _cdc_op <> 'update_before'"
        )
        left_out = engine.rows(f"{self._join(self._scope, 'SEMI', unsure)} LIMIT 1")
        return Comparison(changes, count, not left_out, schema.version)

    def _join(self, rows: str, kind: str, keys: str) -> str:
        match = same(self._identity, "these", "those")
        return f"SELECT these.* FROM ({rows}) AS these {kind} JOIN ({keys}) AS those ON {match}"

    def _look_up(self, conn: Connection, keys: str) -> Iterator[Rows]:
        for piece in self.engine.tables(keys):
            wanted = source_rows(self.schema.key, piece)
            yield from read_keys(
                conn, self.table.name, self.schema.definition, wanted, self.schema.unstored
            )

    def _load(self, batches: Iterable[Rows]) -> FromItem:
        def tables() -> Iterator[pa.Table]:
            for rows in batches:
                stored = stored_columns(self.engine.lake, self.schema, rows)
                yield laid_out(stored, self._fields, len(rows))

        loaded = self.engine.load(tables(), self._fields)
        return subquery(select.project(loaded, self.schema, self.schema, ROW_FIELDS))


def identity(schema: TableSchema) -> list[Field]:
    return schema.key_fields or schema.fields


def can_look_up(schema: TableSchema) -> bool:
    """Tell whether the lake knows its rows' keys as the source does."""
    return bool(schema.key) and not any(column.mask for column in schema.key)
