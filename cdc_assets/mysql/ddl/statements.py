"""What each kind of logged statement does to the tables."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace as with_fields

from msgspec.structs import replace

from cdc_assets.model.definition import QUERIED, TableDefinition, TableName
from cdc_assets.mysql.ddl import writes
from cdc_assets.mysql.ddl.alter import alter, following, unchanged_rows
from cdc_assets.mysql.ddl.alter_clauses import Alteration, AlterReader
from cdc_assets.mysql.ddl.clauses import read_encoding
from cdc_assets.mysql.ddl.create import copy_table, define_table, read_table
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    DatabaseDefault,
    Dropped,
    Effect,
    Renamed,
    Rewritten,
    Truncated,
    Unknown,
)
from cdc_assets.mysql.ddl.expressions import recomputed
from cdc_assets.mysql.ddl.keys import after_rename
from cdc_assets.mysql.ddl.session import DdlSession, Encoding
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, NotUnderstood, SqlMode
from cdc_assets.mysql.ddl.traits import ServerTraits
from cdc_assets.mysql.events import Statement

_HARMLESS_VERBS = (
    *("GRANT", "REVOKE", "FLUSH", "SET", "INSTALL", "UNINSTALL", "RENAME USER"),
    *("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "XA", "START"),
    *("ANALYZE TABLE", "ANALYZE TABLES", "ANALYZE LOCAL", "ANALYZE NO_WRITE_TO_BINLOG"),
)
_HARMLESS_OBJECTS = (
    *("TEMPORARY", "VIEW", "PROCEDURE", "FUNCTION", "AGGREGATE", "EVENT", "PACKAGE", "LIBRARY"),
    *("USER", "ROLE", "SERVER", "SEQUENCE", "TABLESPACE", "UNDO", "LOGFILE", "INSTANCE"),
    *("RESOURCE GROUP", "SPATIAL REFERENCE", "ALGORITHM", "SQL SECURITY", "JSON"),
)
# CREATE TABLE ... SELECT, and a table with a generated key, are logged as the server prints them.
_PRINTED = re.compile(r'CREATE (OR REPLACE )?TABLE [^\n]*[`"] \(\n  [`"]')
# Definitions as the statement has left them so far. None where there is no table, or none known.
_Changed = dict[TableName, TableDefinition | None]


def effects(
    statement: Statement,
    definitions: Mapping[TableName, TableDefinition],
    databases: Mapping[str, str],
    server: ServerTraits,
    children: Callable[[TableName], Iterable[TableName]] | None = None,
) -> list[Effect]:
    """List what a statement did, in order. What is not understood gives `Unknown`, not an error.

    `definitions` and `databases` (their default collations) are as they were before it.
    `children` spares a look at every table for the foreign keys that follow a renamed parent.
    """
    session = DdlSession(
        statement, server, definitions, databases, children or (lambda _: definitions)
    )
    try:
        found = _dispatch(session.cursor(), session)
    except NotUnderstood as fault:
        return _named_tables(session, _not_understood(fault))
    except Exception as error:
        # A fault here must cost a re-read. Raised, it would stop capture at this event for good.
        return _named_tables(session, f"following a statement raised {type(error).__name__}")
    if not statement.failed:
        return found
    reason = "a statement was logged although it failed"
    return [unknown for effect in found for unknown in _as_unknown(effect, reason)]


def removes_code(statement: Statement, server: ServerTraits) -> bool:
    """Tell whether a statement may drop or replace a trigger, view or stored routine."""
    try:
        cursor = DdlSession(statement, server).cursor()
        if cursor.accept("SET STATEMENT"):
            while not cursor.accept("FOR"):
                cursor.take()
        if cursor.accept("DROP"):
            return cursor.at(
                "TRIGGER", "VIEW", "FUNCTION", "PROCEDURE", "PACKAGE", "DATABASE", "SCHEMA"
            )
        if cursor.accept("CREATE OR REPLACE"):
            return not cursor.at("TABLE", "TEMPORARY", "INDEX", "UNIQUE")
        return cursor.at("ALTER ALGORITHM", "ALTER DEFINER", "ALTER SQL", "ALTER VIEW")
    except NotUnderstood:
        return True


def _not_understood(fault: NotUnderstood) -> str:
    return f"a statement could not be followed: {fault}"


def _dispatch(cursor: Cursor, session: DdlSession) -> list[Effect]:
    own_mode = False
    if cursor.accept("SET STATEMENT"):
        while not cursor.accept("FOR"):
            own_mode |= cursor.take().upper == "SQL_MODE"
    if cursor.done or cursor.at(*_HARMLESS_VERBS):
        return []
    verb = cursor.accept("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "REPAIR", "OPTIMIZE")
    if not verb:
        return writes.write_effects(cursor, session)
    if own_mode:
        raise NotUnderstood("it sets its own sql_mode")
    if verb == "RENAME":
        return _rename_tables(cursor, session)
    if verb == "TRUNCATE":
        cursor.accept("TABLE")
        return _unless_temporary([Truncated(session.table_name(cursor))], session)
    if verb not in ("REPAIR", "OPTIMIZE"):
        return _define(verb, cursor, session)
    cursor.accept("NO_WRITE_TO_BINLOG", "LOCAL")
    cursor.expect("TABLE", "TABLES", "VIEW")
    names = _names(cursor, session)
    if verb == "REPAIR":
        return [Rewritten(name, "REPAIR TABLE can drop rows") for name in names]
    return [
        Rewritten(name, "OPTIMIZE TABLE may have computed a stored column again")
        for name in names
        if name in session.definitions and recomputed(session.definitions[name])
    ]


def _define(verb: str, cursor: Cursor, session: DdlSession) -> list[Effect]:
    modifiers = set()
    while word := cursor.accept(
        "OR REPLACE", "ONLINE", "OFFLINE", "IGNORE", "UNIQUE", "FULLTEXT", "VECTOR"
    ):
        modifiers.add(word)
    if cursor.accept("DEFINER"):
        while not cursor.at("TRIGGER", *_HARMLESS_OBJECTS):
            cursor.take()
            if cursor.accept("=", "@"):
                cursor.take()
    if cursor.at(*_HARMLESS_OBJECTS):
        return []
    kind = cursor.expect(
        "TABLE", "TABLES", "INDEX", "SPATIAL INDEX", "DATABASE", "SCHEMA", "TRIGGER"
    )
    if kind in ("DATABASE", "SCHEMA"):
        return _database(verb, cursor, session, "OR REPLACE" in modifiers)
    if kind == "TRIGGER":
        return _create_trigger(cursor, session) if verb == "CREATE" else []
    if "INDEX" in kind:
        return _index(verb, cursor, session, modifiers)
    if verb == "CREATE":
        return _create_table(cursor, session, "OR REPLACE" in modifiers)
    cursor.accept("IF EXISTS")
    if verb == "DROP":
        return [Dropped(name) for name in _names(cursor, session)]
    name = session.table_name(cursor)
    _pass_wait(cursor)
    change = AlterReader(cursor, session, name).read()
    change.ignore = "IGNORE" in modifiers
    return _alter_table(name, change, session)


def _names(cursor: Cursor, session: DdlSession) -> list[TableName]:
    names = [session.table_name(cursor)]
    while cursor.accept(","):
        names.append(session.table_name(cursor))
    return names


def _pass_wait(cursor: Cursor) -> None:
    if cursor.accept("WAIT", "NOWAIT") == "WAIT":
        cursor.take()


def _create_table(cursor: Cursor, session: DdlSession, replaces: bool) -> list[Effect]:
    conditional = bool(cursor.accept("IF NOT EXISTS"))
    name = session.table_name(cursor)
    if conditional and name in session.definitions:
        return []
    found: list[Effect] = [Dropped(name)] if replaces and name in session.definitions else []
    statement = session.statement
    queried = statement.generated or statement.sql.rstrip().endswith("START TRANSACTION")
    # A copy of a temporary table is logged as its definition.
    like = QUERIED if queried or statement.thread_specific else None
    try:
        if _selects(cursor):
            reason = "CREATE TABLE ... SELECT was logged as a statement"
            return [*found, Unknown(name, reason, QUERIED), *writes.query_effects(cursor, session)]
        if cursor.accept("LIKE", "( LIKE"):
            if statement.thread_specific:
                raise NotUnderstood("it may copy a temporary table")
            like = session.table_name(cursor)
            return [*found, Created(name, copy_table(like, session, name), conditional, like)]
        if _PRINTED.match(statement.sql):
            if session.mode(SqlMode.NO_BACKSLASH_ESCAPES) and "\\" in statement.sql:
                raise NotUnderstood("its backslashes may or may not be escapes")
            session = with_fields(session, printed=True)
        table = define_table(read_table(cursor, session, name), session, name)
        return [*found, Created(name, table, conditional, like)]
    except NotUnderstood as fault:
        return [*found, Unknown(name, _not_understood(fault), like)]


def _selects(cursor: Cursor) -> bool:
    """Tell whether a query follows. These words are reserved, so none can be a name."""
    words = [token.upper for token in cursor.rest()]
    partitions = words.index("PARTITION") if "PARTITION" in words else len(words)
    return "SELECT" in words or "TABLE" in words or "VALUES" in words[:partitions]


def _index(verb: str, cursor: Cursor, session: DdlSession, modifiers: set[str]) -> list[Effect]:
    start = cursor.position
    while not cursor.accept("ON"):
        cursor.take()
    name = session.table_name(cursor)
    _pass_wait(cursor)
    parts, cursor.position = cursor.position, start
    reader = AlterReader(cursor, session, name)
    if verb == "DROP":
        reader.drop_key("INDEX")
    else:
        conditional, index = cursor.accept("IF NOT EXISTS"), cursor.name()
        if "OR REPLACE" in modifiers:
            raise NotUnderstood("it replaces an index")
        hashed = cursor.at("USING HASH", "TYPE HASH")
        cursor.position = parts
        reader.index(index, "UNIQUE" in modifiers, hashed)
        if conditional:
            reader.keep_key_if_new()
    return _alter_table(name, reader.alteration, session)


def _alter_table(name: TableName, change: Alteration, session: DdlSession) -> list[Effect]:
    table = session.definitions.get(name)
    tables: _Changed = {name: None}
    found: list[Effect] = []
    try:
        if table is None:
            raise NotUnderstood("the table's definition was not known")
        if table.places:
            raise NotUnderstood("the account sees only some of the table's columns")
        altered = alter(table, name, change, session)
        if altered.resnapshot_reason or altered != unchanged_rows(name, table):
            found.append(altered)
        tables[name] = altered.definition
    except NotUnderstood as fault:
        unknown: Effect | None = Unknown(change.new_name or name, _not_understood(fault))
    else:
        unknown = None

    if names := change.column_names:
        for child in dict.fromkeys(session.children(name)):
            definition = session.definitions[child]
            keys = tuple(following(key, name, names) for key in definition.foreign_keys)
            if child != name and keys != definition.foreign_keys:
                tables[child] = definition = replace(definition, foreign_keys=keys)
                found.append(unchanged_rows(child, definition))
    found += change.effects
    if change.new_name and change.new_name != name:
        found += _rename(name, change.new_name, tables, session)
    return _unless_temporary([*found, unknown] if unknown else found, session)


def _rename_tables(cursor: Cursor, session: DdlSession) -> list[Effect]:
    cursor.expect("TABLE", "TABLES")
    conditional = cursor.accept("IF EXISTS")
    tables: _Changed = {}
    found: list[Effect] = []
    while True:
        old = session.table_name(cursor)
        _pass_wait(cursor)
        cursor.expect("TO")
        new = session.table_name(cursor)
        if conditional and not tables.get(old, session.definitions.get(old)):
            found.append(Unknown(new, "a table that may not have existed was renamed to it", old))
        else:
            found += _rename(old, new, tables, session)
        if not cursor.accept(","):
            return _unless_temporary(found, session)


def _rename(
    old: TableName, new: TableName, tables: _Changed, session: DdlSession
) -> Iterator[Effect]:
    """Yield a rename's effects, and update `tables` for the statement's next rename."""
    yield Renamed(old, new)
    for name in (old, *session.children(old)):
        table = session.definitions.get(name)
        if name == old or (table and table.foreign_keys):
            tables.setdefault(name, table)
    tables[new], tables[old] = tables[old], None
    for name, table in tables.items():
        if (
            table
            and table.foreign_keys
            and (after := after_rename(table, name == new, old, new)) != table
        ):
            tables[name] = after
            yield unchanged_rows(name, after)


def _create_trigger(cursor: Cursor, session: DdlSession) -> list[Effect]:
    cursor.accept("IF NOT EXISTS")
    trigger = session.table_name(cursor)
    while not cursor.accept("ON"):
        cursor.take()
    name = session.table_name(cursor, trigger.database)
    table = session.definitions.get(name)
    if not table or not table.triggerless:
        return []
    return [unchanged_rows(name, replace(table, triggerless=False))]


def _database(verb: str, cursor: Cursor, session: DdlSession, replaces: bool) -> list[Effect]:
    conditional = cursor.accept("IF NOT EXISTS", "IF EXISTS")
    unnamed = verb == "ALTER" and (
        cursor.at("DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ")
        or (cursor.at("CHARSET", "ENCRYPTION", "COMMENT") and cursor.peek(2).kind is Kind.END)
        or cursor.peek(1).upper == "="
    )
    name = session.database(session.statement.database if unnamed else cursor.name())
    found: list[Effect] = []
    if verb == "DROP" or replaces:
        found += [Dropped(table) for table in session.definitions if table.database == name]
    if verb == "DROP":
        return [*found, DatabaseDefault(name, None)]
    if conditional and name in session.databases:
        return []

    given = Encoding()
    while not cursor.done:
        if encoding := read_encoding(cursor, given):
            given = encoding
        else:
            cursor.take()
    if verb == "ALTER" and given == Encoding():
        return []
    servers = session.server.collations.get(session.statement.server_collation or 0)
    try:
        return [*found, DatabaseDefault(name, session.collation(given, servers))]
    except NotUnderstood:
        return [*found, DatabaseDefault(name, None)]


def _unless_temporary(found: list[Effect], session: DdlSession) -> list[Effect]:
    """Mark the tables as unknown if the statement may have meant a temporary namesake."""
    if not session.statement.thread_specific or all(_only_adds(each, session) for each in found):
        return found
    reason = "a statement may have been about a temporary table of the same name"
    return [unknown for effect in found for unknown in _as_unknown(effect, reason)]


def _only_adds(effect: Effect, session: DdlSession) -> bool:
    """Tell whether every column goes on under its name, with its values and its default.

    If such a change was not the real table's, the check against the catalog shows that.
    """
    if not isinstance(effect, Altered) or effect.resnapshot_reason:
        return False
    pairs = zip(effect.lineage, effect.definition.columns, strict=True)
    kept = [(origin.was, new.name, new.default) for origin, new in pairs if origin.was]
    return kept == [
        (old.name, old.name, old.default) for old in session.definitions[effect.name].columns
    ]


def _as_unknown(effect: Effect, reason: str) -> list[Effect]:
    if isinstance(effect, Renamed):
        return [Unknown(effect.old, reason), Unknown(effect.new, reason, effect.old)]
    if isinstance(effect, DatabaseDefault):
        return [DatabaseDefault(effect.database, None)]
    if isinstance(effect, Created | Unknown):
        return [Unknown(effect.name, reason, effect.like)]
    return [effect] if isinstance(effect, Rewritten) else [Unknown(effect.name, reason)]


def _named_tables(session: DdlSession, reason: str) -> list[Effect]:
    """Mark as unknown each followed table that the statement names, and each new name."""
    names: dict[TableName, None] = {}
    try:
        cursor = session.cursor()
        leading = ""
        while cursor.peek().kind is not Kind.END:
            start, token = cursor.position, cursor.peek()
            if token.kind in (Kind.WORD, Kind.QUOTED):
                name = session.table_name(cursor)
                if name in session.definitions or leading in ("TABLE", "RENAME", "TO", "AS"):
                    names[name] = None
            cursor.position, leading = start + 1, token.upper
    except NotUnderstood:
        names |= dict.fromkeys(session.definitions)
    return [Unknown(name, reason) for name in names]
