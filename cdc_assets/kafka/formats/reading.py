"""What every format's reader gives: row images by table, notices, and what it could not read."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from cdc_assets.config import Config
from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.formats.cells import Cell, Cells
from cdc_assets.kafka.formats.converters import Converter, Payloads
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.limits import MAX_COLUMNS, TOO_DEEP, TOO_LARGE, TooMuch
from cdc_assets.kafka.messages import Ints, Mask, Messages, ints
from cdc_assets.kafka.ordering import Positions
from cdc_assets.kafka.redelivery import MARK, Marks
from cdc_assets.model.definition import TableName
from cdc_assets.model.names import backticks
from cdc_assets.model.rows import UPDATE_AFTER, UPDATE_BEFORE
from cdc_assets.model.types import ColumnType

NOT_JSON = "it is not a JSON object in UTF-8"
NOT_A_ROW = f"its row is no JSON object, names a column twice, or has over {MAX_COLUMNS} columns"
# What a message may be beside a change of a row.
TRUNCATE, IDLE = 10, 11
_LAST_MILLISECOND = 253_402_300_799_999


@dataclass
class Images:
    """Row images of one table, from messages that describe it alike, in those messages' order."""

    table: TableName
    wires: dict[str, Wire]
    key: tuple[str, ...]
    message: Ints
    op: npt.NDArray[np.int8]
    # One for each wire. An update's two images are neighbours.
    cells: Cells
    # A column that an image leaves out is NULL. Otherwise that holds only for an insert.
    whole: bool = False
    # `wires` is the messages' own schema. A column that it lacks is gone, if a whole row lacks it.
    lists_all: bool = False
    # The table's rows are all to come: these begin a snapshot.
    begins: bool = False
    # `wires` has each column that the producer captures, which may be fewer than the table has.
    captured: bool = False
    # They are deletes that hold only a Kafka key, and mean nothing to a table without a key.
    tombstones: bool = False

    def renamed(self, names: Mapping[str, str]) -> "Images":
        """Give some columns other names."""
        wires = {names.get(name, name): wire for name, wire in self.wires.items()}
        cells = {names.get(name, name): cell for name, cell in self.cells.items()}
        key = tuple(names.get(name, name) for name in self.key)
        return replace(self, wires=wires, cells=cells, key=key)

    def __getitem__(self, which: slice | Mask | Ints) -> "Images":
        cells = {name: cell[which] for name, cell in self.cells.items()}
        return replace(self, message=self.message[which], op=self.op[which], cells=cells)


@dataclass(frozen=True)
class Notice:
    """A statement other than a change of rows."""

    message: int
    database: str
    sql: str
    # It describes a table as a snapshot found it, and did not run at this point.
    restated: bool = False
    # Debezium's, if that is its producer.
    version: str | None = None
    # It undoes a prepared XA transaction, whose rows have been sent.
    rolls_back: bool = False

    @property
    def unfiltered(self) -> bool:
        """Whether its producer also sends the DDL of tables whose rows it leaves out."""
        return self.version is not None


@dataclass(frozen=True)
class Bootstrap:
    """The start or the end of Maxwell's read of a whole table."""

    message: int
    table: TableName
    finished: bool


