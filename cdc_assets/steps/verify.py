"""Comparing the lake with its live source, and mending what differs."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import as_text
from cdc_assets.errors import CdcError, DamagedFile, SourceUnavailable
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import CaptureReport
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import RepairRequest, Table
from cdc_assets.mysql.connection import Connection, connect
from cdc_assets.mysql.server import wait_until_visible
from cdc_assets.sources.mysql import capture
from cdc_assets.sources.mysql.batch import Batch
from cdc_assets.sources.mysql.repair.buckets import find_suspects
from cdc_assets.sources.mysql.repair.reading import Comparison, SourceRead, can_look_up, identity
from cdc_assets.sources.mysql.repair.rounds import mend
from cdc_assets.sources.mysql.repair.rows import append_repairs
from cdc_assets.sources.mysql.session import Capture, open_capture
from cdc_assets.steps.requests import request_snapshots
from cdc_assets.steps.sync import sync

log = logging.getLogger(__name__)
_EXAMPLES = 100
# Rows that a cascade changes during the check, or whose messages are still on their way to Kafka,
# differ only for a moment. A difference counts if it stays for this many looks.
_LOOKS = 3
_KAFKA_PAUSE = 2
_FOUND = {"insert": "missing from the lake", "delete": "only in the lake"}


@dataclass
class Verdict:
    table: Table
    # Of the lake, that were checked.
    rows: int = 0
    differing: int = 0
    # The first keys that differ, each with how. No value but the key's is shown.
    examples: list[str] = field(default_factory=list)
    repaired: bool = False
    # Why the table could not be checked, and the fix.
    fault: str | None = None
    # The fault is a damaged file, which a repair mends by reading the table again.
    damaged: bool = False


@dataclass
class VerifyReport:
    verdicts: list[Verdict] = field(default_factory=list)
    # Verifying captures as it goes.
    captures: list[CaptureReport] = field(default_factory=list)


def verify(
    lake: Lake, tables: Iterable[Table], *, repair: bool = False, turn: int | None = None
) -> VerifyReport:
    """With a `turn`, any number that rises by one each time, only a share of a large table."""
    report, tables = VerifyReport(), list(tables)
    for name, settings in lake.config.sources.items():
        own = [table for table in tables if table.source == lake.source_ids().get(name)]
        if not own:
            continue
        if isinstance(settings, MySQLSource):
            with open_capture(lake, name, settings) as session:
                session.catch_up()
                verdicts = [_verify_mysql(session, table, repair, turn) for table in own]
                mend(session)
            report.captures.append(session.report)
        else:
            verdicts = [
                _verify_kafka(lake, name, settings.snapshot_from, each, turn, report)
                for each in own
            ]
        report.verdicts += verdicts
        if repair:
            _finish_repairs(lake, name, verdicts, report)
    return report


def _finish_repairs(
    lake: Lake, source: str, verdicts: Sequence[Verdict], report: VerifyReport
) -> None:
    wrong = [verdict for verdict in verdicts if verdict.differing or verdict.damaged]
    if not wrong:
        return
    request_snapshots(
        lake, [each.table for each in wrong if not each.repaired], "verify found it wrong"
    )
    synced = sync(lake, source)
    report.captures += synced.captures
    for verdict in wrong:
        table = lake.source_by_id(verdict.table.source).table(verdict.table.id)
        verdict.fault = table.stale if table else None
        verdict.repaired = not verdict.fault


def _verify_mysql(session: Capture, table: Table, repair: bool, turn: int | None) -> Verdict:
    verdict = Verdict(table)
    with _judging(verdict), DuckDB(session.lake) as engine:
        reading: SourceRead | None = None
        comparison: Comparison | None = None
        for _ in range(_LOOKS):
            mend(session)

            def read(earlier: Comparison | None = comparison) -> SourceRead | None:
                wait_until_visible(session.conn, session.position)
                return _read(engine, session.conn, verdict, earlier, turn)

            if not (reading := session.persist(read)):
                return verdict
            session.catch_up()
            comparison = reading.compare(session.source.table(table.id))
            if comparison and not (comparison.count and session.cascades.awaits_repair(table.name)):
                break
        assert reading
        waiting = [
            parent for parent in session.cascades.doubted(table.name) if parent.snapshot_request
        ]
        if comparison and comparison.count and waiting and not repair:
            raise CdcError(
                f"{table.name} cannot be checked until {waiting[0].name}, which cascades into it, "
                "has been read again. Run: cdc-assets sync"
            )
        _judge(verdict, reading, comparison)
        while repair and comparison and comparison.count and not verdict.repaired:
            verdict.repaired = session.commit_if_unmoved(
                partial(_repair, session, reading, comparison)
            )
            if not verdict.repaired:
                session.catch_up()
                comparison = reading.compare(session.source.table(table.id))
    return verdict


def _verify_kafka(
    lake: Lake,
    name: str,
    origin: MySQLSource | None,
    table: Table,
    turn: int | None,
    report: VerifyReport,
) -> Verdict:
    if origin is None:
        return Verdict(table, fault=f"Verifying {table.name} needs snapshot_from in its source.")
    verdict = Verdict(table)
    with _judging(verdict), DuckDB(lake) as engine, connect(origin) as conn:
        comparison = None
        for look in range(_LOOKS):
            time.sleep(look * _KAFKA_PAUSE)
            report.captures.append(capture(lake, name))
            if not (reading := _read(engine, conn, verdict, comparison, turn)):
                return verdict
            report.captures.append(capture(lake, name))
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
    """The buckets that differ, or on a later look only the rows that did. None if all agree."""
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
    shown = [(column.name, field) for column in schema.columns for field in column.fields]
    items = ", ".join(
        as_text(field) if field in identity(schema) else f"MD5({as_text(field)})"
        for _, field in shown
    )
    rows = engine.rows(f"SELECT _cdc_op, {items} FROM ({changes}) LIMIT {2 * _EXAMPLES}")
    examples = []
    for (_, *before), (op, *values) in zip([rows[0], *rows], rows, strict=False):
        key = ", ".join(
            f"{name}={value[:80]}"
            for (name, field), value in zip(shown, values, strict=True)
            if field in identity(schema) and value is not None
        )
        if op == "update_after":
            changed = (
                name
                for (name, _), old, new in zip(shown, before, values, strict=True)
                if old != new
            )
            examples.append(f"{key}: differs in {', '.join(dict.fromkeys(changed))}")
        elif op in _FOUND:
            examples.append(f"{key}: {_FOUND[op]}")
    return examples[:_EXAMPLES]


def _repair(session: Capture, reading: SourceRead, comparison: Comparison, batch: Batch) -> None:
    cause = RepairRequest(batch.writer.seq, batch.writer.ts, "")
    append_repairs(
        batch, reading.engine, reading.table.name, comparison.changes, cause, session.position
    )
