"""Answering requests for repair: reading the rows concerned again, and appending what differs."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import FromItem, names, quote, same, type_name, union
from cdc_assets.errors import CdcError, Fault, FaultKind, SourceUnavailable
from cdc_assets.lake.files import source_rows
from cdc_assets.lake.stream import Stream
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.stream import Cause, ChangeSet, Reason, RepairRequest, Table
from cdc_assets.mysql.server import wait_until_visible
from cdc_assets.mysql.tables import read_keys
from cdc_assets.mysql.throttle import Paused
from cdc_assets.sources.mysql import unlogged
from cdc_assets.sources.mysql.monitor import ReadMonitor
from cdc_assets.sources.mysql.repair.buckets import find_suspects
from cdc_assets.sources.mysql.repair.reading import Comparison, SourceRead, can_look_up
from cdc_assets.sources.mysql.repair.rows import append_repairs
from cdc_assets.sources.mysql.session import BinlogCapture
from cdc_assets.sources.mysql.tables import BinlogTables
from cdc_assets.storage.retry import retry
from cdc_assets.tables import select
from cdc_assets.tables.replay import plan, rows_at

log = logging.getLogger(__name__)
# Each round follows the cascades one table further, and InnoDB goes 15 deep.
_DEPTH = 15
_ROUNDS = 20
_COMPARISON_ROUNDS = 2
# By some collation, any other character equals a different one: in Swedish, ü is y.
_PLAIN_TEXT = r"[ -~\p{Han}]*"
# Columns, with a FROM item of their values to repair.
_Match = tuple[list[Column], FromItem]


@dataclass
class _Case:
    table: Table
    # None if only a snapshot can help.
    reading: SourceRead | None = None
    matches: list[_Match] | None = None
    # A SELECT of the rows that were to be repaired, but have been written anew since.
    overwritten: str | None = None
    comparison: Comparison | None = None


def repair_requested(session: BinlogCapture) -> None:
    """Answer the requests for repair that there are now, and those that they lead to.

    Those that the source's limits hold back are left, and reported.
    """
    until = session.log.checkpoint.seq
    comparisons = unlogged.comparisons_due(session.loop.tables)
    for depth in range(_ROUNDS):
        due = comparisons if depth < _COMPARISON_ROUNDS else set()
        tables = list(_to_repair(session.log.tables(), until, due))
        if not tables:
            return
        try:
            _repair_round(session, tables, depth)
        except Paused as error:
            cause = f"Some of its rows must be read again: {tables[0].repairs[0].reason}. {error}"
            session.report(Fault(FaultKind.FAILED, cause, table=str(tables[0].name)))
            return


def _repair_round(session: BinlogCapture, tables: list[Table], depth: int) -> None:
    began = time.monotonic()
    with ReadMonitor(session.lake, session.settings, tables, session.keep_up) as monitor:
        monitor.check_hours()
        with DuckDB(session.lake, queries=True) as engine:

            def read(table: Table) -> _Case:
                with monitor.watching(session.conn):
                    return _read(session, engine, table)

            cases = [session.with_retries(partial(read, table)) for table in tables]
            retry(partial(_commit_repairs, session, engine, cases, depth, began))


def _to_repair(tables: Iterable[Table], until: int, comparisons: set[str]) -> Iterator[Table]:
    """Yield the tables to repair, each without the deferrable requests that are not due."""
    for table in tables:
        repairs = tuple(
            each for each in table.repairs if not each.deferrable or each.id in comparisons
        )
        if not table.snapshot_request and any(request.seq <= until for request in repairs):
            yield replace(table, repairs=repairs)


def _commit_repairs(
    session: BinlogCapture, engine: DuckDB, cases: list[_Case], depth: int, began: float
) -> None:
    session.catch_up()
    for case in cases:
        _compare(session, engine, case)
    with session.loop.batch() as tables:
        _answer(session, engine, cases, depth, tables)
        if any(request.deferrable for case in cases for request in case.table.repairs):
            unlogged.charge_comparison(tables, time.monotonic() - began)


def _read(session: BinlogCapture, engine: DuckDB, table: Table) -> _Case:
    log.info("Checking rows of %s: %s", table.name, table.repairs[0].reason)
    case, stream = _Case(table), Stream(session.lake, table)
    wait_until_visible(session.conn, session.position)
    with _or_resnapshot(case):
        matches = case.matches = _matches(engine, stream, stream.schema())
        if matches is None:
            case.reading = find_suspects(engine, stream, session.conn).read()
            return case
        found = itertools.chain(*(_moved_in(session, engine, stream, *match) for match in matches))
        keys = _keys_to_repair(engine, stream, matches)
        case.reading = SourceRead(engine, stream, session.conn, found, keys)
    return case


def _compare(session: BinlogCapture, engine: DuckDB, case: _Case) -> None:
    if not case.reading:
        return
    table = session.log.table(case.table.id)
    with _or_resnapshot(case):
        case.comparison = case.reading.compare(table)
        if table and _needs_snapshot(session, case, table):
            case.reading = case.comparison = None
        if table and case.comparison and session.loop.tables.cascades.children(table.name):
            case.overwritten = _overwritten(engine, Stream(session.lake, table), case)


def _needs_snapshot(session: BinlogCapture, case: _Case, table: Table) -> bool:
    """Tell whether a table without a key has changed while it was compared by checksums.

    A later insert can hide the delete of a row with the same values. A deferrable request seldom
    finds a difference, and is asked again.
    """
    if Stream(session.lake, case.table).schema().key or table.seq == case.table.seq:
        return False
    return not all(request.deferrable for request in case.table.repairs)


@contextmanager
def _or_resnapshot(case: _Case) -> Iterator[None]:
    """Fall back on a resnapshot, since a failed check would stop every later capture."""
    try:
        yield
    except (SourceUnavailable, Paused):
        raise
    except (CdcError, duckdb.Error) as error:
        log.info("The rows of %s to repair could not be checked: %s", case.table.name, error)
        case.reading = case.comparison = None


def _matches(engine: DuckDB, stream: Stream, schema: TableSchema) -> list[_Match] | None:
    """Gather the values whose rows are to be read again. None if any row is."""
    live = {column.stored: column for column in schema.columns}
    repairs = sorted(stream.table.repairs, key=lambda request: request.columns)
    matches = []
    for stored, group in itertools.groupby(repairs, lambda request: request.columns):
        if not stored or not live.keys() >= set(stored) or not can_look_up(schema):
            return None
        columns = [live[name] for name in stored]
        fields = [column.fields[0] for column in columns]
        cast = ", ".join(
            f"TRY_CAST({quote(f.name)} AS {type_name(f.type)}) AS {quote(f.name)}" for f in fields
        )
        selects = [f"SELECT {cast} FROM {engine.scan([d.file], fields)}" for d in group if d.file]
        values = engine.materialize(f"SELECT DISTINCT * FROM ({union(selects, fields)})")
        sensitive = _collation_sensitive(columns, "wanted")
        if engine.rows(f"SELECT 1 FROM {values} AS wanted WHERE {sensitive} LIMIT 1"):
            return None
        matches.append((columns, values))
    return matches


def _folded(column: Column, table: str) -> str:
    name = f"{table}.{quote(column.stored)}"
    return f"RTRIM(LOWER({name}))" if column.type.lake.name == "text" else name


def _collation_sensitive(columns: Sequence[Column], table: str) -> str:
    texts = [f"{table}.{quote(each.stored)}" for each in columns if each.type.lake.name == "text"]
    return (
        " OR ".join(f"NOT REGEXP_FULL_MATCH({text}, '{_PLAIN_TEXT}')" for text in texts) or "FALSE"
    )


def _matching(rows: str, matches: Sequence[_Match]) -> str:
    """Select at least the rows that equal one of the values by any of MySQL's collations."""
    selects = []
    for columns, values in matches:
        equal = " AND ".join(f"{_folded(c, 'held')} = {_folded(c, 'wanted')}" for c in columns)
        selects.append(f"SELECT * FROM ({rows}) AS held SEMI JOIN {values} AS wanted ON {equal}")
        selects.append(
            f"SELECT * FROM ({rows}) AS held WHERE {_collation_sensitive(columns, 'held')}"
        )
    return " UNION ALL ".join(selects)


