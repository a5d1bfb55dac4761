"""A column's DEFAULT clause, and the value text that the server stores for it."""

import math
import re
import struct
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from enum import Enum, auto
from typing import NamedTuple

from cdc_assets.model.types import BINARY, INTEGER_BITS, MOMENTS, TEXT, ColumnType
from cdc_assets.mysql.ddl.column_types import LABELLED, holds, literal_bytes
from cdc_assets.mysql.ddl.expressions import summarize
from cdc_assets.mysql.ddl.session import WIDE, DdlSession
from cdc_assets.mysql.ddl.tokens import Cursor, Kind, SqlMode


class Unsure(Exception):
    """Only the server knows the value."""


class Form(Enum):
    NULL = auto()
    NUMBER = auto()
    STRING = auto()
    # The text is hex.
    BYTES = auto()
    # The text is the digits of the second that were asked for, if any.
    NOW = auto()
    EXPRESSION = auto()


class Default(NamedTuple):
    form: Form
    text: str = ""
    # The names in an expression.
    names: tuple[str, ...] = ()
    # How bytes were written, if they may stand for a number.
    literal: Kind | None = None


_EXPRESSION = Default(Form.EXPRESSION)
_NUMBER = re.compile(
    r"[+-]?(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99})(?:[eE][+-]?[0-9]{1,3})?"
)
_MOMENT = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?", re.ASCII
)
_TIME = re.compile(r"(-?)(\d{1,3}):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?", re.ASCII)
_LITERALS = (Kind.STRING, Kind.HEX, Kind.BITS)
_EXACT = Context(prec=2000, rounding=ROUND_HALF_UP)
_ZERO_DATE = "0000-00-00"
_IMPLICIT = {
    "json": "null",
    "uuid": "00000000-0000-0000-0000-000000000000",
    "inet4": "0.0.0.0",
    "inet6": "::",
}


def read_default(cursor: Cursor) -> Default:
    start = cursor.position
    default = _read_value(cursor)
    if default.form is Form.EXPRESSION:
        return default._replace(names=summarize(cursor.since(start)).names)
    return default


def _read_value(cursor: Cursor) -> Default:
    if not cursor.at("("):
        return _term(cursor)
    start = cursor.position
    cursor.take()
    inner = _EXPRESSION if cursor.at("(") else _term(cursor)
    # MySQL prints an expression and parses it again, which not every string survives. And it
    # reads a time in the zone of each session that inserts.
    plain = re.fullmatch(r"[ -&(-\[\]-~]*", inner.text) and not _MOMENT.match(inner.text)
    if cursor.accept(")") and plain:
        # As an expression, NOW() has no fraction whatever the column's.
        return (
            Default(Form.NOW, inner.text or "0")
            if inner.form is Form.NOW
            else inner._replace(literal=None)
        )
    cursor.position = start
    cursor.skip()
    return _EXPRESSION


def _term(cursor: Cursor) -> Default:
    if cursor.accept("NULL"):
        return Default(Form.NULL)
    if word := cursor.accept("TRUE", "FALSE"):
        return Default(Form.NUMBER, "1" if word == "TRUE" else "0")
    if cursor.accept("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"):
        if cursor.accept("( )") or not cursor.at("("):
            return Default(Form.NOW)
        return Default(Form.NOW, str(cursor.listed(cursor.integer)[0]))
    if empty := cursor.accept("JSON_ARRAY ( )", "JSON_OBJECT ( )"):
        return Default(Form.STRING, "[]" if "ARRAY" in empty else "{}")
    sign = cursor.accept("-", "+")
    if cursor.peek().kind is Kind.NUMBER:
        return Default(Form.NUMBER, ("-" if sign == "-" else "") + cursor.take().text)

    prefix = ""
    if cursor.peek().kind is Kind.WORD and cursor.peek(1).kind in _LITERALS:
        prefix = cursor.take().upper
    if cursor.peek().kind in (Kind.HEX, Kind.BITS):
        token = cursor.take()
        value = Default(Form.BYTES, literal_bytes(token.kind, token.text).hex())
        if not prefix:
            return _EXPRESSION if sign else value._replace(literal=token.kind)
        return _EXPRESSION if sign or prefix != "_BINARY" else value
    if cursor.peek().kind is Kind.STRING:
        parts = []
        while cursor.peek().kind is Kind.STRING:
            parts.append(cursor.take().text)
        text = "".join(parts)
        # An introducer relabels the client's bytes, and those are not known here.
        relabelled = prefix.startswith("_") and (not text.isascii() or prefix[1:].lower() in WIDE)
        typed = prefix and not prefix.startswith("_")
        return _EXPRESSION if sign or relabelled or typed else Default(Form.STRING, text)

    # MariaDB takes a column, a call or a sequence's value without parentheses.
    cursor.accept("NEXT VALUE FOR", "PREVIOUS VALUE FOR")
    cursor.skip()
    while cursor.accept("."):
        cursor.name()
    if cursor.at("("):
        cursor.skip()
    return _EXPRESSION


