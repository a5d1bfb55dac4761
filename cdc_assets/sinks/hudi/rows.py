"""Putting the lake's rows into a Hudi table: all of them, or those that changed."""

import itertools
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import literal, quote, type_name, union
from cdc_assets.lake.stream import Stream
from cdc_assets.machine import cores
from cdc_assets.model.schema import ROW_FIELDS, SEQ, TableSchema
from cdc_assets.sinks.hudi import files, keys
from cdc_assets.sinks.hudi.schema import RECORD_KEY, HudiSchema
from cdc_assets.sinks.hudi.table import Counts, FileGroup, Write
from cdc_assets.storage.futures import bounded_map, side_by_side
from cdc_assets.tables.replay import ReplaySegment, replay

# Each holds a file group in memory.
_THREADS = min(cores(), 4)


def bulk_insert(engine: DuckDB, write: Write, rows: str, schema: TableSchema, each: int) -> int:
    """Write a SELECT of rows as new file groups of `each` rows. Returns how many there were."""
    parts = (
        part
        for table in engine.tables(_keyed(rows, schema, write.shape))
        for part in keys.by_partition(table, write.shape)
    )

    groups = (
        (partition, group)
        for partition, tables in itertools.groupby(parts, lambda part: part[0])
        for group in _in_groups((table for _, table in tables), each)
    )

    def put(placed: tuple[str, pa.Table]) -> int:
        partition, group = placed
        _put_ordered(write, partition, files.stamped(group, write), Counts(len(group)))
        # What this has freed would count against the process beside DuckDB's sort.
        pa.default_memory_pool().release_unused()
        return len(group)

    with ThreadPoolExecutor(_THREADS) as pool:
        # This thread gathers one more group meanwhile.
        return sum(bounded_map(pool, put, groups, _THREADS - 1))


