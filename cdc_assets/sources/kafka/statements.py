"""Applying the DDL that comes among a topic's messages."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as amended

from msgspec.structs import replace

from cdc_assets.kafka.formats.reading import Notice
from cdc_assets.kafka.widening import wider
from cdc_assets.model.definition import Index, TableDefinition, TableName
from cdc_assets.model.stream import CopyOf
from cdc_assets.model.types import TEXT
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
from cdc_assets.sources.kafka.tables import UNSEEN, Tables, has_masks

# Messages tell nothing of the server, and their text is Unicode whatever the column's was.
_COLLATION = "utf8mb4_general_ci"


class _AnyDatabase(dict[str, str]):
    def get(self, *_: object) -> str:
        return _COLLATION


@dataclass(frozen=True)
class _Moving:
    """A table between its old name and its new one."""

    definition: TableDefinition
    exact: bool
    partial: str | None
    storage: object
    rows: CopyOf | None


class Statements(Mapping[TableName, TableDefinition]):
    """As a mapping, the live tables' definitions, completed as the DDL parser needs them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._writer = tables.writer
        # Renamed tables that still hold just the rows they came with.
        self.untouched: set[TableName] = set()

    def __getitem__(self, name: TableName) -> TableDefinition:
        if not self._tables.live(name):
            raise KeyError(name)
        known = self._tables.definition(name)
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
        return iter(list(filter(self._tables.live, self._writer.tables)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def effects(self, notice: Notice, ts: int) -> list[Effect]:
        zone = self._tables.settings.timezone
        statement = Statement(notice.sql, notice.database, ts, ts, SqlMode.STRICT_ALL_TABLES, zone)
        # Any word of it may be a character set, and no collation but "binary" changes a value.
        words = {*re.findall(r"\w+", notice.sql.lower()), "utf8mb3", "utf8mb4", "latin1", "ucs2"}
        collations = {word: f"{word}_general_ci" for word in words} | {"binary": "binary"}
        server = ServerTraits(80400, default_collations=collations)
        found = effects(statement, self, _AnyDatabase(), server)
        if only := self._tables.settings.table:
            found = [each for each in found if str(getattr(each, "name", "")) == only]
        if notice.restated:
            return [amended(each, conditional=True) for each in found if isinstance(each, Created)]
        return found

    def apply(self, found: list[Effect], ts: int) -> None:
        tables, selects = self._tables, self._tables.settings.selects
        # A name that the same statement fills again is a cut-over: its table is never empty.
        vacated: dict[TableName, TableName | None] = {}
        # A name that it gives and takes away again, as in a swap, never reaches the lake. With
        # masks it must, since the table inherits them through it.
        leaves = {each.old: at for at, each in enumerate(found) if isinstance(each, Renamed)}
        leaves = {} if has_masks(self._writer.lake) else leaves
        passing: dict[TableName, tuple[TableName, _Moving | None]] = {}
        for at, effect in enumerate(found):
            match effect:
                case Created(name) if selects(name):
                    vacated.pop(name, None)
                    self._created(effect, ts)
                case Altered(name) if tables.live(name):
                    self._altered(effect, ts)
                case Renamed(old, new):
                    origin, moving = passing.pop(old) if old in passing else (old, self._leave(old))
                    if origin == old or origin in vacated:
                        vacated[origin] = new
                    if leaves.get(new, at) > at:
                        passing[new] = origin, moving
                    else:
                        vacated.pop(new, None)
                        self._arrive(new, moving, origin, ts)
                case Dropped(name) if tables.live(name):
                    vacated[name] = None
                    self._writer.update(name, described=False)
                case Truncated(name) if tables.live(name):
                    self._emptied(name, "truncated", ts)
                case Rewritten(name, reason):
                    tables.doubt(list(filter(tables.live, [name] if name else self)), reason)
                # One that is no newer than the table's columns has been applied already.
                case Unknown(name, reason) if tables.live(name):
                    if ts > tables.shape(name).since or tables.mirrors(name):
                        tables.doubt([name], reason)
        for name, renamed_to in vacated.items():
            reason = f"renamed to {renamed_to}" if renamed_to else "dropped"
            table = self._writer.tables.get(name)
            if table and not table.retired and not self._in_mysql(name, reason):
                self._writer.vacate(name, renamed_to)
                tables.remember(name, since=ts)

    def _in_mysql(self, name: TableName, reason: str) -> bool:
        """With MySQL at hand, its table of today counts, however old the statement."""
        mysql = self._tables.settings.snapshot_from
        return bool(mysql and self._tables.resnapshot([name], f"it was {reason}"))

    def _emptied(self, name: TableName, reason: str, ts: int) -> None:
        if ts > self._tables.shape(name).since or not self._in_mysql(name, reason):
            self.untouched.discard(name)
            self._writer.empty(name, reason)

    def _created(self, effect: Created, ts: int) -> None:
        name, tables = effect.name, self._tables
        if table := tables.live(name):
            # Its first rows overtook the statement, on another partition.
            if (
                table.partial == UNSEEN
                and ts <= tables.shape(name).since
                and not effect.conditional
            ):
                self._writer.update(name, partial=None)
        elif not self._in_mysql(name, "created"):
            tables.create(name, effect.definition, ts, like=effect.like)
            tables.remember(name, exact=True)
            self._writer.empty(name, "created")
            self._writer.update(name, partial=UNSEEN if effect.conditional else None)

    def _altered(self, effect: Altered, ts: int) -> None:
        name, tables = effect.name, self._tables
        old, table = self[name], self._writer.tables[name]
        since = tables.shape(name).since
        unsure = effect.resnapshot_reason or (
            (table.snapshot_request or ts <= since) and effect.definition != old
        )
        if unsure and tables.mirrors(name):
            return tables.doubt([name], effect.resnapshot_reason or "it was altered")
        if ts < since:
            return None
        columns = []
        for origin, column in zip(effect.lineage, effect.definition.columns, strict=True):
            was = old.columns[old.index(origin.was)].type if origin.was else column.type
            if was != column.type and effect.resnapshot_reason:
                column = replace(column, type=wider(was, column.type))
            columns.append(column)
        self.untouched.discard(name)
        new = tables.keyed(name, replace(effect.definition, columns=tuple(columns)))
        tables.alter(name, new, effect.lineage, ts)
        return tables.doubt([name], effect.resnapshot_reason) if effect.resnapshot_reason else None

    def _leave(self, name: TableName) -> _Moving | None:
        tables, writer = self._tables, self._writer
        if not (table := tables.live(name)):
            return None
        writer.update(name, described=False)
        rows: CopyOf | None = CopyOf(table.id, writer.seq, 0)
        if table.snapshot_request:
            rows = table.snapshot_request.copy_of if name in self.untouched else None
        exact = tables.shape(name).exact
        return _Moving(tables.definition(name), exact, table.partial, self._storage(name), rows)

    def _storage(self, name: TableName) -> object:
        return [(each.mask, each.keeps_raw) for each in self._writer.schema(name).columns]

    def _arrive(self, new: TableName, table: _Moving | None, old: TableName, ts: int) -> None:
        tables, writer, reason = self._tables, self._writer, f"{old} was renamed to it"
        if not tables.settings.selects(new) or self._in_mysql(new, f"renamed from {old}"):
            return None
        if not table:
            # Its rows came from a table that is not followed. Those that it had are the best guess.
            if (known := writer.tables.get(new)) and known.schema and not known.retired:
                writer.update(new, described=True)
            return tables.doubt([new], reason)
        writer.gap(new, reason, renamed_from=old)
        tables.create(new, table.definition, ts, like=old)
        tables.remember(new, exact=table.exact)
        if table.rows and table.storage == self._storage(new):
            writer.gap(new, reason, replace(table.rows, schema=writer.schema(new).version))
            writer.update(new, partial=table.partial)
            self.untouched.add(new)
        else:
            writer.empty(new, reason)
            tables.doubt([new], f"its earlier rows are still under the name {old}")
        return None
