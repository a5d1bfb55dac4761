"""Rewriting every file of a table that holds something, and leaving no copy of the old ones."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.catalog import register
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout
from cdc_assets.lake.archive import RetentionHorizon
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.deletes import folding_deletes
from cdc_assets.lake.files import read_file, write_file
from cdc_assets.lake.guards import guard_while_switching
from cdc_assets.lake.rereading import rereading
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import to_text
from cdc_assets.model.schema import CHANGE_FIELDS, ROW_FIELDS, Field
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Range, Reset, Snapshot, Table
from cdc_assets.sources.requests import DropPendingValues, DropSegments
from cdc_assets.sources.submit import purge, submit
from cdc_assets.steps.clean import remove_void_snapshots
from cdc_assets.storage import documents
from cdc_assets.storage.log import Commit
from cdc_assets.storage.retry import retry
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.changes import archive_entries, release, replaced_folders
from cdc_assets.tables.changes_folder import switch_now
from cdc_assets.tables.deltas import spread_recent
from cdc_assets.tables.precedence import with_precedence
from cdc_assets.tables.registry import CHANGES, DERIVED, of_rows

Edit = Callable[[pa.Table], pa.Table]
_MOST_PASSES = 8
_FIRST_MANIFEST = "manifest.json"


class Editor(Protocol):
    def edits(self, files: Sequence[DataFile], own: Sequence[Field]) -> dict[DataFile, Edit]:
        """Give the edits of those files that must change, of one change set, snapshot or range."""


def file_groups(stream: Stream) -> Iterator[tuple[Sequence[DataFile], Sequence[Field]]]:
    """Yield all of a table's files in the groups that an `Editor` gets, with their own fields."""
    for entry in stream.entries():
        if isinstance(entry, ChangeSet):
            yield entry.files, CHANGE_FIELDS
        elif isinstance(entry, Reset):
            yield stream.snapshot(entry), ROW_FIELDS
    for kind in of_rows():
        for rows in kind.parts(stream.lake, stream.table).values():
            groups = [*(each.files for each in rows.ranges), rows.recent]
            yield from ((_data_files(files), kind.own_fields) for files in groups)


def _data_files(files: Sequence[DataFile]) -> list[DataFile]:
    """Leave out the delete files that hold only positions, which a rewrite would shift."""
    return [file for file in files if not file.deletes_from]


def _folder(file: DataFile) -> str:
    return layout.folder_of(file.path)


def redact(lake: Lake, table: Table, editor: Editor) -> int:
    """Rewrite the table's files, and count them. After a crash, doing it again finishes it.

    That is complete if the settings fence has stopped the other runs.
    """
    run = _Redaction(lake, table, editor)
    rereading(lake, partial(_rewrite_all, run))
    return run.files


def redact_until_clean(lake: Lake, table: Table, editor: Editor) -> int:
    """Redact a table beside other runs, which may copy old rows into a log that is done.

    Each pass commits to every log of the table, so that a run which read the old files either
    loses or has committed before the next pass looks.
    """
    files = redact(lake, table, editor)
    for _ in range(_MOST_PASSES):
        if not (more := redact(lake, table, editor)):
            return files
        files += more
    raise CdcError(
        f"New files of {table.name} keep getting those rows.",
        "Check that nothing writes them in MySQL, and run this again.",
    )


def _rewrite_all(run: "_Redaction") -> None:
    lake, table = run.lake, run.lake.latest(run.table)
    lake.fence.extend(kind.log(lake, table) for kind in DERIVED)
    if table.snapshot_request or any(each.file for each in table.repairs):
        submit(lake, table.source, DropPendingValues((table.name,)))
        table = lake.latest(table)
    retry(lambda: archive_entries(lake, table, sealed_only=False))
    # The stream comes first: what is derived meanwhile is then either clean or overtaken.
    retry(run.stream)
    # The changes folder still has the files that compaction has replaced.
    switch_now(lake, table)
    for kind in of_rows():
        for step in (run.derived, run.bounds):
            with_precedence(partial(kind.log, lake, table), partial(step, kind))
    if _names_partitions(Stream(lake, lake.latest(table))):
        submit(lake, table.source, DropSegments((table.name,)))
    replaced = replaced_folders(lake, table)
    for kind in DERIVED:
        consumer = Consumer(lake, kind.consumer)
        if (noted := consumer.progress.get(table.id)) and (rows := kind.rows(lake, table)):
            consumer.put({table.id: replace(noted, rows=rows.rows)})
        if noted or kind is CHANGES:
            consumer.touch(table)
    faults = register(lake, [table], purge=True)
    retry(partial(release, lake, table, replaced))
    remove_void_snapshots(lake, table)
    for kind in DERIVED:
        kind.log(lake, table).tidy(everything=True)
    purge(lake, table.source)
    # Glue's copies of the old files go only once their originals have.
    faults = faults or register(lake, [table], again=True)
    if faults:
        raise CdcError(
            f"The files of {table.name} were rewritten, but the catalog still names the old ones: "
            f"{' '.join(map(str, faults.values()))} Once it is back, run: cdc-assets sync"
        )


