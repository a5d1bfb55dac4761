"""Bringing each table's current rows up to the end of its stream."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from cdc_assets.catalog import holds
from cdc_assets.errors import CdcError, Conflict
from cdc_assets.lake import Lake
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Progress, RowSet, Table

log = logging.getLogger(__name__)
CONSUMER = "merge"


def merge_due(lake: Lake, tables: Iterable[Table], *, paced: bool = False) -> list[Table]:
    """Those with entries that no merge has seen. `paced` obeys `merge_every`."""
    progress = lake.progress(CONSUMER)
    due = []
    for table in tables:
        done = progress.get(table.id, Progress())
        pause = lake.config.table(table.name).merge_every if paced and done.rows else timedelta(0)
        behind = done.seq < table.seq and timedelta(microseconds=abs(now() - done.at)) >= pause
        if behind or (done.patched and lake.config.catalog):
            due.append(table)
    return due


def merge_faults(lake: Lake) -> dict[str, str]:
    """By table id, why its current rows have stayed behind its stream."""
    return {key: each.fault for key, each in lake.progress(CONSUMER).items() if each.fault}


def merge(lake: Lake, tables: Iterable[Table], *, paced: bool = False) -> list[Outcome]:
    """Each outcome has the table's size afterwards. One table's fault does not stop the others."""
    # A catalog's readers take the files as they are.
    return _merge_all(lake, merge_due(lake, tables, paced=paced), patches=not lake.config.catalog)


def fold_deltas(lake: Lake, tables: Iterable[Table]) -> None:
    """Merge the tables that have patches into whole ranges, for readers outside."""
    patched = [table for table in tables if (rows := lake.current(table)) and rows.patched]
    for outcome in _merge_all(lake, patched, patches=False):
        if outcome.fault:
            raise CdcError(outcome.fault)


def _merge_all(lake: Lake, tables: list[Table], *, patches: bool) -> list[Outcome]:
    before, held = lake.progress(CONSUMER), holds(lake)
    outcomes, progress = [], {}
    for table in tables:
        log.info("Merging %s", table.name)
        try:
            current = _merge(lake, table, hold=table.id in held, patches=patches)
        except CdcError as error:
            progress[table.id] = replace(before.get(table.id, Progress()), fault=str(error))
            outcomes.append(Outcome(table, fault=f"{table.name}: {error}"))
            continue
        progress[table.id] = Progress(table.seq, now())
        if current:
            progress[table.id] = Progress(table.seq, now(), current.rows, patched=current.patched)
            outcomes.append(Outcome(table, current.rows, sum(file.size for file in current.files)))
    lake.note_progress(CONSUMER, progress)
    return outcomes


def _merge(lake: Lake, table: Table, *, hold: bool, patches: bool) -> RowSet | None:
    import duckdb

    from cdc_assets.tables.merging import merge_table

    try:
        while True:
            with suppress(Conflict):
                return merge_table(lake, table, hold=hold, patches=patches)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise CdcError(
            f"Its changes could not be merged: {cause}\nTo get past them, run: "
            f"cdc-assets snapshot --again --table {table.id}"
        ) from error
