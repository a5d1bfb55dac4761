"""The steps in the order that brings everything up to date."""

from collections.abc import Collection
from dataclasses import dataclass, field

from cdc_assets.catalog import register
from cdc_assets.config.base import require_known
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.reports import CaptureReport, Outcome
from cdc_assets.model.stream import Table
from cdc_assets.sources.mysql import capture
from cdc_assets.sources.mysql.handover import KEYLESS_TRIES
from cdc_assets.steps.daily import daily
from cdc_assets.steps.history import history
from cdc_assets.steps.merge import merge
from cdc_assets.steps.publish import PublishReport, publish
from cdc_assets.steps.repartition import repartition
from cdc_assets.steps.requests import request_snapshots

# DDL or a busy keyless table can void a snapshot, and a cascade can ask for another.
_SNAPSHOT_ROUNDS = KEYLESS_TRIES + 2


@dataclass
class SyncReport:
    captures: list[CaptureReport] = field(default_factory=list)
    snapshots: list[Outcome] = field(default_factory=list)
    merges: list[Outcome] = field(default_factory=list)
    published: PublishReport | None = None
    # Everything that is not right now, each with its fix.
    faults: list[str] = field(default_factory=list)


def sync(lake: Lake, source: str | None = None, only: Collection[str] = ()) -> SyncReport:
    """Bring everything up to where the sources are now. A fault stops only what it must."""
    report = load(lake, source, only)
    moved = repartition(lake, lake.tables(source, only))
    tables = lake.tables(source, only, retired=True)
    report.merges = merge(lake, tables)
    outcomes = [*moved, *report.merges, *daily(lake, tables), *history(lake, tables)]
    report.faults += [outcome.fault for outcome in outcomes if outcome.fault]
    report.faults += [f"{name}: {fault}" for name, fault in register(lake).items()]
    report.published = publish(lake, only=only)
    report.faults += [f"{sink}: {fault}" for sink, fault in report.published.faults.items()]
    return report


def load(
    lake: Lake, source: str | None = None, only: Collection[str] = (), *, again: bool = False
) -> SyncReport:
    """Capture, and take and publish the snapshots that are needed, or with `again` all of them."""
    if source is not None:
        require_known("source", source, lake.config.sources)
    report, down = SyncReport(), set[str]()
    names = [source] if source else list(lake.config.sources)

    def capture_from(sources: Collection[str]) -> None:
        for name in sources:
            try:
                report.captures.append(capture(lake, name))
            except CdcError as error:
                if len(names) == 1 or isinstance(error, ConfigError):
                    raise
                report.faults.append(f"{name}: {error}")
                down.add(lake.source_ids().get(name, ""))

    def tables() -> list[Table]:
        return [table for table in lake.tables(source, only) if table.source not in down]

    capture_from(names)
    if again:
        request_snapshots(lake, tables(), "it was asked for")
    failed: dict[str, Outcome] = {}
    for _ in range(_SNAPSHOT_ROUNDS):
        # A read that failed is worth another try only if its need has changed, as after DDL.
        wanted = [
            table
            for table in filter(snapshots.wanted, tables())
            if table.id not in failed
            or failed[table.id].table.snapshot_request != table.snapshot_request
        ]
        if not wanted:
            break
        from cdc_assets.sources.mysql.snapshot import snapshot

        outcomes = snapshot(lake, wanted)
        report.snapshots += [outcome for outcome in outcomes if not outcome.fault]
        failed |= {outcome.table.id: outcome for outcome in outcomes if outcome.fault}
        read = {table.source for table in wanted}
        capture_from([name for name in names if lake.source_ids().get(name) in read])
    report.faults += dict.fromkeys(fault for each in report.captures for fault in each.faults)
    for table in tables():
        if table.snapshot_request and table.id in failed:
            report.faults.append(f"{table.name} is stale. {failed[table.id].fault}")
        elif table.stale:
            report.faults.append(f"{table.name} is stale. {table.stale}")
    return report
