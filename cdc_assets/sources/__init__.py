"""Sources, the one capture loop and the one DDL applier."""

from cdc_assets.config import Config
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.sources.base import Source

__all__ = ["Source", "source_of"]


def source_of(config: Config, name: str) -> Source:
    """Make the source with this name in cdc.yaml. That connects to nothing."""
    settings = config.sources[name]
    if isinstance(settings, MySQLSource):
        from cdc_assets.sources.mysql.source import BinlogSource

        return BinlogSource(name, settings)
    from cdc_assets.sources.kafka.source import TopicSource

    return TopicSource(name, settings)
