"""Settings of the Spark server that runs large jobs."""

from typing import Annotated

from pydantic import AfterValidator, ByteSize, SecretStr

from cdc_assets.config.base import Section
from cdc_assets.config.hive import parse_hive_url


def _hive_url(url: SecretStr) -> SecretStr:
    parse_hive_url(url)
    return url


class EngineSettings(Section):
    url: Annotated[SecretStr, AfterValidator(_hive_url)]
    # A job that reads less than this is over in DuckDB before Spark has found its executors.
    min_size: ByteSize = ByteSize(1 << 30)
