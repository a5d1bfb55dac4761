"""How `sql` and `tail` print rows. Bytes are written in hex, and numbers with all their digits."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cdc_assets.cli.terminal import count, grid, say
from cdc_assets.errors import ConfigError

TABLE_ROWS = 1000
_JSON = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def print_table(pieces: Iterator[pa.Table]) -> None:
    rows: list[tuple[str, ...]] = []
    total = 0
    for piece in pieces:
        shown = piece.slice(0, TABLE_ROWS - len(rows))
        columns = [_text(column).to_pylist() for column in shown.columns]
        rows += zip(*([_or_null(cell) for cell in column] for column in columns), strict=True)
        total += len(piece)
    numbers = [index for index, field in enumerate(piece.schema) if _is_number(field.type)]
    more = f", of which the first {TABLE_ROWS:,} are shown. For all: --format csv"
    say(
        grid(piece.column_names, rows, numbers),
        f"({count(total, 'row')}{more * (total > len(rows))})",
    )


def print_csv(pieces: Iterator[pa.Table]) -> None:
    for index, piece in enumerate(pieces):
        columns = [each if _is_number(each.type) else _text(each) for each in piece.columns]
        options = pyarrow.csv.WriteOptions(include_header=index == 0)
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names=piece.column_names), text, options)
        sys.stdout.buffer.write(text.getvalue())


def print_json(pieces: Iterator[pa.Table]) -> None:
    write, started = sys.stdout.buffer.write, False
    for piece in pieces:
        if len(set(piece.column_names)) < piece.num_columns:
            raise ConfigError("Two columns have one name, which JSON cannot hold. Use AS.")
        for lines in filter(None, _json_lines(piece)):
            write((b",\n" if started else b"[") + lines[:-1].replace(b"\n", b",\n"))
            started = True
    write(b"]\n" if started else b"[]\n")


def print_json_lines(parts: list[pa.Table], order: list[int]) -> None:
    """Print the rows of all the parts, joined, in this order."""
    lines = b"".join(each for part in parts for each in _json_lines(part)).splitlines(keepends=True)
    sys.stdout.buffer.writelines(lines[at] for at in order)
    sys.stdout.buffer.flush()


def _json_lines(piece: pa.Table) -> Iterator[bytes]:
    columns = [_for_json(each) for each in piece.columns]
    for batch in pa.table(columns, names=piece.column_names).to_batches(10_000):
        yield _JSON.encode_lines(batch.to_pylist())


def _for_json(column: pa.ChunkedArray) -> Any:
    if pa.types.is_float32(column.type):
        # Through text, or 1.1 would become 1.100000023841858.
        return pc.cast(_text(column), pa.float64())
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return pc.replace_substring(_text(column), " ", "T", max_replacements=1)
    return _text(column) if _is_bytes(column.type) else column


def _text(column: pa.ChunkedArray) -> Any:
    if _is_bytes(column.type):
        to_text: Callable[[Any], str] = bytes.hex
    elif pa.types.is_nested(column.type) or pa.types.is_interval(column.type):
        to_text = _json
    else:
        return pc.cast(column, pa.large_string())
    return pa.array([None if each is None else to_text(each) for each in column.to_pylist()], "str")


def _json(value: object) -> str:
    return _JSON.encode(value).decode()


def _or_null(cell: str | None) -> str:
    return "NULL" if cell is None else cell


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_number(kind: pa.DataType) -> bool:
    return any(
        is_(kind) for is_ in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


FORMATS = {"table": print_table, "csv": print_csv, "json": print_json}