def _keys_to_repair(engine: DuckDB, stream: Stream, matches: Sequence[_Match]) -> str:
    schema, since = stream.schema(), min(request.seq for request in stream.table.repairs)
    rows = rows_at(engine, stream)[0]
    # A partial image that is replayed over a snapshot brings a deleted row back, with holes.
    selects = [_matching(rows, matches), f"FROM ({rows}) WHERE _cdc_missing IS NOT NULL"]
    if any(len(columns) > 1 or columns[0] in schema.key for columns, _ in matches):
        # A partial image can move such a row off the values, and leave the cascade's work out.
        sets = [
            e for e in stream.entries(since) if isinstance(e, ChangeSet) and e.has_partial_images
        ]
        later = select.changes(engine, stream, sets, schema, since)
        selects.append(f"FROM ({later}) WHERE _cdc_op = 'update_after' AND _cdc_missing <> ''")
    return " UNION ALL ".join(f"SELECT {names(schema.key_fields)} FROM ({s})" for s in selects)


def _moved_in(
    session: BinlogCapture, engine: DuckDB, stream: Stream, columns: list[Column], values: FromItem
) -> Iterator[Rows]:
    """Read the rows whose key a cascade may have changed, unknown to the lake."""
    schema = stream.schema()
    if any(column in schema.key for column in columns):
        by_values = replace(schema.definition, key=tuple(column.name for column in columns))
        given = " AND ".join(f"{quote(column.stored)} IS NOT NULL" for column in columns)
        for piece in engine.tables(f"SELECT * FROM {values} WHERE {given}"):
            yield from read_keys(
                session.conn,
                stream.table.name,
                by_values,
                source_rows(columns, piece),
                schema.unstored,
            )


