"""The engines' SELECTs in Spark's dialect."""

import sqlglot
from sqlglot import exp

from cdc_assets.hive.hiveql import hive_type
from cdc_assets.model.names import backticks as quote
from cdc_assets.model.schema import Field

# Sessions run in UTC, where one type serves for both. Only that one can be written as INT96.
_TIMES = (exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ, exp.DType.TIMESTAMPTZ)


def parse(select: str) -> exp.Expr:
    tree = sqlglot.parse_one(select, "duckdb")
    for type in list(tree.find_all(exp.DataType)):
        if type.this in _TIMES:
            type.set("this", exp.DType.TIMESTAMP)
    return tree


def text(tree: exp.Expr) -> str:
    return tree.sql("spark", copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)


def encoded(field: Field, value: str, timestamps: str) -> str:
    """Build the SELECT item that gives the value as the lake's files hold it."""
    value = f"CAST({value} AS {hive_type(field.type, 'micros')})"
    if timestamps == "text" and field.type.name in ("datetime", "timestamp"):
        value = f"DATE_FORMAT({value}, 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    unzoned = {"micros": ("datetime",), "micros_ntz": ("datetime", "timestamp")}
    if field.type.name in unzoned.get(timestamps, ()):
        # Parquet would flag it as UTC, and Hive 4 and Trino would move it to their own zones.
        return f"CAST({value} AS timestamp_ntz) AS {quote(field.name)}"
    return f"CAST({value} AS {hive_type(field.type, timestamps)}) AS {quote(field.name)}"
