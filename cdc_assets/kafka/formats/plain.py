"""One table's rows with no envelope: JSON, CSV, or a message's bytes as they are."""

import csv
import io
import re
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.errors import ConfigError
from cdc_assets.kafka.formats import writing
from cdc_assets.kafka.formats.cells import Cell, Cells
from cdc_assets.kafka.formats.columns import join, only, to_base64, utf8
from cdc_assets.kafka.formats.debezium_types import column_names, key_wires, row_wires
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    NOT_A_ROW,
    NOT_JSON,
    FormatReader,
    Images,
    Parsed,
    described,
)
from cdc_assets.kafka.formats.values import Wire, as_text
from cdc_assets.kafka.formats.writing import at, literal, members, numbers, quoted, words
from cdc_assets.kafka.limits import MAX_ROWS, TOO_DEEP, check_size
from cdc_assets.kafka.messages import Ints, Messages, grouped, mask, subset
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import DELETE, INSERT, OPS
from cdc_assets.model.schema import SEQ, SOURCE_TS
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql.ddl import parse_column_type

_BYTES = Wire(ColumnType("longblob"), "base64")
ENVELOPE = {"before", "after", "source", "op"}
_DELETED = "__deleted"
_FLATTENED = re.compile(r'"name": ?"[^"]+\.Value"')