def _overwritten(engine: DuckDB, stream: Stream, case: _Case) -> str | None:
    """Select the rows that a cascade deleted and an insert brought back, for their children.

    The insert may have come during the read, so `stream` must reach past that.
    """
    matches, repairs = case.matches, case.table.repairs
    if all(not request.columns for request in repairs):
        # Then all the rows of its children are to be repaired too.
        return None
    schema, current = stream.schema(), stream.lake.current(stream.table)
    since = min(request.seq for request in repairs)
    later = [entry for entry in stream.entries(since) if isinstance(entry, ChangeSet)]
    found = plan(stream, current)
    if not later or not found:
        return None
    fields = names(schema.fields)
    added = f"FROM ({select.changes(engine, stream, later, schema, since)}) WHERE {select.ADDS}"
    if matches is None:
        return f"SELECT {fields} FROM ({added})"
    sets = [each for segment in found.segments for each in segment.sets]
    versions = (
        f"SELECT {fields}, _cdc_seq FROM ({select.rows(engine, stream, found.base, schema)}) "
        f"UNION ALL SELECT {fields}, _cdc_seq FROM ({select.changes(engine, stream, sets, schema)})"
    )
    rows = (
        f"SELECT {fields} FROM ({_matching(versions, matches)}) AS old SEMI JOIN ({added}) AS new "
        f"ON {same(schema.key_fields, 'old', 'new')} AND new._cdc_seq > COALESCE(old._cdc_seq, 0)"
    )
    if current and current.seq > since:
        # The merge has already forgotten what these inserts replaced.
        merged = f"_cdc_op = 'insert' AND _cdc_seq <= {current.seq}"
        rows += f" UNION ALL SELECT {fields} FROM ({added}) WHERE {merged}"
    return rows


def _answer(
    session: BinlogCapture, engine: DuckDB, cases: Sequence[_Case], depth: int, tables: BinlogTables
) -> None:
    writer = tables.writer
    answered = [case for case in cases if case.comparison and case.comparison.whole]
    # First all of these, since an answer can raise a new request for another of the tables.
    for case in answered:
        left = tuple(
            d for d in writer.tables[case.table.name].repairs if d not in case.table.repairs
        )
        writer.set_repairs(case.table.name, left)
    for case in cases:
        name = case.table.name
        cause = RepairRequest(
            min(d.seq for d in case.table.repairs), min(d.ts for d in case.table.repairs), ""
        )
        if case.comparison and case.comparison.count:
            append_repairs(tables, engine, name, case.comparison.changes, cause, session.position)
            writer.repaired(name, cause.ts)
        if case.comparison and case.overwritten:
            # Rows that refer to each other would hand a request round for ever.
            whole = case.matches is None or depth >= _DEPTH
            _repair_children(tables, engine, case.table, case.overwritten, cause, whole)
    for case in cases:
        table = writer.tables.get(case.table.name)
        # A read that DDL came in the way of is tried again in the next round.
        if not case.reading and table and table.repairs and table.schema == case.table.schema:
            tables.resnapshot(table.name, Reason(Cause.UNLOGGED, case.table.repairs[0].reason))


def _repair_children(
    tables: BinlogTables, engine: DuckDB, table: Table, rows: str, cause: RepairRequest, whole: bool
) -> None:
    schema = tables.writer.schema(table.name)
    for child, key in tables.cascades.children(table.name):
        columns = [schema.columns[schema.definition.index(name)] for name in key.parent_columns]
        fields = [column.fields[0] for column in columns if column.fields]
        piece: pa.Table
        for piece in filter(
            len, engine.tables(f"SELECT DISTINCT {names(fields) or 1} FROM ({rows})")
        ):
            values = None if whole else [column.combine_chunks() for column in piece.columns]
            tables.cascades.repair_child(table.name, child, key, values, cause.seq, cause.ts)
