"""Writing a table's history: the key ranges of valid versions that changed, and the past ones."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from cdc_assets.engines import DuckDB, Engine, engine_for, wants_spark
from cdc_assets.engines.sql import names, subquery, union
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import DataFile, Range, RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables import ranges, select
from cdc_assets.tables.as_of import write_folder
from cdc_assets.tables.current import must_fold
from cdc_assets.tables.deltas import DeltaWriter, RowChanges
from cdc_assets.tables.history import HISTORY, HISTORY_FIELDS
from cdc_assets.tables.latest import can_apply_in_memory, changed_keys
from cdc_assets.tables.long_columns import long_columns
from cdc_assets.tables.memory import MEMORY_BYTES
from cdc_assets.tables.replay import Plan, ReplaySegment, plan
from cdc_assets.tables.resets import split_at_resets
from cdc_assets.tables.versions import Versions

# Folders of past versions are joined while they are smaller than this.
_SMALL_BYTES = 8 << 20


def advanced(
    stream: Stream,
    valid: RowSet | None,
    past: RowSet | None,
    until: int,
    commit: Commit,
    *,
    deltas: bool,
) -> tuple[RowSet, RowSet] | None:
    """Write the valid and the past versions up to a seq. None if nothing changes.

    Without `deltas`, every range is whole afterwards.
    """
    steps = split_at_resets(stream, valid, max(until, valid.seq if valid else 0))
    folding = valid is not None and must_fold(stream.lake, valid.files, deltas=deltas)
    if not steps and valid and folding and (same := plan(stream, valid, valid.seq)):
        steps = [same]
    if not steps:
        return _only_past(stream, valid, past, commit) if valid and past else None
    last, schema = steps[-1], steps[-1].schema
    ended, outdated = _split_outdated(stream, past.ranges if past else (), schema)
    inputs = [*(valid.files if valid else ()), *(file for step in steps for file in step.files)]
    inputs += [file for each in outdated for file in each.files]
    after, long = None, long_columns(stream, inputs)
    # Arrow can fold ranges, but not those whose deletes are out of date.
    by_sql = outdated or (valid and must_fold(stream.lake, valid.files, deltas=True))
    if valid and not by_sql and _fits_memory(stream, valid, steps):
        staying, delta_writer = list(ended), DeltaWriter(HISTORY, stream, schema, commit)
        # DuckDB gives its memory back before the ranges take theirs.
        with DuckDB(stream.lake, out_of_line=long) as engine:
            writer = _Writer(engine, stream, commit, inputs, deltas=deltas)
            changes = writer.changes(engine, delta_writer, valid, last.segments[0], ended)
        after = delta_writer.apply(valid, changes, deltas=deltas) if changes else None
        if after is None:
            ended = staying
    if after is None:
        with engine_for(stream.lake, sum(file.size for file in inputs), long) as engine:
            writer = _Writer(engine, stream, commit, inputs, deltas=deltas)
            after = writer.by_sql(valid, steps, ended)
            ended += writer.converted(outdated, schema)
    now = replace(after, seq=last.seq, ts=last.ts)
    return now, replace(now, order=(), ranges=tuple(ended), recent=())


def _fits_memory(stream: Stream, valid: RowSet, steps: Sequence[Plan]) -> bool:
    step, *more = steps
    return (
        not more
        and step.schema.version == valid.schema
        and step.changes_memory <= MEMORY_BYTES
        and can_apply_in_memory(stream, valid, step)
        and not wants_spark(stream.lake, step.changes_size)
    )


def _only_past(
    stream: Stream, valid: RowSet, past: RowSet, commit: Commit
) -> tuple[RowSet, RowSet] | None:
    """Convert the outdated past versions of a table that has no new changes."""
    schema = stream.schema(valid.schema)
    ended, outdated = _split_outdated(stream, past.ranges, schema)
    if not outdated:
        return None
    inputs = [file for each in outdated for file in each.files]
    with engine_for(stream.lake, sum(file.size for file in inputs)) as engine:
        ended += _Writer(engine, stream, commit, inputs, deltas=False).converted(outdated, schema)
    return valid, replace(past, ranges=tuple(ended))


def _outdated(old: TableSchema, new: TableSchema) -> bool:
    """Tell whether a reader that knows no casts or defaults would miss values in an old file."""
    added = [column for column in new.columns if column.fields and column.id not in old.ids]
    return any(column.replaces or column.fill is not None for column in added)


def _split_outdated(
    stream: Stream, past: Iterable[Range], schema: TableSchema
) -> tuple[list[Range], list[Range]]:
    """Divide the folders of past versions into those that can stay, and the outdated ones."""
    staying: list[Range] = []
    outdated: list[Range] = []
    for each in past:
        if any(_outdated(stream.schema(file.schema), schema) for file in each.files):
            outdated.append(each)
        else:
            staying.append(each)
    return staying, outdated


def _by_target_version(
    stream: Stream, ended: Mapping[int, list[str]], schema: TableSchema
) -> dict[int, list[str]]:
    """Move the SELECTs of outdated schema versions to `schema`'s."""
    by_version: dict[int, list[str]] = {}
    for version, selects in ended.items():
        old = stream.schema(version)
        if _outdated(old, schema):
            rows = subquery(union(selects, [*HISTORY_FIELDS, *old.fields]))
            projected = select.project(rows, old, schema, HISTORY_FIELDS)
            by_version.setdefault(schema.version, []).append(projected)
        else:
            by_version.setdefault(version, []).extend(selects)
    return by_version


