"""The one writer of the streams: what a source adds to its tables in one commit."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from cdc_assets.lake import layout, partitions, snapshots
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.mask_settings import check_names
from cdc_assets.lake.source_log import CHECKPOINT, TABLES, SourceLog, schema_key
from cdc_assets.lake.stream import Segment
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.schema import TableSchema, continues
from cdc_assets.model.stream import (
    ChangeSet,
    Checkpoint,
    CopyOf,
    Entry,
    Gap,
    NewSchema,
    Repaired,
    Reset,
    Snapshot,
    SnapshotRequest,
    Table,
)
from cdc_assets.privacy import masks
from cdc_assets.storage import documents

if TYPE_CHECKING:
    from cdc_assets.lake.changes import ChangeBuffer
    from cdc_assets.model.rows import Block

_RECENT_ENTRIES = 8


class StreamWriter:
    """A context manager for one commit. Nothing counts unless `commit` is called in it."""

    def __init__(self, lake: Lake, source: SourceLog) -> None:
        self.lake = lake
        self.source = source
        self.seq, self.ts = source.checkpoint.seq, source.checkpoint.watermark
        self.tables = {table.name: table for table in source.tables()}
        self._schemas: dict[TableName, TableSchema] = {}
        self._changed: set[TableName] = set()
        self._entries: list[tuple[TableName, Entry]] = []
        self._buffer: ChangeBuffer | None = None
        self._exits = ExitStack()
        self.attempt = self._exits.enter_context(source.log.begin())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._exits.__exit__(kind, error, trace)

    @property
    def bytes(self) -> int:
        """The size in memory of all the rows appended."""
        return self._buffer.total if self._buffer else 0

    def schema(self, name: TableName) -> TableSchema:
        if name not in self._schemas:
            self._schemas[name] = self.source.schema(self.tables[name])
        return self._schemas[name]

    def advance(self, ts: int) -> None:
        """Say that the source has reached this time."""
        self.ts = max(self.ts, ts)

    def update(self, name: TableName, **fields: Any) -> Table:
        """Change a table's state. A new table is added."""
        if name not in self.tables:
            table_id = self.lake.claim_table_id(self.source.id, name)
            self.tables[name] = Table(table_id, self.source.id, name)
        self.tables[name] = replace(self.tables[name], **fields)
        self._changed.add(name)
        return self.tables[name]

    def define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None = None,
        *,
        lossless: bool = False,
        or_resnapshot: str | None = None,
        like: TableName | None = None,
        unmask: Collection[str] = (),
    ) -> bool:
        """Give a table its next definition. False if its old rows do not carry over to that.

        In that case, given a reason in `or_resnapshot`, a gap comes first. The table inherits the
        masks of `like`, which it was copied or renamed from.
        """
        table = self.update(name)
        previous = self.schema(name) if table.schema else None
        schema = masks.masked_schema(
            self.lake.config,
            name,
            previous,
            definition,
            lineage,
            like,
            self.tables,
            self.schema,
            lossless=lossless,
            unmask=unmask,
        )
        carried = bool(previous and lineage and continues(previous, schema, lineage))
        if or_resnapshot and not carried:
            self.gap(name, or_resnapshot)
        partition_by = table.partition_by
        if not previous:
            partition_by = partitions.configured(self.lake.config, name, schema)
        cascaded = any(key.on_delete or key.on_update for key in definition.foreign_keys)
        self.update(
            name,
            described=True,
            retired=None,
            fault=None,
            cascaded=cascaded,
            partition_by=partition_by,
        )
        if previous is None or replace(schema, version=previous.version) != previous:
            self._add(name, NewSchema(self._next(), self.ts, schema.version))
            self._schemas[name] = schema
            self.attempt.set(schema_key(table.id, schema.version), schema)
            self.update(name, schema=schema.version)
        return carried

    def append(self, block: "Block", clock: int) -> None:
        """Add a block's rows. `clock` is the source's time now, which no `_cdc_ts` may pass."""
        # Imported here, so that a capture with no rows does without Arrow.
        from cdc_assets.lake.changes import ChangeBuffer

        if self._buffer is None:
            self._buffer = self._exits.enter_context(ChangeBuffer(self.lake, self.attempt))
        targets = {
            each.table: (self.tables[each.table], self.schema(each.table)) for each in block.tables
        }
        self.ts = self._buffer.add(block, targets, self.seq + 1, self.ts, clock)
        self.seq += block.count

    def gap(
        self,
        name: TableName,
        reason: str,
        copy_of: CopyOf | None = None,
        retries: int = 0,
        renamed_from: TableName | None = None,
    ) -> None:
        """The table needs a snapshot that is begun after this point."""
        table, seq = self.update(name), self._next()
        self._add(name, Gap(seq, self.ts, reason, renamed_from))
        since = table.snapshot_request.since if table.snapshot_request else self.ts
        self._drop_requests(table)
        self.update(
            name, snapshot_request=SnapshotRequest(seq, reason, since, copy_of, retries), repairs=()
        )

    def empty(self, name: TableName, reason: str, renamed_to: TableName | None = None) -> None:
        """From here the table has no rows."""
        seq, version = self._next(), self.tables[name].schema
        self._add(name, Reset(seq, self.ts, reason, version, seq, renamed_to=renamed_to))
        self._drop_requests(self.tables[name])
        self.update(name, snapshot_request=None, repairs=(), fault=None, partial=None)

    def publish(self, name: TableName, snapshot: Snapshot, replay_from: int) -> None:
        """Meet the table's need with its finished snapshot."""
        table = self.tables[name]
        assert table.snapshot_request
        manifest = layout.snapshot_manifest(table, table.snapshot_request.seq)
        self._add(
            name,
            Reset(
                self._next(),
                self.ts,
                table.snapshot_request.reason,
                table.schema,
                replay_from,
                manifest,
            ),
        )
        raw = table.raw or any(file.raw for file in snapshot.files)
        self.update(name, snapshot_request=None, fault=None, partial=None, raw=raw)

    def repaired(self, name: TableName, since: int) -> None:
        self._add(name, Repaired(self._next(), self.ts, since))

    def vacate(self, name: TableName, renamed_to: TableName | None) -> None:
        """The table was dropped, or has another name now."""
        reason = f"renamed to {renamed_to}" if renamed_to else "dropped"
        if self.tables[name].schema:
            self.empty(name, reason, renamed_to)
        self.retire(name, reason)

    def retire(self, name: TableName, reason: str) -> None:
        self._drop_requests(self.tables[name])
        self.update(
            name, retired=reason, described=False, snapshot_request=None, repairs=(), fault=None
        )

    def commit(self, position: Any) -> list[tuple[Table, ChangeSet]]:
        """Commit all this together with the position that it reaches. Returns the new rows."""
        if any(isinstance(entry, NewSchema) for _, entry in self._entries):
            self._check_masks()
        written = self._buffer.finish() if self._buffer else []
        added: dict[TableName, list[Entry]] = {name: [] for name in self._changed}
        for name, entry in sorted([*self._entries, *written], key=lambda pair: pair[1].seq):
            added.setdefault(name, []).append(entry)
        for name, entries in added.items():
            table = self.tables[name] = self._extended(self.tables[name], entries)
            self.attempt.set(TABLES + table.id, table)
        times = (getattr(entry, "first_ts", entry.ts) for each in added.values() for entry in each)
        first_ts = self.source.checkpoint.first_ts or min(times, default=0)
        self.attempt.set(
            CHECKPOINT, Checkpoint(self.seq, self.ts, documents.raw(position), first_ts)
        )
        self.attempt.commit()
        return [(self.tables[name], changes) for name, changes in written]

    def _check_masks(self) -> None:
        def schema_of(table: Table) -> TableSchema:
            if table.source == self.source.id:
                return self.schema(table.name)
            return self.lake.source_by_id(table.source).schema(table)

        if any(each.drop or each.hash for each in self.lake.config.tables.values()):
            others = [t for t in self.lake.tables(retired=True) if t.source != self.source.id]
            check_names(self.lake, [*self.tables.values(), *others], schema_of)

    def _next(self) -> int:
        self.seq += 1
        return self.seq

    def _add(self, name: TableName, entry: Entry) -> None:
        if self._buffer:
            self._buffer.flush(name)
        self._entries.append((name, entry))

    def _drop_requests(self, table: Table) -> None:
        self.attempt.delete_after_grace(doubt.file.path for doubt in table.repairs if doubt.file)
        if table.snapshot_request:
            self.attempt.delete_after_grace([snapshots.folder(table)])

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
