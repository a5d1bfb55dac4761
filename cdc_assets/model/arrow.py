"""Lake types and value text in Arrow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.schema import Field
from cdc_assets.model.types import LakeType

_TYPES = {
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
}


def arrow_type(lake: LakeType) -> pa.DataType:
    if lake.name == "decimal":
        return pa.decimal128(lake.precision, lake.scale)
    return _TYPES[lake.name]


def arrow_schema(fields: Iterable[Field]) -> pa.Schema:
    return pa.schema(map(_arrow_field, fields))


@lru_cache(4096)
def _arrow_field(field: Field) -> pa.Field:
    metadata = {"PARQUET:field_id": str(field.id)}
    return pa.field(field.name, arrow_type(field.type), metadata=metadata)


def allocate(shape: tuple[int, ...], dtype: Any) -> Any:
    """Allocate an array in Arrow's pool, which spares it the page faults of fresh memory."""
    size = int(np.dtype(dtype).itemsize) * math.prod(shape)
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def from_numpy(values: npt.NDArray[Any], type: pa.DataType | None = None) -> pa.Array:
    """Convert as `pa.array` does, which would import pandas: a third of a small capture."""
    if values.dtype == np.bool_:
        data, type = np.packbits(values, bitorder="little"), pa.bool_()
    else:
        data, type = np.ascontiguousarray(values), type or pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(type, len(values), [None, pa.py_buffer(data)])


def from_strings(values: Iterable[str]) -> pa.Array:
    return from_bytes([value.encode() for value in values], pa.string())


def from_bytes(encoded: list[bytes], type: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(type, len(encoded), buffers)


def in_runs(
    pieces: Iterable[pa.Table], size: float, rows: float = math.inf
) -> Iterator[Iterator[pa.Table]]:
    """Group tables or batches into runs that end on reaching so many bytes or rows.

    Use each run up before taking the next.
    """
    rest = iter(pieces)

    def run(piece: pa.Table | None) -> Iterator[pa.Table]:
        run_size = run_rows = 0
        while piece is not None:
            run_size, run_rows = run_size + piece.get_total_buffer_size(), run_rows + len(piece)
            yield piece
            piece = next(rest, None) if run_size < size and run_rows < rows else None

    return map(run, rest)


def typed(column: ColumnDefinition, text: str) -> pa.Array | None:
    """Convert value text to one value of the column's lake type. None if that cannot hold it."""
    try:
        return from_text([text], arrow_type(column.type.lake))
    except ValueError:
        return None


def from_text(texts: Sequence[str | None], type: pa.DataType) -> pa.Array:
    """Convert value text. Raises ValueError if the type cannot hold one."""
    given = [text for text in texts if text is not None]
    if pa.types.is_binary(type):
        values = from_bytes(list(map(bytes.fromhex, given)), type)
    elif pa.types.is_timestamp(type):
        # DuckDB gives the zone, which is always UTC.
        local = from_strings(text.removesuffix("+00") for text in given)
        values = local.cast(pa.timestamp("us")).cast(type)
    else:
        values = from_strings(given).cast(type)
    if len(given) == len(texts):
        return values
    present = np.array([text is not None for text in texts])
    places = from_numpy(np.cumsum(present) * present)
    return pa.concat_arrays([pa.nulls(1, type), values]).take(places)


def to_text(values: pa.Array) -> list[str | None]:
    """Convert each value to value text."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"))
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    return [None if value is None else _text(value) for value in values.to_pylist()]


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)
