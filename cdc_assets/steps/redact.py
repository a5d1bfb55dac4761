"""Rewriting every file of a table that holds something, and leaving no copy of the old ones."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.catalog import register
from cdc_assets.errors import CdcError
from cdc_assets.lake import Lake, archive, layout
from cdc_assets.lake.archive import RetentionHorizon
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.files import read_file, write_file
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.arrow import to_text
from cdc_assets.model.schema import CHANGE_FIELDS, ROW_FIELDS, Field
from cdc_assets.model.stream import (
    ChangeSet,
    DataFile,
    Entry,
    Range,
    RepairRequest,
    Reset,
    RowSet,
    Snapshot,
    Table,
)
from cdc_assets.steps import merge
from cdc_assets.steps.clean import remove_void_snapshots
from cdc_assets.steps.compact import archive_entries, release, replaced_folders
from cdc_assets.steps.days import fresh, note_moved, retried
from cdc_assets.storage import documents
from cdc_assets.storage.log import Commit, Log
from cdc_assets.tables import derived

Edit = Callable[[pa.Table], pa.Table]


class Editor(Protocol):
    def edits(self, files: Sequence[DataFile], own: Sequence[Field]) -> dict[DataFile, Edit]:
        """For those files that must change. They are one change set, snapshot or range."""


def redact(lake: Lake, table: Table, editor: Editor) -> int:
    """Returns the number of files rewritten. After a crash, doing it again finishes it."""
    retried(_void_requests, lake, table)
    table = fresh(lake, table)
    retried(lambda: archive_entries(lake, table, sealed_only=False))
    run = _Redaction(lake, table, editor)
    # The stream comes first: what is derived meanwhile is then either clean or overtaken.
    for step in (run.stream, run.current, run.daily, run.history):
        retried(step)
    retried(lambda: run.bounds(lake.current_log(table), "current"))
    retried(lambda: run.bounds(derived.history_log(lake, table), derived.VALID))
    retried(_drop_segments, lake, table)
    replaced = replaced_folders(lake, table)
    for consumer in (archive.CONSUMER, merge.CONSUMER, derived.DAILY, derived.HISTORY):
        if consumer == archive.CONSUMER or table.id in lake.progress(consumer):
            note_moved(lake, consumer, [table])
    if (current := lake.current(table)) and (noted := lake.progress(merge.CONSUMER).get(table.id)):
        lake.note_progress(merge.CONSUMER, {table.id: replace(noted, rows=current.rows)})
    faults = register(lake, [table])
    retried(release, lake, table, replaced)
    remove_void_snapshots(lake, table)
    for kind in ("archive", "current", derived.DAILY, derived.HISTORY):
        lake.log(layout.table_log(table, kind)).tidy(everything=True)
    lake.source_by_id(table.source).log.tidy(everything=True)
    # Glue's copies of the old files go only once their originals have.
    faults = faults or register(lake, [table], again=True)
    if faults:
        raise CdcError(
            f"The files of {table.name} were rewritten, but the catalog still names the old ones: "
            f"{' '.join(faults.values())} Once it is back, run: cdc-assets sync"
        )
    return run.files


def _void_requests(lake: Lake, table: Table) -> None:
    """A snapshot under way and a list of doubted keys hold values too. Both can be made anew."""
    table = fresh(lake, table)
    if not table.snapshot_request and not any(doubt.file for doubt in table.repairs):
        return
    source = lake.source_by_id(table.source)
    with StreamWriter(lake, source) as writer:
        if table.snapshot_request:
            writer.gap(table.name, table.snapshot_request.reason)
        else:
            writer.attempt.delete_after_grace(
                doubt.file.path for doubt in table.repairs if doubt.file
            )
            repairs = tuple(
                RepairRequest(each.seq, each.ts, each.reason, writer.attempt.unique())
                for each in table.repairs
            )
            writer.update(table.name, repairs=repairs)
        writer.commit(source.checkpoint.position)


def _drop_segments(lake: Lake, table: Table) -> None:
    """Capture's own entries name the old files, and so the values of their partitions."""
    stream = Stream(lake, fresh(lake, table))
    segments = dict(stream.segments(stream.archive.seq))
    entries = (entry for segment in segments.values() for entry in segment.entries)
    if not any(isinstance(entry, ChangeSet) and entry.files[0].partition for entry in entries):
        return
    with StreamWriter(lake, stream.source) as writer:
        writer.attempt.delete_after_grace(filter(None, segments))
        recent = tuple(stream.entries(stream.archive.seq - 1))
        writer.update(table.name, recent=recent, earlier=None)
        writer.commit(stream.source.checkpoint.position)


