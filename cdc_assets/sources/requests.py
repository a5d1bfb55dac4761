"""What other steps ask of the capture loop. Each request is a file until its commit removes it."""

import secrets
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.errors import Conflict
from cdc_assets.lake import layout
from cdc_assets.lake.source_log import DEAD_LETTERS, REPARTITIONING, SourceLog, schema_key
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.definition import Lineage, TableName
from cdc_assets.model.kafka import DeadLetterFile
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.schema import Column, Mask, TableSchema
from cdc_assets.model.stream import Cause, Charset, CopyOf, Reason, RepairRequest
from cdc_assets.sources.tables import SourceTables
from cdc_assets.storage import documents

_MASKS_CHANGED = Reason(Cause.MASKS_CHANGED, "its masks were changed")


class Request(Struct, frozen=True, tag_field="request", tag=str.lower):
    """A change to a source's log. It holds all that it needs, since any process may apply it."""

    # It is void if one of these has been forgotten.
    tables: tuple[TableName, ...]

    def apply(self, tables: SourceTables) -> None:
        raise NotImplementedError


class Resnapshot(Request, frozen=True):
    reason: Reason

    def apply(self, tables: SourceTables) -> None:
        for name in filter(tables.is_live, self.tables):
            table = tables.writer.tables[name]
            if table.changes_only:
                continue
            earlier = table.snapshot_request
            needed = (earlier and not earlier.optional) or table.repairs or not table.described
            tables.resnapshot(name, self.reason)
            if (
                self.reason.cause is Cause.REQUESTED
                and tables.can_withdraw_snapshots
                and not needed
            ):
                tables.writer.allow_withdrawal(name)


class Withdraw(Request, frozen=True):
    """Answers snapshots that only a user asked for with the lake's own rows."""

    def apply(self, tables: SourceTables) -> None:
        writer = tables.writer
        for name in filter(tables.followed, self.tables):
            table = writer.tables[name]
            request = table.snapshot_request
            if not request or not request.optional or request.copy_of:
                continue
            rows = CopyOf(table.id, writer.seq, table.schema, through_gaps=True)
            # A new request voids the read that is under way.
            tables.resnapshot(name, request.reason)
            writer.copy_from(name, rows)
            writer.allow_withdrawal(name)
            if table.repairs:
                tables.request_repair(name, table.repairs[0].reason)


class Repair(Request, frozen=True):
    reason: str

    def apply(self, tables: SourceTables) -> None:
        for name in filter(tables.followed, self.tables):
            tables.request_repair(name, self.reason)


class ChangeMasks(Request, frozen=True):
    """New masks for one table, by lower-case column name."""

    masks: dict[str, Mask | None]
    # The ids of the columns whose defaults must go from every version of the schema.
    blanked: tuple[int, ...]
    can_resnapshot: bool
    new_hash_key: bool

    def apply(self, tables: SourceTables) -> None:
        [name], writer = self.tables, tables.writer
        table, definition = writer.tables[name], tables.definition(name)
        if not table.retired:
            reason = _MASKS_CHANGED if self.can_resnapshot else None
            if reason and self.new_hash_key:
                writer.gap(name, reason)
            writer.define(
                name,
                definition,
                [Lineage(was=column.name) for column in definition.columns],
                masks_from=name,
                lossless=True,
                or_resnapshot=reason,
                confirmed=self.masks,
            )
            writer.set_described(name, table.described)
            writer.set_fault(name, table.fault)
        earlier = [writer.source.schema(table, version) for version in range(1, table.schema + 1)]
        for schema in (*earlier, writer.schema(name)):
            key = schema_key(table.id, schema.version)
            writer.attempt.set(key, _without_defaults(schema, self.blanked))


class DropPendingValues(Request, frozen=True):
    """Voids a snapshot under way and the keys to repair. Both hold values, and can be made anew."""

    def apply(self, tables: SourceTables) -> None:
        [name], writer = self.tables, tables.writer
        table = writer.tables[name]
        if table.snapshot_request:
            writer.gap(name, table.snapshot_request.reason)
            return
        bare = [
            RepairRequest(each.seq, each.ts, each.reason, writer.attempt.unique())
            for each in table.repairs
        ]
        writer.set_repairs(name, bare)


