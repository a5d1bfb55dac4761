"""Moving an older lake's ranges under `_cdc/`, since one range's folder would pass for a table."""

from collections import defaultdict

from msgspec.structs import replace

from cdc_assets.lake import Lake, layout
from cdc_assets.lake.copies import copied
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import DataFile, Range, Table
from cdc_assets.storage.log import Commit, Log
from cdc_assets.tables.base import DerivedTable


def has_misplaced_ranges(kind: DerivedTable, log: Log) -> bool:
    files = (file for _, rows in log.items(kind.key) for file in rows.files)
    return not kind.by_day and any(map(_is_outside, files))


def relocate_ranges(lake: Lake, kind: DerivedTable, table: Table) -> bool:
    """Copy the files that lie in the table's own folder. True if there were any."""
    log, relocated = kind.log(lake, table), False
    if any(_is_outside(file) for _, rows in log.items(kind.key) for file in rows.files):
        from cdc_assets.tables.deltas import spread_recent

        # Their deletes name the files that are about to move.
        spread_recent(kind, Stream(lake, table), log, hold=True)
    for part in [part for part, _ in log.items(kind.key)]:
        rows = log.get(kind.key + part)
        assert rows
        # A range at a time, so that a merge which comes first costs little.
        for at in [at for at, each in enumerate(rows.ranges) if any(map(_is_outside, each.files))]:
            with log.begin(hold=True) as commit:
                moved = _moved(lake, kind, table, rows.ranges[at], commit)
                rows = replace(rows, ranges=(*rows.ranges[:at], moved, *rows.ranges[at + 1 :]))
                commit.set(kind.key + part, rows)
                commit.commit()
            relocated = True
    return relocated


def _is_outside(file: DataFile) -> bool:
    return not file.path.startswith(layout.PRIVATE)


def _moved(lake: Lake, kind: DerivedTable, table: Table, old: Range, commit: Commit) -> Range:
    from cdc_assets.lake.deletes import read_deletes, write_deletes

    folders: dict[str, str] = defaultdict(lambda: kind.folder(table, commit.unique()))
    new: dict[str, DataFile] = {}
    # Delete files come last, since they name the others.
    for file in sorted(old.files, key=lambda file: bool(file.deletes_from)):
        path = layout.data_file(folders[layout.folder_of(file.path)], commit.unique())
        if file.deletes_from:
            deletes = {new[was].path: rows for was, rows in read_deletes(lake, file).items()}
            new[file.path] = write_deletes(lake, deletes, file.schema, path, commit)
            continue
        new[file.path] = copied(lake, file, path, commit)
    commit.delete_after_grace(folders)
    place_guard(commit, layout.data_folder(table, kind.suffix))
    return Range(old.low, tuple(new[file.path] for file in old.files))
