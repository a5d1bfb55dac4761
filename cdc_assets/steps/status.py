"""Position, lag, rows and health of each source, table and sink."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.days import now, to_datetime
from cdc_assets.model.position import BinlogPosition, file_number
from cdc_assets.model.stream import Progress, Table
from cdc_assets.mysql.server import check_position, connect_at, log_files, server_clock
from cdc_assets.sources.mysql.state import load_state
from cdc_assets.steps import merge
from cdc_assets.steps.publish import SinkStatus, sink_status


@dataclass
class LostChanges:
    since: datetime
    until: datetime
    reason: str


@dataclass
class SourceStatus:
    name: str
    position: str | None = None
    # The lake has every change up to this time.
    complete_until: datetime | None = None
    # Both are 0 for a source with nothing to read, however long it has been quiet.
    lag_seconds: float | None = None
    # Bytes of binlog, or messages.
    backlog: int | None = None
    gaps: list[LostChanges] = field(default_factory=list)
    fault: str | None = None


@dataclass
class TableStatus:
    name: str
    # Its name in Hive, and one that SQL always takes.
    id: str
    source: str
    state: Literal["ok", "unmerged", "loading", "in doubt", "partial", "stale", "retired"]
    detail: str | None
    rows: int
    changes: int
    merged_at: datetime | None


@dataclass
class JobStatus:
    name: str
    # A job is waiting if its inputs have moved since its last run.
    state: Literal["ok", "waiting", "failing"] = "ok"
    last_run: datetime | None = None
    fault: str | None = None


@dataclass
class Status:
    sources: list[SourceStatus]
    tables: list[TableStatus]
    sinks: list[SinkStatus]
    jobs: list[JobStatus]
    # Empty if all is well.
    faults: list[str]


def status(
    lake: Lake,
    source: str | None = None,
    only: Collection[str] = (),
    jobs: Collection[JobStatus] = (),
) -> Status:
    tables = table_statuses(lake, lake.tables(source, only, retired=True))
    sources = [source_status(lake, name) for name in lake.config.sources if source in (None, name)]
    sinks = [sink_status(lake, name) for name in lake.config.sinks]
    faults = [f"{each.name}: {each.fault}" for each in sources if each.fault]
    faults += [f"{each.name} is stale. {each.detail}" for each in tables if each.state == "stale"]
    faults += [f"{each.name}: {fault}" for each in sinks for fault in each.faults.values()]
    faults += [f"job {each.name}: {each.fault}" for each in jobs if each.fault]
    return Status(sources, tables, sinks, list(jobs), faults)


def source_status(lake: Lake, name: str) -> SourceStatus:
    """Asks the source. If it is out of reach, that is the fault, and the lag is not known."""
    found, source, settings = SourceStatus(name), lake.source(name), lake.config.sources[name]
    if source is None or not source.checkpoint.watermark:
        return found
    found.complete_until = to_datetime(source.checkpoint.watermark)
    try:
        if isinstance(settings, MySQLSource):
            _ask_mysql(settings, source, found)
        else:
            _ask_kafka(lake, source, found)
    except CdcError as error:
        found.fault = str(error)
    return found


def _ask_mysql(settings: MySQLSource, source: SourceLog, found: SourceStatus) -> None:
    position = source.position(BinlogPosition)
    assert position
    found.position = str(position)
    found.gaps = [
        LostChanges(to_datetime(lost.since), to_datetime(lost.until), lost.reason)
        for lost in load_state(source).lost
    ]
    with connect_at(settings, position) as conn:
        if check_position(conn, position):
            first = file_number(position.file)
            sizes = [size for file, size in log_files(conn).items() if file_number(file) >= first]
            found.backlog = sum(sizes) - position.offset
        behind = max(0, server_clock(conn) - source.checkpoint.watermark) / 1e6
    found.lag_seconds = 0.0 if found.backlog == 0 else behind


def _ask_kafka(lake: Lake, source: SourceLog, found: SourceStatus) -> None:
    from cdc_assets.sources.kafka import kafka_status

    kafka = kafka_status(lake, found.name)
    found.position, found.backlog = kafka.position, kafka.lag
    if kafka.lag is not None:
        found.lag_seconds = max(0, now() - source.checkpoint.watermark) / 1e6 if kafka.lag else 0.0
    if kafka.unreadable:
        found.fault = f"{kafka.unreadable} messages could not be read. Run: cdc-assets unreadable"


def table_statuses(lake: Lake, tables: Collection[Table]) -> list[TableStatus]:
    """From the lake alone."""
    merged, read = lake.progress(merge.CONSUMER), lake.progress("snapshot")
    names = {source_id: name for name, source_id in lake.source_ids().items()}
    found = []
    for table in sorted(tables, key=lambda table: table.name):
        done = merged.get(table.id, Progress())
        at = to_datetime(done.at) if done.at else None
        name = names[table.source]
        each = TableStatus(
            str(table.name), table.id, name, "ok", None, done.rows, table.changes, at
        )
        fault = (
            table.fault
            or done.fault
            or (read.get(table.id, Progress()).fault if table.snapshot_request else None)
        )
        if table.retired or name not in lake.config.sources:
            each.state, each.detail = "retired", table.retired or "its source left cdc.yaml"
        elif fault or (table.snapshot_request and done.rows):
            each.state, each.detail = "stale", fault or table.stale
        elif table.snapshot_request:
            each.state, each.detail = "loading", table.snapshot_request.reason
        elif table.repairs:
            each.state, each.detail = "in doubt", table.repairs[0].reason
        elif table.partial:
            each.state, each.detail = "partial", table.partial
        elif done.seq < table.seq:
            each.state = "unmerged"
        found.append(each)
    return found
