"""The steps in the order that brings everything up to date."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from cdc_assets.catalog import register
from cdc_assets.config.base import require_known
from cdc_assets.config.root import unmatched_entries
from cdc_assets.errors import CdcError, ConfigError, Fault
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.reports import CaptureReport, Outcome, faults_of, stale
from cdc_assets.model.stream import Cause, Reason, Table
from cdc_assets.sources.requests import Withdraw
from cdc_assets.sources.submit import request_snapshots, submit
from cdc_assets.steps.ahead import reading_ahead
from cdc_assets.steps.capture import capture
from cdc_assets.steps.derive import update
from cdc_assets.steps.publish import PublishReport, publish
from cdc_assets.steps.repartition import repartition
from cdc_assets.steps.snapshot import snapshot
from cdc_assets.tables.registry import CURRENT, of_rows

logger = logging.getLogger(__name__)
# DDL or a busy keyless table can void a snapshot, and a cascade can ask for another.
_SNAPSHOT_ROUNDS = snapshots.KEYLESS_TRIES + 2


@dataclass
class SyncReport:
    captures: list[CaptureReport] = field(default_factory=list)
    snapshots: list[Outcome] = field(default_factory=list)
    merges: list[Outcome] = field(default_factory=list)
    published: PublishReport | None = None
    # Everything that is not right now, each with its fix.
    faults: list[Fault] = field(default_factory=list)


def sync(lake: Lake, source: str | None = None, only: Collection[str] = ()) -> SyncReport:
    """Bring everything up to where the sources are now. A fault stops only what it must."""
    with lake.logs.overlapping():
        report = _sync_tables(lake, source, only)
    report.published = publish(lake, only=only)
    report.faults += report.published.faults.values()
    return report


def _sync_tables(lake: Lake, source: str | None, only: Collection[str]) -> SyncReport:
    before = {table.id: table for table in lake.tables(source)}
    levels = {id: table.partition_by for id, table in before.items()}
    report = load(lake, source, only)
    for text in unmatched_entries(lake.config, [each.name for each in lake.tables(retired=True)]):
        logger.warning("%s", text)
    for table in lake.tables(source, only) if lake.config.tables else ():
        if table.schema and not (table.changes_only or lake.config.table(table.name).snapshot):
            logger.warning(
                "%s keeps its current rows: snapshot: false is for a new MySQL table.",
                table.name,
            )
    # Partitions that another run has changed meanwhile may go by a later cdc.yaml than ours.
    tables = lake.tables(source, only)
    own = [each for each in tables if levels.get(each.id) in (None, each.partition_by)]
    report.faults += faults_of(repartition(lake, own))
    tables = lake.tables(source, only, retired=True)
    changed = [each for each in tables if not each.retired and each != before.get(each.id)]
    with reading_ahead(lake, changed):
        outcomes = {kind: update(kind, lake, tables) for kind in of_rows()}
        report.merges = outcomes[CURRENT]
        report.faults += faults_of(chain(*outcomes.values()))
        report.faults += register(lake).values()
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
                report.faults.append(Fault.of(error, system=name))
                down.add(lake.source_ids().get(name, ""))

    def tables() -> list[Table]:
        return [table for table in lake.tables(source, only) if table.source not in down]

    capture_from(names)
    if again:
        request_snapshots(lake, tables(), Reason(Cause.REQUESTED, "it was asked for"))
    failed: dict[str, Outcome] = {}
    for _ in range(_SNAPSHOT_ROUNDS):
        # A read that failed is worth another try only if its request has changed, as after DDL.
        wanted = [
            table
            for table in filter(snapshots.wanted, tables())
            if table.id not in failed
            or failed[table.id].table.snapshot_request != table.snapshot_request
        ]
        if not wanted:
            break
        outcomes = snapshot(lake, wanted)
        report.snapshots += [outcome for outcome in outcomes if not outcome.fault]
        failed |= {outcome.table.id: outcome for outcome in outcomes if outcome.fault}
        read = {table.source for table in wanted}
        capture_from([name for name in names if lake.source_ids().get(name) in read])
    report.faults += dict.fromkeys(fault for each in report.captures for fault in each.faults)
    for table in tables():
        if table.snapshot_request and (outcome := failed.get(table.id)) and outcome.fault:
            report.faults.append(stale(table, outcome.fault.cause, outcome.fault.fix))
        elif table.stale:
            report.faults.append(stale(table, table.stale))
    return report


def withdraw(lake: Lake, source: str | None = None, only: Collection[str] = ()) -> SyncReport:
    """Take back `snapshot --again`. The tables go on from the rows that the lake has."""
    waiting = list(filter(snapshots.wanted, lake.tables(source, only)))
    optional = [
        each for each in waiting if each.snapshot_request and each.snapshot_request.optional
    ]
    for own in lake.by_source(optional).values():
        submit(lake, own[0].source, Withdraw(tuple(table.name for table in own)))
    report = load(lake, source, [table.id for table in optional]) if optional else SyncReport()
    for table in waiting:
        if table.snapshot_request and table not in optional:
            cause = f"Its snapshot is needed ({table.snapshot_request.reason}), and stays."
            report.faults.append(stale(table, cause, "To do without it, put it under exclude."))
    return report
