"""What the binlog's events do to a source's tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace as replace_block
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import ConfigError
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage, TableDefinition, TableName, Volatility
from cdc_assets.model.stream import NEW, Cause, Reason, RepairRequest, Reset, Skipped, Table
from cdc_assets.mysql.ddl.expressions import virtual_columns
from cdc_assets.privacy.masks import configured
from cdc_assets.sources.mysql.cascade import Cascades
from cdc_assets.sources.mysql.state import STATE, LostLog, load_state, selection
from cdc_assets.sources.tables import SourceTables

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block

logger = logging.getLogger(__name__)
_LOSSES_LISTED = 20


class BinlogTables(SourceTables, Mapping[TableName, TableDefinition]):
    """As a mapping, the definitions that are being followed, at this point of the log."""

    can_withdraw_snapshots = True

    def __init__(self, writer: StreamWriter, settings: MySQLSource) -> None:
        super().__init__(writer)
        self.settings = settings
        self.state = load_state(writer.source)
        self.databases = dict(self.state.databases)
        self.watched = dict(self.state.watched)
        self.altered = set(self.state.altered)
        self.cascades = Cascades(writer, self.watched)
        # A digest of what the account may SELECT, once a capture has asked.
        self.grants: str | None = None
        self.lost_log = False
        # The tables that DDL has named since the catalog was last asked.
        self.named: set[TableName] = set()
        # The tables that this commit already asks to compare. None stands for all.
        self._compared: set[TableName | None] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        return self.definition(name) if self.followed(name) else self.watched[name]

    def __iter__(self) -> Iterator[TableName]:
        return iter([*filter(self.followed, self.writer.tables), *self.watched])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def knows_every_table(self) -> bool:
        return self.state.selection == selection(self.settings) and self.same_grants

    @property
    def same_grants(self) -> bool:
        return self.state.grants in (None, self.grants)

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
        if not self.writer.follow(name).schema and not self._wants_rows(name):
            self.writer.set_changes_only(name, True)
        reason = Reason(Cause.ALTERED, "a column's values did not carry over") if lineage else None
        untraced = reason and self.cascades.children(name) and self.cascades.awaits_repair(name)
        try:
            self._refuse_volatile(name, definition)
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

    def follow_snapshot_settings(self) -> None:
        """Take in a `snapshot` that has changed, for the tables that have never had rows."""
        for table in self.live():
            if not table.snapshot_request or table.changes_only != self._wants_rows(table.name):
                continue
            entries = Stream(self.writer.lake, table).backwards()
            if table.changes_only or not any(isinstance(each, Reset) for each in entries):
                self.writer.set_changes_only(table.name, not table.changes_only)
                self.resnapshot(table.name, NEW)

    def _wants_rows(self, name: TableName) -> bool:
        return self.writer.lake.config.table(name).snapshot

    def resnapshot(
        self, name: TableName, reason: Reason, renamed_from: TableName | None = None
    ) -> None:
        table = self.writer.tables.get(name)
        if table and table.changes_only and reason.cause is Cause.UNLOGGED:
            # Since it lost its definition, its rows have been passed over.
            since = self.writer.watermark if table.described else self._undescribed_since(table)
            self._note_gap(name, since, reason.text)
        super().resnapshot(name, reason, renamed_from)

    def _undescribed_since(self, table: Table) -> int:
        return table.skipped[-1].since if table.skipped else self.writer.watermark

    def _give_up_repairs(self) -> None:
        """List as a gap what a table without rows cannot repair, and have its children repaired."""
        unanswered = [each for each in self.live() if each.changes_only and each.repairs]
        for table in unanswered:
            self.cascades.propagate_to_children(table.name)
        for table in self.live() if unanswered else ():
            if table.changes_only and table.repairs:
                self._note_gap(table.name, table.repairs[0].ts, table.repairs[0].reason)
                self.writer.set_repairs(table.name, ())

    def _note_gap(self, name: TableName, since: int, reason: str) -> None:
        if not any(each.reason == reason for each in self.writer.tables[name].skipped):
            logger.warning("The changes of %s may lack some rows: %s.", name, reason)
        self.writer.note_skipped(name, Skipped(since, self.writer.watermark, reason))

    def _refuse_volatile(self, name: TableName, definition: TableDefinition) -> None:
        for column in virtual_columns(definition, Volatility.VOLATILE):
            masks = configured(self.writer.lake.config, name, [column.name])
            if masks.get(column.name.lower()) != "drop":
                raise ConfigError(
                    f"The virtual column {column.name} of {name} changes with the clock or by "
                    "chance, which no binlog tells.",
                    "Put the column under drop, or the table under exclude.",
                )

    def release(self, name: TableName) -> None:
        super().release(name)
        self.cascades.propagate_to_children(name)
        self._compared -= {name, None}

    def request_repair(self, name: TableName, reason: str) -> None:
        request = RepairRequest(self.writer.seq, self.writer.watermark, reason)
        self.cascades.repair_all(name, request)

    def rewritten(self, names: list[TableName], reason: str) -> None:
        """Have tables read again, since their rows were written without being logged."""
        for name in names:
            self.cascades.repair_children(name, reason)
        for name in filter(self.followed, names):
            self.resnapshot(name, Reason(Cause.UNLOGGED, reason))

    def request_comparison(self, names: Iterable[TableName] | None, reason: str) -> None:
        """Have tables, or all, compared by checksums once MySQL can be troubled with that again.

        Such writes come by the thousand, and one request in a commit does for all of them.
        """
        if None not in self._compared:
            new = set(self if names is None else names) - self._compared
            self.add_comparisons(new, RepairRequest(self.writer.seq, self.writer.watermark, reason))
            self._compared.update(new, [None] if names is None else [])

    def add_comparisons(self, names: Iterable[TableName], request: RepairRequest) -> None:
        """Add a deferrable request to tables, and to those that they cascade into."""
        reached = {each for name in names for each in (name, *self.cascades.descendants(name))}
        for name in filter(self.followed, reached):
            repairs = self.writer.tables[name].repairs
            # The first may be being answered. One more stands for all that came after it.
            later = [each for each in repairs if each.deferrable][1:]
            seq = min(each.seq for each in (request, *later))
            ts = min(each.ts for each in (request, *later))
            merged = RepairRequest(
                seq, ts, request.reason, self.writer.attempt.unique(), deferrable=True
            )
            self.writer.set_repairs(
                name, [*(each for each in repairs if each not in later), merged]
            )
            self.untouched.discard(name)

    def redefined(self, name: TableName) -> None:
        """Note that DDL has changed a definition, which the catalog must then confirm."""
        self.named.add(name)
        self.altered.add(name)
        self._compared -= {name, None}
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
            if table.snapshot_request and not (table.fault or table.changes_only)
            if table.snapshot_request.reason.cause is Cause.LOG_LOST
        ]
        lost = (*self.state.lost[-_LOSSES_LISTED:], LostLog(self.writer.watermark, clock, reason))
        self.state = replace(
            self.state, selection=None, lost=lost, assumptions=(), functions_may_replace=True
        )
        self.lost_log = True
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
        self._give_up_repairs()
        self._compared.clear()
        now = replace(
            self.state,
            databases=self.databases,
            watched=tuple(self.watched.items()),
            last_selection=self.state.selection or self.state.last_selection,
            hidden=frozenset(filter(self.is_live, self.state.hidden)),
            altered=frozenset(filter(self.followed, self.altered)),
        )
        if now != load_state(self.writer.source):
            self.writer.attempt.set(STATE, now)
