"""A column's values, between the text that a message has and the lake's types."""

import base64
import json
import re
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats.cells import Cell
from cdc_assets.kafka.formats.columns import (
    checked,
    each,
    from_base64,
    from_latin1,
    join,
    only,
)
from cdc_assets.kafka.messages import Mask, mask
from cdc_assets.model.arrow import arrow_type
from cdc_assets.model.types import MAX_DECIMAL_DIGITS, MOMENTS, ColumnType

MICROS = {"days": 86_400_000_000, "millis": 1000, "micros": 1}
_EXACT = Context(prec=200, traps=[Inexact, InvalidOperation])
_DATE_SHAPE = r"^\d{4}-[01]\d-[0-3]\d( [0-2]\d:[0-5]\d:[0-5]\d(\.\d{1,6})?)?$"
_MOMENT_RANGE = (-62_135_596_800_000_000, 253_402_300_799_999_999)


@dataclass(frozen=True)
class Wire:
    """What a message says of a column."""

    type: ColumnType
    # How the values are encoded: "text", or one of the others that `_convert` knows.
    coding: str = "text"
    # Names of the MySQL types that the producer would also describe this way.
    also: frozenset[str] = frozenset()
    # The message says nothing, and the type is a guess from the values.
    inferred: bool = False


@dataclass
class Values:
    values: pa.Array
    # The text of zero and impossible dates.
    raw: pa.Array | None
    # The values that are none of this type.
    bad: Mask | None


def decode(cell: Cell, kind: ColumnType, coding: str, zone: str) -> Values:
    """Convert a column to its type. `zone` is that of a TIMESTAMP that names none."""
    text, unfit = cell.text, None
    if coding == "unscaled":
        # Kafka Connect sends the same schema whether its decimals are numbers or bytes.
        coded = cell.quoted & ~mask(pc.match_substring(text, "."))
        digits, unfit = checked(partial(_unscaled, kind.scale or 0), only(text, coded))
        text, coding = pc.if_else(coded, digits, text), "text"
    if coding == "iso":
        # Debezium ends even a date or a wall clock with Z.
        text, coding = pc.ascii_rtrim(text, "Z"), "text"
    values, bad = checked(partial(_convert, kind, coding, zone), text)
    if bad is not None and kind.name in MOMENTS:
        impossible = bad & mask(pc.match_substring_regex(text, _DATE_SHAPE))
        return Values(values, only(text, impossible), bad & ~impossible)
    return Values(values, None, either(unfit, bad))


def recast(values: pa.Array, kind: ColumnType) -> Values:
    """Convert values of a narrower type to the one that `widening.wider` gave."""
    target = arrow_type(kind.lake)
    if (values.type, target) == (pa.float32(), pa.float64()):
        return Values(values.cast(target), None, None)
    text, unfit = checked(as_text, values)
    found = decode(Cell.of(text), kind, "text", "UTC")
    return Values(found.values, found.raw, either(unfit, found.bad))


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return second if first is None else first
    return first | second


def as_text(values: pa.Array, scale: int | None = None) -> pa.Array:
    """Format values as MySQL does. `scale` is the number of digits after a time's seconds."""
    if pa.types.is_timestamp(values.type):
        text = values.cast(pa.timestamp("us")).cast(pa.string())
        size = 26 if scale is None else 19 + scale + bool(scale)
        return pc.binary_slice(text.view(pa.binary()), 0, size).view(pa.string())
    text = values.cast(pa.string())
    if pa.types.is_decimal(values.type) and values.type.scale > 6:
        tiny = mask(pc.match_substring(text, "E"))
        plain = each(lambda digits: f"{Decimal(digits):f}", only(text, tiny), pa.string())
        return pc.coalesce(plain, text)
    return text


def _convert(kind: ColumnType, coding: str, zone: str, text: pa.Array) -> pa.Array:
    target = arrow_type(kind.lake)
    if coding in ("latin1", "base64"):
        data = from_latin1(text) if coding == "latin1" else from_base64(text)
        return _padded(data, kind.length or 1) if kind.name == "binary" else data
    if coding in MICROS or coding == "nanos":
        return _counted(text, kind, coding)
    if coding in ("index", "mask"):
        return each(partial(_labels, kind, coding), text, target)
    if coding == "escaped":
        # From the binlog, Debezium sends a label as its schema lists it.
        labels = {escaped(each): each for each in kind.labels if escaped(each) not in kind.labels}
        return each(lambda label: labels.get(label, label), text, target)
    if coding == "json":
        return each(_spaced, text, target)
    if coding == "bits":
        numbers = each(lambda data: int.from_bytes(data, "little"), from_base64(text), pa.uint64())
        return numbers.cast(target)
    if coding == "geometry":
        return each(_geometry, text, target)
    if coding == "scaled":
        return each(_scaled, text, target)
    if kind.name in MOMENTS:
        return _in_range(_moments(text, kind, zone))
    if kind.name == "bigint" and kind.unsigned and pc.any(pc.starts_with(text, "-")).as_py():
        # By default Debezium sends these in a signed integer's bits.
        return each(lambda digits: int(digits) % 2**64, text, pa.uint64()).cast(target)
    if kind.name == "decimal" or pa.types.is_decimal(target):
        return _decimals(text, kind)
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        # BOOL is a TINYINT.
        digits = pc.replace_substring(pc.replace_substring(text, "true", "1"), "false", "0")
        return digits.cast(target)


