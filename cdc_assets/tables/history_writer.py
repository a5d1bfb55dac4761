"""Writing a table's history: the key ranges of valid versions that changed, and the past ones."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from cdc_assets.engines import Engine, engine_for
from cdc_assets.engines.sql import names, subquery, union
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import DataFile, Range, RowSet
from cdc_assets.storage.log import Commit
from cdc_assets.tables import ranges, select
from cdc_assets.tables.as_of import write_folder
from cdc_assets.tables.history import HISTORY, HISTORY_FIELDS
from cdc_assets.tables.replay import Plan
from cdc_assets.tables.resets import split_at_resets
from cdc_assets.tables.versions import Versions

# Past versions are added to the last folder of them while it is smaller than this.
_SMALL_BYTES = 8 << 20


def advanced(
    stream: Stream, valid: RowSet | None, past: RowSet | None, commit: Commit
) -> tuple[RowSet, RowSet] | None:
    """Write the valid and the past versions up to the stream's end. None if nothing changes."""
    steps = split_at_resets(stream, valid, stream.table.seq)
    if not steps:
        return _only_past(stream, valid, past, commit) if valid and past else None
    ended, outdated = _split_outdated(stream, past.ranges if past else (), steps[-1].schema)
    inputs = [*(valid.files if valid else ()), *(file for step in steps for file in step.files)]
    inputs += [file for each in outdated for file in each.files]
    with engine_for(stream.lake, sum(file.size for file in inputs)) as engine:
        writer = _Writer(engine, stream, commit, inputs)
        before = valid.ranges if valid else ()
        schema = stream.schema(valid.schema) if valid else steps[0].schema
        touched = writer.touched(before, steps, schema)
        read = before if touched is None else [before[index] for index in touched]
        versions = Versions(engine, stream, writer.read(read, schema), schema)
        for step in steps:
            if step.reset:
                versions.reset(step)
            for segment in [] if step.reset else step.segments:
                versions.apply(segment)
        schema = versions.schema
        if touched is None:
            after = writer.split(versions.valid, schema)
        else:
            after = writer.rewritten(before, touched, versions.valid, schema)
        for version, selects in _by_target_version(stream, versions.ended, schema).items():
            writer.add_past(ended, selects, stream.schema(version))
        ended += writer.converted(outdated, schema)
    after[:1] = [replace(first, low=()) for first in after[:1]]
    now = RowSet(steps[-1].seq, steps[-1].ts, schema.version, ranges.order_ids(schema), ())
    return replace(now, ranges=tuple(after)), replace(now, order=(), ranges=tuple(ended))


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
        ended += _Writer(engine, stream, commit, inputs).converted(outdated, schema)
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


class _Writer:
    def __init__(
        self, engine: Engine, stream: Stream, commit: Commit, inputs: Sequence[DataFile]
    ) -> None:
        self.engine, self.stream, self.commit, self.inputs = engine, stream, commit, inputs
        self.rows_each = ranges.rows_each(inputs)

    def read(self, of: Iterable[Range], schema: TableSchema) -> str:
        files = [file for each in of for file in each.files]
        return select.stored(self.engine, self.stream, files, schema, HISTORY_FIELDS)

    def touched(
        self, before: Sequence[Range], steps: list[Plan], schema: TableSchema
    ) -> list[int] | None:
        """Find the indexes of the ranges that have changes. None if all must be written anew."""
        step, *more = steps
        if len(before) < 2 or more or step.reset or step.schema.version != schema.version:
            return None
        [segment] = step.segments
        changes = ranges.numbered(segment.changes(self.engine, self.stream), schema, before)
        found = self.engine.rows(f"SELECT DISTINCT _cdc_range FROM ({changes}) AS changed")
        return sorted(index for (index,) in found)

    def rewritten(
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

    def split(self, versions: str, schema: TableSchema) -> list[Range]:
        return self._writer(schema).split(versions)

    def add_past(self, past: list[Range], selects: list[str], schema: TableSchema) -> None:
        last = past[-1].files if past else ()
        if last and last[0].schema == schema.version and sum(f.size for f in last) < _SMALL_BYTES:
            selects = [*selects, self.read([past.pop()], schema)]
        past += self._past(union(selects, [*HISTORY_FIELDS, *schema.fields]), schema)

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
