"""What the events of one batch do to a source's tables."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as replace_block
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.stream import Table
from cdc_assets.mysql.catalog import database_defaults
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.ddl.traits import ServerTraits, server_traits
from cdc_assets.mysql.events import Statement
from cdc_assets.sources.mysql import state
from cdc_assets.sources.mysql.cascade import Cascades

if TYPE_CHECKING:
    from cdc_assets.model.rows import Block

log = logging.getLogger(__name__)
_LOST_KEPT = 20
_LOST_LOG = "the binlog was lost"


class Batch(Mapping[TableName, TableDefinition]):
    """As a mapping, the definitions that are being followed, at this point of the log."""

    def __init__(
        self, lake: Lake, source: SourceLog, settings: MySQLSource, conn: Connection
    ) -> None:
        self.settings = settings
        self.conn = conn
        self.writer = StreamWriter(lake, source)
        self.state = state.load_state(source)
        self.databases = dict(self.state.databases)
        self.watched = dict(self.state.watched)
        self.cascades = Cascades(self.writer, self.watched)
        self.began = time.monotonic()
        # The tables that DDL has named, and those whose definitions it has changed.
        self.named: set[TableName] = set()
        self.altered: set[TableName] = set()
        # For a table that has yet to be described, the one whose masks it inherits.
        self.likes = dict(self.state.likes)
        # Renamed tables that still hold just the rows they came with.
        self.untouched: set[TableName] = set()
        # Tables whose last gap is for an unlogged write in this batch, and has no rows after it.
        self.rewritten: set[TableName] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        return self.writer.schema(name).definition if self.followed(name) else self.watched[name]

    def __iter__(self) -> Iterator[TableName]:
        return iter([*filter(self.followed, self.writer.tables), *self.watched])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def traits(self) -> ServerTraits:
        return server_traits(self.conn)

    @property
    def knows_every_table(self) -> bool:
        return self.state.selection == state.selection(self.settings)

    def live(self) -> list[Table]:
        return [table for table in self.writer.tables.values() if not table.retired]

    def followed(self, name: TableName) -> Table | None:
        table = self.writer.tables.get(name)
        return table if table and table.described else None

    def wanted(self, name: TableName) -> TableDefinition | None:
        """The definition to decode a table's rows by, if they are of any use."""
        if self.followed(name) or (name in self.watched and self.cascades.children(name)):
            return self[name]
        self.cascades.repair_children(name, f"changes of {name} could not be followed")
        return None

    def append(self, block: "Block", clock: int) -> None:
        captured = [changes for changes in block.tables if self.followed(changes.table)]
        for changes in block.tables:
            ts = min(int(block.source_ts[changes.event[0]]), clock) if len(changes.op) else 0
            self.cascades.note(
                changes, self[changes.table], self.writer.seq, max(ts, self.writer.ts)
            )
        self.writer.append(replace_block(block, tables=captured), clock)
        for changes in captured:
            self.untouched.discard(changes.table)
            self.rewritten.discard(changes.table)
            if changes.missing is not None and not self.cascades.note_partial(changes):
                self.resnapshot(changes.table, "a row image did not tell which row it was of")

    def run(self, statement: Statement) -> None:
        from cdc_assets.sources.mysql.statements import apply_statement

        apply_statement(self, statement)

    def define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None = None,
        *,
        lossless: bool = False,
    ) -> bool:
        """False if the table's settings do not fit it. That stops this table alone."""
        self.watched.pop(name, None)
        reason = "a column's values did not carry over" if lineage else None
        doubted = reason and self.cascades.children(name) and self.cascades.awaits_repair(name)
        try:
            carried = self.writer.define(
                name,
                definition,
                lineage,
                lossless=lossless,
                or_resnapshot=reason,
                like=self.likes.pop(name, None),
            )
        except ConfigError as error:
            self.resnapshot(name, "its settings do not fit it")
            self.writer.update(name, described=False, retired=None, fault=str(error))
            return False
        if doubted and not carried:
            self.cascades.repair_children(name, f"a foreign key cascaded through {name}")
        return True

    def resnapshot(
        self, name: TableName, reason: str, renamed_from: TableName | None = None
    ) -> None:
        if not self.writer.tables[name].snapshot_request and self.writer.tables[name].schema:
            log.info("%s will be read again: %s", name, reason)
        self.cascades.propagate_to_children(name)
        self.untouched.discard(name)
        self.rewritten.discard(name)
        self.writer.gap(name, reason, renamed_from=renamed_from)

    def forget_definitions(self, only: TableName | None, reason: str) -> None:
        """The table, or every one, must be described and read anew."""
        names = [only] if only else list(self)
        for name in names:
            self.cascades.repair_children(name, reason)
        for name in names:
            self.named.add(name)
            self.watched.pop(name, None)
            if self.followed(name):
                self.resnapshot(name, reason)
                self.writer.update(name, described=False)
        self.cascades.changed()

    def lose_log(self, reason: str, clock: int) -> list[TableName]:
        """Start over at the log's end. Returns the tables that an earlier loss still affects."""
        behind = [
            table.name
            for table in self.live()
            if table.snapshot_request
            and table.snapshot_request.reason == _LOST_LOG
            and not table.fault
        ]
        lost = (*self.state.lost[-_LOST_KEPT:], state.LostLog(self.writer.ts, clock, reason))
        self.state = replace(self.state, selection=None, lost=lost)
        self.forget_definitions(None, _LOST_LOG)
        self.learn_databases()
        self.writer.advance(clock)
        return behind

    def change_server(self) -> None:
        # A keyless snapshot is matched to the changes by file and offset, which now start anew.
        for table in self.live():
            if (
                table.snapshot_request
                and table.described
                and not table.snapshot_request.copy_of
                and not self[table.name].key
            ):
                self.resnapshot(table.name, table.snapshot_request.reason)

    def learn_databases(self) -> None:
        self.databases = database_defaults(self.conn)

    def settle_selection(self) -> None:
        self.state = replace(self.state, selection=state.selection(self.settings))

    def finish(self) -> None:
        self.cascades.save()
        now = replace(
            self.state,
            databases=self.databases,
            watched=tuple(self.watched.items()),
            likes=tuple(self.likes.items()),
        )
        if now != state.load_state(self.writer.source):
            self.writer.attempt.set(state.KEY, now)
