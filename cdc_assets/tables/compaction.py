"""Joining a day's change files. They are in order already, so nothing needs sorting."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.archive import Day
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.copies import copied
from cdc_assets.lake.files import write_file
from cdc_assets.lake.stream import Stream
from cdc_assets.machine import cores
from cdc_assets.model.arrow import in_runs
from cdc_assets.model.schema import CHANGE_FIELDS, SEQ
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Repaired
from cdc_assets.storage.futures import bounded_map
from cdc_assets.storage.log import Commit
from cdc_assets.tables.later_columns import filled, outdated

FILE_BYTES = 128 << 20
# An Avro file is decoded whole.
_AVRO_FILE_BYTES = 32 << 20
# A consumer holds all the partitions of a change set at once.
_FILES_IN_MEMORY = 2
# A file of the open day is joined only into one with this many times its rows. So a row is
# written a few times, and the day has a few files of each size.
GROWTH = 6
# Rows that compress well would otherwise make a change set of any size.
_DECODED_BYTES = 1 << 30
_GROUP_BYTES = 32 << 20
_THREADS = min(4, cores())

# Files of one partition, in order, and the folder for the one file that they become.
Group = tuple[list[DataFile], str]
Join = Callable[[Stream, Commit, Sequence[Group]], list[DataFile]]


def compacted(stream: Stream, day: Day, commit: Commit, join: Join | None = None) -> Day:
    """Give a sealed day new files, all in one folder, which appear with the commit."""
    runs, lacking = list(_runs(day.entries, _limit(stream))), outdated(stream, day.files)
    if len(runs) == len(day.entries) and not stream.archive.outside(day) and not lacking:
        return replace(day, compacted=True)
    version, catalog = commit.unique(), stream.lake.config.catalog
    for_hive = catalog is not None and catalog.kind == "hive"
    folder = partial(layout.compacted_folder, stream.table, version, for_hive=for_hive)
    chosen = [(run, folder) for run in runs if isinstance(run[0], ChangeSet)]
    return replace(_rewritten(stream, day, commit, chosen, join), compacted=True, switch=None)


def partly_joined(
    stream: Stream, day: Day, commit: Commit, cuts: Collection[int], *, filling: bool
) -> Day:
    """Join those files of a day that are worth it, or with `filling` those that lack columns.

    No joined file has rows from both sides of a seq in `cuts`.
    """
    chosen = []
    for run in _runs(day.entries, _limit(stream), cuts):
        files = [file for each in _sets(run) for file in each.files]
        if filling and not outdated(stream, files):
            continue
        if joining := run if filling else _latest_tier(run):
            version = commit.unique()
            folder = partial(layout.compacted_folder, stream.table, version, for_hive=False)
            chosen.append((joining, folder))
    return _rewritten(stream, day, commit, chosen, None)


def _latest_tier(run: list[Entry]) -> list[Entry]:
    """Find the longest end of a run that is GROWTH times as large as each of its change sets."""
    rows = largest = 0
    start = len(run)
    for at in reversed(range(len(run))):
        if isinstance(entry := run[at], ChangeSet):
            # `erase` may have left no rows.
            rows, largest = rows + (entry.rows or 1), max(largest, entry.rows or 1)
            start = at if rows >= GROWTH * largest else start
    return run[start:]


def _rewritten(
    stream: Stream,
    day: Day,
    commit: Commit,
    runs: Sequence[tuple[list[Entry], Callable[[str], str]]],
    join: Join | None,
) -> Day:
    """Make one change set of each run. Its function gives the new folder for a file's path."""
    partitions = [_by_partition(_sets(run)) for run, _ in runs]
    groups = [
        (files, folder(files[0].path))
        for (_, folder), each in zip(runs, partitions, strict=True)
        for files in each.values()
    ]
    # An engine writes no file for no rows, which is what `erase` may have left.
    if join is None or not all(any(file.rows for file in files) for files, _ in groups):
        join = _join
    written = iter(join(stream, commit, groups))
    entries = {entry.seq: entry for entry in day.entries}
    repaired = list(day.repaired)
    for (run, _), keys in zip(runs, partitions, strict=True):
        files = [replace(next(written), partition=key) for key in keys]
        for entry in run:
            del entries[entry.seq]
        entries[run[-1].seq] = _joined(_sets(run), files)
        repaired += [each for each in run if isinstance(each, Repaired)]
    return replace(day, entries=tuple(map(entries.pop, sorted(entries))), repaired=tuple(repaired))


