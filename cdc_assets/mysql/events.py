"""What the binlog reader yields, besides blocks of rows."""

from dataclasses import dataclass

from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition


@dataclass(frozen=True)
class Statement:
    """Logged SQL other than transaction control: DDL, or a write in statement format."""

    sql: str
    # The session's default database, or "".
    database: str
    # When the statement began, as NOW(6) gave it, and when it committed. Microseconds, UTC.
    started: int
    committed: int
    sql_mode: int = 0
    # These are None where the event does not say.
    time_zone: str | None = None
    server_collation: int | None = None
    utf8mb4_collation: int | None = None
    explicit_timestamp_defaults: bool | None = None
    # The server logged it although it failed part of the way.
    failed: bool = False
    # It used a temporary table, which may hide a real one of the same name.
    thread_specific: bool = False
    # The server wrote it, as it does for CREATE TABLE ... SELECT.
    generated: bool = False
    # What the client said that its text is in, and what the server turned its literals into.
    client_charset: str = "utf8mb4"
    connection_charset: str = "utf8mb4"
    # The file and offset at which its event ends.
    end: tuple[str, int] = ("", 0)


@dataclass(frozen=True)
class Undecodable:
    """Changes that the reader could not decode, and skipped."""

    # None if any table may be concerned.
    table: TableName | None
    reason: str
    committed: int


@dataclass(frozen=True)
class Boundary:
    """A point between transactions. All that lies before it has been yielded."""

    position: BinlogPosition


class Rewind(Exception):
    """Rows that were yielded do not count. Drop all since some boundary, and read on from it."""
