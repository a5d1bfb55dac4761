"""Full reads of the tables that wait for one, while writes and capture go on."""

import hashlib
import logging
import secrets
import time
import zlib
from collections import deque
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
from cdc_assets.model.days import now
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import Outcome
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import DataFile, Progress, Snapshot, Table
from cdc_assets.mysql.connection import Connection, ServerError
from cdc_assets.mysql.consistent import begin_read
from cdc_assets.mysql.decode import Mismatch
from cdc_assets.mysql.ranges import Bound, KeyRanges
from cdc_assets.mysql.server import check_position, connect_at, log_end, wait_until_visible
from cdc_assets.mysql.sessions import Sessions
from cdc_assets.mysql.tables import read_rows
from cdc_assets.storage import documents

log = logging.getLogger(__name__)
T = TypeVar("T")
CONNECTIONS = 4
# A chunk is one query and, unless the server's statistics mislead, one file.
CHUNK_ROWS, CHUNK_BYTES = 250_000, 32 << 20
# How often a long read looks whether it is still wanted.
_CHECK_SECONDS = 10
# No such database, column or table, and a table that changed under a transaction.
_ALTERED = frozenset({1049, 1054, 1146, 1412})


def snapshot(lake: Lake, tables: list[Table], part: tuple[int, int] = (0, 1)) -> list[Outcome]:
    """Read those of the tables that wait for a snapshot. The next capture publishes them.

    With `part=(i, n)`, n calls share the work, and the last to be done with a table finishes it.
    """
    waiting = [
        table for table in tables if snapshots.wanted(table) and not snapshots.finished(lake, table)
    ]
    renamed = [
        table for table in waiting if table.snapshot_request and table.snapshot_request.copy_of
    ]
    outcomes = [_copy(lake, table) for table in renamed if _turn(table, 0, part)]
    waiting = [table for table in waiting if table not in renamed]
    for name, source_id in lake.source_ids().items():
        if own := [table for table in waiting if table.source == source_id]:
            outcomes += _read_source(lake, name, own, part)
    noted = lake.progress("snapshot")
    faults = {
        each.table.id: Progress(at=now(), fault=each.fault) if each.fault else None
        for each in outcomes
        if each.fault or each.table.id in noted
    }
    lake.note_progress("snapshot", faults)
    return outcomes


def _turn(table: Table, chunk: int, part: tuple[int, int]) -> bool:
    """Whether this part reads that chunk. Tables of one chunk are spread over the parts too."""
    return (zlib.crc32(table.id.encode()) + chunk) % part[1] == part[0]


def _copy(lake: Lake, table: Table) -> Outcome:
    from cdc_assets.sources.copy import copy_renamed

    try:
        return copy_renamed(lake, table)
    except CdcError as error:
        return Outcome(table, fault=f"{table.name} could not be copied from its old name: {error}")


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
    sessions: Sessions
    readers: Executor
    start: BinlogPosition
    part: tuple[int, int]


