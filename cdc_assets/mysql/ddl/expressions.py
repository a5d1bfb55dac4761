"""What the expression of a generated column or a DEFAULT reads. Its literals are never kept."""

from collections.abc import Sequence
from typing import NamedTuple

from cdc_assets.model.definition import ColumnDefinition, TableDefinition, Volatility
from cdc_assets.mysql.ddl.tokens import Kind, Token

# The words that may stand before a parenthesis in an expression that reads only its row.
_IMMUTABLE = frozenset(
    """
    AND AS BETWEEN CASE DIV ELSE IN INTERVAL IS LIKE NOT OR REGEXP RLIKE THEN WHEN XOR
    ABS ASCII BINARY BIT_COUNT BIT_LENGTH CAST CEIL CEILING CHAR CHARACTER_LENGTH CHAR_LENGTH
    COALESCE CONCAT CONCAT_WS CONV CONVERT CRC32 DATE DATEDIFF DATETIME DATE_ADD DATE_SUB DAY
    DAYOFMONTH DAYOFWEEK DAYOFYEAR DECIMAL ELT EXP FIELD FIND_IN_SET FLOOR GREATEST HEX HOUR IF
    IFNULL INET6_ATON INET6_NTOA INET_ATON INET_NTOA INSTR ISNULL JSON_ARRAY JSON_CONTAINS
    JSON_CONTAINS_PATH JSON_EXTRACT JSON_KEYS JSON_LENGTH JSON_OBJECT JSON_QUERY JSON_TYPE
    JSON_UNQUOTE JSON_VALID JSON_VALUE LCASE LEAST LEFT LENGTH LN LOCATE LOG LOWER LPAD LTRIM MD5
    MID MINUTE MOD MONTH NULLIF OCTET_LENGTH POINT POW POWER QUARTER REGEXP_LIKE REGEXP_REPLACE
    REGEXP_SUBSTR REPEAT REPLACE REVERSE RIGHT ROUND RPAD RTRIM SECOND SHA SHA1 SHA2 SIGN SQRT
    ST_X ST_Y SUBSTR SUBSTRING SUBSTRING_INDEX TIME TIMESTAMPDIFF TO_DAYS TRIM TRUNCATE UCASE UNHEX
    UPPER UUID_TO_BIN BIN_TO_UUID WEEKDAY YEAR
    """.split()  # noqa: SIM905
)
# These read the session's time zone, locale or week format.
_BY_SESSION = frozenset(
    {"FROM_UNIXTIME", "UNIX_TIMESTAMP", "DATE_FORMAT", "DAYNAME", "MONTHNAME", "WEEK"}
)
# Only MariaDB allows these in a virtual column. It prints each with parentheses.
_VOLATILE = frozenset(
    """
    CONNECTION_ID CURDATE CURRENT_DATE CURRENT_ROLE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER
    CURTIME DATABASE LOCALTIME LOCALTIMESTAMP NOW RAND RANDOM_BYTES SCHEMA SESSION_USER SYSDATE
    SYSTEM_USER SYS_GUID USER UTC_DATE UTC_TIME UTC_TIMESTAMP UUID UUID_SHORT UUID_V4 UUID_V7
    """.split()  # noqa: SIM905
)
_STARTS = ("(", ",", "WHEN", "AND", "OR")
_WITHOUT_PARENTHESES = ("CURRENT_", "LOCALTIME", "UTC_")


class Expression(NamedTuple):
    # In lower case. Keywords are among them until the table's columns are known.
    names: tuple[str, ...] = ()
    null_tested: tuple[str, ...] = ()
    volatility: Volatility = Volatility.UNKNOWN


def summarize(tokens: Sequence[Token]) -> Expression:
    """Find the names in an expression, and what else its value depends on."""
    names, values, calls = set(), set(), set()
    words = [token.upper or "?" for token in tokens]
    for place, token in enumerate(tokens):
        if token.kind not in (Kind.WORD, Kind.QUOTED):
            continue
        before, after = (
            " ".join(words[max(place - 2, 0) : place]),
            " ".join(words[place + 1 : place + 4]),
        )
        if after.startswith("("):
            calls.add(token.text.upper())
        else:
            names.add(token.text.lower())
            tested = after.startswith(("IS NULL", "IS NOT NULL")) and before.endswith(_STARTS)
            if not (tested or (before == "ISNULL (" and after.startswith(")"))):
                values.add(token.text.lower())
            if token.upper in _VOLATILE and token.upper.startswith(_WITHOUT_PARENTHESES):
                calls.add(token.upper)
    symbols = "".join(words)
    if calls & _VOLATILE or "UNIX_TIMESTAMP()" in symbols or "@" in symbols:
        volatility = Volatility.VOLATILE
    elif calls & _BY_SESSION:
        volatility = Volatility.SESSION
    elif calls <= _IMMUTABLE and "/" not in symbols:
        # A quotient's digits follow div_precision_increment.
        volatility = Volatility.IMMUTABLE
    else:
        volatility = Volatility.UNKNOWN
    return Expression(tuple(sorted(names)), tuple(sorted(names - values)), volatility)


def inputs(table: TableDefinition, column: ColumnDefinition) -> list[ColumnDefinition]:
    """List the columns that a generated column reads, also through other generated ones."""
    if not column.derives_from and column.volatility is Volatility.UNKNOWN:
        # An older lake did not record them.
        return [other for other in table.columns if other.name != column.name]
    by_name = {other.name.lower(): other for other in table.columns}
    names = list(column.derives_from)
    for name in names:
        if by_name[name].generated:
            names += [further for further in by_name[name].derives_from if further not in names]
    return [by_name[name] for name in names]


def recomputed(table: TableDefinition) -> list[ColumnDefinition]:
    """List the stored columns to which a copy of the table may give other values."""
    stored = (column for column in table.columns if column.generated == "stored")
    return [column for column in stored if volatility(table, column) is not Volatility.IMMUTABLE]


def virtual_columns(table: TableDefinition, kind: Volatility) -> list[ColumnDefinition]:
    """List the virtual columns of this volatility."""
    virtual = (column for column in table.columns if column.generated == "virtual")
    return [column for column in virtual if volatility(table, column) is kind]


def volatility(table: TableDefinition, column: ColumnDefinition) -> Volatility:
    """Tell what a generated column depends on, by its expression and by the columns it reads."""
    found = {column.volatility}
    for each in [column, *inputs(table, column)] if column.derives_from else []:
        if each.generated:
            found.add(each.volatility)
            values = set(each.derives_from) - set(each.null_tested)
            types = {table.columns[table.index(name)].type.name for name in values}
            # A TIMESTAMP is read and set in the session's zone, and a CHAR padded by its sql_mode.
            if "timestamp" in (*types, each.type.name):
                found.add(Volatility.SESSION)
            if "char" in types:
                found.add(Volatility.UNKNOWN)
    return max(found, key=list(Volatility).index)
