"""The type that holds a column's old values and its new ones."""

from msgspec.structs import replace

from cdc_assets.model.types import (
    BINARY,
    INTEGER_BITS,
    MAX_DECIMAL_DIGITS,
    TEXT,
    ColumnType,
    common_decimal,
)

# The types that values without a declared one are given.
UNDECIDED = ColumnType("text", length=0)
ANY_TEXT = ColumnType("longtext")
BOOLEAN = ColumnType("boolean")
DOUBLE = ColumnType("double")
# Its values all fit a double.
SMALL_INTEGER = ColumnType("bigint", precision=15)
INTEGER = ColumnType("bigint")
HUGE_INTEGER = ColumnType("decimal", precision=MAX_DECIMAL_DIGITS, scale=0)
INFERRED = (UNDECIDED, ANY_TEXT, BOOLEAN, DOUBLE, SMALL_INTEGER, INTEGER, HUGE_INTEGER)

_ANY_BYTES = ColumnType("longblob")
_FLOAT_DIGITS = {"float": 7, "double": 15}


def wider(old: ColumnType, new: ColumnType) -> ColumnType:
    """Find a type that holds both. None narrows, since messages may come in any order."""
    if _holds(old, new):
        return old
    if _holds(new, old):
        return new
    if old.lake.name == "binary":
        return _ANY_BYTES
    was, now = _digits(old), _digits(new)
    if was and now:
        if not (was[1] or now[1]) and _holds(INTEGER, old) and _holds(INTEGER, new):
            return INTEGER
        if exact := common_decimal(was, now):
            return exact
    return DOUBLE if _holds(DOUBLE, old) and _holds(DOUBLE, new) else ANY_TEXT


def _holds(big: ColumnType, small: ColumnType) -> bool:
    if small == UNDECIDED or big == UNDECIDED:
        return small == UNDECIDED
    if big == replace(small, charset=big.charset, collation=big.collation):
        return True
    if big.name in _FLOAT_DIGITS:
        whole, scale = _digits(small) or (0, 1)
        return small.name in ("float", big.name) or (not scale and whole <= _FLOAT_DIGITS[big.name])
    if big.name in INTEGER_BITS and small.name in INTEGER_BITS:
        room = INTEGER_BITS[big.name] - INTEGER_BITS[small.name]
        signs = big.unsigned == small.unsigned or (small.unsigned and room > 0)
        return room >= 0 and signs and big != SMALL_INTEGER
    if big.name == "decimal" and (digits := _digits(small)) and (own := _digits(big)):
        # Past 38 digits the lake keeps text, which shows the scale.
        shown = big.lake.name == "text" and own[1] != digits[1]
        return own[0] >= digits[0] and own[1] >= digits[1] and not shown
    if big.name in ("enum", "set"):
        return big.name == small.name and set(big.labels) >= set(small.labels)
    if big.name == "datetime" and small.name == "date":
        return True
    if any(big.name in family and small.name in family for family in (TEXT, BINARY)):
        # The lake's text and bytes have no length, so only a change that is plain to see counts.
        return big.length is None or (small.length is not None and big.length >= small.length)
    sizes = (big.length or 0) >= (small.length or 0) and (big.scale or 0) >= (small.scale or 0)
    return big.name == small.name != "decimal" and sizes


def _digits(kind: ColumnType) -> tuple[int, int] | None:
    """Count an exact number's digits before and after the point."""
    if kind.name == "decimal":
        return (kind.precision or 10) - (kind.scale or 0), kind.scale or 0
    if kind.name in INTEGER_BITS:
        return kind.precision or len(str(2 ** (INTEGER_BITS[kind.name] - (not kind.unsigned)))), 0
    return None
