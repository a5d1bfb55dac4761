"""Reading a table's rows, in the binary protocol: it is the fastest, and keeps a FLOAT's bits."""

import re
import struct
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from pymysql.converters import escape_string

from cdc_assets.errors import CdcError
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.model.arrow import allocate, to_text
from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import MOMENTS, TEXT, ColumnType
from cdc_assets.mysql.connection import MAX_PACKET, Connection, ServerError, quote, quote_table
from cdc_assets.mysql.decode import charsets
from cdc_assets.mysql.decode.kernels.locate import frame_rows
from cdc_assets.mysql.decode.results import ResultDecoder
from cdc_assets.mysql.throttle import bulk_read, rows_a_query

_PREPARE, _EXECUTE, _CLOSE = 0x16, 0x17, 0x19
_END = 0xFE
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?|True|False")
# A batch holds this much, or one larger row.
_BATCH_BYTES, _BATCH_CELLS = 1 << 21, 1 << 19
# Well within the memory that the server's range optimizer may use.
_KEYS_AT_ONCE = 1000
_ANY_NUMBER = ColumnDefinition("n", ColumnType("bigint"))


def read_rows(
    conn: Connection,
    name: TableName,
    definition: TableDefinition,
    where: str = "",
    left_out: Collection[int] = (),
) -> Iterator[Rows]:
    """Read a table's rows in batches, with the same values as the binlog gives.

    The columns at the places `left_out` are never selected, and are null.
    """
    places = [at for at in range(len(definition.columns)) if at not in left_out]
    columns = [definition.columns[at] for at in places]
    names = ", ".join(quote(column.name) for column in columns) or "CAST(0 AS SIGNED)"
    sql = f"SELECT {names} FROM {quote_table(name)}" + (f" WHERE {where}" if where else "")
    with bulk_read(conn) as pace, closing(select(conn, sql, columns or [_ANY_NUMBER])) as batches:
        for rows in batches:
            pace.count(len(rows))
            yield _spread(rows, places, len(definition.columns)) if left_out else rows


def _spread(rows: Rows, places: list[int], width: int) -> Rows:
    read, nulls = dict(zip(places, rows.columns, strict=False)), pa.nulls(len(rows))
    raw = {places[at]: values for at, values in rows.raw.items()}
    return Rows([read.get(at, nulls) for at in range(width)], raw)


def read_keys(
    conn: Connection,
    name: TableName,
    definition: TableDefinition,
    keys: Rows,
    left_out: Collection[int] = (),
) -> Iterator[Rows]:
    """Read the rows with these keys, as the server compares them: "a" may find "A"."""
    columns = [definition.columns[definition.index(part)] for part in definition.key]
    names = [_searchable(column) for column in columns]
    values = [
        literals(column.type, keys.columns[index], keys.raw.get(index))
        for index, column in enumerate(columns)
    ]
    wanted = list(dict.fromkeys(zip(*values, strict=True)))
    for start in range(0, len(wanted), _KEYS_AT_ONCE):
        # Unlike IN, this compares each value in its column's own type and uses the index.
        where = " OR ".join(
            " AND ".join(f"{column} = {value}" for column, value in zip(names, key, strict=True))
            for key in wanted[start : start + _KEYS_AT_ONCE]
        )
        yield from read_rows(conn, name, definition, where, left_out)


def _searchable(column: ColumnDefinition) -> str:
    # A FLOAT(M,D) can hold a value just past its own limit, which its index does not find.
    rounded = column.type.name in ("float", "double") and column.type.scale is not None
    return quote(column.name) + (" + 0e0" if rounded else "")


def literals(kind: ColumnType, values: pa.Array, raw: pa.Array | None) -> list[str]:
    """Format each value as a SQL literal that is compared in the column's own order."""
    originals = [None] * len(values) if raw is None else raw.to_pylist()
    return [_literal(kind, *each) for each in zip(to_text(values), originals, strict=True)]


