"""Debezium's change events in JSON, with or without their schemas."""

import json
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats import debezium_types as types
from cdc_assets.kafka.formats import writing
from cdc_assets.kafka.formats.cells import Cells
from cdc_assets.kafka.formats.columns import UNFIT, join, only, utf8
from cdc_assets.kafka.formats.debezium_types import schema_of
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    IDLE,
    KEY_ONLY,
    TRUNCATE,
    FormatReader,
    Images,
    Notice,
    Parsed,
    described,
    operations,
    row_images,
    truncation,
)
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.formats.writing import at, literal, members, numbers, quoted, words
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import Mask, Messages, grouped, ints, mask
from cdc_assets.kafka.redelivery import marks_of
from cdc_assets.model.arrow import arrow_type, typed
from cdc_assets.model.days import now
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER
from cdc_assets.model.schema import FILE, GTID, POS, SEQ, SOURCE_TS, Column
from cdc_assets.model.types import MOMENTS, ColumnType

_OWN_VERSION = "cdc-assets"
# What Debezium's topic routing adds to a key.
_TABLE_IN_KEY = "__dbz__physicalTableIdentifier"
_UNAVAILABLE = ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]
_OPS = {"c": INSERT, "r": INSERT, "u": UPDATE_AFTER, "d": DELETE, "t": TRUNCATE, "m": IDLE}
_SOURCE = {
    **dict.fromkeys(("db", "schema", "table", "version", "snapshot"), "text"),
    **dict.fromkeys(("gtid", "file", "sequence"), "text"),
    **dict.fromkeys(("ts_ms", "pos", "row"), "integer"),
}
_PAYLOAD = {
    **dict.fromkeys(("op", "ddl", "databaseName", "status"), "text"),
    **dict.fromkeys(("before", "after", "source"), "json"),
    "ts_ms": "integer",
}
_WRAPPER = {"schema": "shared", "payload": "json"}
# Tombstones, as older converters of Kafka Connect wrote them.
_NOTHING = ["null", '{"schema":null,"payload":null}']


