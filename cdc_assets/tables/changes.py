"""A table's changes, each sealed day of which is compacted into few files sorted by `_cdc_seq`."""

import logging
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config.tables import TableSettings
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout
from cdc_assets.lake.archive import Archive, Day
from cdc_assets.lake.consumer import each_day
from cdc_assets.lake.partitions import UNFINISHED_PARTITIONS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import day_of
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet, Entry, Gap, Progress, Reset, RowSet, Table
from cdc_assets.storage.log import Key
from cdc_assets.tables.base import DerivedTable, Update
from cdc_assets.tables.later_columns import outdated

if TYPE_CHECKING:
    from cdc_assets.tables.compaction import Join

logger = logging.getLogger(__name__)


class CompactedChanges(DerivedTable):
    """Its log is the stream's archive, which has entries and no row sets."""

    name, suffix, key = archive.CONSUMER, "_changes", Key("rows", RowSet)
    own_fields, by_day = CHANGE_FIELDS, True

    def enabled(self, settings: TableSettings) -> bool:
        return True

    def roots(self, table: Table) -> list[str]:
        return [*super().roots(table), layout.changes_beside(table)]

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        stream = Stream(lake, table)
        first_day = day_of(stream.source.checkpoint.first_ts, lake.config.lake.timezone)
        if first_day >= stream.open_day and table.schema <= 1:
            return False
        return done.settings != _looked_at(stream, done)

    def fill(self, lake: Lake, table: Table) -> bool:
        stream = Stream(lake, table)
        sets = (entry for entry in stream.entries() if isinstance(entry, ChangeSet))
        if not outdated(stream, (file for each in sets for file in each.files)):
            return False
        archive_entries(lake, table, sealed_only=False)
        stream = Stream(lake, table)
        for dt, day in stream.archive.days().items():
            if outdated(stream, day.files):
                _rewrite_day(stream, dt, whole=day.compacted, filling=True)
        return True

    def update(self, run: Update) -> list[Outcome]:
        lake, table, wanted = run.stream.lake, run.stream.table, run.days
        archive_entries(lake, table)
        stream = Stream(lake, table)
        days = stream.archive.days()
        if wanted is None:
            wanted = [dt for dt, day in days.items() if not day.compacted and dt < stream.open_day]
        outcomes = each_day(table, wanted, partial(_compact_day, lake, table))
        filled = self.fill(lake, table)
        done = {each.dt for each in outcomes if not each.fault}
        # The seq up to which all is compacted.
        through = 0
        for dt, day in days.items():
            if not day.compacted and dt not in done:
                break
            through = day.entries[-1].seq
        else:
            through = stream.archive.seq
        noted = run.consumer.position(table)
        if outcomes or filled or through != noted.seq or noted.fault:
            run.consumer.advance(table, through)
        if run.days is None and not any(each.fault for each in outcomes):
            noted = run.consumer.position(table)
            run.consumer.put({table.id: replace(noted, settings=_looked_at(stream, noted))})
        return outcomes


CHANGES = CompactedChanges()


def _looked_at(stream: Stream, done: Progress) -> str:
    """Sum up what must change before a table that is compacted can have more to compact."""
    open_day = stream.open_day if done.seq < stream.table.seq else ""
    return f"{open_day}/{stream.table.schema}/{done.at}"


def join_small_files(lake: Lake, table: Table, cuts: Collection[int] = ()) -> bool:
    """Join the latest files of the days that are not compacted. True if there were enough."""
    archive_entries(lake, table, sealed_only=False)
    stream = Stream(lake, table)
    days = [dt for dt, day in stream.archive.days().items() if not day.compacted]
    joined = [_rewrite_day(stream, dt, cuts, whole=False) for dt in days]
    return any(joined)


def archive_entries(lake: Lake, table: Table, *, sealed_only: bool = True) -> None:
    """Move entries from the segments to the archive. May raise Conflict."""
    stream = Stream(lake, table)
    archived, limit = stream.archive, stream.open_day
    entries = [
        entry
        for entry in stream.entries(archived.seq)
        if not sealed_only or archived.dt_of(entry) < limit
    ]
    if not entries:
        return
    with archived.log.begin() as commit:
        archived.extend(commit, entries)
        # The segment with the last archived entry stays: it tells readers to go no further back.
        commit.delete_after_grace(
            path
            for path, segment in stream.segments(archived.seq)
            if path and segment.entries[-1].seq < entries[-1].seq
        )
        commit.commit()