class Reader(FormatReader):
    @cached_property
    def declared(self) -> dict[str, Wire]:
        wires = {}
        for name, text in self.source.columns.items():
            if (kind := parse_column_type(text)) is None:
                raise ConfigError(
                    f"sources.{self.name}.columns: {text!r}, of {name}, is not a MySQL type. "
                    "Write it as in CREATE TABLE, such as bigint, text or decimal(10,2)."
                )
            wires[name] = Wire(kind, self.coding(kind))
        return wires

    def parse(self, messages: Messages) -> Parsed:
        parsed = Parsed.of(messages)
        sent = mask(messages.value.is_valid())
        read = {"csv": self._csv, "raw": self._raw}.get(self.source.format, self.records)
        for group in grouped(sent, messages.topics()):
            read(parsed, messages, group)
        for group in grouped(~sent & mask(messages.key.is_valid()), messages.topics()):
            self._tombstones(parsed, messages, group)
        return parsed

    def not_a_row(self) -> str:
        return f"it is in Debezium's envelope, so set format: debezium-{self.source.format}"

    def key(self, name: TableName) -> tuple[str, ...]:
        return self.config.table(name).key or self.source.key

    def add(
        self, parsed: Parsed, messages: Messages, message: Ints, cells: Cells, own: dict[str, Wire]
    ) -> Images | None:
        """Add rows to the table of their topic, if that is selected."""
        if not len(message) or not self.source.selects(
            name := self.table(messages.topic(message[0]))
        ):
            return None
        check_size(len(message), len(own | self.declared))
        wires, cells = described(cells, own | self._overriding(own), len(message))
        ops = np.full(len(message), INSERT, np.int8)
        parsed.images.append(Images(name, wires, (), message, ops, cells, whole=True))
        return parsed.images[-1]

    def _overriding(self, own: dict[str, Wire]) -> dict[str, Wire]:
        """Give `columns` the encodings that the messages' own schema tells."""
        found = dict(self.declared)
        for name in own.keys() & found.keys():
            if found[name].type.name in own[name].also:
                found[name] = Wire(found[name].type, own[name].coding)
        return found

    def records(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        """Read messages that are each an object or an array of them, perhaps with a schema."""
        values = self.converter.payloads(subset(messages.value, group))
        for which, reason in values.faults:
            parsed.refuse(group[which], reason)
        objects, holder = values.documents, np.arange(len(group))
        parsed.refuse(group[objects.too_deep], TOO_DEEP)
        # Kafka Connect wraps a tombstone too, if its record has a schema.
        nulls = values.nulls & mask(values.schema.is_valid())
        parsed.refuse(group[~objects.objects & ~objects.arrays & ~nulls], NOT_JSON)
        if nulls.any():
            self._tombstones(parsed, messages, group[nulls])
        if objects.arrays.any():
            items, counts = objects.items()
            single = np.flatnonzero(objects.objects)
            holder = np.concatenate([single, np.repeat(holder, counts)])
            order = np.argsort(holder, kind="stable")
            holder = holder[order]
            objects = Documents(pa.concat_arrays([values.text.take(single), items]).take(order))
        schemas = values.schema.take(holder)
        for rows in grouped(~nulls[holder], schemas):
            message, schema = group[holder[rows]], schemas[rows[0]].as_py()
            cells, refused = objects.cells(rows)
            parsed.refuse(message[refused | ~objects.given[rows]], NOT_A_ROW)
            if (wires := row_wires(schema, envelope=False)) is None:
                parsed.refuse(message, "its schema does not describe a row")
            elif wires.keys() >= ENVELOPE:
                parsed.refuse(message, self.not_a_row())
            elif images := self.add(parsed, messages, message, cells, wires):
                self.note_defaults(images.table, images.wires, images.cells)
                if wires or _DELETED in images.cells:
                    self._flattened(parsed, messages, images, schema)

    def _flattened(
        self, parsed: Parsed, messages: Messages, images: Images, schema: str | None
    ) -> None:
        """Take the key and the deletes of records that Debezium's ExtractNewRecordState made."""
        marked = _DELETED in images.cells
        if not self.key(images.table) and (marked or _FLATTENED.search(schema or "")):
            keys = self.converter.payloads(messages.key.take(images.message[:1]))
            for _, reason in filter(lambda fault: len(fault[0]), keys.faults):
                parsed.refuse(images.message, f"its key cannot be read: {reason}")
            names = (keys.documents.names()[0].as_py() or "").split("\0")
            images.key = tuple(name for name in names if name in images.cells)
        if marked and (images.key or self.key(images.table)):
            del images.wires[_DELETED]
            images.op[mask(pc.equal(images.cells.pop(_DELETED).text, "true"))] = DELETE
        parsed.images[-1] = images.renamed(column_names(schema, envelope=False))

    def _raw(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        parts = {"key": messages.key, "value": messages.value}
        cells = {name: self._bytes(name, subset(values, group)) for name, values in parts.items()}
        for name, values in parts.items():
            lost = mask(cells[name].text.is_null()) & mask(subset(values, group).is_valid())
            parsed.refuse(group[lost], f"its {name} is not UTF-8")
        self.add(parsed, messages, group, cells, dict.fromkeys(parts, _BYTES))

    def _bytes(self, name: str, values: pa.Array) -> Cell:
        binary = self.declared.get(name, _BYTES).coding == "base64"
        return Cell.of(to_base64(values) if binary else utf8(values))

    def _csv(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        """Read CSV. Arrow's reader cannot tell a line's message, nor stop a quote at its end."""
        names = [name.lower() for name in self.declared]
        holders, rows = [], []
        csv.field_size_limit(1 << 30)
        texts = utf8(subset(messages.value, group)).to_pylist()
        for message, text in zip(group.tolist(), texts, strict=True):
            lines = io.StringIO(text or "", newline="")
            try:
                read = filter(None, csv.reader(lines, delimiter=self.source.delimiter, strict=True))
                found = list(islice(read, MAX_ROWS + 1))
            except csv.Error:
                text = None
            if text is None:
                parsed.faults[message] = "it is not CSV in UTF-8"
            elif any(len(row) != len(names) for row in found):
                parsed.faults[message] = f"a line of it does not have the {len(names)} columns"
            else:
                if found and [name.strip().lower() for name in found[0]] == names:
                    del found[0]
                rows += found
                holders += [message] * len(found)
                check_size(len(rows), len(names))
        cells = {}
        for (name, wire), values in zip(
            self.declared.items(), zip(*rows, strict=True), strict=False
        ):
            text = pa.array(values, pa.string())
            if wire.type.lake.name != "text" or wire.type.name == "decimal":
                text = pc.utf8_trim_whitespace(text)
                text = only(text, mask(pc.not_equal(text, "")))
            cells[name] = Cell.of(only(text, mask(pc.not_equal(text, "\\N"))))
        self.add(parsed, messages, np.array(holders, np.int64), cells, {})

    def _tombstones(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        """Read tombstones' keys: an object of the key's columns, or the only one's value."""
        table, given = self.table(messages.topic(group[0])), subset(messages.key, group)
        key, found = self.key(table), []
        if not self.source.selects(table):
            return
        if self.source.format == "raw":
            found = [(group, {"key": self._bytes("key", given)}, None)] if key else []
        else:
            keys = self.converter.payloads(given)
            documents, readable = keys.documents, np.ones(len(group), np.bool_)
            for which, reason in keys.faults:
                readable[which] = False
                if key:
                    parsed.refuse(group[which], f"its key cannot be read: {reason}")
            if len(key) == 1:
                value = pc.if_else(documents.strings, keys.text, quoted(keys.text))
                named = join(*members({key[0]: value}))
                documents = Documents(pc.if_else(documents.objects, keys.text, named))
            for rows in grouped(readable & (documents.objects | bool(key)), keys.schema):
                found.append((group[rows], documents.cells(rows)[0], keys.schema[rows[0]].as_py()))
        wanted = [name.lower() for name in key]
        for message, cells, schema in found:
            cells = {
                name: cell for name, cell in cells.items() if not key or name.lower() in wanted
            }
            ops = np.full(len(message), DELETE, np.int8)
            images = Images(table, key_wires(cells, schema), (), message, ops, cells)
            images.tombstones = True
            parsed.images.append(images.renamed(column_names(schema, envelope=False)))


class Writer(writing.FormatWriter):
    """Writes a row's columns, and the change's own as `_cdc_*`."""

    sends_deletes = False

    def values(self, changes: writing.MessageChanges) -> pa.Array:
        images = changes.images
        objects = self.objects(images)
        times = pc.replace_substring(as_text(images[SOURCE_TS.name]), " ", "T")
        own = {
            "_cdc_op": words(changes.kind, *OPS, "update"),
            "_cdc_table": literal(str(self.target.name)),
            "_cdc_seq": at(numbers(images[SEQ.name]), changes.image),
            "_cdc_source_ts": at(quoted(join(times, "Z")), changes.image),
        }
        old = at(objects, np.where(changes.kind == writing.UPDATE, changes.before, -1))
        before = pc.if_else(changes.kind == writing.UPDATE, join(',"_cdc_before":', old), "")
        row = at(objects, changes.image)
        rest = pc.if_else(pc.equal(row, "{}"), "}", pc.utf8_replace_slice(row, 0, 1, ","))
        return join(*members(own)[:-1], before, rest)
