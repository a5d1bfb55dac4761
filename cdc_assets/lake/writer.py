"""The one writer of the streams: what the capture loop adds to a source's tables."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from cdc_assets.errors import DamagedFile, OutOfMemory
from cdc_assets.lake import layout, partitions, snapshots
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.mask_settings import check_names
from cdc_assets.lake.source_log import CHECKPOINT, REPARTITIONING, TABLES, SourceLog, schema_key
from cdc_assets.lake.stream import Segment, Stream
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.schema import Mask, TableSchema, continues
from cdc_assets.model.stream import (
    Cause,
    ChangeSet,
    Charset,
    Checkpoint,
    CopyOf,
    Entry,
    Gap,
    NewSchema,
    Reason,
    Repaired,
    RepairRequest,
    Reset,
    Skipped,
    Snapshot,
    SnapshotRequest,
    Table,
)
from cdc_assets.privacy.inheritance import Relatives, masked_schema
from cdc_assets.storage import documents

if TYPE_CHECKING:
    from cdc_assets.lake.changes import ChangeBuffer
    from cdc_assets.model.rows import Block

logger = logging.getLogger(__name__)
_RECENT_ENTRIES = 8
_SKIPS_LISTED = 10
_VACATING = (Cause.DROPPED, Cause.RENAMED)
# Yields the repair rows that do to a table what the reset at the end of its stream does.
Restate = Callable[[Stream], Iterator["Block"]]


class _UncommittedStream(Stream):
    def __init__(self, lake: Lake, table: Table, schemas: Mapping[int, TableSchema]) -> None:
        super().__init__(lake, table)
        self._new_schemas = schemas

    def schema(self, version: int | None = None) -> TableSchema:
        return self._new_schemas.get(version or self.table.schema) or super().schema(version)


class StreamWriter:
    """Changes a source's streams and tables. Nothing counts until `commit`.

    It is a context manager, and each of its methods is one transition of a table's state.
    """

    def __init__(self, lake: Lake, source: SourceLog, restate: Restate | None = None) -> None:
        self._restate_rows = restate
        self.lake = lake
        self.source = source
        self._exits = ExitStack()
        self.begin()
        self.seq, self.watermark = source.checkpoint.seq, source.checkpoint.watermark
        # Where the source has been read to, in its own terms.
        self.position: object = source.checkpoint.position
        self.tables = {table.name: table for table in source.tables()}

    def begin(self) -> None:
        """Start the next commit."""
        self._exits.close()
        self.attempt = self._exits.enter_context(self.source.log.begin())
        self._schemas: dict[tuple[TableName, int], TableSchema] = {}
        # By table, the seqs of the rows that restate a reset.
        self._restated: dict[TableName, list[range]] = {}
        self._changed: set[TableName] = set()
        self._entries: list[tuple[TableName, Entry]] = []
        self._buffer: ChangeBuffer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        self._exits.__exit__(*raised)

    @property
    def bytes(self) -> int:
        """The size in memory of all the rows appended."""
        return self._buffer.total if self._buffer else 0

    def schema(self, name: TableName) -> TableSchema:
        table = self.tables[name]
        return self._schemas.get((name, table.schema)) or self.source.schema(table)

    def advance(self, ts: int) -> None:
        """Say that the source has reached this time."""
        self.watermark = max(self.watermark, ts)

    def follow(self, name: TableName) -> Table:
        """Add a table that is new, or take a retired one back."""
        if name not in self.tables:
            table_id = self.lake.claim_table_id(self.source.id, name)
            self.tables[name] = Table(table_id, self.source.id, name)
        if (was := self.tables[name].retired) and was.cause in _VACATING:
            # The changes still add up to the rows that it had when it went.
            self._restate(name)
        skipped = [
            replace(each, until=each.until or self.watermark) for each in self.tables[name].skipped
        ]
        return self._update(name, retired=None, skipped=tuple(skipped))

    def define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None = None,
        *,
        masks_from: TableName,
        arriving: TableSchema | None = None,
        lossless: bool = False,
        or_resnapshot: Reason | None = None,
        confirmed: Mapping[str, Mask | None] | None = None,
    ) -> bool:
        """Give a table its next definition. False if its old rows do not carry over to that.

        In that case, given `or_resnapshot`, a gap comes first. `masks_from` is the table that it
        was copied or renamed from, or else its own name. After a rename, `arriving` is its schema.
        """
        table, config = self.follow(name), self.lake.config
        previous = self.schema(name) if table.schema else None
        relatives = Relatives(masks_from, self.tables.keys, self._schema_if_any, arriving)
        schema = masked_schema(
            config,
            name,
            definition,
            lineage,
            relatives,
            lossless=lossless,
            confirmed=confirmed or {},
        )
        carried = bool(previous and lineage and continues(previous, schema, lineage))
        if or_resnapshot and not carried:
            self.gap(name, or_resnapshot)
        if not previous:
            levels = partitions.configured(config, name, schema)
            self.set_partitions(name, levels, partitions.known_charset(self.lake))
        cascaded = any(key.on_delete or key.on_update for key in definition.foreign_keys)
        self._update(name, described=True, fault=None, cascaded=cascaded)
        if previous is None or replace(schema, version=previous.version) != previous:
            self._add(name, NewSchema(self._next(), self.watermark, schema.version))
            self._schemas[name, schema.version] = schema
            self.attempt.set(schema_key(table.id, schema.version), schema)
            self._update(name, schema=schema.version)
        return carried

    def set_described(self, name: TableName, described: bool) -> None:
        """Say whether the table's definition is known. If not, its rows are passed over."""
        self._update(name, described=described)

    def set_fault(self, name: TableName, fault: str | None) -> None:
        self._update(name, fault=fault)

    def set_changes_only(self, name: TableName, changes_only: bool) -> None:
        self._update(name, changes_only=changes_only)

    def set_incomplete(self, name: TableName, reason: Reason | None) -> None:
        self._update(name, incomplete=reason)

    def set_repairs(self, name: TableName, repairs: Sequence[RepairRequest]) -> None:
        gone = (each for each in self.tables[name].repairs if each not in repairs)
        self.attempt.delete_after_grace(each.file.path for each in gone if each.file)
        self._update(name, repairs=tuple(repairs))

    def set_partitions(self, name: TableName, levels: tuple[str, ...], charset: Charset) -> None:
        self._update(name, partition_by=levels, folder_charset=charset)

    def set_recent(self, name: TableName, entries: Sequence[Entry]) -> None:
        """Cut the table's segments off. The archive has all that came before these entries."""
        self._update(name, recent=tuple(entries), earlier=None)

    def append(self, block: "Block", clock: int) -> None:
        """Add a block's rows. `clock` is the source's time now, which no `_cdc_ts` may pass."""
        # Imported here, so that a capture with no rows does without Arrow.
        from cdc_assets.lake.changes import ChangeBuffer

        if self._buffer is None:
            self._buffer = self._exits.enter_context(ChangeBuffer(self.lake, self.attempt))
        targets = {
            each.table: (self.tables[each.table], self.schema(each.table)) for each in block.tables
        }
        self.watermark = self._buffer.add(block, targets, self.seq + 1, self.watermark, clock)
        self.seq += block.count

    def gap(
        self,
        name: TableName,
        reason: Reason,
        retries: int = 0,
        renamed_from: TableName | None = None,
    ) -> None:
        """Ask for a snapshot of the table that is begun after this point."""
        earlier, seq = self.follow(name).snapshot_request, self._next()
        self._add(name, Gap(seq, self.watermark, reason, renamed_from))
        self._drop_requests(name)
        since = earlier.since if earlier else self.watermark
        self._update(name, snapshot_request=SnapshotRequest(seq, reason, since, retries=retries))

    def allow_withdrawal(self, name: TableName) -> None:
        """Say that the stream tells the rows without the snapshot that was just asked for."""
        request = self.tables[name].snapshot_request
        assert request
        self._update(name, snapshot_request=replace(request, optional=True))

    def copy_from(self, name: TableName, rows: CopyOf) -> None:
        """Have the snapshot that was just asked for copied from another table of the lake."""
        request = self.tables[name].snapshot_request
        assert request
        self._update(name, snapshot_request=replace(request, copy_of=rows))

    def empty(self, name: TableName, reason: Reason, renamed_to: TableName | None = None) -> None:
        """Say that from here the table has no rows."""
        if self.tables[name].changes_only:
            if reason.cause is Cause.TRUNCATED:
                self.note_skipped(name, Skipped(self.watermark, self.watermark, "it was truncated"))
            self.gap(name, reason)
            return
        reset = Reset(
            0, self.watermark, reason, self.tables[name].schema, self.seq, None, renamed_to
        )
        # A table that has gone keeps the rows that it had last, and so do its changes.
        if reason.cause is not Cause.DROPPED and not renamed_to:
            self._restate(name, reset)
        seq = self._next()
        self._add(name, replace(reset, seq=seq, replay_from=seq))
        self._drop_requests(name)
        self._update(name, fault=None, incomplete=None)

    def publish(self, name: TableName, snapshot: Snapshot, replay_from: int) -> None:
        """Meet the table's request with its finished snapshot."""
        table = self.tables[name]
        assert table.snapshot_request
        reason = table.snapshot_request.reason
        manifest = layout.snapshot_manifest(table, table.snapshot_request.seq)
        reset = Reset(0, self.watermark, reason, table.schema, replay_from, manifest)
        self._restate(name, reset)
        self._add(name, replace(reset, seq=self._next()))
        raw = table.raw or any(file.raw for file in snapshot.files)
        self._update(name, snapshot_request=None, fault=None, incomplete=None, raw=raw)

    def repaired(self, name: TableName, since: int) -> None:
        self._add(name, Repaired(self._next(), self.watermark, since))

    def retire(self, name: TableName, reason: Reason) -> None:
        self._drop_requests(name)
        self._update(name, retired=reason, described=False, fault=None)
        if reason.cause in (Cause.DESELECTED, Cause.GONE):
            # A table that is found gone may have been so since the last commit.
            self.note_skipped(name, Skipped(self.source.checkpoint.watermark, None, reason.text))

    def note_skipped(self, name: TableName, skipped: Skipped) -> None:
        self._update(name, skipped=(*self.tables[name].skipped, skipped)[-_SKIPS_LISTED:])

    def correct_name(self, old: TableName, new: TableName) -> None:
        """Change the letter case of a table's name, before it has had any rows. Its id stays."""

        def own(name: TableName) -> TableName:
            return new if name == old else name

        self.tables[new] = replace(self.tables.pop(old), name=new)
        self._schemas = {(own(name), at): each for (name, at), each in self._schemas.items()}
        self._restated = {own(name): each for name, each in self._restated.items()}
        self._entries = [(own(name), entry) for name, entry in self._entries]
        self._changed.discard(old)
        self._changed.add(new)

    def forget(self, name: TableName) -> None:
        """Remove a table's state and schemas."""
        table = self.tables.pop(name)
        self.attempt.set(TABLES + table.id, None)
        self.attempt.set(REPARTITIONING + table.id, None)
        for version in range(1, table.schema + 1):
            self.attempt.set(schema_key(table.id, version), None)

    def commit(self) -> list[tuple[Table, ChangeSet]]:
        """Commit all this together with `position`, and return the new rows."""
        if self._schemas:
            self._check_masks()
        written = self._marked(self._buffer.finish() if self._buffer else [])
        added: dict[TableName, list[Entry]] = {name: [] for name in self._changed}
        for name, entry in sorted([*self._entries, *written], key=lambda pair: pair[1].seq):
            added.setdefault(name, []).append(entry)
        for name, entries in added.items():
            table = self.tables[name] = self._extended(self.tables[name], entries)
            self.attempt.set(TABLES + table.id, table)
        times = (getattr(entry, "first_ts", entry.ts) for each in added.values() for entry in each)
        first_ts = self.source.checkpoint.first_ts or min(times, default=0)
        position = documents.raw(self.position)
        self.attempt.set(CHECKPOINT, Checkpoint(self.seq, self.watermark, position, first_ts))
        self.attempt.commit()
        return [(self.tables[name], changes) for name, changes in written]

    def _schema_if_any(self, name: TableName) -> TableSchema | None:
        return self.schema(name) if name in self.tables and self.tables[name].schema else None

    def _restate(self, name: TableName, reset: Reset | None = None) -> None:
        """Append what a reset does as repair rows, so that a table's changes add up to its rows."""
        table = self.tables[name]
        entries = [*table.recent, *(entry for each, entry in self._entries if each == name)]
        # Any other entries may be in segments, or only in the archive.
        whole = any(isinstance(each, NewSchema) and each.version == 1 for each in entries)
        first_load = whole and not any(isinstance(each, Reset) for each in entries)
        if first_load or not self._restate_rows:
            return
        stream, first = self._uncommitted(name, reset), self.seq + 1
        try:
            for block in self._restate_rows(stream):
                self.append(block, self.watermark)
        except (DamagedFile, OutOfMemory) as error:
            logger.warning("The changes of %s leave out what a reset did to it. %s", name, error)
            why = "its earlier rows could not be read, to tell what a reset did to them"
            self.note_skipped(name, Skipped(self.watermark, self.watermark, why))
        if self._buffer:
            self._buffer.flush(name)
        self._restated.setdefault(name, []).append(range(first, self.seq + 1))

    def _uncommitted(self, name: TableName, reset: Reset | None) -> Stream:
        """Open a table's stream as it would be if this commit, and then this reset, were made."""
        table = self.tables[name]
        written = self._marked(self._buffer.finish([name]) if self._buffer else [])
        staged = self.attempt.staged()
        added = [entry for each, entry in self._entries if each == name]
        for changes in (changes for each, changes in written if each == name):
            files = (replace(file, path=staged[file.path]) for file in changes.files)
            added.append(replace(changes, files=tuple(files)))
        added.sort(key=lambda entry: entry.seq)
        added += [replace(reset, seq=self.seq + 1)] if reset else []
        schemas = {version: each for (of, version), each in self._schemas.items() if of == name}
        return _UncommittedStream(
            self.lake, replace(table, recent=(*table.recent, *added)), schemas
        )

    def _marked(
        self, written: list[tuple[TableName, ChangeSet]]
    ) -> list[tuple[TableName, ChangeSet]]:
        return [
            (
                name,
                replace(changes, restates=True)
                if any(changes.seq in each for each in self._restated.get(name, ()))
                else changes,
            )
            for name, changes in written
        ]

    def _update(self, name: TableName, **fields: Any) -> Table:
        self.tables[name] = replace(self.tables[name], **fields)
        self._changed.add(name)
        return self.tables[name]

    def _check_masks(self) -> None:
        def schema_of(table: Table) -> TableSchema:
            if table.source == self.source.id:
                return self.schema(table.name)
            return self.lake.source_by_id(table.source).schema(table)

        if any(each.has_masks for each in self.lake.config.tables.values()):
            others = [t for t in self.lake.tables(retired=True) if t.source != self.source.id]
            check_names(self.lake, [*self.tables.values(), *others], schema_of)

    def _next(self) -> int:
        self.seq += 1
        return self.seq

    def _add(self, name: TableName, entry: Entry) -> None:
        if self._buffer:
            self._buffer.flush(name)
        self._entries.append((name, entry))

    def _drop_requests(self, name: TableName) -> None:
        if self.tables[name].snapshot_request:
            self.attempt.delete_after_grace([snapshots.folder(self.tables[name])])
        self.set_repairs(name, ())
        self._update(name, snapshot_request=None)

    def _extended(self, table: Table, entries: list[Entry]) -> Table:
        sets = [entry for entry in entries if isinstance(entry, ChangeSet)]
        recent, earlier = (*table.recent, *entries), table.earlier
        if len(recent) > _RECENT_ENTRIES:
            path = layout.segment(table, self.attempt.unique())
            segment = documents.encode(Segment(recent[:-1], earlier))
            self.attempt.upload(self.attempt.stage(path), segment)
            recent, earlier = recent[-1:], path
        return replace(
            table,
            recent=recent,
            earlier=earlier,
            changes=table.changes + sum(each.rows for each in sets),
            raw=table.raw or any(file.raw for each in sets for file in each.files),
        )
