"""Removing some keys' rows from every file of a table."""

import csv
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_schema, typed
from cdc_assets.model.definition import ColumnDefinition, TableName
from cdc_assets.model.schema import OP, ROW_FIELDS, SEQ, Column, Field, TableSchema
from cdc_assets.model.stream import ChangeSet, DataFile, Gap, Reset, Table
from cdc_assets.privacy import masks
from cdc_assets.sinks import ErasingSink, sink_module
from cdc_assets.sinks.base import Erasure, Feed, Keys
from cdc_assets.steps import unreadable
from cdc_assets.steps.consumers import Consumers
from cdc_assets.steps.redact import Edit, redact

logger = logging.getLogger(__name__)


@dataclass
class Erased:
    # Row images, in changes, snapshots and all that is derived from them.
    rows: int
    files: int
    not_found: list[str]
    # The sinks that the rows were removed from too.
    sinks: list[str]
    # A sentence on each place that may still hold them.
    unreached: list[str]


def erase(lake: Lake, table: str, keys: Sequence[str]) -> Erased:
    """Remove these keys' rows from a table and its copies. A composite key is one CSV record."""
    tables = [each for each in lake.tables(only=[table], retired=True) if each.schema]
    erasers = [_Eraser(Stream(lake, each), keys) for each in tables]
    unreached = []
    for copy in _copies(lake, tables):
        try:
            erasers.append(_Eraser(Stream(lake, copy), keys))
        except ConfigError:
            unreached.append(f"{copy.name} has another key, so nothing was erased from it.")
    consumers = Consumers(lake)
    for eraser in erasers:
        consumers.require_read(eraser.stream.table, eraser.search())
    for key in keys:
        holders = [each.stream.table for each in erasers[: len(tables)] if key in each.found]
        if len(holders) > 1:
            raise ConfigError(
                f"{table} stands for several tables, and {len(holders)} of them have that key: "
                f"{', '.join(each.id for each in holders[:10])}. Nothing was erased. Name the one "
                "that you mean."
            )
    unreached += [note for eraser in erasers for note in eraser.unreached()]
    unreached += _relatives(lake, [eraser.stream.table for eraser in erasers])
    # Before the files, whose rewriting ends by purging the source's log.
    unreached += _blank_unreadable(lake, erasers)
    files = sum(redact(lake, eraser.stream.table, eraser) for eraser in erasers)
    rows = sum(len(found) for eraser in erasers for found in eraser.hits.values())
    logger.info("Erased %d rows of %s from %d files", rows, table, files)
    not_found = [key for key in keys if not any(key in each.found for each in erasers)]
    erased = Erased(rows, files, not_found, [], unreached)
    _erase_downstream(lake, [eraser.erasure() for eraser in erasers], erased)
    return erased


def _blank_unreadable(lake: Lake, erasers: list["_Eraser"]) -> Iterator[str]:
    for name, source_id in lake.source_ids().items():
        own = [each for each in erasers if each.stream.table.source == source_id]
        keys = [parts for eraser in own for parts in eraser.keys.values()]
        if keys and (left := unreadable.blank(lake, source_id, keys)):
            yield (
                f"The lake keeps {left:,} unreadable messages of {name} that do not show these "
                "keys, but may hide them. To remove them, run: cdc-assets unreadable --discard"
            )


def _erase_downstream(lake: Lake, erasures: list[Erasure], erased: Erased) -> None:
    """Erase from the sinks, also rows that retention or an earlier try took from the lake."""
    faults = []
    readers = Consumers(lake).readers([each.table for each in erasures])
    for name, settings in lake.config.sinks.items():
        module, had = sink_module(settings.type), readers.get(("sink", name), ())
        if had and isinstance(module, ErasingSink):
            del readers["sink", name]
            own = [each for each in erasures if each.table.id in had]
            try:
                erased.unreached += module.erase(Feed(lake, name), own)
                erased.sinks.append(name)
            except CdcError as error:
                faults.append(f"The sink {name} still has them. {error}")
    if faults:
        raise CdcError(f"The rows are gone from the lake. {' '.join(faults)} Then erase again.")
    erased.unreached += [
        f"The {kind} {name} keeps what it was sent. Remove the rows there."
        for kind, name in readers
    ]


def _copies(lake: Lake, tables: list[Table]) -> list[Table]:
    """Find their shadow tables, and what they left behind under their earlier names."""
    others = [each for each in lake.tables(retired=True) if each.schema and each not in tables]
    found = list(tables)
    for table in found:
        for other in others:
            shadow = table.name in masks.originals(other.name)
            renamed = other.renamed_to == table.name
            if other.source == table.source and (shadow or renamed) and other not in found:
                found.append(other)
    return found[len(tables) :]


