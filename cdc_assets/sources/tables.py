"""The transitions of a source's tables that every kind of source shares."""

import logging
from collections.abc import Callable, Sequence

from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import Cause, Reason, Table
from cdc_assets.storage.log import Key

logger = logging.getLogger(__name__)
_MASK_ORIGINS = Key("mask-origins", list[tuple[TableName, TableName]])


class SourceTables:
    """A source's tables at the point that capture has reached. It outlives a commit."""

    # Whether capture goes on noting what its log leaves out while a table waits for a snapshot.
    can_withdraw_snapshots = False

    def __init__(self, writer: StreamWriter) -> None:
        self.writer = writer
        # For a table that has yet to be defined, the one whose masks it inherits.
        self.mask_origins = dict(writer.source.log.get(_MASK_ORIGINS) or ())
        # The schemas of tables that a statement is renaming, by their new names.
        self.arriving: dict[TableName, TableSchema | None] = {}
        # Renamed tables that still hold just the rows they came with.
        self.untouched: set[TableName] = set()

    def live(self) -> list[Table]:
        return [table for table in self.writer.tables.values() if not table.retired]

    def is_live(self, name: TableName) -> bool:
        return name in self.writer.tables and not self.writer.tables[name].retired

    def followed(self, name: TableName) -> Table | None:
        """Return the table if its definition is known, so that its rows can be taken in."""
        table = self.writer.tables.get(name)
        return table if table and table.described else None

    def definition(self, name: TableName) -> TableDefinition:
        return self.writer.schema(name).definition

    def inherit_masks(self, name: TableName, origin: TableName) -> None:
        if self.writer.lake.config.tables:
            self.mask_origins[name] = origin

    def define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None = None,
        *,
        lossless: bool = False,
        or_resnapshot: Reason | None = None,
    ) -> bool:
        """Give a table its next definition, with the masks that DDL has handed down to it."""
        carried = self.writer.define(
            name,
            definition,
            lineage,
            masks_from=self.mask_origins.get(name, name),
            arriving=self.arriving.get(name),
            lossless=lossless,
            or_resnapshot=or_resnapshot,
        )
        self.mask_origins.pop(name, None)
        return carried

    def release(self, name: TableName) -> None:
        """Prepare for a table's rows to be replaced, or to go."""
        self.untouched.discard(name)

    def resnapshot(
        self, name: TableName, reason: Reason, renamed_from: TableName | None = None
    ) -> None:
        table = self.writer.follow(name)
        if table.schema and not table.snapshot_request:
            logger.info("%s will be read again: %s", name, reason)
        self.release(name)
        self.writer.gap(name, reason, renamed_from=renamed_from)

    def request_repair(self, name: TableName, reason: str) -> None:
        """Have every row of a table made equal to the source's, as cheaply as can be."""
        self.resnapshot(name, Reason(Cause.UNLOGGED, reason))

    def empty(self, name: TableName, reason: Reason, renamed_to: TableName | None = None) -> None:
        self.release(name)
        self.writer.empty(name, reason, renamed_to)

    def retire(self, name: TableName, reason: Reason) -> None:
        self.release(name)
        self.writer.retire(name, reason)

    def deselect(self, selects: Callable[[TableName], bool]) -> None:
        """Retire the tables that `include` and `exclude` no longer select."""
        for table in self.live():
            if not selects(table.name):
                logger.warning("%s is no longer selected. It keeps its data.", table.name)
                self.retire(table.name, Reason(Cause.DESELECTED, "no longer selected"))

    def replay_dead_letters(self, entry: str) -> None:
        """Read a file of dead letters again. Most sources have none."""

    def save(self) -> None:
        """Add to the commit what the writer does not know of."""
        if self.mask_origins != dict(self.writer.source.log.get(_MASK_ORIGINS) or ()):
            self.writer.attempt.set(_MASK_ORIGINS, list(self.mask_origins.items()))
