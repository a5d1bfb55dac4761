"""Applying changes to keyed rows in memory: as delete and delta files, or by rewriting a range.

A small merge adds one delta file and one delete file to the row set's `recent` files, whichever
ranges its keys are in. Once those have grown, they are spread over the ranges.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.engines import wants_spark
from cdc_assets.lake import layout
from cdc_assets.lake.deletes import Deletes, Positions, united, without, write_deletes
from cdc_assets.lake.files import write_file
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_schema, to_text
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import DataFile, FileKind, Range, RowSet
from cdc_assets.storage.futures import side_by_side
from cdc_assets.storage.log import Commit, Log
from cdc_assets.tables import ranges
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.current import has_hive_views
from cdc_assets.tables.keys import KeyColumns, lower_limits, range_starts
from cdc_assets.tables.memory import MEMORY_BYTES, memory_for
from cdc_assets.tables.row_files import RowFiles, SortedRows
from cdc_assets.tables.select import of_kind
from cdc_assets.tables.tombstones import write_tombstones

_GROUP_ROWS, _GROUP_BYTES = 64 << 10, 16 << 20


@dataclass
class RowChanges:
    """What is to change. The rows with `keys` or at `deletes` go, and then `rows` come."""

    # Both in the order of the key.
    keys: KeyColumns
    rows: pa.Table
    deletes: Deletes = field(default_factory=dict)

    @property
    def count(self) -> int:
        """At most so many delta rows and deletes come of it."""
        return len(self.keys) + len(self.rows) + sum(map(len, self.deletes.values()))


def data_files(files: Sequence[DataFile]) -> list[DataFile]:
    return of_kind(files, FileKind.DATA, FileKind.DELTA)


def remaining(files: Sequence[DataFile], deletes: Deletes, added: int = 0) -> Positions:
    """Number the rows of files throughout, and of `added` more, and give those not deleted."""
    kept, start = np.ones(sum(file.rows for file in files) + added, bool), 0
    for file in files:
        if file.path in deletes:
            kept[start + deletes[file.path]] = False
        start += file.rows
    return np.flatnonzero(kept)


def range_pieces(rows: SortedRows, rows_each: int) -> list[SortedRows]:
    """Cut the rows of one range into ranges, once it has doubled."""
    return rows.pieces(rows_each if len(rows) > 2 * rows_each else len(rows))


def encode_rows(
    files: RowFiles, rows: SortedRows, path: str, put: Callable[[memoryview], None]
) -> DataFile:
    groups = rows.pieces(min(_GROUP_ROWS, _GROUP_BYTES // rows.row_bytes))
    return write_file(
        files.lake,
        (each.table() for each in groups),
        [*files.own, *files.schema.stored_fields],
        files.schema.version,
        path,
        put=lambda _, data: put(data),
        bounded=ranges.bounded(files.schema),
    )


def first_key(files: RowFiles, rows: SortedRows) -> tuple[str | None, ...]:
    return tuple(to_text(column)[0] for column in files.keys(rows.part(0, 1).table()).columns)


class DeltaWriter:
    """Writes the files of changed rows, which appear with a commit."""

    def __init__(
        self, kind: DerivedTable, stream: Stream, schema: TableSchema, commit: Commit
    ) -> None:
        self.files = RowFiles(stream, schema, kind.own_fields)
        self._kind, self._commit = kind, commit
        self._for_hive = has_hive_views(stream.lake)

    def apply(self, before: RowSet, changes: RowChanges, *, deltas: bool) -> RowSet | None:
        """Apply changes. None, with nothing written, if that takes an engine.

        Without `deltas`, every range is whole afterwards.
        """
        if (limits := self._limits(before)) is None:
            return None
        if deltas and ranges.fits_recent(before, changes.count, changes.rows.nbytes):
            found = self._find(before, changes.keys, limits)
            below = data_files([file for each in before.ranges for file in each.files])
            recent = self._extend(before.recent, found, changes.rows, ranges.RECENT_FAN_IN, below)
            return replace(before, recent=recent)
        olds = before.ranges or (Range((), ()),)
        parts = self._by_range(olds, self._with_recent(before, changes), limits, fold=not deltas)
        coming = sum(part.count for part in parts.values())
        allowance = ranges.delta_allowance(olds, coming, for_hive=self._for_hive)
        worth = partial(ranges.worth_a_delta, allowance=allowance)
        whole = {at for at, part in parts.items() if not (deltas and worth(olds[at], part.count))}
        sizes = [sum(file.memory for file in olds[at].files) for at in whole]
        stored = sum(file.size for at in whole for file in olds[at].files)
        if whole and (max(sizes) > MEMORY_BYTES or wants_spark(self.files.lake, stored)):
            return None
        more = len(changes.rows), changes.rows.nbytes
        rows_each = ranges.rows_each(before.files, *more, deltas=deltas)

        def after(at: int) -> list[Range]:
            if at in whole:
                return self._rewrite(olds[at], parts[at], rows_each)
            return [self.append(olds[at], parts[at])]

        with memory_for(sum(sizes)):
            return self._replace(before, olds, list(parts), after, max(sizes, default=0))

    def rows_with(self, rows: RowSet, keys: KeyColumns) -> Iterator[pa.Table] | None:
        """Read the rows that have these keys. None if that takes an engine."""
        if (limits := self._limits(rows)) is None:
            return None
        found = without(self._find(rows, keys, limits), self.files.deletes(rows.recent))
        holding = [file for file in rows.files if file.path in found]
        return (piece for file in holding for piece in self.files.rows_at(file, found[file.path]))

    def spread(self, before: RowSet) -> RowSet:
        """Move the recent files' rows and deletes to their ranges, for work that goes by range."""
        empty = arrow_schema(self.files.fields).empty_table()
        changes = self._with_recent(before, RowChanges(KeyColumns(self.files.keys(empty)), empty))
        olds = before.ranges
        parts = self._by_range(olds, changes, lower_limits(olds, self.files.key))
        return self._replace(
            before, olds, list(parts), lambda at: [self.append(olds[at], parts[at])]
        )

    def append(self, old: Range, changes: RowChanges) -> Range:
        """Put changes beside a range."""
        wanted = [(file, changes.keys) for file in data_files(old.files) if len(changes.keys)]
        found = self.files.find(wanted, self._commit)
        deletes = united(changes.deletes, found)
        return Range(old.low, self._extend(old.files, deletes, changes.rows, ranges.RANGE_FAN_IN))

    def with_deletes(
        self, files: Sequence[DataFile], deletes: Deletes, folder: str | None = None
    ) -> tuple[DataFile, ...]:
        """Replace the delete file among some files."""
        self.files.forget(file for file in files if file.deletes_from)
        if not deletes:
            return tuple(data_files(files))
        path = layout.data_file(folder or self._folder_beside(files), self._commit.unique())
        file = write_deletes(
            self.files.lake, deletes, self.files.schema.version, path, self._commit
        )
        self.files.remember_deletes(file, deletes)
        return (*data_files(files), file)

    def _replace(
        self,
        before: RowSet,
        olds: Sequence[Range],
        touched: list[int],
        after: Callable[[int], list[Range]],
        largest: int = 0,
    ) -> RowSet:
        threads = self.files.threads(file for at in touched for file in olds[at].files)
        threads = min(threads, MEMORY_BYTES // max(largest, 1))
        news = dict(zip(touched, side_by_side(after, touched, threads), strict=True))
        result = [each for at, old in enumerate(olds) for each in news.get(at, [old]) if each.files]
        result[:1] = [replace(first, low=()) for first in result[:1]]
        return replace(before, ranges=tuple(result), recent=())

    def _limits(self, rows: RowSet) -> pa.Table | None:
        try:
            return lower_limits(rows.ranges, self.files.key)
        except ValueError:
            return None

    def _find(self, rows: RowSet, keys: KeyColumns, limits: pa.Table) -> Deletes:
        """Find the rows with these keys, but not those that their own ranges have deleted."""
        wanted = [(file, keys) for file in data_files(rows.recent)]
        starts = itertools.pairwise(range_starts(keys.table, limits))
        for each, (start, end) in zip(rows.ranges, starts, strict=False):
            if start < end:
                own = KeyColumns(keys.table[start:end])
                wanted += [(file, own) for file in data_files(each.files)]
        found = self.files.find(wanted, self._commit)
        files = (file for each in rows.ranges for file in each.files)
        hit = [file for file in files if any(each.path in found for each in file.deletes_from)]
        return without(found, self.files.deletes(hit))

    def _extend(
        self,
        files: Sequence[DataFile],
        deletes: Deletes,
        rows: pa.Table,
        fan_in: int,
        below: Sequence[DataFile] = (),
    ) -> tuple[DataFile, ...]:
        """Add a delta file, which takes in the newest earlier ones, and write the delete file.

        The deletes are of rows in `files` or in those `below` them.
        """
        folder, deltas = self._folder_beside(files), of_kind(files, FileKind.DELTA)
        deletes = united(self.files.deletes(files), deletes)
        after = data_files(files)
        if len(rows):
            taken = deltas[len(ranges.staying_deltas(deltas, len(rows), fan_in)) :]
            if taken:
                kept = remaining(taken, deletes, len(rows))
                rows = self.files.sorted([*self.files.read(taken), rows], kept).table()
            self.files.forget(taken)
            for file in taken:
                after.remove(file)
                deletes.pop(file.path, None)
            delta = self._write(SortedRows.of(rows), folder)
            after.append(replace(delta, kind=FileKind.DELTA, own_folder=self._for_hive))
            self.files.remember_keys(after[-1], self.files.keys(rows))
        earlier = [file for file in files if file.deletes_from]
        same_files = deletes.keys() == {each.path for f in earlier for each in f.deletes_from}
        if same_files and sum(map(len, deletes.values())) == sum(file.rows for file in earlier):
            return (*after, *earlier)
        if not (self._for_hive and deletes):
            return self.with_deletes([*after, *earlier], deletes, folder)
        folder, among = self._new_folder(), [*below, *after, *earlier]
        tombstones = write_tombstones(self.files, deletes, among, folder, self._commit)
        *_, written = self.with_deletes(earlier, deletes, folder)
        return (*after, replace(written, own_folder=True, tombstones=tombstones))

    def _with_recent(self, before: RowSet, changes: RowChanges) -> RowChanges:
        """Add what the recent files hold to changes."""
        if not before.recent:
            return changes
        rows, deletes = self._remaining_rows(before.recent, changes)
        return RowChanges(changes.keys, rows.table(), deletes)

    def _remaining_rows(
        self, files: Sequence[DataFile], changes: RowChanges
    ) -> tuple[SortedRows, Deletes]:
        """Read files and apply changes. Also gives the deletes that are of other files."""
        data = data_files(files)
        tables = self.files.read(data)
        self.files.forget(data)
        found = {
            file.path: KeyColumns(self.files.keys(table)).find(changes.keys)
            for file, table in zip(data, tables, strict=True)
        }
        deletes = united(self.files.deletes(files), changes.deletes, found)
        kept = remaining(data, deletes, len(changes.rows))
        rows = self.files.sorted([*tables, changes.rows], kept)
        return rows, {path: each for path, each in deletes.items() if path not in found}

    def _by_range(
        self, olds: Sequence[Range], changes: RowChanges, limits: pa.Table, *, fold: bool = False
    ) -> dict[int, RowChanges]:
        """Divide changes, by the indices of the ranges that have some, or that are to be folded."""
        keys = range_starts(changes.keys.table, limits)
        rows = range_starts(self.files.keys(changes.rows), limits)
        parts = {}
        for at, old in enumerate(olds):
            paths = (file.path for file in old.files if file.path in changes.deletes)
            deletes = {path: changes.deletes[path] for path in paths}
            folds = fold and any(file.kind is not FileKind.DATA for file in old.files)
            if folds or deletes or keys[at] < keys[at + 1] or rows[at] < rows[at + 1]:
                own = KeyColumns(changes.keys.table[keys[at] : keys[at + 1]])
                parts[at] = RowChanges(own, changes.rows[rows[at] : rows[at + 1]], deletes)
        return parts

    def _rewrite(self, old: Range, changes: RowChanges, rows_each: int) -> list[Range]:
        rows, _ = self._remaining_rows(old.files, changes)
        return [
            Range(
                first_key(self.files, piece) if at else old.low,
                (self._write(piece, self._new_folder()),),
            )
            for at, piece in enumerate(range_pieces(rows, rows_each))
        ]

    def _write(self, rows: SortedRows, folder: str) -> DataFile:
        path = layout.data_file(folder, self._commit.unique())
        staged = self._commit.stage(path)
        return encode_rows(self.files, rows, path, lambda data: self._commit.upload(staged, data))

    def _new_folder(self) -> str:
        return self._kind.folder(self.files.stream.table, self._commit.unique())

    def _folder_beside(self, files: Sequence[DataFile]) -> str:
        """Name the folder of these delta and delete files, since a new one costs a disk's sync."""
        # Hive reads a folder whole, with any file in it that has been replaced.
        others = () if self._for_hive else (file for file in files if not file.suits_hive)
        return next((layout.folder_of(file.path) for file in others), None) or self._new_folder()


def replaced(before: RowSet, after: RowSet) -> set[str]:
    """List what is replaced: whole folders, but single files in a folder that stays."""
    kept = {file.path for file in after.files}
    folders = set(map(layout.folder_of, kept))
    gone = {file.path: layout.folder_of(file.path) for file in before.files}
    return {path if at in folders else at for path, at in gone.items() if path not in kept}


def spread_recent(kind: DerivedTable, stream: Stream, log: Log, *, hold: bool = False) -> int:
    """Commit the row sets without recent files, if they have any. Returns the bytes written."""
    parts = {part: rows for part, rows in log.items(kind.key) if rows.recent}
    if not parts:
        return 0
    written = 0
    with log.begin(hold=hold) as commit:
        for part, rows in parts.items():
            after = DeltaWriter(kind, stream, stream.schema(rows.schema), commit).spread(rows)
            commit.delete_after_grace(replaced(rows, after))
            commit.set(kind.key + part, after)
            written += added_bytes(rows, after)
        commit.commit()
    return written


def added_bytes(before: RowSet | None, after: RowSet) -> int:
    had = {file.path for file in before.files} if before else ()
    new = [file for file in after.files if file.path not in had]
    return sum(file.size + (file.tombstones.size if file.tombstones else 0) for file in new)
