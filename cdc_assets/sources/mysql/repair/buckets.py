"""Finding the parts of a table that differ from the source, by sums of row checksums."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cdc_assets.engines import DuckDB
from cdc_assets.engines.sql import names, quote
from cdc_assets.jit import Int64s
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import from_numpy
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import INTEGER_BITS
from cdc_assets.mysql import connection
from cdc_assets.mysql.connection import Connection, NoMoreConnections, quote_table
from cdc_assets.mysql.ranges import key_ranges
from cdc_assets.mysql.slots import take_read_slot
from cdc_assets.mysql.tables import read_rows
from cdc_assets.mysql.throttle import bulk_read, rows_a_query
from cdc_assets.sources.mysql.repair.checksums import Checksum
from cdc_assets.sources.mysql.repair.reading import SourceRead, identity
from cdc_assets.tables.replay import rows_at

BUCKET_ROWS = 1024
SHARE_ROWS = 1_000_000
# Ranges are first compared this many at a time.
_SPAN = 64
_HASHED_BUCKETS = 4096
_ROWS_A_QUERY = 250_000
# Under a rate, a query has the rows of about this long.
_LIMITED_QUERY_SECONDS = 1
# Runs queries on the source, and gives each one's rows. These end in a COUNT(*), and the server
# has scanned so many rows for each that it counted.
Ask = Callable[[Sequence[str], float], list[list[tuple[Any, ...]]]]


class Suspects(NamedTuple):
    # How many of the lake's rows were checked, and how many buckets of them differ.
    checked: int
    buckets: int
    read: Callable[[], SourceRead]


def find_suspects(
    engine: DuckDB, stream: Stream, conn: Connection, turn: int | None = None
) -> Suspects:
    """Find the buckets that differ. Each `turn` checks another share of a large table."""
    rows, schema = rows_at(engine, stream)
    by_number = schema.key and schema.key[0].type.name in INTEGER_BITS and not schema.key[0].mask
    total = 0 if by_number and turn is None else engine.rows(f"SELECT COUNT(*) FROM ({rows})")[0][0]
    buckets = _Ranges(engine, stream, rows, conn) if by_number else _Hashes(stream, conn, total)
    turns = 1 if turn is None else max(1, math.ceil(total / SHARE_ROWS))
    first = (turn or 0) % turns * buckets.count / turns
    share = range(math.floor(first), min(buckets.count, math.ceil(first + buckets.count / turns)))
    rows, at = f"SELECT * FROM ({rows}) WHERE {buckets.within(share)}", len(buckets.items)
    checksum = Checksum(schema, [column for column in schema.columns if not column.mask])
    counts, sums = np.zeros((2, buckets.count), np.int64)

    def add_up() -> Int64s:
        select = f"SELECT {', '.join([*buckets.items, *checksum.items])} FROM ({rows})"
        for piece in filter(len, engine.tables(select)):
            bucket = buckets.of(piece.columns[:at])
            np.add.at(counts, bucket, 1)
            np.add.at(sums, bucket, checksum.of(piece.columns[at:]))
        return sums

    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(add_up).result
        if any(column.mask and column.fields for column in schema.columns):
            # MySQL cannot work out a keyed hash without being given the key.
            suspects = list(share)
        else:
            suspects = buckets.differing(partial(_ask, conn), checksum.server, share, ours)
        ours()

    def found() -> Iterator[Rows]:
        for condition in buckets.conditions(suspects) if suspects else ():
            yield from read_rows(
                conn, stream.table.name, schema.definition, condition, schema.unstored
            )

    def keys() -> Iterator[pa.Table]:
        select = f"SELECT {', '.join(buckets.items)}, {names(identity(schema))} FROM ({rows})"
        for piece in filter(len, engine.tables(select)) if suspects else ():
            chosen = np.isin(buckets.of(piece.columns[:at]), suspects)
            yield piece.select(range(at, piece.num_columns)).filter(from_numpy(chosen))

    def read() -> SourceRead:
        wanted = f"FROM {engine.load(keys(), identity(schema))}"
        return SourceRead(engine, stream, conn, found(), wanted)

    return Suspects(int(counts[share].sum()), len(suspects), read)


def _ask(conn: Connection, queries: Sequence[str], scanned: float) -> list[list[tuple[Any, ...]]]:
    answers: list[list[tuple[Any, ...]]] = [[] for _ in queries]
    waiting, helpers = iter(range(len(queries))), list[Connection]()

    def work(own: Connection) -> None:
        for index in waiting:
            with bulk_read(own) as pace:
                answers[index] = own.query(queries[index])
                pace.owe(scanned * sum(row[-1] for row in answers[index]))

    def help_out() -> None:
        with suppress(NoMoreConnections), Connection(conn.source, conn.address) as own:
            helpers.append(own)
            if take_read_slot(own):
                work(own)

    others = min(conn.source.read_connections, len(queries)) - 1
    with ThreadPoolExecutor(max(1, others)) as pool:
        helping = [pool.submit(help_out) for _ in range(others)]
        try:
            work(conn)
            for each in helping:
                each.result()
        finally:
            # After an interrupt or a fault, the helpers give up their queries and begin no more.
            list(waiting)
            for own in helpers:
                own.interrupt()
    return answers


class _Ranges:
    """Buckets by an integer that the key begins with, which both sides sort alike."""

    def __init__(self, engine: DuckDB, stream: Stream, rows: str, conn: Connection) -> None:
        column = stream.schema().key[0]
        self._table = quote_table(stream.table.name)
        self._theirs, self._ours = connection.quote(column.name), quote(column.stored)
        unsigned = column.type.lake.name == "decimal"
        # SELECT items of the lake, from whose values `of` tells each row's bucket.
        self.items = [f"CAST({self._ours} AS {'UBIGINT' if unsigned else 'BIGINT'})"]
        # A sample gives bounds that are even enough, and needs no sort.
        sampled = f"HASH({names(stream.schema().key_fields)}) % {BUCKET_ROWS} = 0"
        bounds = engine.rows(f"SELECT DISTINCT {self.items[0]} FROM ({rows}) WHERE {sampled}")
        self._bounds = np.array(
            sorted(key for (key,) in bounds), np.uint64 if unsigned else np.int64
        )
        self.count = len(self._bounds) + 1
        rows_each = rows_a_query(conn.source, _SPAN * BUCKET_ROWS, _LIMITED_QUERY_SECONDS)
        self._span = max(1, rows_each // BUCKET_ROWS)

    def of(self, items: Sequence[pa.ChunkedArray]) -> Int64s:
        return np.searchsorted(self._bounds, np.from_dlpack(items[0].combine_chunks()), "right")

    def within(self, buckets: range) -> str:
        return self._between(self._ours, buckets)

    def differing(
        self, ask: Ask, checksum: str, share: range, ours: Callable[[], Int64s]
    ) -> list[int]:
        spans = [share]
        for size in dict.fromkeys((self._span, 1)):
            spans = [span[at : at + size] for span in spans for at in range(0, len(span), size)]
            wheres = (self._between(self._theirs, span) for span in spans)
            select = f"SELECT SUM({checksum}), COUNT(*) FROM {self._table}"
            sums = ask([f"{select} WHERE {each}" for each in wheres], 1)
            spans = [
                span
                for span, [(theirs, _)] in zip(spans, sums, strict=True)
                if int(theirs or 0) != ours()[span].sum()
            ]
        return [span.start for span in spans]

    def conditions(self, buckets: Sequence[int]) -> list[str]:
        return [self._between(self._theirs, range(bucket, bucket + 1)) for bucket in buckets]

    def _between(self, name: str, span: range) -> str:
        low = int(self._bounds[span.start - 1]) if span.start else None
        if span.stop >= self.count:
            return "TRUE" if low is None else f"{name} >= {low}"
        high = int(self._bounds[span.stop - 1])
        # MySQL tests each row against the condition, and BETWEEN costs it least.
        return f"{name} < {high}" if low is None else f"{name} BETWEEN {low} AND {high - 1}"


class _Hashes:
    """Buckets by a hash of the key, or of a keyless row. The lake cannot sort by a collation."""

    def __init__(self, stream: Stream, conn: Connection, rows: int) -> None:
        schema, name = stream.schema(), stream.table.name
        columns = [column for column in schema.key or schema.columns if not column.mask]
        self.count = min(_HASHED_BUCKETS, rows // BUCKET_ROWS + 1) if columns else 1
        self._hash = Checksum(schema, columns)
        self.items = self._hash.items
        self._bucket = f"COALESCE({self._hash.server}, 0) % {self.count}"
        self._table = quote_table(name)
        # Short statements, so that none holds up the purge of old row versions.
        rows_each = rows_a_query(conn.source, _ROWS_A_QUERY, _LIMITED_QUERY_SECONDS)
        parts = key_ranges(conn, name, schema.definition, rows_each) if schema.key else [""]
        self._parts = [f"({part or 'TRUE'})" for part in parts]

    def of(self, items: Sequence[pa.ChunkedArray]) -> Int64s:
        return self._hash.of(items) % self.count

    def within(self, buckets: range) -> str:
        return "TRUE"

    def differing(
        self, ask: Ask, checksum: str, share: range, ours: Callable[[], Int64s]
    ) -> list[int]:
        within = f"{self._bucket} BETWEEN {share.start} AND {share.stop - 1}"
        theirs = np.zeros(self.count, np.int64)
        queries = [
            f"SELECT {self._bucket}, SUM({checksum}), COUNT(*) FROM {self._table} "
            f"WHERE {part} AND {within if len(share) < self.count else 'TRUE'} GROUP BY 1"
            for part in self._parts
        ]
        for at in range(0, len(queries), _SPAN):
            answers = ask(queries[at : at + _SPAN], self.count / len(share))
            for bucket, total, _ in itertools.chain.from_iterable(answers):
                theirs[int(bucket)] += int(total or 0)
        return [bucket for bucket in share if theirs[bucket] != ours()[bucket]]

    def conditions(self, buckets: Sequence[int]) -> list[str]:
        chosen = f"{self._bucket} IN ({', '.join(map(str, buckets))})"
        return [f"{part} AND {chosen}" for part in self._parts]
