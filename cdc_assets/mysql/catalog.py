"""Tables as the server has them now.

SHOW CREATE TABLE is the source: to an account with only SELECT, information_schema shows neither
MariaDB's foreign-key actions nor the order of the indexes.
"""

import contextlib
import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from cdc_assets.config.mysql import SYSTEM_DATABASES
from cdc_assets.errors import CdcError
from cdc_assets.model.definition import ColumnDefinition, TableDefinition, TableName
from cdc_assets.model.types import BINARY, ColumnType
from cdc_assets.mysql.connection import Connection, ServerError, quote, quote_table
from cdc_assets.mysql.ddl.columns import printed_inexactly
from cdc_assets.mysql.ddl.create import define_table, read_table
from cdc_assets.mysql.ddl.session import DdlSession
from cdc_assets.mysql.ddl.tokens import NotUnderstood
from cdc_assets.mysql.ddl.traits import ServerTraits, modern_name, server_traits
from cdc_assets.mysql.events import Statement

# No such database, and no such table.
_GONE = frozenset({1049, 1146})
_ROWS_ELSEWHERE = frozenset({"mrg_myisam", "federated", "connect", "spider"})


def list_tables(conn: Connection) -> list[TableName]:
    return sorted(_base_tables(conn, "NOT IN", SYSTEM_DATABASES))


def database_defaults(conn: Connection) -> dict[str, str]:
    """Get each database's default collation."""
    rows = conn.query("SELECT schema_name, default_collation_name FROM information_schema.schemata")
    return {name: modern_name(collation) for name, collation in rows}


def describe(
    conn: Connection, names: Collection[TableName], *, exact: bool = True
) -> dict[TableName, TableDefinition]:
    """Read the definitions of those of the tables that exist.

    Without `exact` no row is read, and the labels and defaults that the server prints
    inexactly are left marked as not known. That is enough for `same_rows`.
    """
    if not names:
        return {}
    server = server_traits(conn)
    triggered = _tables_with_triggers(conn)
    tables = {}
    for name, sql in _create_statements(conn, names, server).items():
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
        columns = []
        for clause, column in zip(clauses.columns, table.columns, strict=True):
            # Whatever fails here, as when an ALTER has come between, stays marked as not known.
            with contextlib.suppress(ServerError):
                if exact and printed_inexactly(clause.default, column.type):
                    column = _with_stored_default(conn, name, column)
                if exact and column.unsure_labels:
                    column = _with_stored_labels(conn, name, column)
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
    return table.key, table.hidden_columns, table.versioned, cascades


def _base_tables(conn: Connection, operator: str, databases: Collection[str]) -> set[TableName]:
    rows = conn.query(
        "SELECT table_schema, table_name FROM information_schema.tables"
        f" WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED') AND table_schema {operator} %s",
        tuple(databases),
    )
    return {TableName(*row) for row in rows}


def _create_statements(
    conn: Connection, names: Collection[TableName], server: ServerTraits
) -> dict[TableName, str]:
    if not server.mariadb and server.version >= 80030:
        conn.query("SET show_gipk_in_create_table_and_information_schema = ON")
    # A view is never asked for: without SHOW VIEW, that crashes some builds of 5.7.
    tables = _base_tables(conn, "IN", {name.database for name in names})
    statements = {}
    # A binary default is printed as it is, so the answer need not be valid text.
    with conn.unconverted():
        for name in filter(tables.__contains__, names):
            try:
                [(_, sql, *of_view)] = conn.query(f"SHOW CREATE TABLE {quote_table(name)}")
            except ServerError as error:
                if error.code in _GONE:
                    continue
                raise
            if not of_view:
                statements[name] = sql.decode(errors="replace")
    return statements


def _tables_with_triggers(conn: Connection) -> set[TableName] | None:
    """List the tables that have triggers, or return None if the account cannot see them all."""
    with conn.unconverted():
        grants = b"\n".join(grant for (grant,) in conn.query("SHOW GRANTS"))
    everywhere = rb"^GRANT [A-Z ,]*\b(ALL PRIVILEGES|TRIGGER)\b[A-Z ,]* ON \*\.\* "
    if not re.search(everywhere, grants, re.M) or re.search(rb"^REVOKE ", grants, re.M):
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


def _with_stored_labels(
    conn: Connection, name: TableName, column: ColumnDefinition
) -> ColumnDefinition:
    labels, unsure = list(column.type.labels), set(column.unsure_labels)
    for number, text in _labelled_values(conn, name, column):
        if column.type.name == "enum":
            found = {int(number) - 1: text}
        else:
            places = [place for place in range(64) if int(number) >> place & 1]
            parts = (text or "").split(",")
            found = dict(zip(places, parts, strict=True)) if len(places) == len(parts) else {}
        for place in unsure & found.keys():
            if found[place] is not None:
                labels[place] = found[place]
                unsure.remove(place)
    kind = replace(column.type, labels=tuple(labels))
    return replace(column, type=kind, unsure_labels=tuple(sorted(unsure)))


def _labelled_values(
    conn: Connection, name: TableName, column: ColumnDefinition
) -> list[tuple[Any, ...]]:
    """Ask the server for the numbers and texts of as many unsure labels as it can give."""
    enum, table, value = column.type.name == "enum", quote_table(name), quote(column.name)
    numbers = [place + 1 if enum else 1 << place for place in column.unsure_labels]
    if conn.mariadb:
        # Its recursive query keeps the column's type, and so turns a number into the label.
        wanted = " UNION ".join(f"SELECT {number} n" for number in numbers)
        return conn.query(
            f"WITH RECURSIVE c (n, label) AS (SELECT CAST(0 AS UNSIGNED) | 0, t.{value}"
            f" FROM (SELECT 1) one LEFT JOIN {table} t ON FALSE"
            f" UNION ALL SELECT w.n, w.n FROM c JOIN ({wanted}) w WHERE c.n = 0)"
            " SELECT n, CONVERT(label USING utf8mb4) FROM c WHERE n"
        )
    number = f"CAST({value} AS UNSIGNED)"
    wanted = f"IN ({', '.join(map(str, numbers))})" if enum else f"& {sum(numbers)}"
    milliseconds = int(conn.source.timeout.total_seconds() * 500)
    return conn.query(
        f"SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ DISTINCT {number},"
        f" CONVERT({value} USING utf8mb4) FROM {table} WHERE {number} {wanted}"
        f" LIMIT {len(numbers) if enum else 10_000}"
    )
