"""MySQL's types as the fields of Debezium's schemas, in both directions."""

import base64
import re
import struct
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from cdc_assets.kafka.formats.columns import each, join, to_base64
from cdc_assets.kafka.formats.statements import sizes
from cdc_assets.kafka.formats.values import Wire, as_text, escaped
from cdc_assets.kafka.formats.writing import literal, numbers, quoted
from cdc_assets.kafka.widening import ANY_TEXT, BOOLEAN, DOUBLE
from cdc_assets.model.types import BINARY, GEOMETRY, TEXT, ColumnType
from cdc_assets.mysql.ddl import parse_column_type

Field = dict[str, Any]
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DECLARED = "__debezium.source.column."
_STRINGS = {*TEXT, "decimal", "enum", "set", "json", "uuid", "inet4", "inet6"}
# By Kafka Connect's type: ours, and the others that Debezium sends as it.
_PLAIN = {
    "int8": (ColumnType("tinyint"), {"tinyint"}),
    "int16": (ColumnType("smallint"), {"tinyint", "smallint"}),
    "int32": (ColumnType("int"), {"smallint", "mediumint", "int"}),
    "int64": (ColumnType("bigint"), {"int", "bigint"}),
    "float": (ColumnType("float"), {"float"}),
    "double": (DOUBLE, {"float", "double", "decimal"}),
    "boolean": (BOOLEAN, {"bit", "tinyint"}),
    "string": (ANY_TEXT, _STRINGS),
    "bytes": (ColumnType("longblob"), set(BINARY)),
}
_PLAIN |= {"float32": _PLAIN["float"], "float64": _PLAIN["double"]}
# By the end of a logical type's name.
_LOGICAL = {
    "Date": (ColumnType("date"), "days"),
    "IsoDate": (ColumnType("date"), "iso"),
    "IsoTimestamp": (ColumnType("datetime", scale=6), "iso"),
    "IsoTime": (ColumnType("time"), "iso"),
    "VariableScaleDecimal": (ANY_TEXT, "scaled"),
    "Timestamp": (ColumnType("datetime", scale=3), "millis"),
    "MicroTimestamp": (ColumnType("datetime", scale=6), "micros"),
    "NanoTimestamp": (ColumnType("datetime", scale=6), "nanos"),
    "ZonedTimestamp": (ColumnType("timestamp", scale=6), "text"),
    "Time": (ColumnType("time"), "millis"),
    "MicroTime": (ColumnType("time"), "micros"),
    "NanoTime": (ColumnType("time"), "nanos"),
    "Year": (ColumnType("year"), "text"),
    "Json": (ColumnType("json"), "json"),
    "Point": (ColumnType("point"), "geometry"),
    "Geometry": (ColumnType("geometry"), "geometry"),
}
_INTEGERS = {"tinyint": (16, 16), "smallint": (16, 32), "mediumint": (32, 32), "int": (32, 64)}


def schema_of(kind: str, optional: bool, field: str | None = None, **more: Any) -> Field:
    first = {"type": kind} | ({"fields": more.pop("fields")} if "fields" in more else {})
    return first | {"optional": optional} | more | ({"field": field} if field else {})


_SNAPSHOT_STATES = (
    "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
)
_SNAPSHOT = {"name": "io.debezium.data.Enum", "version": 1}
_SNAPSHOT |= {"parameters": {"allowed": _SNAPSHOT_STATES}, "default": "false"}
SOURCE_FIELDS = [
    *(schema_of("string", False, name) for name in ("version", "connector", "name")),
    schema_of("int64", False, "ts_ms"),
    schema_of("string", True, "snapshot", **_SNAPSHOT),
    *(schema_of("string", False, "db"), schema_of("string", True, "sequence")),
    *(schema_of("int64", True, "ts_us"), schema_of("int64", True, "ts_ns")),
    *(schema_of("string", True, "table"), schema_of("int64", False, "server_id")),
    *(schema_of("string", True, "gtid"), schema_of("string", False, "file")),
    *(schema_of("int64", False, "pos"), schema_of("int32", False, "row")),
    *(schema_of("int64", True, "thread"), schema_of("string", True, "query")),
]
SOURCE_SCHEMA = schema_of(
    "struct",
    False,
    "source",
    fields=SOURCE_FIELDS,
    name="io.debezium.connector.mysql.Source",
    version=1,
)
TRANSACTION_FIELDS = [
    schema_of("string", False, "id"),
    *(schema_of("int64", False, name) for name in ("total_order", "data_collection_order")),
]