class Reader(FormatReader):
    remembers = True

    def coding(self, kind: ColumnType) -> str:
        as_string = kind.name == "decimal" and self.source.decimals == "string"
        return "text" if as_string else types.coding(kind)

    def parse(self, messages: Messages) -> Parsed:
        text, parsed = utf8(messages.value), Parsed.of(messages)
        sent = mask(messages.value.is_valid()) & ~mask(pc.is_in(text, pa.array(_NOTHING)))
        documents = Documents(text)
        parsed.require_objects(documents, sent)
        outer = documents.fields(_WRAPPER)
        if outer["payload"].null_count < len(text):
            documents = Documents(pc.coalesce(outer["payload"], text))
        found = documents.fields(_PAYLOAD)
        source, op = Documents(found["source"]).fields(_SOURCE), operations(found["op"], _OPS)
        flagged = pc.invert(
            pc.is_in(source["snapshot"].fill_null("false"), pa.array(["false", ""]))
        )
        snapshot = mask(pc.equal(found["op"], "r")) | mask(flagged)
        self._place(parsed, found, source, snapshot)

        row = pc.if_else(op == DELETE, found["before"], found["after"])
        keys, key_names = self._keys(messages)
        row = pc.coalesce(row, only(keys, op == DELETE))
        rows = (op >= 0) & (op <= DELETE) & mask(row.is_valid())
        stated = mask(found["ddl"].is_valid())
        parsed.refuse(
            sent & ~rows & ~stated & (op <= DELETE) & ~_idle(documents, found),
            "it is no debezium-json: it lacks its row, or an op of c, r, u, d or t",
        )

        def table_of(message: int) -> TableName:
            names = source["db"][message].as_py(), source["table"][message].as_py()
            name = self.table(messages.topic(message), *names)
            schema = source["schema"][message].as_py()
            if not schema or self.source.table:
                return name
            # In PostgreSQL and others, two schemas of a database may each have this table.
            first = self.memory.schemas.setdefault(str(name), schema) == schema
            return name if first else TableName(name.database, f"{schema}_{name.table}")

        for message in np.flatnonzero(stated | (op == TRUNCATE)).tolist():
            database = found["databaseName"][message].as_py() or table_of(message).database
            said = Notice(message, database, found["ddl"][message].as_py(), bool(snapshot[message]))
            parsed.notices.append(
                said if stated[message] else truncation(message, table_of(message))
            )
        # Debezium itself writes every column, so one that its rows lack is gone.
        genuine = mask(source["version"].is_valid()) & ~_own(source)
        new, old = Documents(row), Documents(found["before"])
        bare = genuine & mask(outer["schema"].is_null())
        columns = only(new.names(), bare) if bare.any() else pa.nulls(len(text), pa.string())
        names = source["db"], source["schema"], source["table"], messages.topics()
        for group in grouped(rows, *names, outer["schema"], columns, key_names):
            first, topic = group[0], messages.topic(group[0])
            name = table_of(first)
            self.memory.tables[topic] = (
                name if self.memory.tables.get(topic, name) == name else None
            )
            if not self.source.selects(name):
                continue
            if (declared := _wires(outer["schema"][first].as_py())) is None:
                parsed.refuse(group, "its schema does not describe a row")
                continue
            objects = (new, group), (old, group[op[group] == UPDATE_AFTER])
            holder, ops, cells = row_images(parsed, group, op[group], *objects)
            wires, cells = described(_available(cells), declared, len(ops))
            key = _key(key_names[first].as_py())
            listed = bool(declared) or columns[first].is_valid
            images = Images(name, wires, key, holder, ops, cells, listed, listed)
            images.begins = (
                bool(snapshot[first]) and source["snapshot"][first].as_py() != "incremental"
            )
            parsed.images.append(images)
        self._tombstones(parsed, messages, only(keys, ~sent & ~self._after_delete(messages, op)))
        return parsed

    def _place(
        self, parsed: Parsed, found: dict[str, Any], source: dict[str, Any], snapshot: Mask
    ) -> None:
        parsed.take_times(found["ts_ms"])
        parsed.take_times(source["ts_ms"])
        parsed.gtid = source["gtid"]
        file, pos = source["file"].fill_null(""), ints(source["pos"])
        own = _own(source)
        sequence = pc.utf8_lpad(only(source["sequence"], own).fill_null(""), 20, "0")
        ranks = (ints(pc.rank(each, tiebreaker="dense")) for each in (sequence, file))
        parsed.order = [*ranks, pos, ints(source["row"])]
        # A snapshot's rows all have one position, and may be equal without being the same.
        placed = mask(pc.not_equal(file, "")) & (pos > 0) & ~snapshot & ~own
        content = [found[name] for name in ("op", "before", "after", "ddl")]
        content += [source[name] for name in ("db", "table", "ts_ms", "file", "pos", "row", "gtid")]
        parsed.marks = marks_of(placed, [each.cast(pa.string()) for each in content])

    def _keys(self, messages: Messages) -> tuple[pa.Array, pa.Array]:
        """Read each Kafka key as an object, and list its names."""
        text = utf8(messages.key)
        if text.null_count == len(text):
            return text, text
        found = Documents(text).fields(_WRAPPER)
        wrapped = mask(pc.starts_with(found["schema"].dictionary_decode(), "{"))
        text = pc.if_else(wrapped, found["payload"], text)
        keys = Documents(text)
        return only(text, keys.objects), keys.names()

    def _after_delete(self, messages: Messages, op: npt.NDArray[np.int8]) -> Mask:
        after: Mask = np.roll(op == DELETE, 1)
        for stretch in messages.stretches():
            name = str(messages.place(stretch.start))
            after[stretch.start] = name in self.memory.deleting
            self.memory.deleting.discard(name)
            if op[stretch.stop - 1] == DELETE:
                self.memory.deleting.add(name)
        return after

    def _tombstones(self, parsed: Parsed, messages: Messages, keys: pa.Array) -> None:
        """Add the deletes that only a tombstone tells of, as after compaction."""
        if keys.null_count == len(keys):
            return
        documents = Documents(keys)
        named = documents.fields({_TABLE_IN_KEY: "text"})[_TABLE_IN_KEY]
        for group in grouped(mask(keys.is_valid()), messages.topics(), named):
            topic = messages.topic(group[0])
            said = (named[group[0]].as_py() or "").split(".")
            name = TableName(*said[-2:]) if len(said) > 2 else self.memory.tables.get(topic)
            if name and self.source.selects(name):
                cells = documents.cells(group)[0]
                cells.pop(_TABLE_IN_KEY, None)
                wires = dict.fromkeys(cells, KEY_ONLY)
                ops = np.full(len(group), DELETE, np.int8)
                parsed.images.append(Images(name, wires, tuple(cells), group, ops, cells))
            elif not name and topic in self.memory.tables:
                parsed.refuse(group, "it is a tombstone that names none of its topic's tables")


