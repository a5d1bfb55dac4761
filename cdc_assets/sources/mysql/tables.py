"""What the binlog's events do to a source's tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as replace_block
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import ConfigError
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.stream import Cause, Reason, RepairRequest
from cdc_assets.sources.mysql.cascade import Cascades
from cdc_assets.sources.mysql.state import STATE, LostLog, load_state, selection
from cdc_assets.sources.tables import SourceTables

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block

_LOSSES_LISTED = 20


class BinlogTables(SourceTables, Mapping[TableName, TableDefinition]):
    """As a mapping, the definitions that are being followed, at this point of the log."""

    def __init__(self, writer: StreamWriter, settings: MySQLSource) -> None:
        super().__init__(writer)
        self.settings = settings
        self.state = load_state(writer.source)
        self.databases = dict(self.state.databases)
        self.watched = dict(self.state.watched)
        self.altered = set(self.state.altered)
        self.cascades = Cascades(writer, self.watched)
        # The tables that DDL has named since the catalog was last asked.
        self.named: set[TableName] = set()
        # Tables whose last gap is for an unlogged write in this commit, and has no rows after it.
        self._rewritten: set[TableName] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        return self.definition(name) if self.followed(name) else self.watched[name]

    def __iter__(self) -> Iterator[TableName]:
        return iter([*filter(self.followed, self.writer.tables), *self.watched])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def knows_every_table(self) -> bool:
        return self.state.selection == selection(self.settings)

    def wanted(self, name: TableName) -> TableDefinition | None:
        """Return the definition to decode a table's rows by, if they are of any use."""
        return self.get(name) if self.followed(name) or self.cascades.children(name) else None

    def append(self, block: "Block", clock: int) -> None:
        writer = self.writer
        captured = [changes for changes in block.tables if self.followed(changes.table)]
        for changes in block.tables:
            ts = min(int(block.source_ts[changes.event[0]]), clock) if len(changes.op) else 0
            self.cascades.note(changes, self[changes.table], writer.seq, max(ts, writer.watermark))
        writer.append(replace_block(block, tables=captured), clock)
        for changes in captured:
            self.untouched.discard(changes.table)
            self._rewritten.discard(changes.table)
            if changes.missing is not None and not self.cascades.note_partial(changes):
                reason = Reason(Cause.UNLOGGED, "a row image did not tell which row it was of")
                self.resnapshot(changes.table, reason)

    def try_define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None = None,
        *,
        lossless: bool = False,
    ) -> bool:
        """Define a table. False if its settings do not fit it, which stops this table alone."""
        self.watched.pop(name, None)
        reason = Reason(Cause.ALTERED, "a column's values did not carry over") if lineage else None
        untraced = reason and self.cascades.children(name) and self.cascades.awaits_repair(name)
        try:
            carried = self.define(
                name, definition, lineage, lossless=lossless, or_resnapshot=reason
            )
        except ConfigError as error:
            self.resnapshot(name, Reason(Cause.ALTERED, "its settings do not fit it"))
            self.writer.set_described(name, False)
            self.writer.set_fault(name, str(error))
            return False
        if untraced and not carried:
            self.cascades.repair_children(name, f"a foreign key cascaded through {name}")
        return True

    def release(self, name: TableName) -> None:
        super().release(name)
        self.cascades.propagate_to_children(name)
        self._rewritten.discard(name)

    def request_repair(self, name: TableName, reason: str) -> None:
        request = RepairRequest(self.writer.seq, self.writer.watermark, reason)
        self.cascades.repair_all(name, request)

    def rewritten(self, names: list[TableName], reason: str) -> None:
        """Have tables read again, since their rows were written without being logged."""
        for name in names:
            self.cascades.repair_children(name, reason)
        for name in filter(self.followed, names):
            # Such writes come by the thousand, and one gap does for those with no rows between.
            if name not in self._rewritten:
                self.resnapshot(name, Reason(Cause.UNLOGGED, reason))
                self._rewritten.add(name)

    def redefined(self, name: TableName) -> None:
        """Note that DDL has changed a definition, which the catalog must then confirm."""
        self.named.add(name)
        self.altered.add(name)
        self.cascades.changed()

    def forget_definitions(
        self, only: TableName | None, reason: str, cause: Cause = Cause.UNLOGGED
    ) -> None:
        """Have the table, or every one, described and read anew."""
        names = [only] if only else list(self)
        for name in names:
            self.cascades.repair_children(name, reason)
        for name in names:
            self.named.add(name)
            self.watched.pop(name, None)
            if self.followed(name):
                self.resnapshot(name, Reason(cause, reason))
                self.writer.set_described(name, False)
        self.cascades.changed()

    def lose_log(self, reason: str, clock: int) -> list[TableName]:
        """Start over at the log's end. Returns the tables that an earlier loss still affects."""
        behind = [
            table.name
            for table in self.live()
            if table.snapshot_request and not table.fault
            if table.snapshot_request.reason.cause is Cause.LOG_LOST
        ]
        lost = (*self.state.lost[-_LOSSES_LISTED:], LostLog(self.writer.watermark, clock, reason))
        self.state = replace(self.state, selection=None, lost=lost)
        self.forget_definitions(None, "the binlog was lost", Cause.LOG_LOST)
        self.writer.advance(clock)
        return behind

    def change_server(self) -> None:
        # A keyless snapshot is matched to the changes by file and offset, which now start anew.
        for table in self.live():
            request = table.snapshot_request
            if request and table.described and not request.copy_of and not self[table.name].key:
                self.resnapshot(table.name, request.reason)

    def save(self) -> None:
        super().save()
        self.cascades.save()
        self._rewritten.clear()
        now = replace(
            self.state,
            databases=self.databases,
            watched=tuple(self.watched.items()),
            altered=frozenset(filter(self.followed, self.altered)),
        )
        if now != load_state(self.writer.source):
            self.writer.attempt.set(STATE, now)