@dataclass
class Parsed:
    # These have an item for each message. Times are microseconds.
    source_ts: Ints
    marks: Marks
    gtid: pa.Array
    positions: Positions
    # The rows that the producer read with a SELECT, and those of an XA transaction.
    in_snapshot: Mask
    prepared: Mask
    # The source's order among messages of one position, or else time. The first counts most.
    order: list[Ints] = field(default_factory=list)
    images: list[Images] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    bootstraps: list[Bootstrap] = field(default_factory=list)
    # By message, why it cannot be read. A reason never quotes a value.
    faults: dict[int, str] = field(default_factory=dict)
    # The producer sends the rows that a foreign key's cascade changes, which the binlog lacks.
    logs_cascades: bool = False

    @classmethod
    def of(cls, messages: Messages) -> "Parsed":
        marks, gtid = np.zeros(len(messages), MARK), pa.nulls(len(messages), pa.string())
        positions, masks = Positions.unknown(len(messages)), np.zeros((2, len(messages)), np.bool_)
        parsed = cls(messages.timestamp, marks, gtid, positions, masks[0], masks[1])
        parsed.refuse(messages.oversized, TOO_LARGE)
        return parsed

    def refuse(self, messages: Ints | Mask, reason: str) -> None:
        chosen = np.flatnonzero(messages) if messages.dtype == np.bool_ else messages
        for message in chosen.tolist():
            self.faults.setdefault(message, reason)

    def take_faults(self, *decoded: Payloads) -> None:
        """Refuse the messages whose values, and then those whose keys, could not be decoded."""
        for payloads, subject in zip(decoded, ("", "its key cannot be read: "), strict=False):
            for messages, reason in payloads.faults:
                self.refuse(messages, subject + reason)

    def require_objects(self, documents: Documents, sent: Mask) -> None:
        self.refuse(documents.too_deep, TOO_DEEP)
        self.refuse(sent & ~documents.objects, NOT_JSON)

    def telling(self) -> Mask:
        """Mark the messages that change something, unlike a heartbeat or another table's."""
        found = np.zeros(len(self.source_ts), np.bool_)
        found[[*self.faults, *(notice.message for notice in self.notices)]] = True
        for images in self.images:
            found[images.message] = True
        return found

    def take_times(self, millis: pa.Array) -> None:
        """Take the source's times from the messages that give one."""
        given = ints(millis)
        sound = (given > 0) & (given <= _LAST_MILLISECOND)
        self.source_ts = np.where(sound, given * 1000, self.source_ts)


class Memory(Struct, omit_defaults=True):
    """What a reader needs to know of earlier messages. It is committed with the offsets."""

    # By topic, its table, or None if it has several.
    tables: dict[str, TableName | None] = {}
    # By table, the schema of the first of that name, for the databases that have schemas.
    schemas: dict[str, str] = {}
    # The partitions whose last message was a delete.
    deleting: set[str] = set()
    # Debezium's latest version, and what the producer has been seen to send.
    version: str | None = None
    sends_ddl: bool = False
    sends_truncates: bool = False
    sends_nulls: bool = False
    sends_threads: bool = False
    # A column whose NULL the converter may have replaced with its default.
    defaulted: str | None = None
    # The tables that Maxwell is reading, and its last statement with the tables it has come for.
    bootstrapping: set[str] = set()
    statement: tuple[int, set[str]] | None = None


class FormatReader(ABC):
    # Whether `parse` uses `memory`. If not, two batches may be parsed at once.
    remembers = False

    def __init__(self, config: Config, name: str, memory: Memory) -> None:
        source = config.sources[name]
        assert isinstance(source, KafkaSource)
        self.config = config
        self.name = name
        self.source = source
        self.memory = memory
        self.converter = Converter(source.schema_registry)

    def read(self, messages: Messages) -> Iterator[tuple[Messages, Parsed]]:
        """Parse messages in as few pieces as fit in memory."""
        waiting = [messages]
        while waiting:
            messages = waiting.pop()
            try:
                parsed = self.parse(messages)
            except TooMuch as error:
                if len(messages) > 1:
                    waiting += reversed(messages.halves())
                    continue
                parsed = Parsed.of(messages)
                parsed.faults[0] = str(error)
            yield messages, parsed

    @abstractmethod
    def parse(self, messages: Messages) -> Parsed:
        """Parse a batch. Whatever the messages hold, it raises nothing but TooMuch."""

    def coding(self, kind: ColumnType) -> str:
        """Name the encoding of a type's values, where the message does not."""
        return "base64" if kind.lake.name == "binary" else "text"

    def restored(self, cell: Cell, kind: ColumnType) -> Cell:
        """Undo what the producer is known to do to values of this MySQL type."""
        # MySQL has no such YEAR. Java's binlog client makes it of the zero.
        if kind.name == "year":
            return replace(cell, text=pc.if_else(pc.equal(cell.text, "1900"), "0", cell.text))
        return cell

    def note_defaults(
        self, table: TableName, wires: Mapping[str, Wire], cells: Cells, *, own: bool = False
    ) -> None:
        """Watch for Kafka Connect's habit of sending a column's default in the place of NULL."""
        for name, wire in wires.items():
            if (
                wire.nullable
                and wire.default is not None
                and not own
                and not self.memory.sends_nulls
            ):
                cell = cells[name]
                self.memory.sends_nulls = bool(cell.text.null_count > cell.absent.sum())
                self.memory.defaulted = self.memory.defaulted or f"{table}.{name}"

    def table(self, topic: str, database: str | None = None, table: str | None = None) -> TableName:
        """Name the table that a message goes to, given what it says."""
        if self.source.table:
            return TableName(*self.source.table.split(".", 1))
        return TableName(database or self.name, table or topic)