def _names_partitions(stream: Stream) -> bool:
    """Tell whether capture's own entries have paths with the values of partitions."""
    entries = (entry for _, each in stream.segments(stream.archive.seq) for entry in each.entries)
    return any(isinstance(entry, ChangeSet) and entry.files[0].partition for entry in entries)


class _Redaction:
    def __init__(self, lake: Lake, table: Table, editor: Editor) -> None:
        self.lake, self.table, self.editor = lake, table, editor
        self.schema = Stream(lake, table).schema
        self.files = 0
        self._removed: list[str] = []
        self._switching: set[str] = set()

    def stream(self) -> None:
        stream = Stream(self.lake, self.table)
        archived = stream.archive
        with archived.log.begin() as commit:

            def cleaned(entry: Entry) -> Entry:
                if isinstance(entry, ChangeSet):
                    return self._changes(entry, commit)
                return self._reset(stream, entry, commit) if isinstance(entry, Reset) else entry

            if (horizon := archived.horizon) and isinstance(horizon.reset, Reset):
                archived.put_horizon(
                    commit, RetentionHorizon(horizon.dt, self._reset(stream, horizon.reset, commit))
                )
            for dt, day in archived.days().items():
                if (entries := tuple(map(cleaned, day.entries))) != day.entries:
                    archived.put(commit, dt, replace(day, entries=entries, switch=None))
            while self._switching:
                guard_while_switching(commit, self._switching.pop(), self.lake.settings.format)
            commit.commit()
        archive.prune_partitions(self.lake, self._removed)
        for reset in (each for each in archived.entries() if isinstance(each, Reset)):
            if reset.snapshot and not reset.snapshot.endswith(f"/{_FIRST_MANIFEST}"):
                # What it says of the old files may hold values too.
                first = f"{layout.folder_of(reset.snapshot)}/{_FIRST_MANIFEST}"
                self.lake.store.replace(first, documents.encode(Snapshot(stream.snapshot(reset))))

    def _changes(self, changes: ChangeSet, commit: Commit) -> ChangeSet:
        """Rewrite a change set beside its old files, since capture may go on adding to that day."""
        edits = self.editor.edits(changes.files, CHANGE_FIELDS)
        files = self._replaced(changes.files, edits, CHANGE_FIELDS, commit)
        commit.delete_now(file.path for file in edits)
        self._switching |= {layout.folder_of(file.path) for file in edits}
        self._removed += [file.path for file in edits]
        if not files:
            # Consumers count on the entry, and on a file in it.
            first, nulls = changes.files[0], (None,) * len(changes.files[0].partition)
            folder = layout.below_day(first.path, layout.partitioned_by(first), nulls)
            empty = self._write([], first, CHANGE_FIELDS, folder, commit)
            files = (replace(empty, partition=nulls),)
        return replace(changes, files=files)

    def _reset(self, stream: Stream, reset: Reset, commit: Commit) -> Reset:
        if not reset.snapshot:
            return reset
        files, folder = stream.snapshot(reset), layout.folder_of(reset.snapshot)
        # Whatever else its readers left there holds values too, such as the bounds of chunks.
        there = {f"{folder}/{name}" for name in self.lake.store.names(folder)}
        # A slower reader of the same snapshot removes the files that the first manifest lacks. So
        # that manifest stays, and new files go where no reader looks.
        first, rewritten = f"{folder}/{_FIRST_MANIFEST}", f"{folder}/rewritten"
        needed = {first, rewritten, reset.snapshot, *(file.path for file in files)}
        commit.delete_now(there - needed)
        if not (edits := self.editor.edits(files, ROW_FIELDS)):
            return reset
        manifest = layout.data_file(folder, commit.unique(), "json")
        result: list[DataFile] = []
        for file in files:
            into = rewritten if file in edits else None
            result += self._replaced([file], edits, ROW_FIELDS, commit, into)
        snapshot = Snapshot(tuple(result))
        self.lake.store.write(commit.stage(manifest), documents.encode(snapshot))
        commit.delete_now({reset.snapshot, *(file.path for file in edits)} - {first})
        return replace(reset, snapshot=manifest)

    def _replaced(
        self,
        files: Sequence[DataFile],
        edits: dict[DataFile, Edit],
        own: Sequence[Field],
        commit: Commit,
        folder: str | None = None,
    ) -> tuple[DataFile, ...]:
        """Apply edits, leaving out files with no rows. With a `folder`, all files move there."""
        result = []
        for file in files:
            if edit := edits.get(file):
                fields = [*own, *self.schema(file.schema).fields]
                groups = filter(len, map(edit, row_groups(self.lake, file, fields)))
                self.files += 1
                if (first := next(groups, None)) is not None:
                    rows = itertools.chain([first], groups)
                    beside = folder or layout.folder_of(file.path)
                    result.append(self._write(rows, file, own, beside, commit))
            elif folder:
                path = layout.data_file(folder, commit.unique())
                self.lake.store.copy(file.path, commit.stage(path))
                result.append(replace(file, path=path))
            else:
                result.append(file)
        return tuple(result)

    def _write(
        self,
        rows: Iterable[pa.Table],
        like: DataFile,
        own: Sequence[Field],
        folder: str,
        commit: Commit,
    ) -> DataFile:
        path = layout.data_file(folder, commit.unique(), like.path.rpartition(".")[2])
        fields = [*own, *self.schema(like.schema).stored_fields]
        bounded = [field for field in fields if field.id in {each.field_id for each in like.bounds}]
        staged = commit.stage(path)
        file = write_file(self.lake, rows, fields, like.schema, path, staged, bounded=bounded)
        return replace(file, partition=like.partition, kind=like.kind, own_folder=like.own_folder)

    def derived(self, kind: DerivedTable) -> None:
        """Rewrite row sets. It always commits, so that a writer that read the old files loses."""
        log, own = kind.log(self.lake, self.table), kind.own_fields
        spread_recent(kind, Stream(self.lake, self.table), log)
        with log.begin() as commit:
            for part, rows in log.items(kind.key):
                ranges = []
                for each in rows.ranges:
                    files = each.files
                    if edits := self.editor.edits(data := _data_files(each.files), own):
                        edits = folding_deletes(self.lake, files, edits)
                        commit.delete_after_grace({layout.folder_of(file.path) for file in files})
                        files = ()
                        # A delta file stays apart, since Hive reads a folder whole.
                        for _, beside in itertools.groupby(data, _folder):
                            into = kind.folder(self.table, commit.unique(), part)
                            files += self._replaced(list(beside), edits, own, commit, into)
                    ranges.append(Range(each.low, files))
                commit.set(kind.key + part, replace(rows, ranges=tuple(ranges)))
            commit.commit()

    def bounds(self, kind: DerivedTable) -> None:
        """Make each range's bound the key of its first row, and not of one that may be gone."""
        log = kind.log(self.lake, self.table)
        for part, rows in log.items(kind.key):
            key = self.schema(rows.schema).key_fields
            if len(rows.ranges) < 2 or not rows.order or not key:
                continue
            ranges, order = [rows.ranges[0]], [(each.name, "ascending", "at_start") for each in key]
            for each in (each for each in rows.ranges[1:] if each.files):
                keys = pa.concat_tables(
                    read_file(self.lake, file, key) for file in _data_files(each.files)
                )
                low = keys.sort_by(order).slice(0, 1).columns
                ranges.append(Range(tuple(to_text(one.chunk(0))[0] for one in low), each.files))
            with log.begin() as commit:
                commit.set(kind.key + part, replace(rows, ranges=tuple(ranges)))
                commit.commit()