def coding(kind: ColumnType) -> str:
    """Name the encoding that Debezium's default settings give a type."""
    if kind.name == "decimal" or (kind.name == "bigint" and kind.unsigned):
        return "unscaled"
    if kind.name == "bit":
        return "bits" if (kind.length or 1) > 1 else "text"
    if kind.name == "datetime":
        return "micros" if (kind.scale or 0) > 3 else "millis"
    if kind.lake.name == "binary":
        return "geometry" if kind.name in GEOMETRY else "base64"
    return {"date": "days", "time": "micros", "json": "json", "enum": "escaped"}.get(
        kind.name, "text"
    )


def wire(field: Field) -> Wire:
    """Read a field of a schema. One that is malformed raises what `columns.UNFIT` lists."""
    found = _wire(field)
    given = field.get("parameters") or {}
    name, *attributes = str(given.get(_DECLARED + "type", "")).split() or [""]
    size = [str(given[key]) for key in (_DECLARED + "length", _DECLARED + "scale") if key in given]
    sql = f"{name}({','.join(size)})" if size else name
    kind = parse_column_type(" ".join([sql, *attributes])) if name else None
    if kind and kind.name in found.also and (size or kind.name != "decimal"):
        return Wire(replace(kind, labels=found.type.labels), found.coding)
    return found


def _wire(field: Field) -> Wire:
    logical = str(field.get("name") or "").rpartition(".")[2]
    given = field.get("parameters") or {}
    if logical == "Decimal":
        # BIGINT UNSIGNED is the only one without a precision.
        scale = int(given.get("scale", 0))
        precision = int(given.get("connect.decimal.precision", 38 if scale else 20))
        if not 0 <= scale <= precision <= 100 or not precision:
            raise ValueError("not a decimal")
        kind = ColumnType("decimal", precision=precision, scale=scale)
        return Wire(kind, "unscaled", frozenset({"decimal", "bigint"}))
    if logical == "Bits":
        length = min(64, max(2, int(given.get("length", 64))))
        return Wire(ColumnType("bit", length=length), "bits", frozenset({"bit"}))
    if logical in _LOGICAL:
        kind, coded = _LOGICAL[logical]
        return Wire(kind, coded, GEOMETRY if coded == "geometry" else frozenset({kind.name}))
    kind, also = _PLAIN.get(field["type"], (ColumnType("json"), set()))
    if logical in ("Enum", "EnumSet"):
        listed = re.findall(r"((?:\\.|[^,])*)(?:,|$)", str(given.get("allowed", "")), re.DOTALL)
        labels = tuple(re.sub(r"\\([,\\])", r"\1", label) for label in listed[:-1])
        kind = ColumnType("enum" if logical == "Enum" else "set", labels=labels)
        return Wire(kind, "escaped", frozenset({kind.name}))
    return Wire(kind, "base64" if field["type"] == "bytes" else "text", frozenset(also))


def field(kind: ColumnType, optional: bool, *, lossy: bool, declared: bool) -> Field:
    """Describe a type. `declared` adds MySQL's own, as column.propagate.source.type does."""
    connect, name, given = _connect_type(kind, lossy)
    found: Field = {"type": connect}
    if connect == "struct":
        point = kind.name == "point"
        parts = [("double", False, axis) for axis in "xy" if point]
        parts += [("bytes", point, "wkb"), ("int32", True, "srid")]
        found["fields"] = [dict(zip(("type", "optional", "field"), p, strict=True)) for p in parts]
    found["optional"] = optional
    if name:
        found |= {"name": name if name == _DECIMAL else f"io.debezium.{name}", "version": 1}
    if connect == "struct":
        found["doc"] = "Geometry (POINT)" if kind.name == "point" else "Geometry"
    if declared and kind != BOOLEAN:
        given[_DECLARED + "type"] = kind.name.upper() + (" UNSIGNED" if kind.unsigned else "")
        names = (_DECLARED + "length", _DECLARED + "scale")
        given |= dict(zip(names, map(str, sizes(kind)), strict=False))
    return found | ({"parameters": given} if given else {})


