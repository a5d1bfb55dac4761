"""Values as text and rows as JSON, built a column at a time."""

from collections.abc import Iterable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats import writing
from cdc_assets.kafka.formats.columns import content, join, only
from cdc_assets.kafka.messages import mask
from cdc_assets.machine import cores
from cdc_assets.storage.futures import side_by_side

_JSON = msgspec.json.Encoder(enc_hook=str, decimal_format="number")
# Few enough for their text to stay in the processor's cache.
_ROWS_AT_ONCE = 8192


def is_number(kind: pa.DataType) -> bool:
    return any(
        is_(kind) for is_ in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def as_text(values: pa.Array) -> pa.Array:
    """Format values, with null for NULL. Bytes are in hex, and nested values are JSON."""
    kind = values.type
    if _is_bytes(kind):
        return _hex(values.cast(pa.binary()))
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return only(_one_by_one(values), mask(values.is_valid()))
    if pa.types.is_timestamp(kind) and kind.tz == "UTC":
        # With a zone, Arrow takes many times as long.
        return join(values.cast(pa.timestamp(kind.unit)).cast(pa.string()), "Z")
    return values.cast(pa.string())


def json_lines(tables: Iterable[pa.Table]) -> pa.ChunkedArray:
    """Encode each row as an object and a line break."""
    batches = [each for table in tables for each in table.to_batches(_ROWS_AT_ONCE) if len(each)]
    return pa.chunked_array(side_by_side(_lines, batches, cores()), pa.string())


def _lines(rows: pa.RecordBatch) -> pa.Array:
    fields = dict(zip(rows.column_names, map(_as_json, rows.columns), strict=True))
    return join(*writing.members(fields), "\n")


def _as_json(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        return writing.numbers(_floats(values))
    if is_number(kind) or pa.types.is_boolean(kind):
        return writing.numbers(values)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return writing.quoted(pc.replace_substring(as_text(values), " ", "T", max_replacements=1))
    if pa.types.is_string(kind) or _is_bytes(kind):
        return writing.quoted(as_text(values))
    return _one_by_one(values)


def _floats(values: pa.Array) -> pa.Array:
    """Format floats so that no parser takes one for an integer. JSON has no NaN or infinity."""
    text = only(values, mask(pc.is_finite(values))).cast(pa.string())
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    return pc.if_else(whole, join(text, ".0"), text)


def _one_by_one(values: pa.Array) -> pa.Array:
    """Encode the types that no table has, and that only a query makes."""
    return pa.array([_JSON.encode(each) for each in values.to_pylist()], pa.string())


def _hex(values: pa.Array) -> pa.Array:
    data, bounds = content(values)
    ends = 2 * bounds.astype(np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(data.data.hex().encode())]
    text = pa.Array.from_buffers(pa.large_string(), len(values), buffers)
    return only(text.cast(pa.string()), mask(values.is_valid()))


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
