"""The streams as batches of rows, in each source's commit order across its tables."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import SEQ, TableSchema
from cdc_assets.model.stream import ChangeSet, Entry, NewSchema, Reset, Table
from cdc_assets.sinks.base import Feed, Position

_BATCH_ROWS, _BATCH_BYTES = 100_000, 32 << 20


@dataclass
class Part:
    table: Table
    schema: TableSchema
    # CHANGE_FIELDS and the schema's fields, by stored name.
    rows: pa.Table
    # The rows are the table's first snapshot, as inserts.
    snapshot: bool = False

    @property
    def seqs(self) -> npt.NDArray[np.int64]:
        return np.asarray(self.rows[SEQ.name].to_numpy())


@dataclass
class Definition:
    """A table's schema from here on."""

    table: Table
    schema: TableSchema
    # None if the table begins here, and the sink gets all its rows.
    previous: TableSchema | None
    seq: int
    ts: int


@dataclass
class SinkBatch:
    # These come before the parts.
    definitions: list[Definition] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    # By table id, where the sink is once it has delivered this batch.
    positions: dict[str, Position] = field(default_factory=dict)
    # The next batch may take minutes to work out, so nothing should be left open for it.
    slow_next: bool = False

    def order(self) -> npt.NDArray[np.intp]:
        """Give the indices that put the rows of all the parts, joined, in commit order."""
        return np.argsort(np.concatenate([part.seqs for part in self.parts]), kind="stable")

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for part in self.parts:
            counts[part.table.id] += len(part.rows)
        return counts


def batches(
    feed: Feed, positions: Mapping[str, Position], *, snapshot: bool
) -> Iterator[SinkBatch]:
    """Yield all that is pending for a sink."""
    tables = feed.pending()
    start = {table.id: positions.get(table.id) or feed.start(table) for table in tables}
    return stream_batches((Stream(feed.lake, table) for table in tables), start, snapshot=snapshot)


def stream_batches(
    streams: Iterable[Stream],
    start: Mapping[str, Position],
    *,
    snapshot: bool,
    as_stored: bool = False,
) -> Iterator[SinkBatch]:
    """Yield what follows a position in each stream. No batch splits an update.

    A table's first snapshot is sent only with `snapshot`. Later resets come as differences:
    worked out anew, or `as_stored` in the change rows that restate them, each with its own seq.
    """
    by_source: dict[str, dict[str, Stream]] = {}
    for stream in streams:
        by_source.setdefault(stream.table.source, {})[stream.table.id] = stream
    for of_source in by_source.values():
        yield from _StreamMerge(of_source, dict(start), snapshot, as_stored).batches()


