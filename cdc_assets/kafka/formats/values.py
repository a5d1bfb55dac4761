"""A column's values, between the text that a message has and the lake's types."""

import base64
import json
import re
from dataclasses import dataclass
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.kafka.formats.cells import Cell
from cdc_assets.kafka.formats.columns import (
    Conversion,
    checked,
    content,
    each,
    fixed_width,
    from_base64,
    from_latin1,
    from_unscaled,
    join,
    leading,
    only,
    spaced_json,
)
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.messages import Mask, ints, mask
from cdc_assets.model.arrow import arrow_type, from_numpy
from cdc_assets.model.types import MAX_DECIMAL_DIGITS, MOMENTS, ColumnType

MICROS = {"days": 86_400_000_000, "millis": 1000, "micros": 1}
_EXACT = Context(prec=200, traps=[Inexact, InvalidOperation])
_DATE_SHAPE = r"^\d{4}-[01]\d-[0-3]\d( [0-2]\d:[0-5]\d:[0-5]\d(\.\d{1,6})?)?$"
_NANOSECONDS = r"\.\d{6}\d*[1-9]"
_MOMENT_RANGE = (-62_167_219_200_000_000, 253_402_300_799_999_999)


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
    # Of Debezium's schemas. The default is JSON.
    nullable: bool = True
    default: str | None = None


@dataclass
class Values:
    values: pa.Array
    # The text of zero and impossible dates, and of times that have more than microseconds.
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
    if coding == "document":
        # Maxwell sends a JSON column's value as part of the message.
        strings = each(partial(json.dumps, ensure_ascii=False), only(text, cell.quoted), text.type)
        text, coding = pc.coalesce(strings, text), "json"
    if coding == "iso":
        # Debezium ends even a date or a wall clock with Z.
        text, coding = pc.ascii_rtrim(text, "Z"), "text"
    if coding == "nanos" and kind.name in MOMENTS:
        text, unfit = checked(_nanoseconds, text)
        coding, zone = "text", "UTC"
    raw = None
    if kind.name in MOMENTS and (pc.max(pc.binary_length(text)).as_py() or 0) > 26:
        raw = only(text, mask(pc.match_substring_regex(text, _NANOSECONDS)))
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    values, bad = checked(partial(_convert, kind, coding, zone), text)
    if bad is not None and kind.name in MOMENTS:
        impossible = bad & mask(pc.match_substring_regex(text, _DATE_SHAPE))
        raw = pc.if_else(impossible, cell.text, raw or pa.nulls(len(text), pa.string()))
        bad = bad & ~impossible
    return Values(values, raw if raw and raw.null_count < len(raw) else None, either(unfit, bad))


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
    if coding in _BYTES:
        data = _BYTES[coding](text)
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
        # From the binlog, Debezium leaves out the spaces that MySQL prints.
        documents = Documents(text)
        return pc.if_else(documents.objects | documents.arrays, spaced_json(text), text)
    if coding == "members":
        return each(_members, text, target)
    if coding == "bits":
        data = from_base64(text)
        if (pc.max(pc.binary_length(data)).as_py() or 0) > 8:
            raise ValueError("over 64 bits")
        numbers = from_numpy(leading(data, 8).view("<u8")[:, 0])
        return only(numbers, mask(text.is_valid())).cast(target)
    if coding == "geometry":
        return _geometry(text)
    if coding == "wkt":
        return _from_wkt(text)
    if coding == "signed":
        return _wrapped(text).cast(target)
    if coding == "scaled":
        return each(_scaled, text, target)
    if kind.name in MOMENTS:
        return _in_range(_moments(text, kind, zone))
    if kind.name == "bigint" and kind.unsigned and pc.any(pc.starts_with(text, "-")).as_py():
        # By default Debezium sends these in a signed integer's bits.
        return _wrapped(text).cast(target)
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


def _members(text: str) -> str:
    """Join a SET's members, which Maxwell sends as an array."""
    return ",".join(json.loads(text)) if text.startswith("[") else text


def _from_url_safe(text: pa.Array) -> pa.Array:
    return from_base64(pc.replace_substring(pc.replace_substring(text, "-", "+"), "_", "/"))


_BYTES: dict[str, Conversion] = {
    "latin1": from_latin1,
    "base64": from_base64,
    "base64-url-safe": _from_url_safe,
    "hex": lambda text: each(bytes.fromhex, text, pa.binary()),
}


