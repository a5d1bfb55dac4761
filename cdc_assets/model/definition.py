"""A table as its source defines it.

A value inside a definition is *value text*: digits for a number, `repr` for a float, hex for
bytes, MySQL's own format for a date or time (in UTC for a TIMESTAMP), and text as it is.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from cdc_assets.model.types import ColumnType


class TableName(NamedTuple):
    database: str
    table: str

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"


# Stands for the tables that a CREATE TABLE ... SELECT read. A row log does not name them.
QUERIED = TableName("", "")


class Volatility(StrEnum):
    """What a generated column's value depends on, besides its row, from least to most."""

    IMMUTABLE = "immutable"
    # Perhaps on a setting that sessions seldom change.
    UNKNOWN = "unknown"
    # On the session's time zone or locale.
    SESSION = "session"
    # On the clock, the account or chance.
    VOLATILE = "volatile"


class ColumnDefinition(Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType
    nullable: bool = True
    # Value text of what an INSERT that leaves the column out stores.
    default: str | None = None
    # The default is an expression, or the column is generated: `default` says nothing.
    computed: bool = False
    # `default` is the one that a NOT NULL column has by its type, and was not declared.
    implicit: bool = False
    # "virtual" or "stored" for a generated column.
    generated: str | None = None
    auto_increment: bool = False
    # Indexes into `type.labels` of those that the server would only show with "?" for a character.
    unsure_labels: tuple[int, ...] = ()
    # The lower-case names of the columns that its generated or DEFAULT expression mentions.
    derives_from: tuple[str, ...] = ()
    # Those of them that it only compares with NULL.
    null_tested: tuple[str, ...] = ()
    volatility: Volatility = Volatility.UNKNOWN


class Index(Struct, frozen=True, omit_defaults=True):
    name: str
    # "" stands for an expression.
    columns: tuple[str, ...]
    unique: bool = False
    # For each column, how much of it is indexed; 0 for all. Empty if that is so of every one.
    prefixes: tuple[int, ...] = ()
    # MariaDB keeps a long unique key as a hash, in a hidden column.
    hashed: bool = False
    # Made by the server for a foreign key, and dropped by it once another index will do.
    implicit: bool = False


class ForeignKey(Struct, frozen=True, omit_defaults=True):
    name: str
    columns: tuple[str, ...]
    parent: TableName
    parent_columns: tuple[str, ...]
    # Whether the parent's change reaches this table's rows, by CASCADE or SET NULL.
    on_delete: bool = False
    on_update: bool = False


class TableDefinition(Struct, frozen=True, omit_defaults=True):
    columns: tuple[ColumnDefinition, ...]
    # The primary key, or else a unique key of NOT NULL columns. Empty for a multiset of rows.
    key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    # Columns after the last one that the log holds and no SELECT shows: those of some indexes.
    hidden_columns: int = 0
    engine: str = "innodb"
    # In the server's order, which decides the key of a table without a primary one.
    indexes: tuple[Index, ...] = ()
    # What a new text column inherits.
    collation: str | None = None
    # MariaDB's system versioning: the log also holds history rows, and a DELETE is an update.
    versioned: bool = False
    # Known to have no trigger. An account without the TRIGGER grant cannot tell.
    triggerless: bool = False
    # Each column's place in the log's rows, if the account may SELECT only these columns.
    places: tuple[int, ...] = ()

    def index(self, name: str) -> int:
        return [column.name.lower() for column in self.columns].index(name.lower())


class Lineage(Struct, frozen=True):
    """What a column holds in the rows that are older than a schema change."""

    # Its name before the change, or None for a new column.
    was: str | None = None
    # Value text of a new column in the old rows.
    fill: str | None = None
