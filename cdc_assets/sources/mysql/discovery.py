"""Learning from the server's catalog what the log has not told."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from cdc_assets.config import Config
from cdc_assets.config.base import is_name, matches, suggest
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import CdcError, ConfigError, Fault, FaultKind, SourceUnavailable
from cdc_assets.model.definition import QUERIED, Lineage, TableDefinition, TableName
from cdc_assets.model.stream import NEW, Cause, Reason
from cdc_assets.mysql.catalog import (
    database_defaults,
    describe,
    folds_names,
    list_tables,
    may_select,
    same_rows,
    unreadable,
)
from cdc_assets.mysql.column_grants import granted_columns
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
    # The tables that the account may not SELECT.
    denied: dict[TableName, CdcError] = field(default_factory=dict)
    # Those of which it may SELECT some columns, where cdc.yaml leaves columns out too.
    partly_granted: set[TableName] = field(default_factory=set)


def may_select_part(conn: Connection, config: Config, name: TableName) -> bool:
    """Tell whether grants on some of a table's columns will do. cdc.yaml must expect that."""
    settings = config.table(name)
    return bool((settings.columns or settings.drop) and granted_columns(conn, name))


def why_unreadable(conn: Connection, config: Config, name: TableName) -> CdcError | None:
    """Tell why a table that the account may not SELECT whole cannot be captured, if it cannot."""
    if not may_select_part(conn, config, name):
        return unreadable(conn, name)
    try:
        describe(conn, [name], exact=False, partly_granted=[name])
    except CdcError as error:
        return error
    return None


def _lost_a_grant(tables: BinlogTables, conn: Connection, name: TableName) -> bool:
    """Tell whether a column that the lake stores is no longer granted."""
    table = tables.writer.tables.get(name)
    if not table or not table.schema or (tables.same_grants and name not in tables.state.hidden):
        return False
    stored = {each.name.lower() for each in tables.writer.schema(name).columns if each.fields}
    return not stored <= granted_columns(conn, name).keys()


def check_patterns(
    conn: Connection, settings: MySQLSource, also: Collection[TableName] = ()
) -> None:
    """Refuse a pattern that matches no table of the server or of `also`, nor a database."""
    known, databases = [*list_tables(conn), *also], database_defaults(conn)
    fold = folds_names(conn)
    for pattern in settings.include:
        if any(matches(pattern, name, fold) for name in known):
            continue
        wholes = ("*", *(f"{database}.*" for database in databases))
        if not any(
            pattern == each or (fold and pattern.lower() == each.lower()) for each in wholes
        ):
            case = "" if fold else ", and letter case counts"
            choices = {*map(str, known), *(f"{name.database}.*" for name in known)}
            raise ConfigError(
                f"The include pattern {pattern} matches no table that {settings.user} can "
                f"see on {conn.address}. Patterns cover database.table{case}. "
                f"{suggest(pattern, choices) if choices else 'Check its SELECT grant.'}"
            )
        log.warning("The include pattern %s matches no table yet.", pattern)
    for pattern in settings.exclude:
        if any(matches(pattern, name, fold) for name in known):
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


def at_rest(tables: BinlogTables) -> bool:
    """Tell whether only a look at the server's tables could find one that is unsettled."""
    described = all(table.described for table in tables.live())
    settled = tables.state.selection == state.selection(tables.settings)
    return described and settled and tables.same_grants and not tables.altered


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
    # A grant may have come or gone.
    regranted = live & tables.state.hidden if tables.same_grants else live
    unconfirmed = (followed - listed) | (tables.altered & followed) | regranted
    return ((selected | live | parents) - followed) | unconfirmed


def refusal(tables: BinlogTables) -> Fault:
    return Fault(
        FaultKind.SETTINGS,
        f"The source selects more than {state.MAX_TABLES:,} tables, so {tables.state.refused:,} "
        "new ones are not captured.",
        "Narrow its include, or divide it among several sources.",
    )


def look(tables: BinlogTables, conn: Connection) -> Found:
    found, names = Found(), unsettled(tables, conn)
    for name in filter(tables.settings.selects, names) if tables.grants != "*" else ():
        if may_select(conn, name):
            continue
        config = tables.writer.lake.config
        if may_select_part(conn, config, name) and not _lost_a_grant(tables, conn, name):
            found.partly_granted.add(name)
        else:
            found.denied[name] = unreadable(conn, name)
    names -= found.denied.keys()
    while names:
        new = {name for name in names if name not in tables}
        _describe(conn, names - new, found, None)
        known = (
            name
            for name in new
            if name in tables.writer.tables and tables.writer.tables[name].schema
        )
        _describe(conn, new, found, {name: tables.definition(name) for name in known})
        definitions = filter(None, (found.definitions.get(name) for name in names))
        parents = {parent for each in definitions for parent in cascading_parents(each)}
        seen = found.definitions.keys() | found.faults.keys() | found.denied.keys()
        names = {name for name in parents - seen if name not in tables}
    return found