def _nanoseconds(text: pa.Array) -> pa.Array:
    return text.cast(pa.int64()).view(pa.timestamp("ns")).cast(pa.string())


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


def _geometry(text: pa.Array) -> pa.Array:
    shape = Documents(text).fields({"wkb": "text", "srid": "integer"})
    srid = ints(shape["srid"])
    if shape["wkb"].null_count > text.null_count or (srid >> 32).any():
        raise ValueError("not a geometry")
    parts = fixed_width(srid.astype("<u4")), from_base64(shape["wkb"])
    return pc.binary_join_element_wise(*parts, b"")


def _wrapped(text: pa.Array) -> pa.Array:
    """Read unsigned integers of 64 bits, of which the largest may come as negative ones."""
    negative = mask(pc.starts_with(text, "-"))
    wrapped = only(text, negative).cast(pa.int64()).view(pa.uint64())
    return pc.coalesce(wrapped, only(text, ~negative).cast(pa.uint64()))


def _from_wkt(text: pa.Array) -> pa.Array:
    """Convert geometries to MySQL's bytes. Their text has no SRID, so that is 0."""
    import duckdb

    try:
        with duckdb.connect() as engine:
            shapes = engine.from_arrow(pa.table({"wkt": text})).project("ST_AsWKB(wkt::GEOMETRY)")
            data = shapes.to_arrow_table().column(0).combine_chunks().cast(pa.binary())
    except duckdb.Error:
        raise ValueError("not a geometry") from None
    return pc.binary_join_element_wise(bytes(4), data, b"")


def _scaled(text: str) -> str:
    """Decode a decimal that comes with a scale of its own."""
    number = dict(json.loads(text))
    return _digits(number["scale"], base64.b64decode(number["value"], validate=True))


def _unscaled(scale: int, text: pa.Array) -> pa.Array:
    data = from_base64(text)
    try:
        return as_text(from_unscaled(data, scale))
    except ValueError:
        return each(partial(_digits, scale), data, pa.string())


def _digits(scale: int, data: bytes) -> str:
    if not 0 < len(data) < 64 or abs(scale) > _EXACT.prec:
        raise ValueError("not a decimal")
    return f"{_EXACT.scaleb(Decimal(int.from_bytes(data, signed=True)), -scale):f}"


def _decimals(text: pa.Array, kind: ColumnType) -> pa.Array:
    target, scale = arrow_type(kind.lake), kind.scale or 0
    # Arrow wraps around, with no error, on a number that does not fit 128 bits.
    short = (pc.max(pc.binary_length(text)).as_py() or 0) + scale <= MAX_DECIMAL_DIGITS
    if short and target != pa.string() and content(text)[0].max(initial=0) <= ord("9"):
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
        # GoldenGate puts a colon after the date, and a time after a DATE.
        text = pc.replace_substring_regex(text, r"^(.{10}):", r"\1 ")
        text = pc.replace_substring_regex(text, r"^(.{10}) 00:00:00$", r"\1")
        values = text.cast(parsed)
    if values.type == target or zone == "UTC":
        return values.cast(target)
    return pc.assume_timezone(values, zone, ambiguous="earliest").cast(target)


def _counted(text: pa.Array, kind: ColumnType, unit: str) -> pa.Array:
    count = text.cast(pa.int64())
    if unit == "nanos":
        micros = pc.divide(count, 1000)
        rest = pc.utf8_lpad(from_numpy(np.abs(ints(count)) % 1000).cast(pa.string()), 3, "0")
        longer = join(_times(micros, 6), pc.utf8_rtrim(rest, "0"))
        return pc.if_else(pc.equal(rest, "000"), _times(micros, kind.scale), longer)
    micros = pc.multiply_checked(count, MICROS[unit])
    if kind.name == "time":
        return _times(micros, kind.scale)
    return _in_range(micros.view(pa.timestamp("us"))).cast(arrow_type(kind.lake))


def _in_range(values: pa.Array) -> pa.Array:
    ends = pc.min_max(values.cast(pa.timestamp("us")).view(pa.int64())).as_py()
    if not _MOMENT_RANGE[0] <= (ends["min"] or 0) <= (ends["max"] or 0) <= _MOMENT_RANGE[1]:
        raise ValueError("not in the years 0 to 9999")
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
