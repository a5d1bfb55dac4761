"""Applying the DDL that comes among a topic's messages, which may be late or repeated."""

import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace as replace_effect

from msgspec.structs import replace

from cdc_assets.kafka.formats.reading import Notice, release_of
from cdc_assets.kafka.ordering import Order, Timeline, is_exact
from cdc_assets.model.arrow import typed
from cdc_assets.model.definition import Index, Lineage, TableDefinition, TableName
from cdc_assets.model.kafka import Place, SchemaHistory
from cdc_assets.model.stream import CREATED, TRUNCATED, Cause, CopyOf, Reason
from cdc_assets.model.types import BINARY, MOMENTS, TEXT
from cdc_assets.mysql.ddl import ServerTraits, effects
from cdc_assets.mysql.ddl.column_types import LABELLED, with_collation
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
from cdc_assets.mysql.ddl.tokens import SqlMode
from cdc_assets.mysql.events import Statement
from cdc_assets.sources.ddl import DdlApplier, MovingTable
from cdc_assets.sources.kafka.columns import (
    UNSTATED_COLLATION,
    agreed,
    is_unicode,
    matched,
    names_of,
    reconciled,
)
from cdc_assets.sources.kafka.early_masks import early_masks
from cdc_assets.sources.kafka.tables import NO_ROWS_YET, UNSEEN, TopicTables, is_partial, lowered

# An older server logs CREATE TABLE ... SELECT as it prints a table. A dump's has options after it.
_SELECTED = re.compile(r'CREATE (OR REPLACE )?TABLE [^\n]*[`"] \(\n  [`"].*\n\)\s*', re.DOTALL)


class _AnyDatabase(dict[str, str]):
    def get(self, *_: object) -> str:
        return UNSTATED_COLLATION


