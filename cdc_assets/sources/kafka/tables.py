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
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import ColumnDefinition, Lineage, TableDefinition, TableName
from cdc_assets.model.kafka import SHAPES, SchemaHistory
from cdc_assets.model.rows import INSERT
from cdc_assets.model.stream import Table
from cdc_assets.model.types import ColumnType
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import server_clock

logger = logging.getLogger(__name__)
NEW = "it is new to the lake"
UNSEEN = "its beginning was not in the topic"


def has_masks(lake: Lake) -> bool:
    return any(each.drop or each.hash for each in lake.config.tables.values())


def stands_for(wire: Wire, kind: ColumnType, shape: SchemaHistory) -> bool:
    """Whether values on this wire are simply those of the column's type."""
    if wire.inferred:
        return kind not in INFERRED
    scaled = wire.coding != "unscaled" or (wire.type.scale or 0) == (kind.scale or 0)
    return shape.exact and kind.name in wire.also and scaled


class Tables:
    """A source's tables, within one commit."""

    def __init__(self, writer: StreamWriter, settings: KafkaSource) -> None:
        self.writer = writer
        self.settings = settings
        self._shapes: dict[TableName, SchemaHistory] = {}

    def live(self, name: TableName) -> Table | None:
        table = self.writer.tables.get(name)
        return table if table and table.described else None

    def definition(self, name: TableName) -> TableDefinition:
        return self.writer.schema(name).definition

    def shape(self, name: TableName) -> SchemaHistory:
        if name not in self._shapes:
            table = self.writer.tables.get(name)
            stored = self.writer.source.log.get(SHAPES + table.id, SchemaHistory) if table else None
            self._shapes[name] = stored or SchemaHistory()
        return self._shapes[name]

    def remember(self, name: TableName, **fields: Any) -> None:
        self._shapes[name] = replace(self.shape(name), **fields)
        self.writer.attempt.set(SHAPES + self.writer.tables[name].id, self._shapes[name])

    def mirrors(self, name: TableName) -> bool:
        """Whether MySQL has the last word on a table's definition."""
        return bool(self.settings.snapshot_from and self.live(name) and self.shape(name).exact)

    def chosen_key(self, name: TableName) -> tuple[str, ...]:
        return self.writer.lake.config.table(name).key or self.settings.key

    def admit(
        self, images: Images, ts: int, *, ordered: bool, first: bool, flush: Callable[[], None]
    ) -> bool:
        """Make the table fit some of these images, the newest of which is of `ts`.

        `ordered`: messages of the same time come in the source's order. `first`: nothing of the
        topic was missed. `flush` writes the rows before them. False if later ones need asking too.
        """
        name, shape = images.table, self.shape(images.table)

        def later(moment: int) -> bool:
            return ts > moment or (ts == moment and ordered) or self.mirrors(name)

        if not self.live(name):
            if name in self.writer.tables and not later(shape.since):
                return False
            if not self.settings.snapshot_from or not self.resnapshot([name], NEW):
                self._begin(images, ts, whole=first and images.begins)
                return True
            shape = self.shape(name)
        table = self.writer.tables[name]
        if first and images.begins and table.partial == UNSEEN and not table.changes:
            self.writer.update(name, partial=None)
        old = self.definition(name)
        new, settled = self._fitted(images, old, shape, later)
        if new == old:
            return settled
        if self.mirrors(name):
            # Only MySQL knows what the change did to the rows that were there.
            self.resnapshot([name], "its columns changed", if_changed=True)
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
        """`guessed`: no DDL says so."""
        shape, before = self.shape(name), self.writer.schema(name)
        pairs = list(zip(lineage, new.columns, strict=True))
        moved = {origin.was.lower(): column.name.lower() for origin, column in pairs if origin.was}
        added = {column.name.lower() for origin, column in pairs if not origin.was}
        gone = {
            column.name.lower(): ts for column in before.columns if column.name.lower() not in moved
        }
        renamed = {was: moved.get(now, now) for was, now in shape.renamed.items()} | moved
        names = {column.name.lower() for column in new.columns}
        self.writer.define(name, new, lineage, lossless=True)
        self.remember(
            name,
            since=max(shape.since, ts) if added or not guessed else shape.since,
            dropped={each: at for each, at in (shape.dropped | gone).items() if each not in names},
            renamed={was: now for was, now in renamed.items() if was not in names and now in names},
        )
        if guessed and (back := added & shape.dropped.keys()):
            self.remember(name, sparse=True)
            self.doubt(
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
                self.doubt([name], f"the earlier values of {column.name} do not fit its new type")

    def create(self, name: TableName, definition: TableDefinition, ts: int, **like: Any) -> None:
        self.writer.define(name, self.keyed(name, definition), **like)
        self._shapes[name] = SchemaHistory()
        self.remember(name, since=ts)

    def keyed(self, name: TableName, definition: TableDefinition) -> TableDefinition:
        """With the key that cdc.yaml gives it, if it has those columns."""
        spelt = {column.name.lower(): column.name for column in definition.columns}
        key = [spelt.get(column.lower(), "") for column in self.chosen_key(name)]
        return replace(definition, key=tuple(key)) if key and all(key) else definition

    def doubt(self, names: Collection[TableName], reason: str) -> None:
        """The messages no longer tell all of these tables' rows."""
        read = self.resnapshot(names, reason) if self.settings.snapshot_from else set()
        for name in names:
            if name not in read and (table := self.live(name)) and not table.partial:
                logger.warning("%s is partial: %s.", name, reason)
                self.writer.update(name, partial=reason)

    def resnapshot(
        self, names: Collection[TableName], reason: str, *, if_changed: bool = False
    ) -> set[TableName]:
        """Take the tables as MySQL has them now, and ask for snapshots. Returns those it has."""
        assert self.settings.snapshot_from
        if not names:
            return set()
        with connect(self.settings.snapshot_from) as conn:
            found, clock = describe(conn, names), server_clock(conn)
        for name, described in found.items():
            definition = self.keyed(name, described)
            same = self.live(name) and _columns(self.definition(name)) == _columns(definition)
            if not (same and if_changed):
                self.writer.update(name, retired=None)
                self.writer.gap(name, reason)
                self.writer.define(name, definition)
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
            self.writer.update(name, partial=UNSEEN)

    def _fitted(
        self,
        images: Images,
        old: TableDefinition,
        shape: SchemaHistory,
        later: Callable[[int], bool],
    ) -> tuple[TableDefinition, bool]:
        """The definition that the images ask for, and whether newer ones would ask the same."""
        wires = {
            shape.renamed.get(name.lower(), name.lower()): (name, wire)
            for name, wire in images.wires.items()
        }
        outdated = any(name.lower() in shape.renamed for name in images.wires)
        said = self.chosen_key(images.table) or images.key
        key = [name.lower() for name in (said if said and later(shape.since) else old.key or said)]
        # A row that has a key may be a part of itself, but for an insert.
        complete = images.whole or not key or bool((images.op == INSERT).any())
        drops = images.lists_all and complete and not shape.sparse and not outdated
        columns, settled = [], True
        for column in old.columns:
            _, wire = wires.pop(column.name.lower(), ("", None))
            if wire and not stands_for(wire, column.type, shape):
                column = replace(column, type=wider(column.type, wire.type))
            if not wire and drops and column.name.lower() not in key:
                if later(shape.since):
                    continue
                settled = False
            columns.append(column)
        for lower, (name, wire) in wires.items():
            if lower not in shape.dropped or later(shape.dropped[lower]):
                columns.append(ColumnDefinition(name, wire.type))
            else:
                settled = False
        spelt = {column.name.lower(): column.name for column in columns}
        found = tuple(spelt.get(shape.renamed.get(name, name), "") for name in key)
        return replace(old, columns=tuple(columns), key=found if all(found) else old.key), settled


def _columns(definition: TableDefinition) -> object:
    return definition.key, [(column.name, column.type) for column in definition.columns]
