"""A server's binlog as a `Source`."""

from cdc_assets.config import Config
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.days import to_datetime
from cdc_assets.model.position import BinlogPosition, file_number
from cdc_assets.model.reports import CaptureReport, Findings, Verdict, VerifyReport
from cdc_assets.model.status import LostChanges, SourceStatus
from cdc_assets.model.stream import Table
from cdc_assets.mysql.replica import replica_status
from cdc_assets.mysql.requirements import retention
from cdc_assets.mysql.server import check_position, connect_at, log_end, log_files, server_clock
from cdc_assets.sources.base import FirstGtids, Source
from cdc_assets.sources.mysql import unlogged
from cdc_assets.sources.mysql.discovery import hidden_faults
from cdc_assets.sources.mysql.link import ServerLink
from cdc_assets.sources.mysql.session import BinlogCapture
from cdc_assets.sources.mysql.state import BEGAN, load_state, selection
from cdc_assets.sources.mysql.tables import BinlogTables


class BinlogSource(Source):
    system, log_name = "mysql", "binlog"
    has_binlog_positions = True
    poll_seconds = 0.05

    def __init__(self, name: str, settings: MySQLSource) -> None:
        super().__init__(name, settings)
        self.settings = settings
        self.description = f"The binlog of {settings.addresses[0]}"
        self._link: ServerLink | None = None

    def capture(self, lake: Lake, first_gtids: FirstGtids) -> CaptureReport:
        with BinlogCapture(lake, self, self.settings, first_gtids, self._link) as session:
            session.catch_up()
            if any(table.repairs and not table.snapshot_request for table in session.log.tables()):
                from cdc_assets.sources.mysql.repair.rounds import repair_requested

                postponed = unlogged.seconds_until_comparison(session.loop.tables) > 0
                repair_requested(session)
                session.loop.report.faults += unlogged.report_waiting(
                    session.loop.tables, postponed
                )
            return session.loop.report

    def tables(self, writer: StreamWriter) -> BinlogTables:
        return BinlogTables(writer, self.settings)

    def news(self, log: SourceLog) -> tuple[str | None, int]:
        position = log.position(BinlogPosition)
        if not position or load_state(log).selection != selection(self.settings):
            return "the tables to capture are new", 0
        with connect_at(self.settings, position) as conn:
            end, clock = log_end(conn), server_clock(conn)
            # A day has not ended for a replica until it has applied the day's changes.
            delay = replica_status(conn).delay
        clock = log.checkpoint.watermark if delay is None else clock - delay * 1_000_000
        if (end.server, end.file, end.offset) != (position.server, position.file, position.offset):
            return f"the binlog is at {end}", clock
        for table in log.tables():
            if not (table.described or table.retired or table.fault):
                return f"{table.name} has yet to be described", clock
        return None, clock

    def stay_connected(self) -> None:
        from cdc_assets.mysql.binlog.tail import BinlogTail

        if self.settings.captures_take_turns:
            # Open connections would leave none to a verify or a snapshot. Each poll is a login.
            self.poll_seconds = 1.0
        else:
            self._link = ServerLink(self.settings, BinlogTail())

    def has_moved(self, log: SourceLog) -> bool:
        if self._link is None:
            return super().has_moved(log)
        return self._link.has_moved(log.position(BinlogPosition))

    def disconnect(self) -> None:
        if self._link:
            self._link.close()

    def ask_status(self, log: SourceLog, found: SourceStatus) -> None:
        position = log.position(BinlogPosition)
        assert position
        found.position, found.gtids = str(position), position.gtids
        found.gaps = [
            LostChanges(to_datetime(lost.since), to_datetime(lost.until), lost.reason)
            for lost in load_state(log).lost
        ]
        with connect_at(self.settings, position) as conn:
            if check_position(conn, position):
                first = file_number(position.file)
                sizes = [
                    size for file, size in log_files(conn).items() if file_number(file) >= first
                ]
                found.backlog = sum(sizes) - position.offset
            behind = max(0, server_clock(conn) - log.checkpoint.watermark) / 1e6
            replica, (hours, _) = replica_status(conn), retention(conn)
        if found.backlog == 0 and replica.delay is not None:
            # The delay is an upper bound, a second above the server's own count.
            behind = min(behind, max(0.0, replica.delay - 1))
        found.lag_seconds = behind
        if hours is not None:
            # A file may go that long after its last write, and unread ones were written since.
            found.purge_in_seconds = max(0.0, hours * 3600 - behind)
        faults = [replica.fault, *map(str, hidden_faults(load_state(log), self.settings))]
        found.fault = " ".join(filter(None, faults)) or None

    def check(self, config: Config) -> Findings:
        from cdc_assets.sources.mysql.check import check_source

        return check_source(config, self.name, self.settings)

    def verify(
        self, lake: Lake, tables: list[Table], report: VerifyReport, repair: bool, turn: int | None
    ) -> list[Verdict]:
        from cdc_assets.sources.mysql.repair.rounds import repair_requested
        from cdc_assets.sources.mysql.verify import verify_by_binlog

        with BinlogCapture(lake, self, self.settings, lambda: None) as session:
            report.captures.append(session.loop.report)
            session.catch_up()
            verdicts = [verify_by_binlog(session, table, repair, turn) for table in tables]
            repair_requested(session)
        return verdicts

    def positions(self, lake: Lake) -> tuple[BinlogPosition, BinlogPosition] | None:
        log = lake.source(self.name)
        began, last = (log.log.get(BEGAN), log.position(BinlogPosition)) if log else (None, None)
        return (began, last) if began and last else None
