"""Writing and reading a table's data files."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.errors import DamagedFile
from cdc_assets.lake.bounds import BoundsFinder
from cdc_assets.lake.formats import format_of
from cdc_assets.model.arrow import arrow_type
from cdc_assets.model.rows import Rows
from cdc_assets.model.schema import Column, Field, TableSchema
from cdc_assets.model.stream import DataFile
from cdc_assets.privacy import masks

if TYPE_CHECKING:
    from cdc_assets.lake.lake import Lake

# One call for so many bytes is sooner answered than several for parts of them.
_READ_WHOLE_BYTES = 256 << 10


def stored_columns(lake: "Lake", schema: TableSchema, rows: Rows) -> dict[str, pa.Array]:
    """Mask a source's rows, by stored name. This is the only way for values into the lake."""
    stored = {}
    for index, column in enumerate(schema.columns):
        values, raw = rows.columns[index], rows.raw.get(index)
        if column.mask and column.fields and not rows.masked:
            stored[column.fields[0].name] = masks.hashed(lake.config, values, raw)
            continue
        if column.value:
            stored[column.value.name] = values
        if column.raw and raw is not None:
            stored[column.raw.name] = raw
    return stored


def source_rows(columns: Sequence[Column], stored: pa.Table) -> Rows:
    """Undo the naming of `stored_columns`. A dropped column is null."""
    rows = Rows([], masked=True)
    for index, column in enumerate(columns):
        values = (
            stored[column.value.name] if column.value else pa.chunked_array([pa.nulls(len(stored))])
        )
        rows.columns.append(values.combine_chunks())
        if column.raw and column.raw.name in stored.column_names:
            rows.raw[index] = stored[column.raw.name].combine_chunks()
    return rows


def laid_out(columns: Mapping[str, pa.Array], fields: Sequence[Field], count: int) -> pa.Table:
    """Make a table of exactly these fields. Those that `columns` lacks are null."""
    arrays = [
        columns[field.name] if field.name in columns else pa.nulls(count, arrow_type(field.type))
        for field in fields
    ]
    return pa.Table.from_arrays(arrays, [field.name for field in fields])


def with_fields(table: pa.Table, fields: Sequence[Field]) -> pa.Table:
    """Lay a table's columns out as exactly these fields."""
    return laid_out(dict(zip(table.column_names, table.columns, strict=True)), fields, len(table))


def write_file(
    lake: "Lake",
    tables: Iterable[pa.Table],
    fields: Sequence[Field],
    version: int,
    path: str,
    staged: str | None = None,
    put: Callable[[str, memoryview], None] | None = None,
    bounded: Sequence[Field] = (),
    keys: Sequence[Field] = (),
) -> DataFile:
    """Write each table as a row group of the file that is, or with a commit will be, at `path`.

    Each row group gets statistics for the fields that are `bounded` or `keys`.
    """
    rows, decoded, raw, bounds = 0, 0, False, BoundsFinder(bounded)
    raw_names = [field.name for field in fields if field.name.startswith("_cdc_raw_")]

    def complete() -> Iterator[pa.Table]:
        nonlocal rows, decoded, raw
        for table in tables:
            rows, decoded = rows + len(table), decoded + table.nbytes
            if table.column_names != [field.name for field in fields]:
                table = with_fields(table, fields)
            raw = raw or any(table[name].null_count < len(table) for name in raw_names)
            bounds.add(table)
            yield table

    searched = {field.name for field in (*bounded, *keys)}
    data = format_of(path).encode(complete(), fields, lake.timestamps, _compression(lake), searched)
    (put or lake.store.write)(staged or path, data)
    crc32, found = zlib.crc32(data), bounds.found()
    return DataFile(path, rows, len(data), version, crc32, raw, bounds=found, decoded_size=decoded)


def _compression(lake: "Lake") -> str:
    """Choose zstd, unless the lake shows a sign of readers that may be too old for it."""
    catalog = lake.config.catalog
    for_hive = lake.timestamps != "micros" or (catalog is not None and catalog.kind == "hive")
    return lake.config.lake.compression or ("snappy" if for_hive else "zstd")


def read_bytes(lake: "Lake", file: DataFile) -> bytes:
    try:
        data = lake.store.read(lake.path_of(file))
    except FileNotFoundError:
        raise DamagedFile(lake.store.url(file.path), "is missing") from None
    if len(data) != file.size or file.crc32 not in (None, zlib.crc32(data)):
        raise DamagedFile(lake.store.url(file.path), "has changed since it was committed")
    return data


def read_file(lake: "Lake", file: DataFile, fields: Sequence[Field]) -> pa.Table:
    return format_of(file.path).decode(read_bytes(lake, file), fields)


def read_columns(lake: "Lake", file: DataFile, fields: Sequence[Field]) -> pa.Table:
    """Fetch only some columns of a large Parquet file, whose checksum is then not checked."""
    if file.size <= _READ_WHOLE_BYTES or not file.path.endswith(".parquet"):
        return read_file(lake, file, fields)
    from cdc_assets.lake.ranged import read_ranged

    return read_ranged(lake.store, replace(file, path=lake.path_of(file)), fields)


def require_files(lake: "Lake", files: Iterable[DataFile]) -> None:
    """Raise DamagedFile for the first that is missing or has changed."""
    for file in files:
        read_bytes(lake, file)
