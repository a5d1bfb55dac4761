"""Bringing a kind of derived table up to the streams, and telling the catalog."""

from collections.abc import Iterable
from datetime import date
from functools import partial

from cdc_assets.catalog import register, tables_with_stale_views
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.rereading import rereading_tables
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Table
from cdc_assets.storage.temporary import remove_abandoned_once
from cdc_assets.tables.base import DerivedTable, Update
from cdc_assets.tables.registry import CURRENT, DAILY, HISTORY


def update(
    kind: DerivedTable,
    lake: Lake,
    tables: Iterable[Table] | None = None,
    days: Iterable[str] | None = None,
) -> list[Outcome]:
    """Update these tables, or all that have this kind: these days, or whatever is new."""
    wanted = None if days is None or not kind.by_day else in_order(days)
    tables = lake.tables(retired=True) if tables is None else tables
    tables = [table for table in tables if kind.enabled(lake.config.table(table.name))]
    if not tables:
        return []
    lake.migrate()
    remove_abandoned_once(lake.store.url())
    if kind.name == CURRENT.name:
        lake.note_deletes(tables)
    consumer, held = Consumer(lake, kind.consumer), tables_with_stale_views(lake, kind)
    if wanted is None:
        tables = [table for table in tables if kind.due(lake, table, consumer.position(table))]

    def work(table: Table) -> list[Outcome]:
        return kind.update(Update(Stream(lake, table), consumer, wanted, table.id in held))

    # Merges share one bound on their memory. The other kinds each take an engine of their own.
    waits_for = lake.store if kind.name == CURRENT.name else None
    return rereading_tables(lake, tables, partial(consumer.run, work=work, waits_for=waits_for))


def derive(
    kind: DerivedTable,
    lake: Lake,
    tables: Iterable[Table] | None = None,
    days: Iterable[str] | None = None,
) -> list[Outcome]:
    """Update tables, and register them."""
    return register_outcomes(lake, update(kind, lake, tables, days))


daily, history = partial(derive, DAILY), partial(derive, HISTORY)


def register_outcomes(lake: Lake, outcomes: list[Outcome], *, again: bool = False) -> list[Outcome]:
    """Bring the catalog up to date. If that fails, so has the work, as its readers see it."""
    tables = {each.table.id: each.table for each in outcomes if not each.fault}
    if tables and (faults := register(lake, list(tables.values()), again=again)):
        for each in outcomes:
            each.fault = each.fault or faults.get(each.table.id) or faults.get("catalog")
    return outcomes


def in_order(days: Iterable[str]) -> list[str]:
    try:
        return sorted({date.fromisoformat(dt).isoformat() for dt in days})
    except ValueError as error:
        raise ConfigError(f"{error}.", "Write a day as 2027-01-31.") from None
