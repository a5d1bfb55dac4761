"""The lake and its sources, as one resource."""

from typing import TYPE_CHECKING, Any

import dagster as dg

from cdc_assets import api
from cdc_assets.config import Config, load_config
from cdc_assets.errors import ConfigError, missing_extra
from cdc_assets.storage.stores import with_aws_session, with_s3_client

if TYPE_CHECKING:
    import pyarrow as pa
    from dagster_aws.s3 import S3Resource
else:
    # dagster-aws is an extra, and slow to import, so the type is checked when the field is used.
    S3Resource = Any


class CdcResource(dg.ConfigurableResource["CdcResource"]):
    """Reads the lake that a cdc.yaml names. Only the path is shown in the UI, never the secrets.

    Args:
        config_path: The path of cdc.yaml.
        s3: dagster-aws's S3Resource, for S3 and for Glue. Left out: boto3's own credentials.

    Example:
        @dg.asset(deps=[["shop", "orders"]])
        def revenue(cdc: CdcResource) -> float:
            return float(cdc.read("shop.orders").to_pandas()["total"].sum())
    """

    config_path: str = "cdc.yaml"
    s3: dg.ResourceDependency[S3Resource | None] = None  # type: ignore[assignment]

    def load_config(self) -> Config:
        config = load_config(self.config_path)
        return config if self.s3 is None else _with_aws(config, self.s3)

    def read(self, table: str) -> "pa.Table":
        """Read a table's current rows, or all rows under a name such as shop_changes.orders."""
        return api.read(table, self.load_config())

    def sql(self, query: str) -> "pa.Table":
        """Query the lake in DuckDB's SQL."""
        return api.sql(query, self.load_config())


def _with_aws(config: Config, s3: object) -> Config:
    try:
        import boto3
        from dagster_aws.s3 import S3Resource
    except ImportError:
        raise missing_extra("CdcResource.s3", "s3") from None
    if not isinstance(s3, S3Resource):
        raise ConfigError(
            f"CdcResource.s3 is a {type(s3).__name__}.",
            "Give it a dagster_aws.s3.S3Resource, with all its settings.",
        )
    session = boto3.Session(
        aws_access_key_id=s3.aws_access_key_id,
        aws_secret_access_key=s3.aws_secret_access_key,
        aws_session_token=s3.aws_session_token,
        region_name=s3.region_name,
        profile_name=s3.profile_name,
    )
    return with_aws_session(with_s3_client(config, s3.get_client()), session)
