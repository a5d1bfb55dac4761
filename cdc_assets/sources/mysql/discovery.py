"""Learning from the server's catalog what the log has not told."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from cdc_assets.config.base import is_name, matches, suggest
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, ConfigError, Fault, FaultKind, SourceUnavailable
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.stream import NEW, Cause, Reason
from cdc_assets.mysql.catalog import database_defaults, describe, list_tables, same_rows
from cdc_assets.mysql.connection import Connection
from cdc_assets.sources.mysql import state
from cdc_assets.sources.mysql.cascade import cascading_parents
from cdc_assets.sources.mysql.tables import BinlogTables

log = logging.getLogger(__name__)


@dataclass
class Found:
    # None for a table that is not there.
    definitions: dict[TableName, TableDefinition | None] = field(default_factory=dict)
    faults: dict[TableName, str] = field(default_factory=dict)


def check_patterns(
    conn: Connection, settings: MySQLSource, also: Collection[TableName] = ()
) -> None:
    """Refuse a pattern that matches no table of the server or of `also`, nor a database."""
    known, databases = [*list_tables(conn), *also], database_defaults(conn)
    for pattern in settings.include:
        if any(matches(pattern, name) for name in known):
            continue
        if pattern not in ("*", *(f"{database}.*" for database in databases)):
            choices = {*map(str, known), *(f"{name.database}.*" for name in known)}
            raise ConfigError(
                f"The include pattern {pattern} matches no table that {settings.user} can "
                f"see on {conn.address}. Patterns cover database.table, and letter case "
                f"counts. {suggest(pattern, choices) if choices else 'Check its SELECT grant.'}"
            )
        log.warning("The include pattern %s matches no table yet.", pattern)
    for pattern in settings.exclude:
        if any(matches(pattern, name) for name in known):
            continue
        folded = (name for name in known if matches(pattern.lower(), str(name).lower()))
        if meant := next(filter(settings.selects, folded), None):
            raise ConfigError(
                f"The exclude pattern {pattern} matches no table, since letter case counts, and "
                f"so {meant} would be captured. Write it as the server does."
            )
        if is_name(pattern):
            choices = set(map(str, known))
            log.warning(
                "The exclude pattern %s matches no table. %s", pattern, suggest(pattern, choices)
            )


def reselect(tables: BinlogTables, conn: Connection) -> None:
    """Take in a changed `include` or `exclude`."""
    check_patterns(conn, tables.settings, tables.writer.tables)
    tables.deselect(tables.settings.selects)
    tables.cascades.changed()


def unsettled(tables: BinlogTables, conn: Connection) -> set[TableName]:
    """List the tables whose definition, or very existence, the catalog has to tell or confirm."""
    listed = set(list_tables(conn))
    selected = set(filter(tables.settings.selects, listed))
    followed = {table.name for table in tables.live() if table.described}
    live = {table.name for table in tables.live()}
    refused = len(selected - live) if len(selected) > state.MAX_TABLES else 0
    if refused:
        selected &= live
    elif tables.state.refused:
        # Until they have been described, the tables that were left out are not known.
        tables.state = replace(tables.state, selection=None)
    tables.state = replace(tables.state, refused=refused)
    parents = (tables.cascades.parents() & listed) - tables.watched.keys()
    return (
        ((selected | live | parents) - followed) | (followed - listed) | (tables.altered & followed)
    )


def refusal(tables: BinlogTables) -> Fault:
    return Fault(
        FaultKind.SETTINGS,
        f"The source selects more than {state.MAX_TABLES:,} tables, so {tables.state.refused:,} "
        "new ones are not captured.",
        "Narrow its include, or divide it among several sources.",
    )


def look(tables: BinlogTables, conn: Connection) -> Found:
    found, names = Found(), unsettled(tables, conn)
    while names:
        _describe(conn, {name for name in names if name in tables}, found, exact=False)
        _describe(conn, {name for name in names if name not in tables}, found, exact=True)
        definitions = filter(None, (found.definitions.get(name) for name in names))
        parents = {parent for each in definitions for parent in cascading_parents(each)}
        seen = found.definitions.keys() | found.faults.keys()
        names = {name for name in parents - seen if name not in tables}
    return found


def give_up(tables: BinlogTables, conn: Connection) -> None:
    """Leave the tables that DDL kept from being described to the next capture."""
    live = {table.name for table in tables.live()}
    for name in filter(tables.settings.selects, unsettled(tables, conn) - live):
        tables.resnapshot(name, NEW)


def _describe(conn: Connection, names: set[TableName], found: Found, *, exact: bool) -> None:
    try:
        found.definitions |= dict.fromkeys(names) | describe(conn, names, exact=exact)
    except SourceUnavailable:
        raise
    except CdcError as error:
        if len(names) == 1:
            found.faults[names.pop()] = str(error)
        for name in names:
            _describe(conn, {name}, found, exact=exact)


def adopt(tables: BinlogTables, found: Found) -> list[Fault]:
    """Take in what was found of the tables that no DDL has named since. Returns faults."""
    faults = []
    valid = {
        name: each for name, each in sorted(found.definitions.items()) if name not in tables.named
    }
    parents = {
        name: each for name, each in valid.items() if each and not tables.settings.selects(name)
    }
    tables.watched |= parents
    tables.cascades.changed()
    for name, parent in parents.items():
        if cascading_parents(parent):
            tables.cascades.repair_children(name, f"cascades into {name} were not watched")
    for name, definition in valid.items():
        tables.altered.discard(name)
        table = tables.writer.tables.get(name)
        if definition is None:
            if table and not table.retired:
                if table.described:
                    cause = f"{name} is gone, with no DROP in the binlog. It keeps its data."
                    fix = f"If it still exists, grant {tables.settings.user} SELECT on it."
                    faults.append(Fault(FaultKind.FAILED, cause, fix))
                tables.retire(name, Reason(Cause.GONE, "gone from the source"))
        elif name in parents:
            continue
        elif not tables.followed(name):
            reason = table.snapshot_request.reason if table and table.snapshot_request else NEW
            tables.resnapshot(name, reason)
            tables.try_define(name, definition)
        elif not same_rows(tables[name], definition):
            tables.forget_definitions(name, "its definition differs from what its DDL led to")
    for name, fault in found.faults.items():
        if tables.settings.selects(name):
            tables.forget_definitions(name, "its definition cannot be read")
            tables.writer.follow(name)
            tables.writer.set_fault(name, fault)
            tables.named.discard(name)
    tables.cascades.changed()
    return faults
