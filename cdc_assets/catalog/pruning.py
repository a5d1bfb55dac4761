"""Finding the files that a query cannot need, with no read of any.

DuckDB plans the query over empty stand-ins, one for each file, that have the file's bounds as a
condition. Where a filter of the query contradicts that, its optimizer drops the stand-in.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import duckdb

from cdc_assets.engines.duckdb import EmbeddedDatabase
from cdc_assets.engines.sql import literal, quote, string
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.schema import SEQ, TS, Field
from cdc_assets.model.stream import ChangeSet, FileKind, Table
from cdc_assets.tables import labels
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES
from cdc_assets.tables.relations import Relation

_STAND_IN = re.compile(r"_cdc_stand_in_(\d+)_")
_FILTERS = re.compile(r"\bwhere\b", re.IGNORECASE)
_TELLS_TIME = re.compile("now|today|current_|localtime|transaction_time", re.IGNORECASE)
# Planning takes about a millisecond for each stand-in, so a longer stream's files share them.
_MOST_CHANGE_SETS = 200


class _FileGroup(NamedTuple):
    paths: Sequence[str]
    day: str | None
    # By the view's name for a column: its field, and its least and greatest value as text.
    bounds: Mapping[str, tuple[Field, str, str]]


def create_view(schema: str, name: str, select: str) -> str:
    return (
        f"CREATE SCHEMA IF NOT EXISTS memory.{quote(schema)}; "
        f"CREATE VIEW IF NOT EXISTS memory.{quote(schema)}.{quote(name)} AS {select}"
    )


def may_prune(query: str) -> bool:
    try:
        kinds = [each.type for each in duckdb.extract_statements(query)]
    except duckdb.Error:
        return False
    return kinds == [duckdb.StatementType.SELECT] and bool(_FILTERS.search(query))


class Pruning:
    """The stand-ins for one query's views."""

    def __init__(self, lake: Lake, query: str) -> None:
        self._lake, self._query = lake, query
        self._database = EmbeddedDatabase()
        self._groups: list[_FileGroup] = []
        self._views = 0
        self.skipped: frozenset[str] = frozenset()

    def add_view(
        self, schema: str, name: str, columns: str, relation: Relation, kind: DerivedTable
    ) -> None:
        """Stand in for a view, given a SELECT that has its columns."""
        run, self._views = self._database.rows, self._views + 1
        shape = f"_cdc_shape_{self._views}"
        run(f"CREATE TABLE {shape} AS FROM ({columns}) LIMIT 0")
        types = {column: type for column, type, *_ in run(f"DESCRIBE {shape}")}
        day = relation.day_column(self._lake)
        groups = [each for table in relation.tables for each in self._of(relation, kind, table)]
        bounded = sorted({column for each in groups for column in each.bounds if column in types})
        declared = ", ".join(["_cdc_row INT", *(f"{quote(c)} {types[c]}" for c in bounded)])
        branches, statements = [], []
        # The first has no file, and is there for a table that has none.
        for group in [_FileGroup((), None, {}), *groups]:
            table = f"_cdc_stand_in_{len(self._groups)}_"
            self._groups.append(group)
            statements.append(f"CREATE TABLE {table} ({declared}, _cdc_day TEXT)")
            # As a constant, the day also decides filters such as IN and LIKE.
            constant = f" REPLACE ({string(group.day)} AS _cdc_day)" if group.day else ""
            within = _within(group, bounded)
            branches.append(f"SELECT *{constant} FROM memory.main.{table} WHERE {within}")
        own = {column: f"files.{quote(column)}" for column in bounded}
        own |= {day: "files._cdc_day"} if kind.by_day else {}
        items = (f"{own.get(c, f'shape.{quote(c)}')} AS {quote(c)}" for c in types)
        run("; ".join(statements))
        rows = f"({_united(branches)}) AS files, memory.main.{shape} AS shape"
        run(create_view(schema, name, f"SELECT {', '.join(items)} FROM {rows}"))

    def plan(self) -> None:
        """Find the files to skip. None are, if the query cannot be planned this way."""
        # The stand-ins are empty, which says nothing about the files.
        self._database.rows("SET GLOBAL disabled_optimizers = 'statistics_propagation'")
        self.skipped = self._unneeded()

    def still_holds(self) -> bool:
        """Tell whether the files are still unneeded, as a filter by the clock may have moved."""
        if not (self.skipped and _TELLS_TIME.search(self._query)):
            return True
        return self.skipped <= self._unneeded()

    def close(self) -> None:
        self._database.close()

    def _unneeded(self) -> frozenset[str]:
        try:
            # A plan that named no table would otherwise pass for one that needs none.
            if not self._groups or self._scanned("FROM _cdc_stand_in_0_") != {0}:
                return frozenset()
            scanned = self._scanned(self._query)
        except duckdb.Error:
            return frozenset()
        needed = {path for at in scanned for path in self._groups[at].paths}
        return frozenset(path for each in self._groups for path in each.paths) - needed

    def _scanned(self, query: str) -> set[int]:
        [(_, plan)] = self._database.rows(f"EXPLAIN (FORMAT JSON) {query}")
        return {int(at) for at in _STAND_IN.findall(plan) if int(at) < len(self._groups)}

    def _of(self, relation: Relation, kind: DerivedTable, table: Table) -> Iterator[_FileGroup]:
        stream = Stream(self._lake, table)
        if kind is CHANGES:
            yield from _change_groups(stream)
            return
        parts = kind.parts(self._lake, table)
        version = (
            table.schema if kind.by_day else max((r.schema for r in parts.values()), default=0)
        )
        # A joined table may have a shard's column under another name or type.
        shown = [] if relation.joined else labels.shown(stream.schema(version), raw=False)
        named = {field.id: (name, field) for name, field in [*shown, (SEQ.name, SEQ)]}
        for part, rows in parts.items():
            for file in (f for f in rows.files if f.kind in (FileKind.DATA, FileKind.DELTA)):
                known = (each for each in file.bounds if each.field_id in named)
                bounds = {
                    named[each.field_id][0]: (named[each.field_id][1], each.lower, each.upper)
                    for each in known
                }
                yield _FileGroup([file.path], part if kind.by_day else None, bounds)


