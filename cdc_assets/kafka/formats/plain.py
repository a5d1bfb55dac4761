"""One table's rows with no envelope: JSON, CSV, or a message's bytes as they are."""

import csv
import io
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.errors import ConfigError
from cdc_assets.kafka.formats import writing
from cdc_assets.kafka.formats.cells import Cell, Cells
from cdc_assets.kafka.formats.columns import join, only, to_base64, utf8
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    KEY_ONLY,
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
            if key := self.key(self.table(messages.topic(group[0]))):
                cells = self._keys(messages, group, key)
                self.add(parsed, messages, group, cells, dict.fromkeys(cells, KEY_ONLY), DELETE)
        return parsed

    def key(self, name: TableName) -> tuple[str, ...]:
        return self.config.table(name).key or self.source.key

    def add(
        self,
        parsed: Parsed,
        messages: Messages,
        message: Ints,
        cells: Cells,
        own: dict[str, Wire],
        op: int = INSERT,
    ) -> None:
        if len(message) and self.source.selects(name := self.table(messages.topic(message[0]))):
            check_size(len(message), len(own | self.declared))
            wires, cells = described(cells, own | self.declared, len(message))
            ops = np.full(len(message), op, np.int8)
            parsed.images.append(Images(name, wires, (), message, ops, cells, whole=op == INSERT))

    def records(self, parsed: Parsed, messages: Messages, group: Ints) -> None:
        """Read messages that are each an object, or an array of them."""
        text = utf8(subset(messages.value, group))
        objects, holder = Documents(text), group
        parsed.refuse(group[objects.too_deep], TOO_DEEP)
        parsed.refuse(group[~objects.objects & ~objects.arrays], NOT_JSON)
        if objects.arrays.any():
            items, counts = objects.items()
            single = np.flatnonzero(objects.objects)
            holder = np.concatenate([group[single], np.repeat(group, counts)])
            order = np.argsort(holder, kind="stable")
            holder = holder[order]
            objects = Documents(pa.concat_arrays([text.take(single), items]).take(order))
        cells, refused = objects.cells()
        parsed.refuse(holder[refused | ~objects.given], NOT_A_ROW)
        self.add(parsed, messages, holder, cells, {})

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

    def _keys(self, messages: Messages, group: Ints, key: tuple[str, ...]) -> Cells:
        """Read tombstones' keys: a JSON object of the key's columns, or the only one's value."""
        keys = subset(messages.key, group)
        if self.source.format == "raw":
            return {"key": self._bytes("key", keys)}
        text = utf8(keys)
        documents = Documents(text)
        if len(key) == 1:
            value = pc.if_else(documents.strings, text, quoted(text))
            documents = Documents(
                pc.if_else(documents.objects, text, join(*members({key[0]: value})))
            )
        wanted = [name.lower() for name in key]
        cells = documents.cells()[0]
        return {name: cell for name, cell in cells.items() if name.lower() in wanted}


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
