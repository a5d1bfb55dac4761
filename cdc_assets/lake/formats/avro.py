"""Avro container files, in the types that Hive's SerDe and Impala read, compressed by snappy.

Avro libraries take a Python object for each value, so the rows are encoded by kernels.
"""

import json
import secrets
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cdc_assets.config.lake import moments_as_text
from cdc_assets.errors import CdcError
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.lake.formats.parquet import as_text, typed
from cdc_assets.lake.kernels import avro as kernels
from cdc_assets.lake.kernels.avro import BYTES, DECIMAL, INTEGER
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import Field
from cdc_assets.model.types import MOMENTS, LakeType

_MAGIC = b"Obj\x01"
_BLOCK_BYTES = 1 << 20
_NO_NUMBERS, _NO_BYTES = np.empty(0, np.int64), np.empty(0, np.uint8)
_KINDS = {
    "int": (INTEGER, pa.int32()),
    "long": (INTEGER, pa.int64()),
    "float": (4, pa.float32()),
    "double": (8, pa.float64()),
    "boolean": (1, pa.uint8()),
    "string": (BYTES, pa.string()),
    "bytes": (BYTES, pa.binary()),
}


class Writer:
    """Builds one Avro file in memory."""

    def __init__(self, fields: Sequence[Field], timestamps: str = "micros") -> None:
        self._text = moments_as_text(timestamps, "avro")
        schema = schema_of(fields, timestamps)
        self._kinds = [_kind(field["type"][1])[0] for field in schema["fields"]]
        self._sync = secrets.token_bytes(16)
        metadata = (b"avro.schema", json.dumps(schema).encode(), b"avro.codec", b"snappy")
        self.data = bytearray(_MAGIC + _long(2))
        self.data += b"".join(_long(len(each)) + each for each in metadata) + _long(0) + self._sync

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        columns = [
            _buffers(kind, as_text(column) if self._text else column)
            for kind, column in zip(self._kinds, table.columns, strict=True)
        ]
        sizes = np.zeros(len(table), np.int64)
        for column in columns:
            kernels.measure(*column, sizes)
        starts = np.concatenate([[0], np.cumsum(sizes)])
        first = 0
        while first < len(table):
            end = min(int(np.searchsorted(starts, starts[first] + _BLOCK_BYTES)), len(table))
            block = np.empty(starts[end] - starts[first], np.uint8)
            ends = starts[first:end] - starts[first]
            for column in columns:
                kernels.write(*column, first, ends, block)
            packed = pa.compress(block, "snappy")
            self.data += _long(end - first) + _long(len(packed) + 4)
            self.data += packed
            self.data += zlib.crc32(block.data).to_bytes(4, "big") + self._sync
            first = end


def schema_of(fields: Sequence[Field], timestamps: str) -> dict[str, Any]:
    """Return the Avro schema of a file with these fields."""
    types = [_avro_type(field.type, moments_as_text(timestamps, "avro")) for field in fields]
    columns = [
        {"name": field.name, "type": ["null", type], "default": None, "field-id": field.id}
        for field, type in zip(fields, types, strict=True)
    ]
    return {"type": "record", "name": "row", "fields": columns}


def encode(
    tables: Iterable[pa.Table],
    fields: Sequence[Field],
    timestamps: str,
    compression: str = "snappy",
    keys: Collection[str] = (),
) -> memoryview:
    writer = Writer(fields, timestamps)
    for table in tables:
        writer.add(table)
    return memoryview(writer.data)