def _read_source(
    lake: Lake, name: str, tables: list[Table], part: tuple[int, int]
) -> list[Outcome]:
    source, settings = lake.source_by_id(tables[0].source), lake.config.sources[name]
    checkpoint = None
    if isinstance(settings, MySQLSource):
        checkpoint = source.position(BinlogPosition)
    elif settings.snapshot_from:
        settings = settings.snapshot_from
    else:
        fault = f"The source {name} has no snapshot_from to read it from. Add one in cdc.yaml."
        return [Outcome(table, fault=fault) for table in tables]
    connections = max(1, CONNECTIONS // part[1])
    with ExitStack() as stack:
        # Left in the opposite order, so that an interrupt ends the reads before it waits for them.
        readers, drivers = (stack.enter_context(ThreadPoolExecutor(connections)) for _ in range(2))
        try:
            sessions = stack.enter_context(Sessions(connect_at(settings, checkpoint), connections))
            start = sessions.run(partial(_visible_position, checkpoint))
        except CdcError as error:
            return [Outcome(table, fault=str(error)) for table in tables]
        run = _SnapshotRun(lake, source, settings, sessions, readers, start, part)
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
        self.checked = time.monotonic()

    def outcome(self) -> Outcome:
        fault = None
        try:
            self._read()
        except (CdcError, FileNotFoundError, MemoryError, pa.ArrowException) as error:
            if self._still_wanted():
                fault = self._explain(error)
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
        if not (definition.key and self.remembers) and not _turn(self.table, 0, self.run.part):
            return
        if not definition.key:
            self._finish(*sessions.run(self._read_keyless))
            return
        ranges = sessions.run(
            lambda conn: KeyRanges(conn, self.table.name, definition, CHUNK_ROWS, CHUNK_BYTES)
        )
        chunks = self._read_chunks(ranges)
        if chunks:
            starts = (chunk.start for chunk in chunks)
            start = reduce(lambda a, b: b if a.covers(b) else a, starts)
            files = tuple(file for chunk in chunks for file in chunk.files)
            self._finish(SnapshotChunk(files, start), sessions.run(log_end))

    def _read_chunks(self, ranges: KeyRanges) -> list[SnapshotChunk] | None:
        """All of the table's chunks, or None if other parts still have some to read."""
        conditions: list[str] = []
        mine: dict[str, Future[SnapshotChunk]] = {}
        reading: deque[Future[SnapshotChunk]] = deque()
        try:
            for number, where in enumerate(self._conditions(ranges)):
                conditions.append(where)
                if not self.remembers or _turn(self.table, number, self.run.part):
                    mine[where] = self.run.readers.submit(self._chunk, where)
                    reading.append(mine[where])
                # Finding a bound warms the server's cache for its chunk, if that follows soon.
                if len(reading) > CONNECTIONS:
                    reading.popleft().result()
                if time.monotonic() > self.checked + _CHECK_SECONDS and not self._still_wanted():
                    return None
            done = {where: future.result() for where, future in mine.items()}
        finally:
            for future in reading:
                if not future.cancel():
                    future.exception()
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
        if self.schema.definition.engine == "innodb":
            start, end = begin_read(conn, self.table.name, min(retries, 5), lock=lock)
            files = self._write("", conn)
            conn.query("COMMIT")
            return SnapshotChunk(files, start), end
        start = _visible_position(None, conn)
        return SnapshotChunk(self._write("", conn), start), log_end(conn)

    def _write(self, where: str, conn: Connection) -> tuple[DataFile, ...]:
        fields, files = [*ROW_FIELDS, *self.schema.stored_fields], []
        batches = read_rows(conn, self.table.name, self.schema.definition, where)
        # Encoded as they arrive, a few row groups take less memory than a whole file's rows.
        pieces = _runs(map(self._stored, batches), CHUNK_ROWS // 4, CHUNK_BYTES // 4)
        groups = (pa.concat_tables(piece, promote_options="default") for piece in pieces)
        for file_groups in _runs(groups, 2 * CHUNK_ROWS, 2 * CHUNK_BYTES):
            path = layout.data_file(self.folder, secrets.token_hex(8))
            files.append(write_file(self.run.lake, file_groups, fields, self.schema.version, path))
            rows = sum(file.rows for file in (*self.written, *files))
            log.info("Reading %s: %s rows so far", self.table.name, f"{rows:,}")
        self.written += files
        return tuple(files)

    def _stored(self, rows: Rows) -> pa.Table:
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
        """Notes go by what they are about, so those of different attempts never contradict."""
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
        """Returns what was noted first, by this process or another."""
        path = self._note(kind, condition)
        if not self.remembers or self.store.put_if_absent(path, documents.encode(value)):
            return value
        return documents.load(self.store, path, shape)


def _runs(tables: Iterator[pa.Table], rows: int, size: int) -> Iterator[Iterator[pa.Table]]:
    """Runs of tables that each end on reaching so many rows or bytes. Use them up in turn."""

    def run(rows: int, size: int, table: pa.Table | None) -> Iterator[pa.Table]:
        while table is not None:
            rows, size = rows - len(table), size - table.get_total_buffer_size()
            yield table
            table = next(tables, None) if rows > 0 and size > 0 else None

    return map(partial(run, rows, size), tables)
