"""Cells as Arrow columns: the half of decoding that the binlog and table reads share."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cdc_assets.errors import CdcError
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.model.arrow import arrow_type
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import TEXT
from cdc_assets.mysql.decode import charsets
from cdc_assets.mysql.decode.kernels import documents, fill, text
from cdc_assets.mysql.decode.kernels.cells import MAX_SIZE, NULL, SIZE_BITS

_LAYOUT_FIELDS = fill.ODD + 1
_UNKNOWN_LABEL = 0xFFFFFFFF


class Mismatch(CdcError):
    """The bytes are damaged, or do not fit the table's definition. The reason quotes no value."""


class TooManyCells(Mismatch):
    """Too much to decode at once. Fewer events at a time may do."""


@dataclass(frozen=True)
class Conversion:
    """How one column's cells are converted. `kernels.fill` explains the numbers."""

    conversion: int
    width: int = 0
    detail: int = 0
    scale: int = 0
    # What the DEFERRED conversion starts from: "json", "zlib" or a character set.
    encoding: str = ""


def text_reading(charset: str | None) -> Conversion:
    if charset in (None, "utf8mb4", "utf8mb3", "binary"):
        return Conversion(fill.UTF8)
    return Conversion(fill.DEFERRED, encoding=str(charset))


def cells_of(values: Sequence[bytes | None]) -> tuple[Bytes, Int64s]:
    """Pack values into a buffer and its one column of cells."""
    sizes = np.array([len(value or b"") for value in values], np.int64)
    if sizes.sum() > MAX_SIZE:
        raise TooManyCells("the values of one batch of rows take more than 2 GB")
    cells = (np.cumsum(sizes) - sizes) << SIZE_BITS | sizes
    cells[[value is None for value in values]] = NULL
    return np.frombuffer(bytearray().join(filter(None, values)), np.uint8), cells.reshape(-1, 1)


def cell_bytes(buffer: Bytes, cell: int) -> bytes:
    start = cell >> SIZE_BITS
    return buffer[start : start + (cell & MAX_SIZE)].tobytes()


class ColumnBuilder:
    def __init__(
        self,
        columns: Sequence[ColumnDefinition],
        readings: Sequence[Conversion],
        json_quirks: int = 0,
    ) -> None:
        self._columns = columns
        self._readings = readings
        self._json_quirks = json_quirks
        self._types = [arrow_type(column.type.lake) for column in columns]
        self._plan = np.zeros((len(columns), fill.SCALE + 1), np.int64)
        labels = bytearray()
        for index, (column, reading) in enumerate(zip(columns, readings, strict=True)):
            width, detail, scale = reading.width, reading.detail, reading.scale
            if reading.conversion < fill.BYTES:
                width = self._types[index].byte_width
            elif reading.conversion in (fill.ENUM, fill.SET):
                detail, scale = _add_labels(labels, column), len(column.type.labels)
            self._plan[index] = index, reading.conversion, width, detail, scale
        self._labels = np.frombuffer(labels, np.uint8)

    def build(self, buffer: Bytes, cells: Int64s) -> tuple[Rows, list[int]]:
        """Build the rows, and list the columns that are null where a label is not known."""
        rows, unknown = Rows([]), []
        out, layout = self._fill(buffer, cells, self._plan)
        for index, place in enumerate(layout):
            conversion, raw = self._readings[index].conversion, None
            if conversion == fill.DEFERRED:
                array, raw = self._finish(index, buffer, cells, out, place)
            else:
                array = _array(self._types[index], len(cells), conversion, out, place)
            if place[fill.ODD]:
                if conversion == fill.UTF8:
                    array, raw = _repair_utf8(array)
                elif conversion == fill.MOMENT:
                    raw = self._impossible_moments(index, buffer, cells)
                else:
                    unknown.append(index)
            rows.columns.append(array)
            if raw is not None:
                rows.raw[index] = raw
        return rows, unknown

    def _fill(self, buffer: Bytes, cells: Int64s, plan: Int64s) -> tuple[pa.Buffer, Any]:
        layout = np.zeros((len(plan), _LAYOUT_FIELDS), np.int64)
        size = fill.lay_out(buffer, cells, plan, self._labels, layout)
        if size < 0:
            raise TooManyCells("a column of one batch of rows takes more than 2 GB")
        out = pa.allocate_buffer(size)
        done = fill.fill(buffer, cells, plan, self._labels, layout, np.frombuffer(out, np.uint8))
        if done < len(plan):
            raise self._damaged(plan[done, fill.COLUMN])
        return out, layout.tolist()

    def _damaged(self, index: int) -> Mismatch:
        column = self._columns[index]
        return Mismatch(f"a value of {column.name} is not a valid {column.type.name.upper()}")

    def _impossible_moments(self, index: int, buffer: Bytes, cells: Int64s) -> pa.Array:
        reading = self._readings[index]
        scale = -1 if self._columns[index].type.name == "date" else reading.scale
        plan = np.array([[index, fill.IMPOSSIBLE_MOMENT, 28, reading.detail, scale]], np.int64)
        out, [place] = self._fill(buffer, cells, plan)
        return _array(pa.string(), len(cells), fill.IMPOSSIBLE_MOMENT, out, place)

    def _finish(
        self, index: int, buffer: Bytes, cells: Int64s, out: pa.Buffer, place: list[int]
    ) -> tuple[pa.Array, pa.Array | None]:
        encoding, count = self._readings[index].encoding, len(cells)
        if encoding == "zlib":
            return self._inflate(index, buffer, cells)
        if encoding != "json" and encoding not in charsets.known():
            raise Mismatch(f"the character set {encoding} is not supported")
        offsets = np.frombuffer(out, np.int32, count + 1, place[fill.VALUES])
        lossy = np.zeros(count, np.uint8)
        # JSON's text is seldom much larger, and a buffer that nearly fits need not be copied.
        for growth in (1.25, documents.GROWTH) if encoding == "json" else (3,):
            room = int(growth * place[fill.DATA_SIZE]) + 8 * count + 2 * documents.SLACK
            data = pa.allocate_buffer(min(room, MAX_SIZE), resizable=True)
            outputs = offsets, np.frombuffer(data, np.uint8)
            if encoding == "json":
                stack, quirks = np.empty(documents.STACK_SHAPE, np.int64), self._json_quirks
                size = documents.to_json_text(buffer, cells, index, quirks, stack, *outputs)
            else:
                table = charsets.table(encoding)
                size = text.transcode(buffer, cells, index, *table, lossy, *outputs)
            if size >= 0:
                break
        else:
            raise self._damaged(index)
        data.resize(size, shrink_to_fit=2 * size < room)
        buffers = [_validity(out, place), pa.py_buffer(offsets), data]
        array = pa.Array.from_buffers(pa.string(), count, buffers, place[fill.NULLS])
        if encoding == "json":
            return _repair_utf8(array)
        if not lossy.any():
            return array, None
        originals: list[bytes | None] = [None] * count
        for row in np.flatnonzero(lossy).tolist():
            originals[row] = cell_bytes(buffer, int(cells[row, index])).hex().encode()
        return array, strings(originals)

    def _inflate(
        self, index: int, buffer: Bytes, cells: Int64s
    ) -> tuple[pa.Array, pa.Array | None]:
        try:
            values = [
                None if cell < 0 else _inflate(cell_bytes(buffer, cell))
                for cell in cells[:, index].tolist()
            ]
        except zlib.error:
            raise self._damaged(index) from None
        column = self._columns[index]
        is_text = column.type.name in TEXT
        reading = text_reading(column.type.charset) if is_text else Conversion(fill.BYTES)
        rows, _ = ColumnBuilder([column], [reading]).build(*cells_of(values))
        return rows.columns[0], rows.raw.get(0)