class _StreamMerge:
    """One source's streams, merged by `_cdc_seq`."""

    def __init__(
        self, streams: dict[str, Stream], at: dict[str, Position], snapshot: bool, as_stored: bool
    ) -> None:
        self._streams = streams
        self._at = at
        self._snapshot, self._as_stored = snapshot, as_stored
        # Rows that are read and not yet sent, and how many came since the last cut.
        self._held: list[Part] = []
        self._new_rows = self._new_bytes = 0
        self._next = SinkBatch()
        self._queue: list[tuple[int, int, str, Entry | Iterator[Part]]] = []
        self._serial = itertools.count()

    def batches(self) -> Iterator[SinkBatch]:
        for table_id, stream in self._streams.items():
            if (position := self._at[table_id]).seq and not position.loaded:
                yield from self._join(stream, position.seq)
            for entry in stream.entries(position.seq):
                first = entry.first_seq if isinstance(entry, ChangeSet) else entry.seq
                self._push(max(first, position.seq + 1), table_id, entry)
        while self._queue:
            seq, _, table_id, item = heapq.heappop(self._queue)
            if self._new_rows >= _BATCH_ROWS or self._new_bytes >= _BATCH_BYTES:
                yield from self._cut(seq)
            yield from self._take(self._streams[table_id], item)
        yield from self._cut(2**63 - 1, last=True)

    def _push(self, seq: int, table_id: str, item: Entry | Iterator[Part]) -> None:
        heapq.heappush(self._queue, (seq, next(self._serial), table_id, item))

    def _take(self, stream: Stream, item: Entry | Iterator[Part]) -> Iterator[SinkBatch]:
        table, position = stream.table, self._at[stream.table.id]
        # Until its first snapshot a table sends nothing, if the sink is to have that.
        waiting = self._snapshot and not (position.loaded or table.changes_only)
        # A sink gets what a reset does from the reset, and so not from the rows that restate it.
        if isinstance(item, ChangeSet) and not waiting and (self._as_stored or not item.restates):
            schema = stream.schema(item.files[0].schema)
            item = (Part(table, schema, rows) for rows in stream.batches(item, position.seq))
        if isinstance(item, Iterator):
            if part := next(item, None):
                self._held.append(part)
                self._new_rows += len(part.rows)
                self._new_bytes += part.rows.nbytes
                self._push(int(part.seqs[-1]) + 1, table.id, item)
            return
        if self._held:
            yield from self._cut(item.first_seq if isinstance(item, ChangeSet) else item.seq)
        if isinstance(item, NewSchema) and item.version == 1:
            # The table may have been forgotten, and have come back.
            position = Position(position.seq)
        sending = position.loaded or table.changes_only
        if isinstance(item, NewSchema) and sending and item.version > 1:
            previous, schema = stream.schema(item.version - 1), stream.schema(item.version)
            self._next.definitions.append(Definition(table, schema, previous, item.seq, item.ts))
        sent = isinstance(item, Reset) and (position.loaded or self._snapshot or not item.snapshot)
        if sent and not self._as_stored:
            yield from self._reset(stream, item.seq)
        else:
            self._move(table.id, Position(item.seq, position.loaded or isinstance(item, Reset)))

    def _join(self, stream: Stream, seq: int) -> Iterator[SinkBatch]:
        """Begin in the middle of a stream."""
        if not any(isinstance(entry, Reset) and entry.seq <= seq for entry in stream.entries()):
            return
        if self._snapshot:
            yield from self._reset(stream, seq)
        else:
            self._move(stream.table.id, Position(seq, loaded=True))

    def _reset(self, stream: Stream, seq: int) -> Iterator[SinkBatch]:
        from cdc_assets.sinks.resets import reset_rows

        table, position = stream.table, self._at[stream.table.id]
        schema, ts, size, pieces = reset_rows(
            stream, seq, whole=not position.loaded, skip=position.rows
        )
        if size > _BATCH_BYTES:
            self._next.slow_next = True
            yield self._finish()
        if not position.loaded and not position.rows:
            self._next.definitions.append(Definition(table, schema, None, seq, ts))
        # A position counts rows only while more follow, so each piece waits for the next.
        for rows in pieces:
            if self._next.parts:
                yield self._finish()
            position = Position(position.seq, position.loaded, position.rows + len(rows))
            self._next.parts.append(Part(table, schema, rows, snapshot=not position.loaded))
            self._move(table.id, position)
        self._move(table.id, Position(seq, loaded=True))
        if self._next.parts:
            yield self._finish()

    def _cut(self, before: int, *, last: bool = False) -> Iterator[SinkBatch]:
        """Send the held rows that are earlier than a seq."""
        held, self._held = self._held, []
        for part in held:
            seqs = part.seqs
            if count := int(np.searchsorted(seqs, before)):
                self._next.parts.append(Part(part.table, part.schema, part.rows.slice(0, count)))
                self._move(
                    part.table.id, Position(int(seqs[count - 1]), self._at[part.table.id].loaded)
                )
            if count < len(seqs):
                self._held.append(Part(part.table, part.schema, part.rows.slice(count)))
        self._new_rows = self._new_bytes = 0
        if last:
            for table_id, stream in self._streams.items():
                at = self._at[table_id]
                self._move(table_id, Position(max(at.seq, stream.table.seq), at.loaded))
        if self._next.parts or last:
            yield self._finish()

    def _move(self, table_id: str, position: Position) -> None:
        self._at[table_id] = self._next.positions[table_id] = position

    def _finish(self) -> SinkBatch:
        batch, self._next = self._next, SinkBatch()
        return batch
