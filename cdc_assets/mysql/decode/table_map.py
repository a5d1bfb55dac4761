"""A table-map event, checked against the table's definition."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile

from pymysql.charset import charset_by_id

from cdc_assets.model.definition import ColumnDefinition, TableDefinition
from cdc_assets.model.types import BINARY, GEOMETRY, INTEGER_BITS, TEXT, ColumnType
from cdc_assets.mysql.ddl.column_types import character_bytes
from cdc_assets.mysql.decode.columns import Conversion, Mismatch, text_reading
from cdc_assets.mysql.decode.kernels import fill, moments
from cdc_assets.mysql.decode.kernels.cells import MAX_SIZE
from cdc_assets.mysql.decode.kernels.numbers import packed_decimal_size


class FieldType(IntEnum):
    """The protocol's column types."""

    TINY, SHORT, LONG, FLOAT, DOUBLE, NULL, TIMESTAMP, LONGLONG, INT24, DATE = range(1, 11)
    TIME, DATETIME, YEAR, NEWDATE, VARCHAR, BIT, TIMESTAMP2, DATETIME2, TIME2 = range(11, 20)
    TYPED_ARRAY = 20
    BLOB_COMPRESSED, VARCHAR_COMPRESSED = 140, 141
    VECTOR = 242
    JSON, NEWDECIMAL, ENUM, SET, TINY_BLOB, MEDIUM_BLOB, LONG_BLOB, BLOB = range(245, 253)
    VAR_STRING, STRING, GEOMETRY = range(253, 256)


NUMBERS = {
    "tinyint": FieldType.TINY,
    "smallint": FieldType.SHORT,
    "mediumint": FieldType.INT24,
    "int": FieldType.LONG,
    "bigint": FieldType.LONGLONG,
    "float": FieldType.FLOAT,
    "double": FieldType.DOUBLE,
    "year": FieldType.YEAR,
}
_SIZES = {
    FieldType.TINY: 1,
    FieldType.SHORT: 2,
    FieldType.INT24: 3,
    FieldType.LONG: 4,
    FieldType.LONGLONG: 8,
}
_SIZES |= {
    FieldType.FLOAT: 4,
    FieldType.DOUBLE: 8,
    FieldType.YEAR: 1,
    FieldType.DATE: 3,
    FieldType.NEWDATE: 3,
}
_BLOBS = (
    FieldType.BLOB,
    FieldType.BLOB_COMPRESSED,
    FieldType.GEOMETRY,
    FieldType.JSON,
    FieldType.VECTOR,
)
_VARCHARS = (FieldType.VARCHAR, FieldType.VARCHAR_COMPRESSED)
# The size without a fraction, and the encoding.
_TEMPORALS = {
    FieldType.TIMESTAMP2: (4, moments.TIMESTAMP),
    FieldType.DATETIME2: (5, moments.DATETIME),
    FieldType.TIME2: (3, moments.TIME),
}
# The log does not give their scale. The size at each, and the encoding without and with one.
_OLD_TEMPORALS = {
    FieldType.TIMESTAMP: ((4, 5, 5, 6, 6, 7, 7), moments.OLD_TIMESTAMP, moments.HIRES_TIMESTAMP),
    FieldType.DATETIME: ((8, 6, 6, 7, 7, 7, 8), moments.OLD_DATETIME, moments.HIRES_DATETIME),
    FieldType.TIME: ((3, 4, 4, 5, 5, 5, 6), moments.OLD_TIME, moments.HIRES_TIME),
}
_METADATA_SIZES: dict[int, int] = dict.fromkeys(
    (FieldType.FLOAT, FieldType.DOUBLE, *_BLOBS, *_TEMPORALS), 1
)
_METADATA_SIZES |= dict.fromkeys(
    (*_VARCHARS, FieldType.BIT, FieldType.NEWDECIMAL, FieldType.STRING), 2
)
# MariaDB logs these as BINARY: the size, the conversion and the longest text.
_ADDRESSES = {
    "uuid": (16, fill.UUID, 36),
    "inet4": (4, fill.INET4, 15),
    "inet6": (16, fill.INET6, 45),
}
_SIGNEDNESS, _DEFAULT_CHARSET, _COLUMN_CHARSETS, _COLUMN_NAMES = range(1, 5)
_LABELS = {5: "set", 6: "enum"}
_SIGNED = (*INTEGER_BITS, "float", "double", "decimal")
_SOMETIMES_STRINGS = {*GEOMETRY, *_ADDRESSES, "vector"}


