"""A renamed table's snapshot, which comes from the lake and not from the source."""

import logging

from cdc_assets.engines import engine_for
from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import names, quote, subquery
from cdc_assets.errors import Conflict, DamagedFile
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import DELETED, MISSING, ROW_FIELDS, SEQ, TableSchema
from cdc_assets.model.stream import CopyOf, DataFile, RowSet, Snapshot, Table
from cdc_assets.sources.submit import request_snapshots
from cdc_assets.tables import ranges, select
from cdc_assets.tables.replay import plan, replay, rows_of

log = logging.getLogger(__name__)


def copy_renamed(lake: Lake, table: Table) -> Outcome:
    """Copy a table's rows from its old name. If they cannot be had, it is read from its source."""
    try:
        return _copy_or_request(lake, table)
    finally:
        snapshots.remove_overtaken(lake, [table])


def _copy_or_request(lake: Lake, table: Table) -> Outcome:
    assert table.snapshot_request
    try:
        files = _copy(lake, table)
    except Conflict:
        return Outcome(table)
    except DamagedFile as error:
        log.warning("%s is damaged, so %s is read from its source.", error.path, table.name)
        files = None
    if files is None:
        request_snapshots(lake, [table], table.snapshot_request.reason)
        return Outcome(table)
    snapshots.finish(lake, table, Snapshot(tuple(files)))
    return Outcome.of(table, files)


def _copy(lake: Lake, table: Table) -> list[DataFile] | None:
    assert table.snapshot_request and table.snapshot_request.copy_of
    copy_of, source = table.snapshot_request.copy_of, lake.source_by_id(table.source)
    *later, first = copy_of.chain()
    old = source.table(first.table)
    if old is None:
        return None
    found = plan(Stream(lake, old), lake.current(old), first.seq, through_gaps=first.through_gaps)
    if not found or found.gap or not all(source.table(each.table) for each in later):
        return None
    schema, folder = source.schema(table, copy_of.schema), snapshots.folder(table)
    size = sum(file.size for file in found.files)
    with lake.log(f"{folder}/copy").begin() as attempt, engine_for(lake, size) as engine:
        rows, was = rows_of(engine, Stream(lake, old), found), found.schema
        for each in reversed(later):
            between = source.table(each.table)
            assert between
            rows, was = _under_next_name(engine, Stream(lake, between), each, rows, was)
        rows_each = ranges.rows_each(found.files)
        writer = ranges.RangeWriter(engine, attempt, schema, ROW_FIELDS, lambda: folder, rows_each)
        written = writer.split(_renamed(rows, was, schema))
        attempt.commit()
    return [file for each in written for file in each.files]


def _under_next_name(
    engine: Engine, stream: Stream, copy_of: CopyOf, rows: str, was: TableSchema
) -> tuple[str, TableSchema]:
    """Apply the changes that rows had under a name which they left before their copy was made."""
    assert copy_of.base
    start = RowSet(copy_of.replay_from, 0, copy_of.base.schema, (), ())
    found = plan(stream, start, copy_of.seq)
    assert found and not found.reset and not found.gap
    arrived = stream.schema(start.schema)
    unset = f"NULL AS {SEQ.name}, NULL AS {DELETED.name}"
    base = subquery(f"SELECT *, {unset} FROM ({_renamed(rows, was, arrived)}) AS arrived")
    rows = select.project(base, arrived, found.segments[0].schema, ROW_FIELDS)
    return replay(engine, stream, rows, found.segments), found.schema


def _renamed(rows: str, was: TableSchema, now: TableSchema) -> str:
    """Select rows as another table stores them. Their `_cdc_seq` is not of its stream."""
    pairs = zip(was.fields, now.fields, strict=True)
    items = [f"{quote(old.name)} AS {quote(new.name)}" for old, new in pairs]
    return f"SELECT {names([MISSING])}, {', '.join(items)} FROM ({rows}) AS was"
