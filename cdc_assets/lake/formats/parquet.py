"""Parquet, in the encodings that old Hive and Impala read too.

No encoding of times reads the same everywhere, so a lake has one of these:

micros      INT64, and a TIMESTAMP is flagged as UTC. Hive 4 moves those to its own zone.
micros_ntz  INT64, and none is flagged. Hive 3 cannot read any INT64 as a time.
int96       INT96. Hive 3.1 moves it to its own zone, and Hive 4 moves days before 1582.
int96_utc   INT96, with a footer key that keeps Hive 3.1 from moving it.
text        Strings, for dates too.

Values are PLAIN or in a dictionary. The delta encodings would be smaller and quicker, but Impala
and the vectorized readers of older Spark and Iceberg releases refuse them.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq

from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import Field

# These tell Spark and Hive which calendar old dates are in.
_PROLEPTIC = {"org.apache.spark.version": "3.5.0", "writer.date.proleptic": "true"}
_SAMPLE, _SAMPLE_BYTES = 512, 16 << 10
# A column is compressed only if that leaves at most this much of it.
_WORTH_COMPRESSING = 0.75
_PAGE_BYTES = 1 << 20


def encode(
    tables: Iterable[pa.Table],
    fields: Sequence[Field],
    timestamps: str,
    compression: str = "snappy",
    keys: Collection[str] = (),
) -> memoryview:
    sink = pa.BufferOutputStream()
    write(sink, tables, arrow_schema(fields), timestamps, compression, keys)
    return memoryview(sink.getvalue()).cast("B")


def write(
    sink: pa.NativeFile,
    tables: Iterable[pa.Table],
    schema: pa.Schema,
    timestamps: str,
    compression: str = "snappy",
    keys: Collection[str] = (),
) -> None:
    """Write each table as a row group. The columns in `keys` get statistics whatever their type."""
    writer = None
    for table in tables:
        if timestamps == "text":
            table = pa.table([as_text(column) for column in table.columns], table.column_names)
        elif timestamps == "micros_ntz":
            table = pa.table([_unzoned(column) for column in table.columns], table.column_names)
        if writer is None:
            encoded = pa.schema(
                field if field.type == type else field.with_type(type)
                for field, type in zip(schema, table.schema.types, strict=True)
            )
            writer = _writer(sink, encoded, table, timestamps, compression, keys)
        writer.write_table(pa.Table.from_arrays(table.columns, schema=writer.schema))
    if writer is None:
        write(sink, [schema.empty_table()], schema, timestamps)
    else:
        writer.add_key_value_metadata(_PROLEPTIC)
        if timestamps == "int96_utc":
            writer.add_key_value_metadata({"writer.time.zone": "UTC"})
        writer.close()


def decode(data: bytes, fields: Sequence[Field]) -> pa.Table:
    return _in_lake_types(_open(data).read([field.name for field in fields]), fields)


def row_groups(data: bytes, fields: Sequence[Field]) -> Iterator[pa.Table]:
    file, names = _open(data), [field.name for field in fields]
    for group in range(file.num_row_groups):
        yield _in_lake_types(file.read_row_group(group, names, use_threads=False), fields)


def _open(data: bytes) -> pq.ParquetFile:
    # Read as nanoseconds, the default, the year 9999 silently becomes 1816.
    return pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")


def _in_lake_types(table: pa.Table, fields: Sequence[Field]) -> pa.Table:
    schema = arrow_schema(fields)
    return pa.Table.from_arrays(
        [typed(table[each.name], each.type) for each in schema], schema=schema
    )


def _writer(
    sink: pa.NativeFile,
    schema: pa.Schema,
    first: pa.Table,
    timestamps: str,
    compression: str,
    keys: Collection[str],
) -> pq.ParquetWriter:
    columns = first.columns
    largest = max(column.get_total_buffer_size() for column in columns)
    return pq.ParquetWriter(
        sink,
        schema,
        version="1.0",
        data_page_version="1.0",
        compression={
            name: _codec(column, compression)
            for name, column in zip(schema.names, columns, strict=True)
        },
        use_deprecated_int96_timestamps=timestamps.startswith("int96"),
        use_dictionary=list(compress(schema.names, map(_repeats, columns))),
        # Those of other text cost a fifth of the time, and seldom let a reader skip anything.
        write_statistics=[
            field.name
            for field in schema
            if pa.types.is_primitive(field.type) or field.name in keys
        ],
        store_schema=False,
        # A page ends only between batches, and readers hold whole pages in memory.
        write_batch_size=min(16384, _PAGE_BYTES * len(first) // (largest + 1) + 1),
    )


def _codec(column: pa.ChunkedArray, compression: str) -> str:
    """Choose a column's codec by its type, and by what that saves on a sample."""
    # On text, zstd is as quick as snappy and leaves half as much. On numbers it is twice as slow.
    is_text = pa.types.is_string(column.type) or pa.types.is_binary(column.type)
    codec = compression if is_text else "snappy"
    # The places of nulls would count in the sample, but a file has none.
    if not column.num_chunks or not (is_text or _is_dense_number(column)):
        return codec
    values = column.chunk(column.num_chunks // 2).buffers()[-1]
    if values is None or values.size < _SAMPLE_BYTES:
        return codec
    sample = values.slice((values.size - _SAMPLE_BYTES) // 2, _SAMPLE_BYTES)
    return codec if pa.compress(sample, codec).size <= _WORTH_COMPRESSING * sample.size else "none"


def _is_dense_number(column: pa.ChunkedArray) -> bool:
    return pa.types.is_primitive(column.type) and not column.null_count


def _repeats(column: pa.ChunkedArray) -> bool:
    """Guess whether a dictionary pays. Parquet finds out only after building a large one."""
    if pa.types.is_dictionary(column.type):
        return True
    if len(column) < 8 * _SAMPLE or not pa.types.is_string(column.type):
        return False
    sample = column.slice(len(column) // 2, _SAMPLE)
    # Long values would fill the dictionary's page at once, and are slow to compare.
    return sample.nbytes < 256 * _SAMPLE and len(set(sample.to_pylist())) < _SAMPLE // 2


def _unzoned(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.timestamp("us")) if pa.types.is_timestamp(column.type) else column


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return _unzoned(column).cast(pa.string()) if pa.types.is_temporal(column.type) else column


def typed(column: pa.ChunkedArray, type: pa.DataType) -> pa.ChunkedArray:
    if column.type == type:
        return column
    return (column.cast(pa.timestamp("us")) if pa.types.is_timestamp(type) else column).cast(type)
