"""What the lake keeps of a Kafka source."""

from typing import NamedTuple

from msgspec import Struct

from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.stream import DataFile


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.number}"


class KafkaPosition(Struct, frozen=True, omit_defaults=True):
    cluster: str
    # By topic, the next offset to read in each partition.
    offsets: dict[str, list[int]]
    # By topic. A topic that is deleted and made again has another.
    ids: dict[str, str] = {}

    def __str__(self) -> str:
        topics = [f"{topic} at {sum(offsets):,}" for topic, offsets in self.offsets.items()]
        more = f" and {len(topics) - 3} more topics" if len(topics) > 3 else ""
        return ", ".join(topics[:3]) + more


class KafkaState(Struct, frozen=True, omit_defaults=True):
    # `include` and `exclude`, and whether there was a `snapshot_from`, as last acted on.
    settings: tuple[tuple[str, ...], tuple[str, ...], bool] | None = None
    # The topics that were read from their very first offsets.
    whole: frozenset[str] = frozenset()
    # The file of what tells a redelivered message, and of what the format's reader remembers.
    recent: str | None = None
    # Rows have shown that the server keeps table names in lower case, whatever DDL has.
    lower_case: bool = False


class Place(Struct, frozen=True, array_like=True):
    """Where a message stands in its source's order. See `kafka.ordering.Positions`."""

    position: int
    log: int
    server: int
    ts: int
    sent: int
    partition: str


class TableOrder(Struct, frozen=True, omit_defaults=True):
    """The places of what a table has taken in, by which a message is known to be late."""

    # The table had no rows at its last reset, so that `first_row` is the earliest of them all.
    began_empty: bool = False
    first_row: Place | None = None
    # This one outlives a reset: it proves that the producer sends the table's rows.
    last_row: Place | None = None
    # The last update or delete.
    last_removal: Place | None = None
    # The last TRUNCATE, CREATE, DROP or RENAME, and the table that has the earlier rows now.
    reset: Place | None = None
    handed_to: TableName | None = None
    # The last change of columns, and the last one that gave a column's name to another column.
    reshaped: Place | None = None
    name_reused: Place | None = None
    # The last statement, and its checksum.
    statement: tuple[Place, int] | None = None


class SchemaHistory(Struct, frozen=True, omit_defaults=True):
    """How a table came by its columns. Messages that are older must not undo that."""

    # The source's time when the table began, or last gained a column.
    since: int = 0
    # DDL or MySQL gave the types, which are then more exact than those of Debezium's schemas.
    exact: bool = False
    # By lower-case name, when each column went, and the name that each renamed one has now.
    dropped: dict[str, int] = {}
    renamed: dict[str, str] = {}
    # Rows have left a column out although it was still there, so that says nothing.
    sparse: bool = False
    # For a table without a key: by this time of MySQL's, its snapshot had been read.
    read_by: int = 0
    # The definition that DDL has come to, where the rows have shown other columns than that has.
    declared: TableDefinition | None = None
    # The lower-case names of the columns that MySQL has and the producer leaves out.
    omitted: frozenset[str] = frozenset()
    # MySQL's time when it was compared with a row to find those.
    omitted_at: int = 0
    # DDL came between that row and that time, so they may just be newer than the row.
    omitted_unsure: bool = False
    # The `_cdc_seq` when it was last marked partial while it waited for a snapshot.
    marked_at: int = 0


class DeadLetters(Struct, frozen=True):
    """Messages of one partition that were set aside for one reason."""

    topic: str
    partition: int
    # Of the first.
    offset: int
    reason: str
    count: int = 1

    def __str__(self) -> str:
        more = f" and {self.count - 1:,} more" if self.count > 1 else ""
        return f"{self.topic} partition {self.partition} offset {self.offset}{more}: {self.reason}"


class DeadLetterFile(Struct, frozen=True):
    """A file of messages that could not be read."""

    file: DataFile
    # The `_cdc_seq` that the source had reached before them.
    seq: int
    messages: tuple[DeadLetters, ...]
    # The file has their offsets alone: masks were set, or they are too large, or were erased.
    masked: bool