def implicit_default(kind: ColumnType) -> str:
    """Get what a NOT NULL column without a DEFAULT holds when it is given nothing."""
    if kind.name in _IMPLICIT:
        return _IMPLICIT[kind.name]
    if kind.name == "enum":
        return kind.labels[0]
    if kind.name in TEXT or kind.name == "set":
        return ""
    if kind.name in BINARY:
        return _binary(Default(Form.BYTES), kind)
    if kind.name in MOMENTS:
        return _moment(Default(Form.NUMBER, "0"), kind)
    if kind.name == "time":
        return _time(Default(Form.NUMBER, "0"), kind)
    return _numeric(Default(Form.NUMBER, "0"), kind)


def value_text(default: Default, kind: ColumnType, session: DdlSession) -> str | None:
    """Compute a default's value text. Raise Unsure if only the server can tell it."""
    if default.form is Form.NULL:
        return None
    if default.form in (Form.EXPRESSION, Form.NOW):
        raise Unsure
    empty_is_null = session.server.mariadb and session.mode(SqlMode.MARIADB_EMPTY_STRING_IS_NULL)
    if empty_is_null and default == Default(Form.STRING, ""):
        raise Unsure
    if kind.name in TEXT:
        return _text(default, kind)
    if kind.name in BINARY:
        return _binary(default, kind)
    if kind.name in LABELLED:
        return _labels(default, kind)
    if kind.name == "timestamp":
        return _in_utc(_moment(default, kind), kind, session)
    if kind.name in MOMENTS:
        return _moment(default, kind)
    if kind.name == "time":
        return _time(default, kind)
    if kind.name == "json" and default.form is Form.STRING and default.text in ("[]", "{}"):
        return default.text
    if kind.name in _IMPLICIT and session.printed and kind.name != "json":
        return default.text
    # MariaDB reads X'31' as text, and 0x31 as a number.
    is_number = default.literal is Kind.BITS or (default.literal and not session.server.mariadb)
    if is_number and kind.name in (*INTEGER_BITS, "decimal") and 0 < len(default.text) < 16:
        default = Default(Form.NUMBER, str(int(default.text, 16)))
    return _numeric(default, kind)


def now_text(default: Default, kind: ColumnType, session: DdlSession) -> str:
    """Compute what CURRENT_TIMESTAMP was for the statement."""
    if kind.name not in ("datetime", "timestamp") or not 0 < session.statement.started < 2**56:
        raise Unsure
    moment = datetime(1970, 1, 1) + timedelta(microseconds=session.statement.started)
    if kind.name == "datetime":
        zone = session.zone(moment)
        if zone is None:
            raise Unsure
        moment = moment.replace(tzinfo=UTC).astimezone(zone)
    digits = f"{moment:%f}"[: int(default.text or kind.scale or 0)]
    return f"{moment:%Y-%m-%d %H:%M:%S}{_fraction(digits, kind)}"


def _number(default: Default) -> Decimal:
    if default.form is Form.BYTES or not _NUMBER.fullmatch(default.text):
        raise Unsure
    return Decimal(default.text)


def _numeric(default: Default, kind: ColumnType) -> str:
    if kind.name == "bit" and default.form is Form.BYTES and len(default.text) <= 16:
        return str(int(default.text or "0", 16))
    number = _number(default)
    if kind.name in ("float", "double"):
        return _floating(float(number), kind)
    if kind.name not in (*INTEGER_BITS, "decimal", "bit", "year") or (kind.scale or 0) > 65:
        raise Unsure
    rounded = _EXACT.quantize(number, Decimal(1).scaleb(-(kind.scale or 0)))
    # A literal with an exponent is a double, which has fewer digits and rounds to even.
    if "e" in default.text.lower() and (rounded != number or len(rounded.as_tuple().digits) > 15):
        raise Unsure
    if kind.name in ("bit", "year") and (rounded != number or number < 0):
        raise Unsure
    if kind.name == "bit" and default.form is Form.STRING:
        raise Unsure
    if kind.name == "year" and rounded < 100:
        zero = not rounded and (default.form is Form.NUMBER or len(default.text) == 4)
        return "0" if zero else str(int(rounded) + (2000 if rounded < 70 else 1900))
    return f"{rounded if rounded else rounded.copy_abs():f}"


