"""CREATE TABLE, as logged or as SHOW CREATE TABLE prints it."""

from msgspec.structs import replace

from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.mysql.ddl.clauses import ClauseReader, Clauses
from cdc_assets.mysql.ddl.columns import apply_timestamp_rules, carried_over, define_column
from cdc_assets.mysql.ddl.keys import with_keys
from cdc_assets.mysql.ddl.session import DdlSession, Encoding
from cdc_assets.mysql.ddl.tokens import Cursor, NotUnderstood


def read_table(cursor: Cursor, session: DdlSession, name: TableName) -> Clauses:
    """Read all that follows the table's name."""
    reader = ClauseReader(cursor, session, name)
    cursor.listed(reader.element)
    while not (cursor.done or cursor.at("PARTITION BY", "START TRANSACTION")):
        if not (cursor.accept(",") or reader.table_option()):
            if not session.printed:
                raise NotUnderstood("a table option is not known")
            cursor.skip()
    return reader.clauses


def define_table(clauses: Clauses, session: DdlSession, name: TableName) -> TableDefinition:
    inherited = session.databases.get(name.database)
    collation = session.collation(clauses.encoding or Encoding(), inherited)
    timestamps = (each for each in clauses.columns if each.declared.type.name == "timestamp")
    apply_timestamp_rules(next(timestamps, None), session)
    table = TableDefinition(
        tuple(define_column(column, collation, session) for column in clauses.columns),
        foreign_keys=tuple(clauses.foreign_keys),
        engine=clauses.engine or session.server.default_engine,
        indexes=tuple(clauses.indexes),
        collation=collation,
        versioned=clauses.versioned,
        triggerless=True,
    )
    return with_keys(table, name, session)


def copy_table(like: TableName, session: DdlSession, name: TableName) -> TableDefinition:
    model = session.definitions.get(like)
    if model is None or model.places:
        raise NotUnderstood("it copies a table that is not followed")
    table = replace(
        model,
        columns=tuple(map(carried_over, model.columns)),
        indexes=tuple(replace(index, hashed=False) for index in model.indexes),
        foreign_keys=(),
        triggerless=True,
    )
    return with_keys(table, name, session)
