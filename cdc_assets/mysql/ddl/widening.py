"""Which changes of a column keep every value, as a cast in the lake would."""

import math
import re

from msgspec.structs import replace

from cdc_assets.model.definition import ColumnDefinition
from cdc_assets.model.types import (
    BINARY,
    GEOMETRY,
    INTEGER_BITS,
    MAX_DECIMAL_DIGITS,
    TEXT,
    ColumnType,
)
from cdc_assets.mysql.ddl.column_types import BLOB_BYTES, LABELLED, character_bytes

# Pairs whose second holds all of the first's characters, and the most that their bytes grow by.
_GROWTH = {
    ("ascii", "latin1"): 1,
    ("ascii", "utf8mb3"): 1,
    ("ascii", "utf8mb4"): 1,
    ("utf8mb3", "utf8mb4"): 1,
    ("latin1", "utf8mb3"): 3,
    ("latin1", "utf8mb4"): 3,
}
# No collation takes two of these for one, but for letter case.
_NEVER_ALIKE = re.compile(r"[ -~\u4e00-\u9fa5]*")


def keeps_values(old: ColumnDefinition, new: ColumnDefinition, strict: bool) -> bool:
    """Tell whether a change keeps every value. If `strict`, one that does not fit fails it."""
    if old.generated or new.generated or (new.auto_increment and not old.auto_increment):
        return False
    # NULL turns into the current time in a TIMESTAMP, and into the next number, in any mode.
    if old.nullable and not new.nullable and (not strict or new.type.name == "timestamp"):
        return False
    # A label that is not sure may be held by no row, or be another than it looks.
    if any(
        new.type.labels[place : place + 1] != old.type.labels[place : place + 1]
        for place in old.unsure_labels
    ):
        return False
    return not new.unsure_labels and _widens(old.type, new.type, strict)


def same_storage(old: ColumnType, new: ColumnType) -> bool:
    return replace(old, collation=new.collation, compressed=new.compressed) == new


def _widens(old: ColumnType, new: ColumnType, strict: bool) -> bool:
    if old.name in LABELLED:
        return _keeps_labels(old, new, strict)
    if same_storage(old, new):
        return True
    if new.unsigned and not old.unsigned and not strict:
        return False
    if old.name in INTEGER_BITS and new.name in INTEGER_BITS:
        sign_bit = old.unsigned and not new.unsigned
        return INTEGER_BITS[new.name] >= INTEGER_BITS[old.name] + sign_bit
    if new.name == "decimal":
        return _fits_decimal(old, new)
    if old.name in TEXT and new.name in TEXT:
        # CHAR loses trailing spaces.
        return (new.name != "char" or old.name == "char") and _fits_text(old, new)
    if old.name in BINARY and new.name in BINARY:
        # BINARY pads with zeros.
        return new.name != "binary" and _bytes(new) >= _bytes(old)
    if (old.name, new.name) in (("float", "double"), ("float", "float"), ("double", "double")):
        return new.scale is None
    if old.name == new.name == "bit":
        return (new.length or 1) >= (old.length or 1)
    if (old.name, new.name) in (
        ("datetime", "datetime"),
        ("timestamp", "timestamp"),
        ("date", "datetime"),
    ):
        return (new.scale or 0) >= (old.scale or 0)
    return old.name in GEOMETRY and new.name == "geometry"


def _fits_decimal(old: ColumnType, new: ColumnType) -> bool:
    precision, scale = new.precision or 10, new.scale or 0
    if old.name in INTEGER_BITS:
        digits = len(str(2 ** (INTEGER_BITS[old.name] - (not old.unsigned))))
        return digits <= precision - scale and precision <= MAX_DECIMAL_DIGITS
    if old.name != "decimal":
        return False
    old_precision, old_scale = old.precision or 10, old.scale or 0
    if precision > MAX_DECIMAL_DIGITS:
        # The lake keeps these as text, which shows the scale.
        return MAX_DECIMAL_DIGITS < old_precision <= precision and scale == old_scale
    return scale >= old_scale and precision - scale >= old_precision - old_scale


def _bytes(kind: ColumnType) -> float:
    if kind.name in ("longtext", "longblob"):
        return math.inf
    return BLOB_BYTES.get(kind.name) or (kind.length or 0) * character_bytes(kind.charset)


def _growth(old: ColumnType, new: ColumnType) -> int | None:
    return 1 if old.charset == new.charset else _GROWTH.get((old.charset or "", new.charset or ""))


def _fits_text(old: ColumnType, new: ColumnType) -> bool:
    growth = _growth(old, new)
    if growth is None:
        return False
    if new.name in BLOB_BYTES:
        return _bytes(new) >= _bytes(old) * growth
    return (new.length or 0) >= (_bytes(old) if old.length is None else old.length)


def _keeps_labels(old: ColumnType, new: ColumnType, strict: bool) -> bool:
    """Tell whether labels survive a copying ALTER, which looks each up by its text."""
    plain = all(label.isascii() for label in old.labels)
    if old.charset == "binary" or (_growth(old, new) is None and not (plain and new.charset)):
        return False
    if old.name == "enum" and new.name == "varchar":
        return new.charset != "binary" and (new.length or 0) >= max(map(len, old.labels))
    if new.name != old.name:
        return False
    # Outside strict mode, labels may be alike under the collation.
    distinct = len({label.lower() for label in new.labels}) == len(new.labels)
    if not strict and not (distinct and _NEVER_ALIKE.fullmatch("".join(new.labels))):
        return False
    if new.labels[: len(old.labels)] == old.labels:
        return True
    # A SET's text shows its labels' order.
    return old.name == "enum" and strict and set(old.labels) <= set(new.labels)
