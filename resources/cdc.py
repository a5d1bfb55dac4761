"""The lake and its sources, as one resource."""

from typing import TYPE_CHECKING, Any

import dagster as dg

from cdc_assets import api
from cdc_assets.config import Config, load_config
from cdc_assets.storage.stores import with_s3_client

if TYPE_CHECKING:
    import pyarrow as pa


class CdcResource(dg.ConfigurableResource["CdcResource"]):
    """Reads the lake that a cdc.yaml names. Only the path is shown in the UI, never the secrets.

    Args:
        config_path: The path of cdc.yaml.
        s3: dagster-aws's S3Resource, for a lake or sinks on S3. Left out: boto3's own credentials.

    Example:
        @dg.asset(deps=[["shop", "orders"]])
        def revenue(cdc: CdcResource) -> float:
            return float(cdc.read("shop.orders").to_pandas()["total"].sum())
    """

    config_path: str = "cdc.yaml"
    s3: dg.ResourceDependency[Any] = None  # type: ignore[assignment]

    def load_config(self) -> Config:
        config = load_config(self.config_path)
        if self.s3 is None:
            return config
        # A run hands over an S3Resource as it is, or as its client.
        client = self.s3.get_client() if hasattr(self.s3, "get_client") else self.s3
        return with_s3_client(config, client)

    def read(self, table: str) -> "pa.Table":
        """Read a table's current rows, or all rows under a name such as shop_changes.orders."""
        return api.read(table, self.load_config())

    def sql(self, query: str) -> "pa.Table":
        """Query the lake in DuckDB's SQL."""
        return api.sql(query, self.load_config())
