"""Avro: a small file for each message, bare records, or a schema registry's framing."""

import bz2
import io
import itertools
import json
import lzma
import math
import re
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from cdc_assets.errors import ConfigError, missing_extra
from cdc_assets.kafka.formats import plain, writing
from cdc_assets.kafka.formats.avro_binary import Schema, concatenated, encode
from cdc_assets.kafka.formats.columns import to_unscaled
from cdc_assets.kafka.formats.converters import NOT_ITS_SCHEMA, malformed, registered
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import NOT_A_ROW, Parsed
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.limits import MAX_BYTES, MAX_ROWS, TOO_LARGE, TooMuch, check_size
from cdc_assets.kafka.messages import Ints, Messages, subset
from cdc_assets.kafka.registry import FRAME_BYTES, Registry, frame, schema_ids
from cdc_assets.kafka.widening import ANY_TEXT, BOOLEAN, DOUBLE
from cdc_assets.model.rows import OPS
from cdc_assets.model.schema import MISSING, SEQ, SOURCE_TS
from cdc_assets.model.types import ColumnType

try:
    import fastavro
except ImportError:
    raise missing_extra("The avro format", "avro") from None

_FILE = b"Obj\x01"
# At most so many bytes of a block, for the codecs that can expand one a thousandfold.
_EXPANDED: dict[str, Callable[[Any, int], bytes]] = {
    "deflate": lambda block, size: zlib.decompressobj(-15).decompress(block, size),
    "bzip2": lambda block, size: bz2.BZ2Decompressor().decompress(block, size),
    "xz": lambda block, size: lzma.LZMADecompressor().decompress(block, size),
    "zstandard": lambda block, size: pa.input_stream(pa.py_buffer(block), "zstd").read(size),
}
_SYNC_BYTES = 16
_OWN_FIELDS = 5
_CONNECT = "connect.name"
_NO_SCHEMA = "its Avro schema is not in it, in avro_schema or in schema_registry"
_TYPES = {
    "boolean": BOOLEAN,
    "int": ColumnType("int"),
    "long": ColumnType("bigint"),
    "float": ColumnType("float"),
    "double": DOUBLE,
    "date": ColumnType("date"),
    **dict.fromkeys(("bytes", "fixed"), ColumnType("longblob")),
    **dict.fromkeys(("record", "array", "map"), ColumnType("json")),
    **dict.fromkeys(("time-millis", "time-micros"), ColumnType("time")),
    **dict.fromkeys(("timestamp-millis", "timestamp-micros"), ColumnType("timestamp", scale=6)),
    "local-timestamp-millis": ColumnType("datetime", scale=6),
    "local-timestamp-micros": ColumnType("datetime", scale=6),
}


