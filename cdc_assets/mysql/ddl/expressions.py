"""What the expression of a generated column or a DEFAULT reads. Its literals are never kept."""

from collections.abc import Sequence
from itertools import zip_longest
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
_WITHOUT_PARENTHESES = ("CURRENT_", "LOCALTIME", "UTC_")


class Expression(NamedTuple):
    # In lower case. Keywords are among them until the table's columns are known.
    names: tuple[str, ...] = ()
    volatility: Volatility = Volatility.UNKNOWN


def summarize(tokens: Sequence[Token]) -> Expression:
    """Find the names in an expression, and what else its value depends on."""
    names, calls = set(), set()
    for token, following in zip_longest(tokens, tokens[1:]):
        if token.kind not in (Kind.WORD, Kind.QUOTED):
            continue
        if following and following.upper == "(":
            calls.add(token.text.upper())
        else:
            names.add(token.text.lower())
            if token.upper in _VOLATILE and token.upper.startswith(_WITHOUT_PARENTHESES):
                calls.add(token.upper)
    symbols = "".join(token.upper or "?" for token in tokens)
    if calls & _VOLATILE or "UNIX_TIMESTAMP()" in symbols or "@" in symbols:
        volatility = Volatility.VOLATILE
    elif calls & _BY_SESSION:
        volatility = Volatility.SESSION
    elif calls <= _IMMUTABLE and "/" not in symbols:
        # A quotient's digits follow div_precision_increment.
        volatility = Volatility.IMMUTABLE
    else:
        volatility = Volatility.UNKNOWN
    return Expression(tuple(sorted(names)), volatility)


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
    return [each for each in stored if not all(map(_reads_alike, [each, *inputs(table, each)]))]


def _reads_alike(column: ColumnDefinition) -> bool:
    # A TIMESTAMP is read in the session's time zone, and a CHAR is padded by its sql_mode.
    if column.generated:
        return column.volatility is Volatility.IMMUTABLE and column.type.name != "timestamp"
    return column.type.name not in ("timestamp", "char")