def _is_joinable(version: int, past: Range) -> bool:
    small = len(past.files) == 1 and past.files[0].size < _SMALL_BYTES
    return small and past.files[0].schema == version


class _Writer:
    def __init__(
        self,
        engine: Engine,
        stream: Stream,
        commit: Commit,
        inputs: Sequence[DataFile],
        *,
        deltas: bool,
    ) -> None:
        self.engine, self.stream, self.commit, self.inputs = engine, stream, commit, inputs
        self.deltas, self.rows_each = deltas, ranges.rows_each(inputs)

    def changes(
        self,
        engine: DuckDB,
        writer: DeltaWriter,
        valid: RowSet,
        segment: ReplaySegment,
        past: list[Range],
    ) -> RowChanges | None:
        """Add to the past versions, and give the changed keys' valid ones. None if too large."""
        schema = segment.schema
        files, keys = writer.files, changed_keys(writer.files, segment)
        if (earlier := writer.rows_with(valid, keys)) is None:
            return None
        loaded = engine.load(earlier, files.fields, in_memory=True)
        rows = select.project(loaded, schema, schema, HISTORY_FIELDS)
        versions = Versions(engine, self.stream, rows, schema)
        versions.apply(segment)
        later = engine.table(versions.valid, files.fields, MEMORY_BYTES)
        if later is None:
            return None
        self._add_past(past, versions)
        return RowChanges(keys, files.sorted([later], np.arange(len(later))).table())

    def by_sql(self, valid: RowSet | None, steps: list[Plan], past: list[Range]) -> RowSet:
        """Rewrite the ranges that have changes, or all of them."""
        before, recent = (valid.ranges, valid.recent) if valid else ((), ())
        schema = self.stream.schema(valid.schema) if valid else steps[0].schema
        touched = self._touched(before, recent, steps, schema)
        read = before if touched is None else [before[index] for index in touched]
        rows = self.read([*read, Range((), recent)], schema)
        versions = Versions(self.engine, self.stream, rows, schema)
        versions.is_empty = not (before or recent)
        for step in steps:
            if step.reset:
                versions.reset(step)
            for segment in [] if step.reset else step.segments:
                versions.apply(segment)
        schema = versions.schema
        if touched is None:
            after = self._writer(schema).split(versions.valid)
        else:
            after = self._rewritten(before, touched, versions.valid, schema)
        after[:1] = [replace(first, low=()) for first in after[:1]]
        self._add_past(past, versions)
        return RowSet(0, 0, schema.version, ranges.order_ids(schema), tuple(after))

    def read(self, of: Iterable[Range], schema: TableSchema) -> str:
        files = [file for each in of for file in each.files]
        return select.rows(self.engine, self.stream, files, schema, HISTORY_FIELDS)

    def _touched(
        self,
        before: Sequence[Range],
        recent: Sequence[DataFile],
        steps: list[Plan],
        schema: TableSchema,
    ) -> list[int] | None:
        """Find the indexes of the ranges to rewrite. None if all must be written anew."""
        step, *more = steps
        if len(before) < 2 or more or step.reset or step.schema.version != schema.version:
            return None
        [segment] = step.segments
        deleted_from = {each.path for file in recent for each in file.deletes_from}
        touched = {
            index
            for index, each in enumerate(before)
            if must_fold(self.stream.lake, each.files, deltas=self.deltas)
            or any(file.path in deleted_from for file in each.files)
        }
        changes = segment.changes(self.engine, self.stream)
        for rows in (changes, self.read([Range((), tuple(recent))], schema)):
            numbered = ranges.numbered(rows, schema, before)
            found = self.engine.rows(f"SELECT DISTINCT _cdc_range FROM ({numbered}) AS changed")
            touched.update(index for (index,) in found)
        return sorted(touched)

    def _rewritten(
        self, before: Sequence[Range], touched: list[int], versions: str, schema: TableSchema
    ) -> list[Range]:
        kept = self.engine.materialize(ranges.numbered(versions, schema, before))
        counts = dict(self.engine.rows(f"SELECT _cdc_range, COUNT(*) FROM {kept} GROUP BY 1"))

        def after(index: int) -> list[Range]:
            if index not in counts:
                return [] if index in touched else [before[index]]
            fields = names([*HISTORY_FIELDS, *schema.fields])
            rows = f"SELECT {fields} FROM {kept} WHERE _cdc_range = {index}"
            return self._writer(schema).rewrite(before[index], rows, counts[index])

        return [each for found in self.engine.map(after, range(len(before))) for each in found]

    def _add_past(self, past: list[Range], versions: Versions) -> None:
        """Add a folder of the versions that ended, which takes in the newest earlier ones."""
        by_version = _by_target_version(self.stream, versions.ended, versions.schema)
        for version, selects in by_version.items():
            schema = self.stream.schema(version)
            fields = [*HISTORY_FIELDS, *schema.fields]
            [(count,)] = self.engine.rows(
                f"SELECT COUNT(*) FROM ({union(selects, fields)}) AS past"
            )
            if count:
                joinable = takewhile(partial(_is_joinable, version), reversed(past))
                small = [each.files[0] for each in joinable][::-1]
                taken = len(small) - len(ranges.staying_deltas(small, count, ranges.RANGE_FAN_IN))
                earlier = self.read([past.pop() for _ in range(taken)], schema)
                past += self._past(union([*selects, earlier], fields), schema)

    def converted(self, past: Iterable[Range], schema: TableSchema) -> list[Range]:
        """Write folders of past versions anew, in a later schema."""
        return [new for old in past for new in self._past(self.read([old], schema), schema)]

    def _past(self, rows: str, schema: TableSchema) -> list[Range]:
        files = write_folder(
            self.engine, rows, schema, HISTORY_FIELDS, self.commit, self._folder(), self.inputs
        )
        return [Range((), files)] if files else []

    def _folder(self) -> str:
        return HISTORY.folder(self.stream.table, self.commit.unique())

    def _writer(self, schema: TableSchema) -> ranges.RangeWriter:
        return ranges.RangeWriter(
            self.engine, self.commit, schema, HISTORY_FIELDS, self._folder, self.rows_each
        )
