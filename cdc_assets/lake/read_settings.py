"""What a lake remembers of cdc.yaml, so that a reader needs only the lake's URL."""

from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from pydantic import InstanceOf

from cdc_assets.config import Config
from cdc_assets.config.base import Selection
from cdc_assets.config.dagster import DagsterSettings
from cdc_assets.config.lake import IcebergSettings, LakeSettings
from cdc_assets.config.tables import TableSettings
from cdc_assets.storage.log import Key

# The settings of a table that a query's answer depends on.
_TABLE_KEYS = {"shards", "daily", "history", "deletes"}


class ReadSettings(Struct, frozen=True):
    """The settings that readers go by. They hold no secret, and of a source only its name."""

    sources: list[str]
    # In the order of cdc.yaml, where a later entry wins.
    tables: list[tuple[str, dict[str, Any]]]
    key_prefix: list[str]
    # These are for `ddl`, which names tables and replaces files.
    catalog_prefix: str = ""
    keep_replaced: timedelta | None = None
    iceberg_deletes: Literal["position", "rewrite"] = "position"

    @classmethod
    def of(cls, config: Config) -> "ReadSettings":
        if isinstance(config, RememberedConfig):
            return config.remembered
        tables = [
            (pattern, each.model_dump(mode="json", by_alias=True, include=keys))
            for pattern, each in config.tables.items()
            if (keys := _TABLE_KEYS & each.model_fields_set)
        ]
        return cls(
            list(config.sources),
            tables,
            list(config.dagster.key_prefix),
            catalog_prefix(config),
            config.lake.keep_replaced,
            config.lake.iceberg.deletes,
        )

    def config(self, given: Config) -> Config:
        """Make a configuration that serves for reading. Its sources cannot be connected to."""
        sources: dict[str, Any] = {name: Selection() for name in self.sources}
        iceberg = IcebergSettings(deletes=self.iceberg_deletes)
        replacing = {"keep_replaced": self.keep_replaced, "iceberg": iceberg}
        return RememberedConfig.model_construct(
            remembered=self,
            sources=sources,
            lake=given.lake.model_copy(update=replacing),
            kerberos=given.kerberos,
            tables={pattern: TableSettings.model_validate(each) for pattern, each in self.tables},
            dagster=DagsterSettings(key_prefix=tuple(self.key_prefix)),
        )


READ_SETTINGS = Key("read-settings", ReadSettings)


class RememberedConfig(Config):
    """The configuration of a lake that was opened by its URL alone."""

    remembered: InstanceOf[ReadSettings]


def catalog_prefix(config: Config) -> str:
    if isinstance(config, RememberedConfig):
        return config.remembered.catalog_prefix
    return config.catalog.prefix if config.catalog else ""


def bare_config(url: str | Path) -> Config:
    """Make a configuration that has only a lake's URL. The rest comes from the environment."""
    return Config.model_construct(sources={}, lake=LakeSettings(url=str(url)))
