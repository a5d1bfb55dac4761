"""Beginning a new lake's capture at the source's `start`.

The catalog tells only today's definitions. They hold for the rows since `start` if no DDL on their
tables lies between, so that stretch of the log is first searched for DDL.
"""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from cdc_assets.config.mysql import FileOffset, MySQLSource
from cdc_assets.errors import ConfigError
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql import seek
from cdc_assets.mysql.binlog import BinlogReader
from cdc_assets.mysql.catalog import database_defaults
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.ddl import effects
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    DatabaseDefault,
    Dropped,
    Effect,
    Renamed,
    Unknown,
)
from cdc_assets.mysql.ddl.traits import server_traits
from cdc_assets.mysql.events import Rewind, Statement
from cdc_assets.mysql.replica import replica_status
from cdc_assets.mysql.server import check_position, log_end, server_clock
from cdc_assets.sources.mysql import discovery
from cdc_assets.sources.mysql.state import selection
from cdc_assets.sources.mysql.tables import BinlogTables
from cdc_assets.tables.as_of import parse_time


@dataclass
class LoggedDdl:
    """What the DDL since some position did to the selected tables."""

    # Today's definitions.
    definitions: Mapping[TableName, TableDefinition]
    # The tables whose whole life is in the log, from their CREATE on.
    created: set[TableName] = field(default_factory=set)
    written: set[TableName] = field(default_factory=set)
    # The databases whose default collation may have been another.
    databases: set[str] = field(default_factory=set)
    # The last table whose earlier definition is not known, and where the statement ends.
    last_change: tuple[TableName, tuple[str, int]] | None = None

    def note(self, found: list[Effect]) -> set[TableName]:
        """Take in one statement. Returns the tables whose earlier definition is not known."""
        changed: set[TableName] = set()
        for effect in found:
            match effect:
                case Created(name, conditional=False) if name not in self.written:
                    self.created.add(name)
                case Created(name, conditional=False) | Altered(name) | Unknown(name):
                    changed.add(name)
                case Renamed(old, new):
                    changed |= {old, new}
                case Dropped(name) if name in self.written:
                    changed.add(name)
                case DatabaseDefault(database, collation):
                    self.databases.add(database)
                    if collation is None:
                        changed |= {name for name in self.written if name.database == database}
        return changed & (self.written | self.definitions.keys()) - self.created


def position_of(conn: Connection, settings: MySQLSource, zone: str) -> BinlogPosition:
    """Find the source's `start` in the binlog, or refuse it."""
    start = settings.start
    assert start
    if isinstance(start, FileOffset):
        return seek.at_offset(conn, *start)
    if isinstance(start, str):
        return seek.at_gtids(conn, start)
    return seek.at_time(conn, parse_time(start, zone))


def begin(tables: BinlogTables, conn: Connection, adopted: str | None) -> BinlogPosition:
    """Define the tables as they were at `start`, or else at the GTIDs that a sink adopts."""
    if tables.settings.start:
        position = position_of(conn, tables.settings, tables.writer.lake.config.lake.timezone)
    else:
        position = BinlogPosition("", 0, adopted)
        check_position(conn, position)
    found = discovery.look(tables, conn)
    known = {name: each for name, each in found.definitions.items() if each}
    ddl = check_ddl_since(conn, tables.settings, position, known)
    now = server_clock(conn) - (replica_status(conn).delay or 0) * 1_000_000
    tables.writer.advance(min(now, seek.next_commit_time(conn, position) or now))
    tables.databases = {
        name: each for name, each in tables.databases.items() if name not in ddl.databases
    }
    tables.named |= ddl.created
    discovery.adopt(tables, found)
    # So a CREATE TABLE IF NOT EXISTS of any other table is known to have made it.
    tables.state = replace(tables.state, selection=selection(tables.settings), grants=tables.grants)
    return position


def check_ddl_since(
    conn: Connection,
    settings: MySQLSource,
    start: BinlogPosition,
    definitions: Mapping[TableName, TableDefinition],
) -> LoggedDdl:
    """Refuse a start after which a selected table had another definition than it has now."""
    ddl = later = _search(conn, settings, start, definitions)
    if not ddl.last_change:
        return ddl
    cause = f"{ddl.last_change[0]} was altered, renamed or dropped after"
    consequence = "so its earlier rows cannot be decoded for certain."
    if not settings.start:
        raise ConfigError(
            f"{cause} the adopted table's last change, {consequence}",
            "Let the old flow run past that statement, and stop it again.",
        )
    # From a later start, a table that was created and then altered is no longer known either.
    while later.last_change:
        earliest = seek.next_boundary(conn, *later.last_change[1])
        later = _search(conn, settings, earliest, definitions)
    raise ConfigError(
        f"{cause} start, {consequence}",
        f"Put it under exclude for the first sync. The earliest start that works is {earliest}",
    )


def _search(
    conn: Connection,
    settings: MySQLSource,
    start: BinlogPosition,
    definitions: Mapping[TableName, TableDefinition],
) -> LoggedDdl:
    server, databases = server_traits(conn), database_defaults(conn)

    def pass_over(name: TableName) -> None:
        ddl.written.add(name)

    reader = BinlogReader(pass_over)
    while True:
        ddl = LoggedDdl(definitions)
        # After damage, the reader asks for one more pass.
        with suppress(Rewind), closing(reader.read(conn, start, log_end(conn))) as events:
            for event in (each for each in events if isinstance(each, Statement)):
                found = effects(event, definitions, databases, server)
                if not any(isinstance(each, Created) for each in found):
                    # On today's definition, the statement that led to it may seem to do nothing.
                    found += effects(event, {}, databases, server)
                for name in filter(settings.selects, sorted(ddl.note(found))):
                    ddl.last_change = name, event.end
            return ddl
