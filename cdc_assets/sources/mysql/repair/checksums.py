"""A row's checksum, as MySQL works it out and as the lake's values give the same.

Numbers and times make a weighted sum, the CRC-32s of the other values are mixed into that, and the
checksum is the CRC-32 of the result. That costs MySQL a third less than a CRC-32 of the row as
text. Where the sides write a value differently, rows are only compared that need not have been.
"""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdc_assets.engines.sql import quote
from cdc_assets.jit import Bytes, Int32s, Int64s, kernel, quotient
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.types import INTEGER_BITS, MOMENTS, TEXT
from cdc_assets.mysql import connection
from cdc_assets.mysql.binlog.kernels.framing import CRC_TABLES, crc32

# Keeps the sum positive, which MySQL's unsigned arithmetic insists on.
_BASE = 1 << 61
_PRIME = 4_294_967_291
# No value's term is this.
_NULL = 1 << 33
_SECONDS_TO_1970 = 62_167_219_200
_DIGITS, _GROUPS = 19, 7
_WEIGHTS = range(1009, 1 << 20, 2)
_PART_COLUMNS = 50


class _Term(NamedTuple):
    server: str
    lake: str


class Checksum:
    """A row's checksum. A wide row's is of parts, since both sides limit expression depth."""

    def __init__(self, schema: TableSchema, columns: Sequence[Column]) -> None:
        starts = range(0, len(columns) or 1, _PART_COLUMNS)
        self._parts = [_Part(schema, columns[at : at + _PART_COLUMNS]) for at in starts]
        servers = [part.server for part in self._parts]
        self.server = f"CRC32({_weighed(servers)})" if len(servers) > 1 else servers[0]
        # SELECT items of the lake, for `of`.
        self.items = [item for part in self._parts for item in part.items]

    def of(self, items: Sequence[pa.ChunkedArray]) -> Int64s:
        rest = iter(items)
        parts = [part.of([next(rest) for _ in part.items]) for part in self._parts]
        if len(parts) == 1:
            return parts[0]
        total: Int64s = _BASE + np.dot(_WEIGHTS[: len(parts)], parts)
        _finish(_digit_tables(), total)
        return total


class _Part:
    def __init__(self, schema: TableSchema, columns: Sequence[Column]) -> None:
        numbers, texts = [], []
        for column in columns:
            nullable = schema.definition.columns[schema.columns.index(column)].nullable
            if terms := _numbers(column):
                numbers += [_or_null(term) if nullable else term for term in terms]
            else:
                server, lake = _text(column)
                texts.append(_Term(f"IFNULL({server}, {_NULL})" if nullable else server, lake))
        mixed = _weighed([term.server for term in numbers])
        # Taking turns, so that two columns cannot swap their values unnoticed.
        for index, term in enumerate(texts):
            mixed = f"({mixed}) {'^+'[index % 2]} {term.server}"
        self.server = f"CRC32({mixed})"
        total = _weighed([term.lake for term in numbers])
        self.items = [f"CAST(COALESCE({total}, 0) AS BIGINT)", *(term.lake for term in texts)]

    def of(self, items: Sequence[pa.ChunkedArray]) -> Int64s:
        mixed = np.concatenate([np.from_dlpack(chunk) for chunk in items[0].chunks])
        for index, column in enumerate(items[1:]):
            values = column.combine_chunks()
            if pa.types.is_floating(values.type):
                values = values.view(pa.binary(8)).cast(pa.binary())
            valid, offsets, data = (
                np.frombuffer(each or b"", np.uint8) for each in values.buffers()
            )
            _mix(CRC_TABLES, valid, offsets.view(np.int32), data, values.offset, index % 2, mixed)
        _finish(_digit_tables(), mixed)
        return mixed


def _weighed(terms: Sequence[str]) -> str:
    products = (f"{term} * {by}" for term, by in zip(terms, _WEIGHTS, strict=False))
    return " + ".join([str(_BASE), *products])


def _or_null(term: _Term) -> _Term:
    return _Term(f"IFNULL({term.server}, {_NULL})", f"COALESCE({term.lake}, {_NULL})")


