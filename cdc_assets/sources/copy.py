"""A renamed table's snapshot, which comes from the lake and not from the source."""

import logging

from cdc_assets.engines import engine_for
from cdc_assets.engines.sql import names, quote
from cdc_assets.errors import Conflict, DamagedFile
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import MISSING, ROW_FIELDS
from cdc_assets.model.stream import DataFile, Snapshot, Table
from cdc_assets.sources.submit import request_snapshots
from cdc_assets.tables import ranges
from cdc_assets.tables.replay import plan, rows_of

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
    old = source.table(copy_of.table)
    found = plan(Stream(lake, old), lake.current(old), copy_of.seq) if old else None
    if not old or not found or found.gap:
        return None
    schema, folder = source.schema(table, copy_of.schema), snapshots.folder(table)
    renamed = ", ".join(
        f"{quote(was.name)} AS {quote(now.name)}"
        for was, now in zip(found.schema.fields, schema.fields, strict=True)
    )
    size = sum(file.size for file in found.files)
    with lake.log(f"{folder}/copy").begin() as attempt, engine_for(lake, size) as engine:
        rows = rows_of(engine, Stream(lake, old), found)
        rows_each = ranges.rows_each(found.files)
        writer = ranges.RangeWriter(engine, attempt, schema, ROW_FIELDS, lambda: folder, rows_each)
        written = writer.split(f"SELECT {names([MISSING])}, {renamed} FROM ({rows}) AS was")
        attempt.commit()
    return [file for each in written for file in each.files]