def _floating(value: float, kind: ColumnType) -> str:
    if abs(value) > (3.4e38 if kind.name == "float" else 1.7e308) or (kind.scale or 0) > 30:
        raise Unsure
    if not value and math.copysign(1, value) < 0:
        raise Unsure
    if kind.scale is not None:
        whole, unit = math.floor(value), 10.0**kind.scale
        value = whole + round((value - whole) * unit) / unit
    if kind.name == "float":
        [value] = struct.unpack("f", struct.pack("f", value))
    return repr(value)


def _characters(default: Default) -> str:
    if default.form is Form.STRING:
        return default.text
    # A number is stored as the server prints it, which is as written only for a plain one.
    plain = re.fullmatch(r"0|-?[1-9][0-9]{0,17}(\.[0-9]{1,18})?|0\.[0-9]{1,18}", default.text)
    if default.form is not Form.NUMBER or not plain:
        raise Unsure
    return default.text


def _text(default: Default, kind: ColumnType) -> str:
    text = _characters(default)
    text = text.rstrip(" ") if kind.name == "char" else text
    if not holds(kind.charset, text) or len(text) > (60 if kind.length is None else kind.length):
        raise Unsure
    return text


def _binary(default: Default, kind: ColumnType) -> str:
    digits = default.text
    if default.form is not Form.BYTES:
        text = _characters(default)
        if not text.isascii():
            raise Unsure
        digits = text.encode().hex()
    size = min(255 if kind.length is None else kind.length, 65_535)
    if len(digits) > 2 * size:
        raise Unsure
    return digits.ljust(2 * size, "0") if kind.name == "binary" else digits


def _labels(default: Default, kind: ColumnType) -> str:
    if default.form is not Form.STRING:
        raise Unsure
    text = default.text.rstrip(" ")
    if kind.name == "set" and not text:
        return ""
    fold = str.lower if (kind.collation or "").endswith("_ci") else str
    places: dict[str, int] = {}
    for place, label in enumerate(kind.labels):
        places.setdefault(fold(label), place)
    chosen = {
        places.get(fold(part), -1) for part in (text.split(",") if kind.name == "set" else [text])
    }
    if -1 in chosen:
        raise Unsure
    return ",".join(kind.labels[place] for place in sorted(chosen))


def _fraction(digits: str | None, kind: ColumnType) -> str:
    digits, scale = (digits or "").rstrip("0"), min(kind.scale or 0, 6)
    if len(digits) > scale:
        # Rounded or cut, by vendor and sql_mode.
        raise Unsure
    return "." + digits.ljust(scale, "0") if scale else ""


def _moment(default: Default, kind: ColumnType) -> str:
    found = _MOMENT.fullmatch(_ZERO_DATE if default == Default(Form.NUMBER, "0") else default.text)
    if not found:
        raise Unsure
    year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
    date, fraction = f"{year:04}-{month:02}-{day:02}", _fraction(found[7], kind)
    return date if kind.name == "date" else f"{date} {hour:02}:{minute:02}:{second:02}{fraction}"


def _in_utc(text: str, kind: ColumnType, session: DdlSession) -> str:
    if text.startswith(_ZERO_DATE):
        return text
    try:
        wall = datetime.fromisoformat(text)
    except ValueError:
        raise Unsure from None
    zone = session.zone(wall)
    if not zone or not 1969 <= wall.year <= 2106:
        raise Unsure
    if zone.utcoffset(wall) != zone.utcoffset(wall.replace(fold=1)):
        raise Unsure
    moment = wall.replace(tzinfo=zone).astimezone(UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S}{_fraction(f'{moment:%f}', kind)}"


def _time(default: Default, kind: ColumnType) -> str:
    found = _TIME.fullmatch("0:0" if default == Default(Form.NUMBER, "0") else default.text)
    if not found:
        raise Unsure
    hour, minute, second = (int(part or 0) for part in found.groups()[1:4])
    text = f"{hour:02}:{minute:02}:{second:02}{_fraction(found[5], kind)}"
    return found[1] + text if text.strip("0:.") else text
