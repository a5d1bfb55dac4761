"""The change rows after a position, for a program that keeps its own place."""

import time
from collections.abc import Collection, Iterator
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.errors import CdcError, ConfigError, DamagedFile
from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import SeenDamage
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_type, from_numpy, from_strings
from cdc_assets.model.schema import CHANGE_FIELDS, SEQ
from cdc_assets.model.stream import Reset, Table
from cdc_assets.sinks.base import Position
from cdc_assets.sinks.batches import Part, SinkBatch, stream_batches
from cdc_assets.tables import select
from cdc_assets.tables.relations import change_labels, changed_columns

_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 0.1, 2.0
_ANEW = "Or begin again with the existing rows: existing=True, or --existing."


class Changed(NamedTuple):
    """Change rows of some tables, under the names that their changes have in SQL."""

    parts: list[pa.Table]
    # Puts the rows of all the parts, joined, in commit order.
    order: npt.NDArray[np.intp]

    def in_order(self, joined: Any) -> Any:
        """Sort a table or an array that has a row for each row of the parts."""
        return joined.take(from_numpy(self.order)) if (np.diff(self.order) < 0).any() else joined

    def runs(self) -> Iterator[pa.Table]:
        """Yield the rows in commit order, cut wherever their columns may change."""
        if all(part.schema == self.parts[0].schema for part in self.parts):
            yield self.in_order(pa.concat_tables(self.parts))
            return
        starts = np.cumsum([0, *map(len, self.parts)])
        owners = np.searchsorted(starts, self.order, "right") - 1
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1), len(owners)]
        for first, end in pairwise(cuts):
            owner = owners[first]
            yield self.parts[owner].slice(self.order[first] - starts[owner], end - first)


def feed(
    lake: Lake, only: Collection[str], since: int | None, *, existing: bool, wait: bool
) -> Iterator[Changed]:
    """Yield each change after `since` once, in commit order. None stands for now.

    With `existing` and no position, the tables' rows come first, as inserts.
    """
    tables = _chosen(lake, only)
    end = lake.source_by_id(tables[0].source).checkpoint.seq
    if since is not None and not 0 <= since <= end:
        raise ConfigError(f"{since} is no position in this lake, whose last is {end}.", _ANEW)
    loading = existing and not since
    at = end if loading or since is None else since
    seen = SeenDamage(lake)
    while True:
        try:
            if loading:
                yield from _existing(lake, tables, at)
                loading = False
            for changed, reached in _after(lake, tables, at):
                yield changed
                at = reached
            at = max(at, *(table.seq for table in tables))
            if not wait:
                return
            time.sleep(_LOCAL_POLL_SECONDS if lake.store.folder else _REMOTE_POLL_SECONDS)
            lake.refresh()
        except DamagedFile as error:
            # Another command may have replaced the file. Rows without a position cannot go on.
            if loading or not seen.is_new([error.path]):
                raise
        tables = _chosen(lake, only)


def _chosen(lake: Lake, only: Collection[str]) -> list[Table]:
    tables = [table for table in lake.tables(only=only, retired=True) if table.schema]
    sources = sorted({lake.source_name(table.source) for table in tables})
    if not sources:
        raise CdcError("The lake has no such changes yet.", "Run: cdc-assets sync")
    if len(sources) > 1:
        raise ConfigError(
            f"These tables are of {' and '.join(sources)}, and each source has its own order.",
            "Name the tables of one source.",
        )
    return tables


def _existing(lake: Lake, tables: list[Table], at: int) -> Iterator[Changed]:
    """Yield the rows at `at`. Only the last has that seq, so that none is resumed from halfway."""
    from cdc_assets.sinks.resets import reset_rows

    for table in tables:
        if table.changes_only:
            raise CdcError(table.why_no_rows)
        if table.stale or table.snapshot_request:
            raise CdcError(f"{table.name} has yet to be read in full.", "Run: cdc-assets sync")

    def numbered(changed: Changed, last: int) -> Changed:
        [rows] = changed.parts
        seqs = np.zeros(len(rows), np.int64)
        seqs[-1] = last
        rows = rows.set_column(rows.column_names.index(SEQ.name), SEQ.name, from_numpy(seqs))
        return Changed([rows], changed.order)

    held = None
    for stream in (Stream(lake, table) for table in tables if not table.retired):
        found = reset_rows(stream, stream.table.seq, whole=True, skip=None)
        for rows in filter(len, found.pieces):
            if held:
                yield numbered(held, 0)
            batch = SinkBatch(parts=[Part(stream.table, found.schema, rows)])
            held = _shown(lake, {stream.table.id: stream}, batch)
    if held:
        yield numbered(held, at)


def _after(lake: Lake, tables: list[Table], at: int) -> Iterator[tuple[Changed, int]]:
    streams = {table.id: Stream(lake, table) for table in tables if table.seq > at}
    for stream in streams.values():
        _require_complete(stream, at)
    start = dict.fromkeys(streams, Position(at, loaded=True))
    for batch in stream_batches(streams.values(), start, snapshot=False, as_stored=True):
        if batch.parts:
            yield _shown(lake, streams, batch), max(int(part.seqs[-1]) for part in batch.parts)


def _require_complete(stream: Stream, at: int) -> None:
    name, horizon = stream.table.name, stream.archive.horizon
    if horizon and at < horizon.reset.seq:
        raise CdcError(
            f"Retention has removed the changes of {name} up to {horizon.dt}.",
            f"The earliest position that works is {horizon.reset.seq}. {_ANEW}",
        )
    resets = [each for each in stream.entries(at) if isinstance(each, Reset) and not each.restated]
    if resets and resets[-1] != next(each for each in stream.entries() if isinstance(each, Reset)):
        raise CdcError(
            f"{name} was emptied or read again by release 0.1.0, which wrote no changes for that.",
            f"The earliest position that works is {resets[-1].seq}. {_ANEW}",
        )


def _shown(lake: Lake, streams: dict[str, Stream], batch: SinkBatch) -> Changed:
    parts = [(part, streams[part.table.id]) for part in batch.parts]
    if all(part.schema.version == stream.schema().version for part, stream in parts):
        return Changed([_labelled(stream, part.rows) for part, stream in parts], batch.order())
    from cdc_assets.engines import DuckDB

    with DuckDB(lake) as engine:

        def converted(part: Part, stream: Stream) -> pa.Table:
            schema = stream.schema()
            given = engine.load([part.rows], [*CHANGE_FIELDS, *part.schema.fields])
            rows = select.project(
                given, part.schema, schema, CHANGE_FIELDS, changed_columns(schema)
            )
            return _labelled(stream, pa.concat_tables(engine.tables(rows)))

        return Changed(list(starmap(converted, parts)), batch.order())


def _labelled(stream: Stream, rows: pa.Table) -> pa.Table:
    """Name rows that are in today's schema. A column that has been dropped may be absent."""
    stored = set(rows.column_names)
    columns = {
        name: rows[field.name]
        if field.name in stored
        else pa.nulls(len(rows), arrow_type(field.type))
        for name, field in change_labels(stream)
    }
    columns["_cdc_table"] = pa.repeat(from_strings([str(stream.table.name)])[0], len(rows))
    return pa.Table.from_arrays(list(columns.values()), list(columns))
