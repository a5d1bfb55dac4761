"""The I/O manager through which users' assets take the lake's tables as inputs."""

from typing import TYPE_CHECKING, Any, get_origin

import dagster as dg

from cdc_assets import api
from cdc_assets.config import Config
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.tables.changes import require_captured
from cdc_assets.tables.registry import CHANGES, DERIVED

if TYPE_CHECKING:
    import pyarrow as pa


class LakeIOManager(dg.IOManager):
    """Loads a table, or some days of it, as a pandas.DataFrame or a pyarrow.Table."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        raise dg.Failure("Only capture writes to the lake. Give this asset another I/O manager.")

    def load_input(self, context: dg.InputContext) -> Any:
        import pandas as pd
        import pyarrow as pa

        wanted = context.dagster_type.typing_type
        if wanted not in (pd.DataFrame, pa.Table, Any):
            raise dg.Failure(
                f"The input {context.name} is annotated as {get_origin(wanted) or wanted}. "
                "Annotate it as pandas.DataFrame or pyarrow.Table."
            )
        try:
            rows = self._rows(context)
        except CdcError as error:
            raise dg.Failure(str(error)) from None
        if wanted is not pd.DataFrame:
            return rows
        # By default an integer column with a NULL becomes floats, which lose digits.
        exact = {pa.int8(): pd.Int8Dtype(), pa.int16(): pd.Int16Dtype()}
        exact |= {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
        return rows.to_pandas(types_mapper=exact.get)

    def _rows(self, context: dg.InputContext) -> "pa.Table":
        from cdc_assets.engines.sql import quote, string
        from cdc_assets.tables.relations import Relation

        assert context.upstream_output
        name: str = context.upstream_output.definition_metadata["dagster/table_name"]
        if not context.has_asset_partitions:
            return api.read(name, self._config)
        database, _, rest = name.partition(".")
        kind = next(each for each in DERIVED if each.by_day and database.endswith(each.suffix))
        lake, days = Lake(self._config), context.asset_partition_keys
        [table] = lake.tables(only=[f"{database.removesuffix(kind.suffix)}.{rest}"], retired=True)
        # A day that is not known must not pass for one without rows.
        if context.has_partition_key and kind is CHANGES:
            stream = Stream(lake, table)
            entries = stream.entries()
            for dt in days:
                require_captured(stream, entries, dt)
        elif context.has_partition_key and (missing := set(days) - set(kind.parts(lake, table))):
            raise CdcError(f"{name} has not been built for {min(missing)}. Materialize that day.")
        day = Relation(table.name, [table]).day_column(lake)
        listed = ", ".join(map(string, days)) or "NULL"
        query = f"FROM {quote(database)}.{quote(rest)} WHERE {day} IN ({listed})"
        return api.sql(f"{query} ORDER BY _cdc_seq" if kind is CHANGES else query, self._config)
