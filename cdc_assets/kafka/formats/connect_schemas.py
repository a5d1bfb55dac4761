"""Kafka Connect's schemas, to and from those that its converters keep in a registry."""

import base64
import re
from typing import Any

Field = dict[str, Any]
CONNECT = "org.apache.kafka.connect.data."
DECIMAL = CONNECT + "Decimal"
PRECISION = "connect.decimal.precision"
# A column's own name, where the field's had to be adjusted.
COLUMN_NAME = "__debezium.source.column.name"
_FROM_AVRO = {"int": "int32", "long": "int64", "enum": "string", "fixed": "bytes"}
_TO_AVRO = {"int8": "int", "int16": "int", "int32": "int", "int64": "long"}
_FROM_JSON = {"integer": "int64", "number": "double", "object": "map"}
# For the schemas that Kafka Connect did not make.
_LOGICAL = {
    "decimal": DECIMAL,
    "date": CONNECT + "Date",
    "time-millis": CONNECT + "Time",
    "timestamp-millis": CONNECT + "Timestamp",
    "local-timestamp-millis": CONNECT + "Timestamp",
    "time-micros": "io.debezium.time.MicroTime",
    "timestamp-micros": "io.debezium.time.MicroTimestamp",
    "local-timestamp-micros": "io.debezium.time.MicroTimestamp",
}


def from_avro(schema: Any) -> Field:
    """Convert an `expanded` Avro schema."""
    if isinstance(schema, list):
        options = [each for each in schema if each["type"] != "null"]
        found = from_avro(options[0]) if len(options) == 1 else {"type": "string"}
        return found | {"optional": len(options) < len(schema)}
    kind, given = schema["type"], dict(schema.get("connect.parameters") or {})
    found = {"type": schema.get("connect.type") or _FROM_AVRO.get(kind, kind), "optional": False}
    if kind == "record":
        fields = [from_avro(each["type"]) | {"field": each["name"]} for each in schema["fields"]]
        found |= {"type": "struct", "fields": fields}
    if schema.get("logicalType") == "decimal" and "connect.name" not in schema:
        given |= {"scale": schema.get("scale", 0), PRECISION: schema.get("precision", 38)}
    if (default := schema.get("connect.default")) is not None:
        found["default"] = default
        if kind == "bytes" and isinstance(default, str):
            found["default"] = base64.b64encode(default.encode("latin-1", "replace")).decode()
    name = schema.get("connect.name") or _LOGICAL.get(schema.get("logicalType"))
    return found | {"name": name, "parameters": given}


def from_json_schema(schema: Field) -> Field | None:
    """Convert a JSON Schema. None for one that Kafka Connect did not make, which says little."""
    fields = schema.get("properties") or {}
    if not fields or not all("connect.index" in each for each in fields.values()):
        return None
    return _json_field(schema, schema)


def _json_field(schema: Field, root: Field) -> Field:
    options = schema.get("oneOf") or [schema]
    own = next(each for each in options if each.get("type") != "null")
    if reference := own.get("$ref"):
        own = root
        for part in reference.split("/")[1:]:
            own = own[part]
    kind = own.get("type", "string")
    found = {"type": own.get("connect.type") or _FROM_JSON.get(kind, kind)}
    if "properties" in own:
        fields = sorted(own["properties"].items(), key=lambda pair: pair[1].get("connect.index", 0))
        found["fields"] = [_json_field(each, root) | {"field": name} for name, each in fields]
        found["type"] = "struct"
    if (default := own.get("default")) is not None:
        found["default"] = default
    about = {"name": own.get("title"), "parameters": own.get("connect.parameters")}
    return found | about | {"optional": len(options) > 1}


def avro_name(name: str, *, unicode: bool = False) -> str:
    """Adjust a name as Debezium's mode `avro` does, or with `unicode`, `avro_unicode`."""
    if unicode:
        return re.sub(r"^\d|[^A-Za-z0-9]", lambda char: f"_u{ord(char[0]):04x}", name)
    return re.sub(r"^(?=[0-9])|[^A-Za-z0-9_]", "_", name)


def to_avro(schema: Field, defined: set[str] | None = None) -> Any:
    """Convert a schema as Confluent's converter does. Records in `defined` are only named."""
    defined = set() if defined is None else defined
    kind, name, given = schema["type"], schema.get("name"), schema.get("parameters")
    found: Field = {"type": _TO_AVRO.get(kind, kind)}
    if kind == "struct":
        name = ".".join(map(avro_name, schema["name"].split(".")))
        if name in defined:
            return ["null", name] if schema["optional"] else name
        defined.add(name)
        namespace, _, own = name.rpartition(".")
        fields = _avro_fields(schema["fields"], defined)
        found = {"type": "record", "name": own, "namespace": namespace, "fields": fields}
    if name == DECIMAL:
        sizes = schema["parameters"]
        found |= {"scale": int(sizes["scale"]), "precision": int(sizes.get(PRECISION, 64))}
    default = schema.get("default")
    if kind == "bytes" and default is not None:
        default = base64.b64decode(default).decode("latin-1")
    about = {"doc": schema.get("doc"), "version": schema.get("version"), "parameters": given}
    about |= {"default": default, "name": name, "type": kind if kind in ("int8", "int16") else None}
    found |= {f"connect.{key}": value for key, value in about.items() if value is not None}
    if name == DECIMAL:
        found["logicalType"] = "decimal"
    plain = found["type"] if len(found) == 1 else found
    if not schema["optional"]:
        return plain
    # A union's default is of its first type.
    return ["null", plain] if default is None else [plain, "null"]


def _avro_fields(fields: list[Field], defined: set[str]) -> list[Field]:
    found: dict[str, Field] = {}
    for field in fields:
        name = avro_name(field["field"], unicode=not field["field"].isascii())
        while name in found:
            name += "_"
        if name != field["field"]:
            given = (field.get("parameters") or {}) | {COLUMN_NAME: field["field"]}
            field = field | {"parameters": given}
        kind = to_avro(field, defined)
        found[name] = {"name": name, "type": kind}
        first = kind[0] if isinstance(kind, list) else kind
        if first == "null" or (isinstance(first, dict) and "connect.default" in first):
            found[name]["default"] = None if first == "null" else first["connect.default"]
    return list(found.values())
