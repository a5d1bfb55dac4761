"""Reading and writing Hudi's base files.

In memory, a file's rows have the meta columns that differ from row to row, and then the table's.
"""

import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdc_assets.errors import DamagedFile
from cdc_assets.lake.files import laid_out, with_fields
from cdc_assets.lake.formats import parquet
from cdc_assets.model.arrow import arrow_type, from_numpy, from_strings
from cdc_assets.model.schema import TEXT
from cdc_assets.sinks.hudi.schema import (
    COMMIT_SEQNO,
    COMMIT_TIME,
    META_FIELDS,
    RECORD_KEY,
    HudiSchema,
)
from cdc_assets.sinks.hudi.table import Counts, FileGroup, HudiTable, Write
from cdc_assets.storage.stores.remote import RemoteStore

# In memory. With wide rows, this ends a file group before the limit of rows does.
GROUP_BYTES = 128 << 20
_ROW_META = (COMMIT_TIME, COMMIT_SEQNO, RECORD_KEY)


def stamped(rows: pa.Table, write: Write) -> pa.Table:
    """Add the meta columns of this write to rows that have a record key."""
    prefix, nothing = from_strings([f"{write.instant}_{next(write.tasks)}_", ""])
    columns = {
        COMMIT_TIME.name: _repeated(write.instant, len(rows)),
        COMMIT_SEQNO.name: pc.binary_join_element_wise(
            prefix, from_numpy(np.arange(len(rows))).cast(pa.string()), nothing
        ),
        RECORD_KEY.name: rows[RECORD_KEY.name],
    }
    for field in write.shape.fields:
        column = parquet.as_text(rows[field.name]) if field.type == TEXT else rows[field.name]
        columns[field.name] = parquet.typed(column, arrow_type(field.type))
    return laid_out(columns, [*_ROW_META, *write.shape.fields], len(rows))


def read(table: HudiTable, group: FileGroup, shape: HudiSchema) -> pa.Table:
    path = table.path(group.path)
    try:
        data = table.store.read(path)
    except FileNotFoundError:
        raise DamagedFile(table.store.url(path), "is missing") from None
    if zlib.crc32(data) != group.crc32:
        raise DamagedFile(table.store.url(path), "has changed since it was committed")
    fields = [*_ROW_META, *shape.fields]
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=[COMMIT_TIME.name])
    present = set(file.schema_arrow.names)
    rows = file.read([field.name for field in fields if field.name in present], use_threads=False)
    return with_fields(rows, fields)


def read_keys(table: HudiTable, group: FileGroup) -> pa.ChunkedArray:
    """Read a group's record keys, and fetch only that column's bytes."""
    store, path = table.store, table.path(group.path)
    try:
        if isinstance(store, RemoteStore):
            filesystem, root = store.filesystem()
            file = filesystem.open(f"{root}/{path}")
        else:
            file = pa.OSFile(f"{store.folder}/{path}")
        with closing(file):
            keys = pq.ParquetFile(file, pre_buffer=False).read([RECORD_KEY.name], use_threads=False)
        return keys[0]
    except (OSError, pa.ArrowException):
        raise DamagedFile(store.url(path), "cannot be read") from None


def put(
    write: Write,
    partition: str,
    rows: pa.Table,
    bounds: tuple[str, str],
    counts: Counts,
    earlier: FileGroup | None = None,
) -> None:
    """Write the next base file of the earlier group, or the first of a new one."""
    group_id = earlier.id if earlier else f"{uuid.uuid4()}-0"
    group = FileGroup(group_id, partition, *bounds, write.instant, len(rows))
    times = rows[COMMIT_TIME.name].unify_dictionaries()
    meta = [times, *rows.columns[1:3]]
    meta += [_repeated(text, len(rows)) for text in (partition, group.file_name)]
    fields = [*META_FIELDS, *write.shape.fields]
    whole = pa.Table.from_arrays([*meta, *rows.columns[3:]], [field.name for field in fields])
    sink = pa.BufferOutputStream()
    parquet.write(sink, [whole], whole.schema, "micros")
    write.put(group, earlier, memoryview(sink.getvalue()).cast("B"), counts)


def pieces(rows: pa.Table, count: int) -> Iterator[pa.Table]:
    each = -(-len(rows) // count)
    return (rows.slice(start, each) for start in range(0, len(rows), each))


def _repeated(text: str, count: int) -> pa.Array:
    indices = from_numpy(np.zeros(count, np.int32))
    return pa.DictionaryArray.from_arrays(indices, from_strings([text]), safe=False)
