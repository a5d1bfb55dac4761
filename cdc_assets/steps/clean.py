"""Removing what is no longer needed: days past their retention, and files that nothing names."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from functools import partial

from cdc_assets.catalog import expire_snapshots, register
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.archive import RetentionHorizon
from cdc_assets.lake.consumer import Consumer, Work, each_table
from cdc_assets.lake.rereading import rereading_tables
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import day_of, now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Cause, Entry, Gap, Progress, Reason, Reset, Snapshot, Table
from cdc_assets.steps.consumers import Consumers
from cdc_assets.storage import documents
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.log import Commit
from cdc_assets.storage.stores import Store
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.changes import CHANGES, archive_entries, release, replaced_folders
from cdc_assets.tables.changes_folder import (
    awaits_switch,
    has_partitions_in_catalog,
    switch_when_due,
)
from cdc_assets.tables.registry import DERIVED, of_rows
from cdc_assets.tables.relocation import has_misplaced_ranges, relocate_ranges

logger = logging.getLogger(__name__)
_CONSUMER = "clean"
# A table that has not changed is looked at for a lost or foreign Iceberg snapshot.
_QUIET_TABLES_EVERY = timedelta(days=7)
_MICROSECOND = timedelta(microseconds=1)


def clean(lake: Lake, tables: Iterable[Table] | None = None) -> list[Outcome]:
    """Clean up, with an outcome for each table that retention took days from, and each fault."""
    tables = lake.tables(retired=True) if tables is None else list(tables)
    consumers = [_CONSUMER, *(kind.consumer for kind in DERIVED)]
    with lake.logs.holding(map(layout.progress_log, consumers), to_publish=True):
        due = _due(lake, tables)
        if not due:
            register(lake, tables)
            return []
    return _Cleaning(lake).run(tables, due)


def _due(lake: Lake, tables: list[Table]) -> list[Table]:
    """Pick the tables that may have something to remove. On a local disk, looking is cheap."""
    if lake.store.folder:
        return tables
    cleaned, built = lake.progress(_CONSUMER), [lake.progress(kind.consumer) for kind in DERIVED]
    keep, found = lake.keep_replaced // _MICROSECOND, []
    for table in tables:
        done = cleaned.get(table.id, Progress())
        since = abs(now() - (done.at or lake.source_by_id(table.source).checkpoint.first_ts))
        built_at = max((each[table.id].at for each in built if table.id in each), default=0)
        changed = done.seq != table.seq or built_at + keep >= done.at
        if (
            (changed and since >= keep)
            or since >= _QUIET_TABLES_EVERY // _MICROSECOND
            or done.settings != _retention_state(lake, table)
        ):
            found.append(table)
    return found


def _retention_state(lake: Lake, table: Table) -> str:
    retention = lake.config.table(table.name).retention
    return "" if retention is None else f"{Stream(lake, table).open_day}/{retention}"


class _Cleaning:
    """One run. What only calls the store is done on many tables at once, and the rest in turn."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._readers = lake, Consumers(lake)
        self._replaced: dict[str, set[str]] = {}
        # The tables whose files of some kind have moved, which the catalogs must be told.
        self._moved: list[tuple[DerivedTable, Table]] = []
        # By id: the tables with files to move, and those with files that are to go later.
        self._misplaced: dict[str, Table] = {}
        self._waiting: set[str] = set()

    def run(self, tables: list[Table], due: list[Table]) -> list[Outcome]:
        lake, began = self._lake, now()
        outcomes = self._each(due, self._look, lake.store) + self._each(due, self._expire)
        self._note_moves()
        # A catalog that is behind may still point at the files that would go.
        faults = register(lake, tables) | expire_snapshots(lake, due)
        settled = [table for table in due if not faults.keys() & {table.id, "catalog"}]
        outcomes += self._each(settled, self._tidy, lake.store)
        outcomes += self._each(list(self._misplaced.values()), self._move)
        if moved := self._note_moves():
            register(lake, moved)
        if not lake.store.folder:
            failed, cleaned = {e.table.id for e in outcomes if e.fault}, Consumer(lake, _CONSUMER)
            for table in (each for each in settled if each.id not in failed):
                seq = 0 if table.id in self._waiting else table.seq
                cleaned.put(
                    {table.id: Progress(seq, began, settings=_retention_state(lake, table))}
                )
            cleaned.save()
        return outcomes

    def _each(
        self, tables: list[Table], work: Work, waits_for: Store | None = None
    ) -> list[Outcome]:
        each = partial(each_table, work=work, waits_for=waits_for)
        return rereading_tables(self._lake, tables, each)

    def _look(self, table: Table) -> list[Outcome]:
        """Find replaced files, whose writer may have died before it told the catalog."""
        self._replaced[table.id] = replaced_folders(self._lake, table)
        if self._replaced[table.id]:
            self._moved.append((CHANGES, table))
        for kind in of_rows() if has_partitions_in_catalog(self._lake) else ():
            going = kind.log(self._lake, table).discards.paths()
            # Only these go with no change of the rows: a rewritten day, or a range that has moved.
            if not all(path.startswith(layout.PRIVATE) for path in going):
                self._moved.append((kind, table))
        return []

    def _expire(self, table: Table) -> list[Outcome]:
        if expired := _expire(self._lake, table, self._readers):
            self._moved.append((CHANGES, table))
        return expired

    def _tidy(self, table: Table) -> list[Outcome]:
        lake = self._lake
        remove_void_snapshots(lake, table)
        release(lake, table, self._replaced.get(table.id, set()))
        logs = at_once(lake.store, lambda kind: kind.log(lake, table), DERIVED)
        for kind, log in zip(DERIVED, logs, strict=True):
            # A busy table's logs do this with each commit.
            log.tidy()
            if log.discards.paths():
                self._waiting.add(table.id)
            if has_misplaced_ranges(kind, log):
                self._misplaced[table.id] = table
        if awaits_switch(lake, table):
            self._misplaced[table.id] = table
        return []

    def _move(self, table: Table) -> list[Outcome]:
        self._waiting.add(table.id)
        if switch_when_due(self._lake, table):
            self._moved.append((CHANGES, table))
        for kind in DERIVED:
            if not kind.by_day and relocate_ranges(self._lake, kind, table):
                self._moved.append((kind, table))
        return []

    def _note_moves(self) -> list[Table]:
        moved, self._moved = self._moved, []
        for kind in {kind for kind, _ in moved}:
            Consumer(self._lake, kind.consumer).touch(*(t for each, t in moved if each is kind))
        return list({table.id: table for _, table in moved}.values())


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
    oldest = day_of(stream.source.checkpoint.watermark - retention // _MICROSECOND, archived.zone)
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
            commit, RetentionHorizon(old[-1], _reset_at(stream, entries[-1], commit))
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
    known = bool(earlier) and isinstance(earlier[-1], Reset) and not replayed
    return seq <= needed and (known or stream.table.changes_only)


def _reset_at(stream: Stream, last: Entry, commit: Commit) -> Reset | Gap:
    """Write a snapshot of the rows after this entry, to stand for all that led to them."""
    from cdc_assets.tables.as_of import plan_to, write_rows

    seq, reason = last.seq, Reason(Cause.RETENTION, "retention removed the earlier changes")
    if stream.table.changes_only:
        return Gap(seq, last.ts, reason)
    found = plan_to(stream, seq)
    assert found and not found.gap
    folder = f"{layout.snapshot_folder(stream.table, seq)}-{commit.unique()}"
    files = write_rows(stream, found, commit, folder)
    manifest = f"{folder}/manifest.json"
    stream.lake.store.write(commit.stage(manifest), documents.encode(Snapshot(files)))
    return Reset(seq, found.ts, reason, found.schema.version, seq, manifest)
