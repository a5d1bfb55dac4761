"""The embedded engine."""

import bisect
import itertools
import os
import sqlite3
import tempfile
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from cdc_assets.engines.base import Engine, Output
from cdc_assets.engines.disk_sort import sorted_on_disk
from cdc_assets.engines.out_of_line import OutOfLineValues
from cdc_assets.engines.sql import FromItem, ascending, names, quote, string, subquery
from cdc_assets.errors import CdcError, DamagedFile, OutOfMemory
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.files import read_bytes, write_file
from cdc_assets.lake.formats import parquet
from cdc_assets.machine import cores
from cdc_assets.model.arrow import arrow_schema, in_runs, to_text
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile, Range
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores.remote import RemoteStore
from cdc_assets.storage.temporary import TemporaryFolder

MEMORY_VARIABLE = "CDC_ASSETS_MEMORY"
# DuckDB reserves blocks for each column, however few rows there are, and cannot spill those.
_MEMORY_BYTES, _MEMORY_BYTES_PER_COLUMN = 450_000_000, 600_000
# Few large batches are quicker, but must not hold large values.
_BATCH_ROWS, _NARROW_BATCH_ROWS, _NARROW_ROW_BYTES = 2048, 32768, 384
_BATCH_BYTES = 8 << 20
# So few bytes are mostly overhead, and say nothing of the size of a row.
_SMALL_BYTES = 64 << 10
_HUGE_ROW_BYTES = 2 << 10
_GROUP_ROWS = 128 * 1024
_GROUP_BYTES = 32 << 20
# A query may want a few pages of a huge table. It does not wait for more checksums than this.
_CHECKED_FOR_QUERIES = 512 << 20
# Of a larger file on a remote store, a query fetches only the row groups and columns that it needs.
_FETCHED_WHOLE = 1 << 20


class EmbeddedDatabase:
    """A DuckDB database in memory, which spills to a temporary folder. It needs no lake."""

    def __init__(self, batch_rows: int = _NARROW_BATCH_ROWS, url: str = "") -> None:
        self._folder = TemporaryFolder(url)
        self._batch_rows = batch_rows
        self._opening = threading.Lock()
        self._connection: duckdb.DuckDBPyConnection | None = None

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        # Opened late: taking over a snapshot's one file needs no SQL, and there may be thousands.
        with self._opening:
            if self._connection is None:
                # What an earlier step has freed would count against the process beside DuckDB's.
                pa.default_memory_pool().release_unused()
                self._connection = duckdb.connect(
                    config={
                        "memory_limit": os.environ.get(MEMORY_VARIABLE, f"{_MEMORY_BYTES}B"),
                        "threads": cores(),
                        "temp_directory": self._folder.name,
                        "autoinstall_known_extensions": False,
                        "autoload_known_extensions": False,
                    }
                )
                self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
            return self._connection

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        with self._explained(), self.connection.cursor() as cursor:
            return cursor.execute(select).fetchall()

    def tables(self, select: str) -> Iterator[pa.Table]:
        """Yield the result in pieces of bounded size. An empty one gives one empty piece."""
        with self._explained(), self.connection.cursor() as cursor:
            relation: Any = cursor.sql(select)
            if relation is None:
                yield pa.table({})
                return
            reader = relation.to_arrow_reader(self._batch_rows)
            groups = _grouped(map(self._fetched, reader))
            yield next(groups, pa.Table.from_batches([], reader.schema))
            yield from groups

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._folder.cleanup()

    def _fetched(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, sqlite3.Error, OSError) as error:
            cause = str(error).partition("\n")[0]
            if "Out of Memory" in cause:
                fix = f"Allow DuckDB more memory, as with {MEMORY_VARIABLE}=4GB."
                raise OutOfMemory(f"{cause}\n{fix}") from error
            if "No space left" in cause or "disk is full" in cause:
                fix = f"Free space in {tempfile.gettempdir()}, or point TMPDIR at a larger disk."
                raise CdcError(f"{cause}\n{fix}") from error
            raise


