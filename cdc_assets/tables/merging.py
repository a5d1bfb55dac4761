"""Writing the key ranges that a table's changes touch."""

import logging
from functools import partial

import duckdb
from msgspec.structs import replace

from cdc_assets.engines import DuckDB, Engine, engine_for
from cdc_assets.engines.sql import FromItem, names, same
from cdc_assets.errors import CdcError, DamagedFile, OutOfMemory
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.deletes import write_deletes
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.stream import Stream
from cdc_assets.model.deletes import DELETE_POSITION
from cdc_assets.model.schema import DELETED, MISSING, ROW_FIELDS, SEQ
from cdc_assets.model.stream import DataFile, FileKind, Range, RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables import ranges, select
from cdc_assets.tables.current import CURRENT, has_outdated_deletes
from cdc_assets.tables.replay import Plan, plan, rows_of
from cdc_assets.tables.resets import keeping_deleted

log = logging.getLogger(__name__)
_POSITION = DELETE_POSITION._replace(name="_cdc_position")


def merge_table(stream: Stream, *, hold: bool, deltas: bool) -> RowSet | None:
    """Bring the current rows up to the stream, and return them. None before the first snapshot.

    `hold` keeps replaced files past their grace period, for a catalog that still names them.
    Without `deltas`, every range is whole afterwards.
    """
    try:
        return _merge_in_steps(stream, hold=hold, deltas=deltas)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise CdcError(
            f"Its changes could not be merged: {cause}",
            f"To get past them, run: cdc-assets snapshot --again --table {stream.table.id}",
        ) from error