def _limit(stream: Stream) -> int:
    return FILE_BYTES if stream.lake.settings.format == "parquet" else _AVRO_FILE_BYTES


def _sets(run: Iterable[Entry]) -> list[ChangeSet]:
    return [entry for entry in run if isinstance(entry, ChangeSet)]


def needs_filling(stream: Stream, files: Sequence[DataFile]) -> bool:
    """Tell whether the one file that these become must get the columns that came later."""
    # Joining leaves out the columns that were filled in.
    joined = files if len(files) == 1 else (replace(file, filled_to=0) for file in files)
    return bool(outdated(stream, joined))


def _join(stream: Stream, commit: Commit, groups: Sequence[Group]) -> list[DataFile]:
    # Each DuckDB would take all the memory that one may have.
    one_at_a_time = threading.Lock()

    def write(group: Group) -> DataFile:
        files, folder = group
        if needs_filling(stream, files):
            from cdc_assets.engines import DuckDB

            with one_at_a_time, DuckDB(stream.lake) as engine:
                return filled(engine, stream, files, CHANGE_FIELDS, commit, folder, [SEQ])[0]
        schema = stream.schema(files[0].schema)
        path = layout.data_file(folder, commit.unique(), stream.lake.settings.format)
        if len(files) == 1:
            return copied(stream.lake, files[0], path, commit)
        rows = map(pa.concat_tables, in_runs(_read_ahead(stream, files, readers), _GROUP_BYTES))
        fields = [*CHANGE_FIELDS, *schema.stored_fields]
        return write_file(stream.lake, rows, fields, schema.version, path, commit.stage(path))

    with ThreadPoolExecutor(_THREADS) as readers, ThreadPoolExecutor(_THREADS) as writers:
        return list(writers.map(write, groups))


def _runs(
    entries: Iterable[Entry], limit: int, cuts: Collection[int] = ()
) -> Iterator[list[Entry]]:
    """Group the change sets that become one, with any `Repaired` between. Others stay alone."""
    run: list[Entry] = []
    waiting: list[Entry] = []
    sizes: Counter[tuple[str | None, ...]] = Counter()
    kind, decoded = None, 0
    for entry in [*entries, None]:
        if run and isinstance(entry, Repaired):
            waiting.append(entry)
            continue
        if run and isinstance(entry, ChangeSet) and _kind(entry) == kind:
            for file in entry.files:
                sizes[file.partition] += file.size
                decoded += file.decoded_size
            fits = max(sizes.values()) <= limit * 1.1 and sizes.total() <= limit * _FILES_IN_MEMORY
            cut = any(each.seq in cuts for each in (run[-1], *waiting))
            if fits and decoded <= _DECODED_BYTES and not cut:
                run, waiting = [*run, *waiting, entry], []
                continue
        yield from filter(None, [run, *([each] for each in waiting)])
        run, waiting = [], []
        if isinstance(entry, ChangeSet):
            kind, decoded = _kind(entry), sum(file.decoded_size for file in entry.files)
            run, sizes = [entry], Counter({file.partition: file.size for file in entry.files})
        elif entry:
            yield [entry]


def _kind(changes: ChangeSet) -> tuple[object, ...]:
    """Give what change sets must share to be joined."""
    return changes.restates, layout.partitioned_by(changes.files[0])


def _by_partition(sets: Iterable[ChangeSet]) -> dict[tuple[str | None, ...], list[DataFile]]:
    found: dict[tuple[str | None, ...], list[DataFile]] = {}
    for each in sets:
        for file in each.files:
            found.setdefault(file.partition, []).append(file)
    return found


def _joined(sets: Sequence[ChangeSet], files: list[DataFile]) -> ChangeSet:
    some = any(each.has_partial_images for each in sets)
    return replace(
        sets[0], seq=sets[-1].seq, ts=sets[-1].ts, files=tuple(files), has_partial_images=some
    )


def _read_ahead(
    stream: Stream, files: list[DataFile], readers: ThreadPoolExecutor
) -> Iterator[pa.Table]:
    """Read the files, and decode ahead while the writer encodes."""
    fields = [*CHANGE_FIELDS, *stream.schema(files[0].schema).fields]

    def read(file: DataFile) -> Iterable[pa.Table]:
        groups = row_groups(stream.lake, file, fields)
        # A file that was joined before may be too large to decode at once.
        return list(groups) if file.memory <= _GROUP_BYTES else groups

    for groups in bounded_map(readers, read, files, _GROUP_BYTES, lambda file: file.memory):
        yield from groups
