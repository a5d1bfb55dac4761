"""Position, lag, rows and health of each source, table and sink."""

from collections.abc import Collection

from cdc_assets.catalog.iceberg import missing_tables, publishing_faults
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.read_progress import read_progress
from cdc_assets.model.days import to_datetime
from cdc_assets.model.status import (
    JobStatus,
    LostChanges,
    ReadProgress,
    SourceStatus,
    Status,
    TableState,
    TableStatus,
)
from cdc_assets.model.stream import Progress, Table
from cdc_assets.sources import source_of
from cdc_assets.steps import merge
from cdc_assets.steps.publish import sink_status


def status(
    lake: Lake,
    source: str | None = None,
    only: Collection[str] = (),
    jobs: Collection[JobStatus] = (),
    *,
    ask_sources: bool = True,
) -> Status:
    tables = table_statuses(lake, lake.tables(source, only, retired=True))
    of_source = source_status if ask_sources else _stored_status
    sources = [of_source(lake, name) for name in lake.config.sources if source in (None, name)]
    sinks = [sink_status(lake, name) for name in lake.config.sinks]
    faults = [f"{each.name}: {each.fault}" for each in sources if each.fault]
    faults += [
        f"{each.name} is stale. {each.detail}" for each in tables if each.state == TableState.STALE
    ]
    faults += [f"{each.name}: {fault}" for each in sinks for fault in each.faults.values()]
    faults += [f"job {each.name}: {each.fault}" for each in jobs if each.fault]
    faults += map(str, publishing_faults(lake))
    return Status(sources, tables, sinks, list(jobs), faults, missing_tables(lake))


def _stored_status(lake: Lake, name: str) -> SourceStatus:
    found = source_status(lake, name, ask=False)
    if source := lake.source(name):
        found.position = "unknown"
        found.fault = next((each.text for each in source.dead_letter_faults(name)), None)
    found.warnings.append("It was not asked. Its lag and gaps, sinks and jobs need cdc.yaml.")
    return found


def source_status(lake: Lake, name: str, *, ask: bool = True) -> SourceStatus:
    """Ask the source. If it is out of reach, that is the fault, and the lag is not known."""
    found, source = SourceStatus(name), lake.source(name)
    if source is None or not source.checkpoint.watermark:
        return found
    found.complete_until = to_datetime(source.checkpoint.watermark)
    try:
        if ask:
            source_of(lake.config, name).ask_status(source, found)
    except CdcError as error:
        found.fault = str(error)
    for table in source.tables():
        for each in table.skipped:
            until = to_datetime(each.until) if each.until else found.complete_until
            reason = f"changes of {table.name} were skipped: {each.reason}"
            found.gaps.append(LostChanges(to_datetime(each.since), until, reason))
    return found


def table_statuses(lake: Lake, tables: Collection[Table]) -> list[TableStatus]:
    """Tell the tables' states, from the lake alone."""
    merged, read = lake.progress(merge.CONSUMER), lake.progress(snapshots.CONSUMER)
    names = {source_id: name for name, source_id in lake.source_ids().items()}
    found, reads = [], _reads(lake, tables)
    for table in sorted(tables, key=lambda table: table.name):
        done = merged.get(table.id, Progress())
        at = to_datetime(done.at) if done.at else None
        name = names[table.source]
        each = TableStatus(
            str(table.name), table.id, name, TableState.OK, None, done.rows, table.changes, at
        )
        each.read = reads.get(table.id)
        # A read that is under way has got past the fault of the last one.
        failed = read.get(table.id, Progress()).fault if table.snapshot_request else None
        fault = table.fault or done.fault or (None if each.read else failed)
        if table.retired or name not in lake.config.sources:
            each.state, each.detail = (
                TableState.RETIRED,
                str(table.retired or "its source left cdc.yaml"),
            )
        elif table.changes_only and not fault:
            each.state = TableState.CHANGES_ONLY
        elif fault or (table.snapshot_request and done.rows):
            each.state, each.detail = TableState.STALE, fault or table.stale
        elif table.snapshot_request:
            each.state, each.detail = TableState.LOADING, table.snapshot_request.reason.text
        elif table.repairs:
            each.state, each.detail = TableState.REPAIRING, table.repairs[0].reason
        elif table.incomplete:
            each.state, each.detail = TableState.PARTIAL, table.incomplete.text
        elif done.seq < table.seq:
            each.state = TableState.UNMERGED
        if each.read and each.state is TableState.STALE and not fault and table.snapshot_request:
            each.detail = f"It is being read again ({table.snapshot_request.reason}): {each.read}."
        elif each.read and each.state in (TableState.LOADING, TableState.REPAIRING):
            each.detail = f"{each.detail}; {each.read}"
        found.append(each)
    return found


def _reads(lake: Lake, tables: Collection[Table]) -> dict[str, ReadProgress]:
    """Find the snapshots and repairs that are under way or held back, by table id."""
    found = {}
    waiting = (table for table in tables if snapshots.wanted(table) or table.repairs)
    for name, own in lake.by_source(waiting).items():
        noted = read_progress(lake, own[0].source)
        hours = source_of(lake.config, name).closed_hours(lake)
        for table in own:
            if table.id in noted:
                found[table.id] = noted[table.id]
            elif hours and not table.snapshot_request:
                found[table.id] = ReadProgress(waits_for=hours)
    return found