def _merge_in_steps(stream: Stream, *, hold: bool, deltas: bool) -> RowSet | None:
    lake, table = stream.lake, stream.table
    merge_until = partial(_merge_until, stream, hold=hold, deltas=deltas)
    try:
        return merge_until(table.rows_seq)
    except OutOfMemory:
        found = plan(stream, lake.current(table), table.rows_seq)
        if found is None:
            raise
    # DuckDB holds 2,048 rows at once, however large. A change set has a bounded size.
    log.info("The changes of %s are too large to merge at once.", table.name)
    first = found.reset.seq if found.reset else 0
    ends = [each.seq for segment in found.segments for each in segment.sets if each.seq > first]
    step = max(1, len(ends) // 2)
    while ends:
        try:
            merge_until(ends[:step][-1])
            ends = ends[step:]
        except OutOfMemory:
            if step == 1:
                raise
            step //= 2
    return merge_until(table.rows_seq)


def _merge_until(stream: Stream, until: int, *, hold: bool, deltas: bool) -> RowSet | None:
    table, current_log = stream.table, CURRENT.log(stream.lake, stream.table)
    current = current_log.get(CURRENT.key)
    if current and current.seq >= until:
        if not _must_reform(stream, current, deltas=deltas):
            return current
        until = current.seq
    with current_log.begin(hold=hold) as attempt:
        try:
            merged = _merged(stream, current, until, attempt, deltas=deltas)
        except DamagedFile as error:
            if not current or not any(error.path.endswith(file.path) for file in current.files):
                raise
            log.warning(
                "%s is damaged. Building %s again from its changes.", error.path, table.name
            )
            attempt.forget_staged()
            merged = _merged(stream, None, until, attempt, deltas=deltas)
        if merged is None or merged == current:
            return current
        attempt.delete_after_grace(_replaced(current, merged) if current else ())
        attempt.set(CURRENT.key, merged)
        if current is None or current.keeps_deleted is None:
            place_guard(attempt, layout.data_folder(table))
        attempt.commit()
    return merged


def _replaced(before: RowSet, after: RowSet) -> set[str]:
    """List what is replaced: whole folders, but single files in a folder that stays."""
    kept = {file.path for file in after.files}
    folders = set(map(layout.folder_of, kept))
    gone = {file.path: layout.folder_of(file.path) for file in before.files}
    return {path if at in folders else at for path, at in gone.items() if path not in kept}


def _merged(
    stream: Stream, current: RowSet | None, until: int, attempt: Commit, *, deltas: bool
) -> RowSet | None:
    found = plan(stream, current, until)
    folding = current and _must_reform(stream, current, deltas=deltas)
    if found is None or (current and found.seq == current.seq and not folding):
        return current
    # Each change may cost a range its rewrite, up to the whole table.
    changed = sum(each.rows for segment in found.segments for each in segment.sets)
    sizes = sorted((file.size for file in found.files), reverse=True)
    size = sum(sizes if found.reset or folding else sizes[: changed + 1])
    with engine_for(stream.lake, size) as engine:
        merged = _Rewrite(engine, stream, found, attempt).run(current, deltas=deltas)
    if merged:
        merged[0] = replace(merged[0], low=())
    order = ranges.order_ids(found.schema)
    version = found.schema.version
    return RowSet(found.seq, found.ts, version, order, tuple(merged), _keeps_deleted(stream))


def _keeps_deleted(stream: Stream) -> bool:
    return stream.lake.config.table(stream.table.name).deletes == "keep"


def _must_fold(lake: Lake, old: Range, *, deltas: bool) -> bool:
    return has_outdated_deletes(lake, old) if deltas else old.has_deltas


def _must_reform(stream: Stream, current: RowSet, *, deltas: bool) -> bool:
    """Tell whether files may need writing again, though no row has changed."""
    folding = any(_must_fold(stream.lake, each, deltas=deltas) for each in current.ranges)
    return folding or current.keeps_deleted != _keeps_deleted(stream)


def _deletes_of(file: DataFile, of: Range) -> list[DataFile]:
    return [each for each in of.files if each.deletes_from and each.deletes_from.path == file.path]


class _Rewrite:
    def __init__(self, engine: Engine, stream: Stream, plan: Plan, attempt: Commit) -> None:
        self.engine, self.stream, self.plan, self.schema = engine, stream, plan, plan.schema
        self.keep_deleted = _keeps_deleted(stream)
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
        may_defer = deltas and self.schema.key and not (self.plan.reset or self.keep_deleted)
        misflagged = self._misflagged(current, before)

        def after(index: int) -> list[Range]:
            old, (changed, added) = before[index], counts.get(index, (0, 0))
            as_is = all(self._reads_as_is(file.schema) for file in old.files)
            as_is &= misflagged.isdisjoint(old.files)
            as_is &= not _must_fold(self.stream.lake, old, deltas=deltas)
            if as_is and not changed:
                if self.plan.reset and old.files:
                    return [self._adopted(old, measured=len(before) > 1)]
                return [old] if old.files else []
            latest = f"SELECT * FROM {changes} WHERE _cdc_range = {index}"
            if as_is and may_defer and ranges.worth_a_delta(old, changed, len(before)):
                return [self._with_deltas(old, latest, added)]
            rows = self._rows([old])
            if changed:
                rows = select.apply(rows, latest, self.schema, keep_deleted=self.keep_deleted)
            return self.writer.rewrite(old, self._flagged(rows), old.rows + added)

        return [each for found in self.engine.map(after, range(len(before))) for each in found]

    def _with_deltas(self, old: Range, latest: str, added: int) -> Range:
        """Add a delta file, which takes in the newest earlier ones. The others get delete files."""
        deltas = select.of_kind(old.files, FileKind.DELTA)
        staying = [*select.of_kind(old.files, FileKind.DATA), *ranges.staying_deltas(deltas, added)]
        deletes = filter(None, [self._deletes(file, old, latest) for file in staying])
        folded = [file for file in deltas if file not in staying]
        folded += [each for file in folded for each in _deletes_of(file, old)]
        rows = select.rows(self.engine, self.stream, folded, self.schema)
        new = self.engine.write(select.apply(rows, latest, self.schema), self.writer.output)
        return Range(old.low, (*staying, *deletes, *(replace(f, kind=FileKind.DELTA) for f in new)))

    def _deletes(self, file: DataFile, old: Range, latest: str) -> DataFile | None:
        """Give a data file the delete file that also has its rows of the changed keys."""
        engine, key, output = self.engine, self.schema.key_fields, self.writer.output
        earlier = _deletes_of(file, old)
        written_in = self.stream.schema(file.schema)
        stored = engine.numbered([file], written_in.fields)
        keys = select.project(stored, written_in, self.schema, [_POSITION], self.schema.key)
        wanted = (
            f"SELECT base.{_POSITION.name} FROM ({keys}) AS base "
            f"SEMI JOIN ({latest}) AS later ON {same(key, 'base', 'later')}"
        )
        if earlier:
            listed = engine.scan(earlier, [DELETE_POSITION])
            wanted += f" UNION SELECT {DELETE_POSITION.name} FROM {listed} AS earlier"
        positions = engine.integers(f"SELECT * FROM ({wanted}) AS deleted ORDER BY 1")
        if len(positions) == sum(each.rows for each in earlier):
            return earlier[0] if earlier else None
        path = layout.data_file(output.folder(), output.attempt.unique())
        return write_deletes(self.stream.lake, file, positions, path, output.attempt.stage(path))

    def _ranges_before(self, current: RowSet | None) -> list[Range] | None:
        """Find the ranges that the changes apply to. None if the rows must be sorted anew."""
        if self.plan.reset:
            files = [file for file in self.plan.base if file.rows]
            selects = [self._rows([Range((), (file,))]) for file in files]
            return ranges.as_ranges(self.engine, files, selects, self.schema)
        assert current
        return list(current.ranges) if current.order == ranges.order_ids(self.schema) else None

    def _changes(self, before: list[Range]) -> tuple[FromItem | None, dict[int, tuple[int, int]]]:
        """Materialize the latest changes with `_cdc_range`, and count them by range."""
        [segment] = self.plan.segments
        if not segment.sets:
            return None, {}
        changes = segment.changes(self.engine, self.stream)
        if segment.has_partial_images:
            numbered = ranges.numbered(changes, self.schema, before)
            touched = self.engine.rows(f"SELECT DISTINCT _cdc_range FROM ({numbered}) AS changed")
            rows = self._rows([before[index] for (index,) in touched])
            changes = segment.whole_changes(self.engine, self.stream, rows)
        latest = ranges.numbered(select.latest_per_key(changes, self.schema), self.schema, before)
        kept = self.engine.materialize(latest)
        adding = f"COUNT(CASE WHEN {select.ADDS} THEN 1 END)"
        counts = self.engine.rows(f"SELECT _cdc_range, COUNT(*), {adding} FROM {kept} GROUP BY 1")
        return kept, {index: (changed, added) for index, changed, added in counts}

    def _rows(self, of: list[Range]) -> str:
        files = [file for each in of for file in each.files]
        rows = select.rows(self.engine, self.stream, files, self.schema)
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
        with DuckDB(self.stream.lake, queries=True) as engine:
            found = "SELECT 1 FROM {} WHERE {} LIMIT 1".format
            return {f for f in files if engine.rows(found(engine.scan([f], [DELETED]), wrong))}

    def _adopted(self, snapshot: Range, *, measured: bool) -> Range:
        [file], attempt = snapshot.files, self.writer.output.attempt
        path = layout.data_file(self.writer.output.folder(), attempt.unique())
        self.stream.lake.store.copy(file.path, attempt.stage(path))
        if measured:
            bounds = ranges.measure(self.engine, self._rows([snapshot]), self.writer.output.bounded)
            file = replace(file, bounds=bounds)
        return Range(snapshot.low, (replace(file, path=path),))

    def _reads_as_is(self, version: int) -> bool:
        """Tell whether a file reads right to outsiders, who take a missing column for NULL."""
        old = self.stream.schema(version)
        return all(
            column.id in old.ids or (column.fill is None and column.replaces is None)
            for column in self.schema.columns
        )
