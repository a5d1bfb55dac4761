"""Bringing one Hudi table up to the end of its stream."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cdc_assets.config.hudi import HudiSink
from cdc_assets.engines import DuckDB
from cdc_assets.errors import DamagedFile
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import ChangeSet, RowSet
from cdc_assets.sinks.base import check_settings_fence
from cdc_assets.sinks.hudi.rows import Upsert, bulk_insert
from cdc_assets.sinks.hudi.schema import HudiSchema, shape_of
from cdc_assets.sinks.hudi.table import HudiTable, Version, Write
from cdc_assets.tables.replay import Plan, plan, rows_of

logger = logging.getLogger(__name__)
# One upsert holds its changes in memory.
UPSERT_ROWS = 1_000_000
_UPSERT_BYTES = 128 << 20
# Changes that cannot be divided may be this many times as large. Past that, we load instead.
_OVERSIZE = 4


class Follower:
    def __init__(self, stream: Stream, table: HudiTable, settings: HudiSink) -> None:
        self._stream = stream
        self._table = table
        self._settings = settings
        self._end = stream.table.rows_seq

    def step(self, start: Callable[[], int]) -> int | None:
        """Make one commit, and return its number of rows. None if there is nothing to commit.

        A new table has none of the rows from before the seq that `start` gives.
        """
        version = self._table.version
        if version is None:
            return self.load(start())
        if version.seq > self._stream.table.seq and _follows(version, self._latest()):
            # A racing run has seen more of the stream.
            return None
        if not _follows(version, self._stream):
            logger.warning("%s does not follow this lake's changes: loading it", self._table.url)
            return self.load()
        until, size = self._batch(version.seq)
        written = RowSet(version.seq, version.ts, version.schema, (), ())
        found = plan(self._stream, written, until)
        assert found
        if found.seq == version.seq and until < self._end:
            # The batch ends within a gap, which a later reset may close.
            found = plan(self._stream, written, self._end)
            assert found
        if found.seq == version.seq:
            return None
        shape = self._shape(found).after(version.shape)
        if shape is None or size > _OVERSIZE or _outdates(found, version, shape):
            return self.load()
        try:
            return self._upsert(found, shape)
        except DamagedFile as error:
            logger.warning("%s is damaged: loading %s", error.path, self._table.url)
            return self.load()

    def load(self, start: int = 0) -> int | None:
        """Replace all the rows with the lake's."""
        stream = self._stream
        current = stream.lake.current(stream.table)
        skipped = plan(stream, current, min(start, self._end)) if start else None
        found = skipped or plan(stream, current, self._end)
        if found is None:
            return None
        with (
            DuckDB(stream.lake) as engine,
            self._write(found, self._shape(found), overwrite=True) as write,
        ):
            if skipped:
                return 0
            rows = rows_of(engine, stream, found)
            return bulk_insert(engine, write, rows, found.schema, self._settings.file_rows)

    def _upsert(self, found: Plan, shape: HudiSchema) -> int:
        [segment] = found.segments
        with self._write(found, shape, overwrite=False) as write:
            if segment.sets:
                with DuckDB(self._stream.lake) as engine:
                    Upsert(engine, write, self._stream, segment, self._settings.file_rows).run()
        return sum(changes.rows for changes in segment.sets)

    @contextmanager
    def _write(self, found: Plan, shape: HudiSchema, *, overwrite: bool) -> Iterator[Write]:
        version = Version(found.seq, found.ts, found.schema.version, shape)
        keep = self._settings.keep_commits
        with self._table.write(version, overwrite=overwrite, keep=keep) as write:
            yield write
            check_settings_fence(self._stream.lake)

    def _shape(self, found: Plan) -> HudiSchema:
        lake, table = self._stream.lake, self._stream.table
        partition_by, raw = lake.config.table(table.name).partition_by, table.raw
        return shape_of(found.schema, partition_by, lake.timestamps, raw or found.schema.fills_raw)

    def _latest(self) -> Stream:
        lake, table = Lake(self._stream.lake.config, self._stream.lake.store), self._stream.table
        return Stream(lake, lake.source_by_id(table.source).table(table.id) or table)

    def _batch(self, after: int) -> tuple[int, float]:
        """Find the seq at which the next upsert ends, and its size as a share of the limit."""
        until, size = after, 0.0
        for entry in self._stream.entries(after):
            if isinstance(entry, ChangeSet):
                stored = sum(file.memory for file in entry.files)
                more = max(entry.rows / UPSERT_ROWS, stored / _UPSERT_BYTES)
                # Compaction may have joined these with changes that are already applied.
                more *= min(1, (entry.seq - after) / (entry.seq - entry.first_seq + 1))
                if size and size + more > 1:
                    break
                size += more
            until = entry.seq
        return max(after, min(until, self._end)), size


def _follows(version: Version, stream: Stream) -> bool:
    """Tell whether a version is of this stream, and not of a lake since remade or restored."""
    entry = next(iter(stream.entries(version.seq - 1)), None)
    if isinstance(entry, ChangeSet):
        return entry.first_seq <= version.seq and entry.first_ts <= version.ts <= entry.ts
    return entry is not None and (entry.seq, entry.ts) == (version.seq, version.ts)


def _outdates(found: Plan, version: Version, shape: HudiSchema) -> bool:
    """Tell whether untouched rows would be wrong. Hudi reads an absent column as NULL."""
    known = {field.id for field in version.shape.fields}
    added = [column for column in found.schema.columns if column.value and column.id not in known]
    # A column that replaces another has its values, which may be a default that Hudi never saw.
    filled = any(each.fill is not None or each.replaces for each in added)
    # The originals of zero dates may have been left out until now.
    raws = {column.raw.id for column in found.schema.columns if column.raw and column.id in known}
    shows_raw = any(field.id in raws - known for field in shape.fields)
    return bool(found.reset or found.segments[1:]) or filled or shows_raw
