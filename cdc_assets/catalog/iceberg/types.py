"""The lake's types and values, as Iceberg names and encodes them."""

from datetime import UTC, date, datetime
from decimal import Context, Decimal

from cdc_assets.model.days import to_micros
from cdc_assets.model.types import MAX_DECIMAL_DIGITS, MOMENTS, LakeType

_NAMES = {
    "int8": "int",
    "int16": "int",
    "int32": "int",
    "int64": "long",
    "text": "string",
    "datetime": "timestamp",
    "timestamp": "timestamptz",
}
_EXACT = Context(prec=MAX_DECIMAL_DIGITS)


def iceberg_type(type: LakeType, timestamps: str) -> str:
    """Name the type of a column, as Parquet files with this encoding of times hold it."""
    if type.name in MOMENTS and timestamps == "text":
        return "string"
    if type.name == "timestamp" and timestamps == "micros_ntz":
        return "timestamp"
    if type.name == "decimal":
        return f"decimal({type.precision}, {type.scale})"
    return _NAMES.get(type.name, type.name)


def bound_bytes(text: str, type: LakeType, timestamps: str) -> bytes | None:
    """Encode value text as a column bound. None for a value that is not given as one."""
    try:
        match iceberg_type(type, timestamps).partition("(")[0]:
            case "int":
                return _integer(int(text), 4)
            case "long":
                return _integer(int(text), 8)
            case "string":
                return None if type.name in MOMENTS else text.encode()
            case "binary":
                return bytes.fromhex(text)
            case "date":
                return _integer((date.fromisoformat(text) - date(1970, 1, 1)).days, 4)
            case "timestamp" | "timestamptz":
                return _integer(to_micros(datetime.fromisoformat(text).replace(tzinfo=UTC)), 8)
            case "decimal":
                unscaled = int(Decimal(text).scaleb(type.scale, _EXACT))
                bits = max(unscaled, ~unscaled).bit_length()
                return unscaled.to_bytes(bits // 8 + 1, "big", signed=True)
    except ValueError:
        # MySQL has a year 0, which Python's dates lack.
        return None
    return None


def _integer(value: int, size: int) -> bytes:
    return value.to_bytes(size, "little", signed=True)