class DuckDB(EmbeddedDatabase, Engine):
    """The embedded engine. With `queries`, it reads only the needed parts of large inputs.

    SELECTs get references for the long values of the fields `out_of_line`, as that module says.
    """

    def __init__(
        self, lake: Lake, *, queries: bool = False, out_of_line: Collection[Field] = ()
    ) -> None:
        Engine.__init__(self, lake)
        EmbeddedDatabase.__init__(
            self, _BATCH_ROWS if queries else _NARROW_BATCH_ROWS, lake.store.url()
        )
        self._serial = itertools.count()
        self._queries = queries
        self._registering = threading.Lock()
        self._checked = self._widest = 0
        self._memory = _MEMORY_BYTES
        self._paths: dict[DataFile, str] = {}
        self._copies: defaultdict[DataFile, list[Path]] = defaultdict(list)
        self._converted: dict[tuple[DataFile, tuple[Field, ...]], Path] = {}
        self._long = OutOfLineValues(out_of_line, self._scratch()) if out_of_line else None
        if self._long:
            self.connection.create_function("md5_of_values", self._long.md5)
            self.rows("CREATE MACRO md5(text) AS md5_of_values(text)")

    @property
    def copies_files(self) -> bool:
        """Whether a scan begins by making copies on this machine."""
        return not self.lake.store.folder or self._long is not None

    def close(self) -> None:
        if self._long:
            self._long.close()
        super().close()

    def _fetched(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self._long.restored(batch) if self._long else batch

    def scan(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        self._expect_columns(len(fields))
        shortens = self._long and any(field in self._long.fields for field in fields)
        # DuckDB would have to download an extension to read another format.
        as_is = {file for file in files if file.path.endswith(".parquet") and not shortens}
        # Only small files are fetched at once, since each is held in memory on its way.
        small = [file for file in as_is if file.size <= _FETCHED_WHOLE and file not in self._paths]
        at_once(self.lake.store, self._path, small)
        self._expect_rows_of(max(map(_row_bytes, as_is), default=0))
        return _read_parquet(
            self._path(file) if file in as_is else self._convert(file, fields) for file in files
        )

    def _expect_columns(self, count: int) -> None:
        """Raise the default memory limit for a very wide table."""
        needed = count * _MEMORY_BYTES_PER_COLUMN
        if needed > self._memory and MEMORY_VARIABLE not in os.environ:
            self._memory = needed
            self.rows(f"SET GLOBAL memory_limit = '{needed}B'")

    def _expect_rows_of(self, held: int, fetched: int = 0) -> None:
        """Allow for rows of so many bytes in DuckDB, and of so many once they are fetched."""
        self._widest, widest = max(self._widest, held), max(held, fetched)
        if widest > _NARROW_ROW_BYTES:
            self._batch_rows = min(self._batch_rows, _BATCH_ROWS, _BATCH_BYTES // widest + 1)
        if held > _BATCH_BYTES // _BATCH_ROWS:
            # Else it gathers the rows of small row groups until it has 2,048, however large.
            self.rows("SET GLOBAL enable_caching_operators = false")

    def release(self, files: Iterable[DataFile]) -> None:
        for file in files:
            for copy in self._copies.pop(file, ()):
                self._paths.pop(file, None)
                copy.unlink()
            if self._long:
                self._long.release(file.path)

    def numbered(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        source = self.scan(files, fields)
        # A table's own columns may be called as DuckDB's virtual ones are, and would hide them.
        stored = [name for name, *_ in self.rows(f"DESCRIBE FROM {source}")]
        aliases = {name: f"_cdc_{at}" for at, name in enumerate(stored)}
        items = "".join(f"{aliases[each.name]} AS {quote(each.name)}, " for each in fields)
        return subquery(
            f"SELECT {items}file_index AS _cdc_file_index, file_row_number AS _cdc_position "
            f"FROM {source} AS stored({', '.join(aliases.values())})"
        )

    def materialize(self, select: str) -> FromItem:
        name = f"_cdc_materialized_{next(self._serial)}"
        self.rows(f"CREATE TABLE {name} AS {select}")
        return FromItem(name)

    def load(
        self, tables: Iterable[pa.Table], fields: Sequence[Field], *, in_memory: bool = False
    ) -> FromItem:
        """Make a FROM item for rows from elsewhere, which have exactly these fields.

        With `in_memory` they leave no temporary file, which `erase` would have to wait for.
        """
        self._expect_columns(len(fields))
        self._batch_rows = min(self._batch_rows, _BATCH_ROWS)
        path = self._local_file(tables, fields)
        loaded = _read_parquet([_plain(str(path))])
        if in_memory:
            loaded = self.materialize(f"SELECT * FROM {loaded}")
            path.unlink()
        return loaded

    def table(self, select: str, fields: Sequence[Field], most_bytes: int) -> pa.Table | None:
        """Fetch these fields of a SELECT. None if that would take more memory."""
        pieces, size = [], 0
        for piece in self.tables(f"SELECT {names(fields)} FROM ({select})"):
            pieces.append(piece.cast(arrow_schema(fields)))
            size += piece.nbytes
            if size > most_bytes:
                return None
        return pa.concat_tables(pieces)

    def write(self, select: str, output: Output) -> tuple[DataFile, ...]:
        tables = self.tables(select)
        first = next(tables)
        return (self._write(itertools.chain([first], tables), output),) if len(first) else ()

    def write_sorted(
        self, select: str, order: Sequence[Field], rows_each: int, output: Output
    ) -> list[Range]:
        if self._widest > _HUGE_ROW_BYTES:
            tables = self._sorted_on_disk(select, order)
        else:
            tables = self.tables(f"SELECT * FROM ({select}) AS every ORDER BY {ascending(order)}")
        ranges = []
        for (_, low), pieces in itertools.groupby(
            _cut(tables, order, rows_each), lambda cut: cut[:2]
        ):
            ranges.append(Range(low, (self._write((table for *_, table in pieces), output),)))
        return ranges

    def _sorted_on_disk(self, select: str, order: Sequence[Field]) -> Iterator[pa.Table]:
        key, scratch = [field.name for field in order], (self._scratch(), self._scratch())
        with self._explained():
            yield from sorted_on_disk(self.tables(select), key, scratch, _GROUP_BYTES)

    def _write(self, tables: Iterable[pa.Table], output: Output) -> DataFile:
        path = layout.data_file(output.folder(), output.attempt.unique(), output.format)
        staged = output.attempt.stage(path)
        fields, bounded = output.fields, output.bounded
        return write_file(self.lake, tables, fields, output.version, path, staged, bounded=bounded)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with super()._explained():
                yield
        except (duckdb.Error, OSError) as error:
            # `erase` may remove a file after its checksum was read.
            for file in list(self._paths):
                path = self.lake.path_of(file)
                if path in str(error) and not self.lake.store.exists(path):
                    raise DamagedFile(self.lake.store.url(file.path), "is missing") from error
            raise

    def _scratch(self) -> Path:
        return Path(self._folder.name, f"{next(self._serial)}.parquet")

    def _local_file(
        self, tables: Iterable[pa.Table], fields: Sequence[Field], owner: str = ""
    ) -> Path:
        def prepared(table: pa.Table) -> pa.Table:
            held = self._long.shortened(table, fields, owner) if self._long else table
            if table.nbytes > _SMALL_BYTES:
                self._expect_rows_of(held.nbytes // len(table), table.nbytes // len(table))
            return held

        path = self._scratch()
        with self._explained(), pa.OSFile(str(path), "wb") as sink:
            parquet.write(sink, map(prepared, tables), arrow_schema(fields), "micros")
        return path

    def _convert(self, file: DataFile, fields: Sequence[Field]) -> str:
        copy = self._converted.get((file, tuple(fields)))
        if copy is None or copy not in self._copies[file]:
            copy = self._local_file(row_groups(self.lake, file, fields), fields, file.path)
            self._converted[file, tuple(fields)] = copy
            self._copies[file].append(copy)
        return _plain(str(copy))

    def _path(self, file: DataFile) -> str:
        if file not in self._paths:
            self._paths[file] = self._fetch(file)
        return self._paths[file]

    def _fetch(self, file: DataFile) -> str:
        folder = self.lake.store.folder
        if self._queries and not folder and file.size > _FETCHED_WHOLE:
            return self._in_place(file)
        self._checked += file.size
        if self._queries and self._checked > _CHECKED_FOR_QUERIES:
            return self._in_place(file)
        data = read_bytes(self.lake, file)
        path = folder / self.lake.path_of(file) if folder else self._scratch()
        if not folder:
            path.write_bytes(data)
            self._copies[file].append(path)
        return _plain(str(path))

    def _in_place(self, file: DataFile) -> str:
        store, path = self.lake.store, self.lake.path_of(file)
        if store.folder:
            if not store.exists(path):
                raise DamagedFile(store.url(file.path), "is missing")
            return _plain(str(store.folder / path))
        assert isinstance(store, RemoteStore)
        filesystem, root = store.filesystem()
        with self._registering:
            if not self.connection.filesystem_is_registered(root.partition(":")[0]):
                self.connection.register_filesystem(filesystem)
        return f"{root.rstrip('/')}/{path}"


def _row_bytes(file: DataFile) -> int:
    size = file.decoded_size or file.size
    return size // (file.rows or 1) if size > _SMALL_BYTES else 0


def _grouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    return map(pa.Table.from_batches, in_runs(batches, _GROUP_BYTES, _GROUP_ROWS))


def _read_parquet(paths: Iterable[str]) -> FromItem:
    return FromItem(f"read_parquet([{', '.join(map(string, paths))}], hive_partitioning = false)")


def _plain(path: str) -> str:
    """Escape a path, which DuckDB would take for a glob."""
    return "".join(f"[{char}]" if char in "*?[" else char for char in path)


def _cut(
    tables: Iterable[pa.Table], order: Sequence[Field], rows_each: int
) -> Iterator[tuple[int, tuple[str | None, ...], pa.Table]]:
    """Cut sorted tables into pieces, each with the number and the first key of its range."""

    def key(row: int) -> tuple[str | None, ...]:
        return tuple(to_text(table[field.name].slice(row, 1))[0] for field in order)

    number, rows = 0, rows_each
    low: tuple[str | None, ...] = ()
    last = None
    for table in tables:
        while len(table):
            if rows < rows_each:
                end = min(len(table), rows_each - rows)
            else:
                end = bisect.bisect_left(range(len(table)), True, key=lambda row: key(row) != last)
            if not end:
                number, rows, low = number + 1, 0, key(0)
                continue
            yield number, low, table.slice(0, end)
            last, rows, table = key(end - 1), rows + end, table.slice(end)
