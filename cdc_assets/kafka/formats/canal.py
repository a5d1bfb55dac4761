"""Canal's flat messages, also as TiCDC and Flink CDC write them."""

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats import writing
from cdc_assets.kafka.formats.columns import content, each, join, only, to_latin1, utf8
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
    row_images,
    truncation,
)
from cdc_assets.kafka.formats.statements import sql_type
from cdc_assets.kafka.formats.values import Wire, as_text, decode
from cdc_assets.kafka.formats.writing import at, literal, members, numbers, quoted, sparse, words
from cdc_assets.kafka.limits import MAX_COLUMNS
from cdc_assets.kafka.messages import Ints, Mask, Messages, grouped, ints, mask
from cdc_assets.kafka.ordering import OFFSET_BITS
from cdc_assets.kafka.redelivery import hashes, marks_of
from cdc_assets.kafka.widening import ANY_TEXT
from cdc_assets.model.days import now
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER
from cdc_assets.model.schema import GTID, SEQ, SOURCE_TS, Column
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql.ddl import parse_column_type

_FIELDS = {
    **dict.fromkeys(("database", "table", "type", "sql", "gtid", "isDdl"), "text"),
    **dict.fromkeys(("es", "ts", "id"), "integer"),
    **dict.fromkeys(("mysqlType", "pkNames"), "shared"),
    **dict.fromkeys(("data", "old", "_tidb"), "json"),
}
_ROLLBACK = 20
_TRUE = {"true": 1, "1": 1}
_TYPES = {"insert": INSERT, "init": INSERT, "update": UPDATE_AFTER, "delete": DELETE}
_TYPES |= {"truncate": TRUNCATE, "xarollback": _ROLLBACK}
_TYPES |= dict.fromkeys(("query", "xacommit", "tidb_watermark", "mheartbeat"), IDLE)
# java.sql.Types, as Canal gives them for a value that is not null.
_SQL_TYPES = {
    "tinyint": -6,
    "smallint": 5,
    "mediumint": 4,
    "int": 4,
    "bigint": -5,
    "boolean": -6,
    "decimal": 3,
    "float": 7,
    "double": 8,
    "bit": -7,
    "set": -7,
    "enum": 4,
    "char": 1,
    "date": 91,
    "time": 92,
    "datetime": 93,
    "timestamp": 93,
    **dict.fromkeys(("tinytext", "text", "mediumtext", "longtext"), 2005),
}


class Reader(FormatReader):
    def coding(self, kind: ColumnType) -> str:
        return _coding(kind)

    def parse(self, messages: Messages) -> Parsed:
        documents, parsed = Documents(utf8(messages.value)), Parsed.of(messages)
        found, sent = documents.fields(_FIELDS), mask(messages.value.is_valid())
        parsed.require_objects(documents, sent)
        parsed.refuse(
            _key_only(found["_tidb"]), "TiCDC found its row too large, and sent only its key"
        )
        parsed.take_times(found["es"])
        # A batch's id counts up until Canal restarts, as a binlog file's number does until a reset.
        ids, sent_at = ints(found["id"]), np.clip(ints(found["ts"]), 0, 2**42) * 1000
        position = np.where((ids > 0) & (ids < 2**27), ids << OFFSET_BITS, 0)
        parsed.positions.set(position, hashes([found["database"]]), sent_at)
        parsed.order = [ids, sent_at]
        parsed.gtid = only(found["gtid"], _filled(found["gtid"]))
        # Sent again after a restart, a message has a new id and ts, but the same GTIDs.
        batch = parsed.gtid
        if batch.null_count:
            number, moment = (found[name].cast(pa.string()) for name in ("id", "ts"))
            batch = pc.coalesce(batch, join(number, " ", moment))
        content = [found[name] for name in ("database", "table", "type", "sql", "data", "old")]
        known = mask(batch.is_valid())
        content.append(found["es"].cast(pa.string()))
        parsed.marks = marks_of(known, content, run=[batch], stream=content[:1])

        op, ddl = operations(found["type"], _TYPES), operations(found["isDdl"], _TRUE) > 0
        items = _Rows(found)
        rows = ~ddl & (op >= 0) & (op <= DELETE) & (items.counts > 0)
        uneven = rows & (op == UPDATE_AFTER) & (items.olds > 0) & (items.olds != items.counts)
        parsed.refuse(uneven, "its old does not line up with its data")
        stated = ~rows & (ddl | (op >= 0)) & _filled(found["sql"])
        parsed.refuse(
            sent & ~rows & ~stated & ~ddl & (op <= DELETE),
            "it is no canal-json: it lacks data, or a type such as INSERT",
        )

        def name_of(message: int) -> list[str | None]:
            return [found["database"][message].as_py(), found["table"][message].as_py()]

        for message in np.flatnonzero(
            (stated & ddl & (op != _ROLLBACK)) | (op == TRUNCATE)
        ).tolist():
            name = self.table(messages.topic(message), *name_of(message))
            said = Notice(message, name.database, found["sql"][message].as_py())
            parsed.notices.append(said if stated[message] else truncation(message, name))
        for message in np.flatnonzero(op == _ROLLBACK).tolist():
            parsed.notices.append(Notice(message, "", "XA ROLLBACK", rolls_back=True))
        shape = [found[name] for name in ("database", "table", "mysqlType", "pkNames")]
        named = not found["table"].null_count
        for group in grouped(rows, *shape, *([] if named else [messages.topics()])):
            name = self.table(messages.topic(group[0]), *name_of(group[0]))
            if not self.source.selects(name):
                continue
            try:
                declared, key = _shape(shape[2][group[0]].as_py(), shape[3][group[0]].as_py())
            except ValueError as error:
                parsed.refuse(group, str(error))
                continue
            holder, data, old = items.of(group)
            parsed.refuse(holder[~items.data.given[data]], "an item of its data is null")
            objects = (items.data, data), (items.old, old[op[holder] == UPDATE_AFTER])
            expected = {name: wire for name, (wire, _) in declared.items()}
            holder, ops, cells = row_images(parsed, holder, op[holder], *objects, changed_only=True)
            wires, cells = described(cells, expected, len(ops))
            for column, (wire, sized) in declared.items():
                # TiCDC leaves out each type's size, so that DECIMAL need not mean DECIMAL(10,0).
                if not sized and decode(cells[column], wire.type, "text", "UTC").bad is not None:
                    wires[column] = Wire(ANY_TEXT)
            parsed.images.append(
                Images(name, wires, key, holder, ops, cells, lists_all=bool(declared))
            )
            parsed.images[-1].captured = bool(declared and (ops == INSERT).any())
        return parsed