class Reader(plain.Reader):
    @cached_property
    def _registered(self) -> dict[int, Any]:
        return {}

    @cached_property
    def _given(self) -> Any:
        if (path := self.source.avro_schema) is None:
            return None
        try:
            return _parsed([path.read_bytes()])
        except Exception as error:
            raise ConfigError(
                f"avro_schema {path} is not an Avro schema in JSON: {error}"
            ) from None

    def records(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        numbers = schema_ids(subset(messages.value, group))
        # Kafka Connect's own types are in attributes that fastavro does not know.
        schemas = {each: self._schema(each) for each in np.unique(numbers).tolist()}
        made = [each for each, own in schemas.items() if isinstance(own, dict) and _CONNECT in own]
        if (converted := np.isin(numbers, made)).any():
            super().records(parsed, messages, group[converted])
            group, numbers = group[~converted], numbers[~converted]
        found: dict[str, tuple[list[int], list[bytes]]] = {}
        size, values = 0, subset(messages.value, group).to_pylist()
        for message, number, data in zip(group.tolist(), numbers.tolist(), values, strict=True):
            read = self._reading(data, schemas[number])
            if isinstance(read, str):
                parsed.faults[message] = read
                continue
            try:
                schema, records = read()
                texts = list(map(_json, records))
                shape = json.dumps([(each["name"], each["type"]) for each in schema["fields"]])
            except TooMuch as error:
                parsed.faults[message] = str(error)
                continue
            # fastavro raises whatever the damaged bytes happen to lead to.
            except Exception:
                parsed.faults[message] = NOT_ITS_SCHEMA
                continue
            holders, rows = found.setdefault(shape, ([], []))
            holders += [message] * len(texts)
            rows += texts
            check_size(len(rows))
            # As JSON, a message within the limit may still be several times its size.
            if (size := size + sum(map(len, texts))) > 4 * MAX_BYTES:
                raise TooMuch(TOO_LARGE)
        for shape, (holders, rows) in found.items():
            wires = {name: self._wire(kind) for name, kind in json.loads(shape)}
            if wires.keys() >= plain.ENVELOPE:
                parsed.refuse(np.array(holders), self.not_a_row())
                continue
            cells, refused = Documents(pa.array(rows, pa.string())).cells()
            parsed.refuse(np.array(holders, np.int64)[refused], NOT_A_ROW)
            self.add(parsed, messages, np.array(holders, np.int64), cells, wires)

    def _schema(self, number: int) -> Any:
        """Find the schema of the messages with this id, or with -1 for none, or say why not."""
        if (registry := self.converter.registry) is None or number < 0:
            return self._given if registry is None and self._given else _NO_SCHEMA
        if number not in self._registered:
            found = registered(registry, number)
            if not isinstance(found, str):
                try:
                    found = (
                        _parsed(found.texts)
                        if found.type == "AVRO"
                        else "it is JSON: set format: json"
                    )
                # fastavro raises whatever the schema's fault happens to lead to.
                except Exception:
                    found = malformed(number)
            self._registered[number] = found
        return self._registered[number]

    def _reading(self, data: bytes, schema: Any) -> Callable[[], tuple[Any, list[Any]]] | str:
        """Choose how to read a message, or say why it cannot be read."""
        if data.startswith(_FILE):
            return lambda: _file(data)
        if isinstance(schema, str):
            return schema
        return lambda: _record(data[FRAME_BYTES:] if self.converter.registry else data, schema)

    def _wire(self, schema: Any) -> Wire:
        if isinstance(schema, list):
            options = [each for each in schema if each != "null"]
            return self._wire(options[0]) if len(options) == 1 else Wire(ANY_TEXT)
        schema = schema if isinstance(schema, dict) else {"type": schema}
        if schema.get("logicalType") == "decimal":
            sizes = {"precision": schema.get("precision", 38), "scale": schema.get("scale", 0)}
            return Wire(ColumnType("decimal", **sizes))
        kind = _TYPES.get(str(schema.get("logicalType"))) or _TYPES.get(schema["type"], ANY_TEXT)
        return Wire(kind, self.coding(kind))


def _parsed(texts: Sequence[str | bytes]) -> Any:
    """Parse schemas, of which the last may refer to the others.

    Defaults are left out: reading needs none, and a registry takes invalid ones.
    """

    def without_default(part: Schema) -> Schema:
        return {name: value for name, value in part.items() if name != "default"}

    named: dict[str, Any] = {}
    for text in texts:
        schema = json.loads(text, object_hook=without_default)
        found = fastavro.parse_schema(schema, named)
    if not isinstance(found, dict):
        raise ValueError("it is not a record")
    return found | {key: schema[key] for key in [_CONNECT] if key in schema}


def _json(record: dict[str, Any]) -> bytes:
    """Encode a record as JSON. NaN and the infinities go as text, or they would become null."""
    odd = {
        name: str(value)
        for name, value in record.items()
        if isinstance(value, float) and not math.isfinite(value)
    }
    return msgspec.json.encode(record | odd)


def _file(data: bytes) -> tuple[Any, list[Any]]:
    stream, room = io.BytesIO(data), MAX_BYTES
    reader = fastavro.reader(stream)
    first = stream.tell()
    while (expanded := _EXPANDED.get(reader.codec)) and stream.tell() < len(data):
        _, block = (fastavro.schemaless_reader(stream, kind, None) for kind in ("long", "bytes"))
        if (room := room - len(expanded(block, room + 1))) < 0:
            raise TooMuch(TOO_LARGE)
        stream.seek(_SYNC_BYTES, io.SEEK_CUR)
    stream.seek(first)
    return reader.writer_schema, list(itertools.islice(reader, MAX_ROWS + 1))


def _record(data: bytes, schema: Any) -> tuple[Any, list[Any]]:
    stream = io.BytesIO(data)
    record = fastavro.schemaless_reader(stream, schema, None)
    if stream.read(1):
        raise ValueError("bytes are left over")
    return schema, [record]


class Writer(writing.FormatWriter):
    """Writes records whose fields have the columns' names in the lake, which Avro allows."""

    sends_deletes = False

    @cached_property
    def _schema(self) -> Schema:
        row = [
            {"name": field.name, "type": ["null", field.type.avro], "default": None}
            for column in self.target.columns
            for field in column.fields
        ]
        row.append({"name": MISSING.name, "type": ["null", "string"], "default": None})
        before = ["null", {"type": "record", "name": "Before", "fields": row}]
        own = {"_cdc_op": "string", "_cdc_table": "string", "_cdc_seq": "long"}
        fields: list[Schema] = [{"name": name, "type": kind} for name, kind in own.items()]
        fields.append({"name": SOURCE_TS.name, "type": SOURCE_TS.type.avro})
        fields.append({"name": "_cdc_before", "type": before, "default": None})
        name = "_".join(
            ("t", *(re.sub(r"\W", "_", part, flags=re.ASCII) for part in self.target.name))
        )
        return {"type": "record", "name": name, "namespace": "cdc_assets", "fields": fields + row}

    @cached_property
    def _number(self) -> int | None:
        if self.sink.schema_registry is None:
            return None
        # With several tables in a topic, each needs a history of its own.
        ending = f"cdc_assets.{self._schema['name']}" if self.target.shared else "value"
        return Registry(self.sink.schema_registry).register(
            f"{self.target.topic}-{ending}", self._schema
        )

    def values(self, changes: writing.MessageChanges) -> pa.Array:
        images, image = changes.images, pa.array(changes.image)
        # The fields of `_cdc_before` are also the record's own last ones.
        row = self._schema["fields"][_OWN_FIELDS - 1]["type"][1]
        columns = {each["name"]: _counted(images[each["name"]]) for each in row["fields"]}
        rows = concatenated(encode(row, columns))
        before = pa.array(changes.before, mask=changes.kind != writing.UPDATE)
        own = {
            "_cdc_op": pa.array([*OPS, "update", ""]).take(changes.kind),
            "_cdc_table": str(self.target.name),
            "_cdc_seq": images[SEQ.name].take(image),
            SOURCE_TS.name: _counted(images[SOURCE_TS.name]).take(image),
            "_cdc_before": writing.Encoded(rows.take(before)),
        }
        head = self._schema | {"fields": self._schema["fields"][:_OWN_FIELDS]}
        pieces = [*encode(head, own), rows.take(image)]
        if self._number is not None:
            return concatenated([frame(self._number), *pieces])
        # A file's block is its count of records, their bytes, and the mark that ends its header.
        block = [*encode("long", 1), *encode("bytes", concatenated(pieces))]
        return concatenated([self._header, *block, self._header[-_SYNC_BYTES:]])

    @cached_property
    def _header(self) -> bytes:
        empty = io.BytesIO()
        fastavro.writer(empty, self._schema, [])
        return empty.getvalue()


def _counted(values: pa.Array) -> pa.Array:
    """Turn times into numbers, and decimals into bytes."""
    if pa.types.is_decimal(values.type):
        return to_unscaled(values)
    if pa.types.is_temporal(values.type):
        return values.view(pa.int32() if values.type == pa.date32() else pa.int64())
    return values
