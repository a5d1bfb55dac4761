"""Debezium's change events: in JSON with or without their schemas, or in a registry's formats."""

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats import debezium_types as types
from cdc_assets.kafka.formats.cells import Cell, Cells
from cdc_assets.kafka.formats.columns import only
from cdc_assets.kafka.formats.converters import Payloads
from cdc_assets.kafka.formats.debezium_types import OWN_VERSION, TABLE_IN_KEY
from cdc_assets.kafka.formats.debezium_writer import JsonWriter as Writer
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    IDLE,
    TRUNCATE,
    FormatReader,
    Images,
    Notice,
    Parsed,
    described,
    operations,
    release_of,
    row_images,
    truncation,
)
from cdc_assets.kafka.messages import Mask, Messages, grouped, ints, mask
from cdc_assets.kafka.ordering import binlog_positions
from cdc_assets.kafka.redelivery import hashes, marks_of
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER
from cdc_assets.model.types import ColumnType

__all__ = ["Reader", "Writer"]

_UNAVAILABLE = ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]
_OPS = {"c": INSERT, "r": INSERT, "u": UPDATE_AFTER, "d": DELETE, "t": TRUNCATE, "m": IDLE}
_SOURCE = {
    **dict.fromkeys(("db", "schema", "table", "version", "snapshot", "name"), "text"),
    **dict.fromkeys(("gtid", "file", "sequence", "server_id", "connector", "thread"), "text"),
    **dict.fromkeys(("ts_ms", "pos", "row"), "integer"),
}
_PAYLOAD = {
    **dict.fromkeys(("op", "ddl", "databaseName", "status"), "text"),
    **dict.fromkeys(("before", "after", "source"), "json"),
    **dict.fromkeys(("ts_ms", "ts_ns"), "integer"),
}
_EPOCH = "1970-01-01T00:00:00"


class Reader(FormatReader):
    remembers = True

    def coding(self, kind: ColumnType) -> str:
        if kind.name == "decimal" and self.source.decimals == "string":
            return "text"
        coding = types.coding(kind)
        return self.source.binary if coding == "base64" and self.source.binary else coding

    def restored(self, cell: Cell, kind: ColumnType) -> Cell:
        # MySQL has no such TIMESTAMP, so it can only stand for its zero.
        if kind.name == "timestamp" and pc.any(pc.starts_with(cell.text, _EPOCH)).as_py():
            zero = "0000-00-00 00:00:00" + ("." + "0" * kind.scale if kind.scale else "")
            return replace(
                cell, text=pc.if_else(pc.starts_with(cell.text, _EPOCH), zero, cell.text)
            )
        return super().restored(cell, kind)

    def parse(self, messages: Messages) -> Parsed:
        parsed = Parsed.of(messages)
        values, keys = (self.converter.payloads(each) for each in (messages.value, messages.key))
        parsed.take_faults(values, keys)
        sent = mask(messages.value.is_valid()) & ~values.nulls
        parsed.require_objects(values.documents, sent)
        found = values.documents.fields(_PAYLOAD)
        source, op = Documents(found["source"]).fields(_SOURCE), operations(found["op"], _OPS)
        state = source["snapshot"].fill_null("")
        snapshot = mask(pc.equal(found["op"], "r")) | ~mask(
            pc.is_in(state, pa.array(["false", ""]))
        )
        initial = snapshot & mask(pc.not_equal(state, "incremental"))
        own = mask(pc.equal(source["version"], OWN_VERSION))
        key_text = only(keys.text, keys.documents.objects)
        _place(parsed, found, source, op, key_text, snapshot, own)
        parsed.logs_cascades = bool(own.any())
        parsed.positions.restarts = initial & ~own

        row = pc.if_else(op == DELETE, found["before"], found["after"])
        if row.null_count:
            row = pc.coalesce(row, only(key_text, op == DELETE))
        rows = (op >= 0) & (op <= DELETE) & mask(row.is_valid())
        stated = mask(found["ddl"].is_valid())
        parsed.refuse(
            sent & ~rows & ~stated & (op <= DELETE) & ~_idle(values.documents, found),
            f"it is no {self.source.format}: it lacks its row, or an op of c, r, u, d or t. "
            "Flattened records are format json or avro",
        )
        # Debezium itself writes every column that it captures, and DDL for tables that it does not.
        genuine = mask(source["version"].is_valid()) & ~own
        self._note_producer(source["version"], genuine, op, stated)
        parsed.in_snapshot = snapshot
        parsed.prepared = self._of_xa(source, genuine & rows & ~snapshot)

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
            notice = truncation(message, table_of(message))
            if stated[message]:
                database = found["databaseName"][message].as_py() or notice.database
                sql = found["ddl"][message].as_py()
                version = source["version"][message].as_py() if genuine[message] else None
                notice = Notice(message, database, sql, bool(snapshot[message]), version)
            parsed.notices.append(notice)
        new, old = Documents(row), Documents(found["before"])
        bare = genuine & mask(values.schema.is_null())
        columns = only(new.names(), bare) if bare.any() else pa.nulls(len(op), pa.string())
        key_names = keys.documents.names()
        names = source["db"], source["schema"], source["table"], messages.topics()
        for group in grouped(rows, *names, values.schema, columns, key_names, pa.array(initial)):
            first, topic = group[0], messages.topic(group[0])
            name, schema = table_of(first), values.schema[first].as_py()
            known = self.memory.tables.get(topic, name)
            self.memory.tables[topic] = name if known == name else None
            if not self.source.selects(name):
                continue
            if (declared := types.row_wires(schema, envelope=True)) is None:
                parsed.refuse(group, "its schema does not describe a row")
                continue
            objects = (new, group), (old, group[op[group] == UPDATE_AFTER])
            holder, ops, cells = row_images(parsed, group, op[group], *objects)
            wires, cells = described(_available(cells), declared, len(ops))
            self.note_defaults(name, wires, cells, own=own[first])
            key = _key(key_names[first].as_py())
            images = Images(name, wires, key, holder, ops, cells, bool(declared), bool(declared))
            images.begins = bool(initial[first])
            images.captured = bool(
                genuine[first] and (declared or (bare[first] and (ops != DELETE).any()))
            )
            parsed.images.append(images.renamed(types.column_names(schema, envelope=True)))
        orphans = ~sent & ~self._after_delete(messages, op) & keys.documents.objects
        self._tombstones(parsed, messages, keys, orphans)
        return parsed

    def _note_producer(self, versions: pa.Array, genuine: Mask, op: Any, stated: Mask) -> None:
        if genuine.any():
            self.memory.version = versions[int(np.flatnonzero(genuine)[-1])].as_py()[:40]
        self.memory.sends_ddl |= bool(stated.any())
        self.memory.sends_truncates |= bool((op == TRUNCATE).any())

    def _of_xa(self, source: dict[str, Any], logged: Mask) -> Mask:
        """Mark the rows of XA transactions. They have no BEGIN, where Debezium finds the thread."""
        among = logged & mask(pc.equal(source["connector"], "mysql"))
        threaded = mask(source["thread"].is_valid())
        self.memory.sends_threads |= bool((among & threaded).any())
        release = release_of(self.memory.version or "")
        if self.memory.sends_threads or release >= (3, 0):
            return among & ~threaded
        # Releases before 1.9 may send no thread at all, and MariaDB, with other GTIDs, logs none.
        of_mysql = mask(pc.match_substring(source["gtid"], ":")) & (release >= (1, 9))
        return among & ~threaded & of_mysql

    def _after_delete(self, messages: Messages, op: npt.NDArray[np.int8]) -> Mask:
        after: Mask = np.roll(op == DELETE, 1)
        for stretch in messages.stretches():
            name = str(messages.place(stretch.start))
            after[stretch.start] = name in self.memory.deleting
            self.memory.deleting.discard(name)
            if op[stretch.stop - 1] == DELETE:
                self.memory.deleting.add(name)
        return after

    def _tombstones(self, parsed: Parsed, messages: Messages, keys: Payloads, among: Mask) -> None:
        """Add the deletes that only a tombstone tells of, as after compaction."""
        if not among.any():
            return
        named = keys.documents.fields({TABLE_IN_KEY: "text"})[TABLE_IN_KEY]
        for group in grouped(among, messages.topics(), named, keys.schema):
            topic, schema = messages.topic(group[0]), keys.schema[group[0]].as_py()
            said = (named[group[0]].as_py() or "").split(".")
            name = TableName(*said[-2:]) if len(said) > 2 else self.memory.tables.get(topic)
            if name and self.source.selects(name):
                cells = keys.documents.cells(group)[0]
                cells.pop(TABLE_IN_KEY, None)
                ops = np.full(len(group), DELETE, np.int8)
                images = Images(name, types.key_wires(cells, schema), (), group, ops, cells)
                images.tombstones = True
                parsed.images.append(images.renamed(types.column_names(schema, envelope=False)))
            elif not name and topic in self.memory.tables:
                parsed.refuse(group, "it is a tombstone that names none of its topic's tables")