def _change_groups(stream: Stream) -> Iterator[_FileGroup]:
    sets = [entry for entry in stream.entries() if isinstance(entry, ChangeSet)]
    size = len(sets) // _MOST_CHANGE_SETS + 1
    runs: list[list[ChangeSet]] = []
    for each in sets:
        if not runs or len(runs[-1]) == size or runs[-1][0].dt != each.dt:
            runs.append([])
        runs[-1].append(each)
    for run in runs:
        first, last = (to_datetime(ts).isoformat() for ts in (run[0].first_ts, run[-1].ts))
        bounds = {SEQ.name: (SEQ, str(run[0].first_seq), str(run[-1].seq))}
        paths = [file.path for each in run for file in each.files]
        yield _FileGroup(paths, run[0].dt, bounds | {TS.name: (TS, first, last)})


def _within(group: _FileGroup, columns: Sequence[str]) -> str:
    conditions = ["TRUE"]
    for column in (each for each in columns if each in group.bounds):
        field, lower, upper = group.bounds[column]
        for sign, end in ((">=", literal(lower, field.type)), ("<=", literal(upper, field.type))):
            # A value that DuckDB cannot parse sets no limit.
            conditions.append(f"({end} IS NULL OR {quote(column)} {sign} {end})")
    return " AND ".join(conditions)


def _united(selects: Sequence[str]) -> str:
    """Unite SELECTs as a balanced tree, since DuckDB limits a query's depth."""
    if len(selects) == 1:
        return selects[0]
    middle = len(selects) // 2
    return f"({_united(selects[:middle])}) UNION ALL ({_united(selects[middle:])})"
