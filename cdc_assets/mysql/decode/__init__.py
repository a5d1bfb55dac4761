"""MySQL's row images as Arrow columns."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.jit import Bytes, Int32s, Int64s
from cdc_assets.model.arrow import allocate, from_numpy, typed
from cdc_assets.model.definition import TableDefinition
from cdc_assets.model.rows import INSERT, Rows
from cdc_assets.model.types import MOMENTS
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.decode.columns import (
    ColumnBuilder,
    Mismatch,
    TooManyCells,
    cell_bytes,
    cells_of,
    strings,
)
from cdc_assets.mysql.decode.json_diff import apply_diff, read_diffs
from cdc_assets.mysql.decode.kernels import documents
from cdc_assets.mysql.decode.kernels.cells import DIFF, MAX_SIZE, MISSING
from cdc_assets.mysql.decode.kernels.locate import (
    DELETE,
    PARTIAL_UPDATE,
    UPDATE,
    WRITE,
    locate_images,
)
from cdc_assets.mysql.decode.table_map import FieldType, read_table_map

__all__ = [
    "DELETE",
    "PARTIAL_UPDATE",
    "UPDATE",
    "WRITE",
    "Decoded",
    "Mismatch",
    "RowDecoder",
    "TooManyCells",
    "json_quirks",
]

# A partial image takes a few bytes in the log, but a whole row here.
MAX_CELLS = 1 << 24
_FIRST_GUESS_CELLS = 1 << 22


@dataclass
class Decoded:
    rows: Rows
    op: npt.NDArray[np.int8]
    # For each event, how many images it holds.
    images: Int32s
    # Rows by columns: true where the value is not known. None if all are.
    missing: npt.NDArray[np.bool_] | None = None
    # Why the table must be read again, if these rows may not tell all that happened to it.
    resnapshot_reason: str | None = None


def json_quirks(conn: Connection) -> int:
    """Find out how this server prints JSON, where releases differ."""
    if conn.mariadb or conn.version < (5, 7, 8):
        return 0
    sample = f"JSON_ARRAY(1e0, _utf8mb4 X'1F', X'{'00' * 60}', CAST('a' AS BINARY))"
    [(text,)] = conn.query(f"SELECT {sample}")
    signs = {
        "[1,": documents.BARE_WHOLE,
        "\x1f": documents.BARE_SEPARATOR,
        "\n": documents.BARE_NEWLINE,
        "type253": documents.OPAQUE_STRINGS,
    }
    return sum(quirk for sign, quirk in signs.items() if sign in text)


class RowDecoder:
    """Decodes one table's rows events. Threads may share it."""

    def __init__(self, definition: TableDefinition, table_map: bytes, json_quirks: int = 0) -> None:
        """Prepare for `table_map`, the event's body from the column count on, without checksum."""
        logged, self._readings = read_table_map(definition, table_map)
        self._definition = definition
        self._json_quirks = json_quirks
        self._builder = ColumnBuilder(definition.columns, self._readings, self._json_quirks)
        is_json = np.array([column.field == FieldType.JSON for column in logged])
        storage = [(column.prefix, column.size, 0) for column in logged]
        self._storage = np.array(storage, np.int64)
        self._storage[is_json, -1] = np.arange(1, is_json.sum() + 1)
        self._is_json = is_json[list(definition.places or range(len(definition.columns)))]
        self._short_row = sum(column.prefix or column.size for column in logged) // 2 + 1

    def decode(self, buffer: Bytes, starts: Int64s, ends: Int64s, kinds: Bytes) -> Decoded:
        """Decode the events `buffer[starts[i]:ends[i]]`, each from its column count on.

        The result does not point into `buffer`.
        """
        if len(buffer) > MAX_SIZE:
            raise TooManyCells("one batch of events takes more than 2 GB")
        width = len(self._storage)
        room = 2 + min(int((ends - starts).sum()) // self._short_row, _FIRST_GUESS_CELLS // width)
        images = np.empty(len(starts), np.int32)
        while True:
            cells, op = allocate((room, width), np.int64), np.empty(room, np.int8)
            count, partial = locate_images(
                buffer, starts, ends, kinds, self._storage, cells, op, images
            )
            if count < 0:
                raise Mismatch("a row in the log does not fit the table's columns")
            if count <= room:
                break
            if count * width > MAX_CELLS * (1 if len(starts) > 1 else 8):
                raise TooManyCells(f"{count:,} rows of {width} columns are too many at once")
            room = count
        cells = cells[:count]
        if places := self._definition.places:
            cells = np.ascontiguousarray(cells[:, places])
        rows, unknown = self._builder.build(buffer, cells)
        decoded = Decoded(rows, op[:count].copy(), images)
        if partial or unknown:
            self._complete(decoded, buffer, cells, unknown)
        if self._definition.versioned:
            decoded.resnapshot_reason = (
                "the log mixes a system-versioned table's history with its rows"
            )
        return decoded

    def _complete(self, decoded: Decoded, buffer: Bytes, cells: Int64s, unknown: list[int]) -> None:
        columns, rows = self._definition.columns, decoded.rows
        missing = cells[:, : len(columns)] <= MISSING
        inserted = decoded.op == INSERT
        for index in np.flatnonzero(missing[inserted].any(axis=0)).tolist():
            column = columns[index]
            if not column.computed and (column.nullable or column.default is not None):
                self._set_default(rows, index, missing[:, index] & inserted)
                missing[inserted, index] = False
        for index in np.flatnonzero(self._is_json).tolist():
            if diffs := np.flatnonzero(cells[:, index] <= DIFF).tolist():
                applied = self._apply_diffs(rows, index, diffs, buffer, cells)
                missing[applied, index] = False
                if len(applied) < len(diffs):
                    name = columns[index].name
                    decoded.resnapshot_reason = (
                        f"the log has a change to {name} without the JSON it changes"
                    )
        for index in unknown:
            is_null = np.from_dlpack(rows.columns[index].is_null().cast(pa.uint8())) == 1
            missing[:, index] |= is_null & (cells[:, index] >= 0)
            decoded.resnapshot_reason = (
                f"a row uses a label of {columns[index].name} that is not known"
            )
        decoded.missing = missing if missing.any() else None

    def _set_default(self, rows: Rows, index: int, where: npt.NDArray[np.bool_]) -> None:
        import pyarrow.compute as pc

        column, count = self._definition.columns[index], len(where)
        if column.default is None:
            return
        mask = from_numpy(where)
        if (value := typed(column, column.default)) is not None:
            rows.columns[index] = pc.if_else(mask, value[0], rows.columns[index])
        elif column.type.name in MOMENTS:
            others = rows.raw.get(index, pa.nulls(count, pa.string()))
            rows.raw[index] = pc.if_else(mask, strings([column.default.encode()])[0], others)
        else:
            raise Mismatch(f"the default of {column.name} does not fit its type")

    def _apply_diffs(
        self, rows: Rows, index: int, changed: list[int], buffer: Bytes, cells: Int64s
    ) -> list[int]:
        """Apply JSON diffs to their before-images, and return the rows where that worked."""
        diffs = [list(read_diffs(cell_bytes(buffer, DIFF - int(cells[r, index])))) for r in changed]
        column, reading = self._definition.columns[index], self._readings[index]
        builder = ColumnBuilder([column], [reading], self._json_quirks)
        formatted, _ = builder.build(*cells_of([value for each in diffs for *_, value in each]))
        values = iter(formatted.columns[0].view(pa.binary()).to_pylist())
        documents = rows.columns[index].view(pa.binary()).to_pylist()
        for row, each in zip(changed, diffs, strict=True):
            document = documents[row - 1]
            for operation, path, _ in each:
                value = next(values)
                document = document and apply_diff(document, operation, path, value)
            documents[row] = document
        rows.columns[index] = strings(documents)
        return [row for row in changed if documents[row] is not None]
