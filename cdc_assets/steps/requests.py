"""Asking for a table to be read again."""

from collections.abc import Iterable
from contextlib import suppress

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.errors import ConfigError, Conflict
from cdc_assets.lake import Lake
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.stream import Table
from cdc_assets.sources.mysql.cascade import Cascades
from cdc_assets.sources.mysql.state import load_state


def request_snapshots(lake: Lake, tables: Iterable[Table], reason: str) -> None:
    tables = list(tables)
    for name, settings in lake.config.sources.items():
        own = [table for table in tables if table.source == lake.source_ids().get(name)]
        if own and isinstance(settings, KafkaSource) and settings.snapshot_from is None:
            raise ConfigError(
                f"To read {own[0].name} again, give the source {name} a snapshot_from."
            )
    for source in map(lake.source_by_id, {table.source for table in tables}):
        while True:
            source.log.refresh()
            with suppress(Conflict), StreamWriter(lake, source) as writer:
                cascades = Cascades(writer, dict(load_state(source).watched))
                for table in tables:
                    if table.source == source.id and not writer.tables[table.name].retired:
                        cascades.propagate_to_children(table.name)
                        writer.gap(table.name, reason)
                writer.commit(source.checkpoint.position)
                break
