"""Delete files, which name a data file's deleted rows by position, as Iceberg has them."""

import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdc_assets.lake.files import read_file
from cdc_assets.lake.lake import Lake
from cdc_assets.model.arrow import arrow_schema, from_numpy, from_strings
from cdc_assets.model.deletes import DELETE_PATH, DELETE_POSITION
from cdc_assets.model.stream import DataFile, FileKind, FileReference

Edit = Callable[[pa.Table], pa.Table]


def write_deletes(
    lake: Lake, of: DataFile, positions: pa.Table, path: str, staged: str
) -> DataFile:
    """Write a delete file. The one column of `positions` is in ascending order."""
    url = lake.store.url(of.path)
    schema = arrow_schema([DELETE_PATH, DELETE_POSITION])
    schema = pa.schema(field.with_nullable(False) for field in schema)
    indices = from_numpy(np.zeros(len(positions), np.int32))
    urls = pa.DictionaryArray.from_arrays(indices, from_strings([url]))
    schema = schema.set(0, schema.field(0).with_type(urls.type))
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, schema, version="1.0", use_dictionary=[DELETE_PATH.name], store_schema=False
    ) as writer:
        writer.write_table(pa.Table.from_arrays([urls, positions[0]], schema=schema))
    data = memoryview(sink.getvalue()).cast("B")
    lake.store.write(staged, data)
    return DataFile(
        path,
        len(positions),
        len(data),
        of.schema,
        zlib.crc32(data),
        kind=FileKind.POSITION_DELETE,
        deletes_from=FileReference(of.path, url),
    )


def folding_deletes(
    lake: Lake, files: Sequence[DataFile], edits: Mapping[DataFile, Edit]
) -> dict[DataFile, Edit]:
    """Extend edits of a range so that they drop its deleted rows, whose positions would shift.

    Each edit is to be given its file's rows once, and in order.
    """
    by_path, folding = {file.path: file for file in files}, dict(edits)
    for deletes in files:
        if deletes.deletes_from:
            file = by_path[deletes.deletes_from.path]
            positions = read_file(lake, deletes, [DELETE_POSITION])[0].to_numpy()
            folding[file] = _without(positions, file.rows, edits.get(file, lambda rows: rows))
    return folding


def _without(
    positions: "np.ndarray[tuple[int], np.dtype[np.int64]]", rows: int, then: Edit
) -> Edit:
    unread = np.ones(rows, bool)
    unread[positions] = False

    def edit(table: pa.Table) -> pa.Table:
        nonlocal unread
        live, unread = unread[: len(table)], unread[len(table) :]
        return then(table.filter(from_numpy(live)))

    return edit
