"""What a name stands for in `sql`, `read` and `export`: one table, or shards joined into one."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cdc_assets.engines import DuckDB
from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import quote, string, type_name, union
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, shards
from cdc_assets.lake.stream import Stream
from cdc_assets.model.definition import TableName
from cdc_assets.model.schema import (
    CHANGE_FIELDS,
    DELETED,
    ORIGIN,
    ROW_FIELDS,
    TEXT,
    Column,
    Field,
    TableSchema,
)
from cdc_assets.model.stream import ChangeSet, DataFile, RowSet, Table
from cdc_assets.tables import labels, select
from cdc_assets.tables.as_of import existed_at, plan_at
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.daily import whole_days
from cdc_assets.tables.replay import rows_of

logger = logging.getLogger(__name__)
# A SELECT under the source's own column names, and its schema.
Part = tuple[str, TableSchema]


@dataclass(frozen=True)
class Relation:
    """A table, or joined shards. Each method gives a SELECT, or None if nothing is built yet."""

    name: TableName
    tables: Sequence[Table]
    joined: bool = False
    # The paths of files that have no row which the query wants.
    skipped: frozenset[str] = frozenset()

    def current(self, engine: DuckDB) -> str | None:
        def part(stream: Stream) -> Part | None:
            if self.joined and stream.table.retired:
                return None
            if current := engine.lake.current(stream.table):
                return _current_rows(engine, stream, current, self._needed(current.files))
            if self.joined:
                logger.warning(
                    "%s lacks %s, which is not loaded yet.", self.name, stream.table.name
                )
            return None

        return self._select(engine, part)

    def changes(self, engine: DuckDB) -> str | None:
        def part(stream: Stream) -> Part:
            sets = (entry for entry in stream.entries() if isinstance(entry, ChangeSet))
            files, schema = self._needed(f for each in sets for f in each.files), stream.schema()
            columns = changed_columns(schema)
            rows = select.stored(engine, stream, files, schema, CHANGE_FIELDS, columns)
            return shown_changes(stream, rows), schema

        return self._select(engine, part)

    def as_of(self, engine: DuckDB, ts: int) -> str | None:
        """Select the rows at a time. None if there was no such table then."""

        def part(stream: Stream) -> Part | None:
            if not existed_at(stream, ts):
                return None
            found = plan_at(stream, ts)
            return _shown(stream, rows_of(engine, stream, found), found.schema)

        return self._select(engine, part)

    def stored(self, engine: DuckDB, kind: DerivedTable) -> str | None:
        def part(stream: Stream) -> Part | None:
            if not (built := kind.rows(engine.lake, stream.table)):
                return None
            schema = stream.schema(built.schema)
            rows = select.rows(engine, stream, self._needed(built.files), schema, kind.own_fields)
            own = kind.shown_fields(engine.lake.config.table(stream.table.name))
            return _shown(stream, rows, schema, [field.name for field in own])

        return self._select(engine, part)

    def by_day(self, engine: DuckDB, kind: DerivedTable) -> str | None:
        built = {table.id: kind.parts(engine.lake, table) for table in self.tables}
        whole = whole_days(engine.lake, self.tables, built)
        name = self.day_column(engine.lake)

        def part(stream: Stream) -> Part | None:
            if not (
                built[stream.table.id] or kind.enabled(engine.lake.config.table(stream.table.name))
            ):
                return None
            schema = stream.schema()
            days = (
                f"SELECT *, {string(dt)} AS _cdc_dt "
                f"FROM ({select.rows(engine, stream, files, schema)}) AS day"
                for dt, rows in built[stream.table.id].items()
                if dt in whole and (files := self._needed(rows.files))
            )
            rows = union(days, [*ROW_FIELDS, *schema.fields, Field(0, "_cdc_dt", TEXT)])
            return _shown(stream, rows, schema, [f"_cdc_dt AS {name}"])

        return self._select(engine, part)

    def day_column(self, lake: Lake) -> str:
        columns = (
            column for table in self.tables for column in Stream(lake, table).schema().columns
        )
        return "_cdc_dt" if any(column.name.lower() == "dt" for column in columns) else "dt"

    def _needed(self, files: Iterable[DataFile]) -> list[DataFile]:
        return [file for file in files if file.path not in self.skipped]

    def _select(self, engine: DuckDB, part: Callable[[Stream], Part | None]) -> str | None:
        parts = {
            shards.origin(table): found
            for table in self.tables
            if (found := part(Stream(engine.lake, table)))
        }
        if not parts:
            return None
        return _united(parts) if self.joined else next(iter(parts.values()))[0]


def relations(lake: Lake, tables: Iterable[Table]) -> list[Relation]:
    """These tables, with a joined table in place of its shards if all the live ones are there."""
    alone = {table.id: table for table in tables}
    given, found = set(alone), []
    for name, members in shards.joined(lake, retired=True).items():
        ids = {table.id for table in members}
        if ids & given and {table.id for table in members if not table.retired} <= given:
            found.append(Relation(name, members, joined=True))
            alone = {table_id: table for table_id, table in alone.items() if table_id not in ids}
    return [*(Relation(table.name, [table]) for table in alone.values()), *found]


def not_loaded(relation: Relation) -> CdcError:
    return CdcError(f"{relation.name} has not been loaded yet. Run: cdc-assets sync")


def shown(schema: TableSchema, *, raw: bool) -> list[str]:
    """List SELECT items. The raw values are shown only for a table that has some."""
    named = labels.shown(schema, raw=raw)
    return [f"{quote(field.name)} AS {quote(name)}" for name, field in named]


def _current_rows(engine: Engine, stream: Stream, current: RowSet, files: list[DataFile]) -> Part:
    schema = stream.schema(current.schema)
    rows = select.rows(engine, stream, files, schema)
    items = shown(schema, raw=stream.table.raw or schema.fills_raw)
    if stream.lake.config.table(stream.table.name).deletes == "keep":
        items.append(f"COALESCE({DELETED.name}, FALSE) AS {DELETED.name}")
    else:
        rows = select.live(rows)
    return f"SELECT {', '.join(items)} FROM ({rows}) AS current", schema


def changed_columns(schema: TableSchema) -> list[Column]:
    """List the columns of a table's changes. One dropped or retyped with loss stays."""
    return [
        *schema.columns,
        *(each for each in schema.retired if each.value and not each.continued),
    ]


