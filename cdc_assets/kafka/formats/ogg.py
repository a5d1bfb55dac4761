"""Oracle GoldenGate's JSON operations."""

import json

import numpy as np
import pyarrow.compute as pc

from cdc_assets.kafka.formats.cells import Cell
from cdc_assets.kafka.formats.columns import utf8
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import (
    TRUNCATE,
    FormatReader,
    Images,
    Parsed,
    described,
    operations,
    row_images,
    truncation,
)
from cdc_assets.kafka.formats.values import decode
from cdc_assets.kafka.messages import Messages, grouped, ints, mask
from cdc_assets.kafka.redelivery import marks_of
from cdc_assets.model.definition import TableName
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_AFTER
from cdc_assets.model.types import ColumnType

_FIELDS = {
    **dict.fromkeys(("table", "op_type", "op_ts", "pos"), "text"),
    **dict.fromkeys(("before", "after"), "json"),
    "primary_keys": "shared",
}
_OPERATIONS = {"insert": INSERT, "update": UPDATE_AFTER, "delete": DELETE, "truncate": TRUNCATE}
_OPERATIONS |= {word[0]: number for word, number in _OPERATIONS.items()}


class Reader(FormatReader):
    def parse(self, messages: Messages) -> Parsed:
        documents, parsed = Documents(utf8(messages.value)), Parsed.of(messages)
        found, sent = documents.fields(_FIELDS), mask(messages.value.is_valid())
        parsed.require_objects(documents, sent)
        times = decode(
            Cell.of(found["op_ts"]), ColumnType("timestamp"), "text", self.source.timezone
        )
        parsed.source_ts = ints(times.values, parsed.source_ts)
        parsed.order = [ints(pc.rank(pc.utf8_lpad(found["pos"], 40, "0"), tiebreaker="dense"))]
        content = [found[name] for name in ("pos", "op_ts", "table", "op_type", "before", "after")]
        parsed.marks = marks_of(mask(pc.not_equal(found["pos"], "")), content)

        op = operations(found["op_type"], _OPERATIONS)
        row = pc.if_else(op == DELETE, found["before"], found["after"])
        rows = (op >= 0) & (op <= DELETE) & mask(row.is_valid())
        parsed.refuse(
            sent & ~rows & (op != TRUNCATE),
            "it is no ogg-json: it lacks its row, or an op_type of I, U, D or T",
        )

        def table_of(message: int) -> TableName:
            database, table = f".{found['table'][message].as_py() or ''}".split(".")[-2:]
            return self.table(messages.topic(message), database, table)

        truncated = np.flatnonzero(op == TRUNCATE).tolist()
        parsed.notices = [truncation(message, table_of(message)) for message in truncated]
        keys = found["primary_keys"]
        new, old = Documents(row), Documents(found["before"])
        for group in grouped(rows, found["table"], keys, messages.topics()):
            if self.source.selects(name := table_of(group[0])):
                objects = (new, group), (old, group[op[group] == UPDATE_AFTER])
                message, ops, cells = row_images(parsed, group, op[group], *objects)
                key = _key(keys[group[0]].as_py())
                wires, cells = described(cells, {}, len(ops))
                parsed.images.append(Images(name, wires, key, message, ops, cells))
        return parsed


def _key(names: str | None) -> tuple[str, ...]:
    """Parse the key. A name that is no text stays, so that the rows are refused for its lack."""
    listed = json.loads(names or "[]", parse_int=str)
    return tuple(map(str, filter(None, listed if isinstance(listed, list) else [listed])))
