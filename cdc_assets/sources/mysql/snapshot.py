"""Full reads of the tables that wait for one, while writes and capture go on."""

import hashlib
import logging
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TypeVar

import pyarrow as pa
from msgspec import Struct

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.lake import layout, snapshots
from cdc_assets.lake.files import laid_out, stored_columns, write_file
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.arrow import in_runs
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import Outcome, stale
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.status import ReadProgress
from cdc_assets.model.stream import DataFile, Snapshot, Table
from cdc_assets.mysql.connection import Connection, ServerError, connect
from cdc_assets.mysql.consistent import begin_read, begin_transaction
from cdc_assets.mysql.decode import Mismatch
from cdc_assets.mysql.ranges import Bound, KeyRanges
from cdc_assets.mysql.server import check_position, log_end, wait_until_visible
from cdc_assets.mysql.sessions import Sessions
from cdc_assets.mysql.slots import connect_for_capture
from cdc_assets.mysql.tables import read_rows
from cdc_assets.mysql.throttle import rows_a_query, wait_for_calm
from cdc_assets.sources.base import Source
from cdc_assets.sources.mysql import from_replica
from cdc_assets.sources.mysql.monitor import ReadMonitor
from cdc_assets.storage import documents
from cdc_assets.storage.futures import InFlight
from cdc_assets.storage.retry import retry
from cdc_assets.tables.ranges import bounded

log = logging.getLogger(__name__)
T = TypeVar("T")
# A chunk is one query and, unless the server's statistics mislead, one file.
CHUNK_ROWS, CHUNK_BYTES = 250_000, 32 << 20
# How often a long read looks whether it is still wanted.
_CHECK_SECONDS = 5
# Under a rate, a query stays open for about this long.
_LIMITED_QUERY_SECONDS = 5
_PAUSES = (0.1, 1.0)
# No such database, column or table, and a table that changed under a transaction.
_ALTERED = frozenset({1049, 1054, 1146, 1412})


class SnapshotChunk(Struct, frozen=True):
    files: tuple[DataFile, ...]
    # The read saw all that lies before this.
    start: BinlogPosition


@dataclass
class _SnapshotRun:
    """What the reads of one source's tables share."""

    lake: Lake
    source: SourceLog
    settings: MySQLSource
    monitor: ReadMonitor
    readers: Executor
    connections: int
    part: tuple[int, int]
    start: BinlogPosition = field(init=False)
    # Where rows are read. With `snapshot_from`, positions are still those of `primary`.
    sessions: Sessions = field(init=False)
    primary: Sessions | None = None

    def open(self, stack: ExitStack, checkpoint: BinlogPosition | None) -> None:
        """Connect, and wait until a read sees all that capture has seen."""
        self.monitor.check_hours()
        connected = partial(self._connect, checkpoint)
        first, self.start = retry(connected, outage_pauses=_PAUSES)
        stack.callback(first.close)
        if not (replica := self.settings.replica):
            self.sessions = stack.enter_context(Sessions(first, self.connections, self.monitor))
            return
        other = stack.enter_context(connect(replica))
        from_replica.check_replica(first, other)
        self.primary = stack.enter_context(Sessions(first, 1, self.monitor))
        self.sessions = stack.enter_context(Sessions(other, self.connections, self.monitor))
        self.start = self.sessions.run(self.visible_position)

    def visible_position(self, conn: Connection) -> BinlogPosition:
        """Get the log's end, once this session sees all before it."""
        if not self.primary:
            return _visible_position(None, conn)
        position, gtids = self.primary.run(from_replica.logged_so_far)
        from_replica.wait_until_applied(conn, gtids)
        return position

    def end(self, conn: Connection) -> BinlogPosition:
        """Get a position past all that this session has seen."""
        if not self.primary:
            return log_end(conn)
        return self.primary.run(partial(from_replica.end_after, from_replica.applied_gtids(conn)))

    def _connect(self, checkpoint: BinlogPosition | None) -> tuple[Connection, BinlogPosition]:
        # The check of the checkpoint takes a dump.
        with ExitStack() as stack:
            conn = connect_for_capture(self.settings, checkpoint, self.monitor)
            position = _visible_position(checkpoint, stack.enter_context(conn))
            stack.pop_all()
        return conn, position