def decode(data: bytes, fields: Sequence[Field]) -> pa.Table:
    file = np.frombuffer(data, np.uint8)
    stored, at = _header(file)
    places = {field["name"]: index for index, field in enumerate(stored)}
    kinds, types = zip(*(_kind(field["type"][1]) for field in stored), strict=True)
    wanted = [places[field.name] for field in fields]
    chunks: list[list[pa.Array]] = [[] for _ in fields]
    for count, block in _blocks(file, at):
        numbers, starts = np.empty((2, len(kinds), count), np.int64)
        if not kernels.scan(block, np.array(kinds), numbers, starts):
            raise _damaged()
        for chunk, index in zip(chunks, wanted, strict=True):
            chunk.append(_array(kinds[index], types[index], block, numbers[index], starts[index]))
    schema = arrow_schema(fields)
    columns = [
        typed(pa.chunked_array(chunk, types[index]), field.type)
        for chunk, index, field in zip(chunks, wanted, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _avro_type(type: LakeType, text: bool) -> Any:
    return "string" if text and type.name in MOMENTS else type.avro


def _kind(type: Any) -> tuple[int, pa.DataType]:
    if isinstance(type, str):
        return _KINDS[type]
    if type["logicalType"] == "decimal":
        return DECIMAL, pa.decimal128(type["precision"], type["scale"])
    return _KINDS[type["type"]]


def _buffers(kind: int, column: pa.ChunkedArray) -> tuple[int, Bytes, Int64s, Bytes]:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    elif pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    bitmap, values, *rest = (np.frombuffer(each or b"", np.uint8) for each in array.buffers())
    start, end = array.offset, array.offset + len(array)
    valid = np.ones(len(array), np.uint8)
    if array.null_count:
        valid = np.unpackbits(bitmap, count=end, bitorder="little")[start:]
    if kind == BYTES:
        offsets = values[4 * start : 4 * end + 4].view(np.int32)
        return kind, valid, offsets.astype(np.int64), rest[0]
    width = array.type.bit_width // 8
    values = values[width * start : width * end]
    if kind == INTEGER:
        return kind, valid, values.view(f"i{width}").astype(np.int64, copy=False), _NO_BYTES
    return kind, valid, _NO_NUMBERS, values


def _array(kind: int, type: pa.DataType, block: Bytes, numbers: Int64s, starts: Int64s) -> pa.Array:
    buffers: list[Any] = [np.packbits(starts >= 0, bitorder="little")]
    if kind == BYTES:
        buffers.append(np.concatenate([[0], np.cumsum(numbers)]).astype(np.int32))
    if kind == INTEGER:
        buffers.append(numbers.astype(f"i{type.bit_width // 8}"))
    else:
        size = numbers.sum() if kind == BYTES else len(starts) * type.bit_width // 8
        buffers.append(np.zeros(size, np.uint8))
        kernels.gather(kind, block, numbers, starts, buffers[-1])
    return pa.Array.from_buffers(type, len(starts), [pa.py_buffer(each) for each in buffers])


def _header(file: Bytes) -> tuple[list[Any], int]:
    """Return the fields of a file that `Writer` made, and where its first block starts."""
    at, parts = len(_MAGIC) + 1, []
    for _ in range(4):
        size, at = kernels.read_long(file, at)
        parts.append(file[at : at + size].tobytes())
        at += max(size, 0)
    if parts[::2] != [b"avro.schema", b"avro.codec"]:
        raise _damaged()
    return json.loads(parts[1])["fields"], at + 17


def _blocks(file: Bytes, at: int) -> Iterator[tuple[int, Bytes]]:
    while at < len(file):
        count, at = kernels.read_long(file, at)
        size, at = kernels.read_long(file, at)
        # Snappy begins with the length, as a varint without Avro's zigzag.
        half, _ = kernels.read_long(file, at)
        length = (half << 1) ^ (half >> 63)
        if not (4 < size <= len(file) - at - 16 and 0 < count <= length < 2**32):
            raise _damaged()
        try:
            block = pa.decompress(file[at : at + size - 4], length, "snappy")
        except OSError:
            raise _damaged() from None
        if zlib.crc32(block).to_bytes(4, "big") != file[at + size - 4 : at + size].tobytes():
            raise _damaged()
        yield count, np.frombuffer(block, np.uint8)
        at += size + 16


def _long(value: int) -> bytes:
    """Encode a value that is not negative as Avro's long."""
    groups = [(2 * value >> shift) & 127 for shift in range(0, value.bit_length() + 1, 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def _damaged() -> CdcError:
    return CdcError("An Avro file of the lake is damaged. Restore it from a backup.")
