"""Reading the files of keyed rows into Arrow. Their keys and deletes are kept for later merges."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache
from msgspec import structs

from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.deletes import Deletes, Positions, read_deletes, united
from cdc_assets.lake.files import read_columns, read_file, with_fields
from cdc_assets.lake.stream import Stream
from cdc_assets.machine import cores
from cdc_assets.model.arrow import arrow_type, from_numpy, from_text
from cdc_assets.model.schema import Field, TableSchema
from cdc_assets.model.stream import DataFile, FileKind
from cdc_assets.storage.futures import side_by_side
from cdc_assets.storage.log import Commit
from cdc_assets.tables.key_filters import decode_filter, encode_filter, filter_path, may_hold
from cdc_assets.tables.keys import KeyColumns, key_order, where

T = TypeVar("T")
_CACHE_BYTES = 64 << 20
# What an entry costs beside its values.
_ENTRY_BYTES = 16 << 10
_REMOTE_THREADS = 8
# A smaller file gets no key filter, which would cost as much as it saves.
FILTERED_BYTES = 1 << 20
# Below this, local files are read sooner than threads are started.
_THREADED_BYTES = 1 << 20
# A file never changes, so no entry goes out of date. Each is a value and its size.
_cache: LRUCache[object, tuple[Any, int]] = LRUCache(_CACHE_BYTES, lambda entry: entry[1])
_cache_lock = threading.Lock()


def reads_as_is(old: TableSchema, new: TableSchema) -> bool:
    """Tell whether an older file reads right if a column that it lacks is taken for NULL."""
    return old is new or all(
        column.id in old.ids or (column.fill is None and column.replaces is None)
        for column in new.columns
    )


@dataclass(frozen=True)
class SortedRows:
    """Some rows of a table in the order of their key, which are copied only piece by piece."""

    source: pa.Table
    numbers: Positions
    # The average size.
    row_bytes: int

    @classmethod
    def of(cls, source: pa.Table, numbers: Positions | None = None) -> Self:
        numbers = np.arange(len(source)) if numbers is None else numbers
        return cls(source, numbers, source.nbytes // max(len(source), 1) + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def part(self, start: int, count: int) -> Self:
        return replace(self, numbers=self.numbers[start : start + count])

    def pieces(self, rows_each: int) -> list[Self]:
        each = max(rows_each, 1)
        return [self.part(start, each) for start in range(0, len(self), each)]

    def table(self) -> pa.Table:
        # Arrow's own `take` would first copy the whole source into one chunk.
        order = np.argsort(self.numbers, kind="stable")
        rising, taken, start = self.numbers[order], [], 0
        for batch in self.source.to_batches():
            first, end = np.searchsorted(rising, [start, start + len(batch)])
            if first < end:
                taken.append(_take(batch, rising[first:end] - start))
            start += len(batch)
        rows = pa.Table.from_batches(taken, self.source.schema)
        if (order[1:] > order[:-1]).all():
            return rows
        return rows.take(from_numpy(np.argsort(order, kind="stable")))


def _take(batch: pa.RecordBatch, rising: Positions) -> pa.RecordBatch:
    if rising[-1] - rising[0] + 1 == len(rising):
        return batch.slice(rising[0], len(rising))
    return batch.take(from_numpy(rising))


class RowFiles:
    """Files that begin with the fields `own`, and that read as they are in one schema."""

    def __init__(self, stream: Stream, schema: TableSchema, own: Sequence[Field]) -> None:
        self.stream, self.lake, self.schema, self.own = stream, stream.lake, schema, own
        self.key = schema.key_fields
        self.fields = [*own, *schema.fields]
        self._new_filters: set[DataFile] = set()

    def threads(self, files: Iterable[DataFile]) -> int:
        """Choose how many of these files to work on at once."""
        if not self.lake.store.folder:
            return _REMOTE_THREADS
        return cores() if sum(file.size for file in files) > _THREADED_BYTES else 1

    def keys(self, rows: pa.Table) -> pa.Table:
        return rows.select([field.name for field in self.key])

    def read(self, files: Sequence[DataFile], fields: Sequence[Field] = ()) -> list[pa.Table]:
        """Read these fields of each file, or all."""
        fields = fields or self.fields

        def rows(file: DataFile) -> pa.Table:
            return with_fields(read_file(self.lake, file, self._stored(file, fields)), fields)

        return side_by_side(rows, files, self.threads(files))

    def rows_at(self, file: DataFile, positions: Positions) -> Iterator[pa.Table]:
        start = 0
        for group in row_groups(self.lake, file, self._stored(file, self.fields)):
            own = positions[(positions >= start) & (positions < start + len(group))] - start
            start += len(group)
            if len(own):
                yield with_fields(group.take(from_numpy(own)), self.fields)

    def sorted(self, tables: Sequence[pa.Table], kept: Positions) -> SortedRows:
        """Sort some of the tables' rows, which are numbered throughout, by key."""
        rows = pa.concat_tables(tables)
        return SortedRows.of(rows, kept[key_order(self.keys(rows).take(from_numpy(kept)))])

    def keys_of(self, file: DataFile) -> KeyColumns:
        """Read a file's key columns, unless they are still in memory."""
        known: KeyColumns | None = self._recall(file)
        if known is not None:
            return known
        stored = read_columns(self.lake, file, self._stored(file, self.key))
        return self.remember_keys(file, with_fields(stored, self.key))

    def find(self, wanted: Sequence[tuple[DataFile, KeyColumns]], commit: Commit) -> Deletes:
        """Find keys, each in its file, by reading only key columns. The commit gets new filters."""

        def fetch(pair: tuple[DataFile, KeyColumns]) -> Positions:
            file, keys = pair
            lacks_filter = False
            try:
                if self._is_out_of_bounds(file, keys) or self._is_filtered_out(file, keys):
                    return np.empty(0, np.int64)
            except FileNotFoundError:
                lacks_filter = True
            stored = self.keys_of(file)
            if lacks_filter and file not in self._new_filters:
                self._new_filters.add(file)
                commit.upload(commit.stage(self._filter_path(file)), encode_filter(stored.table))
            return stored.find(keys)

        found, unread = {}, []
        for file, keys in wanted:
            if (known := self._recall(file)) is None:
                unread.append((file, keys))
            else:
                found[file.path] = known.find(keys)
        files = [file for file, _ in unread]
        fetched = side_by_side(fetch, unread, self.threads(files))
        found |= zip((file.path for file in files), fetched, strict=True)
        return {path: positions for path, positions in found.items() if len(positions)}

    def deletes(self, files: Iterable[DataFile]) -> Deletes:
        """Read the delete files among these."""

        def fetch(file: DataFile) -> Deletes:
            return self.remember_deletes(file, read_deletes(self.lake, file))

        known = {file: self._recall(file) for file in files if file.deletes_from}
        unread = [file for file, deletes in known.items() if deletes is None]
        return united(
            *filter(None, known.values()), *side_by_side(fetch, unread, self.threads(unread))
        )

    def remember_keys(self, file: DataFile, keys: pa.Table) -> KeyColumns:
        return self._remember(file, KeyColumns(keys), keys.get_total_buffer_size())

    def remember_deletes(self, file: DataFile, deletes: Deletes) -> Deletes:
        return self._remember(file, deletes, 8 * file.rows)

    def forget(self, files: Iterable[DataFile]) -> None:
        """Free what is kept of files that are being replaced."""
        with _cache_lock:
            for file in files:
                _cache.pop(self._cache_key(file), None)

    def _remember(self, file: DataFile, value: T, size: int) -> T:
        # The cache refuses what is larger than itself.
        with _cache_lock, suppress(ValueError):
            _cache[self._cache_key(file)] = value, size + _ENTRY_BYTES
        return value

    def _recall(self, file: DataFile) -> Any:
        with _cache_lock:
            return _cache.get(self._cache_key(file), (None, 0))[0]

    def _cache_key(self, file: DataFile) -> object:
        return file.path, file.size, file.crc32, *(field.id for field in self.key)

    def _stored(self, file: DataFile, fields: Sequence[Field]) -> list[Field]:
        stored = {*self.own, *self.stream.schema(file.schema).fields}
        return [field for field in fields if field in stored]

    def _filter_path(self, file: DataFile) -> str:
        return filter_path(file, (field.id for field in self.key))

    def _is_filtered_out(self, file: DataFile, keys: KeyColumns) -> bool:
        """Ask a file's key filter. Raises FileNotFoundError if it is worth one and has none."""
        # A column of integers is hardly larger than its hashes.
        narrow = len(self.key) == 1 and self.key[0].type.name.startswith("int")
        large = file.kind is FileKind.DATA and file.size > FILTERED_BYTES
        if self.lake.store.folder or narrow or not large:
            return False
        # It stands for the filter in the cache.
        entry = structs.replace(file, path=self._filter_path(file))
        if (hashes := self._recall(entry)) is None:
            hashes = decode_filter(self.lake.store.read(entry.path))
        return hashes is not None and not may_hold(
            self._remember(entry, hashes, hashes.nbytes), keys.table
        )

    def _is_out_of_bounds(self, file: DataFile, keys: KeyColumns) -> bool:
        first = self.key[0]
        bounds = next((each for each in file.bounds if each.field_id == first.id), None)
        if bounds is None:
            return False
        try:
            lower, upper = from_text([bounds.lower, bounds.upper], arrow_type(first.type))
        except ValueError:
            return False
        values = keys.table[0]
        return not len(
            where(pc.and_(pc.greater_equal(values, lower), pc.less_equal(values, upper)))
        )
