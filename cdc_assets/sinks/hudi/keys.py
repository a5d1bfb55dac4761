"""Record keys, and the order in which file groups divide them.

Keys go by length and then by their bytes, which for whole numbers is their own order. So new rows
meet in the last file group, and one rule serves keys of every type. A key's *place* is text that
sorts that way.

In a table without a key, the record key is a hash of the row and then the number of the copy.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines.sql import as_text, quote, string
from cdc_assets.errors import CdcError
from cdc_assets.lake import layout
from cdc_assets.model.schema import SEQ, TEXT, Column, TableSchema
from cdc_assets.sinks.hudi.schema import RECORD_KEY, HudiSchema

PARTITION = "_cdc_partition"
ORDER = f"ORDER BY {PARTITION}, STRLEN({RECORD_KEY.name}), {RECORD_KEY.name}"
_HASH_LENGTH = 32


def identity_sql(schema: TableSchema, shape: HudiSchema) -> str:
    """Build SQL for what one row's images have in common: its record key, or else its hash."""
    if not schema.key:
        columns = [column for column in schema.columns if column.fields]
        texts = [_text(column, ",") for column in sorted(columns, key=lambda column: column.id)]
        return f"MD5(CONCAT_WS(',', '', {', '.join(texts)}))" if texts else "MD5('')"
    if len(schema.key) == 1:
        return _text(schema.key[0], "")
    named = zip(shape.key, schema.key, strict=True)
    parts = [f"{string(f'{name}:')} || {_text(column, ',')}" for name, column in named]
    return " || ',' || ".join(parts)


def record_key_sql(schema: TableSchema, shape: HudiSchema) -> str:
    identity = identity_sql(schema, shape)
    if schema.key:
        return identity
    copy = f"ROW_NUMBER() OVER (PARTITION BY {identity} ORDER BY {SEQ.name})"
    return f"{identity} || PRINTF('_%010d', {copy})"


def partition_sql(schema: TableSchema, shape: HudiSchema) -> str:
    """Build SQL for text that is the same for the rows of one partition, for `by_partition`."""
    stored = {field.id: field for field in schema.fields}
    ids = {field.name: field.id for field in shape.fields}
    texts = [as_text(stored[ids[name]]) for name in shape.partition_by]
    levels = [f"HEX(COALESCE(NULLIF({text}, '{layout.NULL_PARTITION}'), ''))" for text in texts]
    return " || '/' || ".join(levels) or "''"


def by_partition(rows: pa.Table, shape: HudiSchema) -> Iterator[tuple[str, pa.Table]]:
    """Split rows that are in ORDER by partition path."""
    while len(rows):
        first = rows[PARTITION][0].as_py()
        end = bisect_right(rows[PARTITION], first, key=_value)
        values = [bytes.fromhex(level).decode() for level in first.split("/")]
        levels = list(map(layout.partition_level, shape.partition_by, values))
        for name, value, level in zip(shape.partition_by, values, levels, strict=False):
            # Readers prune by the folder's name, so a digest will not do.
            if value and unquote(level) != f"{name}={value}":
                raise CdcError(
                    f"A value of {name} is too long for the name of a partition's folder. "
                    "Take that column out of partition_by."
                )
        yield "/".join(levels), rows.slice(0, end)
        rows = rows.slice(end)


def identities(record_keys: pa.ChunkedArray, shape: HudiSchema) -> pa.ChunkedArray:
    return record_keys if shape.key else pc.utf8_slice_codeunits(record_keys, 0, _HASH_LENGTH)


def in_order(rows: pa.Table) -> pa.Table:
    keys = rows[RECORD_KEY.name]
    by = pa.Table.from_arrays([pc.binary_length(keys), keys], ["length", "key"])
    return rows.take(pc.sort_indices(by, [("length", "ascending"), ("key", "ascending")]))


def place(identity: pa.Scalar) -> str:
    text = _value(identity)
    return f"{len(text.encode()):010}{text}"


def between(ordered: pa.ChunkedArray, low: str, high: str) -> pa.ChunkedArray:
    start = bisect_left(ordered, low, key=place)
    return ordered[start : bisect_right(ordered, high, start, key=place)]


def _value(scalar: pa.Scalar) -> str:
    value: str = scalar.as_py()
    return value


def _text(column: Column, separator: str) -> str:
    """Format a key's value as Hudi does, with escapes so that no two keys become one."""
    choices = [f"'\\x' || {quote(column.raw.name)}"] if column.raw else []
    if column.value:
        text = as_text(column.value)
        if column.value.type == TEXT:
            for special in filter(None, ("\\", "__null__", separator)):
                text = f"REPLACE({text}, '{special}', '\\{special}')"
        choices.append(text)
    return f"COALESCE({', '.join(choices)}, '__null__')"
