"""Applying the binlog's statements, each of which comes once and in its place."""

from msgspec.structs import replace

from cdc_assets.model.definition import TableName
from cdc_assets.model.stream import CREATED, TRUNCATED, Cause, Reason
from cdc_assets.mysql.catalog import may_select
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.ddl import ServerTraits, effects
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    DatabaseDefault,
    Dropped,
    Effect,
    Renamed,
    Rewritten,
    Unknown,
)
from cdc_assets.mysql.ddl.statements import removes_code
from cdc_assets.mysql.events import Statement
from cdc_assets.mysql.side_effects import SideEffects
from cdc_assets.privacy.masks import originals
from cdc_assets.sources.ddl import DdlApplier, MovingTable
from cdc_assets.sources.mysql import state, unlogged
from cdc_assets.sources.mysql.tables import BinlogTables


class BinlogDdl(DdlApplier[BinlogTables]):
    def __init__(self, tables: BinlogTables, conn: Connection, catalog: SideEffects) -> None:
        super().__init__(tables)
        self._conn, self._catalog = conn, catalog

    def run(self, statement: Statement, server: ServerTraits, clock: int) -> None:
        tables = self.tables

        def children(parent: TableName) -> list[TableName]:
            return [child for child, _ in tables.cascades.children(parent)]

        found = effects(statement, tables, tables.databases, server, children)
        assumed, vacated = tables.state.assumptions, _vacated(found)
        if any(each.named & vacated for each in assumed) or (
            assumed and removes_code(statement, server)
        ):
            unlogged.give_up_assumptions(tables)
        # A replica's own statements, such as FLUSH, say nothing of how far it has come.
        if any(not isinstance(each, Rewritten) or each.name in tables for each in found):
            self.writer.advance(min(statement.committed, clock))
        for effect in found:
            match effect:
                case DatabaseDefault(database, None):
                    tables.databases.pop(database, None)
                case DatabaseDefault(database, str(collation)):
                    tables.databases[database] = collation
        self.apply(found)

    def leave(self, name: TableName) -> MovingTable:
        tables, moving = self.tables, super().leave(name)
        moving.definition = moving.definition or tables.watched.get(name)
        if tables.cascades.awaits_repair(name):
            moving.rows = None
        tables.cascades.propagate_to_children(name)
        tables.watched.pop(name, None)
        tables.redefined(name)
        return moving

    def arrive(self, name: TableName, moving: MovingTable) -> None:
        tables = self.tables
        if self._is_partly_granted(name):
            self._describe_again(name, moving.reason)
        elif not self._takes_in(name):
            if moving.definition:
                tables.watched[name] = moving.definition
        elif moving.definition or tables.is_live(name) or tables.is_live(moving.origin):
            tables.resnapshot(name, moving.reason, renamed_from=moving.origin)
            defined = moving.definition and tables.try_define(name, moving.definition)
            if defined and not self.writer.tables[name].changes_only:
                self.take_rows(name, moving)
        else:
            # It may be a view or a sequence.
            self._leave_to_catalog(name)
        tables.redefined(name)

    def created(self, effect: Created) -> None:
        tables, name, live = self.tables, effect.name, self.tables.is_live(effect.name)
        if self._is_partly_granted(name):
            self._describe_again(name, CREATED)
        elif not self._takes_in(name):
            if not effect.conditional and any(each in tables for each in originals(name)):
                # An online schema change builds it, to rename it to the original.
                tables.watched[name] = effect.definition
        elif not live and self._is_full():
            tables.state = replace(tables.state, refused=tables.state.refused + 1)
        elif effect.conditional and (live or tables.state.refused or not tables.knows_every_table):
            # It may have been there before, unknown to us.
            tables.forget_definitions(name, "it may have been created anew")
        elif tables.try_define(name, effect.definition):
            tables.empty(name, CREATED)
        tables.redefined(name)

    def altered(self, effect: Altered) -> None:
        tables, name, new = self.tables, effect.name, effect.definition
        if name in tables:
            tables.cascades.on_foreign_keys_changed(name, tables[name], new)
        if name in tables.watched:
            tables.watched[name] = new
        elif table := tables.followed(name):
            old, request = tables[name], table.snapshot_request
            moved = [each.was for each in effect.lineage] != [each.name for each in new.columns]
            reshaped = moved or (old.columns, old.key) != (new.columns, new.key)
            if effect.resnapshot_reason:
                tables.resnapshot(name, Reason(Cause.ALTERED, effect.resnapshot_reason))
            elif request and not request.copy_of and reshaped:
                tables.resnapshot(name, request.reason)
            elif old.key != new.key and tables.cascades.awaits_repair(name):
                # A row that a cascade deleted may share the new key with one that is still there.
                reason = "its key changed while some of its rows awaited repair"
                tables.resnapshot(name, Reason(Cause.ALTERED, reason))
            if reshaped:
                tables.untouched.discard(name)
            tables.try_define(name, new, effect.lineage, lossless=not effect.resnapshot_reason)
        tables.redefined(name)

    def truncated(self, name: TableName) -> None:
        if self.tables.followed(name):
            self.tables.empty(name, TRUNCATED)
        else:
            self.tables.release(name)

    def unlogged(self, effect: Rewritten | Unknown) -> None:
        if isinstance(effect, Unknown):
            self.tables.forget_definitions(effect.name, effect.reason)
            self._leave_to_catalog(effect.name)
        elif effect.write:
            unlogged.on_statement_write(self.tables, effect, self._catalog)
        else:
            names = [effect.name] if effect.name else list(self.tables)
            self.tables.rewritten(names, effect.reason)

    def _takes_in(self, name: TableName) -> bool:
        """Tell whether a name is captured. The binlog also has what the account may not SELECT."""
        tables = self.tables
        if not tables.settings.selects(name):
            return False
        return tables.is_live(name) or tables.grants == "*" or may_select(self._conn, name)

    def _is_partly_granted(self, name: TableName) -> bool:
        tables = self.tables
        known = tables.is_live(name) and self.writer.tables[name].schema
        return bool(known and tables.definition(name).places)

    def _describe_again(self, name: TableName, reason: Reason) -> None:
        """Take no definition from the log, which has also the columns that are not granted."""
        self.tables.resnapshot(name, reason)
        self.writer.set_described(name, False)

    def _leave_to_catalog(self, name: TableName) -> None:
        """Note that there may be a table which the lake lacks, and IF NOT EXISTS would not tell."""
        if self.tables.settings.selects(name) and not self.tables.is_live(name):
            self.tables.state = replace(self.tables.state, selection=None)

    def _is_full(self) -> bool:
        limit = state.MAX_TABLES
        return len(self.writer.tables) >= limit and len(self.tables.live()) >= limit


def _vacated(found: list[Effect]) -> set[TableName]:
    """List the names that may now stand for another table, with other triggers."""
    replaced = {each.name for each in found if isinstance(each, Dropped | Created)}
    return replaced | {each.old for each in found if isinstance(each, Renamed)}