def row_images(
    parsed: Parsed,
    message: Ints,
    op: npt.NDArray[np.int8],
    new: tuple[Documents, Ints],
    old: tuple[Documents, Ints],
    *,
    changed_only: bool = False,
) -> tuple[Ints, npt.NDArray[np.int8], Cells]:
    """Build images from each change's own row, and from the old rows of the updates.

    With `changed_only`, what an old row leaves out is as in the new one.
    """
    updates = op == UPDATE_AFTER
    cells, refused = new[0].cells(new[1])
    parsed.refuse(message[refused], NOT_A_ROW)
    if not updates.any():
        return message, op, cells
    earlier, refused = old[0].cells(old[1])
    parsed.refuse(message[updates][refused], NOT_A_ROW)
    change = np.repeat(np.arange(len(op)), 1 + updates)
    before = np.flatnonzero(updates) + np.arange(len(refused))
    given = np.append(old[0].given, False)[old[1]]
    olds = {name.lower(): (name, cell) for name, cell in earlier.items()}
    pairs = [(name, cell, olds.pop(name.lower(), (0, None))[1]) for name, cell in cells.items()]
    pairs += [(name, Cell.lacking(len(op)), cell) for name, cell in olds.values()]
    images = {}
    for name, now, was in pairs:
        if was is None and changed_only and given.all():
            images[name] = now[change]
            continue
        was = was or Cell.lacking(len(before))
        own = np.flatnonzero(~(was.absent & given & changed_only))
        source = change.copy()
        source[before[own]] = len(op) + own
        images[name] = (now + was)[source]
    ops = op[change]
    ops[before] = UPDATE_BEFORE
    return message[change], ops, images


def described(
    cells: Cells, declared: Mapping[str, Wire], count: int
) -> tuple[dict[str, Wire], Cells]:
    """Pair a wire and a cell for each column that either has."""
    left = {name.lower(): (name, cell) for name, cell in cells.items()}
    found = {
        name: left.pop(name.lower())[1] if name.lower() in left else Cell.lacking(count)
        for name in declared
    }
    guessed = {name: Wire(cell.inferred(), inferred=True) for name, cell in left.values()}
    return {**declared, **guessed}, found | dict(left.values())


def operations(words: pa.Array, known: Mapping[str, int]) -> npt.NDArray[np.int8]:
    """Look up each word's number, in any letter case, with -1 for an unknown one."""
    encoded = words.dictionary_encode(null_encoding="encode")
    numbers = [known.get((word or "").lower(), -1) for word in encoded.dictionary.to_pylist()]
    return np.array(numbers, np.int8)[ints(encoded.indices)]


def release_of(version: str) -> tuple[int, ...]:
    """Give the major and minor numbers of a version such as 2.4.2.Final."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:2]))


def truncation(message: int, name: TableName) -> Notice:
    return Notice(message, name.database, f"TRUNCATE TABLE {backticks(name.table)}")