class DropSegments(Request, frozen=True):
    """Removes the entries that the archive has too, whose paths hold the values of partitions."""

    def apply(self, tables: SourceTables) -> None:
        [name], writer = self.tables, tables.writer
        stream = Stream(writer.lake, writer.tables[name])
        writer.attempt.delete_after_grace(filter(None, dict(stream.segments(stream.archive.seq))))
        writer.set_recent(name, stream.entries(stream.archive.seq - 1))


class Restate(Request, frozen=True):
    """Appends some of a table's rows once more, as repair rows at this position of the source."""

    schema: int
    # As stored, in value text.
    keys: list[tuple[str, ...]]
    position: BinlogPosition

    def apply(self, tables: SourceTables) -> None:
        from cdc_assets.sources.restating import restate

        restate(tables.writer, self.tables[0], self.schema, self.keys, self.position)


class Purge(Request, frozen=True):
    """Removes the log's discarded files now, and its states but for the last."""

    def apply(self, tables: SourceTables) -> None:
        tables.writer.attempt.purge()


class Repartition(Request, frozen=True):
    """Has capture write with these partition levels, and says if all older files have them too."""

    levels: tuple[str, ...]
    finished: bool
    charset: Charset = "utf8mb4"

    def apply(self, tables: SourceTables) -> None:
        [name], writer = self.tables, tables.writer
        key = REPARTITIONING + writer.tables[name].id
        if not self.finished:
            writer.set_partitions(name, self.levels, self.charset)
            writer.attempt.set(key, True)
        elif writer.tables[name].partition_by == self.levels:
            writer.attempt.set(key, None)


class Forget(Request, frozen=True):
    """Removes tables with all their folders, unless one has got a new entry since `seq`."""

    seq: int
    folders: tuple[str, ...]

    def apply(self, tables: SourceTables) -> None:
        if all(tables.writer.tables[name].seq <= self.seq for name in self.tables):
            for name in self.tables:
                tables.writer.forget(name)
            tables.writer.attempt.delete_now(self.folders)


class ReplayDeadLetters(Request, frozen=True):
    entry: str

    def apply(self, tables: SourceTables) -> None:
        tables.replay_dead_letters(self.entry)


class ReplaceDeadLetters(Request, frozen=True):
    """Removes a file of dead letters, and puts these in its place."""

    entry: str
    files: dict[str, DeadLetterFile]

    def apply(self, tables: SourceTables) -> None:
        attempt = tables.writer.attempt
        if (old := attempt.log.get(DEAD_LETTERS + self.entry)) is None:
            attempt.delete_now(each.file.path for each in self.files.values())
            return
        attempt.set(DEAD_LETTERS + self.entry, None)
        attempt.delete_after_grace([old.file.path])
        for name, each in self.files.items():
            attempt.set(DEAD_LETTERS + name, each)


class _RequestFile(Struct):
    request: (Resnapshot | Repair | ChangeMasks | DropPendingValues | DropSegments | Purge) | (
        Repartition | Forget | Withdraw | Restate | ReplayDeadLetters | ReplaceDeadLetters
    )


def leave_request(log: SourceLog, request: Request) -> str:
    """Write a request, and return its path."""
    path = f"{layout.requests_folder(log.id)}/{now()}-{secrets.token_hex(4)}.json"
    log.log.store.replace(path, documents.encode({"request": request}))
    return path


def pending_requests(log: SourceLog) -> list[str]:
    """List the paths of the requests, oldest first."""
    folder = layout.requests_folder(log.id)
    return sorted(f"{folder}/{name}" for name in log.log.store.names(folder) if name[0] != ".")


def apply_request(tables: SourceTables, path: str) -> None:
    writer = tables.writer
    try:
        request = documents.load(writer.lake.store, path, _RequestFile).request
    except FileNotFoundError:
        raise Conflict("Another run has taken this request.") from None
    if all(name in writer.tables for name in request.tables):
        request.apply(tables)
    writer.attempt.delete_now([path])


def _without_defaults(schema: TableSchema, ids: Collection[int]) -> TableSchema:
    def unfilled(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(replace(each, fill=None) if each.id in ids else each for each in columns)

    defined = tuple(
        replace(each, default=None) if column.id in ids else each
        for column, each in zip(schema.columns, schema.definition.columns, strict=True)
    )
    definition = replace(schema.definition, columns=defined)
    columns, retired = unfilled(schema.columns), unfilled(schema.retired)
    return replace(schema, definition=definition, columns=columns, retired=retired)
