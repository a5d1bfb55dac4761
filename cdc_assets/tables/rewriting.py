"""Merging by SQL, for all that `deltas` cannot do in memory: resets, DDL, and large backlogs."""

import duckdb
from msgspec.structs import replace

from cdc_assets.engines import DuckDB, Engine, engine_for
from cdc_assets.engines.sql import FromItem, names
from cdc_assets.errors import CdcError
from cdc_assets.lake import layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import DELETED, MISSING, OP, ROW_FIELDS, SEQ
from cdc_assets.model.stream import DataFile, FileKind, Range, RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables import ranges, select
from cdc_assets.tables.current import CURRENT, has_hive_views, keeps_deleted, must_fold, must_reform
from cdc_assets.tables.deltas import DeltaWriter
from cdc_assets.tables.keys import is_comparable
from cdc_assets.tables.latest import row_changes
from cdc_assets.tables.long_columns import long_columns
from cdc_assets.tables.memory import MEDIUM_BYTES, MEMORY_BYTES, memory_for
from cdc_assets.tables.replay import Plan, rows_of
from cdc_assets.tables.resets import keeping_deleted
from cdc_assets.tables.row_files import reads_as_is


def rewritten(
    stream: Stream, current: RowSet | None, plan: Plan, attempt: Commit, *, deltas: bool
) -> RowSet:
    """Carry a plan out. Unless it has a reset, the current rows have no recent files."""
    # Each change may cost a range its rewrite, up to the whole table.
    changed = sum(each.rows for segment in plan.segments for each in segment.sets)
    sizes = sorted((file.size for file in plan.files), reverse=True)
    if current and not plan.reset and not must_reform(stream, current, deltas=deltas):
        sizes = sizes[: changed + 1]
        alike = plan.schema.version == current.schema and is_comparable(plan.schema)
        if deltas and alike and ranges.suits_deltas(current, changed):
            sizes = [file.size for file in plan.files[len(plan.base) :]]
    try:
        with (
            # DuckDB itself is not small.
            memory_for(max(sum(file.memory for file in plan.files), MEDIUM_BYTES)),
            engine_for(stream.lake, sum(sizes), long_columns(stream, plan.files)) as engine,
            DuckDB(stream.lake, queries=True) as in_place,
        ):
            merged = _Rewrite(engine, in_place, stream, plan, attempt).run(current, deltas=deltas)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise CdcError(
            f"Its changes could not be merged: {cause}",
            f"To get past them, run: cdc-assets snapshot --again --table {stream.table.id}",
        ) from error
    merged[:1] = [replace(first, low=()) for first in merged[:1]]
    order, version = ranges.order_ids(plan.schema), plan.schema.version
    return RowSet(plan.seq, plan.ts, version, order, tuple(merged), keeps_deleted(stream))


