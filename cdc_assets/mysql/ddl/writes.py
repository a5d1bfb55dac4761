"""The tables that a write in statement format can have changed."""

from collections.abc import Iterable
from itertools import pairwise

from cdc_assets.config.mysql import SYSTEM_DATABASES
from cdc_assets.model.definition import TableName
from cdc_assets.mysql.ddl.effects import UNREADABLE_WRITE, Effect, Rewritten, StatementWrite
from cdc_assets.mysql.ddl.session import DdlSession
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, NotUnderstood

_REASON = "a write was logged as a statement; set binlog_format to ROW in every session"
# What may stand before a parenthesis without being a stored function, which can write anywhere.
_BUILT_IN = frozenset(
    """
    ALL AND ANY AS BETWEEN BY CASE DISTINCT DIV ELSE EXISTS FROM HAVING IN INDEX INTERVAL IS JOIN
    KEY LIKE NOT ON OR OVER PARTITION ROW SELECT SET THEN UNION USING VALUE VALUES WHEN WHERE XOR
    ABS AVG BINARY BIT_XOR CAST CEIL CEILING CHAR CHAR_LENGTH COALESCE CONCAT CONCAT_WS CONV CONVERT
    COUNT CRC32 CURDATE CURRENT_DATE CURRENT_TIMESTAMP CURTIME DATE DATETIME DATEDIFF DATE_ADD
    DATE_FORMAT DATE_SUB DAY DECIMAL DEFAULT ELT FIELD FLOOR FROM_UNIXTIME GREATEST GROUP_CONCAT HEX
    IF IFNULL INSTR ISNULL JSON_ARRAY JSON_EXTRACT JSON_OBJECT JSON_REMOVE JSON_REPLACE JSON_SET
    JSON_UNQUOTE LAST_INSERT_ID LEAST LEFT LENGTH LOCATE LOWER LPAD LTRIM MAX MD5 MIN MOD MONTH
    NAME_CONST NOW NULLIF POW POWER RAND REPEAT REPLACE REVERSE RIGHT ROUND RPAD RTRIM SHA1 SHA2
    SUBSTR SUBSTRING SUBSTRING_INDEX SUM SYSDATE TIME TIMESTAMP TIMESTAMPDIFF TRIM TRUNCATE UNHEX
    UNIX_TIMESTAMP UPPER UTC_TIMESTAMP UUID YEAR
    """.split()  # noqa: SIM905
)
_MODIFIERS = ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO")
_JOINS = (",", "JOIN", "STRAIGHT_JOIN", "USING")
_ENDS = ("SET", "WHERE", "ORDER", "LIMIT", "GROUP", "HAVING", "UNION", "ON DUPLICATE", ")")


def write_effects(cursor: Cursor, session: DdlSession) -> list[Effect]:
    """List the effects of a write, or of the SELECT that stands for a function's call."""
    try:
        targets = dict.fromkeys(_targets(cursor, session))
        write = _write(_outside_system(targets), cursor, session)
    except NotUnderstood:
        return [Rewritten(None, _REASON, UNREADABLE_WRITE)]
    return _effects(write, session)


def query_effects(cursor: Cursor, session: DdlSession) -> list[Effect]:
    """List the effects on other tables of the query that fills a new table."""
    try:
        while not cursor.at("SELECT", "TABLE", "VALUES"):
            cursor.take()
        return _effects(_write((), cursor, session), session)
    except NotUnderstood:
        return [Rewritten(None, _REASON, UNREADABLE_WRITE)]


def _effects(write: StatementWrite, session: DdlSession) -> list[Effect]:
    # A table that is not followed may be a view, or have a trigger.
    tables = map(session.definitions.get, write.targets)
    plain = all(table and table.triggerless and table.engine != "mrg_myisam" for table in tables)
    if plain and not write.calls and all(name in session.definitions for name in write.reads):
        return [Rewritten(name, _REASON, write) for name in write.targets]
    return [Rewritten(None, _REASON, write)]


def _outside_system(names: Iterable[TableName]) -> tuple[TableName, ...]:
    """Leave out the system databases, which take no triggers. RDS writes its heartbeat there."""
    return tuple(name for name in names if name.database not in SYSTEM_DATABASES)


def _write(targets: tuple[TableName, ...], cursor: Cursor, session: DdlSession) -> StatementWrite:
    """Find the functions that the rest of a statement calls, and the tables that it reads."""
    tokens = cursor.rest()
    calls, qualified = set(), False
    for token, following in pairwise(tokens):
        called = following.upper == "(" and token.kind in (Kind.WORD, Kind.QUOTED)
        if called and (token.upper not in _BUILT_IN or qualified):
            if not token.text.isascii():
                raise NotUnderstood("a function's name may match another without its accents")
            calls.add(token.text.lower())
        qualified = token.upper == "."
    start, reads = cursor.position, []
    for place, token in enumerate(tokens):
        if token.upper in ("FROM", "TABLE"):
            cursor.position = start + place + 1
            reads += _table_references(cursor, session)
    return StatementWrite(targets, _outside_system(reads), frozenset(calls))


def _targets(cursor: Cursor, session: DdlSession) -> list[TableName]:
    verb = cursor.expect("INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD")
    if verb == "LOAD":
        while not cursor.accept("INTO TABLE"):
            cursor.take()
    while cursor.accept(*_MODIFIERS):
        pass
    if verb in ("UPDATE", "DELETE"):
        if verb == "DELETE":
            # What stands before FROM are aliases or tables of the join that follows.
            while not cursor.accept("FROM"):
                cursor.take()
        start = cursor.position
        names = _table_references(cursor, session)
        cursor.position = start
        return names
    return [session.table_name(cursor)]


def _table_references(cursor: Cursor, session: DdlSession) -> list[TableName]:
    """Read the tables of a join. Those of a subquery in it follow a FROM of their own."""
    names, expected = [], True
    while not (cursor.done or cursor.at("FROM", "TABLE", *_ENDS)):
        if cursor.accept("FOR ORDER BY", "FOR GROUP BY"):
            continue
        if not expected:
            joined = cursor.accept(*_JOINS)
            if not joined or (joined == "USING" and cursor.at("(")):
                cursor.skip()
            else:
                expected = True
        elif cursor.at("(", "{") and not cursor.at("( SELECT"):
            raise NotUnderstood("a join is nested")
        else:
            if cursor.at("(", "DUAL"):
                cursor.skip()
            else:
                names.append(session.table_name(cursor))
            expected = False
    return names
