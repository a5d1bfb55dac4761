"""Tables of which the account may SELECT only some columns.

Their definition has just those columns, each with its place in the binlog's rows. So the others
are neither selected nor decoded.
"""

import re

from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.mysql.connection import Connection, quote, quote_table

_OF_TABLE = "table_schema = %s AND table_name = %s"
_COMPUTED = re.compile(r"VIRTUAL|STORED|DEFAULT_GENERATED")


def granted_columns(conn: Connection, name: TableName) -> dict[str, int]:
    """Map the columns that the account may SELECT, in lower case, to their places in a row."""
    rows = conn.query(
        "SELECT column_name, ordinal_position FROM information_schema.columns"
        f" WHERE {_OF_TABLE} AND FIND_IN_SET('select', privileges) ORDER BY 2",
        *name,
    )
    return {column.lower(): position - 1 for column, position in rows}


def restricted(conn: Connection, name: TableName, table: TableDefinition) -> TableDefinition:
    """Leave the columns that are not granted out of a definition, unless the lake needs one."""
    granted = granted_columns(conn, name)
    columns = [column for column in table.columns if column.name.lower() in granted]
    cascading = (key for key in table.foreign_keys if key.on_delete or key.on_update)
    for needed in (*table.key, *(column for key in cascading for column in key.columns)):
        if needed.lower() not in granted:
            raise _needs_column(conn, name, needed)
    for column in columns:
        if hidden := [each for each in column.derives_from if each not in granted]:
            raise CdcError(
                f"{column.name} of {name} is computed from {hidden[0]}, which "
                f"{conn.source.user} may not SELECT.",
                "Grant both columns, or neither.",
            )

    def all_granted(names: tuple[str, ...]) -> bool:
        return granted.keys() >= set(map(str.lower, names))

    return replace(
        table,
        columns=tuple(columns),
        places=tuple(granted[column.name.lower()] for column in columns),
        indexes=tuple(index for index in table.indexes if all_granted(index.columns)),
        foreign_keys=tuple(key for key in table.foreign_keys if all_granted(key.columns)),
        hidden_columns=0,
    )


def create_statement(conn: Connection, name: TableName) -> str:
    """Write what information_schema shows as a CREATE TABLE, where SHOW CREATE TABLE is denied."""
    if conn.mariadb:
        raise _needs_definition(conn, name, "foreign keys")
    [(engine, collation)] = conn.query(
        f"SELECT engine, table_collation FROM information_schema.tables WHERE {_OF_TABLE}", *name
    )
    parts = [*_columns(conn, name), *_unique_keys(conn, name), *_foreign_keys(conn, name)]
    body = ",\n  ".join(parts)
    return f"CREATE TABLE {quote(name.table)} (\n  {body}\n) ENGINE={engine} COLLATE={collation}"


def _columns(conn: Connection, name: TableName) -> list[str]:
    rows = conn.query(
        "SELECT column_name, CAST(column_type AS CHAR), collation_name, is_nullable, extra,"
        " CAST(column_default AS CHAR) FROM information_schema.columns"
        f" WHERE {_OF_TABLE} ORDER BY ordinal_position",
        *name,
    )
    columns = []
    for column, kind, collation, nullable, extra, default in rows:
        if _COMPUTED.search(extra) and not (default or "").startswith("CURRENT_TIMESTAMP"):
            raise _needs_definition(conn, name, f"expression for {column}")
        words = [quote(column), kind, f"COLLATE {collation}" if collation else ""]
        words.append("NULL" if nullable == "YES" else "NOT NULL")
        # A default is not shown exactly. As an expression, it is read back where it is not logged.
        words.append("" if default is None else "DEFAULT (UNKNOWN_DEFAULT())")
        words.append("AUTO_INCREMENT" if "auto_increment" in extra else "")
        columns.append(" ".join(filter(None, words)))
    return columns


def _unique_keys(conn: Connection, name: TableName) -> list[str]:
    granted, keys = granted_columns(conn, name), dict[str, list[str | None]]()
    # Unlike information_schema, this lists the indexes in the server's order.
    for part in conn.records(f"SHOW INDEX FROM {quote_table(name)}"):
        if not int(part["Non_unique"]):
            index, column, prefix = part["Key_name"], part["Column_name"] or "", part["Sub_part"]
            if index == "PRIMARY" and column.lower() not in granted:
                raise _needs_column(conn, name, column)
            text = quote(column) + (f"({prefix})" if prefix else "")
            keys.setdefault(index, []).append(text if column.lower() in granted else None)
    return [
        ("PRIMARY KEY" if index == "PRIMARY" else f"UNIQUE KEY {quote(index)}")
        + f" ({', '.join(filter(None, parts))})"
        for index, parts in keys.items()
        if all(parts)
    ]


def _foreign_keys(conn: Connection, name: TableName) -> list[str]:
    granted, keys = granted_columns(conn, name), []
    for constraint, on_delete, on_update in conn.query(
        "SELECT constraint_name, delete_rule, update_rule"
        " FROM information_schema.referential_constraints"
        " WHERE constraint_schema = %s AND table_name = %s"
        " AND (delete_rule IN %s OR update_rule IN %s) ORDER BY 1",
        *name,
        *[("CASCADE", "SET NULL")] * 2,
    ):
        parts = conn.query(
            "SELECT column_name, referenced_column_name, referenced_table_schema,"
            " referenced_table_name FROM information_schema.key_column_usage"
            f" WHERE {_OF_TABLE} AND constraint_name = %s AND referenced_table_name IS NOT NULL"
            " ORDER BY ordinal_position",
            *(*name, constraint),
        )
        parts = [part for part in parts if part[0].lower() in granted]
        # Only the granted columns are shown, and a change of another may set these to NULL.
        if not parts or on_update == "SET NULL":
            raise _needs_definition(conn, name, f"foreign key {constraint}")
        own, theirs = (", ".join(quote(part[at]) for part in parts) for at in (0, 1))
        keys.append(
            f"CONSTRAINT {quote(constraint)} FOREIGN KEY ({own})"
            f" REFERENCES {quote_table(TableName(*parts[0][2:]))} ({theirs})"
            f" ON DELETE {on_delete} ON UPDATE {on_update}"
        )
    return keys


def _needs_column(conn: Connection, name: TableName, column: str) -> CdcError:
    return CdcError(
        f"{conn.source.user} may not SELECT {column} of {name}, which is part of its key or of a "
        "foreign key that cascades.",
        "Grant that column too, and put it under hash or drop to keep it private.",
    )


def _needs_definition(conn: Connection, name: TableName, what: str) -> CdcError:
    return CdcError(
        f"With grants on only some columns of {name}, the server does not show its {what}.",
        "This shows the definition, and no row: "
        f"GRANT SHOW VIEW ON {quote_table(name)} TO '{conn.source.user}'@'%';",
    )