class Upsert:
    """Applies one segment of changes to the file groups that hold, or are to hold, their keys."""

    def __init__(
        self, engine: DuckDB, write: Write, stream: Stream, segment: ReplaySegment, each: int
    ) -> None:
        self._engine = engine
        self._write = write
        self._stream = stream
        self._segment = segment
        self._each = each
        self._shape = write.shape
        self._groups = sorted(write.table.groups(), key=lambda group: group.low)
        identity = keys.identity_sql(segment.schema, self._shape)
        partition = keys.partition_sql(segment.schema, self._shape)
        touched = pa.concat_tables(
            engine.tables(
                f"SELECT DISTINCT {partition} AS {keys.PARTITION}, {identity} AS {RECORD_KEY.name} "
                f"FROM ({segment.changes(engine, stream)}) {keys.ORDER}"
            )
        )
        # By partition, the keys that some image places there.
        self._named = {
            partition: rows[RECORD_KEY.name]
            for partition, rows in keys.by_partition(touched, self._shape)
        }
        ordered = keys.in_order(touched) if len(self._named) > 1 else touched
        self._touched = ordered[RECORD_KEY.name].combine_chunks()

    def run(self) -> None:
        select = replay(self._engine, self._stream, self._earlier_rows(), [self._segment])
        tables = self._engine.tables(_keyed(select, self._segment.schema, self._shape))
        by_partition = defaultdict(list)
        for group in self._groups:
            by_partition[group.partition].append(group)
        arrivals: dict[FileGroup, pa.Table] = {}
        for partition, rows in keys.by_partition(pa.concat_tables(tables), self._shape):
            rows = files.stamped(rows, self._write)
            if partition in by_partition:
                arrivals |= self._routed(rows, by_partition[partition])
            else:
                for group_rows in _in_groups([rows], self._each):
                    _put_ordered(self._write, partition, group_rows, Counts(len(group_rows)))
        self._visit(lambda group: self._rewrite(group, arrivals.get(group)), arrivals)

    def _visit(
        self, action: Callable[[FileGroup], pa.ChunkedArray], also: Iterable[FileGroup] = ()
    ) -> None:
        """Act on each group that may hold a changed row. The action gives the keys it found."""
        likely = set(also) | {
            group
            for group in self._groups
            if group.partition in self._named
            and len(keys.between(self._named[group.partition], group.low, group.high))
        }
        visited = side_by_side(action, list(likely), _THREADS)
        found = [chunk for each in visited for chunk in each.chunks]
        if not self._shape.key or set(self._shape.partition_by) <= set(self._shape.key):
            return
        # An image need not tell which partition its row was in.
        seen = pc.is_in(self._touched, pa.chunked_array(found, pa.string()))
        lost = self._touched.filter(pc.invert(seen))

        def probe(group: FileGroup) -> None:
            wanted = keys.between(lost, group.low, group.high)
            if len(wanted):
                held = pc.is_in(files.read_keys(self._write.table, group), wanted)
                if pc.any(held).as_py():
                    action(group)

        side_by_side(probe, [group for group in self._groups if group not in likely], _THREADS)

    def _read(self, group: FileGroup) -> tuple[pa.Table, pa.ChunkedArray, pa.ChunkedArray]:
        """Read the group's rows, which of them are changed, and the keys of those."""
        rows = files.read(self._write.table, group, self._shape)
        held = keys.identities(rows[RECORD_KEY.name], self._shape)
        changed = pc.is_in(held, keys.between(self._touched, group.low, group.high))
        return rows, changed, held.filter(changed)

    def _earlier_rows(self) -> str:
        """Select the changed rows as they were, if the outcome depends on that."""
        schema = self._segment.schema
        fields = [*ROW_FIELDS, *schema.fields]
        if schema.key and not self._segment.has_partial_images:
            return union([], fields)
        shown = {field.id: field.name for field in self._shape.fields}
        tables: list[pa.Table] = []

        def collect(group: FileGroup) -> pa.ChunkedArray:
            rows, changed, found = self._read(group)
            tables.append(rows.select(list(shown.values())).filter(changed))
            return found

        self._visit(collect)
        items = [
            f"CAST({quote(shown[field.id])} AS {type_name(field.type)}) AS {quote(field.name)}"
            if field.id in shown
            else f"{literal(None, field.type)} AS {quote(field.name)}"
            for field in fields
        ]
        return f"SELECT {', '.join(items)} FROM {self._engine.load(tables, self._shape.fields)}"

    def _routed(self, rows: pa.Table, groups: list[FileGroup]) -> dict[FileGroup, pa.Table]:
        """Give each group the rows up to where the next begins, so that no two overlap."""
        ordered = keys.identities(rows[RECORD_KEY.name], self._shape)
        starts = [bisect_left(ordered, group.low, key=keys.place) for group in groups[1:]]
        spans = zip(groups, itertools.pairwise([0, *starts, len(rows)]), strict=True)
        return {group: rows[start:end] for group, (start, end) in spans if end > start}

    def _rewrite(self, group: FileGroup, came: pa.Table | None) -> pa.ChunkedArray:
        rows, changed, went = self._read(group)
        if came is None and not len(went):
            return went
        parts, bounds = [rows.filter(pc.invert(changed))], (group.low, group.high)
        counts = Counts(deletes=len(went))
        if came is not None:
            new = keys.identities(came[RECORD_KEY.name], self._shape)
            updates = min(len(went), len(new.filter(pc.is_in(new, went))))
            counts = Counts(len(new) - updates, updates, len(went) - updates)
            bounds = min(group.low, keys.place(new[0])), max(group.high, keys.place(new[-1]))
            parts.append(came)
        rows = pa.concat_tables(parts)
        size = max(len(rows) / self._each, rows.nbytes / files.GROUP_BYTES)
        if size <= 1.5:
            files.put(self._write, group.partition, rows, bounds, counts, group)
            return went
        first, *others = files.pieces(keys.in_order(rows), math.ceil(size))
        _put_ordered(self._write, group.partition, first, counts, group)
        for piece in others:
            _put_ordered(self._write, group.partition, piece, Counts())
        return went


def _keyed(rows: str, schema: TableSchema, shape: HudiSchema) -> str:
    """Select rows under Hudi's names, in order, with their record keys and partitions."""
    stored = {field.id: field.name for field in schema.fields}
    items = [
        f"{keys.partition_sql(schema, shape)} AS {keys.PARTITION}",
        f"{keys.record_key_sql(schema, shape)} AS {RECORD_KEY.name}",
        # A snapshot's rows have none, and Hudi wants a value to order by.
        f"COALESCE(source.{SEQ.name}, 0) AS {SEQ.name}",
        *(f"source.{quote(stored[field.id])} AS {quote(field.name)}" for field in shape.fields[1:]),
    ]
    return f"SELECT * FROM (SELECT {', '.join(items)} FROM ({rows}) AS source) {keys.ORDER}"


def _in_groups(tables: Iterable[pa.Table], each: int) -> Iterator[pa.Table]:
    group: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        while len(table):
            group.append(table.slice(0, each - rows))
            table = table.slice(len(group[-1]))
            rows, size = rows + len(group[-1]), size + group[-1].nbytes
            if rows == each or size >= files.GROUP_BYTES:
                yield pa.concat_tables(group)
                group, rows, size = [], 0, 0
    if group:
        yield pa.concat_tables(group)


def _put_ordered(
    write: Write, partition: str, rows: pa.Table, counts: Counts, earlier: FileGroup | None = None
) -> None:
    first, last = (
        keys.place(keys.identities(rows[RECORD_KEY.name].slice(at, 1), write.shape)[0])
        for at in (0, len(rows) - 1)
    )
    files.put(write, partition, rows, (first, last), counts, earlier)
