"""What a lake remembers of cdc.yaml, so that a reader needs only the lake's URL."""

from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from cdc_assets.config import Config
from cdc_assets.config.base import Selection
from cdc_assets.config.dagster import DagsterSettings
from cdc_assets.config.lake import LakeSettings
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

    @classmethod
    def of(cls, config: Config) -> Self:
        tables = [
            (pattern, each.model_dump(mode="json", by_alias=True, include=keys))
            for pattern, each in config.tables.items()
            if (keys := _TABLE_KEYS & each.model_fields_set)
        ]
        return cls(list(config.sources), tables, list(config.dagster.key_prefix))

    def config(self, lake: LakeSettings) -> Config:
        """Make a configuration that serves for reading. Its sources cannot be connected to."""
        sources: dict[str, Any] = {name: Selection() for name in self.sources}
        return Config.model_construct(
            sources=sources,
            lake=lake,
            tables={pattern: TableSettings.model_validate(each) for pattern, each in self.tables},
            dagster=DagsterSettings(key_prefix=tuple(self.key_prefix)),
        )


READ_SETTINGS = Key("read-settings", ReadSettings)


def bare_config(url: str | Path) -> Config:
    """Make a configuration that has only a lake's URL. The rest comes from the environment."""
    return Config.model_construct(sources={}, lake=LakeSettings(url=str(url)))
