"""Finding some keys' rows in a table's files, and editing them out."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import names, quote
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_schema, to_text, typed
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import OP, ROW_FIELDS, SEQ, Column, Field, TableSchema
from cdc_assets.model.stream import ChangeSet, DataFile, Reset
from cdc_assets.privacy import masks
from cdc_assets.sinks.base import Erasure, Keys
from cdc_assets.steps.redact import Edit, file_groups
from cdc_assets.tables import select
from cdc_assets.tables.replay import plan, rows_of


@dataclass(frozen=True)
class RowKey:
    """A row's key, as the value text of each column."""

    parts: tuple[str, ...]
    # It was read from the lake, so the part of a masked column is a hash already.
    stored: bool = False


def parse_key(stream: Stream, text: str) -> RowKey:
    """Read a key as a user gives it. One of several columns is a CSV record."""
    columns = _key_of(stream)
    parts = next(csv.reader([text], skipinitialspace=True), []) if len(columns) > 1 else [text]
    if len(parts) != len(columns) or any(map(_unfit, columns, parts)):
        described = ", ".join(f"{column.name} ({column.type.lake})" for column in columns)
        raise ConfigError(
            f"The key of {stream.table.name} is {described}, and one of those given does "
            "not fit it. Put commas between a key's columns, and write bytes in hex."
        )
    return RowKey(tuple(parts))


def keys_where(stream: Stream, condition: str) -> set[RowKey]:
    """Find the keys of the rows that meet a SQL condition, or that ever did."""
    key, schema = [column.fields[0] for column in _key_of(stream)], stream.schema()
    shown = [f"{quote(field.name)} AS _cdc_key_{at}" for at, field in enumerate(key)]
    shown += [f"{quote(c.value.name)} AS {quote(c.name)}" for c in schema.columns if c.value]
    files = [file for group, _ in file_groups(stream) for file in group]
    with DuckDB(stream.lake) as engine:
        rows = (
            f"SELECT {', '.join(shown)} FROM ({select.stored(engine, stream, files, schema, ())})"
        )
        try:
            # Parsed alone, so that it can be nothing but a condition.
            query = f"SELECT DISTINCT COLUMNS('^_cdc_key_') FROM ({rows}) WHERE "
            pieces = list(engine.tables(query + str(duckdb.SQLExpression(condition))))
        except duckdb.Error as error:
            raise ConfigError(
                f"The condition does not fit {stream.table.name}: {str(error).splitlines()[0]}",
                "Write it in DuckDB's SQL, as in: email = 'ann@example.com'",
            ) from None
    if any(column.null_count for piece in pieces for column in piece.columns):
        raise CdcError(
            f"Nothing was erased, since a row of {stream.table.name} that meets the condition "
            "has no whole key: it is older than the key's columns, or its key is a zero date.",
            "Leave such rows out of the condition.",
        )
    return {RowKey(parts, stored=True) for piece in pieces for parts in _texts(piece)}


def _key_of(stream: Stream) -> list[Column]:
    if not (key := stream.schema().key):
        raise ConfigError(
            f"{stream.table.name} has no key to name its rows by. Give it a primary key in "
            "the source, or a `key` in cdc.yaml if it comes from Kafka."
        )
    return key


def _texts(keys: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(to_text(column.combine_chunks()) for column in keys.columns), strict=True)


