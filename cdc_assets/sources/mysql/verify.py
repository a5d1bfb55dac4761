"""Comparing a table of the lake with MySQL, while both go on changing."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import as_text
from cdc_assets.errors import CdcError, Conflict, DamagedFile, SourceUnavailable
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Verdict
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import RepairRequest, Table
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.server import wait_until_visible
from cdc_assets.mysql.slots import connect_for_capture
from cdc_assets.sources.mysql.monitor import ReadMonitor
from cdc_assets.sources.mysql.repair.buckets import find_suspects
from cdc_assets.sources.mysql.repair.reading import Comparison, SourceRead, can_look_up
from cdc_assets.sources.mysql.repair.rounds import repair_requested
from cdc_assets.sources.mysql.repair.rows import append_repairs
from cdc_assets.sources.mysql.session import BinlogCapture

log = logging.getLogger(__name__)
_EXAMPLES = 100
# Rows that a cascade changes during the check, or whose messages are still on their way to Kafka,
# differ only for a moment. A difference counts if it stays for this many looks.
_LOOKS = 3
_KAFKA_PAUSE = 2
_FOUND = {"insert": "missing from the lake", "delete": "only in the lake"}


def verify_by_binlog(
    session: BinlogCapture, table: Table, repair: bool, turn: int | None
) -> Verdict:
    """Verify a table as of one position of its binlog."""
    verdict = Verdict(table)
    # Where there are connections enough, a capture of its own goes on beside it.
    meanwhile = session.keep_up if session.settings.captures_take_turns else None
    monitor = ReadMonitor(session.lake, session.settings, [table], meanwhile)
    with _judging(verdict), DuckDB(session.lake) as engine:
        monitor.check_hours()
        reading: SourceRead | None = None
        comparison: Comparison | None = None
        for _ in range(_LOOKS):
            repair_requested(session)

            def read(earlier: Comparison | None = comparison) -> SourceRead | None:
                wait_until_visible(session.conn, session.position)
                with monitor.watching(session.conn):
                    return _read(engine, session.conn, verdict, earlier, turn)

            if not (reading := session.with_retries(read)):
                return verdict
            session.catch_up()
            comparison = reading.compare(session.log.table(table.id))
            if comparison and not (
                comparison.count and session.loop.tables.cascades.awaits_repair(table.name)
            ):
                break
        assert reading
        waiting = [
            parent
            for parent in session.loop.tables.cascades.awaiting_repair(table.name)
            if parent.snapshot_request
        ]
        if comparison and comparison.count and waiting and not repair:
            raise CdcError(
                f"{table.name} cannot be checked until {waiting[0].name}, which cascades into it, "
                "has been read again. Run: cdc-assets sync"
            )
        _judge(verdict, reading, comparison)
        if repair and comparison and comparison.count:
            # If another loop has committed since the comparison, the step leaves it a request.
            with suppress(Conflict):
                with session.loop.batch() as tables:
                    cause = RepairRequest(tables.writer.seq, tables.writer.watermark, "")
                    changes = comparison.changes
                    append_repairs(tables, engine, table.name, changes, cause, session.position)
                verdict.repaired = True
    return verdict


def verify_by_waiting(
    lake: Lake, origin: MySQLSource, table: Table, turn: int | None, capture: Callable[[], None]
) -> Verdict:
    """Verify a table whose changes arrive with a delay that nothing tells."""
    verdict = Verdict(table)
    with _judging(verdict), DuckDB(lake) as engine, connect_for_capture(origin, None) as conn:
        conn.between_reads = ReadMonitor(lake, origin, [table])
        comparison = None
        for look in range(_LOOKS):
            time.sleep(look * _KAFKA_PAUSE)
            capture()
            if not (reading := _read(engine, conn, verdict, comparison, turn)):
                return verdict
            capture()
            comparison = reading.compare(lake.source_by_id(table.source).table(table.id))
            if comparison and not comparison.count:
                break
        assert reading
        _judge(verdict, reading, comparison)
    return verdict


@contextmanager
def _judging(verdict: Verdict) -> Iterator[None]:
    log.info("Verifying %s", verdict.table.name)
    try:
        yield
    except SourceUnavailable:
        raise
    except CdcError as error:
        verdict.fault, verdict.damaged = str(error), isinstance(error, DamagedFile)


def _read(
    engine: DuckDB, conn: Connection, verdict: Verdict, earlier: Comparison | None, turn: int | None
) -> SourceRead | None:
    """Read the buckets that differ, or later only the rows that did. None if all agree."""
    table = engine.lake.source_by_id(verdict.table.source).table(verdict.table.id)
    if table is None or table.retired or table.stale:
        raise CdcError(
            f"{verdict.table.name} is stale. {(table and table.stale) or 'It is retired.'}"
        )
    stream = Stream(engine.lake, table)
    if earlier and can_look_up(stream.schema()) and earlier.version == table.schema:
        return SourceRead(engine, stream, conn, (), earlier.changes)
    suspects = find_suspects(engine, stream, conn, turn)
    verdict.rows = suspects.checked
    return suspects.read() if suspects.buckets else None


def _judge(verdict: Verdict, reading: SourceRead, comparison: Comparison | None) -> None:
    if comparison is None:
        raise CdcError(f"{verdict.table.name} was altered while it was checked. Run verify again.")
    verdict.differing = comparison.count
    if comparison.count:
        verdict.examples = _examples(reading.engine, reading.schema, comparison.changes)


def _examples(engine: DuckDB, schema: TableSchema, changes: str) -> list[str]:
    """Name the first rows that differ by their keys. Without a key, no value is shown."""
    shown = [(column.name, field) for column in schema.columns for field in column.fields]
    items = ", ".join(
        as_text(field) if field in schema.key_fields else f"MD5({as_text(field)})"
        for _, field in shown
    )
    rows = engine.rows(f"SELECT _cdc_op, {items} FROM ({changes}) LIMIT {2 * _EXAMPLES}")
    examples = []
    for (_, *before), (op, *values) in zip([rows[0], *rows], rows, strict=False):
        key = ", ".join(
            f"{name}={value[:80]}"
            for (name, field), value in zip(shown, values, strict=True)
            if field in schema.key_fields and value is not None
        )
        if op == "update_after":
            changed = (
                name
                for (name, _), old, new in zip(shown, before, values, strict=True)
                if old != new
            )
            examples.append(f"{key}: differs in {', '.join(dict.fromkeys(changed))}")
        elif op in _FOUND:
            examples.append(f"{key or 'a row'}: {_FOUND[op]}")
    return examples[:_EXAMPLES]
