"""Tables as the server has them now.

SHOW CREATE TABLE is the source: to an account with only SELECT, information_schema shows neither
MariaDB's foreign-key actions nor the order of the indexes.
"""

import contextlib
import hashlib
import re
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from cdc_assets.config.mysql import SYSTEM_DATABASES
from cdc_assets.errors import CdcError
from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.model.types import BINARY, ColumnType
from cdc_assets.mysql import column_grants
from cdc_assets.mysql.connection import Connection, ServerError, quote, quote_table
from cdc_assets.mysql.ddl.columns import printed_inexactly
from cdc_assets.mysql.ddl.create import define_table, read_table
from cdc_assets.mysql.ddl.session import DdlSession
from cdc_assets.mysql.ddl.tokens import NotUnderstood
from cdc_assets.mysql.ddl.traits import ServerTraits, modern_name, server_traits
from cdc_assets.mysql.events import Statement
from cdc_assets.mysql.labels import with_stored_labels

# No such database, and no such table.
_GONE = frozenset({1049, 1146})
# No access to the database, the table, and a column.
_DENIED = frozenset({1044, 1142, 1143})
_ROWS_ELSEWHERE = frozenset({"mrg_myisam", "federated", "connect", "spider", "ndbcluster"})


def folds_names(conn: Connection) -> bool:
    """Tell whether the server takes the names of databases and tables in any letter case."""
    return conn.query("SELECT @@lower_case_table_names") != [(0,)]


def list_tables(conn: Connection) -> list[TableName]:
    return sorted(_base_tables(conn, "NOT IN", SYSTEM_DATABASES))


def may_select(conn: Connection, name: TableName) -> bool:
    """Tell whether the account may SELECT from a table of this name, be there one or not."""
    try:
        conn.query(f"SELECT * FROM {quote_table(name)} LIMIT 0")
    except ServerError as error:
        return error.code not in _DENIED
    return True


def unreadable(conn: Connection, name: TableName) -> CdcError:
    """Make the error for a table that the account can see, and may not SELECT."""
    return CdcError(
        f"{conn.source.user} may not SELECT all of {name}.",
        "Grant SELECT on the table, or list the columns that are granted under its `columns`, or "
        "put it under exclude.",
    )


def database_defaults(conn: Connection) -> dict[str, str]:
    """Get each database's default collation."""
    rows = conn.query("SELECT schema_name, default_collation_name FROM information_schema.schemata")
    return {name: modern_name(collation) for name, collation in rows}


def describe(
    conn: Connection,
    names: Collection[TableName],
    *,
    exact: bool = True,
    previous: Mapping[TableName, TableDefinition] | None = None,
    partly_granted: Collection[TableName] = (),
) -> dict[TableName, TableDefinition]:
    """Read the definitions of those of the tables that exist.

    Without `exact` no row is read, and the labels and defaults that the server prints
    inexactly are left marked as not known. That is enough for `same_rows`.
    The `previous` definitions tell which labels the server may print cut short. Those that are
    `partly_granted` get only the columns that the account may SELECT.
    """
    if not names:
        return {}
    server = server_traits(conn)
    triggered = tables_with_triggers(conn)
    tables = {}
    for name, sql in _create_statements(conn, names, server, partly_granted).items():
        statement = Statement(
            sql, name.database, 0, 0, time_zone="UTC", explicit_timestamp_defaults=True
        )
        session = DdlSession(statement, server, printed=True)
        try:
            cursor = session.cursor()
            cursor.expect("CREATE TABLE")
            cursor.name()
            clauses = read_table(cursor, session, name)
            table = define_table(clauses, session, name)
        except NotUnderstood as fault:
            raise CdcError(
                f"The definition of {name} cannot be read: {fault}. Put the table under exclude."
            ) from None
        if table.engine in _ROWS_ELSEWHERE:
            raise CdcError(
                f"{name} shows rows that are kept elsewhere (its engine is {table.engine}), so the "
                "binlog does not tell them. Put the table under exclude."
            )
        if table.engine == "blackhole":
            raise CdcError(
                f"{name} keeps none of the rows that the binlog has for it (its engine is "
                "blackhole). Put the table under exclude."
            )
        by_name = dict(zip((each.name for each in table.columns), clauses.columns, strict=True))
        if name in partly_granted:
            table = column_grants.restricted(conn, name, table)
        columns = []
        for column in table.columns:
            # Whatever fails here, as when an ALTER has come between, stays marked as not known.
            with contextlib.suppress(ServerError):
                if exact and printed_inexactly(by_name[column.name].default, column.type):
                    column = _with_stored_default(conn, name, column)
            if exact and column.type.labels:
                column = with_stored_labels(conn, name, column, (previous or {}).get(name))
            columns.append(column)
        triggerless = triggered is not None and name not in triggered
        tables[name] = replace(table, columns=tuple(columns), triggerless=triggerless)
    return tables


