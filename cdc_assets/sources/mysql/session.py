"""One capture of a MySQL source: its connection, and the reading of its log for the loop."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, Fault, FaultKind, SourceUnavailable
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.stream import Snapshot, Table
from cdc_assets.mysql.catalog import database_defaults, folds_names, select_grants
from cdc_assets.mysql.ddl.traits import ServerTraits, server_traits
from cdc_assets.mysql.events import Boundary, Rewind, Statement, Undecodable
from cdc_assets.mysql.replica import replica_status
from cdc_assets.mysql.requirements import log_status, retention
from cdc_assets.mysql.server import (
    BinlogPurged,
    UnrelatedServer,
    check_position,
    current_position,
    functions_may_replace,
    log_end,
    server_clock,
    wait_until_visible,
)
from cdc_assets.mysql.side_effects import SideEffects
from cdc_assets.sources.base import FirstGtids, Source
from cdc_assets.sources.loop import CaptureLoop, Restart
from cdc_assets.sources.mysql import discovery, handover, unlogged
from cdc_assets.sources.mysql.link import ServerLink
from cdc_assets.sources.mysql.state import BEGAN, selection
from cdc_assets.sources.mysql.tables import BinlogTables
from cdc_assets.storage.retry import retry

if TYPE_CHECKING:
    from cdc_assets.mysql.binlog import BinlogReader

logger = logging.getLogger(__name__)
T = TypeVar("T")
_PAUSES = (0.2, 1, 2, 4, 8)
# DDL on a table while it is being described voids the description. Later runs try on.
_DESCRIBE_ROUNDS = 4
_KEEP_UP_SECONDS, _REMOTE_KEEP_UP_SECONDS = 0.5, 10.0


class BinlogCapture:
    """The capture loop's reader of a binlog. It is a context manager."""

    def __init__(
        self,
        lake: Lake,
        source: Source,
        settings: MySQLSource,
        first_gtids: FirstGtids,
        link: ServerLink | None = None,
    ) -> None:
        """A `link` that is given stays open afterwards, unless something has failed."""
        self._link, self._keeps_link = link or ServerLink(settings), link is not None
        self._link.close_if_old()
        self.lake, self.settings, self._first_gtids = lake, settings, first_gtids
        known = lake.source(source.name)
        self.conn = self._link.connect(known.position(BinlogPosition) if known else None)
        try:
            self._link.check_once()
            if folds := folds_names(self.conn):
                self.settings = settings.folded()
            self.log = source.register(lake, self._was_here)
            if folds:
                lake.note_folded_names(self.log.id)
        except BaseException:
            self._link.close()
            raise
        tables_of = partial(BinlogTables, settings=self.settings)
        self.loop = CaptureLoop(lake, self.log, source.name, tables_of)
        self.position: BinlogPosition
        self._reader: BinlogReader | None = None
        # The position whose last event a dump has shown during this pass.
        self._proven: BinlogPosition | None = None
        # The tables whose rows the reader has passed over since its last event.
        self._skipped: set[TableName] = set()
        # The engines of those tables, since the last DDL.
        self._engines: dict[TableName, str | None] = {}
        self._functions_may_replace, self._met_ddl = True, False
        self._caught_up = 0.0
        # A loss of the log that the next pass starts from.
        self._purged: BinlogPurged | None = None
        # One that the open commit takes in, with the tables that an earlier one still affects.
        self._loss: tuple[BinlogPurged, list[TableName]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error or not self._keeps_link:
            self._link.close()

    def with_retries(self, work: Callable[[], T]) -> T:
        """Do `work`, and again after a lost commit or on a new connection."""

        def connected() -> T:
            try:
                # A read that is given up half way closes its session.
                self.conn = self._link.connect(self.log.position(BinlogPosition))
                return work()
            except SourceUnavailable:
                self._link.close()
                raise

        return retry(connected, outage_pauses=_PAUSES, progress=lambda: self.loop.commits)

    def catch_up(self) -> None:
        """Read to the log's end, take in new tables and finished snapshots, and commit."""
        self.with_retries(lambda: self.loop.catch_up(self))
        self._caught_up = time.monotonic()

    def keep_up(self) -> None:
        """Capture between the queries of a long read, unless that was done just now."""
        pace = _KEEP_UP_SECONDS if self.lake.store.folder else _REMOTE_KEEP_UP_SECONDS
        if time.monotonic() > self._caught_up + pace:
            if next((row[:2] for row in log_status(self.conn)), None) != self._link.reached:
                self.catch_up()
            self._caught_up = time.monotonic()

    def read(self, tables: BinlogTables) -> Generator[None]:
        purged, self._purged, self._loss = self._purged, None, None
        self._proven, tables.grants = None, select_grants(self.conn)
        try:
            if purged:
                self._start_over(tables, purged)
            else:
                self._start(tables)
                yield from self._follow(tables)
            yield from self._discover(tables)
        except Rewind:
            raise Restart from None
        except BinlogPurged as error:
            if purged or self.log.position(BinlogPosition) is None:
                raise
            self._purged = error
            raise Restart from None

    def save(self, tables: BinlogTables) -> None:
        tables.writer.position = self.position
        unlogged.settle_assumptions(tables, self.conn, self.position)

    def committed(self) -> None:
        self._link.reached = self.position.file, self.position.offset
        if self._loss:
            (error, behind), self._loss = self._loss, None
            if behind:
                hours, fix = retention(self.conn)
                kept = f" It keeps {hours:g} hours of binlog." if hours else ""
                raise BinlogPurged(
                    f"{error} That happened again before the new read of {behind[0]} had caught "
                    f"up.{kept} {fix} Then run: cdc-assets sync"
                )
            logger.warning("%s The changes since are lost, so every table is read again.", error)

    def hand_over(self, tables: BinlogTables, table: Table, snapshot: Snapshot) -> None:
        handover.publish(tables, table, snapshot, self.position)

    @cached_property
    def _traits(self) -> ServerTraits:
        return server_traits(self.conn)

    def _was_here(self, log: SourceLog) -> bool:
        position = log.position(BinlogPosition) if log.log.get(BEGAN) else None
        if position is None:
            return False
        try:
            with suppress(BinlogPurged):
                check_position(self.conn, position)
        except UnrelatedServer:
            return False
        return any(self.settings.selects(table.name) for table in log.tables())

    def _start(self, tables: BinlogTables) -> None:
        stored = self.log.position(BinlogPosition)
        if stored:
            self.position = stored
            tail = self._link.tail
            if check_position(self.conn, stored, proven=bool(tail and tail.is_at(stored))):
                self._proven = stored
        if tables.state.selection != selection(self.settings):
            discovery.reselect(tables, self.conn)
        elif tables.state.grants is None:
            # The selection was last settled without regard to a server that folds names.
            tables.deselect(self.settings.selects)
        if stored:
            tables.follow_snapshot_settings()
            return
        self.position = current_position(self.conn)
        tables.databases = database_defaults(self.conn)
        if (adopted := self._first_gtids()) or self.settings.start:
            from cdc_assets.sources.mysql.start import begin

            self.position = begin(tables, self.conn, adopted)
        tables.writer.attempt.set(BEGAN, self.position)

    def _start_over(self, tables: BinlogTables, error: BinlogPurged) -> None:
        clock = server_clock(self.conn)
        self.position, self._reader = current_position(self.conn), None
        self._loss = error, tables.lose_log(str(error), clock)
        tables.databases = database_defaults(self.conn)
        discovery.reselect(tables, self.conn)

    def _follow(self, tables: BinlogTables) -> Iterator[None]:
        # Whatever is logged after `until` commits after `watermark`, and all before it by `clock`.
        watermark = server_clock(self.conn)
        replica = replica_status(self.conn)
        # The catalog's answer holds from `until`, unless the log before it makes a new function.
        self._functions_may_replace = not self.conn.mariadb or functions_may_replace(self.conn)
        until = log_end(self.conn)
        clock = server_clock(self.conn)
        if self.position.server != until.server:
            tables.change_server()
            vars(self).pop("_traits", None)
        if self.position.server != until.server or not self.position.covers(until):
            yield from self._apply(tables, until, clock)
        tables.state = replace(tables.state, functions_may_replace=self._functions_may_replace)
        if replica.fault and not tables.writer.watermark:
            raise CdcError(replica.fault)
        if replica.fault:
            self.report(Fault(FaultKind.UNAVAILABLE, replica.fault))
        # A replica has only what it has applied. Where its delay is not known, its rows tell.
        if replica.delay is not None or not tables.writer.watermark:
            tables.writer.advance(watermark - (replica.delay or 0) * 1_000_000)

    def report(self, *faults: Fault) -> None:
        reported = self.loop.report.faults
        reported += [fault for fault in faults if fault not in reported]

    def _apply(self, tables: BinlogTables, until: BinlogPosition, clock: int) -> Iterator[None]:
        from cdc_assets.mysql.binlog import BinlogReader

        self._reader = self._reader or BinlogReader(self._definition_of, self._link.tail)
        self._skipped.clear()
        catalog = SideEffects(self.conn)
        proven = self.position == self._proven
        with closing(self._reader.read(self.conn, self.position, until, proven=proven)) as events:
            for event in events:
                while self._skipped:
                    name = self._skipped.pop()
                    if name not in self._engines:
                        self._engines[name] = catalog.engine(name)
                    unlogged.on_skipped_rows(tables, name, self._engines[name])
                if isinstance(event, Boundary):
                    self.position = event.position
                    yield
                elif isinstance(event, Statement):
                    from cdc_assets.sources.mysql.statements import BinlogDdl

                    self._engines.clear()
                    self._met_ddl = True
                    if self.conn.mariadb and unlogged.may_create_replacing_function(event):
                        self._functions_may_replace = True
                        tables.state = replace(tables.state, functions_may_replace=True)
                    BinlogDdl(tables, self.conn, catalog).run(event, self._traits, clock)
                elif isinstance(event, Undecodable):
                    tables.writer.advance(min(event.committed, clock))
                    tables.forget_definitions(event.table, event.reason)
                else:
                    if self.conn.mariadb:
                        unlogged.on_mariadb_rows(tables, event)
                    tables.append(event, clock)

    def _definition_of(self, name: TableName) -> TableDefinition | None:
        """Answer the decoder, without touching the open commit."""
        definition = self.loop.tables.wanted(name)
        if definition is None:
            self._skipped.add(name)
        return definition

    def _discover(self, tables: BinlogTables) -> Iterator[None]:
        """Take in today's tables, which hold from the log's end if no DDL came between."""
        if tables.state.grants is None:
            discovery.recheck_generated(tables)
        for _ in range(_DESCRIBE_ROUNDS):
            if self._link.has_recent_listing and not self._met_ddl and discovery.at_rest(tables):
                break
            if not discovery.unsettled(tables, self.conn):
                self._link.note_listing()
                break
            wait_until_visible(self.conn, self.position)
            found = discovery.look(tables, self.conn)
            tables.named.clear()
            yield from self._follow(tables)
            self.report(*discovery.adopt(tables, found))
            if not tables.named:
                break
        else:
            discovery.give_up(tables, self.conn)
        tables.state = replace(
            tables.state, selection=selection(self.settings), grants=tables.grants
        )
        if tables.state.refused:
            self.report(discovery.refusal(tables))
        self.report(*discovery.hidden_faults(tables.state, self.settings))
