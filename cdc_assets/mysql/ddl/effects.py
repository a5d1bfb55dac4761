"""What a logged statement did to tables. A reason never quotes a value."""

from dataclasses import dataclass

from cdc_assets.model.definition import Lineage, TableDefinition, TableName


@dataclass(frozen=True)
class Created:
    """A new, empty table."""

    name: TableName
    definition: TableDefinition
    # IF NOT EXISTS, which is logged either way: it did nothing if the table was there unfollowed.
    conditional: bool = False
    # The table that CREATE TABLE ... LIKE copied, or QUERIED if the log does not name it.
    like: TableName | None = None


@dataclass(frozen=True)
class Altered:
    name: TableName
    definition: TableDefinition
    # One for each column of the new definition.
    lineage: tuple[Lineage, ...]
    # Why the rows may differ from what the lineage and a lossless cast give.
    resnapshot_reason: str | None = None


@dataclass(frozen=True)
class Renamed:
    old: TableName
    new: TableName


@dataclass(frozen=True)
class Dropped:
    name: TableName


@dataclass(frozen=True)
class Truncated:
    name: TableName


@dataclass(frozen=True)
class StatementWrite:
    """What a write in statement format names."""

    targets: tuple[TableName, ...]
    reads: tuple[TableName, ...] = ()
    # In lower case, the names of the functions that may be stored ones.
    calls: frozenset[str] = frozenset()


# Stands for a write that could not be parsed, and so may call any function.
UNREADABLE_WRITE = StatementWrite((), calls=frozenset({""}))


@dataclass(frozen=True)
class Rewritten:
    """A change of rows that the binlog does not show. The definition is the same."""

    # None if any table may be concerned.
    name: TableName | None
    reason: str
    # The write in statement format, if that is the cause.
    write: StatementWrite | None = None


@dataclass(frozen=True)
class Unknown:
    """A table whose definition and rows are no longer known. It may be new or gone."""

    name: TableName
    reason: str
    like: TableName | None = None


@dataclass(frozen=True)
class DatabaseDefault:
    database: str
    # None if the database is gone, or its default is no longer known.
    collation: str | None


Effect = Created | Altered | Renamed | Dropped | Truncated | Rewritten | Unknown | DatabaseDefault