def _relatives(lake: Lake, tables: list[Table]) -> Iterator[str]:
    """Name the tables that a rename gave these rows or took them from, and that have their own."""
    erased = {(table.source, table.name) for table in tables}
    linked: set[TableName] = set()
    known = lake.tables(retired=True)
    for table in known:
        for entry in Stream(lake, table).entries():
            if isinstance(entry, Gap) and entry.renamed_from:
                pair = {(table.source, table.name), (table.source, entry.renamed_from)}
                linked |= {name for _, name in pair - erased} if pair & erased else set()
    for name in sorted(linked & {table.name for table in known if table.schema}):
        yield (
            f"{name} shares rows with this table through a rename, and was left as it is. If the "
            "keys mean the same there, erase them from it too."
        )


class _Eraser:
    def __init__(self, stream: Stream, keys: Sequence[str]) -> None:
        self.stream = stream
        self.found: set[str] = set()
        # Of each file searched, the `_cdc_op` and `_cdc_seq` of its rows that go.
        self.hits: dict[DataFile, list[tuple[str | None, int]]] = {}
        self._schema = stream.schema()
        self._matchers: dict[int, _Matcher | None] = {}
        if not self._schema.key:
            raise ConfigError(
                f"{stream.table.name} has no key to name its rows by. Give it a primary key in "
                "the source, or a `key` in cdc.yaml if it comes from Kafka."
            )
        self.keys = {key: self._parts(key) for key in keys}

    def _parts(self, key: str) -> list[str]:
        columns = self._schema.key
        parts = next(csv.reader([key], skipinitialspace=True), []) if len(columns) > 1 else [key]
        if len(parts) != len(columns) or any(map(_unfit, columns, parts)):
            described = ", ".join(f"{column.name} ({column.type.lake})" for column in columns)
            raise ConfigError(
                f"The key of {self.stream.table.name} is {described}, and one of those given does "
                "not fit it. Put commas between a key's columns, and write bytes in hex."
            )
        return parts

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
            file: partial(_without, matcher, inserts, deletes)
            for file in files
            if (self.hits[file] or inserts or deletes) and (matcher := self._matcher(file.schema))
        }

    def _search(self, file: DataFile, changes: bool) -> list[tuple[str | None, int]]:
        if file not in self.hits:
            hits = []
            if matcher := self._matcher(file.schema):
                fields = [*([OP] if changes else []), SEQ, *matcher.fields]
                for rows in row_groups(self.stream.lake, file, fields):
                    found = matcher.find(rows)
                    self.found.update(found.values())
                    for row in rows.take(pa.array(list(found), pa.int64())).to_pylist():
                        hits.append((row.get(OP.name), row[SEQ.name] or 0))
            self.hits[file] = hits
        return self.hits[file]

    def _matcher(self, version: int) -> "_Matcher | None":
        if version not in self._matchers:
            schema = self.stream.schema(version)
            columns = [_ancestor(self._schema, column, schema) for column in self._schema.key]
            present = [column for column in columns if column]
            matcher = _Matcher(self.stream.lake, present, self.keys) if all(columns) else None
            self._matchers[version] = matcher
        return self._matchers[version]


def _unfit(column: Column, text: str) -> bool:
    return typed(ColumnDefinition(column.name, column.type), text) is None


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

    def __init__(self, lake: Lake, columns: list[Column], keys: dict[str, list[str]]) -> None:
        self.fields = [column.fields[0] for column in columns]
        self._columns = columns
        self._keys: dict[tuple[Any, ...], str] = {}
        for key, parts in keys.items():
            if not any(map(_unfit, columns, parts)):
                self._keys[tuple(map(partial(self._stored, lake), columns, parts))] = key
        names = [field.name for field in self.fields]
        rows = [dict(zip(names, key, strict=True)) for key in self._keys]
        self.keys = Keys(columns, pa.Table.from_pylist(rows, arrow_schema(self.fields)))

    def _stored(self, lake: Lake, column: Column, text: str) -> Any:
        defined = ColumnDefinition(column.name, column.type)
        if column.mask:
            return masks.hashed_text(lake.config, defined, text)
        return _folded(column, typed(defined, text))[0].as_py()

    def find(self, rows: pa.Table) -> dict[int, str]:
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


def _without(matcher: _Matcher, inserts: set[int], deletes: set[int], rows: pa.Table) -> pa.Table:
    for seqs, op in ((inserts, "insert"), (deletes, "delete")):
        if seqs:
            halves = pc.is_in(rows[SEQ.name], pa.array(seqs, pa.int64()))
            rows = rows.set_column(0, OP.name, pc.if_else(halves, op, rows[OP.name]))
    keep = np.ones(len(rows), bool)
    keep[list(matcher.find(rows))] = False
    return rows.filter(keep)
