"""Compacting sealed days and the open one, and checking a day's change files."""

from collections.abc import Iterable
from functools import partial

from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import Consumer, each_day, each_table
from cdc_assets.lake.rereading import rereading_tables
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.steps.derive import in_order, register_outcomes, update
from cdc_assets.storage.futures import at_once
from cdc_assets.tables.changes import (
    CHANGES,
    checked_day,
    join_small_files,
    release,
    replaced_folders,
)
from cdc_assets.tables.changes_folder import has_partitions_in_catalog, switch_when_due

_JOINING = "open-day"


def compact(
    lake: Lake, tables: Iterable[Table] | None = None, days: Iterable[str] | None = None
) -> list[Outcome]:
    """Compact these days, or every sealed day that is not compacted yet."""
    outcomes = update(CHANGES, lake, tables, days)
    done = {each.table.id: each.table for each in outcomes if not each.fault}
    replaced = {table_id: replaced_folders(lake, table) for table_id, table in done.items()}

    def released(table: Table) -> list[Outcome]:
        release(lake, table, replaced[table.id])
        return []

    # Old files may go only once the catalog knows of the new ones.
    ready = {e.table.id: e.table for e in register_outcomes(lake, outcomes) if not e.fault}
    return outcomes + rereading_tables(lake, ready.values(), partial(each_table, work=released))


def compact_open_days(lake: Lake, tables: Iterable[Table] | None = None) -> list[Outcome]:
    """Join the small files that capture has added, in the tables that have got several."""
    joining = Consumer(lake, _JOINING)
    tables = lake.tables() if tables is None else tables
    # Capture moves a table's recent entries to a segment whenever there are more than a few.
    due = [t for t in tables if t.earlier and t.recent[0].seq > joining.position(t).seq]

    others = set(lake.consumers() if due else ()) - {_JOINING, CHANGES.consumer, "clean"}
    positions = at_once(lake.store, lake.progress, others)

    def join(table: Table) -> list[Outcome]:
        # A reader inside a joined file would read it all, and seem as far behind as its first row.
        cuts = {each[table.id].seq for each in positions if table.id in each}
        joined = join_small_files(lake, table, cuts)
        joining.advance(table, table.seq)
        return [Outcome(table, changed=True)] if joined else []

    def switch(table: Table) -> list[Outcome]:
        # A catalog has to be told first, so there `clean` does this.
        switched = not has_partitions_in_catalog(lake) and switch_when_due(lake, table)
        return [Outcome(table, changed=True)] if switched else []

    outcomes = rereading_tables(lake, due, partial(each_table, work=join))
    outcomes += rereading_tables(lake, due, partial(each_table, work=switch))
    Consumer(lake, CHANGES.consumer).touch(*(each.table for each in outcomes if each.changed))
    joining.save()
    return outcomes


def check_days(lake: Lake, tables: Iterable[Table] | None, days: Iterable[str]) -> list[Outcome]:
    """Read each day's change files against their checksums, and register them again."""
    outcomes, days = [], in_order(days)
    for table in lake.tables() if tables is None else tables:
        outcomes += each_day(table, days, partial(checked_day, Stream(lake, table)))
    return register_outcomes(lake, outcomes, again=True)