def give_up(tables: BinlogTables, conn: Connection) -> None:
    """Leave the tables that DDL kept from being described to the next capture."""
    live = {table.name for table in tables.live()}
    for name in filter(tables.settings.selects, unsettled(tables, conn) - live):
        if may_select(conn, name):
            _note_unknown_origin(tables, name)
            tables.resnapshot(name, NEW)


def _note_unknown_origin(tables: BinlogTables, name: TableName) -> None:
    """Mark a table that appeared with no CREATE or RENAME in the log: it may be a masked one."""
    last = tables.state.last_selection
    if not last or tables.is_live(name) or name in tables.mask_origins:
        return
    include, exclude = last
    selected = tables.settings.model_copy(update={"include": include, "exclude": exclude}).selects(
        name
    )
    # Like a wider `include`, a new grant brings in tables that were there all along.
    if selected and (tables.same_grants or tables.lost_log):
        tables.inherit_masks(name, QUERIED)


def recheck_generated(tables: BinlogTables) -> None:
    """Have the catalog tell what generated columns read, where the lake has not recorded that."""
    for name in filter(tables.followed, tables):
        if any(column.generated and not column.derives_from for column in tables[name].columns):
            tables.altered.add(name)


def _learn_expressions(tables: BinlogTables, name: TableName, described: TableDefinition) -> None:
    followed = tables[name]
    columns = tuple(
        replace(
            ours,
            derives_from=theirs.derives_from,
            null_tested=theirs.null_tested,
            volatility=theirs.volatility,
        )
        if ours.generated and not ours.derives_from
        else ours
        for ours, theirs in zip(followed.columns, described.columns, strict=True)
    )
    if columns != followed.columns:
        lineage = [Lineage(was=column.name) for column in columns]
        tables.try_define(name, replace(followed, columns=columns), lineage, lossless=True)


def hidden_faults(found: state.MySQLState, settings: MySQLSource) -> list[Fault]:
    """Report the captured tables that the account can no longer SELECT, if there are any."""
    hidden = list(filter(settings.selects, found.hidden))
    if not hidden:
        return []
    others = f" and {len(hidden) - 1:,} more" if len(hidden) > 1 else ""
    cause = (
        f"{settings.user} may no longer SELECT {min(hidden)}{others}. Changes are still "
        "captured, but cannot be checked or repaired."
    )
    return [Fault(FaultKind.DENIED, cause, "Grant SELECT again, or use exclude to stop capture.")]


def _describe(
    conn: Connection,
    names: set[TableName],
    found: Found,
    previous: dict[TableName, TableDefinition] | None,
) -> None:
    """Describe tables exactly, given their `previous` definitions, or else just to check them."""
    try:
        described = describe(
            conn,
            names,
            exact=previous is not None,
            previous=previous,
            partly_granted=found.partly_granted,
        )
        found.definitions |= dict.fromkeys(names) | described
    except SourceUnavailable:
        raise
    except CdcError as error:
        if len(names) == 1:
            found.faults[names.pop()] = str(error)
        for name in names:
            _describe(conn, {name}, found, previous)


def adopt(tables: BinlogTables, found: Found) -> list[Fault]:
    """Take in what was found of the tables that no DDL has named since. Returns faults."""
    hidden = frozenset(filter(tables.is_live, found.denied))
    tables.state = replace(tables.state, hidden=hidden)
    faults = [Fault.of(error) for name, error in found.denied.items() if name not in hidden]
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
                    fix = "Look for DDL that ran with sql_log_bin off."
                    faults.append(Fault(FaultKind.FAILED, cause, fix))
                tables.retire(name, Reason(Cause.GONE, "gone from the source"))
        elif name in parents:
            continue
        elif not tables.followed(name):
            reason = table.snapshot_request.reason if table and table.snapshot_request else NEW
            _note_unknown_origin(tables, name)
            tables.resnapshot(name, reason)
            tables.try_define(name, definition)
        elif not same_rows(tables[name], definition):
            tables.forget_definitions(name, "its definition differs from what its DDL led to")
        else:
            _learn_expressions(tables, name, definition)
    for name, fault in found.faults.items():
        if tables.settings.selects(name):
            _note_unknown_origin(tables, name)
            tables.forget_definitions(name, "its definition cannot be read")
            tables.writer.follow(name)
            tables.writer.set_fault(name, fault)
            tables.named.discard(name)
    tables.cascades.changed()
    return faults
