"""Sparing a merge, and the publishing after it, most of their waits for a remote store."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cdc_assets.lake import Lake, layout
from cdc_assets.model.stream import Table
from cdc_assets.tables.registry import CHANGES, CURRENT, progress_logs

# What is read ahead stays in memory until its table's turn.
_MOST_TABLES = 500


@contextmanager
def reading_ahead(lake: Lake, changed: Collection[Table]) -> Iterator[None]:
    """Open at once what the block will read of the lake, and of the tables that have changed."""
    changed = [] if lake.store.folder else list(changed)[:_MOST_TABLES]
    kinds = (CURRENT, CHANGES)
    logs = [layout.table_log(table, kind.name) for table in changed for kind in kinds]
    with lake.logs.overlapping(), lake.logs.holding(progress_logs(), once=logs, to_publish=True):
        if changed:
            from cdc_assets.catalog.iceberg.publishing import open_ahead

            open_ahead(lake, {kind.iceberg_folder(each.id) for each in changed for kind in kinds})
        yield
