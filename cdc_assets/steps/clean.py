"""Removing what is no longer needed: days past their retention, and files that nothing names."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

from cdc_assets.catalog import expire_snapshots, register
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.archive import RetentionHorizon
from cdc_assets.lake.consumer import Consumer, each_table
from cdc_assets.lake.rereading import rereading_tables
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import day_of
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import Cause, Gap, Reason, Reset, Snapshot, Table
from cdc_assets.steps.consumers import Consumers
from cdc_assets.storage import documents
from cdc_assets.storage.log import Commit
from cdc_assets.tables.changes import CHANGES, archive_entries, release, replaced_folders
from cdc_assets.tables.changes_folder import has_partitions_in_catalog, switch_when_due
from cdc_assets.tables.registry import DERIVED, of_rows
from cdc_assets.tables.relocation import relocate_ranges

logger = logging.getLogger(__name__)


def clean(lake: Lake, tables: Iterable[Table] | None = None) -> list[Outcome]:
    """Clean up, with an outcome for each table that retention took days from, and each fault."""
    readers, archiving = Consumers(lake), Consumer(lake, CHANGES.consumer)
    tables = lake.tables(retired=True) if tables is None else list(tables)
    replaced: dict[str, set[str]] = {}
    moved: dict[str, Table] = {}

    def expire(table: Table) -> list[Outcome]:
        replaced[table.id] = replaced_folders(lake, table)
        expired = _expire(lake, table, readers)
        # Compaction may have died before it told the catalog.
        if expired or replaced[table.id]:
            archiving.touch(table)
        # Likewise what rewrote a day or moved a range, with no change of the rows.
        for kind in of_rows() if has_partitions_in_catalog(lake) else ():
            if not all(p.startswith(layout.PRIVATE) for p in kind.log(lake, table).discarded()):
                Consumer(lake, kind.consumer).touch(table)
        return expired

    def tidy(table: Table) -> list[Outcome]:
        remove_void_snapshots(lake, table)
        release(lake, table, replaced.get(table.id, set()))
        # A busy table's logs do this with each commit.
        for kind in DERIVED:
            kind.log(lake, table).tidy()
        if switch_when_due(lake, table):
            Consumer(lake, CHANGES.consumer).touch(table)
            moved[table.id] = table
        for kind in DERIVED:
            if not kind.by_day and relocate_ranges(lake, kind, table):
                Consumer(lake, kind.consumer).touch(table)
                moved[table.id] = table
        return []

    outcomes = rereading_tables(lake, tables, partial(each_table, work=expire))
    # A catalog that is behind may still point at the files that would go.
    faults = register(lake, tables) | expire_snapshots(lake, tables)
    settled = [table for table in tables if not faults.keys() & {table.id, "catalog"}]
    outcomes += rereading_tables(lake, settled, partial(each_table, work=tidy))
    if moved:
        register(lake, list(moved.values()))
    return outcomes


def remove_void_snapshots(lake: Lake, table: Table) -> None:
    """Remove what a reader that was overtaken wrote after its snapshot was given up."""
    stream = Stream(lake, table)
    horizon = stream.archive.horizon
    folder = layout.folder_of(layout.snapshot_folder(table, 0))
    void = {
        f"{folder}/{name}"
        for name in lake.store.names(folder)
        if name.isdigit()
        and (horizon.reset.seq if horizon else 0) < int(name) <= table.seq
        and not (table.snapshot_request and table.snapshot_request.seq == int(name))
    }
    if void:
        resets = [entry for entry in stream.entries() if isinstance(entry, Reset)]
        for path in void - {layout.folder_of(each.snapshot) for each in resets if each.snapshot}:
            lake.store.remove(path)


def _expire(lake: Lake, table: Table, consumers: Consumers) -> list[Outcome]:
    retention = lake.config.table(table.name).retention
    if retention is None:
        return []
    archive_entries(lake, table)
    stream = Stream(lake, table)
    archived, days = stream.archive, stream.archive.days()
    # By the source's clock, so that a worker's wrong one removes nothing.
    oldest = day_of(
        stream.source.checkpoint.watermark - retention // timedelta(microseconds=1), archived.zone
    )
    old = [dt for dt in days if dt < oldest]
    if not old:
        return []
    needed, by = consumers.slowest(table)
    if days[old[-1]].entries[-1].seq > needed:
        logger.warning("%s: changes past their retention stay until %s has them.", table.name, by)
    while old and not _can_end_at(stream, days[old[-1]].entries[-1].seq, needed):
        old.pop()
    if not old:
        return []
    entries = [entry for dt in old for entry in days[dt].entries]
    resets = [each for each in archived.entries() if isinstance(each, Reset)]
    with archived.log.begin() as commit:
        archived.put_horizon(
            commit, RetentionHorizon(old[-1], _reset_at(stream, entries[-1].seq, commit))
        )
        for dt in old:
            archived.remove(commit, dt)
        commit.delete_after_grace(
            layout.folder_of(each.snapshot)
            for each in resets
            if each.snapshot and each.seq <= entries[-1].seq
        )
        commit.commit()
    logger.info("%s: retention removed the changes up to %s", table.name, old[-1])
    files = [file for dt in old for file in days[dt].files]
    return [Outcome.of(table, files, old[-1])]


def _can_end_at(stream: Stream, seq: int, needed: int) -> bool:
    """Tell whether the rows at this seq are known, and nothing later replays what came before."""
    marks = [entry for entry in stream.entries() if isinstance(entry, Gap | Reset)]
    earlier = [each for each in marks if each.seq <= seq]
    replayed = any(isinstance(each, Reset) and each.replay_from < seq < each.seq for each in marks)
    return seq <= needed and bool(earlier) and isinstance(earlier[-1], Reset) and not replayed


def _reset_at(stream: Stream, seq: int, commit: Commit) -> Reset:
    """Write a snapshot of the rows at this seq, to stand for all that led to them."""
    from cdc_assets.engines import engine_for
    from cdc_assets.tables.as_of import plan_to, write_folder
    from cdc_assets.tables.replay import rows_of

    found = plan_to(stream, seq)
    assert found and not found.gap
    folder = f"{layout.snapshot_folder(stream.table, seq)}-{commit.unique()}"
    with engine_for(stream.lake, sum(file.size for file in found.files)) as engine:
        rows = rows_of(engine, stream, found)
        files = write_folder(engine, rows, found.schema, ROW_FIELDS, commit, folder, found.files)
    manifest = f"{folder}/manifest.json"
    stream.lake.store.write(commit.stage(manifest), documents.encode(Snapshot(files)))
    reason = Reason(Cause.RETENTION, "retention removed the earlier changes")
    return Reset(seq, found.ts, reason, found.schema.version, seq, manifest)
