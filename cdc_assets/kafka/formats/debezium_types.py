"""MySQL's types as the fields of Debezium's schemas, in both directions."""

import dataclasses
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from cdc_assets.kafka.formats.columns import UNFIT, fixed_width, join, leading, only, to_unscaled
from cdc_assets.kafka.formats.connect_schemas import COLUMN_NAME, DECIMAL, PRECISION, Field
from cdc_assets.kafka.formats.statements import sizes
from cdc_assets.kafka.formats.values import Wire, as_text, escaped
from cdc_assets.kafka.formats.writing import literal
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import ints, mask
from cdc_assets.kafka.widening import ANY_TEXT, BOOLEAN, DOUBLE, UNDECIDED
from cdc_assets.model.arrow import from_numpy
from cdc_assets.model.types import BINARY, GEOMETRY, TEXT, ColumnType
from cdc_assets.mysql.ddl import parse_column_type

OWN_VERSION = "cdc-assets"
# What Debezium's topic routing adds to a key.
TABLE_IN_KEY = "__dbz__physicalTableIdentifier"
_DECLARED = "__debezium.source.column."
_STRINGS = {*TEXT, *BINARY, "decimal", "enum", "set", "json", "uuid", "inet4", "inet6"}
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


@lru_cache(4096)
def row_wires(schema: str | None, *, envelope: bool) -> dict[str, Wire] | None:
    """Read the columns in the schema of a row, or of an envelope. None if it describes neither."""
    if schema is None:
        return {}
    try:
        fields = _row_fields(schema, envelope)
        wires = {each["field"]: wire(each) for each in fields}
        distinct = len({name.lower() for name in wires}) == len(fields) <= MAX_COLUMNS
    except (*UNFIT, AttributeError):
        return None
    return wires if distinct else None


@lru_cache(4096)
def column_names(schema: str | None, *, envelope: bool) -> dict[str, str]:
    """Map adjusted field names to their columns' own, where a valid schema tells those."""
    if not schema or not row_wires(schema, envelope=envelope):
        return {}
    names = {
        each["field"]: str((each.get("parameters") or {}).get(COLUMN_NAME) or each["field"])
        for each in _row_fields(schema, envelope)
    }
    distinct = len({name.lower() for name in names.values()}) == len(names)
    return {field: name for field, name in names.items() if distinct and field != name}


def key_wires(names: Iterable[str], schema: str | None) -> dict[str, Wire]:
    """Describe a tombstone's key. It is read as the table's type, and never widens that."""
    declared = row_wires(schema, envelope=False) or {}
    codings = {name: declared[name].coding if name in declared else "text" for name in names}
    return {name: Wire(UNDECIDED, coding, inferred=True) for name, coding in codings.items()}


def _row_fields(schema: str, envelope: bool) -> list[Field]:
    fields: list[Field] = json.loads(schema)["fields"]
    if not envelope:
        return fields
    parts = {each["field"]: each for each in fields}
    return list((parts.get("after") or parts["before"])["fields"])


def wire(field: Field) -> Wire:
    """Read a field of a schema. One that is malformed raises what `columns.UNFIT` lists."""
    default = None if field.get("default") is None else literal(field["default"])
    found = dataclasses.replace(_wire(field), nullable=field.get("optional", True), default=default)
    given = field.get("parameters") or {}
    name, *attributes = str(given.get(_DECLARED + "type", "")).split() or [""]
    size = [str(given[key]) for key in (_DECLARED + "length", _DECLARED + "scale") if key in given]
    sql = f"{name}({','.join(size)})" if size else name
    kind = parse_column_type(" ".join([sql, *attributes])) if name else None
    if kind and kind.name in found.also and (size or kind.name != "decimal"):
        kind = replace(kind, labels=found.type.labels)
        return dataclasses.replace(found, type=kind, also=frozenset())
    return found


def _wire(field: Field) -> Wire:
    logical = str(field.get("name") or "").rpartition(".")[2]
    given = field.get("parameters") or {}
    if logical == "Decimal":
        # BIGINT UNSIGNED is the only one without a precision.
        scale = int(given.get("scale", 0))
        precision = int(given.get(PRECISION, 38 if scale else 20))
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
        found |= {"name": name if name == DECIMAL else f"io.debezium.{name}", "version": 1}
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
        return ("bytes", DECIMAL, {"scale": "0"}) if precise else ("int64", None, {})
    if name == "decimal":
        given = {"scale": str(kind.scale or 0), PRECISION: str(kind.precision)}
        return "bytes", DECIMAL, given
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


def values(stored: pa.Array, kind: ColumnType, lossy: bool) -> pa.Array:
    """Convert the lake's values to those of the type that `field` gives."""
    coded = coding(kind)
    if coded == "unscaled" and lossy and kind.name == "bigint":
        return stored.cast(pa.uint64()).view(pa.int64())
    if coded == "unscaled":
        wide = stored.type == pa.string()
        return to_unscaled(stored.cast(pa.decimal256(76, kind.scale or 0)) if wide else stored)
    if coded == "bits":
        numbers = stored.cast(pa.uint64()).fill_null(0).to_numpy()
        data = numbers.view(np.uint8).reshape(-1, 8)[:, : ((kind.length or 1) + 7) // 8]
        return only(fixed_width(data), mask(stored.is_valid()))
    if coded == "geometry":
        return _geometry(stored, kind)
    if kind.name == "time":
        return _micros(stored)
    if kind.name == "timestamp":
        return join(pc.replace_substring(as_text(stored, kind.scale), " ", "T"), "Z")
    if kind.name == "bit":
        return stored.cast(pa.bool_())
    if kind.name == "date":
        return stored.view(pa.int32())
    if kind.name == "datetime":
        return pc.divide(stored.view(pa.int64()), 1000 if coded == "millis" else 1)
    return stored


def _micros(times: pa.Array) -> pa.Array:
    pattern = r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>\d+)\.?(?P<fraction>\d{0,6})"
    *parts, fraction = pc.extract_regex(times, pattern).flatten()
    hours, minutes, seconds = map(ints, parts)
    micros = (hours * 3600 + minutes * 60 + seconds) * 10**6 + ints(pc.utf8_rpad(fraction, 6, "0"))
    signed = np.where(mask(pc.starts_with(times, "-")), -micros, micros)
    return only(from_numpy(signed), mask(times.is_valid()))


def _geometry(stored: pa.Array, kind: ColumnType) -> pa.Array:
    """Split MySQL's SRID and WKB. A point's coordinates follow its byte order and its type."""
    head, parts = leading(stored, 25), {}
    if kind.name == "point":
        axes = head[:, 9:].copy().view("<f8")
        parts = {"x": from_numpy(axes[:, 0]), "y": from_numpy(axes[:, 1])}
    srid = head[:, :4].copy().view("<i4")[:, 0]
    parts["wkb"] = pc.binary_replace_slice(stored, 0, 4, b"")
    parts["srid"] = only(from_numpy(srid), srid != 0)
    return pa.StructArray.from_arrays(list(parts.values()), list(parts), mask=stored.is_null())
