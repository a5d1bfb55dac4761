"""Following each table's definition, from its messages, from DDL, or from MySQL."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from cdc_assets.config.kafka import FORMATS, KafkaSource
from cdc_assets.kafka.formats.reading import Images
from cdc_assets.kafka.formats.values import Wire
from cdc_assets.kafka.widening import INFERRED, UNDECIDED, wider
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import DEAD_LETTERS
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import ColumnDefinition, Lineage, TableDefinition, TableName
from cdc_assets.model.kafka import SchemaHistory
from cdc_assets.model.rows import INSERT
from cdc_assets.model.stream import NEW, Cause, Reason, Table
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import server_clock
from cdc_assets.sources.tables import SourceTables
from cdc_assets.storage.log import Key

logger = logging.getLogger(__name__)
UNSEEN = Reason(Cause.BEGINNING_UNSEEN, "its beginning was not in the topic")
_HISTORIES = Key("schema-history/", SchemaHistory)


def has_masks(lake: Lake) -> bool:
    return any(each.drop or each.hash for each in lake.config.tables.values())


def is_unseen(table: Table) -> bool:
    return bool(table.incomplete and table.incomplete.cause is Cause.BEGINNING_UNSEEN)


def stands_for(wire: Wire, kind: ColumnType, history: SchemaHistory) -> bool:
    """Whether values on this wire are simply those of the column's type."""
    if wire.inferred:
        return kind not in INFERRED
    scaled = wire.coding != "unscaled" or (wire.type.scale or 0) == (kind.scale or 0)
    return history.exact and kind.name in wire.also and scaled