def read_tables(
    lake: Lake,
    origin: Source,
    checkpoint: BinlogPosition | None,
    tables: list[Table],
    part: tuple[int, int],
) -> list[Outcome]:
    """Read this part's share of some tables, from a server that has reached the checkpoint."""
    source, settings = lake.source_by_id(tables[0].source), origin.server
    if settings is None:
        cause = f"The source {origin.name} has no snapshot_from to read it from."
        return [Outcome(each, fault=stale(each, cause, "Add one in cdc.yaml.")) for each in tables]
    read_from = settings.replica or settings
    with ExitStack() as stack:
        monitor = stack.enter_context(ReadMonitor(lake, settings, tables))
        # Left in the opposite order, so that an interrupt ends the reads before it waits for them.
        threads = max(1, read_from.read_connections // part[1])
        readers, drivers = (stack.enter_context(ThreadPoolExecutor(threads)) for _ in range(2))
        run = _SnapshotRun(lake, source, settings, monitor, readers, threads, part)
        try:
            run.open(stack, checkpoint)
        except CdcError as error:
            return [Outcome(table, fault=stale(table, str(error))) for table in tables]
        return list(drivers.map(lambda table: _TableRead(run, table).outcome(), tables))


def _visible_position(checkpoint: BinlogPosition | None, conn: Connection) -> BinlogPosition:
    if checkpoint:
        check_position(conn, checkpoint)
    position = log_end(conn)
    wait_until_visible(conn, position)
    return position


@dataclass
class _TableRead:
    run: _SnapshotRun
    table: Table
    written: list[DataFile] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.store = self.run.lake.store
        self.schema = self.run.source.schema(self.table)
        self.folder = snapshots.folder(self.table)
        # A bound is a value of the key. Without bounds, a read can be neither shared nor resumed.
        self.remembers = not any(column.mask for column in self.schema.key)
        self.began = self.checked = time.monotonic()
        self.progress: ReadProgress = self.run.monitor.progress(self.table)
        # The rows that this run has read, and so without those of chunks that it found done.
        self.rows_read = 0

    def outcome(self) -> Outcome:
        fault = None
        try:
            self._read()
        except (CdcError, FileNotFoundError, MemoryError, pa.ArrowException) as error:
            if self._still_wanted():
                fault = stale(self.table, self._explain(error))
        rows, size = sum(f.rows for f in self.written), sum(f.size for f in self.written)
        return Outcome(self.table, rows, size, fault)

    def _explain(self, error: Exception) -> str:
        name = self.table.name
        if isinstance(error, Mismatch) or (
            isinstance(error, ServerError) and error.code in _ALTERED
        ):
            return (
                f"{name} is not as capture last saw it: {str(error).rstrip('.')}. Run sync again."
            )
        return f"{name} could not be read: {str(error) or 'there is too little memory.'}"

    def _read(self) -> None:
        definition, sessions = self.schema.definition, self.run.sessions
        if not (definition.key and self.remembers) and not snapshots.is_turn(
            self.table, 0, self.run.part
        ):
            return
        ranges = sessions.run(self._key_ranges)
        self.progress.total = ranges.estimated_rows
        if not definition.key:
            self._finish(*sessions.run(self._read_keyless))
            return
        chunks = self._read_chunks(ranges)
        if chunks:
            starts = (chunk.start for chunk in chunks)
            start = reduce(lambda a, b: b if a.covers(b) else a, starts)
            files = tuple(file for chunk in chunks for file in chunk.files)
            self._finish(SnapshotChunk(files, start), sessions.run(self.run.end))

    def _key_ranges(self, conn: Connection) -> KeyRanges:
        rows = rows_a_query(conn.source, CHUNK_ROWS, _LIMITED_QUERY_SECONDS)
        return KeyRanges(conn, self.table.name, self.schema.definition, rows, CHUNK_BYTES)

    def _read_chunks(self, ranges: KeyRanges) -> list[SnapshotChunk] | None:
        """Read the table's chunks. Returns all of them, or None if other parts have yet to."""
        conditions: list[str] = []
        mine: dict[str, Future[SnapshotChunk]] = {}
        reading: InFlight[SnapshotChunk] = InFlight()
        try:
            for number, where in enumerate(self._conditions(ranges)):
                conditions.append(where)
                if not self.remembers or snapshots.is_turn(self.table, number, self.run.part):
                    mine[where] = self.run.readers.submit(self._chunk, where)
                    reading.add(mine[where])
                # Finding a bound warms the server's cache for its chunk, if that follows soon.
                list(reading.take(self.run.connections))
                if time.monotonic() > self.checked + _CHECK_SECONDS and not self._still_wanted():
                    return None
            done = {where: future.result() for where, future in mine.items()}
        finally:
            reading.cancel()
        chunks = [
            done.get(where) or self._recall("chunk", where, SnapshotChunk) for where in conditions
        ]
        return [chunk for chunk in chunks if chunk] if all(chunks) else None

    def _conditions(self, ranges: KeyRanges) -> Iterator[str]:
        low: Bound = ()
        while True:
            after = ranges.where(low, ())
            high = self._recall("bound", after, Bound)
            if high is None:
                high = self.run.sessions.run(partial(ranges.after, low=low))
                if low or high or self.run.part[1] > 1:
                    high = self._remember("bound", after, high, Bound)
            yield ranges.where(low, high)
            if not high:
                return
            low = high

    def _chunk(self, where: str) -> SnapshotChunk:
        if chunk := self._recall("chunk", where, SnapshotChunk):
            if all(map(self._is_whole, chunk.files)):
                self.progress.rows += sum(file.rows for file in chunk.files)
                return chunk
            self.store.remove(self._note("chunk", where))
        chunk = SnapshotChunk(self.run.sessions.run(partial(self._write, where)), self.run.start)
        return self._remember("chunk", where, chunk, SnapshotChunk) if where else chunk

    def _is_whole(self, file: DataFile) -> bool:
        return self.store.exists(file.path) and self.store.size(file.path) == file.size

    def _read_keyless(self, conn: Connection) -> tuple[SnapshotChunk, BinlogPosition]:
        assert self.table.snapshot_request
        retries = self.table.snapshot_request.retries
        lock = self.run.settings.lock_keyless_tables and retries > 0
        if self.schema.definition.engine != "innodb":
            start = self.run.visible_position(conn)
            return SnapshotChunk(self._write("", conn), start), self.run.end(conn)
        # An open transaction holds back purge, so it had better not wait.
        wait_for_calm(conn)
        if self.run.primary:
            start = self.run.visible_position(conn)
            begin_transaction(conn)
            end = self.run.end(conn)
        else:
            start, end = begin_read(conn, self.table.name, min(retries, 5), lock=lock)
        files = self._write("", conn)
        conn.query("COMMIT")
        return SnapshotChunk(files, start), end

    def _write(self, where: str, conn: Connection) -> tuple[DataFile, ...]:
        fields, files = [*ROW_FIELDS, *self.schema.stored_fields], []
        schema = self.schema
        batches = read_rows(conn, self.table.name, schema.definition, where, schema.unstored)
        # Encoded as they arrive, a few row groups take less memory than a whole file's rows.
        pieces = in_runs(map(self._stored, batches), CHUNK_BYTES // 4, CHUNK_ROWS // 4)
        groups = (pa.concat_tables(piece, promote_options="default") for piece in pieces)
        for file_groups in in_runs(groups, 2 * CHUNK_BYTES, 2 * CHUNK_ROWS):
            path = layout.data_file(self.folder, secrets.token_hex(8))
            files.append(
                write_file(
                    self.run.lake,
                    file_groups,
                    fields,
                    schema.version,
                    path,
                    bounded=bounded(schema),
                    keys=schema.key_fields,
                )
            )
            log.info("Reading %s: %s", self.table.name, self.progress)
        self.written += files
        return tuple(files)

    def _stored(self, rows: Rows) -> pa.Table:
        if time.monotonic() > self.checked + _CHECK_SECONDS and not self._still_wanted():
            raise CdcError("It is no longer wanted.")
        self.rows_read += len(rows)
        self.progress.rows += len(rows)
        self.progress.rate = self.rows_read / (time.monotonic() - self.began)
        columns = stored_columns(self.run.lake, self.schema, rows)
        return (
            pa.Table.from_arrays([*columns.values()], [*columns])
            if columns
            else laid_out({}, ROW_FIELDS, len(rows))
        )

    def _finish(self, whole: SnapshotChunk, end: BinlogPosition) -> None:
        manifest = Snapshot(whole.files, documents.raw(whole.start), documents.raw(end))
        lake = self.run.lake
        if not snapshots.finish(lake, self.table, manifest):
            manifest = snapshots.finished(lake, self.table) or manifest
        # What killed or slower readers left would be out of the reach of `erase`.
        kept = {file.path for file in manifest.files}
        for name in self.store.names(self.folder):
            path = f"{self.folder}/{name}"
            if name == "notes" or (name.endswith(".parquet") and path not in kept):
                self.store.remove(path)

    def _still_wanted(self) -> bool:
        self.checked = time.monotonic()
        lake, source_id = self.run.lake, self.table.source
        table = SourceLog(source_id, lake.log(layout.source_log(source_id))).table(self.table.id)
        if table is None or not snapshots.wanted(table):
            return False
        return snapshots.folder(table) == self.folder and not snapshots.finished(lake, table)

    def _note(self, kind: str, condition: str) -> str:
        """Name a note by what it is about, so that those of different attempts never clash."""
        about = hashlib.sha256(f"{self.run.sessions.server} {condition}".encode()).hexdigest()
        return f"{self.folder}/notes/{kind}-{about[:32]}.json"

    def _recall(self, kind: str, condition: str, shape: type[T]) -> T | None:
        with suppress(FileNotFoundError):
            try:
                return documents.load(self.store, self._note(kind, condition), shape)
            except DamagedFile:
                self.store.remove(self._note(kind, condition))
        return None

    def _remember(self, kind: str, condition: str, value: T, shape: type[T]) -> T:
        """Write a note, and return what was noted first, by this process or another."""
        path = self._note(kind, condition)
        if not self.remembers or self.store.put_if_absent(path, documents.encode(value)):
            return value
        return documents.load(self.store, path, shape)