def _numbers(column: Column) -> list[_Term]:
    theirs, ours, kind = connection.quote(column.name), quote(column.stored), column.type
    if kind.name in (*INTEGER_BITS, "year", "bit"):
        if kind.name == "bigint" or (kind.length or 0) > 32:
            return [_Term(f"{theirs} % {_PRIME}", f"CAST({ours} % {_PRIME} AS BIGINT)")]
        return [_Term(theirs, f"CAST({ours} AS BIGINT)")]
    if kind.name not in MOMENTS or not column.raw:
        return []
    micros, raw = f"EPOCH_US({ours})", quote(column.raw.name)
    if kind.name == "timestamp" and not kind.scale:
        zero = f"CASE WHEN {raw} IS NOT NULL THEN 0 END"
        return [_Term(f"UNIX_TIMESTAMP({theirs})", f"COALESCE({micros} // 1000000, {zero})")]
    since_zero = f"({micros} + {_SECONDS_TO_1970 * 10**6})"
    digits = f"TRY_CAST(REGEXP_REPLACE({raw}[:19], '\\D', '', 'g') AS BIGINT)"
    seconds = _Term(
        f"IFNULL(TO_SECONDS({theirs}), CAST({theirs} AS SIGNED) % {_PRIME})",
        f"COALESCE({since_zero} // 1000000, {digits} % {_PRIME})",
    )
    fraction = _Term(
        f"MICROSECOND({theirs})",
        f"COALESCE({since_zero} % 1000000, TRY_CAST(RPAD({raw}[21:], 6, '0') AS BIGINT))",
    )
    return [seconds, fraction] if kind.scale else [seconds]


def _text(column: Column) -> _Term:
    theirs, ours, kind = connection.quote(column.name), quote(column.stored), column.type
    if kind.name in ("float", "double"):
        # The only way to the bits: the X of a point, after its SRID, byte order and type.
        theirs = f"SUBSTRING(CAST(POINT({theirs}, 0) AS BINARY), 10, 8)"
        ours = f"CAST({ours} AS DOUBLE)"
    elif kind.name == "decimal":
        # ZEROFILL implies UNSIGNED.
        theirs, ours = f"{theirs} + 0" if kind.unsigned else theirs, f"CAST({ours} AS TEXT)"
        if kind.lake.name == "decimal" and kind.precision == kind.scale:
            ours = f"REPLACE({ours}, '.', '0.')"
    elif kind.lake.name == "binary":
        theirs = f"CAST({theirs} AS BINARY)"
    elif kind.name not in (*TEXT, "enum", "set") or kind.charset not in ("utf8mb4", "utf8mb3"):
        theirs, ours = f"CONVERT({theirs} USING utf8mb4)", f"CAST({ours} AS TEXT)"
    return _Term(f"CRC32({theirs})", ours)


@kernel
def _mix(
    tables: Bytes, valid: Bytes, offsets: Int32s, data: Bytes, first: int, add: int, mixed: Int64s
) -> None:
    for row in range(len(mixed)):
        at, term = first + row, _NULL
        if len(valid) == 0 or valid[at >> 3] >> (at & 7) & 1:
            term = crc32(tables, data, int(offsets[at]), int(offsets[at + 1]))
        mixed[row] = mixed[row] + term if add else mixed[row] ^ term


@cache
def _digit_tables() -> Int64s:
    """Tabulate, for each group of three digits, the CRC-32 of each number with only those."""
    numbers = (value * 1000**group for group in range(_GROUPS) for value in range(1000))
    return np.array([zlib.crc32(b"%0*d" % (_DIGITS, number)) for number in numbers], np.int64)


@kernel
def _finish(tables: Int64s, mixed: Int64s) -> None:
    """Replace each number by its digits' CRC-32: the XOR of an odd number of groups'."""
    for row in range(len(mixed)):
        number, crc = mixed[row], 0
        for group in range(_GROUPS):
            rest = quotient(number, 1000)
            crc, number = crc ^ tables[1000 * group + number - 1000 * rest], rest
        mixed[row] = crc