def _connect_type(kind: ColumnType, lossy: bool) -> tuple[str, str | None, dict[str, str]]:
    name, coded = kind.name, coding(kind)
    if name in _INTEGERS:
        return f"int{_INTEGERS[name][kind.unsigned]}", None, {}
    if name == "bigint":
        precise = kind.unsigned and not lossy
        return ("bytes", _DECIMAL, {"scale": "0"}) if precise else ("int64", None, {})
    if name == "decimal":
        given = {"scale": str(kind.scale or 0), "connect.decimal.precision": str(kind.precision)}
        return "bytes", _DECIMAL, given
    if coded == "bits":
        return "bytes", "data.Bits", {"length": str(kind.length)}
    if coded == "geometry":
        return "struct", "data.geometry." + ("Point" if name == "point" else "Geometry"), {}
    if name in ("enum", "set"):
        allowed = ",".join(map(escaped, kind.labels))
        return "string", "data.Enum" if name == "enum" else "data.EnumSet", {"allowed": allowed}
    if name == "float" and kind.scale is not None:
        return "double", None, {}
    connect, logical = {
        "float": ("float", None),
        "double": ("double", None),
        "year": ("int32", "time.Year"),
        "bit": ("boolean", None),
        "boolean": ("boolean", None),
        "json": ("string", "data.Json"),
        "date": ("int32", "time.Date"),
        "time": ("int64", "time.MicroTime"),
        "datetime": ("int64", "time.Timestamp" if coded == "millis" else "time.MicroTimestamp"),
        "timestamp": ("string", "time.ZonedTimestamp"),
    }.get(name, ("bytes" if coded == "base64" else "string", None))
    return connect, logical, {}


def literals(values: pa.Array, kind: ColumnType, lossy: bool) -> pa.Array:
    """Encode values as JSON."""
    coded = coding(kind)
    if coded == "unscaled" and lossy and kind.name == "bigint":
        return numbers(values.cast(pa.uint64()).view(pa.int64()))
    if coded == "unscaled":
        digits = values.cast(pa.string())
        values = each(lambda number: _unscaled(number, kind.scale or 0), digits, pa.binary())
    elif coded == "bits":
        size = ((kind.length or 1) + 7) // 8
        values = each(lambda n: n.to_bytes(size, "little"), values.cast(pa.uint64()), pa.binary())
    elif coded == "geometry":
        return each(lambda data: _geometry(data, kind), values, pa.string()).fill_null("null")
    elif kind.name == "time":
        return numbers(each(_micros, values, pa.int64()))
    elif kind.name == "timestamp":
        return quoted(join(pc.replace_substring(as_text(values, kind.scale), " ", "T"), "Z"))
    elif kind.name == "bit":
        values = values.cast(pa.bool_())
    elif kind.name == "date":
        values = values.view(pa.int32())
    elif kind.name == "datetime":
        values = pc.divide(values.view(pa.int64()), 1000 if coded == "millis" else 1)
    if values.type == pa.binary():
        return quoted(to_base64(values))
    return quoted(values) if values.type == pa.string() else numbers(values)


def _unscaled(digits: str, scale: int) -> bytes:
    numerator, denominator = Decimal(digits).as_integer_ratio()
    number: int = numerator * 10**scale // denominator
    return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)


def _micros(time: str) -> int:
    hours, minutes, seconds = time.lstrip("-").split(":")
    micros = int((int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * 1_000_000)
    return -micros if time.startswith("-") else micros


def _geometry(data: bytes, kind: ColumnType) -> str:
    shape: Field = {}
    if kind.name == "point" and len(data) == 25:
        shape["x"], shape["y"] = struct.unpack("<dd", data[9:])
    shape["wkb"] = base64.b64encode(data[4:]).decode()
    return literal(shape | {"srid": int.from_bytes(data[:4], "little") or None})
