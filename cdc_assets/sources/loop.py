"""The one capture loop, which is the only writer of a source's streams."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from cdc_assets.errors import CdcError, Conflict
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.reports import CaptureReport
from cdc_assets.model.stream import Snapshot, Table
from cdc_assets.sources.ddl import Tables
from cdc_assets.sources.requests import apply_request, pending_requests
from cdc_assets.storage.futures import together

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block

logger = logging.getLogger(__name__)
_Read = TypeVar("_Read", contravariant=True)
BATCH_BYTES = 1 << 30
BATCH_SECONDS = 15


class Restart(Exception):
    """All since the last commit is void. The loop reads on from that commit."""


class LogReader(Protocol[_Read]):
    """What the loop needs of a kind of source."""

    def read(self, tables: _Read) -> Generator[None]:
        """Apply the log, from the checkpoint to its end. Yield wherever a commit may come."""

    def save(self, tables: _Read) -> None:
        """Give the writer the position reached, and what else belongs to it."""

    def committed(self) -> None: ...

    def hand_over(self, tables: _Read, table: Table, snapshot: Snapshot) -> None:
        """Publish a finished snapshot, if the log has been read far enough for it."""


def _restated(stream: Stream) -> "Iterator[Block]":
    # Imported here, since few captures meet a reset and only those need an engine.
    from cdc_assets.sources.repair_rows import restated

    return restated(stream)


class CaptureLoop(Generic[Tables]):
    """Commits a log in batches, and between them what other steps have asked for.

    Its methods raise Conflict if another loop commits first, and are then called again.
    """

    def __init__(
        self, lake: Lake, log: SourceLog, name: str, tables_of: Callable[[StreamWriter], Tables]
    ) -> None:
        self.lake, self.log, self._tables_of = lake, log, tables_of
        self.report = CaptureReport(name)
        self.commits = 0
        # As of the last commit, or of the batch that is open.
        self.tables: Tables
        self._refused: set[str] = set()

    def catch_up(self, reader: LogReader[Tables]) -> None:
        """Read to the log's end, and publish the snapshots that were finished before it."""
        while True:
            self.take_requests()
            # Found before the log's end is, so that the end lies past theirs.
            waiting = filter(snapshots.wanted, self.log.tables())
            ready = [(table, snapshots.finished(self.lake, table)) for table in waiting]
            with suppress(Restart):
                self._read(reader)
                break
        if finished := [(table, snapshot) for table, snapshot in ready if snapshot]:
            with self.batch() as tables:
                for was, snapshot in finished:
                    table = tables.writer.tables[was.name]
                    if table.snapshot_request == was.snapshot_request:
                        reader.hand_over(tables, table, snapshot)

    @contextmanager
    def batch(self) -> Iterator[Tables]:
        """Commit what the block does to the tables, unless the log has moved since it was read."""
        with StreamWriter(self.lake, self.log, _restated) as writer:
            self.tables = self._tables_of(writer)
            yield self.tables
            self._commit()

    def take_requests(self, own: str | None = None) -> None:
        """Commit each pending request. One that fails is left to whoever is waiting for it."""
        log = self.log.log
        # A request that has been applied since it was listed is gone, or its commit is lost.
        pending, *_ = together(log.store, self._pending, log.refresh, log.store.prepare_writes)
        log.finish()
        for path in pending:
            try:
                with self.batch() as tables:
                    apply_request(tables, path)
            except CdcError as error:
                if path == own or isinstance(error, Conflict):
                    raise
                logger.warning("A request of another command was left to it: %s", error)
                self._refused.add(path)

    def _pending(self) -> list[str]:
        return [path for path in pending_requests(self.log) if path not in self._refused]

    def _read(self, reader: LogReader[Tables]) -> None:
        with StreamWriter(self.lake, self.log, _restated) as writer:
            self.tables, began = self._tables_of(writer), time.monotonic()
            with closing(reader.read(self.tables)) as boundaries:
                for _ in boundaries:
                    if writer.bytes > BATCH_BYTES or time.monotonic() > began + BATCH_SECONDS:
                        self._commit(reader)
                        if self._pending():
                            raise Restart
                        writer.begin()
                        began = time.monotonic()
            self._commit(reader)

    def _commit(self, reader: LogReader[Tables] | None = None) -> None:
        writer, report = self.tables.writer, self.report
        if reader:
            reader.save(self.tables)
        self.tables.save()
        written = writer.commit()
        self.commits += 1
        self.lake.on_capture_commit(self.log)
        if reader:
            report.position = str(writer.position)
            reader.committed()
        for table, changes in written:
            report.add(table, changes)
            report.lag = max(report.lag, time.time() - changes.first_ts / 1e6)
        if written:
            logger.info("%s: %s rows, up to %s", report.source, f"{report.rows:,}", report.position)
