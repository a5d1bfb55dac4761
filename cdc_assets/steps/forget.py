"""Removing a retired table from the lake."""

import logging

from cdc_assets.catalog import register
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.archive import compacted_root
from cdc_assets.lake.source_log import REPARTITIONING, TABLES, schema_key
from cdc_assets.model.names import SUFFIXES
from cdc_assets.model.stream import Table
from cdc_assets.steps.consumers import Consumers
from cdc_assets.steps.days import retried

logger = logging.getLogger(__name__)


def forget(lake: Lake, table: str) -> list[Table]:
    """Remove every file of the retired tables that a name or pattern stands for."""
    tables = retried(_forget, lake, table)
    for consumer in lake.consumers():
        noted = lake.progress(consumer)
        lake.note_progress(consumer, {each.id: None for each in tables if each.id in noted})
    for source_id in {each.source for each in tables}:
        lake.source_by_id(source_id).log.tidy(everything=True)
    register(lake)
    return tables


def _forget(lake: Lake, name: str) -> list[Table]:
    lake.refresh()
    named, live = lake.tables(only=[name], retired=True), {each.id for each in lake.tables()}
    if followed := [table for table in named if table.id in live]:
        raise CdcError(
            f"{followed[0].name} is still followed, so nothing was removed. Drop it in its source "
            "or exclude it in cdc.yaml, run cdc-assets sync, and forget it then."
        )
    consumers = Consumers(lake)
    for table in named:
        consumers.require_read(table, table.seq)
    for source_id in {table.source for table in named}:
        with lake.source_by_id(source_id).log.begin() as commit:
            for table in (each for each in named if each.source == source_id):
                commit.set(TABLES + table.id, None)
                commit.set(REPARTITIONING + table.id, None)
                for version in range(1, table.schema + 1):
                    commit.set(schema_key(table.id, version), None)
                commit.delete_now(layout.data_folder(table, suffix) for suffix in ("", *SUFFIXES))
                commit.delete_now([compacted_root(table), layout.table_folder(table)])
                commit.delete_now([layout.name_claim(table.id)])
                logger.info("Forgetting %s", table.name)
            commit.commit()
    return named
