"""An engine whose SELECTs have the right columns and name no file."""

from collections.abc import Sequence
from typing import Any

from cdc_assets.engines.duckdb import DuckDB
from cdc_assets.engines.sql import FromItem, quote, string, subquery, type_name
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile

_NOT_NAMED = "A table can be read only by a query that has its name, such as shop.orders, in it."


class ColumnsOnly(DuckDB):
    """Serves SHOW and DESCRIBE. Running such a SELECT is an error, and never an empty result."""

    def scan(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        # With constants, DuckDB could tell that no row meets a condition, and skip the error.
        items = (
            f"CAST(CAST(RANDOM() AS TEXT) AS {type_name(each.type)}) AS {quote(each.name)}"
            for each in fields
        )
        return subquery(f"SELECT {', '.join(items)} WHERE ERROR({string(_NOT_NAMED)})")

    def numbered(self, files: Sequence[DataFile], fields: Sequence[Field]) -> FromItem:
        numbers = "0 AS _cdc_file_index, 0 AS _cdc_position"
        return subquery(f"SELECT *, {numbers} FROM {self.scan(files, fields)}")

    def materialize(self, select: str) -> FromItem:
        return subquery(select)

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        return []
