"""Avro: a small file for each message, bare records, or a schema registry's framing."""

import bz2
import io
import itertools
import json
import lzma
import math
import re
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from cdc_assets.errors import ConfigError, missing_extra
from cdc_assets.kafka.formats import plain, writing
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import NOT_A_ROW, Parsed
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.limits import MAX_BYTES, MAX_ROWS, TOO_LARGE, TooMuch, check_size
from cdc_assets.kafka.messages import Ints, Messages, ints, subset
from cdc_assets.kafka.registry import Registry, framed, unframed
from cdc_assets.kafka.widening import ANY_TEXT, BOOLEAN, DOUBLE
from cdc_assets.model.rows import OPS
from cdc_assets.model.schema import MISSING, SEQ, SOURCE_TS
from cdc_assets.model.types import ColumnType, LakeType

try:
    import fastavro
except ImportError:
    raise missing_extra("The avro format", "avro") from None

Schema = dict[str, Any]
_FILE = b"Obj\x01"
# At most so many bytes of a block, for the codecs that can expand one a thousandfold.
_EXPANDED: dict[str, Callable[[Any, int], bytes]] = {
    "deflate": lambda block, size: zlib.decompressobj(-15).decompress(block, size),
    "bzip2": lambda block, size: bz2.BZ2Decompressor().decompress(block, size),
    "xz": lambda block, size: lzma.LZMADecompressor().decompress(block, size),
    "zstandard": lambda block, size: pa.input_stream(pa.py_buffer(block), "zstd").read(size),
}
_SYNC_BYTES = 16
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
_AVRO: dict[str, Any] = {
    **dict.fromkeys(("int8", "int16", "int32"), "int"),
    "int64": "long",
    "text": "string",
    "binary": "bytes",
    "date": {"type": "int", "logicalType": "date"},
    "datetime": {"type": "long", "logicalType": "local-timestamp-micros"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
}


class Reader(plain.Reader):
    @cached_property
    def _registry(self) -> Registry | None:
        return Registry(self.source.schema_registry) if self.source.schema_registry else None

    @cached_property
    def _given(self) -> Any:
        if (path := self.source.avro_schema) is None:
            return None
        try:
            return fastavro.parse_schema(json.loads(path.read_bytes()))
        except Exception as error:
            raise ConfigError(
                f"avro_schema {path} is not an Avro schema in JSON: {error}"
            ) from None

    def records(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        found: dict[str, tuple[list[int], list[bytes]]] = {}
        size = 0
        for message, data in zip(
            group.tolist(), subset(messages.value, group).to_pylist(), strict=True
        ):
            read = self._reading(data)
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
                parsed.faults[message] = "it is not an Avro record of its schema"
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
            cells, refused = Documents(pa.array(rows, pa.string())).cells()
            parsed.refuse(np.array(holders, np.int64)[refused], NOT_A_ROW)
            self.add(parsed, messages, np.array(holders, np.int64), cells, wires)

    def _reading(self, data: bytes) -> Callable[[], tuple[Any, list[Any]]] | str:
        """Choose how to read a message, or say why it cannot be read."""
        if data.startswith(_FILE):
            return lambda: _file(data)
        schema = self._given
        if self._registry:
            number, data = unframed(data)
            schema = None if number is None else self._registry.schema(number)
        if schema is None:
            return "its Avro schema is not in it, in avro_schema or in schema_registry"
        return lambda: _record(data, schema)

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
            {"name": field.name, "type": ["null", _avro_type(field.type)], "default": None}
            for column in self.target.columns
            for field in column.fields
        ]
        row.append({"name": MISSING.name, "type": ["null", "string"], "default": None})
        before = ["null", {"type": "record", "name": "Before", "fields": row}]
        own = {"_cdc_op": "string", "_cdc_table": "string", "_cdc_seq": "long"}
        fields: list[Schema] = [{"name": name, "type": kind} for name, kind in own.items()]
        fields.append({"name": SOURCE_TS.name, "type": _AVRO["timestamp"]})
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
        images, schema = changes.images, fastavro.parse_schema(self._schema)
        names = [field.name for column in self.target.columns for field in column.fields]
        rows = pa.table(
            {name: _counted(images[name]) for name in [*names, MISSING.name]}
        ).to_pylist()
        seqs, times = (ints(images[name]).tolist() for name in (SEQ.name, SOURCE_TS.name))
        values = []
        for kind, before, image in zip(
            *(each.tolist() for each in (changes.kind, changes.before, changes.image)), strict=True
        ):
            record = rows[image] | {
                "_cdc_op": (*OPS, "update", "")[kind],
                "_cdc_table": str(self.target.name),
                "_cdc_seq": seqs[image],
                SOURCE_TS.name: times[image],
                "_cdc_before": rows[before] if kind == writing.UPDATE else None,
            }
            data = io.BytesIO()
            if self._number is None:
                fastavro.writer(data, schema, [record])
            else:
                data.write(framed(self._number))
                fastavro.schemaless_writer(data, schema, record)
            values.append(data.getvalue())
        return pa.array(values, pa.binary())


def _avro_type(kind: LakeType) -> Any:
    if kind.name == "decimal":
        sizes = {"precision": kind.precision, "scale": kind.scale}
        return {"type": "bytes", "logicalType": "decimal", **sizes}
    return _AVRO.get(kind.name, kind.name)


def _counted(values: pa.Array) -> pa.Array:
    """Turn times into numbers, which fastavro takes as they are."""
    if pa.types.is_temporal(values.type):
        return values.view(pa.int32() if values.type == pa.date32() else pa.int64())
    return values