class _Rows:
    """The items of every message's `data` and `old`."""

    def __init__(self, found: dict[str, pa.Array]) -> None:
        (self.data, self.counts, self._starts) = _items(found["data"])
        (self.old, self.olds, self._old_starts) = _items(found["old"])

    def of(self, messages: Ints) -> tuple[Ints, Ints, Ints]:
        """Find each row's message, and its index into `data`, and into `old` or else -1."""
        counts = self.counts[messages]
        holder = np.repeat(messages, counts)
        within = np.arange(len(holder)) - np.repeat(np.cumsum(counts) - counts, counts)
        old = np.where(
            self.olds[holder] == self.counts[holder], self._old_starts[holder] + within, -1
        )
        return holder, self._starts[holder] + within, old


def _items(arrays: pa.Array) -> tuple[Documents, Ints, Ints]:
    """Parse arrays' items. Returns them, how many each array has, and the index of its first."""
    given, (data, bounds) = mask(arrays.is_valid()), content(arrays)
    first, last = bounds[:-1][given], bounds[1:][given] - 1
    # An array of one row, as most are, is that row once its brackets are blanked.
    if len(first) and (data[first] == ord("[")).all() and (data[first + 1] == ord("{")).all():
        data[first] = data[last] = ord(" ")
        rows = Documents(arrays)
        if rows.objects[given].all():
            return rows, given.astype(np.int64), np.arange(len(given))
        data[first], data[last] = ord("["), ord("]")
    items, counts = Documents(arrays).items()
    return Documents(items), counts, np.cumsum(counts) - counts


def _filled(text: pa.Array) -> Mask:
    return ints(pc.binary_length(text)) > 0


def _coding(kind: ColumnType) -> str:
    if kind.labels:
        return "index" if kind.name == "enum" else "mask"
    return "latin1" if kind.lake.name == "binary" else "text"


@lru_cache(4096)
def _shape(
    types: str | None, names: str | None
) -> tuple[dict[str, tuple[Wire, bool]], tuple[str, ...]]:
    """Parse each column's wire and whether its type is complete, and the key."""
    try:
        given, key = json.loads(types or "{}"), json.loads(names or "[]")
    except RecursionError:
        given = key = None
    if not isinstance(key, list) or not all(isinstance(name, str) for name in key):
        raise ValueError("its pkNames is not a list of names")
    if not isinstance(given, dict) or not all(isinstance(each, str) for each in given.values()):
        raise ValueError("its mysqlType does not give a type for each name")
    if len({name.lower() for name in given}) < len(given) or len(given) > MAX_COLUMNS:
        raise ValueError(f"its mysqlType names a column twice, or has over {MAX_COLUMNS} columns")
    wires = {}
    for name, text in given.items():
        kind = parse_column_type(text) or ANY_TEXT
        sized = "(" in text or kind.name not in ("decimal", "bit")
        wires[name] = Wire(kind, _coding(kind)), sized
    return wires, tuple(key)


