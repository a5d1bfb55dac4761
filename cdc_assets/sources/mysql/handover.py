"""Publishing a finished snapshot as a reset."""

import bisect
from typing import TYPE_CHECKING

import msgspec

from cdc_assets.lake.snapshots import KEYLESS_TRIES
from cdc_assets.lake.stream import Stream
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.schema import FILE, POS, SEQ
from cdc_assets.model.stream import ChangeSet, RepairRequest, Snapshot, Table
from cdc_assets.sources.mysql.tables import BinlogTables

if TYPE_CHECKING:
    import pyarrow as pa


def publish(
    tables: BinlogTables, table: Table, snapshot: Snapshot, position: BinlogPosition
) -> None:
    """Publish a snapshot. The changes during its read must have been committed."""
    request = table.snapshot_request
    assert request
    replay_from = request.seq
    # What cascaded through rows that were gone before the read cannot be traced any more.
    tables.cascades.propagate_to_children(table.name)
    if request.copy_of:
        tables.writer.publish(table.name, snapshot, replay_from)
        return
    start, end = (
        msgspec.json.decode(raw, type=BinlogPosition) for raw in (snapshot.start, snapshot.end)
    )
    if not position.covers(end):
        return
    stream = Stream(tables.writer.lake, table)
    during = [entry for entry in stream.entries(request.seq) if isinstance(entry, ChangeSet)]
    if not stream.schema().key:
        last = _last_before(stream, during, start, end) if start.server == position.server else None
        if last is None:
            _try_again(tables, table)
            return
        replay_from = max(replay_from, last)
    elif any(each.has_partial_images for each in during) and _keys_moved(stream, during):
        # Replayed over rows that have already moved, such an image takes another row's values.
        reason = "a partial row image changed a key during the snapshot"
        tables.cascades.repair_all(
            table.name, RepairRequest(request.seq, tables.writer.watermark, reason)
        )
    tables.writer.publish(table.name, snapshot, replay_from)


def _last_before(
    stream: Stream, during: list[ChangeSet], start: BinlogPosition, end: BinlogPosition
) -> int | None:
    """Find the seq of the last change that a keyless read saw. None if that cannot be told."""
    last = 0
    for rows in (rows for changes in during for rows in stream.batches(changes)):

        def place(row: int, rows: "pa.Table" = rows) -> BinlogPosition:
            return BinlogPosition(rows[FILE.name][row].as_py(), rows[POS.name][row].as_py())

        seen = bisect.bisect(range(len(rows)), False, key=lambda row: not start.covers(place(row)))
        last = rows[SEQ.name][seen - 1].as_py() if seen else last
        if seen < len(rows):
            return None if end.covers(place(seen)) else last
    return last


def _keys_moved(stream: Stream, during: list[ChangeSet]) -> bool:
    from cdc_assets.engines import DuckDB
    from cdc_assets.tables import select
    from cdc_assets.tables.partial import moved_keys

    schema = stream.schema()
    with DuckDB(stream.lake) as engine:
        moved = moved_keys(select.changes(engine, stream, during, schema), schema)
        return bool(engine.rows(f"SELECT 1 FROM ({moved}) AS moved LIMIT 1"))


def _try_again(tables: BinlogTables, table: Table) -> None:
    assert table.snapshot_request
    retries = table.snapshot_request.retries + 1
    tables.writer.gap(table.name, table.snapshot_request.reason, retries=retries)
    if table.snapshot_request.optional and not table.repairs:
        tables.writer.allow_withdrawal(table.name)
    if retries >= KEYLESS_TRIES:
        fault = (
            "It has no key, and was written to each time that its read began. Give it a primary "
            "key, or allow a brief share lock with lock_keyless_tables: true."
        )
        tables.writer.set_fault(table.name, fault)