class TopicTables(SourceTables):
    """A Kafka source's tables, each with the history of its columns."""

    def __init__(self, writer: StreamWriter, name: str, settings: KafkaSource) -> None:
        super().__init__(writer)
        self.name, self.settings = name, settings
        self._histories: dict[TableName, SchemaHistory] = {}

    def replay_dead_letters(self, entry: str) -> None:
        from cdc_assets.sources.kafka.dead_letters import replay_file

        if file := self.writer.source.log.get(DEAD_LETTERS + entry):
            replay_file(self, entry, file)

    def history(self, name: TableName) -> SchemaHistory:
        if name not in self._histories:
            table = self.writer.tables.get(name)
            stored = self.writer.source.log.get(_HISTORIES + table.id) if table else None
            self._histories[name] = stored or SchemaHistory()
        return self._histories[name]

    def remember(self, name: TableName, **fields: Any) -> None:
        self._histories[name] = replace(self.history(name), **fields)
        self.writer.attempt.set(_HISTORIES + self.writer.tables[name].id, self._histories[name])

    def mirrors(self, name: TableName) -> bool:
        """Whether MySQL has the last word on a table's definition."""
        return bool(
            self.settings.snapshot_from and self.followed(name) and self.history(name).exact
        )

    def chosen_key(self, name: TableName) -> tuple[str, ...]:
        return self.writer.lake.config.table(name).key or self.settings.key

    def admit(
        self, images: Images, ts: int, *, ordered: bool, first: bool, flush: Callable[[], None]
    ) -> bool:
        """Make the table fit some of these images, the newest of which is of `ts`.

        `ordered`: messages of the same time come in the source's order. `first`: nothing of the
        topic was missed. `flush` writes the rows before them. False if later ones need asking too.
        """
        name, history = images.table, self.history(images.table)

        def later(moment: int) -> bool:
            return ts > moment or (ts == moment and ordered) or self.mirrors(name)

        if not self.followed(name):
            if name in self.writer.tables and not later(history.since):
                return False
            if not self.settings.snapshot_from or not self.mirror([name], NEW):
                self._begin(images, ts, whole=first and images.begins)
                return True
            history = self.history(name)
        table = self.writer.tables[name]
        if first and images.begins and is_unseen(table) and not table.changes:
            self.writer.set_incomplete(name, None)
        old = self.definition(name)
        new, settled = self._fitted(images, old, history, later)
        if new == old:
            return settled
        if self.mirrors(name):
            # Only MySQL knows what the change did to the rows that were there.
            self.mirror([name], Reason(Cause.ALTERED, "its columns changed"), if_changed=True)
            return True
        was, now = ({column.name.lower() for column in each.columns} for each in (old, new))
        if was - now or new.key != old.key:
            flush()
        lineage = [Lineage(each.name if each.name.lower() in was else None) for each in new.columns]
        self.alter(name, new, lineage, ts, guessed=True)
        return False

    def alter(
        self,
        name: TableName,
        new: TableDefinition,
        lineage: Sequence[Lineage],
        ts: int,
        *,
        guessed: bool = False,
    ) -> None:
        """Give a table its next definition. It is `guessed` if no DDL says so."""
        history, before = self.history(name), self.writer.schema(name)
        pairs = list(zip(lineage, new.columns, strict=True))
        moved = {origin.was.lower(): column.name.lower() for origin, column in pairs if origin.was}
        added = {column.name.lower() for origin, column in pairs if not origin.was}
        gone = {
            column.name.lower(): ts for column in before.columns if column.name.lower() not in moved
        }
        renamed = {was: moved.get(now, now) for was, now in history.renamed.items()} | moved
        names = {column.name.lower() for column in new.columns}
        self.define(name, new, lineage, lossless=True)
        self.remember(
            name,
            since=max(history.since, ts) if added or not guessed else history.since,
            dropped={
                each: at for each, at in (history.dropped | gone).items() if each not in names
            },
            renamed={was: now for was, now in renamed.items() if was not in names and now in names},
        )
        if guessed and (back := added & history.dropped.keys()):
            self.remember(name, sparse=True)
            self.invalidate(
                [name], f"rows left out its column {min(back)}, whose earlier values are lost"
            )
        after = self.writer.schema(name)
        carried = {column.replaces or column.id for column in after.columns} | after.ids
        for column in before.columns:
            if (
                column.name.lower() in moved
                and column.id not in carried
                and column.type != UNDECIDED
            ):
                self.invalidate(
                    [name], f"the earlier values of {column.name} do not fit its new type"
                )

    def create(self, name: TableName, definition: TableDefinition, ts: int) -> None:
        self.define(name, self.keyed(name, definition))
        self._histories[name] = SchemaHistory()
        self.remember(name, since=ts)

    def keyed(self, name: TableName, definition: TableDefinition) -> TableDefinition:
        """Give a definition the key of cdc.yaml, if it has those columns."""
        named = {column.name.lower(): column.name for column in definition.columns}
        key = [named.get(column.lower(), "") for column in self.chosen_key(name)]
        return replace(definition, key=tuple(key)) if key and all(key) else definition

    def invalidate(self, names: Collection[TableName], why: str) -> None:
        """Read tables again, or mark them incomplete: the messages do not tell all their rows."""
        reason = Reason(Cause.UNLOGGED, why)
        read = self.mirror(names, reason) if self.settings.snapshot_from else set()
        for name in names:
            if name not in read and (table := self.followed(name)) and not table.incomplete:
                logger.warning("%s is partial: %s.", name, reason)
                self.writer.set_incomplete(name, reason)

    def mirror(
        self, names: Collection[TableName], reason: Reason, *, if_changed: bool = False
    ) -> set[TableName]:
        """Take the tables as MySQL has them now, and ask for snapshots. Returns those it has."""
        assert self.settings.snapshot_from
        if not names:
            return set()
        with connect(self.settings.snapshot_from) as conn:
            found, clock = describe(conn, names), server_clock(conn)
        for name, described in found.items():
            definition = self.keyed(name, described)
            same = self.followed(name) and _columns(self.definition(name)) == _columns(definition)
            if not (same and if_changed):
                self.resnapshot(name, reason)
                self.define(name, definition)
            self.remember(name, since=clock, exact=True, dropped={}, renamed={})
        return set(found)

    def _begin(self, images: Images, ts: int, *, whole: bool) -> None:
        name, known = images.table, self.writer.tables.get(images.table)
        definition, _ = self._fitted(images, TableDefinition(()), SchemaHistory(), lambda _: True)
        self.create(name, definition, ts)
        if not known or not known.schema:
            self.writer.empty(name, NEW)
        plain = not FORMATS[self.settings.format].changes
        if known or not (whole or plain):
            self.writer.set_incomplete(name, UNSEEN)

    def _fitted(
        self,
        images: Images,
        old: TableDefinition,
        history: SchemaHistory,
        later: Callable[[int], bool],
    ) -> tuple[TableDefinition, bool]:
        """Find the definition that images ask for, and whether newer ones would ask the same."""
        wires = {
            history.renamed.get(name.lower(), name.lower()): (name, wire)
            for name, wire in images.wires.items()
        }
        outdated = any(name.lower() in history.renamed for name in images.wires)
        said = self.chosen_key(images.table) or images.key
        key = [
            name.lower() for name in (said if said and later(history.since) else old.key or said)
        ]
        # A row that has a key may be a part of itself, but for an insert.
        complete = images.whole or not key or bool((images.op == INSERT).any())
        drops = images.lists_all and complete and not history.sparse and not outdated
        columns, settled = [], True
        for column in old.columns:
            _, wire = wires.pop(column.name.lower(), ("", None))
            if wire and not stands_for(wire, column.type, history):
                column = replace(column, type=wider(column.type, wire.type))
            if not wire and drops and column.name.lower() not in key:
                if later(history.since):
                    continue
                settled = False
            columns.append(column)
        for lower, (name, wire) in wires.items():
            if lower not in history.dropped or later(history.dropped[lower]):
                columns.append(ColumnDefinition(name, wire.type))
            else:
                settled = False
        named = {column.name.lower(): column.name for column in columns}
        found = tuple(named.get(history.renamed.get(name, name), "") for name in key)
        return replace(old, columns=tuple(columns), key=found if all(found) else old.key), settled


def _columns(definition: TableDefinition) -> object:
    return definition.key, [(column.name, column.type) for column in definition.columns]
