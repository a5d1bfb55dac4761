"""Joining a day's change files. They are in order already, so nothing needs sorting."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.archive import Day, compacted_folder
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.files import write_file
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import in_runs
from cdc_assets.model.schema import CHANGE_FIELDS
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Repaired
from cdc_assets.storage.futures import bounded_map
from cdc_assets.storage.log import Commit

FILE_BYTES = 128 << 20
# An Avro file is decoded whole.
_AVRO_FILE_BYTES = 32 << 20
# A consumer holds all the partitions of a change set at once.
_FILES_IN_MEMORY = 2
_GROUP_BYTES = 32 << 20
_THREADS = min(4, os.cpu_count() or 1)

# Files of one partition, in order, and the folder for the one file that they become.
Group = tuple[list[DataFile], str]
Join = Callable[[Stream, Commit, Sequence[Group]], list[DataFile]]


def compacted(stream: Stream, day: Day, commit: Commit, join: Join | None = None) -> Day:
    """Give the day new files, which appear with the commit. The old folders are `replaced`."""
    limit = FILE_BYTES if stream.lake.settings.format == "parquet" else _AVRO_FILE_BYTES
    runs = list(_runs(day.entries, limit))
    if len(runs) == len(day.entries):
        return replace(day, compacted=True)
    name = commit.unique()
    sets = [[entry for entry in run if isinstance(entry, ChangeSet)] for run in runs]
    partitions = [_by_partition(each) for each in sets]
    groups = [
        (files, compacted_folder(stream.table, name, layout.folder_of(files[0].path)))
        for each in partitions
        for files in each.values()
    ]
    # An engine writes no file for no rows, which is what `erase` may have left.
    if join is None or not all(any(file.rows for file in files) for files, _ in groups):
        join = _join
    written = iter(join(stream, commit, groups))
    entries = [
        _joined(each, [replace(next(written), partition=key) for key in keys]) if each else run[0]
        for run, each, keys in zip(runs, sets, partitions, strict=True)
    ]
    repaired = [each for run in runs for each in run[1:] if isinstance(each, Repaired)]
    return Day(tuple(entries), (*day.repaired, *repaired), True, (*day.replaced, *day.folders))


def _join(stream: Stream, commit: Commit, groups: Sequence[Group]) -> list[DataFile]:
    def write(group: Group) -> DataFile:
        files, folder = group
        schema = stream.schema(files[0].schema)
        path = layout.data_file(folder, commit.unique(), stream.lake.settings.format)
        rows = map(pa.concat_tables, in_runs(_read_ahead(stream, files, readers), _GROUP_BYTES))
        fields = [*CHANGE_FIELDS, *schema.stored_fields]
        return write_file(stream.lake, rows, fields, schema.version, path, commit.stage(path))

    with ThreadPoolExecutor(_THREADS) as readers, ThreadPoolExecutor(_THREADS) as writers:
        return list(writers.map(write, groups))


def _runs(entries: Iterable[Entry], limit: int) -> Iterator[list[Entry]]:
    """Group the change sets that become one, with any `Repaired` between. Others stay alone."""
    run: list[Entry] = []
    waiting: list[Entry] = []
    sizes: Counter[tuple[str | None, ...]] = Counter()
    restates = False
    for entry in [*entries, None]:
        if run and isinstance(entry, Repaired):
            waiting.append(entry)
            continue
        if run and isinstance(entry, ChangeSet) and entry.restates == restates:
            for file in entry.files:
                sizes[file.partition] += file.size
            if max(sizes.values()) <= limit * 1.1 and sizes.total() <= limit * _FILES_IN_MEMORY:
                run, waiting = [*run, *waiting, entry], []
                continue
        yield from filter(None, [run, *([each] for each in waiting)])
        run, waiting = [], []
        if isinstance(entry, ChangeSet):
            restates = entry.restates
            run, sizes = [entry], Counter({file.partition: file.size for file in entry.files})
        elif entry:
            yield [entry]


def _by_partition(sets: Iterable[ChangeSet]) -> dict[tuple[str | None, ...], list[DataFile]]:
    found: dict[tuple[str | None, ...], list[DataFile]] = {}
    for each in sets:
        for file in each.files:
            found.setdefault(file.partition, []).append(file)
    return found


def _joined(sets: Sequence[ChangeSet], files: list[DataFile]) -> ChangeSet:
    partial = any(each.has_partial_images for each in sets)
    return replace(
        sets[0], seq=sets[-1].seq, ts=sets[-1].ts, files=tuple(files), has_partial_images=partial
    )


def _read_ahead(
    stream: Stream, files: list[DataFile], readers: ThreadPoolExecutor
) -> Iterator[pa.Table]:
    """Read the files, and decode ahead while the writer encodes."""
    fields = [*CHANGE_FIELDS, *stream.schema(files[0].schema).fields]

    def read(file: DataFile) -> list[pa.Table]:
        return list(row_groups(stream.lake, file, fields))

    for groups in bounded_map(readers, read, files, _GROUP_BYTES // 2, lambda file: file.size):
        yield from groups
