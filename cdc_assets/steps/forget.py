"""Removing a retired table from the lake."""

import logging

from cdc_assets.catalog import register
from cdc_assets.errors import CdcError, StepFailed
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.checks import forget_scans
from cdc_assets.lake.consumer import Consumer
from cdc_assets.model.stream import Table
from cdc_assets.sources.requests import Forget
from cdc_assets.sources.submit import purge, submit
from cdc_assets.steps.consumers import Consumers
from cdc_assets.steps.leftovers import remove_leftovers
from cdc_assets.tables.registry import DERIVED

logger = logging.getLogger(__name__)


def forget(lake: Lake, table: str) -> list[Table]:
    """Remove every file of the retired tables that a name or pattern stands for."""
    lake.refresh()
    for source_id in lake.source_ids().values():
        # An earlier run may have been killed between its commit and its removals.
        lake.source_by_id(source_id).log.finish()
    named, live = lake.tables(only=[table], retired=True), {each.id for each in lake.tables()}
    if followed := [each for each in named if each.id in live]:
        raise CdcError(
            f"{followed[0].name} is still followed, so nothing was removed.",
            "Drop it in its source or exclude it in cdc.yaml, run cdc-assets sync, and forget it "
            "then.",
        )
    consumers = Consumers(lake)
    for each in named:
        consumers.require_read(each, each.seq)
    for source_id in {each.source for each in named}:
        _forget(lake, source_id, [each for each in named if each.source == source_id])
    for name in lake.consumers():
        consumer = Consumer(lake, name)
        consumer.put({each.id: None for each in named if each.id in consumer.progress})
        consumer.save()
    lake.forget_deletes(named)
    forget_scans(lake, [each.id for each in named])
    if left := [*register(lake).values(), *remove_leftovers(lake, named)]:
        raise StepFailed(left, named)
    return named


def _forget(lake: Lake, source_id: str, tables: list[Table]) -> None:
    claims = [layout.name_claim(table.id) for table in tables]
    folders = list(claims)
    for table in tables:
        logger.info("Forgetting %s", table.name)
        folders.append(layout.table_folder(table))
        folders += [folder for kind in DERIVED for folder in kind.roots(table)]
    names, seq = tuple(table.name for table in tables), max(table.seq for table in tables)
    submit(lake, source_id, Forget(names, seq, tuple(folders)))
    if back := [table for table in tables if lake.source_by_id(source_id).table(table.id)]:
        raise CdcError(f"{back[0].name} is followed again, so nothing of its source was removed.")
    # A commit that was under way may have added files. From here on it finds the table's claim
    # gone and removes its own, and without its staged files it can add none to the other folders.
    for folder in (each for each in folders if each not in claims):
        lake.store.remove(folder)
    purge(lake, source_id)
