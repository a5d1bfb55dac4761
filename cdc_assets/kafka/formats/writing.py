"""What every format's writer is given, and JSON text built a column at a time."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.config.kafka import KafkaSinkSettings
from cdc_assets.kafka.formats.columns import content, join, to_base64
from cdc_assets.kafka.formats.values import as_text
from cdc_assets.kafka.messages import Ints, Mask, ints, mask
from cdc_assets.kafka.widening import ANY_TEXT
from cdc_assets.model.arrow import from_numpy, from_strings
from cdc_assets.model.definition import TableName
from cdc_assets.model.schema import MISSING, Column, TableSchema
from cdc_assets.model.types import ColumnType

# The messages of a change, beside those of `model.rows`: an update as one, and a key alone.
UPDATE, TOMBSTONE = 4, 5
_NULL = from_strings(["null"])[0]


@dataclass(frozen=True)
class Target:
    """A table in one schema, as a sink sends it."""

    source: str
    name: TableName
    schema: TableSchema
    topic: str
    # Other tables may go to the same topic.
    shared: bool

    @cached_property
    def columns(self) -> list[Column]:
        """The stored columns, with a dropped key column's hash, without which rows would merge."""
        return [column for column in self.schema.columns if column.fields]

    def type(self, column: Column) -> ColumnType:
        return ANY_TEXT if column.mask else column.type


@dataclass
class ChangeRows:
    """Change rows, as the lake has them."""

    rows: pa.Table

    def __getitem__(self, name: str) -> pa.Array:
        column = self.rows[name]
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def values(self, column: Column) -> pa.Array:
        return self[column.fields[0].name]

    def text(self, column: Column) -> pa.Array:
        """Format a column as MySQL does, zero dates included. Bytes are in base64."""
        values = self.values(column)
        if values.type == pa.binary():
            return to_base64(values)
        text = as_text(values, column.type.scale)
        return pc.coalesce(text, self[column.raw.name]) if column.raw and text.null_count else text

    def absent(self, column: Column) -> Mask | None:
        missing = self[MISSING.name]
        if missing.null_count == len(missing):
            return None
        return mask(pc.match_substring(join(",", missing, ","), f",{column.stored},"))

    def millis(self, name: str) -> Ints:
        return ints(self[name]) // 1000


@dataclass
class MessageChanges:
    """What each message says. Its images are indices into `images`, or -1."""

    images: ChangeRows
    kind: npt.NDArray[np.int8]
    before: Ints
    after: Ints
    # Its number among the rows of its event in the source's log.
    row: Ints
    snapshot: bool

    @cached_property
    def image(self) -> Ints:
        """Each message's newer image."""
        return np.where(self.after < 0, self.before, self.after)


@dataclass(frozen=True)
class Encoded:
    """A part of each message that is in its format already, or null."""

    rows: pa.Array


class FormatWriter(ABC):
    # Whether a delete has a message of its own before its tombstone.
    sends_deletes = True
    # Otherwise a message has a Kafka key only where its partition or a tombstone needs one.
    always_keyed = True

    def __init__(self, sink: KafkaSinkSettings, target: Target) -> None:
        self.sink = sink
        self.target = target

    @abstractmethod
    def values(self, changes: MessageChanges) -> pa.Array:
        """Encode each message's value. Those of tombstones are not looked at."""

    def keys(self, images: ChangeRows) -> pa.Array:
        """Encode the Kafka key of each image of a table that has a key."""
        fields = {column.name: self.literals(images, column) for column in self.target.schema.key}
        if self.target.shared and self.sink.upsert:
            fields["_cdc_table"] = literal(str(self.target.name))
        return join(*members(fields))

    def statement_topic(self) -> str | None:
        """Give the name or template of the topic for DDL, if it is sent."""
        return self.target.topic

    def statement(
        self, sql: str, created: bool, seq: int, ts: int
    ) -> tuple[str | bytes | None, str | bytes] | None:
        """Encode the key and value of the message for DDL, if the format has one."""
        return None

    def literals(self, images: ChangeRows, column: Column) -> pa.Array:
        """Encode a column's values as JSON."""
        kind = self.target.type(column)
        text = images.text(column)
        if kind.lake.name == "timestamp":
            text = join(pc.replace_substring(text, " ", "T"), "Z")
        # Most parsers would round a decimal that came as a number.
        bare = kind.lake.name.startswith(("int", "float", "double", "boolean"))
        return numbers(text) if bare else quoted(text)

    def objects(self, images: ChangeRows) -> pa.Array:
        """Encode each image as a JSON object."""
        columns = self.target.columns
        fields = {column.name: self.literals(images, column) for column in columns}
        return sparse(fields, [images.absent(column) for column in columns], len(images.rows))


def literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def numbers(values: pa.Array | Ints) -> pa.Array:
    text = (from_numpy(values) if isinstance(values, np.ndarray) else values).cast(pa.string())
    return text.fill_null(_NULL)


def quoted(text: pa.Array) -> pa.Array:
    data = content(text)[0]
    special = np.unique(data[(data < 32) | (data == ord('"')) | (data == ord("\\"))])
    # The backslash comes first, since the others' escapes have one.
    for char in map(chr, special[::-1]):
        text = pc.replace_substring(text, char, literal(char)[1:-1])
    return join('"', text, '"').fill_null(_NULL)


def members(fields: Mapping[str, pa.Array | str | list[pa.Array | str]]) -> list[pa.Array | str]:
    """List the pieces of an object, to be joined. Each field is JSON already, or pieces of it."""
    pieces: list[pa.Array | str] = []
    for name, value in fields.items():
        pieces += [",", f"{literal(name)}:", *(value if isinstance(value, list) else [value])]
    return ["{", *pieces[1:], "}"]


def sparse(fields: Mapping[str, pa.Array], absent: Sequence[Mask | None], count: int) -> pa.Array:
    """Build objects that each leave out the fields that are marked absent for them."""
    if not fields:
        return pa.repeat("{}", count)
    if all(where is None for where in absent):
        return join(*members(fields))
    entries = [
        pc.if_else(False if where is None else where, "", join(f",{literal(name)}:", values))
        for (name, values), where in zip(fields.items(), absent, strict=True)
    ]
    return join("{", pc.utf8_ltrim(join(*entries), ","), "}")


def at(values: pa.Array, indices: Ints) -> pa.Array:
    """Take JSON values by index, with null for -1."""
    if len(indices) == len(values) and (indices == np.arange(len(values))).all():
        return values
    return values.take(pa.array(indices, mask=indices < 0)).fill_null("null")


def words(kinds: npt.NDArray[np.int8], *choices: str) -> pa.Array:
    """Name each kind, given words for insert, update before, update after, delete and update."""
    return pa.array([*map(literal, choices), "null"]).take(kinds)