def _idle(documents: Documents, found: dict[str, Any]) -> Mask:
    """Mark heartbeats, transaction boundaries, and schema changes without a statement.

    A row without its envelope may have a status or a ts_ms too.
    """
    empty = mask(pc.coalesce(found["op"], found["before"], found["after"]).is_null())
    if not empty.any():
        return empty
    marker = mask(pc.is_in(found["status"], pa.array(["BEGIN", "END"])))
    schema = mask(pc.and_(found["databaseName"].is_valid(), found["source"].is_valid()))
    return empty & (mask(pc.equal(documents.names(), "ts_ms")) | marker | schema)


def _own(source: dict[str, Any]) -> Mask:
    return mask(pc.equal(source["version"], _OWN_VERSION))


def _key(names: str | None) -> tuple[str, ...]:
    return tuple(name for name in (names or "").split("\0") if name not in ("", _TABLE_IN_KEY))


def _available(cells: Cells) -> Cells:
    """Mark as absent the placeholders for values that Debezium's source did not log."""
    for cell in cells.values():
        if (unknown := mask(pc.is_in(cell.text, pa.array(_UNAVAILABLE)))).any():
            cell.text, cell.absent = only(cell.text, ~unknown), cell.absent | unknown
    return cells


@lru_cache(4096)
def _wires(schema: str | None) -> dict[str, Wire] | None:
    if schema is None:
        return {}
    try:
        parts = {each["field"]: each for each in json.loads(schema)["fields"]}
        fields = (parts.get("after") or parts["before"])["fields"]
        wires = {each["field"]: types.wire(each) for each in fields}
        distinct = len({name.lower() for name in wires}) == len(fields) <= MAX_COLUMNS
    except (*UNFIT, AttributeError):
        return None
    return wires if distinct else None


