"""All that the steps, `status`, `doctor` and the Dagster layer know of a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config import Config
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.days import day_of
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.plans import SourcePlan
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import CaptureReport, Findings, Outcome, Verdict, VerifyReport
from cdc_assets.model.status import SourceStatus
from cdc_assets.model.stream import Table
from cdc_assets.sources.requests import pending_requests
from cdc_assets.sources.tables import SourceTables

if TYPE_CHECKING:
    from cdc_assets.model.rows import Rows

# Gives the GTID set at which a new lake's capture must begin, if there is one.
FirstGtids = Callable[[], str | None]


class Source(ABC):
    # As Dagster shows them: the system, what is read of it, and a sentence on that.
    system: str
    log_name: str
    description: str
    has_dead_letters = False
    has_binlog_positions = False
    # The pause between two calls of `has_moved`.
    poll_seconds = 0.5

    def __init__(self, name: str, server: MySQLSource | None) -> None:
        self.name = name
        # Where its tables are read in full and verified.
        self.server = server

    @abstractmethod
    def capture(self, lake: Lake, first_gtids: FirstGtids) -> CaptureReport:
        """Bring the streams up to the source's position now, with its snapshots and repairs."""

    @abstractmethod
    def tables(self, writer: StreamWriter) -> SourceTables:
        """Make the state of its tables that the capture loop changes."""

    @abstractmethod
    def news(self, log: SourceLog) -> tuple[str | None, int]:
        """Tell what there is to read, if anything, and the source's time now."""

    @abstractmethod
    def ask_status(self, log: SourceLog, found: SourceStatus) -> None:
        """Fill in the position, backlog and lag. Raises if the source is out of reach."""

    @abstractmethod
    def check(self, config: Config) -> Findings:
        """Try the source for real, for `doctor`."""

    @abstractmethod
    def verify(
        self, lake: Lake, tables: list[Table], report: VerifyReport, repair: bool, turn: int | None
    ) -> list[Verdict]:
        """Compare tables with MySQL, and with `repair` put right what needs no resnapshot."""

    def stay_connected(self) -> None:  # noqa: B027
        """Keep the connections of one capture for the next. Only one thread may use the source."""

    def has_moved(self, log: SourceLog) -> bool:
        """Tell cheaply whether there may be more to read than the last capture found."""
        return bool(self.news(log)[0])

    def disconnect(self) -> None:  # noqa: B027
        """Close the connections that were kept. The next capture opens new ones."""

    def describe(self, lake: Lake) -> None:
        """Give a new lake the definitions of the tables, if that needs no rows to be read."""
        if self.has_binlog_positions:
            # Its first capture begins at the log's end.
            self.capture(lake, lambda: None)

    def plan(self, lake: Lake) -> SourcePlan | None:
        """Tell what would be read in full, if the source has a server to read."""
        if self.server is None:
            return None
        from cdc_assets.sources.mysql.planning import plan_reads

        loaded = {table.name for table in lake.tables(self.name) if not table.snapshot_request}
        selection = lake.config.sources[self.name]
        patterns = {"include": selection.include, "exclude": selection.exclude}
        return plan_reads(lake.config, self.name, self.server.model_copy(update=patterns), loaded)

    def positions(self, lake: Lake) -> tuple[BinlogPosition, BinlogPosition] | None:
        """Read the first and the last binlog position of the lake, if the source has such."""
        return None

    def snapshot(self, lake: Lake, tables: list[Table], part: tuple[int, int]) -> list[Outcome]:
        """Read tables in full, and hand their snapshots to the next capture."""
        from cdc_assets.sources.mysql.snapshot import read_tables

        positions = self.positions(lake)
        # A snapshot's files are written with no commit for the fence to refuse.
        lake.fence.check()
        try:
            return read_tables(lake, self, positions[1] if positions else None, tables, part)
        finally:
            snapshots.remove_overtaken(lake, tables)

    def closed_hours(self, lake: Lake) -> str | None:
        """Name the `snapshot_hours`, if no rows may be read now because of them."""
        hours, zone = self.server and self.server.snapshot_hours, lake.config.lake.timezone
        return f"snapshot_hours, {hours} in {zone}" if hours and not hours.are_now(zone) else None

    def has_rows(self, name: TableName, definition: TableDefinition, keys: "Rows") -> bool:
        """Ask `server` whether a table has a row with any of these keys."""
        from cdc_assets.mysql.connection import connect
        from cdc_assets.mysql.tables import read_keys

        assert self.server
        columns = tuple(definition.columns[definition.index(part)] for part in definition.key)
        with connect(self.server) as conn:
            return any(list(read_keys(conn, name, replace(definition, columns=columns), keys)))

    def capture_due(self, lake: Lake) -> str | None:
        """Tell why a capture would have something to do, if it would."""
        log = lake.source(self.name)
        if log is None:
            return "the source is new"
        news, clock = self.news(log)
        if news or pending_requests(log):
            return news or "a command has left a request"
        for table in log.tables():
            if table.repairs and not table.snapshot_request and not self.closed_hours(lake):
                return f"{table.name} has rows to repair"
            if table.changes_only and not table.retired and lake.config.table(table.name).snapshot:
                return f"{table.name} is now to be read in full"
            if snapshots.wanted(table) and snapshots.finished(lake, table):
                return f"the snapshot of {table.name} is ready"
        zone = lake.config.lake.timezone
        ended = day_of(clock, zone) > day_of(log.checkpoint.watermark, zone)
        return "a day has ended" if ended else None

    def register(self, lake: Lake, was_here: Callable[[SourceLog], bool]) -> SourceLog:
        """Open the source's log. A new name takes over that of a source which `was_here`."""
        ids = lake.source_ids()
        if self.name not in ids:
            gone = (old for old in ids if old not in lake.config.sources)
            was = next((old for old in gone if was_here(lake.source_by_id(ids[old]))), None)
            lake.name_source(self.name, was)
        return lake.source_by_id(lake.source_ids()[self.name])