class _Rewrite:
    def __init__(
        self, engine: Engine, in_place: DuckDB, stream: Stream, plan: Plan, attempt: Commit
    ) -> None:
        # What reads a few columns of many files, which need no copy on this machine.
        copies = isinstance(engine, DuckDB) and engine.copies_files
        self.in_place, self.scanner = in_place, in_place if copies else engine
        self.engine, self.stream, self.plan, self.schema = engine, stream, plan, plan.schema
        self.keep_deleted = keeps_deleted(stream)
        self.writer = ranges.RangeWriter(
            engine,
            attempt,
            self.schema,
            ROW_FIELDS,
            lambda: CURRENT.folder(stream.table, attempt.unique()),
            ranges.rows_each(plan.files),
        )

    def run(self, current: RowSet | None, *, deltas: bool) -> list[Range]:
        through_resets = self.keep_deleted and self.plan.reset
        if through_resets and (
            kept := keeping_deleted(self.engine, self.stream, current, self.plan.seq)
        ):
            return self.writer.split(self._flagged(kept))
        before = self._ranges_before(current) if len(self.plan.segments) == 1 else None
        if before is None:
            rows = rows_of(self.engine, self.stream, self.plan, keep_deleted=self.keep_deleted)
            return self.writer.split(self._flagged(rows))
        before = before or [Range((), ())]
        changes, counts = self._changes(before)
        may_defer = deltas and is_comparable(self.schema) and not self.plan.reset
        misflagged, for_hive = self._misflagged(current, before), has_hive_views(self.stream.lake)
        more = sum(map(sum, counts.values()))
        allowance = ranges.delta_allowance(before, more, for_hive=for_hive)

        def after(index: int) -> list[Range]:
            old, (changed, added) = before[index], counts.get(index, (0, 0))
            as_is = all(reads_as_is(self.stream.schema(f.schema), self.schema) for f in old.files)
            as_is &= misflagged.isdisjoint(old.files)
            as_is &= not must_fold(self.stream.lake, old.files, deltas=deltas)
            if as_is and not changed:
                if self.plan.reset and old.files:
                    return [self._adopted(old, measured=len(before) > 1)]
                return [old] if old.files else []
            latest = f"SELECT * FROM {changes} WHERE _cdc_range = {index}"
            worth = ranges.worth_a_delta(old, changed + added, allowance)
            if as_is and may_defer and worth and (extended := self._with_deltas(old, latest)):
                return [extended]
            rows = self._rows([old])
            if changed:
                rows = select.apply(rows, latest, self.schema, keep_deleted=self.keep_deleted)
            return self.writer.rewrite(old, self._flagged(rows), old.rows + added)

        def releasing(index: int) -> list[Range]:
            found = after(index)
            # A row that a partial image has moved takes its values from another range.
            if not self.plan.segments[0].has_partial_images:
                self.engine.release(before[index].files)
            return found

        return [each for found in self.engine.map(releasing, range(len(before))) for each in found]

    def _with_deltas(self, old: Range, latest: str) -> Range | None:
        """Put the latest changes beside a range. None if they are not here or fill the memory."""
        if not isinstance(self.engine, DuckDB):
            return None
        fields = [OP, SEQ, MISSING, *self.schema.fields]
        rows = self.engine.table(latest, fields, MEMORY_BYTES // self.engine.threads)
        if rows is None:
            return None
        writer = DeltaWriter(CURRENT, self.stream, self.schema, self.writer.output.attempt)
        changes = row_changes(writer.files, rows, keep_deleted=self.keep_deleted)
        return writer.append(old, changes)

    def _ranges_before(self, current: RowSet | None) -> list[Range] | None:
        """Find the ranges that the changes apply to. None if the rows must be sorted anew."""
        if self.plan.reset:
            files = [file for file in self.plan.base if file.rows]
            selects = [self._rows([Range((), (file,))], self.scanner) for file in files]
            return ranges.as_ranges(self.scanner, files, selects, self.schema)
        assert current
        return list(current.ranges) if current.order == ranges.order_ids(self.schema) else None

    def _changes(self, before: list[Range]) -> tuple[FromItem | None, dict[int, tuple[int, int]]]:
        """Materialize the latest changes with `_cdc_range`, and count them by range."""
        [segment] = self.plan.segments
        if not segment.sets:
            return None, {}
        touched: list[Range] = []
        if segment.has_partial_images:
            changes = segment.changes(self.engine, self.stream)
            numbered = ranges.numbered(changes, self.schema, before)
            found = self.engine.rows(f"SELECT DISTINCT _cdc_range FROM ({numbered}) AS changed")
            touched = [before[index] for (index,) in found]
        latest = segment.latest(self.engine, self.stream, self._rows(touched))
        kept = self.engine.materialize(ranges.numbered(latest, self.schema, before))
        adding = f"COUNT(CASE WHEN {select.ADDS} THEN 1 END)"
        counts = self.engine.rows(f"SELECT _cdc_range, COUNT(*), {adding} FROM {kept} GROUP BY 1")
        return kept, {index: (changed, added) for index, changed, added in counts}

    def _rows(self, of: list[Range], engine: Engine | None = None) -> str:
        files = [file for each in of for file in each.files]
        rows = select.rows(engine or self.engine, self.stream, files, self.schema)
        return rows if self.keep_deleted else select.live(rows)

    def _flagged(self, rows: str) -> str:
        """Give the live rows of a table that keeps deleted ones FALSE, where they have NULL."""
        if not self.keep_deleted:
            return rows
        others = names([SEQ, MISSING, *self.schema.fields])
        flag = f"COALESCE({DELETED.name}, FALSE) AS {DELETED.name}"
        return f"SELECT {others}, {flag} FROM ({rows}) AS unflagged"

    def _misflagged(self, current: RowSet | None, before: list[Range]) -> set[DataFile]:
        """Find the files whose `_cdc_deleted` would mislead a reader that takes it as it is."""
        files = select.of_kind((file for each in before for file in each.files), FileKind.DATA)
        if self.plan.reset:
            return set(files) if self.keep_deleted else set()
        if current is None or current.keeps_deleted == self.keep_deleted:
            return set()
        files += select.of_kind(current.files, FileKind.DELTA)
        wrong = f"{DELETED.name} IS NULL" if self.keep_deleted else DELETED.name
        # It reads only that column of a large table, wherever the table lies.
        engine, found = self.in_place, "SELECT 1 FROM {} WHERE {} LIMIT 1".format
        return {f for f in files if engine.rows(found(engine.scan([f], [DELETED]), wrong))}

    def _adopted(self, snapshot: Range, *, measured: bool) -> Range:
        [file], attempt = snapshot.files, self.writer.output.attempt
        path = layout.data_file(self.writer.output.folder(), attempt.unique())
        self.stream.lake.store.copy(file.path, attempt.stage(path))
        if measured and not file.bounds:
            rows, bounded = self._rows([snapshot], self.scanner), self.writer.output.bounded
            file = replace(file, bounds=ranges.measure(self.scanner, rows, bounded))
        return Range(snapshot.low, (replace(file, path=path),))
