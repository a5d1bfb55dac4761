"""How `sql` and `tail` print rows. Bytes are written in hex, and numbers with all their digits."""

import sys
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from cdc_assets.cli.row_text import as_text, is_number, json_lines
from cdc_assets.cli.terminal import count, grid, say
from cdc_assets.errors import ConfigError
from cdc_assets.kafka.formats.columns import content

TABLE_ROWS = 1000


def print_table(pieces: Iterator[pa.Table]) -> None:
    rows: list[tuple[str, ...]] = []
    total = 0
    for piece in pieces:
        shown = piece.slice(0, TABLE_ROWS - len(rows))
        columns = [as_text(each.combine_chunks()).to_pylist() for each in shown.columns]
        rows += zip(*([_or_null(cell) for cell in column] for column in columns), strict=True)
        total += len(piece)
    numbers = [index for index, field in enumerate(piece.schema) if is_number(field.type)]
    summary = count(total, "row")
    if total > len(rows):
        summary += f", of which the first {TABLE_ROWS:,} are shown. For all: --format csv"
    say(grid(piece.column_names, rows, numbers), f"({summary})")


def print_csv(pieces: Iterator[pa.Table]) -> None:
    for index, piece in enumerate(pieces):
        columns = [
            each if is_number(each.type) else as_text(each.combine_chunks())
            for each in piece.columns
        ]
        options = pyarrow.csv.WriteOptions(include_header=index == 0)
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, names=piece.column_names), text, options)
        sys.stdout.buffer.write(text.getvalue())


def print_json(pieces: Iterator[pa.Table]) -> None:
    write, started = sys.stdout.buffer.write, False
    for piece in pieces:
        if len(set(piece.column_names)) < piece.num_columns:
            raise ConfigError("Two columns have one name, which JSON cannot hold. Use AS.")
        for lines in filter(len, json_lines([piece]).chunks):
            text = content(lines)[0][:-1].tobytes()
            write((b",\n" if started else b"[") + text.replace(b"\n", b",\n"))
            started = True
    write(b"]\n" if started else b"[]\n")


def print_lines(lines: pa.ChunkedArray) -> None:
    sys.stdout.buffer.writelines(content(chunk)[0].data for chunk in lines.chunks)
    sys.stdout.buffer.flush()


def _or_null(cell: str | None) -> str:
    return "NULL" if cell is None else cell


FORMATS = {"table": print_table, "csv": print_csv, "json": print_json}
