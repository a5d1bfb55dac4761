"""The one DDL applier: what a statement's effects do to a source's tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Cause, CopyOf, Reason, Table
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    Dropped,
    Effect,
    Renamed,
    Rewritten,
    Truncated,
    Unknown,
)
from cdc_assets.sources.tables import SourceTables

Tables = TypeVar("Tables", bound=SourceTables)


@dataclass
class MovingTable:
    """A table between its old name and its new one."""

    origin: TableName
    masks_from: TableName
    # These are None for a table that was not followed.
    table: Table | None = None
    definition: TableDefinition | None = None
    schema: TableSchema | None = None
    # Its rows, if the lake has them all.
    rows: CopyOf | None = None

    @property
    def reason(self) -> Reason:
        return Reason(Cause.RENAMED, f"{self.origin} was renamed to it")


class DdlApplier(ABC, Generic[Tables]):
    """Follows names, masks and rows through DDL. A subclass says what its log can tell."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.writer = tables, tables.writer

    def apply(self, effects: Sequence[Effect]) -> None:
        """Apply the effects of one statement."""
        tables = self.tables
        # A name that the same statement fills again is a cut-over: its table goes on, never empty.
        vacated: dict[TableName, TableName | None] = {}
        # A name that the statement gives and takes away again, as in a swap, is never in the lake.
        leaves = {each.old: at for at, each in enumerate(effects) if isinstance(each, Renamed)}
        passing: dict[TableName, MovingTable] = {}
        for at, effect in enumerate(effects):
            if isinstance(effect, Created | Unknown) and effect.like:
                tables.inherit_masks(effect.name, tables.mask_origins.get(effect.like, effect.like))
            match effect:
                case Renamed(old, new):
                    if (moving := passing.pop(old, None)) is None:
                        moving, vacated[old] = self.leave(old), new
                    if leaves.get(new, at) > at:
                        passing[new] = moving
                        continue
                    if moving.origin in vacated:
                        vacated[moving.origin] = new
                    vacated.pop(new, None)
                    tables.inherit_masks(new, moving.masks_from)
                    tables.arriving = {new: moving.schema}
                    self.arrive(new, moving)
                    tables.arriving = {}
                case Dropped(name):
                    self.leave(name)
                    vacated[name] = None
                case Created(name):
                    vacated.pop(name, None)
                    self.created(effect)
                case Altered(name, definition) if name in passing:
                    passing[name].definition = definition
                case Altered():
                    self.altered(effect)
                case Truncated(name):
                    self.truncated(name)
                case Rewritten() | Unknown():
                    self.unlogged(effect)
        for name, renamed_to in vacated.items():
            if tables.is_live(name):
                renamed = Reason(Cause.RENAMED, f"renamed to {renamed_to}")
                reason = renamed if renamed_to else Reason(Cause.DROPPED, "dropped")
                self.vacate(name, reason, renamed_to)

    def leave(self, name: TableName) -> MovingTable:
        """Take a table from under its name."""
        moving = MovingTable(name, self.tables.mask_origins.pop(name, name))
        if table := self.tables.followed(name):
            moving.table, moving.definition = table, self.tables.definition(name)
            moving.schema = self.writer.schema(name)
            if not table.snapshot_request:
                moving.rows = CopyOf(table.id, self.writer.seq, 0)
            elif name in self.tables.untouched:
                moving.rows = table.snapshot_request.copy_of
            self.writer.set_described(name, False)
        return moving

    def take_rows(self, name: TableName, moving: MovingTable) -> bool:
        """Have a renamed table's snapshot copied within the lake, if its rows fit as they are."""
        schema = self.writer.schema(name)
        if not (moving.rows and moving.schema) or _storage(moving.schema) != _storage(schema):
            return False
        self.writer.copy_from(name, replace(moving.rows, schema=schema.version))
        self.tables.untouched.add(name)
        return True

    def vacate(self, name: TableName, reason: Reason, renamed_to: TableName | None) -> None:
        """Retire a table that was dropped, or has another name now."""
        if self.writer.tables[name].schema:
            self.tables.empty(name, reason, renamed_to)
        self.tables.retire(name, reason)

    @abstractmethod
    def arrive(self, name: TableName, moving: MovingTable) -> None: ...

    @abstractmethod
    def created(self, effect: Created) -> None: ...

    @abstractmethod
    def altered(self, effect: Altered) -> None: ...

    @abstractmethod
    def truncated(self, name: TableName) -> None: ...

    @abstractmethod
    def unlogged(self, effect: Rewritten | Unknown) -> None: ...


def _storage(schema: TableSchema) -> object:
    return [(column.mask, column.keeps_raw) for column in schema.columns]
