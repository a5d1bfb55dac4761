"""Keeping each change once in a table's changes folder, while compaction replaces its files.

Running queries and Iceberg's snapshots need the replaced files where they are. So compaction
writes under `_cdc/`, and the folder keeps the old files until their grace period has ended. One
commit then *switches* the day: the new files appear in the folder, and the old ones go.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from cdc_assets.errors import DamagedFile
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.archive import Archive, Day, Switch, prune_partitions
from cdc_assets.lake.copies import copied
from cdc_assets.lake.guards import guard_folder, guard_while_switching
from cdc_assets.lake.lake import GRACE
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.stream import ChangeSet, DataFile, Table
from cdc_assets.storage import documents
from cdc_assets.storage.log import Log
from cdc_assets.storage.retry import retry

logger = logging.getLogger(__name__)
_COPIES_AT_ONCE = 8
# A partition, or the digest that stands for some where an object store's key would be too long.
_FOLDER = re.compile("=|^[0-9a-f]{20}$")


def has_partitions_in_catalog(lake: Lake) -> bool:
    """Tell whether a catalog points its readers at each day's folder."""
    return lake.config.catalog is not None and lake.config.catalog.kind != "rest"


def awaits_switch(lake: Lake, table: Table) -> bool:
    """Tell whether `switch_when_due` may have anything to do."""
    archive = Archive(lake, table)
    return bool(archive.folders() or lake.store.names(guard_folder(layout.changes_folder(table))))


def switch_when_due(lake: Lake, table: Table) -> bool:
    """Switch the days whose old files nobody reads any more. True if any file has moved.

    The grace period of the others begins here, so tell the catalog of their new files first.
    """
    archive = Archive(lake, table)
    days = [dt for dt, day in archive.days().items() if day.switch or archive.outside(day)]
    if days:
        archive.log.tidy()
    switched = [retry(partial(_advance, lake, table, archive, dt)) for dt in days]
    guard = guard_folder(layout.changes_folder(table))
    if not archive.has_days_beside and lake.store.names(guard):
        archive.log.update(lambda commit: commit.delete_now([guard]))
    return any(switched)


def switch_now(lake: Lake, table: Table) -> None:
    """Switch every day, whoever may be reading its old files."""
    archive = Archive(lake, table)

    def switch(dt: str) -> None:
        archive.log.refresh()
        if (day := archive.day(dt)) and archive.is_being_removed(dt):
            archive.release(day.replaced)
            archive.log.tidy(everything=True)
        if (day := archive.day(dt)) and (files := archive.outside(day)):
            _switch(lake, archive, dt, files, _replaced_files(lake, table, archive, dt))

    for dt in [dt for dt, day in archive.days().items() if archive.outside(day)]:
        retry(partial(switch, dt))


def _advance(lake: Lake, table: Table, archive: Archive, dt: str) -> bool:
    archive.log.refresh()
    day, switched = archive.day(dt), False
    if day is None or archive.is_being_removed(dt):
        return False
    # The catalog cannot be pointed away from a folder that capture adds to.
    if has_partitions_in_catalog(lake) and not day.compacted:
        return False
    if (due := day.switch) and archive.log.discards.grace_has_ended(due.at):
        try:
            old = documents.require(lake.store, due.old_files, list[str])
        except DamagedFile:
            # It is listed anew below.
            day = replace(day, switch=None)
        else:
            day, switched = _switch(lake, archive, dt, due.files, old), True
    if day.switch or not (files := archive.outside(day)):
        return switched
    if not (old := _replaced_files(lake, table, archive, dt)):
        _switch(lake, archive, dt, files, old)
        return True
    with archive.log.begin() as commit:
        path = layout.data_file(layout.private_folder(table, "_changes"), commit.unique(), "json")
        lake.store.write(commit.stage(path), documents.encode(old))
        archive.put(commit, dt, replace(day, switch=Switch(now(), tuple(files), path)))
        commit.commit()
    return switched


def _switch(
    lake: Lake, archive: Archive, dt: str, files: Sequence[DataFile], old: Sequence[str]
) -> Day:
    day = archive.day(dt)
    assert day
    with archive.log.begin() as commit:

        def shown(file: DataFile) -> DataFile:
            folder = layout.shown_folder(archive.table, file.path)
            path = layout.data_file(folder, commit.unique(), file.path.rpartition(".")[2])
            return copied(lake, file, path, commit)

        with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
            moved = dict(zip(files, pool.map(shown, files), strict=True))
        entries = tuple(
            replace(each, files=tuple(moved.get(file, file) for file in each.files))
            if isinstance(each, ChangeSet)
            else each
            for each in day.entries
        )
        for folder in {
            layout.folder_of(each) for each in (*old, *(f.path for f in moved.values()))
        }:
            guard_while_switching(commit, folder, lake.settings.format)
        commit.delete_now(old)
        day = archive.put(commit, dt, replace(day, entries=entries, switch=None))
        commit.commit()
    prune_partitions(lake, old)
    logger.debug("Switched %s of %s: %d files for %d", dt, archive.table.name, len(files), len(old))
    return day


def _replaced_files(lake: Lake, table: Table, archive: Archive, dt: str) -> list[str]:
    """List the files in a day's folder that the stream no longer has."""
    listed = set(_data_files(lake, layout.day_folder(table, dt)))
    # Each listed file came with a commit. Opened now and finished, the log has all of those.
    source = SourceLog(table.source, Log(lake.store, layout.source_log(table.source), GRACE))
    source.log.finish()
    day, latest = archive.day(dt), source.table(table.id)
    if day is None or latest is None:
        return []
    later = Stream(lake, latest).segments(archive.seq)
    entries = (entry for _, each in later for entry in each.entries if entry.seq > archive.seq)
    sets = [*day.sets, *(entry for entry in entries if isinstance(entry, ChangeSet))]
    # By URL, since a store may list a long path under a shorter one.
    live = {lake.store.url(file.path) for each in sets for file in each.files}
    return sorted(path for path in listed if lake.store.url(path) not in live)


def _data_files(lake: Lake, folder: str) -> Iterator[str]:
    for name in lake.store.names(folder):
        if _FOLDER.search(name):
            yield from _data_files(lake, f"{folder}/{name}")
        elif name.endswith(f".{lake.settings.format}"):
            yield f"{folder}/{name}"
