"""One capture of a MySQL source: its log in batches, begun again when one fails."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import Conflict, SourceUnavailable
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import CaptureReport
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.events import Boundary, Rewind, Statement, Undecodable
from cdc_assets.mysql.requirements import retention
from cdc_assets.mysql.server import (
    BinlogPurged,
    UnrelatedServer,
    check_position,
    check_server,
    connect_at,
    current_position,
    log_end,
    server_clock,
    wait_until_visible,
)
from cdc_assets.sources.mysql import discovery, handover
from cdc_assets.sources.mysql.batch import Batch
from cdc_assets.sources.mysql.cascade import Cascades
from cdc_assets.sources.mysql.state import BEGAN

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block
    from cdc_assets.mysql.binlog import BinlogReader

log = logging.getLogger(__name__)
T = TypeVar("T")
_BATCH_BYTES = 1 << 30
_BATCH_SECONDS = 15
_PAUSES = (0.2, 1, 2, 4, 8)
# DDL on a table while it is being described voids the description. Later runs try on.
_DESCRIBE_ROUNDS = 4


@contextmanager
def open_capture(lake: Lake, name: str, settings: MySQLSource) -> Iterator["Capture"]:
    source = lake.source(name)
    with connect_at(settings, source.position(BinlogPosition) if source else None) as conn:
        check_server(conn)
        session = Capture(lake, name, settings, conn)
        try:
            yield session
        finally:
            session.conn.close()


class Capture:
    def __init__(self, lake: Lake, name: str, settings: MySQLSource, conn: Connection) -> None:
        self.lake = lake
        self.settings = settings
        self.conn = conn
        self.source = self._find_source(name)
        self.report = CaptureReport(name)
        self.commits = 0
        self._reader: BinlogReader | None = None
        self._batch: Batch
        self.position: BinlogPosition

    def persist(self, work: Callable[[], T]) -> T:
        """Do `work`, and again from the last commit if another writer or a broken connection
        comes between."""
        failures = 0
        while True:
            commits = self.commits
            try:
                # A read that is given up half way closes its session.
                if failures or not self.conn.open:
                    self.conn.close()
                    self.conn = connect_at(self.settings, self.source.position(BinlogPosition))
                self.source.log.refresh()
                with suppress(Conflict, Rewind):
                    return work()
            except SourceUnavailable as error:
                failures = 1 if self.commits > commits else failures + 1
                if failures > len(_PAUSES):
                    raise
                log.warning("%s Trying again.", error)
                time.sleep(_PAUSES[failures - 1])

    def catch_up(self) -> None:
        """Read to the log's end, take in new tables and finished snapshots, and commit."""
        self.persist(self._catch_up)

    def _catch_up(self) -> None:
        # Found before the log's end is, so that the end lies past theirs.
        waiting = [table for table in self.source.tables() if snapshots.wanted(table)]
        ready = [(table, snapshots.finished(self.lake, table)) for table in waiting]
        try:
            with self.batch() as batch:
                self._start(batch)
                self._follow()
                self._discover()
        except BinlogPurged as error:
            self._start_over(error)
        if finished := [(table, snapshot) for table, snapshot in ready if snapshot]:
            with self.batch() as batch:
                for table, snapshot in finished:
                    handover.publish(batch, table, snapshot, self.position)

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """Commits at the end. Following the log may commit before, and begin another batch."""
        self._batch = Batch(self.lake, self.source, self.settings, self.conn)
        try:
            yield self._batch
            self._commit()
        except BaseException as error:
            self._batch.writer.__exit__(type(error), error, None)
            raise

    def commit_if_unmoved(self, change: Callable[[Batch], None]) -> bool:
        """Commit something worked out from the last `catch_up`, unless another writer was first."""
        with suppress(Conflict):
            with self.batch() as batch:
                change(batch)
            return True
        return False

    @property
    def cascades(self) -> Cascades:
        """As of the last commit."""
        return self._batch.cascades

    def _find_source(self, name: str) -> SourceLog:
        if name not in self.lake.source_ids():
            gone = [old for old in self.lake.source_ids() if old not in self.lake.config.sources]
            self.lake.name_source(name, was=next(filter(self._was_here, gone), None))
        source = self.lake.source(name)
        assert source
        return source

    def _was_here(self, name: str) -> bool:
        source = self.lake.source(name)
        if not source or not source.log.get(BEGAN, BinlogPosition):
            return False
        position = source.position(BinlogPosition)
        assert position
        try:
            with suppress(BinlogPurged):
                check_position(self.conn, position)
        except UnrelatedServer:
            return False
        return any(self.settings.selects(table.name) for table in source.tables())

    def _start(self, batch: Batch) -> None:
        stored = self.source.position(BinlogPosition)
        if stored:
            self.position = stored
            check_position(self.conn, stored)
        if not batch.knows_every_table:
            discovery.reselect(batch)
        if stored:
            return
        self.position = current_position(self.conn)
        batch.learn_databases()
        if gtids := self._adopted_gtids():
            # The rows since then are wanted, so today's definitions have to do for them.
            self.position = BinlogPosition("", 0, gtids)
            check_position(self.conn, self.position)
            discovery.adopt(batch, discovery.look(batch))
        batch.writer.attempt.set(BEGAN, self.position)

    def _adopted_gtids(self) -> str | None:
        if not any(getattr(sink, "adopt", False) for sink in self.lake.config.sinks.values()):
            return None
        from cdc_assets.sinks.envelope.adopt import first_gtids

        return first_gtids(self.lake, self.report.source)

    def _start_over(self, error: BinlogPurged) -> None:
        if self.source.position(BinlogPosition) is None:
            raise error
        clock = server_clock(self.conn)
        self.position, self._reader = current_position(self.conn), None
        with self.batch() as batch:
            behind = batch.lose_log(str(error), clock)
            discovery.reselect(batch)
            self._discover()
        if behind:
            hours, fix = retention(self.conn)
            kept = f" It keeps {hours:g} hours of binlog." if hours else ""
            raise BinlogPurged(
                f"{error} That happened again before the new read of {behind[0]} had caught up."
                f"{kept} {fix} Then run: cdc-assets sync"
            )
        log.warning("%s The changes since are lost, so every table is read again.", error)

    def _follow(self) -> None:
        # Whatever is logged after `until` commits after `floor`, and all before it by `clock`.
        floor = server_clock(self.conn)
        until = log_end(self.conn)
        clock = server_clock(self.conn)
        if self.position.server != until.server:
            self._batch.change_server()
        if self.position.server != until.server or not self.position.covers(until):
            self._read(until, clock)
        self._batch.writer.advance(floor)

    def _read(self, until: BinlogPosition, clock: int) -> None:
        from cdc_assets.mysql.binlog import BinlogReader

        self._reader = self._reader or BinlogReader(self.settings, self._definition_of)
        with closing(self._reader.read(self.position, until)) as events:
            self._apply(events, clock)

    def _apply(
        self, events: Iterator["Block | Statement | Undecodable | Boundary"], clock: int
    ) -> None:
        for event in events:
            batch = self._batch
            if isinstance(event, Boundary):
                self.position = event.position
                age = time.monotonic() - batch.began
                if batch.writer.bytes > _BATCH_BYTES or age > _BATCH_SECONDS:
                    self._commit()
                    self._batch = Batch(self.lake, self.source, self.settings, self.conn)
                    self._batch.named, self._batch.altered = batch.named, batch.altered
            elif isinstance(event, Statement):
                batch.writer.advance(min(event.committed, clock))
                batch.run(event)
            elif isinstance(event, Undecodable):
                batch.writer.advance(min(event.committed, clock))
                batch.forget_definitions(event.table, event.reason)
            else:
                batch.append(event, clock)

    def _definition_of(self, name: TableName) -> TableDefinition | None:
        return self._batch.wanted(name)

    def _discover(self) -> None:
        """The catalog shows today's tables. They hold from the log's end if no DDL came between."""
        for _ in range(_DESCRIBE_ROUNDS):
            if not discovery.unsettled(self._batch):
                break
            wait_until_visible(self.conn, self.position)
            found = discovery.look(self._batch)
            self._batch.named.clear()
            self._follow()
            self.report.faults += discovery.adopt(self._batch, found)
            if not self._batch.named:
                break
        else:
            discovery.give_up(self._batch)
        self._batch.settle_selection()
        if self._batch.state.refused:
            self.report.faults.append(discovery.refusal(self._batch))

    def _commit(self) -> None:
        with self._batch.writer as writer:
            self._batch.finish()
            changes = writer.commit(self.position)
        self.commits += 1
        self.report.position = str(self.position)
        self.report.changes += changes
        if changes:
            oldest = min(each.first_ts for _, each in changes)
            self.report.lag = max(self.report.lag, time.time() - oldest / 1e6)
            log.info(
                "%s: %s rows, up to %s", self.report.source, f"{self.report.rows:,}", self.position
            )