def _literal(kind: ColumnType, text: str | None, original: str | None) -> str:
    """Format one value. It may come from a Kafka message, so its type vouches for nothing."""
    if kind.name in MOMENTS and original:
        text = original
    if text is None:
        return "NULL"
    if kind.name in TEXT or kind.name in ("enum", "set"):
        if original and kind.charset in charsets.known() | {"utf8mb3", "utf8mb4", None}:
            return f"_{kind.charset or 'utf8mb4'} X'{bytes.fromhex(original).hex()}'"
        return f"_utf8mb4 X'{text.encode().hex()}'"
    if kind.lake.name == "binary":
        return f"X'{text}'"
    if kind.name == "time":
        return f"CAST('{escape_string(text)}' AS TIME(6))"
    if kind.name in ("uuid", "inet4", "inet6") or not _NUMBER.fullmatch(text):
        return f"'{escape_string(text)}'"
    return f"{text}e0" if kind.name in ("float", "double") and "e" not in text else text


def select(conn: Connection, sql: str, columns: Sequence[ColumnDefinition]) -> Generator[Rows]:
    """Read a query's rows in batches. Leaving before the last one closes the connection."""
    with conn.unconverted():
        conn.send(_PREPARE, sql.encode())
        statement, count = struct.unpack_from("<xIH", conn.read_packet())
        try:
            for _ in range(count + 1):
                conn.read_packet()
            conn.send(_EXECUTE, struct.pack("<IBI", statement, 0, 1))
            _, *descriptions, _ = (conn.read_packet() for _ in range(count + 2))
            decoder = ResultDecoder(columns, descriptions)
            # Under a limit, a batch is at most half a second's rows.
            most_rows = rows_a_query(conn.source, max(1, _BATCH_CELLS // count), 0.5)
            for batch in _batches(conn, most_rows):
                yield decoder.decode(*batch)
        except ServerError:
            conn.close()
            raise
        except BaseException:
            conn.give_up(sql)
            raise
        conn.send(_CLOSE, struct.pack("<I", statement))


def _batches(conn: Connection, most_rows: int) -> Iterator[tuple[Bytes, Int64s, Int64s]]:
    """Yield a buffer, and where rows start and end in it, until the result set ends."""
    buffer: Bytes = allocate((_BATCH_BYTES,), np.uint8)
    view = buffer.data
    starts, ends = allocate((2, most_rows), np.int64)
    count = at = filled = 0
    while True:
        found, at = frame_rows(buffer, at, filled, starts[count:], ends[count:])
        count += found
        size = int.from_bytes(view[at : at + 3], "little") if filled - at > 4 else 0
        # Only a row begins with 0, so a whole packet that was not framed ends the result.
        whole = size and at + 4 + size <= filled
        if not whole and count < most_rows and at + max(4 + size, 5) <= len(buffer):
            filled += conn.read_into(view[filled:])
            continue
        if count:
            yield buffer, starts[:count], ends[:count]
        if whole and view[at + 4] == _END:
            return
        if whole and view[at + 4]:
            raise conn.packet_error(bytes(view[at + 4 : at + 4 + size]))
        if 4 + size > len(buffer):
            row = _large_row(conn, size, view[at + 4 : filled])
            starts[0], ends[0] = 0, len(row)
            yield row, starts[:1], ends[:1]
            at = filled
        view[: filled - at] = view[at:filled]
        count, at, filled = 0, 0, filled - at


def _large_row(conn: Connection, size: int, start: memoryview) -> Bytes:
    """Read the rest of a row whose first packet has this size."""
    row, due, limit = bytearray(start), size - len(start), conn.source.max_row_size
    while len(row) + due <= limit:
        row += conn.read_exactly(due)
        if size < MAX_PACKET:
            return np.frombuffer(row, np.uint8)
        size = due = int.from_bytes(conn.read_exactly(4)[:3], "little")
    raise CdcError(
        f"It has a row of more than {limit.human_readable()}. Raise the source's max_row_size, "
        "which takes about six times as much memory, or put the table under exclude."
    )
