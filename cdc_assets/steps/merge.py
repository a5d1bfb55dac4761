"""Bringing each table's current rows up to the end of its stream."""

from collections.abc import Iterable
from datetime import timedelta

from cdc_assets.errors import StepFailed
from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import Consumer
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome, faults_of
from cdc_assets.model.stream import Table
from cdc_assets.steps.derive import update
from cdc_assets.tables.current import CURRENT, CurrentRows, Folding
from cdc_assets.tables.history import RowHistory

CONSUMER = CURRENT.consumer


def merge_waits(lake: Lake, tables: Iterable[Table]) -> list[tuple[Table, timedelta]]:
    """List the tables that need a merge, each with what is left of its `merge_every`."""
    consumer, waits = Consumer(lake, CONSUMER), []
    for table in tables:
        if CURRENT.due(lake, table, done := consumer.position(table)):
            waited = timedelta(microseconds=abs(now() - done.at))
            every = lake.config.table(table.name).merge_every if done.rows else timedelta()
            waits.append((table, max(timedelta(), every - waited)))
    return waits


def merge_due(lake: Lake, tables: Iterable[Table]) -> list[Table]:
    """List the tables that need a merge, and whose `merge_every` has passed."""
    return [table for table, wait in merge_waits(lake, tables) if not wait]


def merge_faults(lake: Lake) -> dict[str, str]:
    """Read why current rows have stayed behind their streams, by table id."""
    return {key: each.fault for key, each in lake.progress(CONSUMER).items() if each.fault}


def merge(lake: Lake, tables: Iterable[Table], *, paced: bool = False) -> list[Outcome]:
    """Merge tables, with `paced` as `merge_every` allows. Each outcome has the size afterwards."""
    return update(CURRENT, lake, merge_due(lake, tables) if paced else tables)


def fold(lake: Lake, tables: Iterable[Table], quiet: timedelta | None = None) -> list[Outcome]:
    """Write one range of each table whole, ahead of the merge that would have to.

    Merges go on meanwhile. A table with nothing to fold has no outcome. One that has not changed
    for `quiet` is folded until it has no delete files, which other tools read fastest.
    """
    return update(Folding(quiet), lake, tables)


def fold_deltas(lake: Lake, tables: Iterable[Table]) -> None:
    """Write the ranges that have delete and delta files whole, for readers outside."""
    tables, kinds = list(tables), (CurrentRows(whole=True), RowHistory(whole=True))
    if faults := [fault for kind in kinds for fault in faults_of(update(kind, lake, tables))]:
        raise StepFailed(faults)
