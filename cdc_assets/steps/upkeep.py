"""The steps that follow the end of a day, in order."""

from collections.abc import Collection, Iterator

from cdc_assets.lake import Lake
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.steps.clean import clean
from cdc_assets.steps.compact import compact
from cdc_assets.steps.derive import derive
from cdc_assets.steps.repartition import repartition
from cdc_assets.tables.registry import CURRENT, of_rows


def upkeep(
    lake: Lake, tables: list[Table], days: Collection[str] | None = None
) -> Iterator[tuple[str, list[Outcome]]]:
    """Yield what each step made, as it ends. Without `days`: those that are over and new."""
    moved = repartition(lake, tables)
    if moved:
        tables = [lake.latest(table) for table in tables]
    yield "compacted", [*(each for each in moved if each.fault), *compact(lake, tables, days)]
    for kind in of_rows():
        if kind is not CURRENT:
            # A retired table has no more days.
            chosen = [table for table in tables if not (kind.by_day and table.retired)]
            yield kind.name, derive(kind, lake, chosen, days)
    # Last, since retention removes only what the others have read.
    yield "expired", clean(lake, tables)