class _Redaction:
    def __init__(self, lake: Lake, table: Table, editor: Editor) -> None:
        self.lake, self.table, self.editor = lake, table, editor
        self.schema = Stream(lake, table).schema
        self.files = 0
        self._removed: list[str] = []

    def stream(self) -> None:
        stream = Stream(self.lake, self.table)
        archived = stream.archive
        with archived.log.begin() as commit:

            def cleaned(entry: Entry) -> Entry:
                if isinstance(entry, ChangeSet):
                    return self._changes(entry, commit)
                return self._reset(stream, entry, commit) if isinstance(entry, Reset) else entry

            if floor := archived.horizon:
                archived.put_horizon(
                    commit, RetentionHorizon(floor.dt, self._reset(stream, floor.reset, commit))
                )
            for dt, day in archived.days().items():
                if (entries := tuple(map(cleaned, day.entries))) != day.entries:
                    archived.put(commit, dt, replace(day, entries=entries))
            commit.commit()
        archive.prune_partitions(self.lake, self._removed)

    def current(self) -> None:
        def folder(_: str, name: str) -> str:
            return layout.range_folder(self.table, name)

        self._stored(self.lake.current_log(self.table), "current", ROW_FIELDS, folder)

    def daily(self) -> None:
        def folder(dt: str, name: str) -> str:
            return derived.day_folder(self.table, dt, name)

        self._stored(derived.daily_log(self.lake, self.table), derived.DAYS, ROW_FIELDS, folder)

    def history(self) -> None:
        def folder(_: str, name: str) -> str:
            return derived.history_folder(self.table, name)

        log = derived.history_log(self.lake, self.table)
        self._stored(log, derived.VERSIONS, derived.HISTORY_FIELDS, folder)

    def _changes(self, changes: ChangeSet, commit: Commit) -> ChangeSet:
        """The new files lie beside the old ones, since capture may go on adding to that day."""
        edits = self.editor.edits(changes.files, CHANGE_FIELDS)
        files = self._replaced(changes.files, edits, CHANGE_FIELDS, commit)
        commit.delete_now(file.path for file in edits)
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
        needed = {reset.snapshot, *(file.path for file in files)}
        commit.delete_now({f"{folder}/{name}" for name in self.lake.store.names(folder)} - needed)
        if not (edits := self.editor.edits(files, ROW_FIELDS)):
            return reset
        manifest = layout.data_file(folder, commit.unique(), "json")
        snapshot = Snapshot(self._replaced(files, edits, ROW_FIELDS, commit))
        self.lake.store.write(commit.stage(manifest), documents.encode(snapshot))
        commit.delete_now([reset.snapshot, *(file.path for file in edits)])
        return replace(reset, snapshot=manifest)

    def _replaced(
        self,
        files: Sequence[DataFile],
        edits: dict[DataFile, Edit],
        own: Sequence[Field],
        commit: Commit,
        folder: str | None = None,
    ) -> tuple[DataFile, ...]:
        """With a `folder`, all the files move there. Those left without rows are left out."""
        kept = []
        for file in files:
            if edit := edits.get(file):
                fields = [*own, *self.schema(file.schema).fields]
                groups = filter(len, map(edit, row_groups(self.lake, file, fields)))
                self.files += 1
                if (first := next(groups, None)) is not None:
                    rows = itertools.chain([first], groups)
                    beside = folder or layout.folder_of(file.path)
                    kept.append(self._write(rows, file, own, beside, commit))
            elif folder:
                path = layout.data_file(folder, commit.unique())
                self.lake.store.copy(file.path, commit.stage(path))
                kept.append(replace(file, path=path))
            else:
                kept.append(file)
        return tuple(kept)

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
        file = write_file(self.lake, rows, fields, like.schema, path, commit.stage(path))
        return replace(file, partition=like.partition, patch=like.patch)

    def _stored(
        self, log: Log, prefix: str, own: Sequence[Field], folder: Callable[[str, str], str]
    ) -> None:
        """It always commits, so that a writer that has read the old files loses its race."""
        with log.begin() as commit:
            for rest, rows in log.items(prefix, RowSet):
                ranges = []
                for each in rows.ranges:
                    files = each.files
                    if edits := self.editor.edits(files, own):
                        commit.delete_after_grace({layout.folder_of(file.path) for file in files})
                        into = folder(rest, commit.unique())
                        files = self._replaced(files, edits, own, commit, into)
                    ranges.append(Range(each.low, files))
                commit.set(prefix + rest, replace(rows, ranges=tuple(ranges)))
            commit.commit()

    def bounds(self, log: Log, name: str) -> None:
        """A range's bound is a key, maybe of a row long gone. Make it that of its first row."""
        rows = log.get(name, RowSet)
        if not rows or len(rows.ranges) < 2 or not (key := self.schema(rows.schema).key_fields):
            return
        first, *others = rows.ranges
        ranges = [first]
        order = [(field.name, "ascending", "at_start") for field in key]
        for each in (each for each in others if each.files):
            keys = pa.concat_tables(read_file(self.lake, file, key) for file in each.files)
            low = keys.sort_by(order).slice(0, 1)
            ranges.append(
                Range(tuple(to_text(column.chunk(0))[0] for column in low.columns), each.files)
            )
        with log.begin() as commit:
            commit.set(name, replace(rows, ranges=tuple(ranges)))
            commit.commit()
