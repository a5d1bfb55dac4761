"""Applying the DDL that comes among a topic's messages, which may be late or repeated."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace as replace_effect

from msgspec.structs import replace

from cdc_assets.kafka.formats.reading import Notice
from cdc_assets.kafka.widening import wider
from cdc_assets.model.definition import Index, TableDefinition, TableName
from cdc_assets.model.stream import CREATED, TRUNCATED, Reason
from cdc_assets.model.types import TEXT
from cdc_assets.mysql.ddl import ServerTraits, effects
from cdc_assets.mysql.ddl.column_types import LABELLED, with_collation
from cdc_assets.mysql.ddl.effects import Altered, Created, Effect, Rewritten, Unknown
from cdc_assets.mysql.ddl.tokens import SqlMode
from cdc_assets.mysql.events import Statement
from cdc_assets.sources.ddl import DdlApplier, MovingTable
from cdc_assets.sources.kafka.tables import UNSEEN, TopicTables, is_unseen

# Messages tell nothing of the server, and their text is Unicode whatever the column's was.
_COLLATION = "utf8mb4_general_ci"


class _AnyDatabase(dict[str, str]):
    def get(self, *_: object) -> str:
        return _COLLATION


class TopicDdl(DdlApplier[TopicTables], Mapping[TableName, TableDefinition]):
    """Applies a statement of one time. As a mapping, the definitions as the parser needs them."""

    def __init__(self, tables: TopicTables, ts: int) -> None:
        super().__init__(tables)
        self._ts = ts
        # The tables on the move whose types were exact.
        self._exact: set[TableName] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        if not self.tables.followed(name):
            raise KeyError(name)
        known = self.tables.definition(name)
        columns = tuple(
            replace(column, type=with_collation(column.type, _COLLATION))
            if column.type.name in TEXT | LABELLED and not column.type.collation
            else replace(column, nullable=column.nullable and column.name not in known.key)
            for column in known.columns
        )
        primary = (Index("PRIMARY", known.key, unique=True),) if known.key else ()
        indexes, collation = known.indexes or primary, known.collation or _COLLATION
        return replace(known, columns=columns, indexes=indexes, collation=collation)

    def __iter__(self) -> Iterator[TableName]:
        return iter(list(filter(self.tables.followed, self.writer.tables)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def effects(self, notice: Notice) -> list[Effect]:
        zone, ts = self.tables.settings.timezone, self._ts
        statement = Statement(notice.sql, notice.database, ts, ts, SqlMode.STRICT_ALL_TABLES, zone)
        # Any word of it may be a character set, and no collation but "binary" changes a value.
        words = {*re.findall(r"\w+", notice.sql.lower()), "utf8mb3", "utf8mb4", "latin1", "ucs2"}
        collations = {word: f"{word}_general_ci" for word in words} | {"binary": "binary"}
        server = ServerTraits(80400, default_collations=collations)
        found = effects(statement, self, _AnyDatabase(), server)
        if only := self.tables.settings.table:
            found = [each for each in found if str(getattr(each, "name", "")) == only]
        if notice.restated:
            return [
                replace_effect(each, conditional=True)
                for each in found
                if isinstance(each, Created)
            ]
        return found

    def leave(self, name: TableName) -> MovingTable:
        if self.tables.history(name).exact:
            self._exact.add(name)
        return super().leave(name)

    def arrive(self, name: TableName, moving: MovingTable) -> None:
        tables, writer = self.tables, self.writer
        if not tables.settings.selects(name) or self._from_mysql(name, moving.reason):
            return
        if not (moving.table and moving.definition):
            # Its rows came from a table that is not followed. Those that it had are the best guess.
            if tables.is_live(name) and writer.tables[name].schema:
                writer.set_described(name, True)
            tables.invalidate([name], moving.reason.text)
            return
        tables.resnapshot(name, moving.reason, renamed_from=moving.origin)
        tables.create(name, moving.definition, self._ts)
        tables.remember(name, exact=moving.origin in self._exact)
        if self.take_rows(name, moving):
            writer.set_incomplete(name, moving.table.incomplete)
        else:
            tables.empty(name, moving.reason)
            tables.invalidate([name], f"its earlier rows are still under the name {moving.origin}")

    def vacate(self, name: TableName, reason: Reason, renamed_to: TableName | None) -> None:
        if not self._from_mysql(name, reason):
            super().vacate(name, reason, renamed_to)
            self.tables.remember(name, since=self._ts)

    def created(self, effect: Created) -> None:
        name, tables = effect.name, self.tables
        if table := tables.followed(name):
            # Its first rows overtook the statement, on another partition.
            if is_unseen(table) and not self._is_new(name) and not effect.conditional:
                self.writer.set_incomplete(name, None)
        elif tables.settings.selects(name) and not self._from_mysql(name, CREATED):
            tables.create(name, effect.definition, self._ts)
            tables.remember(name, exact=True)
            tables.empty(name, CREATED)
            self.writer.set_incomplete(name, UNSEEN if effect.conditional else None)

    def altered(self, effect: Altered) -> None:
        name, tables, why = effect.name, self.tables, effect.resnapshot_reason
        if not (table := tables.followed(name)):
            return
        old, behind = self[name], table.snapshot_request or not self._is_new(name)
        if tables.mirrors(name) and (why or (behind and effect.definition != old)):
            tables.invalidate([name], why or "it was altered")
            return
        if self._ts < tables.history(name).since:
            return
        columns = []
        for origin, column in zip(effect.lineage, effect.definition.columns, strict=True):
            was = old.columns[old.index(origin.was)].type if origin.was else column.type
            if was != column.type and why:
                column = replace(column, type=wider(was, column.type))
            columns.append(column)
        tables.untouched.discard(name)
        new = tables.keyed(name, replace(effect.definition, columns=tuple(columns)))
        tables.alter(name, new, effect.lineage, self._ts)
        if why:
            tables.invalidate([name], why)

    def truncated(self, name: TableName) -> None:
        if self.tables.followed(name) and (
            self._is_new(name) or not self._from_mysql(name, TRUNCATED)
        ):
            self.tables.empty(name, TRUNCATED)

    def unlogged(self, effect: Rewritten | Unknown) -> None:
        tables = self.tables
        names = list(filter(tables.followed, [effect.name] if effect.name else self))
        if isinstance(effect, Unknown):
            names = [name for name in names if self._is_new(name) or tables.mirrors(name)]
        tables.invalidate(names, effect.reason)

    def _is_new(self, name: TableName) -> bool:
        """Whether the statement is newer than the table's columns, and so not applied already."""
        return self._ts > self.tables.history(name).since

    def _from_mysql(self, name: TableName, reason: Reason) -> bool:
        """Take the table as MySQL has it today, however old the statement, if that can be had."""
        mysql = self.tables.settings.snapshot_from
        return bool(mysql and self.tables.mirror([name], reason))