def same_rows(followed: TableDefinition, described: TableDefinition) -> bool:
    """Tell whether two definitions decode and identify rows alike, and have the same cascades."""
    if len(followed.columns) != len(described.columns):
        return False
    for ours, theirs in zip(followed.columns, described.columns, strict=True):
        unsure = {*ours.unsure_labels, *theirs.unsure_labels}
        if ours.name != theirs.name or _stored(ours.type, unsure) != _stored(theirs.type, unsure):
            return False
    return _identity(followed) == _identity(described)


def _stored(kind: ColumnType, unsure: set[int]) -> ColumnType:
    labels = tuple("" if place in unsure else label for place, label in enumerate(kind.labels))
    return replace(kind, collation=None, labels=labels)


def _identity(table: TableDefinition) -> tuple[object, ...]:
    cascades = {
        replace(key, name="", parent_columns=tuple(map(str.lower, key.parent_columns)))
        for key in table.foreign_keys
        if key.on_delete or key.on_update
    }
    return table.key, table.hidden_columns, table.versioned, table.places, cascades


def _base_tables(conn: Connection, operator: str, databases: Collection[str]) -> set[TableName]:
    rows = conn.query(
        "SELECT table_schema, table_name FROM information_schema.tables"
        f" WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema {operator} %s",
        tuple(databases),
    )
    return {TableName(*row) for row in rows}


def _create_statements(
    conn: Connection,
    names: Collection[TableName],
    server: ServerTraits,
    partly_granted: Collection[TableName],
) -> dict[TableName, str]:
    if not server.mariadb and server.version >= 80030:
        conn.query("SET show_gipk_in_create_table_and_information_schema = ON")
    # A view is never asked for: without SHOW VIEW, that crashes some builds of 5.7.
    tables = _base_tables(conn, "IN", {name.database for name in names})
    statements, denied = {}, []
    # A binary default is printed as it is, so the answer need not be valid text.
    with conn.unconverted():
        for name in filter(tables.__contains__, names):
            try:
                [(_, sql, *of_view)] = conn.query(f"SHOW CREATE TABLE {quote_table(name)}")
            except ServerError as error:
                if error.code in _GONE:
                    continue
                if error.code not in _DENIED:
                    raise
                if name not in partly_granted:
                    raise unreadable(conn, name) from None
                denied.append(name)
                continue
            if not of_view:
                statements[name] = sql.decode(errors="replace")
    return statements | {name: column_grants.create_statement(conn, name) for name in denied}


def _grants(conn: Connection) -> str:
    with conn.unconverted():
        return b"\n".join(grant for (grant,) in conn.query("SHOW GRANTS")).decode("latin1")


def select_grants(conn: Connection) -> str:
    """Make a digest of what the account may SELECT: "*" if that is everything."""
    if global_grant(conn, "SELECT"):
        return "*"
    # What follows the account's name may hold its password's hash.
    grants = sorted(grant.partition(" IDENTIFIED ")[0] for grant in _grants(conn).split("\n"))
    return hashlib.sha256("\n".join(grants).encode()).hexdigest()[:16]


def global_grant(conn: Connection, privilege: str) -> bool:
    """Tell whether the account has a privilege on every database."""
    grants = _grants(conn)
    everywhere = rf"^GRANT [A-Z ,]*\b(ALL PRIVILEGES|{privilege})\b[A-Z ,]* ON \*\.\* "
    return bool(re.search(everywhere, grants, re.M)) and not re.search("^REVOKE ", grants, re.M)


def tables_with_triggers(conn: Connection) -> set[TableName] | None:
    """List the tables that have triggers, or return None if the account cannot see them all."""
    if not global_grant(conn, "TRIGGER"):
        return None
    rows = conn.query(
        "SELECT event_object_schema, event_object_table FROM information_schema.triggers"
    )
    return {TableName(*row) for row in rows}


def _with_stored_default(
    conn: Connection, name: TableName, column: ColumnDefinition
) -> ColumnDefinition:
    value = f"DEFAULT(t.{quote(column.name)})"
    floating = column.type.name in ("float", "double")
    if floating:
        # The second term takes away the digits that FLOAT(M,D) would be printed to.
        value = f"{value} + 0e0"
    elif column.type.name in BINARY:
        value = f"LOWER(HEX({value}))"
    else:
        value = f"CONVERT({value} USING utf8mb4)"
    # The outer join gives an empty table a row, but in that row a NOT NULL column has no default.
    [(stored,)] = conn.query(
        f"SELECT {value} FROM (SELECT 1) one LEFT JOIN {quote_table(name)} t"
        f" ON {'FALSE' if column.nullable else 'TRUE'} LIMIT 1"
    )
    if stored is None:
        return column
    return replace(column, default=repr(stored) if floating else stored, computed=False)
