"""Writing Debezium's change events, in JSON or in a schema registry's Avro."""

import json
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.errors import CdcError
from cdc_assets.kafka import routing
from cdc_assets.kafka.formats import avro_binary, writing
from cdc_assets.kafka.formats import debezium_types as types
from cdc_assets.kafka.formats.columns import join, to_base64
from cdc_assets.kafka.formats.connect_schemas import Field, to_avro
from cdc_assets.kafka.formats.debezium_types import OWN_VERSION, TABLE_IN_KEY, schema_of
from cdc_assets.kafka.formats.writing import Encoded, literal, members, numbers, quoted
from cdc_assets.kafka.messages import Ints, ints
from cdc_assets.kafka.registry import Registry, frame
from cdc_assets.model.arrow import arrow_type, from_numpy, typed
from cdc_assets.model.days import now
from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.schema import FILE, GTID, POS, SEQ, SOURCE_TS, Column
from cdc_assets.model.types import MOMENTS

# By name, a column, a constant, `Encoded` rows, or another such record.
Record = dict[str, Any]


class JsonWriter(writing.FormatWriter):
    """Builds a record and its schema, and encodes them as the JSON converter does."""

    def keys(self, images: writing.ChangeRows) -> pa.Array:
        key = self.target.schema.key
        record: Record = {each.name: self._values(each, images.values(each)) for each in key}
        # As Debezium's own, byte for byte, since its partition is a hash of these bytes.
        fields = [self._field(column, plain=True) for column in key]
        if self.target.shared and self.sink.upsert:
            record[TABLE_IN_KEY] = self._prefix
            fields.append(schema_of("string", False, TABLE_IN_KEY))
        schema = schema_of("struct", False, fields=fields, name=f"{self._prefix}.Key")
        return self._message(schema, record, self.target.topic, "key")

    def values(self, changes: writing.MessageChanges) -> pa.Array:
        images, image = changes.images, from_numpy(changes.image)
        rows, micros = self._rows(changes), ints(images[SOURCE_TS.name])[changes.image]
        source = self._source(
            ts_ms=from_numpy(micros // 1000),
            snapshot="true" if changes.snapshot else "false",
            sequence=images[SEQ.name].take(image).cast(pa.string()),
            ts_us=from_numpy(micros),
            ts_ns=from_numpy(micros * 1000),
            gtid=images[GTID.name].take(image),
            file=images[FILE.name].fill_null("").take(image),
            pos=images[POS.name].fill_null(0).take(image),
            row=from_numpy(changes.row),
        )
        sent, ops = now(), ["r" if changes.snapshot else "c", "d", "c", "d", "u", ""]
        record = {
            "before": _at(rows, changes.before),
            "after": _at(rows, changes.after),
            "source": source,
            "transaction": None,
            "op": pa.array(ops).take(changes.kind),
            "ts_ms": sent // 1000,
            "ts_us": sent,
            "ts_ns": sent * 1000,
        }
        return self._message(self._envelope, record, self.target.topic, "value")

    def statement_topic(self) -> str | None:
        return self.sink.schema_topic

    def statement(self, sql: str, created: bool, seq: int, ts: int) -> tuple[Any, Any]:
        target, name = self.target, "io.debezium.connector.mysql.SchemaChange"
        topic = routing.named(self.sink.schema_topic or "", target.source, target.name)
        source = self._source(ts_ms=ts // 1000, sequence=str(seq))
        database = {"databaseName": target.name.database}
        record = {"source": source, "ts_ms": now() // 1000, **database, "ddl": sql}
        named, ddl = (schema_of("string", True, each) for each in ("databaseName", "ddl"))
        fields = [types.SOURCE_SCHEMA, schema_of("int64", False, "ts_ms"), named, ddl]
        key = schema_of("struct", False, fields=[named], name=f"{name}Key")
        value = schema_of("struct", False, fields=fields, name=f"{name}Value")
        return self._message(key, database, topic, "key"), self._message(
            value, record, topic, "value"
        )

    def literals(self, images: writing.ChangeRows, column: Column) -> pa.Array:
        return _literals(self._values(column, images.values(column)))

    def _rows(self, changes: writing.MessageChanges) -> pa.Array:
        """Encode each image."""
        return self.objects(changes.images)

    def _message(self, schema: Field, record: Record, topic: str, part: str) -> Any:
        """Encode keys or values. A record of constants gives a single one."""
        pieces = _pieces(record)
        if self.sink.schemas:
            pieces = members({"schema": literal(schema), "payload": pieces})
        return "".join(pieces) if all(isinstance(each, str) for each in pieces) else join(*pieces)

    @cached_property
    def _server(self) -> str:
        return self.sink.server_name or self.target.source

    @cached_property
    def _prefix(self) -> str:
        return f"{self._server}.{self.target.name}"

    def _source(self, **given: Any) -> Record:
        record: Record = dict.fromkeys(each["field"] for each in types.SOURCE_FIELDS)
        record |= {"version": OWN_VERSION, "connector": "mysql", "snapshot": "false"}
        record |= dict(zip(("name", "db", "table"), (self._server, *self.target.name), strict=True))
        return record | {"server_id": 0, "file": "", "pos": 0, "row": 0} | given

    @cached_property
    def _row_schema(self) -> Field:
        row = [self._field(each, plain=self.sink.debezium_defaults) for each in self.target.columns]
        return schema_of("struct", True, fields=row, name=f"{self._prefix}.Value")

    @cached_property
    def _envelope(self) -> Field:
        block: Field = {"fields": types.TRANSACTION_FIELDS, "name": "event.block"}
        fields = [
            *(self._row_schema | {"field": name} for name in ("before", "after")),
            types.SOURCE_SCHEMA,
            schema_of("struct", True, "transaction", **block, version=1),
            schema_of("string", False, "op"),
            *(schema_of("int64", True, name) for name in ("ts_ms", "ts_us", "ts_ns")),
        ]
        return schema_of("struct", False, fields=fields, name=f"{self._prefix}.Envelope", version=2)

    def _defined(self, column: Column) -> ColumnDefinition:
        return self.target.schema.definition.columns[self.target.schema.columns.index(column)]

    def _field(self, column: Column, *, plain: bool) -> Field:
        """Describe a column. Only a plain one has a default, which Connect would put for NULL."""
        kind, defined = self.target.type(column), self._defined(column)
        optional = defined.nullable or (not plain and kind.name in MOMENTS)
        found = types.field(kind, optional, lossy=self.sink.debezium_defaults, declared=not plain)
        if plain and defined.default is not None and not defined.implicit:
            # A zero date is no value of its type.
            value = typed(defined, defined.default) or pa.nulls(1, arrow_type(kind.lake))
            text = _literals(self._values(column, value))[0].as_py()
            if (default := json.loads(text)) is not None:
                found["default"] = default
        return found | {"field": column.name}

    def _values(self, column: Column, stored: pa.Array) -> pa.Array:
        kind, lossy = self.target.type(column), self.sink.debezium_defaults
        if lossy and kind.name in MOMENTS and not self._defined(column).nullable:
            stored = stored.fill_null(pa.scalar(0, stored.type))
        return types.values(stored, kind, lossy)


class AvroWriter(JsonWriter):
    """Encodes the same records as Confluent's Avro converter does, and registers their schemas."""

    @cached_property
    def _frames(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def _row_schema(self) -> Field:
        """By default each column is optional, so that a registry accepts a table's next schema."""
        schema = super()._row_schema
        if self.sink.debezium_defaults:
            return schema
        return schema | {"fields": [each | {"optional": True} for each in schema["fields"]]}

    def _rows(self, changes: writing.MessageChanges) -> pa.Array:
        images, columns = changes.images, self.target.columns
        for column in columns:
            absent = images.absent(column)
            if absent is not None and absent[changes.after[changes.after >= 0]].any():
                raise CdcError(
                    f"A change of {self.target.name} leaves out {column.name}, which Avro cannot "
                    "tell from NULL. Set binlog_row_image = FULL in MySQL, and get past it with "
                    "format: debezium-json, or with a new sink that has snapshot: true and "
                    "start: latest."
                )
        schema = to_avro(self._row_schema | {"optional": False})
        values = (self._values(each, images.values(each)) for each in columns)
        return avro_binary.concatenated(avro_binary.encode(schema, _renamed(schema, values)))

    def _message(self, schema: Field, record: Record, topic: str, part: str) -> Any:
        avro = to_avro(schema)
        name = avro["connect.name"]
        # With several tables in a topic, each needs a history of its own.
        subject = f"{topic}-{name if self.target.shared and topic == self.target.topic else part}"
        if subject not in self._frames:
            assert self.sink.schema_registry
            self._frames[subject] = frame(
                Registry(self.sink.schema_registry).register(subject, avro)
            )
        pieces = avro_binary.encode(avro, _renamed(avro, record.values()))
        return avro_binary.concatenated([self._frames[subject], *pieces])


def _renamed(schema: avro_binary.Schema, values: Any) -> Record:
    return dict(zip((each["name"] for each in schema["fields"]), values, strict=True))


def _at(rows: pa.Array, indices: Ints) -> Encoded | None:
    return Encoded(rows.take(pa.array(indices, mask=indices < 0))) if indices.max() >= 0 else None


def _pieces(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return members({name: _pieces(each) for name, each in value.items()})
    if isinstance(value, Encoded):
        return [value.rows.fill_null("null")]
    return [_literals(value) if isinstance(value, pa.Array) else literal(value)]


def _literals(values: pa.Array) -> pa.Array:
    if pa.types.is_struct(values.type):
        record = dict(zip(values.type.names, values.flatten(), strict=True))
        return pc.if_else(values.is_valid(), join(*_pieces(record)), "null")
    if values.type == pa.binary():
        return quoted(to_base64(values))
    return quoted(values) if values.type == pa.string() else numbers(values)