class TopicDdl(DdlApplier[TopicTables], Mapping[TableName, TableDefinition]):
    """Applies one message's statement. As a mapping, the definitions as the parser needs them."""

    def __init__(self, tables: TopicTables, notice: Notice, timeline: Timeline) -> None:
        super().__init__(tables)
        self._notice, self._timeline = notice, timeline
        self._place = timeline.place(notice.message)
        self._words = set(re.findall(r"\w+", notice.sql.lower()))
        # Of the tables on the move, those whose types were exact, and their declared definitions.
        self._exact: set[TableName] = set()
        self._declared: dict[TableName, TableDefinition | None] = {}
        # The tables that have rows from after the statement already.
        self._overtaken: set[TableName] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        if not self.tables.followed(name):
            raise KeyError(name)
        return self._completed(self.tables.history(name).declared or self.tables.definition(name))

    @staticmethod
    def _completed(known: TableDefinition) -> TableDefinition:
        columns = tuple(
            replace(column, type=with_collation(column.type, UNSTATED_COLLATION))
            if column.type.name in TEXT | LABELLED and not column.type.collation
            else replace(column, nullable=column.nullable and column.name not in known.key)
            for column in known.columns
        )
        primary = (Index("PRIMARY", known.key, unique=True),) if known.key else ()
        indexes, collation = known.indexes or primary, known.collation or UNSTATED_COLLATION
        return replace(known, columns=columns, indexes=indexes, collation=collation)

    def __iter__(self) -> Iterator[TableName]:
        return iter(list(filter(self.tables.followed, self.writer.tables)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def effects(self, coming: Collection[TableName]) -> list[Effect]:
        """Parse the statement. `coming` are the tables that the batch has rows of."""
        if self._notice.rolls_back:
            return [Rewritten(None, "an XA transaction was rolled back after its rows were sent")]
        tables, rule = self.tables, self.tables.case_rule
        found = self._parsed(self._guessed_rule() if rule is None else rule)
        if rule is None and not tables.lower_case:
            tables.lower_case = any(self._folded(name, coming) for name in _names(found))
            # Two names that differ only in case can be made only where they differ to the server.
            twin = any(self._makes_twin(each) for each in found)
            if tables.lower_case or twin:
                found = self._parsed(1 if tables.lower_case else 0)
        if only := tables.settings.table:
            found = [each for each in found if str(getattr(each, "name", "")) == only]
        if self._notice.restated:
            created = (each for each in found if isinstance(each, Created))
            return [replace_effect(each, conditional=True) for each in created]
        return [] if self._is_repeat(found) else found

    def _parsed(self, case_rule: int) -> list[Effect]:
        notice, ts, zone = self._notice, self._place.ts, self.tables.settings.timezone
        statement = Statement(notice.sql, notice.database, ts, ts, SqlMode.STRICT_ALL_TABLES, zone)
        if not notice.restated and _SELECTED.fullmatch(notice.sql):
            statement = replace_effect(statement, generated=True)
        # Any word of it may be a character set, and no collation but "binary" changes a value.
        words = {*self._words, "utf8mb3", "utf8mb4", "latin1", "ucs2"}
        collations = {word: f"{word}_general_ci" for word in words} | {"binary": "binary"}
        server = ServerTraits(
            80400, lower_case_table_names=case_rule, default_collations=collations
        )
        databases = _AnyDatabase.fromkeys((name.database for name in self), UNSTATED_COLLATION)
        return effects(statement, self, _AnyDatabase(databases), server)

    def _guessed_rule(self) -> int:
        """Choose lower_case_table_names. With 2, a name is that of a known table in any case."""
        if self.tables.lower_case:
            return 1
        names = list(self)
        twins = len({lowered(name) for name in names}) < len(names)
        capitals = any(name != lowered(name) and self.tables.has_had_rows(name) for name in names)
        return 0 if twins or capitals else 2

    def _folded(self, name: TableName, coming: Collection[TableName]) -> bool:
        """Tell whether rows have in lower case a name that DDL has only with capitals."""
        lower = lowered(name)
        if lower == name or self.tables.has_had_rows(name) or self.tables.followed(lower):
            return False
        return lower in coming and all(each == lowered(each) for each in coming)

    def _makes_twin(self, effect: Effect) -> bool:
        if not isinstance(effect, Created) or effect.conditional:
            return False
        table = self.tables.followed(effect.name)
        return bool(table and table.incomplete != UNSEEN and not self._late(effect.name))

    def _order(self, place: Place | None) -> Order:
        return self._timeline.order(self._notice.message, place)

    def _is_repeat(self, found: list[Effect]) -> bool:
        """Tell whether the statement was applied before, as its position shows."""
        for name in _names(found):
            order = self.tables.order(name)
            if isinstance(found[0], Truncated) and self._order(order.reset) is Order.SAME:
                return True
            if order.statement and is_exact(place := order.statement[0]):
                known = self._order(place)
                if known is Order.BEFORE and place.partition == self._place.partition:
                    return True
                if known is Order.SAME and order.statement[1] == self._checksum:
                    return True
        return False

    @property
    def _checksum(self) -> int:
        return zlib.crc32(self._notice.sql.encode())

    def _late(self, name: TableName) -> bool:
        """Tell whether a table has taken in something that may be later than the statement."""
        order = self.tables.order(name)
        return min(self._order(order.last_row), self._order(order.reset)) <= Order.UNSURE

    def apply(self, effects: Sequence[Effect]) -> None:
        tables = self.tables
        self._overtaken = {
            name for name in _names(effects) if tables.followed(name) and self._late(name)
        }
        super().apply(effects)
        handed: dict[TableName, TableName] = {}
        for effect in effects:
            if isinstance(effect, Renamed):
                origin = next((old for old, new in handed.items() if new == effect.old), effect.old)
                handed[origin] = effect.new
        resets = [
            each for each in effects if isinstance(each, Created | Dropped | Renamed | Truncated)
        ]
        for name in _names(effects) & self.writer.tables.keys():
            if not self._notice.restated:
                tables.note(name, statement=(self._place, self._checksum))
                after_row = self._order(tables.order(name).reshaped) is not Order.BEFORE
                if after_row and self._place.ts <= tables.history(name).omitted_at:
                    tables.remember(name, omitted_unsure=True)
        for name in _names(resets) & self.writer.tables.keys():
            conditional = any(isinstance(each, Created) and each.conditional for each in resets)
            if not conditional and self._order(tables.order(name).reset) is not Order.BEFORE:
                tables.note(name, reset=self._place, handed_to=handed.get(name))

    def leave(self, name: TableName) -> MovingTable:
        history = self.tables.history(name)
        if history.exact:
            self._exact.add(name)
        self._declared[name] = history.declared
        moving = super().leave(name)
        request = moving.table.snapshot_request if moving.table else None
        if moving.table and not moving.rows and request and request.copy_of:
            # Its own rows are still to be copied from an earlier name, and have changed since.
            moving.rows = CopyOf(moving.table.id, self.writer.seq, 0, request.copy_of, request.seq)
        return moving

    def arrive(self, name: TableName, moving: MovingTable) -> None:
        tables, writer, origin = self.tables, self.writer, moving.origin
        if not tables.settings.selects(name) or self._from_mysql(name, moving.reason):
            return
        unseen = self._notice.unfiltered and not tables.has_had_rows(origin)
        exists = tables.is_live(name) and writer.tables[name].schema
        if not (moving.table and moving.definition) or (
            exists and (unseen or name in self._overtaken)
        ):
            # The rows that belong here are not in the lake. Those that it has are the best guess.
            if exists:
                writer.set_described(name, True)
                tables.declare(name, self._declared.get(origin) or moving.definition)
            tables.invalidate([name], moving.reason.text)
            return
        tables.resnapshot(name, moving.reason, renamed_from=origin)
        tables.create(name, moving.definition, self._place)
        tables.remember(name, exact=origin in self._exact)
        tables.declare(name, self._declared[origin])
        if not self.take_rows(name, moving):
            tables.empty(name, moving.reason)
            tables.invalidate([name], f"its earlier rows are still under the name {origin}")
        elif unseen:
            tables.invalidate([name], f"it was {origin}, whose rows Debezium may have left out")
        elif origin in self._overtaken:
            tables.invalidate([name], f"it has rows that {origin} got after it was renamed")
        else:
            writer.set_incomplete(name, moving.table.incomplete or self._unproven(name))

    def vacate(self, name: TableName, reason: Reason, renamed_to: TableName | None) -> None:
        if self._from_mysql(name, reason):
            return
        if name in self._overtaken:
            self.writer.set_described(name, True)
            self.tables.invalidate([name], f"it was {reason}, which came after later rows of it")
        else:
            super().vacate(name, reason, renamed_to)
            self.tables.remember(name, since=self._place.ts)

    def created(self, effect: Created) -> None:
        name, tables = effect.name, self.tables
        if tables.followed(name):
            self._created_late(effect)
        elif tables.settings.selects(name) and not self._from_mysql(name, CREATED):
            # With options of its own, a table that a query filled looks like any other.
            printed = "(\n  `" in self._notice.sql and not self._notice.restated and not effect.like
            withheld = (
                early_masks(self.writer, name, names_of(effect.definition)) if printed else {}
            )
            tables.create(name, effect.definition, self._place, withheld)
            tables.remember(name, exact=True)
            tables.empty(name, CREATED)
            self.writer.set_incomplete(name, UNSEEN if effect.conditional else self._unproven(name))
        labels = (label for each in effect.definition.columns for label in each.type.labels)
        if self._notice.restated and tables.followed(name) and any("?" in each for each in labels):
            why = "Debezium may send ? for characters of its labels, as MySQL's catalog shows them"
            tables.mark(name, why)

    def _created_late(self, effect: Created) -> None:
        """Take the definition of a table whose first rows overtook it, on another partition."""
        name, tables = effect.name, self.tables
        order = tables.order(name)
        if tables.history(name).exact or (effect.conditional and not self._notice.restated):
            missed = is_exact(self._place) and not self._late(name) and not tables.is_empty(name)
            if missed and not effect.conditional and not tables.mirrors(name):
                tables.invalidate([name], "it was made anew, and its DROP has not come")
            return
        first = (
            self._order(order.first_row) <= Order.SAME
            if is_exact(self._place)
            else not self._is_new(name)
        )
        declared, old = tables.keyed(name, effect.definition), tables.definition(name)
        own = {column.name.lower(): column for column in old.columns}
        sent = matched(list(own), declared, SchemaHistory())
        shared = [each for each in declared.columns if each.name.lower() in sent]
        guesses = [own.pop(sent[each.name.lower()]) for each in shared]
        kinds = [agreed(was.type, now.type) for was, now in zip(guesses, shared, strict=True)]
        key = matched(old.key, declared, SchemaHistory()).keys()
        if not all(kinds) or key != {*map(str.lower, declared.key)}:
            tables.invalidate([name], "its rows came before its DDL, which has another key or type")
            return
        columns = [replace(each, type=kind) for each, kind in zip(shared, kinds, strict=True)]
        new = replace(declared, columns=(*columns, *own.values()))
        lineage = [Lineage(each.name) for each in (*guesses, *own.values())]
        tables.alter(name, new, lineage, self._place, guessed=True)
        tables.remember(name, exact=True)
        tables.declare(name, None if names_of(new) == names_of(declared) else declared)
        unseen = is_partial(self.writer.tables[name], Cause.BEGINNING_UNSEEN)
        if unseen and first and not effect.conditional:
            self.writer.set_incomplete(name, None)
        if own:
            tables.await_ddl(name, f"no DDL has added its column {min(own)} yet")

    def altered(self, effect: Altered) -> None:
        name, tables, why = effect.name, self.tables, effect.resnapshot_reason
        if not (table := tables.followed(name)):
            return
        old = self[name]
        why = why or self._unknown_fill(effect) or self._missed_charset(effect, old)
        pairs = zip(effect.lineage, effect.definition.columns, strict=True)
        named = {
            new.name.lower()
            for origin, new in pairs
            if (origin.was or "").lower() != new.name.lower()
        }
        tables.remember(name, omitted=tables.history(name).omitted - named)
        behind = table.snapshot_request or not self._is_new(name) or name in self._overtaken
        unsure = tables.mirrors(name) and (why or (behind and effect.definition != old))
        if unsure and self._from_mysql(name, Reason(Cause.UNLOGGED, why or "it was altered")):
            return
        if name in self._overtaken and (named & names_of(old) or effect.definition.key != old.key):
            why = why or "a change of its key or its columns' names came after later rows"
        found = reconciled(effect, old, self.writer.schema(name))
        tables.untouched.discard(name)
        tables.alter(name, tables.keyed(name, found.definition), found.lineage, self._place)
        level = names_of(found.definition) == names_of(effect.definition)
        tables.declare(name, None if level else effect.definition)
        if why := why or found.conflict:
            tables.invalidate([name], why)
        elif level and is_partial(self.writer.tables[name], Cause.ALTERED):
            self.writer.set_incomplete(name, None)

    def _unknown_fill(self, effect: Altered) -> str | None:
        """Tell why the statement alone does not give a new column's value in the older rows."""
        for origin, column in zip(effect.lineage, effect.definition.columns, strict=True):
            fill = "" if origin.was else origin.fill or ""
            if not fill.isascii() or (column.type.name in BINARY and fill.strip("0")):
                return f"the older rows' {column.name} depends on the session's character set"
            if origin.was or column.type.name not in MOMENTS:
                continue
            # Messages tell neither the session's clock, nor its time zone, nor its settings.
            implied = column.type.name == "timestamp" and self._notice.unfiltered
            if column.computed or (implied and (origin.fill or "null" not in self._words)):
                return f"the older rows' {column.name} depends on the session that added it"
            if self._notice.unfiltered and origin.fill and typed(column, origin.fill) is None:
                return f"{column.name} holds a zero date, which Debezium sends as another value"
        return None

    def _missed_charset(self, effect: Altered, old: TableDefinition) -> str | None:
        """Tell of a column that Debezium may go on decoding as before, with no sign in its text."""
        release = release_of(self._notice.version or "")
        for origin, column in zip(effect.lineage, effect.definition.columns, strict=True):
            was = old.columns[old.index(origin.was)].type if origin.was else column.type
            legacy = all(each.name in TEXT and not is_unicode(each) for each in (was, column.type))
            if release and release < (3, 0) and legacy and was.charset != column.type.charset:
                return f"Debezium may go on reading its {column.name} as {was.charset}"
        return None

    def truncated(self, name: TableName) -> None:
        tables, order = self.tables, self.tables.order(name)
        if not tables.followed(name) or self._order(order.reset) is Order.BEFORE:
            return
        if name in self._overtaken:
            if not (order.began_empty and self._order(order.first_row) is Order.BEFORE):
                tables.invalidate([name], "its TRUNCATE came after later rows of it")
        elif self._is_new(name) or not self._from_mysql(name, TRUNCATED):
            tables.empty(name, TRUNCATED)
            self.writer.set_incomplete(name, self._unproven(name))

    def unlogged(self, effect: Rewritten | Unknown) -> None:
        tables = self.tables
        names = list(filter(tables.followed, [effect.name] if effect.name else self))
        if isinstance(effect, Unknown):
            for name in names:
                # The statement may be the one that gave MySQL these columns.
                tables.remember(name, omitted=tables.history(name).omitted - self._words)
            # Without a position, an older statement that no longer fits is taken for a repeat.
            if not is_exact(self._place):
                names = [
                    name
                    for name in names
                    if self._is_new(name) or tables.mirrors(name) or tables.history(name).declared
                ]
        tables.invalidate(names, effect.reason)

    def _unproven(self, name: TableName) -> Reason | None:
        return (
            NO_ROWS_YET if self._notice.unfiltered and not self.tables.has_had_rows(name) else None
        )

    def _is_new(self, name: TableName) -> bool:
        """Whether the statement is newer than the table's columns, and so not applied already."""
        return self._place.ts > self.tables.history(name).since

    def _from_mysql(self, name: TableName, reason: Reason) -> bool:
        """Take the table as MySQL has it today, however old the statement, if that can be had."""
        mysql = self.tables.settings.snapshot_from
        return bool(mysql and self.tables.mirror([name], reason))


def _names(found: Sequence[Effect]) -> set[TableName]:
    """List the tables that effects are about."""
    parts = (getattr(each, part, None) for each in found for part in ("name", "old", "new"))
    return set(filter(None, parts))