@dataclass(frozen=True)
class Logged:
    """A column as the log stores it."""

    field: int
    # The bytes of its length prefix, and its size: the greatest, if it has a prefix.
    prefix: int
    size: int
    precision: int = 0
    scale: int = 0


class ByteCursor:
    def __init__(self, data: bytes, what: str) -> None:
        self._data, self._at, self._what = data, 0, what

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        if self._at + size > len(self._data):
            raise Mismatch(f"{self._what} is cut short")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, size: int = 1) -> int:
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        first = self.number()
        return first if first < 252 else self.number({252: 2, 253: 3}.get(first, 8))

    def sized(self) -> bytes:
        return self.take(self.packed())


def read_table_map(
    definition: TableDefinition, body: bytes
) -> tuple[list[Logged], list[Conversion]]:
    """Read how the log stores each column, and how to convert those of the definition."""
    event, columns = ByteCursor(body, "the table map"), definition.columns
    fields = event.sized()
    places = definition.places or range(len(columns))
    most = len(fields) if definition.places else len(columns) + definition.hidden_columns
    if not max(places, default=-1) < len(fields) <= most:
        expected = len(columns) + definition.hidden_columns
        raise Mismatch(f"the log has {len(fields)} columns, and the definition {expected}")
    metadata = ByteCursor(event.sized(), "the table map")
    scales = [0 if definition.places else 6] * len(fields)
    for index, column in zip(places, columns, strict=True):
        scales[index] = column.type.scale or 0
    logged = [_read_column(field, metadata, scales[index]) for index, field in enumerate(fields)]
    if metadata:
        raise Mismatch("the table map has more metadata than its columns need")
    nullable = event.number((len(fields) + 7) // 8)
    readings = []
    for index, column in zip(places, columns, strict=True):
        reading = _reading(column.type, logged[index])
        if reading is None:
            raise Mismatch(
                f"the log does not hold {column.name} as this {column.type.name.upper()}"
            )
        if column.nullable != bool(nullable >> index & 1):
            raise Mismatch(f"the log and the definition differ on whether {column.name} takes NULL")
        readings.append(reading)
    while event:
        kind, value = event.number(), event.sized()
        if kind == _COLUMN_NAMES:
            _check_names(value, dict(zip(places, columns, strict=True)))
        elif not definition.places:
            # These count the columns of some types, so they need all the columns.
            _check_optional(kind, value, columns)
    return logged, readings


def may_end_in_row_id(definition: TableDefinition, body: bytes) -> bool:
    """Tell whether the log has one more BIGINT, as Alibaba's RDS adds where no primary key is."""
    fields = ByteCursor(body, "the table map").sized()
    extra = len(fields) - len(definition.columns) - definition.hidden_columns
    keyed = any(index.name == "PRIMARY" for index in definition.indexes)
    return extra == 1 and not keyed and fields[-1] == FieldType.LONGLONG


def _read_column(field: int, metadata: ByteCursor, defined_scale: int) -> Logged:
    if field == FieldType.TYPED_ARRAY:
        # The hidden column of a multi-valued index, which is stored as JSON.
        element = metadata.number()
        metadata.take(3 if element == FieldType.VARCHAR else _METADATA_SIZES.get(element, 0))
        return Logged(field, 4, MAX_SIZE)
    if field not in (*_SIZES, *_METADATA_SIZES, *_OLD_TEMPORALS):
        raise Mismatch(f"the log has a column of type {field}, which is not supported")
    field = FieldType(field)
    second, first = divmod(metadata.number(_METADATA_SIZES.get(field, 0)), 256)
    if field in _SIZES:
        return Logged(field, 0, _SIZES[field])
    if field in _OLD_TEMPORALS:
        return Logged(field, 0, _OLD_TEMPORALS[field][0][defined_scale], scale=defined_scale)
    if field in _TEMPORALS and first <= 6:
        return Logged(field, 0, _TEMPORALS[field][0] + (first + 1) // 2, scale=first)
    if field in _BLOBS and 1 <= first <= 4:
        return Logged(field, first, MAX_SIZE)
    if field in _VARCHARS:
        return Logged(field, 2 if second else 1, second << 8 | first)
    if field == FieldType.BIT:
        return Logged(field, 0, second + (first > 0), precision=8 * second + first)
    if field == FieldType.NEWDECIMAL and second <= first:
        return Logged(field, 0, packed_decimal_size(first, second), first, second)
    if field == FieldType.STRING and first in (FieldType.ENUM, FieldType.SET) and 1 <= second <= 8:
        return Logged(first, 0, second)
    if field == FieldType.STRING and first | 0x30 == FieldType.STRING:
        # Two bits of the type's byte, inverted, hold the size past 255.
        size = (~first & 0x30) << 4 | second
        return Logged(field, 2 if size > 255 else 1, size)
    raise Mismatch(f"the table map has impossible metadata for a column of type {field.name}")


def _reading(kind: ColumnType, logged: Logged) -> Conversion | None:
    """Choose a column's conversion, or return None if its type would not be logged so."""
    name, field, scale = kind.name, logged.field, kind.scale or 0
    if name in NUMBERS:
        signed = name in INTEGER_BITS and not kind.unsigned
        conversion = fill.YEAR if name == "year" else fill.SIGNED if signed else fill.UNSIGNED
        return Conversion(conversion) if field == NUMBERS[name] else None
    if name in TEXT or name in BINARY:
        return _string_reading(kind, logged)
    if name in ("datetime", "timestamp", "time"):
        return _temporal_reading(name, logged) if logged.scale == scale else None
    if name == "decimal":
        precision = kind.precision or 10
        conversion = fill.PACKED_DECIMAL if kind.lake.name == "decimal" else fill.WIDE_DECIMAL
        fits = (field, logged.precision, logged.scale) == (FieldType.NEWDECIMAL, precision, scale)
        return Conversion(conversion, precision + 3, precision, scale) if fits else None
    if name == "date" and field in (FieldType.DATE, FieldType.NEWDATE):
        return Conversion(fill.MOMENT, detail=moments.DATE)
    if name == "bit" and (field, logged.precision) == (FieldType.BIT, kind.length or 1):
        return Conversion(fill.BITS)
    if name == "enum" and (field, logged.size) == (FieldType.ENUM, 1 + (len(kind.labels) > 255)):
        return Conversion(fill.ENUM)
    if name == "set" and field == FieldType.SET:
        size = (len(kind.labels) + 7) // 8
        return Conversion(fill.SET) if logged.size == (size if size <= 4 else 8) else None
    if name == "json" and field == FieldType.JSON:
        return Conversion(fill.DEFERRED, encoding="json")
    if name in GEOMETRY and field == FieldType.GEOMETRY:
        return Conversion(fill.BYTES)
    if name == "vector" and field in (FieldType.VECTOR, FieldType.VARCHAR):
        return Conversion(fill.BYTES)
    if name in _ADDRESSES and (field, logged.size) == (FieldType.STRING, _ADDRESSES[name][0]):
        return Conversion(*_ADDRESSES[name][1:])
    return None


def _string_reading(kind: ColumnType, logged: Logged) -> Conversion | None:
    size = (kind.length or 0) * character_bytes(kind.charset)
    if kind.name in ("char", "binary"):
        fits = (logged.field, logged.size) == (FieldType.STRING, size)
    elif kind.name in ("varchar", "varbinary"):
        fits = (logged.field, logged.size) == (_VARCHARS[kind.compressed], size + kind.compressed)
    else:
        prefix = {"tiny": 1, "": 2, "medium": 3, "long": 4}[kind.name[:-4]]
        fits = (logged.field, logged.prefix) == (_BLOBS[kind.compressed], prefix)
    if not fits:
        return None
    if kind.compressed:
        return Conversion(fill.DEFERRED, encoding="zlib")
    if kind.name in TEXT:
        return text_reading(kind.charset)
    return Conversion(fill.PADDED, size) if kind.name == "binary" else Conversion(fill.BYTES)


def _temporal_reading(name: str, logged: Logged) -> Conversion | None:
    field = FieldType(logged.field)
    if field.name.rstrip("2") != name.upper():
        return None
    if field in _TEMPORALS:
        encoding = _TEMPORALS[field][1]
    else:
        _, whole, fractional = _OLD_TEMPORALS[field]
        encoding = fractional if logged.scale else whole
    return Conversion(fill.TIME_TEXT if name == "time" else fill.MOMENT, 17, encoding, logged.scale)


def _check_names(value: bytes, by_place: dict[int, ColumnDefinition]) -> None:
    part = ByteCursor(value, "the table map")
    for place in range(max(by_place, default=-1) + 1):
        logged, column = part.sized().decode(errors="replace"), by_place.get(place)
        if column and logged.lower() != column.name.lower():
            raise Mismatch(f"the log gives {column.name} another name than its definition")


def _check_optional(kind: int, value: bytes, columns: Sequence[ColumnDefinition]) -> None:
    """Check one of the parts that newer servers add to a table map."""
    part = ByteCursor(value, "the table map")
    if kind == _SIGNEDNESS:
        # Releases differ on whether a YEAR has a bit.
        wrong = [_wrong_signs(value, columns, names) for names in (_SIGNED, (*_SIGNED, "year"))]
        if all(wrong):
            raise Mismatch(f"the log gives {wrong[1][0].name} another sign than its definition")
    elif kind in (_DEFAULT_CHARSET, _COLUMN_CHARSETS):
        numbers = []
        while part:
            numbers.append(part.packed())
        collations, default = dict(enumerate(numbers)), 0
        if kind == _DEFAULT_CHARSET and numbers:
            collations, default = dict(zip(numbers[1::2], numbers[2::2], strict=False)), numbers[0]
        # Servers differ on whether these count as strings.
        sure = takewhile(lambda column: column.type.name not in _SOMETIMES_STRINGS, columns)
        for index, column in enumerate(c for c in sure if c.type.name in TEXT | BINARY):
            logged = _charset(collations.get(index, default))
            if logged and logged != (column.type.charset or "binary"):
                raise Mismatch(f"the log has {column.name} in another character set")
    elif kind in _LABELS:
        for column in (column for column in columns if column.type.name == _LABELS[kind]):
            labels = tuple(part.sized().decode(errors="replace") for _ in range(part.packed()))
            comparable = column.type.charset in ("utf8mb3", "utf8mb4") and not column.unsure_labels
            if comparable and labels != column.type.labels:
                raise Mismatch(f"the log gives {column.name} other labels than its definition")


def _wrong_signs(
    bitmap: bytes, columns: Sequence[ColumnDefinition], counted: tuple[str, ...]
) -> list[ColumnDefinition]:
    bits = (byte >> shift & 1 for byte in bitmap for shift in reversed(range(8)))
    numbers = (column for column in columns if column.type.name in counted)
    return [
        column
        for column, unsigned in zip(numbers, bits, strict=False)
        if column.type.name in INTEGER_BITS and column.type.unsigned != unsigned
    ]


def _charset(collation: int) -> str | None:
    try:
        return str(charset_by_id(collation).name)  # type: ignore[attr-defined]
    except KeyError:
        return None