class Writer(writing.FormatWriter):
    @cached_property
    def _server(self) -> str:
        return self.sink.server_name or self.target.source

    @cached_property
    def _prefix(self) -> str:
        return f"{self._server}.{self.target.name}"

    def literals(self, images: writing.ChangeRows, column: Column) -> pa.Array:
        return self._literals(column, images.values(column))

    def keys(self, images: writing.ChangeRows) -> pa.Array:
        key = self.target.schema.key
        fields: dict[str, Any] = {column.name: self.literals(images, column) for column in key}
        # As Debezium's own, byte for byte, since its partition is a hash of these bytes.
        described = [self._field(column, plain=True) for column in key]
        if self.target.shared and self.sink.upsert:
            fields[_TABLE_IN_KEY] = literal(self._prefix)
            described.append(schema_of("string", False, _TABLE_IN_KEY))
        schema = schema_of("struct", False, fields=described, name=f"{self._prefix}.Key")
        return join(*self._wrapped(schema, members(fields)))

    def values(self, changes: writing.MessageChanges) -> pa.Array:
        images, image = changes.images, changes.image
        objects = self.objects(images)
        micros = ints(images[SOURCE_TS.name])[image]
        source = self._source(
            ts_ms=numbers(micros // 1000),
            snapshot='"true"' if changes.snapshot else '"false"',
            sequence=['"', numbers(ints(images[SEQ.name])[image]), '"'],
            ts_us=numbers(micros),
            ts_ns=numbers(micros * 1000),
            gtid=at(quoted(images[GTID.name]), image),
            file=at(quoted(images[FILE.name].fill_null("")), image),
            pos=numbers(ints(images[POS.name])[image]),
            row=numbers(changes.row),
        )
        sent = now()
        payload = {
            "before": at(objects, changes.before),
            "after": at(objects, changes.after),
            "source": source,
            "transaction": "null",
            "op": words(changes.kind, "r" if changes.snapshot else "c", "d", "c", "d", "u"),
            "ts_ms": str(sent // 1000),
            "ts_us": str(sent),
            "ts_ns": str(sent * 1000),
        }
        return join(*self._wrapped(self._envelope, members(payload)))

    def statement_topic(self) -> str | None:
        return self.sink.schema_topic

    def statement(self, sql: str, created: bool, seq: int, ts: int) -> tuple[str, str]:
        source = self._source(ts_ms=str(ts // 1000), sequence=f'"{seq}"')
        database = {"databaseName": literal(self.target.name.database)}
        payload = {"source": source, "ts_ms": str(now() // 1000), **database, "ddl": literal(sql)}
        name = "io.debezium.connector.mysql.SchemaChange"
        named, ddl = (schema_of("string", True, each) for each in ("databaseName", "ddl"))
        fields = [types.SOURCE_SCHEMA, schema_of("int64", False, "ts_ms"), named, ddl]
        key = schema_of("struct", False, fields=[named], name=f"{name}Key")
        value = schema_of("struct", False, fields=fields, name=f"{name}Value")
        pieces = self._wrapped(key, members(database)), self._wrapped(value, members(payload))
        return "".join(pieces[0]), "".join(pieces[1])

    def _source(self, **given: Any) -> list[Any]:
        fields = {each["field"]: "null" for each in types.SOURCE_FIELDS}
        fields |= {"version": literal(_OWN_VERSION), "connector": '"mysql"', "snapshot": '"false"'}
        names = map(literal, (self._server, *self.target.name))
        fields |= dict(zip(("name", "db", "table"), names, strict=True))
        return members(fields | {"server_id": "0", "file": '""', "pos": "0", "row": "0"} | given)

    def _wrapped(self, schema: types.Field, payload: list[Any]) -> list[Any]:
        if not self.sink.schemas:
            return payload
        return members({"schema": literal(schema), "payload": payload})

    @cached_property
    def _envelope(self) -> types.Field:
        row = [self._field(each, plain=self.sink.debezium_defaults) for each in self.target.columns]
        fields = [
            schema_of("struct", True, name, fields=row, name=f"{self._prefix}.Value")
            for name in ("before", "after")
        ]
        block: types.Field = {"fields": types.TRANSACTION_FIELDS, "name": "event.block"}
        fields += [
            types.SOURCE_SCHEMA,
            schema_of("struct", True, "transaction", **block, version=1),
            schema_of("string", False, "op"),
            *(schema_of("int64", True, name) for name in ("ts_ms", "ts_us", "ts_ns")),
        ]
        return schema_of("struct", False, fields=fields, name=f"{self._prefix}.Envelope", version=2)

    def _field(self, column: Column, *, plain: bool) -> types.Field:
        """Describe a column. Only a plain one has a default, which Connect would put for NULL."""
        kind, lossy = self.target.type(column), self.sink.debezium_defaults
        defined = self.target.schema.definition.columns[self.target.schema.columns.index(column)]
        optional = defined.nullable or (not plain and kind.name in MOMENTS)
        found = types.field(kind, optional, lossy=lossy, declared=not plain)
        if plain and defined.default is not None and not defined.implicit:
            # A zero date is no value of its type.
            value = typed(defined, defined.default) or pa.nulls(1, arrow_type(kind.lake))
            if (default := json.loads(self._literals(column, value)[0].as_py())) is not None:
                found["default"] = default
        return found | {"field": column.name}

    def _literals(self, column: Column, values: pa.Array) -> pa.Array:
        kind, lossy = self.target.type(column), self.sink.debezium_defaults
        defined = self.target.schema.definition.columns[self.target.schema.columns.index(column)]
        if lossy and kind.name in MOMENTS and not defined.nullable:
            values = values.fill_null(pa.scalar(0, values.type))
        return types.literals(values, kind, lossy)
