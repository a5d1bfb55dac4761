"""Every table as an Apache Iceberg table: metadata over the files that the lake already has."""

from collections.abc import Collection

from cdc_assets.catalog.iceberg.relations import refusal, wanted
from cdc_assets.errors import Fault, FaultKind
from cdc_assets.lake import Lake
from cdc_assets.lake.published import PUBLISHED
from cdc_assets.model.stream import Table
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.registry import CHANGES, CURRENT


def publish_tables(
    lake: Lake,
    tables: Collection[Table] | None = None,
    *,
    again: bool = False,
    purge: bool = False,
    but: DerivedTable | None = None,
) -> dict[str, Fault]:
    """Bring the Iceberg tables of these tables, or of all, up to the lake.

    With `again`, those that seem up to date are looked at too, and their old snapshots expire.
    With `purge`, nothing of any earlier snapshot stays. The kind `but` is left for later.
    Returns faults as `register` does.
    """
    only = None if tables is None else {table.id for table in tables}
    known = dict(lake.logs.latest_published().log.items(PUBLISHED))
    every = {each.name: each for each in wanted(lake)}
    due = [
        each
        for name, each in every.items()
        if each.kind is not but
        if only is None or any(table.id in only for table in each.tables)
        if again or purge or name not in known or known[name].revision != each.revision
    ]
    # Current rows are waited for the most.
    due.sort(key=lambda each: each.kind is not CURRENT)
    gone = known.keys() - every.keys()
    if not due and not gone:
        return {}
    # An idle run imports none of this.
    from cdc_assets.catalog.iceberg.publishing import Publishing

    return Publishing(lake, known).run(due, gone, again=again, purge=purge)


def missing_tables(lake: Lake) -> list[str]:
    """Say which Iceberg tables the lake does not have, and why."""
    if reason := refusal(lake, CURRENT):
        return [f"There are no Iceberg tables, since {reason}."]
    notes = [
        f"{name} has no Iceberg table, since {each.not_shown}."
        for name, each in sorted(lake.logs.published.log.items(PUBLISHED))
        if each.not_shown
    ]
    if reason := refusal(lake, CHANGES):
        notes.insert(0, f"There are no Iceberg tables of changes, since {reason}.")
    return notes


def publishing_faults(lake: Lake) -> list[Fault]:
    """Read why Iceberg tables have stayed behind the lake."""
    return [
        Fault(FaultKind.NOT_REGISTERED, each.fault, table=name, system="Iceberg")
        for name, each in sorted(lake.logs.published.log.items(PUBLISHED))
        if each.fault
    ]
