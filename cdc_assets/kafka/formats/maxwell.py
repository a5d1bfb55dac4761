"""Maxwell's rows, bootstraps and DDL."""

import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats.columns import utf8
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    IDLE,
    Bootstrap,
    FormatReader,
    Images,
    Notice,
    Parsed,
    described,
    operations,
    row_images,
)
from cdc_assets.kafka.messages import Mask, Messages, grouped, ints, mask
from cdc_assets.kafka.ordering import binlog_positions
from cdc_assets.kafka.redelivery import hashes, marks_of
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE
from cdc_assets.model.types import GEOMETRY, ColumnType

_FIELDS = {
    **dict.fromkeys(("database", "table", "type", "sql", "position", "gtid", "reason"), "text"),
    **dict.fromkeys(("xid", "commit", "server_id"), "text"),
    **dict.fromkeys(("ts", "xoffset"), "integer"),
    **dict.fromkeys(("data", "old", "def"), "json"),
    "primary_key_columns": "shared",
}
_DDL, _START, _COMPLETE = 20, 21, 22
_TYPES = {"insert": INSERT, "update": UPDATE_AFTER, "delete": DELETE, "heartbeat": IDLE}
_TYPES |= {"bootstrap-insert": INSERT, "bootstrap-start": _START, "bootstrap-complete": _COMPLETE}
_TYPES |= {
    f"{subject}-{verb}": _DDL
    for subject in ("table", "database")
    for verb in ("create", "alter", "drop")
}
_CODINGS = {"json": "document", "set": "members", "bit": "signed", "enum": "escaped"}
_CODINGS |= dict.fromkeys(GEOMETRY, "wkt")


class Reader(FormatReader):
    remembers = True

    def coding(self, kind: ColumnType) -> str:
        return _CODINGS.get(kind.name) or super().coding(kind)

    def parse(self, messages: Messages) -> Parsed:
        documents, parsed = Documents(utf8(messages.value)), Parsed.of(messages)
        found, sent = documents.fields(_FIELDS), mask(messages.value.is_valid())
        parsed.require_objects(documents, sent)
        op = operations(found["type"], _TYPES)
        rows = (op >= 0) & (op <= DELETE) & mask(found["data"].is_valid())
        stated = (op == _DDL) & mask(found["sql"].is_valid())
        parsed.refuse(mask(found["reason"].is_valid()), "Maxwell could send only its row's key")
        parsed.refuse(
            sent & ~rows & ~stated & ((op <= DELETE) | (op == _DDL)),
            "it is no maxwell-json: it lacks its data in plain, or a type such as insert",
        )
        _place(parsed, messages, found, rows, stated)
        parsed.in_snapshot = mask(pc.equal(found["type"], "bootstrap-insert"))

        def table_of(message: int) -> TableName:
            names = found["database"][message].as_py(), found["table"][message].as_py()
            return self.table(messages.topic(message), *names)

        for message in np.flatnonzero(stated).tolist():
            if self._begins_statement(found, message):
                database = found["database"][message].as_py() or ""
                parsed.notices.append(Notice(message, database, found["sql"][message].as_py()))
        for message in np.flatnonzero(op >= _START).tolist():
            name, finished = table_of(message), bool(op[message] == _COMPLETE)
            if not finished or str(name) in self.memory.bootstrapping:
                parsed.bootstraps.append(Bootstrap(message, name, finished))
            self.memory.bootstrapping.discard(str(name))
            if not finished:
                self.memory.bootstrapping.add(str(name))

        new, old = Documents(found["data"]), Documents(found["old"])
        columns = new.names()
        listed, in_key = found["primary_key_columns"], Documents(utf8(messages.key)).names()
        names = found["database"], found["table"], messages.topics()
        for group in grouped(rows, *names, columns, listed, in_key):
            first = group[0]
            if not self.source.selects(name := table_of(first)):
                continue
            objects = (new, group), (old, group[op[group] == UPDATE_AFTER])
            holder, ops, cells = row_images(parsed, group, op[group], *objects, changed_only=True)
            # With output_nulls=false, a value that became NULL is in `old` alone.
            before = np.flatnonzero(ops == UPDATE_BEFORE)
            for cell in cells.values():
                cell.absent[before + 1] &= cell.absent[before]
            wires, cells = described(cells, {}, len(ops))
            key = _key(listed[first].as_py(), in_key[first].as_py())
            # Only an insert is sure to have every column.
            images = Images(name, wires, key, holder, ops, cells, captured=INSERT in ops)
            parsed.images.append(images)
        return parsed

    def _begins_statement(self, found: dict[str, Any], message: int) -> bool:
        """Tell a statement's first message: Maxwell sends it whole for each table that it names."""
        said = [found[name][message].as_py() for name in ("sql", "ts", "position")]
        after = Documents(found["def"][message : message + 1]).fields({"table": "text"})["table"]
        names = [found[name][message].as_py() for name in ("database", "table")]
        statement, subject = zlib.crc32(repr(said).encode()), repr([*names, after[0].as_py()])
        last, subjects = self.memory.statement or (None, set())
        begins = last != statement or subject in subjects
        self.memory.statement = statement, {subject} if begins else subjects | {subject}
        return begins


def _place(
    parsed: Parsed, messages: Messages, found: dict[str, Any], rows: Mask, stated: Mask
) -> None:
    # The time of DDL is in milliseconds, and that of a row in seconds.
    times = np.clip(ints(found["ts"]), 0, 2**48)
    parsed.take_times(pa.array(np.where(times > 10**11, times, times * 1000)))
    parsed.gtid = found["gtid"]
    file, offset = pc.extract_regex(found["position"], r"^(?P<file>.+):(?P<at>\d{1,12})$").flatten()
    positions, logs = binlog_positions(file, ints(offset))
    # Maxwell's own clock is in Kafka's timestamp.
    parsed.positions.set(positions, hashes([logs, found["database"]]), messages.timestamp)
    parsed.positions.server = hashes([found["server_id"]]) * mask(found["server_id"].is_valid())
    last = mask(found["commit"].is_valid())
    parsed.order = [
        messages.timestamp * (positions == 0),
        np.where(last, 2**62, ints(found["xoffset"])),
    ]
    known = (rows & mask(found["xid"].is_valid())) | (stated & (positions > 0))
    content = ("database", "table", "type", "data", "old", "sql", "ts", "position", "xoffset")
    run = [found["xid"], found["commit"]]
    parsed.marks = marks_of(known, [found[name] for name in content], run=run)
    # A transaction has just one last row, so an equal one is a redelivery. So is equal DDL.
    parsed.marks["run"] *= ~last & ~stated


def _key(listed: str | None, in_kafka_key: str | None) -> tuple[str, ...]:
    if listed is not None:
        names = json.loads(listed, parse_int=str)
        return tuple(map(str, names if isinstance(names, list) else [names]))
    return tuple(name[3:] for name in (in_kafka_key or "").split("\0") if name.startswith("pk."))