def replaced_folders(lake: Lake, table: Table) -> set[str]:
    return {folder for day in Archive(lake, table).days().values() for folder in day.replaced}


def release(lake: Lake, table: Table, folders: set[str]) -> None:
    """Start the grace period of folders that were replaced before the catalog was last told."""
    if folders:
        Archive(lake, table).release(folders)


def checked_day(stream: Stream, dt: str) -> Outcome:
    from cdc_assets.lake.files import read_bytes

    entries = stream.entries()
    require_captured(stream, entries, dt)
    sets = [entry for entry in entries if isinstance(entry, ChangeSet) and entry.dt == dt]
    files = [file for each in sets for file in each.files]
    for file in files:
        read_bytes(stream.lake, file)
    return Outcome.of(stream.table, files, dt, changed=False)


def require_captured(stream: Stream, entries: list[Entry], dt: str) -> None:
    """Refuse a day that nobody saw, which has no files just as a quiet one has none."""
    horizon, dt_of = stream.archive.horizon, stream.archive.dt_of
    if horizon and dt <= horizon.dt:
        raise CdcError(f"retention has removed the changes of {dt}, with all up to {horizon.dt}.")
    never = f"{dt} was never captured"
    if not entries or dt < dt_of(entries[0]):
        began = f"began on {dt_of(entries[0])}" if entries else "has not begun"
        raise CdcError(f"{never}: the table's stream {began}, and earlier changes are not known.")
    if dt > stream.open_day:
        raise CdcError(
            f"{dt} is not captured yet: the source has been read up to {stream.open_day}. "
            "Once that day has come, run: cdc-assets sync"
        )
    if stream.table.retired and dt > dt_of(entries[-1]):
        raise CdcError(f"{never}: the table is retired ({stream.table.retired}).")
    if all(dt_of(entry) != dt for entry in entries):
        marks = [each for each in entries if isinstance(each, Gap | Reset) and dt_of(each) < dt]
        if marks and isinstance(gap := marks[-1], Gap):
            raise CdcError(f"{never}: it lies in a gap that began on {dt_of(gap)} ({gap.reason}).")


def _compact_day(lake: Lake, table: Table, dt: str) -> Outcome:
    stream = Stream(lake, table)
    day = stream.archive.day(dt)
    if dt >= stream.open_day:
        require_captured(stream, stream.entries(), dt)
        raise CdcError(
            f"{dt} is not sealed: it may still get changes. Compact it after capture has passed "
            "its end."
        )
    if day is None or day.compacted:
        return checked_day(stream, dt)
    if len({layout.partitioned_by(each.files[0]) for each in day.sets}) > 1:
        raise CdcError(UNFINISHED_PARTITIONS)
    files = (_rewrite_day(stream, dt, whole=True) or day).files
    logger.info("Compacted %s for %s: %d files into %d", table.name, dt, len(day.files), len(files))
    return Outcome.of(table, files, dt, changed=True)


def _rewrite_day(
    stream: Stream, dt: str, cuts: Collection[int] = (), *, whole: bool, filling: bool = False
) -> Day | None:
    """Compact a whole day, or join a part of it. None if there was nothing to do."""
    from cdc_assets.tables import compaction

    day = stream.archive.day(dt)
    assert day
    with stream.archive.log.begin() as commit:
        if whole:
            after = compaction.compacted(stream, day, commit, _engine_join(stream.lake, day))
        else:
            after = compaction.partly_joined(stream, day, commit, cuts, filling=filling)
        if after == day:
            return None
        stream.archive.put(commit, dt, after)
        commit.commit()
    return after


def _engine_join(lake: Lake, day: Day) -> "Join | None":
    if lake.config.engine is None:
        return None
    from cdc_assets.engines import wants_spark
    from cdc_assets.tables.spark_compaction import join_on_spark

    size = sum(file.size for file in day.files)
    return join_on_spark if wants_spark(lake, size) else None
