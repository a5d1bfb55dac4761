"""Rows of the binary protocol, decoded as the same rows in the log are."""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cdc_assets.errors import CdcError
from cdc_assets.jit import Bytes, Int64s
from cdc_assets.model.arrow import allocate
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.rows import Rows
from cdc_assets.model.types import INTEGER_BITS, MOMENTS, TEXT, ColumnType
from cdc_assets.mysql.decode.columns import ColumnBuilder, Conversion, Mismatch, text_reading
from cdc_assets.mysql.decode.kernels import fill, moments
from cdc_assets.mysql.decode.kernels.locate import locate_rows
from cdc_assets.mysql.decode.table_map import NUMBERS, FieldType

_SIZES = {
    FieldType.TINY: 1,
    FieldType.SHORT: 2,
    FieldType.YEAR: 2,
    FieldType.LONGLONG: 8,
    FieldType.DOUBLE: 8,
}
_SIZES |= {FieldType.INT24: 4, FieldType.LONG: 4, FieldType.FLOAT: 4}
_FIELDS = NUMBERS | {"decimal": FieldType.NEWDECIMAL, "bit": FieldType.BIT, "date": FieldType.DATE}
_FIELDS |= {
    "datetime": FieldType.DATETIME,
    "timestamp": FieldType.TIMESTAMP,
    "time": FieldType.TIME,
}
_UNSIGNED_FLAG = 32


class ResultDecoder:
    """Decodes a result set whose text comes unconverted (character_set_results = binary)."""

    def __init__(self, columns: Sequence[ColumnDefinition], descriptions: Sequence[bytes]) -> None:
        """Check `descriptions`, the result's column-definition packets, against the columns."""
        sizes = []
        for column, description in zip(columns, descriptions, strict=True):
            field, flags = struct.unpack("<BH", description[-6:-3])
            name = column.type.name
            fits = field == _FIELDS[name] if name in _FIELDS else field not in _FIELDS.values()
            if name in INTEGER_BITS:
                fits &= column.type.unsigned == bool(flags & _UNSIGNED_FLAG)
            if not fits:
                raise Mismatch(f"{column.name} is no longer this {name.upper()}")
            sizes.append(_SIZES.get(field, 0))
        self._labelled = {index for index, column in enumerate(columns) if column.type.labels}
        self._columns = columns
        self._sizes = np.array(sizes, np.int64)
        self._builder = ColumnBuilder(columns, [_reading(column.type) for column in columns])

    def decode(self, buffer: Bytes, starts: Int64s, ends: Int64s) -> Rows:
        cells = allocate((len(starts), len(self._sizes)), np.int64)
        if locate_rows(buffer, starts, ends, self._sizes, cells) < 0:
            raise Mismatch("a row from the server does not fit its own columns")
        rows, _ = self._builder.build(buffer, cells)
        for index in self._labelled & rows.raw.keys():
            _check_labels(
                self._columns[index], rows.columns[index].filter(rows.raw[index].is_valid())
            )
        # The log has only a label's number, so it never gives the original bytes.
        rows.raw = {index: raw for index, raw in rows.raw.items() if index not in self._labelled}
        return rows


def _check_labels(column: ColumnDefinition, values: pa.Array) -> None:
    """Refuse labels that are no text, if the binlog's rows would get other ones."""
    texts = values.unique().to_pylist()
    if column.type.name == "set":
        texts = ",".join(texts).split(",")
    if not column.unsure_labels and not set(texts) <= {"", *column.type.labels}:
        raise CdcError(
            f"Its column {column.name} has a label that is no text in its character set, as "
            "CONVERT TO can leave, and the server does not print it.",
            "Declare the labels again, with ALTER TABLE ... MODIFY.",
        )


def _reading(kind: ColumnType) -> Conversion:
    name, scale = kind.name, kind.scale or 0
    if name in NUMBERS:
        return Conversion(
            fill.SIGNED if name in INTEGER_BITS and not kind.unsigned else fill.UNSIGNED
        )
    if name == "bit":
        return Conversion(fill.BITS)
    if name == "decimal":
        is_text = kind.lake.name == "text"
        return Conversion(
            fill.UNFILLED if is_text else fill.DECIMAL_TEXT, 0, kind.precision or 10, scale
        )
    if name in MOMENTS or name == "time":
        return Conversion(
            fill.TIME_TEXT if name == "time" else fill.MOMENT, 17, moments.SENT, scale
        )
    if name in TEXT or name in ("enum", "set"):
        return text_reading(kind.charset)
    return Conversion(fill.BYTES if kind.lake.name == "binary" else fill.UTF8)