def _place(
    parsed: Parsed,
    found: dict[str, Any],
    source: dict[str, Any],
    op: npt.NDArray[np.int8],
    keys: pa.Array,
    snapshot: Mask,
    own: Mask,
) -> None:
    parsed.take_times(found["ts_ms"])
    parsed.take_times(source["ts_ms"])
    parsed.gtid = source["gtid"]
    positions, logs = binlog_positions(source["file"], ints(source["pos"]))
    if own.any():
        digits = own & mask(pc.match_substring_regex(source["sequence"], r"^\d{1,18}$"))
        positions = np.where(own, (ints(only(source["sequence"], digits), -1) + 1), positions)
        logs = only(logs, ~own)
    # An incremental snapshot's rows are read at some point near the position that they name.
    positions = np.where(mask(pc.equal(source["snapshot"], "incremental")), 0, positions)
    sent = np.clip(ints(found["ts_ms"]), 0, 2**42)
    parsed.positions.set(positions, hashes([source["name"], logs]), sent * 1000)
    parsed.positions.server = hashes([source["server_id"]]) * ~(snapshot | own)
    # A snapshot's DDL comes before its rows. A key's change is a delete and then an insert.
    row = np.where(mask(found["ddl"].is_valid()) | (op == TRUNCATE), -1, ints(source["row"]))
    parsed.order = [~snapshot * 1, row, (op != DELETE) * (positions > 0)]
    # A snapshot's rows all have one position, and may be equal without being the same.
    placed = (positions > 0) & ~snapshot & ~own
    content = [found[name] for name in ("op", "before", "after", "ddl")]
    content += [source[name] for name in ("db", "table", "ts_ms", "row", "gtid")]
    # All the changes of a compressed transaction have one position.
    run = [source["name"], source["file"], source["pos"]]
    sent = ints(found["ts_ns"], sent * 10**6)
    parsed.marks = marks_of(placed, content, run=run, key=keys, sent=sent)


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


def _key(names: str | None) -> tuple[str, ...]:
    return tuple(name for name in (names or "").split("\0") if name not in ("", TABLE_IN_KEY))


def _available(cells: Cells) -> Cells:
    """Mark as absent the placeholders for values that Debezium's source did not log."""
    for cell in cells.values():
        if (unknown := mask(pc.is_in(cell.text, pa.array(_UNAVAILABLE)))).any():
            cell.text, cell.absent = only(cell.text, ~unknown), cell.absent | unknown
    return cells