def _key_only(extension: pa.Array) -> Mask:
    """Mark TiCDC's handle-key-only and claim-check messages, which look like whole rows."""
    if extension.null_count == len(extension):
        return np.zeros(len(extension), np.bool_)
    found = Documents(extension).fields({"onlyHandleKey": "text", "claimCheckLocation": "text"})
    claimed = _filled(found["claimCheckLocation"])
    return claimed | (operations(found["onlyHandleKey"], _TRUE) > 0)


class Writer(writing.FormatWriter):
    always_keyed = False

    def literals(self, images: writing.ChangeRows, column: Column) -> pa.Array:
        return quoted(self.text(images, column))

    def text(self, images: writing.ChangeRows, column: Column) -> pa.Array:
        kind, values = self.target.type(column), images.values(column)
        if values.type == pa.binary():
            return to_latin1(values)
        if kind.labels:
            return each(lambda label: _number(kind, label), values, pa.string())
        if kind.name == "boolean":
            return values.cast(pa.int8()).cast(pa.string())
        text = images.text(column)
        if kind.name == "timestamp" and self.sink.timezone != "UTC":
            local = pc.local_timestamp(values.cast(pa.timestamp("us", self.sink.timezone)))
            return pc.coalesce(as_text(local, kind.scale), text)
        if kind.name in ("float", "double"):
            whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
            return pc.if_else(whole, join(text, ".0"), text)
        return pc.utf8_lpad(text, 4, "0") if kind.name == "year" else text

    def values(self, changes: writing.MessageChanges) -> pa.Array:
        images, columns = changes.images, self.target.columns
        fields = {column.name: self.literals(images, column) for column in columns}
        absent = [images.absent(column) for column in columns]
        data = at(sparse(fields, absent, len(images.rows)), changes.image)
        updates = changes.kind == writing.UPDATE
        old: pa.Array | str = "null"
        if updates.any():
            before, after = changes.before[updates], changes.after[updates]
            differing, same = {}, []
            for (name, values), left_out in zip(fields.items(), absent, strict=True):
                was = values.take(before)
                unsaid = mask(pc.equal(was, values.take(after)))
                if left_out is not None:
                    unsaid = (unsaid & ~left_out[after]) | left_out[before]
                if not unsaid.all():
                    differing[name] = was
                    same.append(unsaid if unsaid.any() else None)
            changed = join("[", sparse(differing, same, len(before)), "]")
            old = at(changed, np.where(updates, np.cumsum(updates) - 1, -1))
        kinds = {column.name: self.target.type(column) for column in columns}
        key = [column.name for column in self.target.schema.key]
        return join(
            *self._members(
                data=["[", data, "]"],
                es=numbers(images.millis(SOURCE_TS.name)[changes.image]),
                gtid=at(quoted(images[GTID.name].fill_null("")), changes.image),
                id=numbers(ints(images[SEQ.name])[changes.image]),
                mysqlType=literal({name: sql_type(kind) for name, kind in kinds.items()}),
                old=old,
                pkNames=literal(key or None),
                sqlType=literal({name: _sql_type(kind) for name, kind in kinds.items()}),
                type=words(changes.kind, "INSERT", "DELETE", "INSERT", "DELETE", "UPDATE"),
            )
        )

    def statement(self, sql: str, created: bool, seq: int, ts: int) -> tuple[None, str]:
        kind = literal("CREATE" if created else "ALTER")
        given = {"es": str(ts // 1000), "id": str(seq), "isDdl": "true", "sql": literal(sql)}
        return None, "".join(self._members(**given, type=kind))

    def _members(self, **given: pa.Array) -> list[pa.Array | str]:
        database, table = map(literal, self.target.name)
        fields = {"data": "null", "database": database, "es": "0", "gtid": '""', "id": "0"}
        fields |= {"isDdl": "false", "mysqlType": "null", "old": "null", "pkNames": "null"}
        fields |= {"sql": '""', "sqlType": "null", "table": table, "ts": str(now() // 1000)}
        return members(fields | given)


def _number(kind: ColumnType, value: str) -> str:
    """Find an ENUM's index or a SET's mask. A label that the type has lost goes as it is."""
    if kind.name == "enum":
        return str(kind.labels.index(value) + 1) if value in kind.labels else value or "0"
    chosen = value.split(",") if value else []
    known = set(chosen) <= set(kind.labels)
    return str(sum(1 << kind.labels.index(label) for label in chosen)) if known else value


def _sql_type(kind: ColumnType) -> int:
    return 2004 if kind.lake.name == "binary" else _SQL_TYPES.get(kind.name, 12)
