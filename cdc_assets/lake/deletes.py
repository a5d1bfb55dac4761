"""Delete files, which name deleted rows by their data file and position, as Iceberg has them."""

import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from cdc_assets.lake.files import read_bytes
from cdc_assets.lake.lake import Lake
from cdc_assets.model.arrow import arrow_schema, from_numpy, from_strings
from cdc_assets.model.deletes import DELETE_PATH, DELETE_POSITION
from cdc_assets.model.stream import DataFile, FileKind, FileReference
from cdc_assets.storage.log import Commit

Edit = Callable[[pa.Table], pa.Table]
Positions = npt.NDArray[np.int64]
# By a data file's path, its deleted rows in ascending order.
Deletes = dict[str, Positions]


def united(*parts: Deletes) -> Deletes:
    """Join deletes, leaving out the files that have none."""
    result: Deletes = {}
    for part in parts:
        for path, positions in part.items():
            if path in result and len(positions):
                both = np.sort(np.concatenate([result[path], positions]), kind="stable")
                result[path] = both[np.append(True, both[1:] != both[:-1])]
            elif len(positions):
                result[path] = positions
    return result


def without(deletes: Deletes, others: Deletes) -> Deletes:
    left = {
        path: np.setdiff1d(each, others[path], assume_unique=True) if path in others else each
        for path, each in deletes.items()
    }
    return united(left)


def write_deletes(
    lake: Lake, deletes: Deletes, version: int, path: str, commit: Commit
) -> DataFile:
    """Write a delete file, which appears at `path` with the commit."""
    targets = [FileReference(each, lake.store.url(each)) for each in deletes]
    targets.sort(key=lambda each: each.url)
    counts = [len(deletes[each.path]) for each in targets]
    indices = from_numpy(np.repeat(np.arange(len(targets), dtype=np.int32), counts))
    urls = pa.DictionaryArray.from_arrays(indices, from_strings(each.url for each in targets))
    positions = from_numpy(np.concatenate([deletes[each.path] for each in targets]))
    schema = arrow_schema([DELETE_PATH, DELETE_POSITION])
    schema = pa.schema(field.with_nullable(False) for field in schema)
    schema = schema.set(0, schema.field(0).with_type(urls.type))
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        version="1.0",
        # It is Iceberg's default, so every reader of delete files has it.
        compression="zstd",
        use_dictionary=[DELETE_PATH.name],
        store_schema=False,
    ) as writer:
        writer.write_table(pa.Table.from_arrays([urls, positions], schema=schema))
    data = memoryview(sink.getvalue()).cast("B")
    commit.upload(commit.stage(path), data)
    return DataFile(
        path,
        len(positions),
        len(data),
        version,
        zlib.crc32(data),
        kind=FileKind.POSITION_DELETE,
        deletes_from=tuple(targets),
        decoded_size=positions.nbytes,
    )


def read_deletes(lake: Lake, file: DataFile) -> Deletes:
    data = pa.BufferReader(read_bytes(lake, file))
    rows = pq.ParquetFile(data, read_dictionary=[DELETE_PATH.name]).read(use_threads=False)
    urls = rows[DELETE_PATH.name].combine_chunks()
    indices = np.from_dlpack(urls.indices)
    positions = np.from_dlpack(rows[DELETE_POSITION.name].combine_chunks())
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    paths = {each.url: each.path for each in file.deletes_from}
    names = urls.dictionary.to_pylist()
    pieces = zip(indices[starts], np.split(positions, starts[1:]), strict=True)
    return {paths[names[index]]: piece for index, piece in pieces}


def folding_deletes(
    lake: Lake, files: Sequence[DataFile], edits: Mapping[DataFile, Edit]
) -> dict[DataFile, Edit]:
    """Extend edits of a range so that they drop its deleted rows, whose positions would shift.

    Each edit is to be given its file's rows once, and in order.
    """
    deletes = united(*(read_deletes(lake, file) for file in files if file.deletes_from))
    return dict(edits) | {
        file: _dropping(deletes[file.path], file.rows, edits.get(file, lambda rows: rows))
        for file in files
        if file.path in deletes
    }


def _dropping(positions: Positions, rows: int, then: Edit) -> Edit:
    unread = np.ones(rows, bool)
    unread[positions] = False

    def edit(table: pa.Table) -> pa.Table:
        nonlocal unread
        live, unread = unread[: len(table)], unread[len(table) :]
        return then(table.filter(from_numpy(live)))

    return edit