def escaped(label: str) -> str:
    return re.sub(r"[,\\]", r"\\\g<0>", label)


def _spaced(document: str) -> str:
    """Format JSON as MySQL does. From the binlog, Debezium leaves out the spaces."""
    try:
        return msgspec.json.format(document, indent=0)
    except msgspec.DecodeError:
        return document


def _padded(data: pa.Array, length: int) -> pa.Array:
    short = pc.max_element_wise(pc.subtract(length, pc.binary_length(data)), 0)
    return pc.binary_join_element_wise(data, pc.binary_repeat(b"\0", short), b"")


def _labels(kind: ColumnType, coding: str, text: str) -> str:
    if not re.fullmatch(r"-?[0-9]+", text):
        return text
    if coding == "index":
        return dict(enumerate(("", *kind.labels)))[int(text)]
    bits = int(text) % 2**64
    if bits >> len(kind.labels):
        raise ValueError(text)
    return ",".join(label for bit, label in enumerate(kind.labels) if bits >> bit & 1)


def _geometry(text: str) -> bytes:
    shape = dict(json.loads(text))
    srid = int.to_bytes(shape.get("srid") or 0, 4, "little")
    return srid + base64.b64decode(shape["wkb"], validate=True)


def _scaled(text: str) -> str:
    """Decode a decimal that comes with a scale of its own."""
    number = dict(json.loads(text))
    return _digits(number["scale"], base64.b64decode(number["value"], validate=True))


def _unscaled(scale: int, text: pa.Array) -> pa.Array:
    return each(partial(_digits, scale), from_base64(text), pa.string())


def _digits(scale: int, data: bytes) -> str:
    if not 0 < len(data) < 64 or abs(scale) > _EXACT.prec:
        raise ValueError("not a decimal")
    return f"{_EXACT.scaleb(Decimal(int.from_bytes(data, signed=True)), -scale):f}"


def _decimals(text: pa.Array, kind: ColumnType) -> pa.Array:
    target, scale = arrow_type(kind.lake), kind.scale or 0
    # Arrow wraps around, with no error, on a number that does not fit 128 bits.
    short = (pc.max(pc.binary_length(text)).as_py() or 0) + scale <= MAX_DECIMAL_DIGITS
    if (
        short
        and target != pa.string()
        and not pc.any(pc.match_substring_regex(text, "[eE]")).as_py()
    ):
        return text.cast(target)

    def plain(digits: str) -> str | Decimal:
        number = _EXACT.plus(_EXACT.quantize(Decimal(digits), _EXACT.scaleb(1, -scale)))
        if not number.is_finite():
            raise ValueError(digits)
        return f"{number:f}" if target == pa.string() else number

    return each(plain, text, target)


def _moments(text: pa.Array, kind: ColumnType, zone: str) -> pa.Array:
    target = arrow_type(kind.lake)
    zoned = kind.name == "timestamp" and pc.any(pc.match_substring_regex(text, r":.*[-+Z]")).as_py()
    parsed = target if zoned or kind.name == "date" else pa.timestamp("us")
    try:
        values = text.cast(parsed)
    except pa.ArrowInvalid:
        # GoldenGate puts a colon after the date, and nine digits after the seconds.
        text = pc.replace_substring_regex(text, r"^(.{10}):", r"\1 ")
        text = pc.replace_substring_regex(text, r"(\.\d{6})0+(\D|$)|^(.{10}) 00:00:00$", r"\1\2\3")
        values = text.cast(parsed)
    if values.type == target or zone == "UTC":
        return values.cast(target)
    return pc.assume_timezone(values, zone, ambiguous="earliest").cast(target)


def _counted(text: pa.Array, kind: ColumnType, unit: str) -> pa.Array:
    count = text.cast(pa.int64())
    if unit == "nanos":
        micros = count.view(pa.timestamp("ns")).cast(pa.timestamp("us")).view(pa.int64())
    else:
        micros = pc.multiply_checked(count, MICROS[unit])
    if kind.name == "time":
        return _times(micros, kind.scale)
    return _in_range(micros.view(pa.timestamp("us"))).cast(arrow_type(kind.lake))


def _in_range(values: pa.Array) -> pa.Array:
    ends = pc.min_max(values.cast(pa.timestamp("us")).view(pa.int64())).as_py()
    if not _MOMENT_RANGE[0] <= (ends["min"] or 0) <= (ends["max"] or 0) <= _MOMENT_RANGE[1]:
        raise ValueError("not in the years 1 to 9999")
    return values


def _times(micros: pa.Array, scale: int | None) -> pa.Array:
    """Format TIME values. Without a scale, a fraction is shown only where there is one."""
    signed = micros.fill_null(0).to_numpy()
    seconds, fraction = np.divmod(np.abs(signed), 1_000_000)
    hours, minutes, seconds, digits = (
        pc.utf8_lpad(pa.array(part).cast(pa.string()), width, "0")
        for part, width in (
            (seconds // 3600, 2),
            (seconds // 60 % 60, 2),
            (seconds % 60, 2),
            (fraction, 6),
        )
    )
    shown = fraction != 0 if scale is None else np.full(len(signed), scale > 0)
    tail = pc.if_else(shown, join(".", pc.utf8_slice_codeunits(digits, 0, scale or 6)), "")
    text = join(pc.if_else(signed < 0, "-", ""), hours, ":", minutes, ":", seconds, tail)
    return only(text, mask(micros.is_valid()))