def change_labels(stream: Stream) -> list[tuple[str, Field]]:
    """List the fields of a table's changes, with the names that users see."""
    schema = stream.schema()
    gone = changed_columns(schema)[len(schema.columns) :]
    return [
        *labels.shown(schema, raw=stream.table.raw or schema.fills_raw),
        *((labels.former_name(column), column.value) for column in gone if column.value),
        *((field.name, field) for field in CHANGE_FIELDS),
    ]


def shown_changes(stream: Stream, rows: str) -> str:
    """Give change rows, which have the `changed_columns`, the names that users see."""
    items = (f"{quote(field.name)} AS {quote(name)}" for name, field in change_labels(stream))
    return f"SELECT {', '.join(items)} FROM ({rows}) AS changes"


def _shown(stream: Stream, rows: str, schema: TableSchema, own: Sequence[str] = ()) -> Part:
    items = [*shown(schema, raw=stream.table.raw or schema.fills_raw), *own]
    return f"SELECT {', '.join(items)} FROM ({rows}) AS shown", schema


def _united(parts: dict[str, Part]) -> str:
    columns = shards.union_columns([schema for _, schema in parts.values()])
    columns = [column for column in columns if not column.label.lower().startswith("_cdc_")]
    selects = []
    for index, (origin, (rows, _)) in enumerate(parts.items()):
        items, own = [], []
        for column in columns:
            member, kind = column.members[index], column.type
            value = quote(member.name) if member else "NULL"
            own += [value] if member else []
            if kind.name == "binary" and member and member.value and member.value.type != kind:
                value = f"ENCODE(CAST({value} AS TEXT))"
            items.append(f"CAST({value} AS {type_name(kind)}) AS {quote(column.label)}")
        selects.append(
            f"SELECT {', '.join(items)}, * EXCLUDE ({', '.join(own)}) "
            f"FROM (SELECT {string(origin)} AS {ORIGIN.name}, * FROM ({rows}))"
        )
    return " UNION ALL BY NAME ".join(selects)
