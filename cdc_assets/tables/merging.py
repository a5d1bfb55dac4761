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
from cdc_assets.tables.deltas import DeltaWriter, added_bytes, replaced
from cdc_assets.tables.folding import wait_for_fold
from cdc_assets.tables.latest import can_apply_in_memory, changed_keys, read_changes, row_changes
from cdc_assets.tables.memory import MEDIUM_BYTES, MEMORY_BYTES, memory_for
from cdc_assets.tables.precedence import give_way
from cdc_assets.tables.replay import Plan, ReplaySegment, plan
from cdc_assets.tables.staging import StagedRows

logger = logging.getLogger(__name__)


class Merged(NamedTuple):
    # None before the first snapshot.
    rows: RowSet | None
    # The bytes of the new files.
    written: int


def merge_table(stream: Stream, *, hold: bool, deltas: bool) -> Merged:
    """Bring the current rows up to the stream, in one commit.

    `hold` keeps replaced files past their grace period, for a catalog that still names them.
    Without `deltas`, every range is whole afterwards.
    """
    wait_for_fold(stream.table)
    log = CURRENT.log(stream.lake, stream.table)
    give_way(log)
    current = log.get(CURRENT.key)
    until = max(stream.table.rows_seq, current.seq if current else 0)
    if _plan(stream, current, until, deltas=deltas) is None:
        return Merged(current, 0)
    with log.begin(hold=hold) as commit:
        try:
            merged = _staged(stream, current, until, commit, deltas=deltas)
        except DamagedFile as error:
            if not (current and any(error.path.endswith(file.path) for file in current.files)):
                raise
            name = stream.table.name
            logger.warning("%s is damaged. Building %s again from its changes.", error.path, name)
            merged = _staged(stream, None, until, commit, deltas=deltas)
        if merged is None or merged == current:
            return Merged(current, 0)
        commit.delete_after_grace(replaced(current, merged) if current else ())
        commit.set(CURRENT.key, merged)
        if current is None or current.keeps_deleted is None:
            place_guard(commit, layout.data_folder(stream.table))
        commit.commit()
    return Merged(merged, added_bytes(current, merged))


def _plan(stream: Stream, start: RowSet | None, until: int, *, deltas: bool) -> Plan | None:
    """Plan a merge. None if there is nothing to do."""
    if start and must_reform(stream, start, deltas=deltas):
        return plan(stream, start, max(until, start.seq))
    if start and start.seq >= until:
        return None
    found = plan(stream, start, until)
    return None if found and start and found.seq == start.seq else found


def _staged(
    stream: Stream, start: RowSet | None, until: int, commit: Commit, *, deltas: bool
) -> RowSet | None:
    with StagedRows(stream.lake, commit) as staged:
        merge = _Merge(stream, start, staged)
        in_steps(stream, start, until, merge.advance, deltas=deltas)
    return merge.rows


class _Merge:
    def __init__(self, stream: Stream, start: RowSet | None, staged: StagedRows) -> None:
        self._stream, self._staged, self.rows = stream, staged, start

    def advance(self, until: int, /, *, deltas: bool) -> None:
        stream, start, commit = self._stream, self.rows, self._staged.commit
        if (found := _plan(stream, start, until, deltas=deltas)) is None:
            return
        # Arrow can fold ranges, and SQL does every other change of their form.
        as_formed = start and not must_reform(stream, start, deltas=True)
        if start and as_formed and can_apply_in_memory(stream, start, found):
            # What Arrow fails on is left to SQL, which makes a fault of this table alone.
            with suppress(pa.ArrowException):
                if merged := self._in_memory(start, found, deltas=deltas):
                    self._keep(merged)
                    return
        if start and start.recent and not found.reset:
            start = DeltaWriter(CURRENT, stream, stream.schema(start.schema), commit).spread(start)
            self._keep(start)
            found = plan(stream, start, max(until, start.seq)) or found
        # Most merges need no DuckDB, which takes longer to load than they do to run.
        from cdc_assets.tables.rewriting import rewritten

        self._keep(rewritten(stream, start, found, commit, deltas=deltas))

    def _keep(self, rows: RowSet) -> None:
        self._staged.keep([rows])
        self.rows = rows

    def _in_memory(self, start: RowSet, found: Plan, *, deltas: bool) -> RowSet | None:
        writer = DeltaWriter(CURRENT, self._stream, found.schema, self._staged.commit)
        [segment] = found.segments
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
            merged = writer.apply(start, changes, deltas=deltas)
        return merged and replace(merged, seq=found.seq, ts=found.ts, schema=found.schema.version)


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
        latest = segment.latest(engine, files.stream, prior)
        return engine.table(latest, [OP, SEQ, MISSING, *schema.fields], MEMORY_BYTES)
