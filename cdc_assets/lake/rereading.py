"""Telling a damaged file from one that another command has replaced since it was listed.

`erase`, `forget` and a change of partitions remove files at once. A file is damaged only if the
lake, read anew, still names it.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from cdc_assets.errors import DamagedFile, Fault, FaultKind
from cdc_assets.lake.lake import Lake
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table

T = TypeVar("T")


class SeenDamage:
    """The damage that one piece of work has met so far."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._seen = lake, set[Hashable]()

    def is_new(self, damage: Iterable[Hashable]) -> bool:
        """Tell whether the work is worth another try, and if so refresh the lake for it."""
        if new := set(damage) - self._seen:
            self._seen |= new
            self._lake.refresh()
        return bool(new)


def damage_in(faults: Iterable[Fault | None]) -> list[Fault]:
    return [each for each in faults if each and each.kind is FaultKind.DAMAGED_FILE]


def rereading(lake: Lake, work: Callable[[], T]) -> T:
    """Do `work`, and again on the refreshed lake until it fails on the same file twice."""
    seen = SeenDamage(lake)
    while True:
        try:
            return work()
        except DamagedFile as error:
            if not seen.is_new([error.path]):
                raise


def rereading_tables(
    lake: Lake, tables: Iterable[Table], work: Callable[[list[Table]], list[Outcome]]
) -> list[Outcome]:
    """Do the same for work that reports its faults by table. Forgotten tables are left out."""
    tables = list(tables)
    outcomes, seen = work(tables), SeenDamage(lake)
    while seen.is_new(damage_in(each.fault for each in outcomes)):
        ids = {each.table.id for each in outcomes if damage_in([each.fault])}
        outcomes = [each for each in outcomes if not (each.fault and each.table.id in ids)]
        done = {(each.table.id, each.dt) for each in outcomes}
        again = work([table for table in lake.tables(retired=True) if table.id in ids])
        outcomes += [each for each in again if each.fault or (each.table.id, each.dt) not in done]
        order = {table.id: at for at, table in enumerate(tables)}
        outcomes.sort(key=lambda each: (order[each.table.id], each.dt or ""))
    return outcomes
