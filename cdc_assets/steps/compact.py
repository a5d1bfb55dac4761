"""Turning each sealed day's changes into few files, sorted by `_cdc_seq`."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout
from cdc_assets.lake.archive import Archive, Day
from cdc_assets.lake.partitions import UNFINISHED_PARTITIONS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.stream import Progress, Table
from cdc_assets.steps.days import (
    DayOutcome,
    checked_day,
    guarded,
    in_order,
    open_day,
    outcome_of,
    registered,
    require_captured,
    retried,
)

if TYPE_CHECKING:
    from cdc_assets.tables.compaction import Join

logger = logging.getLogger(__name__)


def compact(
    lake: Lake, tables: Iterable[Table] | None = None, days: Iterable[str] | None = None
) -> list[DayOutcome]:
    """Compact these days, or every sealed day that is not compacted yet."""
    tables = lake.tables(retired=True) if tables is None else tables
    wanted = None if days is None else in_order(days)
    noted = lake.progress(archive.CONSUMER)
    outcomes, progress, replaced = [], {}, {}
    for table in tables:
        seq = noted.get(table.id, Progress()).seq
        if wanted is None and seq >= table.seq:
            continue
        try:
            done, through = _compact_table(lake, table, wanted)
            replaced[table.id] = replaced_folders(lake, table) if done else set()
        except CdcError as error:
            outcomes.append(DayOutcome(table, fault=f"{table.name}: {error}"))
            continue
        outcomes += done
        if through != seq or done:
            progress[table.id] = Progress(through, now())
    lake.note_progress(archive.CONSUMER, progress)
    # Only now can the catalog know of the new files.
    settled = {each.table.id: each.table for each in registered(lake, outcomes) if not each.fault}
    for table in settled.values():
        retried(release, lake, table, replaced[table.id])
    return outcomes


def archive_entries(lake: Lake, table: Table, *, sealed_only: bool = True) -> None:
    """Move entries from the segments to the archive. May raise Conflict."""
    stream = Stream(lake, table)
    archived, limit = stream.archive, open_day(stream)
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
    if not folders:
        return
    archived = Archive(lake, table)
    with archived.log.begin() as commit:
        for dt, day in archived.days().items():
            if going := folders.intersection(day.replaced):
                commit.delete_after_grace(sorted(going))
                left = tuple(folder for folder in day.replaced if folder not in going)
                archived.put(commit, dt, replace(day, replaced=left))
        commit.commit()


def _compact_table(
    lake: Lake, table: Table, wanted: list[str] | None
) -> tuple[list[DayOutcome], int]:
    """Also the seq up to which all is compacted."""
    retried(archive_entries, lake, table)
    stream = Stream(lake, table)
    days = stream.archive.days()
    if wanted is None:
        wanted = [dt for dt, day in days.items() if not day.compacted and dt < open_day(stream)]
    outcomes = [guarded(table, dt, _compact_day, lake, table, dt) for dt in wanted]
    done, through = {each.dt for each in outcomes if not each.fault}, 0
    for dt, day in days.items():
        if not day.compacted and dt not in done:
            return outcomes, through
        through = day.entries[-1].seq
    return outcomes, stream.archive.seq


def _compact_day(lake: Lake, table: Table, dt: str) -> DayOutcome:
    from cdc_assets.tables.compaction import compacted

    stream = Stream(lake, table)
    day = stream.archive.day(dt)
    if dt >= open_day(stream):
        require_captured(stream, stream.entries(), dt)
        raise CdcError(
            f"{dt} is not sealed: it may still get changes. Compact it after capture has passed "
            "its end."
        )
    if day is None or day.compacted:
        return checked_day(stream, dt)
    if len({layout.partitioned_by(each.files[0]) for each in day.sets}) > 1:
        raise CdcError(UNFINISHED_PARTITIONS)
    with stream.archive.log.begin() as commit:
        after = compacted(stream, day, commit, _engine_join(lake, day))
        stream.archive.put(commit, dt, after)
        commit.commit()
    files = [file for each in after.sets for file in each.files]
    before = sum(len(each.files) for each in day.sets)
    logger.info("Compacted %s for %s: %d files into %d", table.name, dt, before, len(files))
    return outcome_of(table, dt, files, changed=True)


def _engine_join(lake: Lake, day: Day) -> "Join | None":
    if lake.config.engine is None:
        return None
    from cdc_assets.engines import wants_spark
    from cdc_assets.tables.spark_compaction import join_on_spark

    size = sum(file.size for each in day.sets for file in each.files)
    return join_on_spark if wants_spark(lake, size) else None