class RowEraser:
    """The `Editor` that removes some keys' rows from one table."""

    def __init__(self, stream: Stream, keys: Sequence[RowKey]) -> None:
        self.stream, self.keys = stream, keys
        self.found: set[RowKey] = set()
        # Of each file searched, the `_cdc_op` and `_cdc_seq` of its rows that go.
        self.hits: dict[DataFile, list[tuple[str | None, int]]] = {}
        # These keys' rows stay if they are later than the stream was when it was read.
        self.spared: set[RowKey] = set()
        self._schema = stream.schema()
        self._matchers: dict[int, _Matcher | None] = {}

    def live(self) -> dict[tuple[str, ...], RowKey] | None:
        """Map the stored keys of those rows that the table has now. None if that is not known."""
        stream, matcher = self.stream, self._matcher(self._schema.version)
        if stream.table.changes_only:
            return {}
        found = plan(stream, stream.lake.current(stream.table))
        if found is None or found.gap or stream.table.snapshot_request or not matcher:
            return None
        live: dict[tuple[str, ...], RowKey] = {}
        with DuckDB(stream.lake) as engine:
            keys = f"SELECT {names(matcher.fields)} FROM ({rows_of(engine, stream, found)})"
            for piece in filter(len, engine.tables(keys)):
                piece = piece.cast(arrow_schema(matcher.fields))
                at = matcher.find(piece)
                live |= zip(_texts(piece.take(_indices(at))), at.values(), strict=True)
        return live

    def source_keys(self, keys: Sequence[RowKey]) -> Rows | None:
        """Give keys as the source has them. None if the lake has only their hashes."""
        columns = self._schema.key
        if any(key.stored for key in keys) and any(column.mask for column in columns):
            return None
        texts = zip(*(key.parts for key in keys), strict=True)
        return Rows(
            [
                pa.concat_arrays([_typed(column, text) for text in own])
                for column, own in zip(columns, texts, strict=True)
            ]
        )

    def search(self) -> int:
        """Find the rows, and return the seq at which a sink has seen the last of them."""
        seq = 0
        for entry in self.stream.entries():
            if isinstance(entry, Reset):
                seq = entry.seq if self.edits(self.stream.snapshot(entry), ROW_FIELDS) or seq else 0
            elif isinstance(entry, ChangeSet) and self.edits(entry.files, [OP]):
                seq = max(at for file in entry.files for _, at in self.hits[file])
        return seq

    def unreached(self) -> Iterator[str]:
        if any(file.rows and not self._matcher(file.schema) for file in self.hits):
            yield (
                f"{self.stream.table.name} has files from before it had the columns of its key. "
                "Rows in those cannot be named, and stay."
            )

    def erasure(self) -> Erasure:
        table = self.stream.lake.latest(self.stream.table)
        matchers = {version: self._matcher(version) for version in range(1, table.schema + 1)}
        return Erasure(table, {version: each.keys for version, each in matchers.items() if each})

    def edits(self, files: Sequence[DataFile], own: Sequence[Field]) -> dict[DataFile, Edit]:
        hits = [hit for file in files for hit in self._search(file, OP in own)]
        # An update that moved a row to or from such a key loses one of its two images.
        gone = {seq for _, seq in hits}
        inserts = {seq + 1 for op, seq in hits if op == "update_before"} - gone
        deletes = {seq - 1 for op, seq in hits if op == "update_after"} - gone
        return {
            file: partial(self._without, matcher, inserts, deletes)
            for file in files
            if (self.hits[file] or inserts or deletes) and (matcher := self._matcher(file.schema))
        }

    def _search(self, file: DataFile, changes: bool) -> list[tuple[str | None, int]]:
        if file not in self.hits:
            hits = []
            if matcher := self._matcher(file.schema):
                fields = [*([OP] if changes else []), SEQ, *matcher.fields]
                for rows in row_groups(self.stream.lake, file, fields):
                    found = self._going(matcher, rows)
                    self.found.update(found.values())
                    for row in rows.take(_indices(found)).to_pylist():
                        hits.append((row.get(OP.name), row[SEQ.name] or 0))
            self.hits[file] = hits
        return self.hits[file]

    def _going(self, matcher: "_Matcher", rows: pa.Table) -> dict[int, RowKey]:
        seqs, end = rows[SEQ.name], self.stream.table.seq
        return {
            index: key
            for index, key in matcher.find(rows).items()
            if key not in self.spared or (seqs[index].as_py() or 0) <= end
        }

    def _without(
        self, matcher: "_Matcher", inserts: set[int], deletes: set[int], rows: pa.Table
    ) -> pa.Table:
        for seqs, op in ((inserts, "insert"), (deletes, "delete")):
            if seqs:
                halves = pc.is_in(rows[SEQ.name], pa.array(seqs, pa.int64()))
                rows = rows.set_column(0, OP.name, pc.if_else(halves, op, rows[OP.name]))
        keep = np.ones(len(rows), bool)
        keep[list(self._going(matcher, rows))] = False
        return rows.filter(keep)

    def _matcher(self, version: int) -> "_Matcher | None":
        if version not in self._matchers:
            schema = self.stream.schema(version)
            columns = [_ancestor(self._schema, column, schema) for column in self._schema.key]
            present = [column for column in columns if column]
            self._matchers[version] = None
            if all(columns):
                self._matchers[version] = _Matcher(
                    self.stream.lake, present, self._schema.key, self.keys
                )
        return self._matchers[version]


def _typed(column: Column, text: str) -> pa.Array | None:
    return typed(ColumnDefinition(column.name, column.type), text)


def _unfit(column: Column, text: str) -> bool:
    return _typed(column, text) is None


def _indices(found: dict[int, RowKey]) -> pa.Array:
    return pa.array(list(found), pa.int64())


def _ancestor(schema: TableSchema, column: Column, old: TableSchema) -> Column | None:
    """Find the same column in another version, across renames and changes of type."""
    known = {each.id: each for each in schema.retired}
    line = [column]
    while line[-1].replaces in known:
        line.append(known[line[-1].replaces])
    by_id = [each for each in old.columns if each.id in {one.id for one in line}]
    by_name = [each for each in old.columns if each.name.lower() == column.name.lower()]
    return next((each for each in by_id + by_name if each.fields), None)


class _Matcher:
    """Finds keys in the rows of one schema version."""

    def __init__(
        self, lake: Lake, columns: list[Column], latest: list[Column], keys: Sequence[RowKey]
    ) -> None:
        self.fields = [column.fields[0] for column in columns]
        self._columns = columns
        self._keys: dict[tuple[Any, ...], RowKey] = {}
        for key in keys:
            values = tuple(
                text if key.stored and now.mask else _stored(lake, column, text)
                for column, now, text in zip(columns, latest, key.parts, strict=True)
            )
            if None not in values:
                self._keys[values] = key
        names = [field.name for field in self.fields]
        rows = [dict(zip(names, key, strict=True)) for key in self._keys]
        self.keys = Keys(columns, pa.Table.from_pylist(rows, arrow_schema(self.fields)))

    def find(self, rows: pa.Table) -> dict[int, RowKey]:
        """Map the index of each row that has one of the keys to that key."""
        values = [_folded(column, rows[column.fields[0].name]) for column in self._columns]
        near = [
            pc.is_in(column, pa.array([key[at] for key in self._keys], column.type))
            for at, column in enumerate(values)
        ]
        indices = pc.indices_nonzero(reduce(pc.and_, near).combine_chunks())
        keys = zip(*(column.take(indices).to_pylist() for column in values), strict=True)
        return {
            index: self._keys[key]
            for index, key in zip(indices.to_pylist(), keys, strict=True)
            if key in self._keys
        }


def _folded(column: Column, values: pa.Array) -> pa.Array:
    return pc.utf8_lower(values) if Keys.blind(column) else values


def _stored(lake: Lake, column: Column, text: str) -> Any:
    """Convert value text to what the column stores. None if the column cannot hold it."""
    if (value := _typed(column, text)) is None:
        return None
    if column.mask:
        return masks.hashed_text(lake.config, ColumnDefinition(column.name, column.type), text)
    return _folded(column, value)[0].as_py()
