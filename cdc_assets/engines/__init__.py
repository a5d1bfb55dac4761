"""Running SELECTs over the lake's files."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from cdc_assets.engines.base import Engine
from cdc_assets.lake import Lake
from cdc_assets.model.schema import Field

if TYPE_CHECKING:
    from cdc_assets.engines.duckdb import DuckDB
else:

    def __getattr__(name):
        # Every command imports this package, and an idle one needs neither DuckDB nor Arrow.
        if name != "DuckDB":
            raise AttributeError(name)
        from cdc_assets.engines.duckdb import DuckDB

        return DuckDB


__all__ = ["DuckDB", "Engine", "engine_for", "wants_spark"]


def wants_spark(lake: Lake, input_bytes: int) -> bool:
    return lake.config.engine is not None and input_bytes >= lake.config.engine.min_size


def engine_for(lake: Lake, input_bytes: int, out_of_line: Collection[Field] = ()) -> Engine:
    """Open Spark for a large job, if there is one, or else DuckDB. Both write the same files."""
    if not wants_spark(lake, input_bytes):
        from cdc_assets.engines.duckdb import DuckDB

        return DuckDB(lake, out_of_line=out_of_line)
    from cdc_assets.engines.spark import Spark

    return Spark(lake)
