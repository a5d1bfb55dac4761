"""Bringing a table's current rows up to its stream: in memory where that can be, or else by SQL."""

import logging
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.engines import wants_spark
from cdc_assets.errors import DamagedFile
from cdc_assets.lake import layout
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import MISSING, OP, ROW_FIELDS, SEQ
from cdc_assets.model.stream import RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables import select
from cdc_assets.tables.backlog import in_steps
from cdc_assets.tables.current import CURRENT, keeps_deleted, must_reform
from cdc_assets.tables.deltas import (
    DeltaWriter,
    added_bytes,
    replaced,
    spread_recent,
)
from cdc_assets.tables.folding import wait_for_fold
from cdc_assets.tables.latest import can_apply_in_memory, changed_keys, read_changes, row_changes
from cdc_assets.tables.memory import MEDIUM_BYTES, MEMORY_BYTES, memory_for
from cdc_assets.tables.precedence import give_way
from cdc_assets.tables.replay import Plan, ReplaySegment, plan

logger = logging.getLogger(__name__)


class Merged(NamedTuple):
    # None before the first snapshot.
    rows: RowSet | None
    # The bytes of the new files.
    written: int


def merge_table(stream: Stream, *, hold: bool, deltas: bool) -> Merged:
    """Bring the current rows up to the stream.

    `hold` keeps replaced files past their grace period, for a catalog that still names them.
    Without `deltas`, every range is whole afterwards.
    """
    wait_for_fold(stream.table)
    merge = _Merge(stream, hold=hold, deltas=deltas)
    in_steps(stream, merge.current, stream.table.rows_seq, merge.until, deltas=deltas)
    return Merged(merge.current, merge.written)


class _Merge:
    def __init__(self, stream: Stream, *, hold: bool, deltas: bool) -> None:
        self._stream, self._hold, self._deltas = stream, hold, deltas
        self._log = CURRENT.log(stream.lake, stream.table)
        give_way(self._log)
        self.current = self._log.get(CURRENT.key)
        self.written = 0

    def until(self, seq: int) -> None:
        seq = max(seq, self.current.seq) if self.current else seq
        try:
            self._advance(self.current, seq)
        except DamagedFile as error:
            files = self.current.files if self.current else ()
            if not any(error.path.endswith(file.path) for file in files):
                raise
            name = self._stream.table.name
            logger.warning("%s is damaged. Building %s again from its changes.", error.path, name)
            self._advance(None, seq)

    def _advance(self, start: RowSet | None, until: int) -> None:
        stream = self._stream
        reform = start is not None and must_reform(stream, start, deltas=self._deltas)
        if start and start.seq >= until and not reform:
            return
        found = plan(stream, start, until)
        if found is None or (start and found.seq == start.seq and not reform):
            return
        if start and not reform and can_apply_in_memory(stream, start, found):
            # What Arrow fails on is left to SQL, which makes a fault of this table alone.
            with suppress(pa.ArrowException), self._log.begin(hold=self._hold) as attempt:
                if merged := self._in_memory(start, found, attempt):
                    self._commit(merged, attempt)
                    return
        if start and start.recent and not found.reset:
            self.written += spread_recent(CURRENT, stream, self._log, hold=self._hold)
            start = self.current = self._log.get(CURRENT.key)
            found = plan(stream, start, until) or found
        # Most merges need no DuckDB, which takes longer to load than they do to run.
        from cdc_assets.tables.rewriting import rewritten

        with self._log.begin(hold=self._hold) as attempt:
            self._commit(rewritten(stream, start, found, attempt, deltas=self._deltas), attempt)

    def _in_memory(self, start: RowSet, found: Plan, attempt: Commit) -> RowSet | None:
        writer, [segment] = (
            DeltaWriter(CURRENT, self._stream, found.schema, attempt),
            found.segments,
        )
        # The key columns of a few files are read at once.
        keys_memory = min(sum(file.memory for file in found.base), MEDIUM_BYTES)
        with memory_for(max(found.changes_memory, keys_memory)):
            if segment.has_partial_images:
                images = _whole_images(writer, start, segment)
            else:
                images = read_changes(writer.files, segment)
            if images is None:
                return None
            changes = row_changes(writer.files, images, keep_deleted=keeps_deleted(self._stream))
            # The rows have been copied.
            del images
            merged = writer.apply(start, changes, deltas=self._deltas)
        return merged and replace(merged, seq=found.seq, ts=found.ts, schema=found.schema.version)

    def _commit(self, merged: RowSet, attempt: Commit) -> None:
        current = self.current
        if merged == current:
            return
        attempt.delete_after_grace(replaced(current, merged) if current else ())
        attempt.set(CURRENT.key, merged)
        if current is None or current.keeps_deleted is None:
            place_guard(attempt, layout.data_folder(self._stream.table))
        attempt.commit()
        self.written += added_bytes(current, merged)
        self.current = merged


def _whole_images(writer: DeltaWriter, rows: RowSet, segment: ReplaySegment) -> pa.Table | None:
    """Fill in each key's last change, from only the changed rows. None if that takes too much."""
    from cdc_assets.engines import DuckDB

    files, schema = writer.files, segment.schema
    sizes = (file.size for each in segment.sets for file in each.files)
    if wants_spark(files.lake, sum(sizes)):
        return None
    if (earlier := writer.rows_with(rows, changed_keys(files, segment))) is None:
        return None
    with DuckDB(files.lake) as engine:
        prior = select.project(engine.load(earlier, files.fields), schema, schema, ROW_FIELDS)
        latest = select.latest_per_key(segment.whole_changes(engine, files.stream, prior), schema)
        return engine.table(latest, [OP, SEQ, MISSING, *schema.fields], MEMORY_BYTES)
