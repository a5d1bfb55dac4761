"""A type as MySQL's SQL has it, and the DDL that leads from one schema to the next."""

from cdc_assets.kafka.formats.writing import Target
from cdc_assets.model.names import backticks
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.types import BINARY, INTEGER_BITS, ColumnType


def sql_type(kind: ColumnType) -> str:
    if kind.name in ("enum", "set"):
        return f"{kind.name}({','.join(map(_string, kind.labels))})" if kind.labels else "longtext"
    if kind.name == "boolean":
        return "tinyint(1)"
    if kind.name in ("varchar", "varbinary") and kind.length is None:
        return "longtext" if kind.name == "varchar" else "longblob"
    size = ",".join(map(str, sizes(kind)))
    return kind.name + (f"({size})" if size else "") + (" unsigned" if kind.unsigned else "")


def sizes(kind: ColumnType) -> list[int]:
    """List the numbers that follow the type's name in parentheses."""
    if kind.name in INTEGER_BITS:
        return []
    if kind.precision is not None:
        return [kind.precision, kind.scale or 0]
    if kind.name == "time" and kind.scale is None:
        return [6]
    return [size] if (size := kind.length or kind.scale) else []


def statement(target: Target, previous: TableSchema | None) -> str | None:
    """Make the DDL between two schemas, since the lake keeps none. None if they agree."""
    table = f"{backticks(target.name.database)}.{backticks(target.name.table)}"
    key = ", ".join(backticks(column.name) for column in target.schema.key)
    if previous is None:
        clauses = [_column(target, column) for column in target.columns]
        clauses += [f"PRIMARY KEY ({key})"] if key else []
        return f"CREATE TABLE {table} ({', '.join(clauses)})"
    before = {column.id: column for column in previous.columns if column.fields}
    clauses = []
    for index, column in enumerate(target.columns):
        old = before.pop(column.id, None) or before.pop(column.replaces or 0, None)
        if old is None:
            place = f"AFTER {backticks(target.columns[index - 1].name)}" if index else "FIRST"
            clauses.append(f"ADD COLUMN {_column(target, column)}{_default(column)} {place}")
        elif _column(target, old) != _column(target, column):
            clauses.append(f"CHANGE COLUMN {backticks(old.name)} {_column(target, column)}")
    clauses = [f"DROP COLUMN {backticks(column.name)}" for column in before.values()] + clauses
    was = [column.id for column in previous.key]
    now = target.schema.key
    if len(was) != len(now) or any(
        old not in (new.id, new.replaces) for old, new in zip(was, now, strict=True)
    ):
        clauses += ["DROP PRIMARY KEY"] if was else []
        clauses += [f"ADD PRIMARY KEY ({key})"] if key else []
    return f"ALTER TABLE {table} {', '.join(clauses)}" if clauses else None


def _column(target: Target, column: Column) -> str:
    return f"{backticks(column.name)} {sql_type(target.type(column))}"


def _default(column: Column) -> str:
    if column.fill is None or column.mask:
        return ""
    if column.type.name in BINARY:
        return f" DEFAULT x'{column.fill}'"
    return f" DEFAULT {column.fill if column.type.name == 'bit' else _string(column.fill)}"


def _string(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