def strings(values: Sequence[bytes | None]) -> pa.Array:
    """Make an array of UTF-8 values, without the import of pandas that `pa.array` makes."""
    data, cells = cells_of(values)
    held = cells[:, 0] >= 0
    offsets = np.append(0, np.cumsum(np.where(held, cells[:, 0] & MAX_SIZE, 0))).astype(np.int32)
    buffers = [np.packbits(held, bitorder="little"), offsets, data]
    return pa.Array.from_buffers(pa.string(), len(values), [pa.py_buffer(b) for b in buffers])


def _validity(out: pa.Buffer, place: list[int]) -> pa.Buffer | None:
    start = place[fill.VALIDITY]
    return out.slice(start, place[fill.VALUES] - start) if place[fill.NULLS] else None


def _array(
    kind: pa.DataType, count: int, conversion: int, out: pa.Buffer, place: list[int]
) -> pa.Array:
    _, values, data, size, nulls, _ = place
    buffers = [_validity(out, place), out.slice(values, data - values)]
    if conversion >= fill.BYTES:
        buffers.append(out.slice(data, size))
    return pa.Array.from_buffers(kind, count, buffers, nulls)


def _add_labels(labels: bytearray, column: ColumnDefinition) -> int:
    texts = [label.encode(errors="replace") for label in column.type.labels]
    start = len(labels)
    entries = np.zeros((len(texts), 2), "<u4")
    entries[:, 1] = [len(label) for label in texts]
    entries[:, 0] = start + entries.nbytes + np.cumsum(entries[:, 1]) - entries[:, 1]
    entries[list(column.unsure_labels), 1] = _UNKNOWN_LABEL
    labels += entries.tobytes() + b"".join(texts)
    return start


def _repair_utf8(array: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """Replace surrogates, which servers accept as UTF-8 but no reader of the lake would."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        values = array.view(pa.binary()).to_pylist()
        repaired = [value and value.decode(errors="replace").encode() for value in values]
        pairs = zip(values, repaired, strict=True)
        return strings(repaired), strings([a.hex().encode() if a != b else None for a, b in pairs])
    return array, None


def _inflate(value: bytes) -> bytes:
    """Inflate a value of a COMPRESSED column: a header byte, then perhaps a size and a stream."""
    if value[:1] in (b"", b"\0"):
        return value[1:]
    start = 1 + (value[0] & 7)
    size = int.from_bytes(value[1:start], "big")
    if value[0] >> 4 != 8 or not 0 < size <= MAX_SIZE:
        raise zlib.error
    stream = zlib.decompressobj(-zlib.MAX_WBITS if value[0] & 8 else zlib.MAX_WBITS)
    inflated = stream.decompress(value[start:], size)
    if len(inflated) != size:
        raise zlib.error
    return inflated
