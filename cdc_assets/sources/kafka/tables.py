"""Following each table's definition, from its messages, from DDL, or from MySQL."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from cdc_assets.config.kafka import KafkaSource
from cdc_assets.kafka.formats.reading import Images
from cdc_assets.kafka.ordering import is_exact
from cdc_assets.kafka.widening import UNDECIDED
from cdc_assets.lake import Lake
from cdc_assets.lake.source_log import DEAD_LETTERS
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage, TableDefinition, TableName
from cdc_assets.model.kafka import Place, SchemaHistory, TableOrder
from cdc_assets.model.schema import Mask
from cdc_assets.model.stream import Cause, Reason, Table
from cdc_assets.mysql.catalog import describe
from cdc_assets.mysql.connection import connect
from cdc_assets.mysql.server import server_clock
from cdc_assets.privacy.masks import configured
from cdc_assets.sources.kafka.columns import matched, names_of
from cdc_assets.sources.kafka.early_masks import announced, early_masks, twin_masks
from cdc_assets.sources.kafka.state import load_state
from cdc_assets.sources.tables import SourceTables
from cdc_assets.storage.log import Key

logger = logging.getLogger(__name__)
UNSEEN = Reason(Cause.BEGINNING_UNSEEN, "its beginning was not in the topic")
NO_ROWS_YET = Reason(
    Cause.NEW,
    "no row of it has come yet, and Debezium sends DDL also for tables that it leaves out",
)
KEY_UNCONFIRMED = Reason(
    Cause.ALTERED,
    "no DDL has told its key, and its Kafka key need not be unique. Add Debezium's schema change "
    "topic to topics, or set its key under tables",
)
OMITTED_UNCONFIRMED = Reason(
    Cause.ALTERED,
    "it lacks columns that MySQL has, and no row since its last DDL has told whether the producer "
    "leaves them out. Its next INSERT will",
)
_HISTORIES = Key("schema-history/", SchemaHistory)
_ORDERS = Key("table-order/", TableOrder)


def has_masks(lake: Lake) -> bool:
    return any(each.has_masks for each in lake.config.tables.values())


def is_partial(table: Table, cause: Cause) -> bool:
    return bool(table.incomplete and table.incomplete.cause is cause)


class TopicTables(SourceTables):
    """A Kafka source's tables, each with the history of its columns and the order of its messages.

    A partial table's cause says what would make it whole: for NEW a row, for BEGINNING_UNSEEN its
    CREATE or snapshot, for ALTERED the DDL that its rows are ahead of, and for UNLOGGED a reset.
    """

    def __init__(self, writer: StreamWriter, name: str, settings: KafkaSource) -> None:
        super().__init__(writer)
        self.name, self.settings = name, settings
        self._histories: dict[TableName, SchemaHistory] = {}
        self._orders: dict[TableName, TableOrder] = {}
        state = load_state(writer.source)
        self.lower_case = state.lower_case
        # Until this run there was no snapshot_from.
        self._adopting = bool(state.settings and not state.settings[2])
        # The producer is Debezium, whose DDL says nothing of which tables it captures.
        self.unfiltered = False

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

    def declare(self, name: TableName, declared: TableDefinition | None) -> None:
        """Keep DDL's definition of a table, without the defaults, which masks may cover."""
        if declared:
            columns = (
                each if each.default is None else replace(each, default=None, computed=True)
                for each in declared.columns
            )
            declared = replace(declared, columns=tuple(columns))
        self.remember(name, declared=declared)

    def order(self, name: TableName) -> TableOrder:
        if name not in self._orders:
            table = self.writer.tables.get(name)
            stored = self.writer.source.log.get(_ORDERS + table.id) if table else None
            self._orders[name] = stored or TableOrder()
        return self._orders[name]

    def note(self, name: TableName, **fields: Any) -> None:
        self._orders[name] = replace(self.order(name), **fields)
        self.writer.attempt.set(_ORDERS + self.writer.tables[name].id, self._orders[name])

    def has_had_rows(self, name: TableName) -> bool:
        table = self.writer.tables.get(name)
        return bool(table and (table.changes or self.order(name).last_row))

    def is_empty(self, name: TableName) -> bool:
        return self.order(name).began_empty and not self.order(name).first_row

    def mirrors(self, name: TableName) -> bool:
        """Whether MySQL has the last word on a table's definition."""
        exact = self.followed(name) and self.history(name).exact
        return bool(self.settings.snapshot_from and exact and self.may_load(name))

    def may_load(self, name: TableName) -> bool:
        """Tell whether the producer is known to capture a table, or `include` names it."""
        mysql = self.settings.snapshot_from
        named = (*self.settings.include, *(mysql.include if mysql else ()))
        return not self.unfiltered or self.has_had_rows(name) or str(name) in named

    @cached_property
    def case_rule(self) -> int | None:
        """MySQL's lower_case_table_names, if the settings or the server tell it."""
        rule, mysql = self.settings.lower_case_table_names, self.settings.snapshot_from
        if rule is not None or not mysql:
            return rule
        with connect(mysql) as conn:
            return int(conn.query("SELECT @@lower_case_table_names")[0][0])

    @cached_property
    def masked(self) -> set[TableName]:
        """The tables that have a masked column, retired ones too."""
        tables = self.writer.tables.values() if has_masks(self.writer.lake) else ()
        return {each.name for each in tables if each.schema and self.writer.schema(each.name).masks}

    def chosen_key(self, name: TableName) -> tuple[str, ...]:
        return self.writer.lake.config.table(name).key or self.settings.key

    def key_for(self, images: Images, *, newer: bool = True) -> tuple[str, ...]:
        """Choose a table's key. Kafka's may be any columns, so the one in DDL comes before it."""
        name = images.table
        old = self.definition(name).key if self.followed(name) else ()
        if self.followed(name) and self.history(name).exact and (old or self.unfiltered):
            return self.chosen_key(name) or old
        said = self.chosen_key(name) or images.key
        return said if said and newer else old or said

    def await_ddl(self, name: TableName, why: str) -> None:
        if self.writer.tables[name].incomplete in (None, KEY_UNCONFIRMED, OMITTED_UNCONFIRMED):
            logger.warning("%s is partial: %s.", name, why)
            self.writer.set_incomplete(name, Reason(Cause.ALTERED, why))

    def check_keys(self) -> None:
        """Keep a table partial while its key may be any columns, by message.key.columns."""
        for table in self.live() if self.unfiltered else ():
            name = table.name
            if not table.described or table.incomplete not in (None, KEY_UNCONFIRMED):
                continue
            key = () if self.history(name).exact else self.definition(name).key
            if key and {*map(str.lower, key)} != {*map(str.lower, self.chosen_key(name))}:
                if not table.incomplete:
                    self.await_ddl(name, KEY_UNCONFIRMED.text)
            elif table.incomplete:
                self.writer.set_incomplete(name, None)

    def check_omitted(self, name: TableName) -> None:
        """Keep a table partial while it may lack columns that the producer does send."""
        history, incomplete = self.history(name), self.writer.tables[name].incomplete
        unsure = history.omitted and history.omitted_unsure
        if unsure and not incomplete:
            self.writer.set_incomplete(name, OMITTED_UNCONFIRMED)
        elif not unsure and incomplete == OMITTED_UNCONFIRMED:
            self.writer.set_incomplete(name, None)

    def alter(
        self,
        name: TableName,
        new: TableDefinition,
        lineage: Sequence[Lineage],
        place: Place,
        *,
        withheld: dict[str, Mask] | None = None,
        guessed: bool = False,
    ) -> None:
        """Give a table its next definition. It is `guessed` if no DDL says so."""
        history, before, ts = self.history(name), self.writer.schema(name), place.ts
        pairs = list(zip(lineage, new.columns, strict=True))
        moved = {origin.was.lower(): column.name.lower() for origin, column in pairs if origin.was}
        added = {column.name.lower() for origin, column in pairs if not origin.was}
        gone = dict.fromkeys(names_of(before.definition) - moved.keys(), ts)
        renamed = {was: moved.get(now, now) for was, now in history.renamed.items()} | moved
        names = names_of(new)
        self._define(name, new, lineage, withheld or {})
        dropped = history.dropped | gone
        self.remember(
            name,
            since=max(history.since, ts) if added or not guessed else history.since,
            dropped={each: at for each, at in dropped.items() if each not in names},
            renamed={was: now for was, now in renamed.items() if was not in names and now in names},
        )
        if added or gone or any(was != now for was, now in moved.items()):
            self.note(name, reshaped=self._latest(self.order(name).reshaped, place))
        taken = added | {now for was, now in moved.items() if was != now}
        if not guessed and taken & {*dropped, *renamed}:
            self.note(name, name_reused=place)
        after = self.writer.schema(name)
        carried = {column.replaces or column.id for column in after.columns} | after.ids
        for column in before.columns:
            kept = column.name.lower() in moved
            if kept and column.id not in carried and column.type != UNDECIDED:
                why = f"the earlier values of {column.name} do not fit its new type"
                self.invalidate([name], why)

    @staticmethod
    def _latest(stored: Place | None, new: Place) -> Place:
        ahead = (
            stored and is_exact(new) and stored.log == new.log and stored.position > new.position
        )
        return stored if stored and ahead else new

    def create(
        self,
        name: TableName,
        definition: TableDefinition,
        place: Place,
        withheld: dict[str, Mask] | None = None,
    ) -> None:
        self._define(name, self.keyed(name, definition), None, withheld or {})
        self._histories[name] = SchemaHistory()
        self.remember(name, since=place.ts)
        self.note(name, reshaped=place, name_reused=None)

    def withhold(self, name: TableName, masks: Mapping[str, Mask]) -> None:
        """Mask columns of a table that has no rows."""
        incomplete = self.writer.tables[name].incomplete
        self._define(name, self.definition(name), None, masks)
        self.empty(name, Reason(Cause.MASKS_CHANGED, "it was given masks"))
        self.writer.set_incomplete(name, incomplete)

    def take_over_twin(self, name: TableName) -> None:
        """Give a table that DDL named with capitals the lower-case name that its rows have."""
        if name in self.writer.tables or self.case_rule is not None:
            return
        for twin in [each.name for each in self.live() if lowered(each.name) == name]:
            if self.followed(twin) and not self.has_had_rows(twin):
                self.lower_case = True
                self._histories[name], self._orders[name] = self.history(twin), self.order(twin)
                del self._histories[twin], self._orders[twin]
                self.writer.correct_name(twin, name)
                # The masks of cdc.yaml may be for this name only.
                definition = self.definition(name)
                lineage = [Lineage(column.name) for column in definition.columns]
                self._define(name, self.keyed(name, definition), lineage, {})
                return

    def keyed(self, name: TableName, definition: TableDefinition) -> TableDefinition:
        """Give a definition the key of cdc.yaml, if it has those columns."""
        named = {column.name.lower(): column.name for column in definition.columns}
        key = [named.get(column.lower(), "") for column in self.chosen_key(name)]
        return replace(definition, key=tuple(key)) if key and all(key) else definition

    def empty(self, name: TableName, reason: Reason, renamed_to: TableName | None = None) -> None:
        super().empty(name, reason, renamed_to)
        self.note(name, began_empty=True, first_row=None, last_removal=None)

    def resnapshot(
        self, name: TableName, reason: Reason, renamed_from: TableName | None = None
    ) -> None:
        super().resnapshot(name, reason, renamed_from)
        self.note(name, began_empty=False, last_removal=None)

    def invalidate(self, names: Collection[TableName], why: str) -> None:
        """Read tables again, or mark them incomplete: the messages do not tell all their rows."""
        reason = Reason(Cause.UNLOGGED, why)
        read = self.mirror(names, reason) if self.settings.snapshot_from else set()
        for name in names:
            if name not in read:
                self.mark(name, why)

    def mark(self, name: TableName, why: str) -> None:
        """Mark a table as partial until it is reset, or read from MySQL after this point."""
        table = self.followed(name)
        if table and table.snapshot_request:
            self.remember(name, marked_at=self.writer.seq)
        if table and not is_partial(table, Cause.UNLOGGED):
            logger.warning("%s is partial: %s.", name, why)
            self.writer.set_incomplete(name, Reason(Cause.UNLOGGED, why))

    def mirror(
        self,
        names: Collection[TableName],
        reason: Reason,
        *,
        if_changed: bool = False,
        sent: Images | None = None,
        proven: bool = False,
    ) -> set[TableName]:
        """Take the tables as MySQL has them now, and ask for snapshots. Returns those it has.

        `sent` has just the columns that the producer captures. `proven`: rows of them have come.
        """
        assert self.settings.snapshot_from
        if not (names := [name for name in names if proven or self.may_load(name)]):
            return set()
        with connect(self.settings.snapshot_from) as conn:
            found, clock = describe(conn, names), server_clock(conn)
        config = self.writer.lake.config
        # The masked tables come first, since the others may be copies of them.
        for name in sorted(found, key=lambda name: not configured(config, name)):
            whole, omitted = self.keyed(name, found[name]), self.history(name).omitted
            if sent:
                omitted = frozenset(
                    names_of(whole) - matched(sent.wires, whole, SchemaHistory()).keys()
                )
            elif self._has_captured_columns(name):
                had = matched(names_of(self.definition(name)), whole, SchemaHistory())
                omitted = frozenset(names_of(whole) - had.keys())
            omitted &= names_of(whole) - {column.lower() for column in whole.key}
            definition = _without(whole, omitted)
            same = self.followed(name) and _columns(self.definition(name)) == _columns(definition)
            twins = twin_masks(self.writer, name, names_of(definition), self.masked)
            if twins or not (same and if_changed):
                told = reason.cause is Cause.CREATED or name in self.mask_origins
                withheld = {} if told else early_masks(self.writer, name, names_of(definition))
                self.resnapshot(name, reason)
                self._define(name, definition, None, withheld | announced(name, twins))
            self.remember(name, since=clock, exact=True, dropped={}, renamed={})
            if omitted - self.history(name).omitted:
                self.remember(name, omitted_at=clock)
            self.remember(name, omitted=omitted)
            self.declare(name, whole if omitted else None)
        return set(found)

    def _has_captured_columns(self, name: TableName) -> bool:
        """Tell whether Debezium's rows alone have given a table its columns so far."""
        table = self.followed(name) if self._adopting and self.unfiltered else None
        return bool(table and table.changes and not table.snapshot_request)

    def _define(
        self,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None,
        withheld: Mapping[str, Mask],
    ) -> None:
        """Define a table, with masks for the columns that may be copies of masked ones."""
        self.writer.define(
            name,
            definition,
            lineage,
            masks_from=self.mask_origins.pop(name, name),
            arriving=self.arriving.get(name),
            lossless=lineage is not None,
            confirmed=withheld,
        )
        if self.writer.schema(name).masks:
            self.masked.add(name)


def lowered(name: TableName) -> TableName:
    return TableName(name.database.lower(), name.table.lower())


def _without(definition: TableDefinition, omitted: frozenset[str]) -> TableDefinition:
    if not omitted:
        return definition
    columns = tuple(each for each in definition.columns if each.name.lower() not in omitted)
    indexes = (
        each for each in definition.indexes if omitted.isdisjoint(map(str.lower, each.columns))
    )
    return replace(definition, columns=columns, indexes=tuple(indexes))


def _columns(definition: TableDefinition) -> object:
    return definition.key, [(column.name, column.type) for column in definition.columns]
