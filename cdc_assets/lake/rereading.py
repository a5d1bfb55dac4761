"""Telling a damaged file from one that another command has replaced since it was listed.

`erase`, `forget` and a change of partitions remove files at once. A file is damaged only if the
lake, read anew, still names it.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from cdc_assets.errors import DamagedFile, FaultKind
from cdc_assets.lake.lake import Lake
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table

T = TypeVar("T")


def rereading(lake: Lake, work: Callable[[], T]) -> T:
    """Do `work`, and again on the refreshed lake until it fails on the same file twice."""
    failed_on: set[str] = set()
    while True:
        try:
            return work()
        except DamagedFile as error:
            if error.path in failed_on:
                raise
            failed_on.add(error.path)
            lake.refresh()


def rereading_tables(
    lake: Lake, tables: Iterable[Table], work: Callable[[list[Table]], list[Outcome]]
) -> list[Outcome]:
    """Do the same for work that reports its faults by table. Forgotten tables are left out."""
    tables = list(tables)
    outcomes, known = work(tables), set[object]()
    while new := {each.fault: each.table.id for each in outcomes if _is_new_loss(each, known)}:
        known |= new.keys()
        lake.refresh()
        ids = set(new.values())
        outcomes = [each for each in outcomes if not (each.fault and each.table.id in ids)]
        done = {(each.table.id, each.dt) for each in outcomes}
        again = work([table for table in lake.tables(retired=True) if table.id in ids])
        outcomes += [each for each in again if each.fault or (each.table.id, each.dt) not in done]
        order = {table.id: at for at, table in enumerate(tables)}
        outcomes.sort(key=lambda each: (order[each.table.id], each.dt or ""))
    return outcomes


def _is_new_loss(outcome: Outcome, known: set[object]) -> bool:
    fault = outcome.fault
    return bool(fault and fault.kind is FaultKind.DAMAGED_FILE and fault not in known)
