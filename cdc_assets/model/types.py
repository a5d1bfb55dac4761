"""MySQL's column types, and the lake type that holds each."""

from typing import Any

from msgspec import Struct

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
TEXT = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARY = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
GEOMETRY = frozenset(
    {
        *("geometry", "point", "linestring", "polygon", "geometrycollection"),
        *("multipoint", "multilinestring", "multipolygon"),
    }
)
MOMENTS = frozenset({"date", "datetime", "timestamp"})
# In any other character set, two different values can turn into the same UTF-8 text.
LOSSLESS_CHARSETS = frozenset({"utf8mb3", "utf8mb4", "utf16", "utf16le", "utf32", "ucs2", "latin1"})
MAX_DECIMAL_DIGITS = 38
_AVRO_TYPES: dict[str, Any] = {
    **dict.fromkeys(("int8", "int16", "int32"), "int"),
    "int64": "long",
    "text": "string",
    "binary": "bytes",
    "date": {"type": "int", "logicalType": "date"},
    "datetime": {"type": "long", "logicalType": "local-timestamp-micros"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
}


class LakeType(Struct, frozen=True, omit_defaults=True):
    """The type of a field in the lake's files.

    It is one of int8, int16, int32, int64, decimal, float, double, boolean, text, binary, date,
    datetime (a wall clock) and timestamp (UTC).
    """

    name: str
    precision: int = 0
    scale: int = 0

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.name == "decimal" else self.name

    @property
    def avro(self) -> Any:
        """The type as an Avro schema gives it."""
        if self.name == "decimal":
            digits = {"precision": self.precision, "scale": self.scale}
            return {"type": "bytes", "logicalType": "decimal", **digits}
        return _AVRO_TYPES.get(self.name, self.name)


class ColumnType(Struct, frozen=True, omit_defaults=True):
    # As in information_schema's DATA_TYPE. Sources other than MySQL may also say "boolean".
    name: str
    unsigned: bool = False
    # Characters of CHAR and VARCHAR, bytes of BINARY and VARBINARY, bits of BIT.
    length: int | None = None
    precision: int | None = None
    # Digits after the point, also of a time's seconds.
    scale: int | None = None
    charset: str | None = None
    collation: str | None = None
    labels: tuple[str, ...] = ()
    # MariaDB's COMPRESSED attribute.
    compressed: bool = False

    @property
    def lake(self) -> LakeType:
        if self.name in INTEGER_BITS:
            return _integer(INTEGER_BITS[self.name] + self.unsigned)
        if self.name == "bit":
            return _integer((self.length or 1) + 1)
        if self.name == "year":
            return LakeType("int16")
        if self.name == "decimal" and (self.precision or 10) <= MAX_DECIMAL_DIGITS:
            return LakeType("decimal", self.precision or 10, self.scale or 0)
        if self.name in MOMENTS or self.name in ("float", "double", "boolean"):
            return LakeType(self.name)
        if self.name in BINARY or self.name in GEOMETRY or self.name == "vector":
            return LakeType("binary")
        return LakeType("text")

    @property
    def lossy_text(self) -> bool:
        return self.name in TEXT and (self.charset or "utf8mb4") not in LOSSLESS_CHARSETS


def common_decimal(one: tuple[int, int], other: tuple[int, int]) -> ColumnType | None:
    """Find the decimal that holds two exact types, given their digits around the point."""
    whole, scale = max(one[0], other[0]), max(one[1], other[1])
    if whole + scale > MAX_DECIMAL_DIGITS:
        return None
    return ColumnType("decimal", precision=whole + scale, scale=scale)


def _integer(signed_bits: int) -> LakeType:
    for width in (8, 16, 32, 64):
        if signed_bits <= width:
            return LakeType(f"int{width}")
    return LakeType("decimal", 20, 0)
