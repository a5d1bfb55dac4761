"""Learning from the server's catalog what the log has not told."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from cdc_assets.config.base import is_name, matches, suggest
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, ConfigError, SourceUnavailable
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.mysql.catalog import database_defaults, describe, list_tables, same_rows
from cdc_assets.mysql.connection import Connection
from cdc_assets.sources.mysql import state
from cdc_assets.sources.mysql.batch import Batch
from cdc_assets.sources.mysql.cascade import cascading_parents

log = logging.getLogger(__name__)
_NEW = "it is new to the lake"


@dataclass
class Found:
    # None for a table that is not there.
    definitions: dict[TableName, TableDefinition | None] = field(default_factory=dict)
    faults: dict[TableName, str] = field(default_factory=dict)


def check_patterns(
    conn: Connection, settings: MySQLSource, also: Collection[TableName] = ()
) -> None:
    """Each must match a table of the server or of `also`, or be all of an empty database."""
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
                f"so {meant} would be captured. Spell it as the server does."
            )
        if is_name(pattern):
            choices = set(map(str, known))
            log.warning(
                "The exclude pattern %s matches no table. %s", pattern, suggest(pattern, choices)
            )


def reselect(batch: Batch) -> None:
    """Take in a changed `include` or `exclude`."""
    check_patterns(batch.conn, batch.settings, batch.writer.tables)
    for table in batch.live():
        if not batch.settings.selects(table.name):
            log.warning("%s is no longer selected. It keeps its data.", table.name)
            batch.cascades.propagate_to_children(table.name)
            batch.writer.retire(table.name, "no longer selected")
    batch.cascades.changed()


def unsettled(batch: Batch) -> set[TableName]:
    """The tables whose definition, or very existence, the catalog has to tell or confirm."""
    listed = set(list_tables(batch.conn))
    selected = set(filter(batch.settings.selects, listed))
    followed = {table.name for table in batch.live() if table.described}
    live = {table.name for table in batch.live()}
    refused = len(selected - live) if len(selected) > state.MAX_TABLES else 0
    if refused:
        selected &= live
    elif batch.state.refused:
        # Until they have been described, the tables that were left out are not known.
        batch.state = replace(batch.state, selection=None)
    batch.state = replace(batch.state, refused=refused)
    parents = (batch.cascades.parents() & listed) - batch.watched.keys()
    return (
        ((selected | live | parents) - followed) | (followed - listed) | (batch.altered & followed)
    )


def refusal(batch: Batch) -> str:
    return (
        f"The source selects more than {state.MAX_TABLES:,} tables, so {batch.state.refused:,} "
        "new ones are not captured. Narrow its include, or divide it among several sources."
    )


def look(batch: Batch) -> Found:
    found, names = Found(), unsettled(batch)
    while names:
        _describe(batch, {name for name in names if name in batch}, found, exact=False)
        _describe(batch, {name for name in names if name not in batch}, found, exact=True)
        definitions = filter(None, (found.definitions.get(name) for name in names))
        parents = {parent for each in definitions for parent in cascading_parents(each)}
        seen = found.definitions.keys() | found.faults.keys()
        names = {name for name in parents - seen if name not in batch}
    return found


def give_up(batch: Batch) -> None:
    """Leave the tables that DDL kept from being described to the next capture."""
    live = {table.name for table in batch.live()}
    for name in filter(batch.settings.selects, unsettled(batch) - live):
        batch.writer.update(name, retired=None)
        batch.resnapshot(name, _NEW)


def _describe(batch: Batch, names: set[TableName], found: Found, *, exact: bool) -> None:
    try:
        found.definitions |= dict.fromkeys(names) | describe(batch.conn, names, exact=exact)
    except SourceUnavailable:
        raise
    except CdcError as error:
        if len(names) == 1:
            found.faults[names.pop()] = str(error)
        for name in names:
            _describe(batch, {name}, found, exact=exact)


def adopt(batch: Batch, found: Found) -> list[str]:
    """Take in what was found of the tables that no DDL has named since. Returns faults."""
    faults = []
    valid = {
        name: each for name, each in sorted(found.definitions.items()) if name not in batch.named
    }
    parents = {
        name: each for name, each in valid.items() if each and not batch.settings.selects(name)
    }
    batch.watched |= parents
    batch.cascades.changed()
    for name, parent in parents.items():
        if cascading_parents(parent):
            batch.cascades.repair_children(name, f"cascades into {name} were not watched")
    for name, definition in valid.items():
        batch.altered.discard(name)
        table = batch.writer.tables.get(name)
        if definition is None:
            if table and not table.retired:
                if table.described:
                    faults.append(
                        f"{name} is gone, with no DROP in the binlog. It is retired and keeps its "
                        f"data. If it still exists, grant {batch.settings.user} SELECT on it."
                    )
                batch.cascades.propagate_to_children(name)
                batch.writer.retire(name, "gone from the source")
        elif name in parents:
            continue
        elif not batch.followed(name):
            reason = table.snapshot_request.reason if table and table.snapshot_request else _NEW
            batch.writer.update(name, retired=None)
            batch.resnapshot(name, reason)
            batch.define(name, definition)
        elif not same_rows(batch[name], definition):
            batch.forget_definitions(name, "its definition differs from what its DDL led to")
    for name, fault in found.faults.items():
        if batch.settings.selects(name):
            batch.forget_definitions(name, "its definition cannot be read")
            batch.writer.update(name, fault=fault, retired=None)
            batch.named.discard(name)
    batch.cascades.changed()
    return faults
