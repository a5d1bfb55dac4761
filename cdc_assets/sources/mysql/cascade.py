"""Foreign-key cascades, which the log leaves out: noting which rows need repair."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import ForeignKey, TableDefinition, TableName, Volatility
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.stream import RepairRequest, Table
from cdc_assets.mysql.ddl.expressions import virtual_columns

if TYPE_CHECKING:
    import pyarrow as pa

    from cdc_assets.model.rows import Changes

# Past these it is cheaper to check the whole table.
_MAX_VALUES = 1_000_000
_MAX_REQUESTS = 200


@dataclass
class _Values:
    seq: int
    ts: int
    reason: str
    columns: list[Column]
    version: int
    tables: list["pa.Table"] = field(default_factory=list)
    rows: int = 0


def cascading_parents(definition: TableDefinition) -> set[TableName]:
    return {key.parent for key in definition.foreign_keys if key.on_delete or key.on_update}


class Cascades:
    def __init__(self, writer: StreamWriter, watched: Mapping[TableName, TableDefinition]) -> None:
        self._writer = writer
        self._watched = watched
        self._children: dict[TableName, list[tuple[TableName, ForeignKey]]] | None = None
        self._values: dict[tuple[TableName, tuple[str, ...]], _Values] = {}

    def changed(self) -> None:
        """Forget the foreign keys, since a definition has changed."""
        self._children = None

    def children(self, parent: TableName) -> list[tuple[TableName, ForeignKey]]:
        return self._edges().get(parent, [])

    def parents(self) -> set[TableName]:
        return set(self._edges())

    def awaits_repair(self, name: TableName) -> bool:
        return bool(self.awaiting_repair(name))

    def awaiting_repair(self, name: TableName) -> list[Table]:
        """List the table if it awaits repair, and each ancestor whose repair may reach it."""
        waiting = {table.name for table in self._writer.tables.values() if table.repairs}
        waiting |= {table for table, _ in self._values}
        above = (each for each in waiting if name == each or name in self.descendants(each))
        return [self._writer.tables[each] for each in above]

    def note(self, changes: "Changes", definition: TableDefinition, seq: int, ts: int) -> None:
        """Ask to repair the rows that changes made after `seq`, at `ts`, may cascade into."""
        for child, key in self.children(changes.table):
            # Imported here, since most tables have no children and Arrow's functions load slowly.
            from cdc_assets.sources.mysql.images import referenced_values

            values = referenced_values(changes, definition, key)
            if values is None or len(values[0]):
                self.repair_child(changes.table, child, key, values, seq, ts)
            if values and len(values[0]) and self.children(child) and not changes.rows.masked:
                moved = referenced_values(changes, definition, replace(key, on_delete=False))
                if moved and len(moved[0]):
                    self._propagate_key_change(
                        child, dict(zip(key.columns, moved, strict=True)), seq, ts
                    )
        if changes.unsure is not None and changes.table not in self._watched:
            from cdc_assets.model.arrow import from_numpy

            chosen, columns = from_numpy(changes.unsure), changes.rows.columns
            keys = [columns[definition.index(name)].filter(chosen) for name in definition.key]
            reason = "a partial row image may be of a REPLACE; set binlog_row_image to FULL"
            if any(column.generated == "virtual" for column in definition.columns):
                reason = "a replica's log or a partial row image may lack its virtual columns"
            if virtual := virtual_columns(definition, Volatility.SESSION):
                reason = f"{virtual[0].name} was logged as the writer's time zone or locale gave it"
            self._repair_values(changes.table, definition.key, keys, seq, ts, reason)

    def note_partial(self, changes: "Changes") -> bool:
        """Ask to repair inserts that lack a computed default. False if an image lacks its key."""
        from cdc_assets.sources.mysql.images import incomplete_inserts

        definition = self._writer.schema(changes.table).definition
        keys = incomplete_inserts(changes, definition)
        if keys and len(keys[0]):
            reason = "an insert left out a computed value"
            self._repair_values(
                changes.table,
                definition.key,
                keys,
                self._writer.seq,
                self._writer.watermark,
                reason,
            )
        return keys is not None

    def repair_child(
        self,
        parent: TableName,
        child: TableName,
        key: ForeignKey,
        values: Sequence["pa.Array"] | None,
        seq: int,
        ts: int,
    ) -> None:
        """Ask to repair the rows that refer to these values of the parent, or all rows."""
        reason = f"a foreign key cascaded from {parent}"
        if values is None or child in self._watched or not self._comparable(parent, child, key):
            self.repair_all(child, RepairRequest(seq, ts, reason))
        else:
            self._repair_values(child, key.columns, values, seq, ts, reason)

    def repair_all(self, name: TableName, request: RepairRequest) -> None:
        """Ask to repair every row of a table, and of those that it cascades into."""
        for each in {name, *self.descendants(name)}:
            table = self._writer.tables.get(each)
            if table and table.described:
                # One for all that came before, which are older.
                seq = min(old.seq for old in (request, *table.repairs))
                ts = min(old.ts for old in (request, *table.repairs))
                whole = RepairRequest(seq, ts, request.reason, self._writer.attempt.unique())
                self._writer.set_repairs(each, [whole])

    def repair_children(self, parent: TableName, reason: str) -> None:
        for child, _ in self.children(parent):
            self.repair_all(child, RepairRequest(self._writer.seq, self._writer.watermark, reason))

    def propagate_to_children(self, name: TableName) -> None:
        """Hand a table's repairs to its children, before its own rows are replaced."""
        if self.children(name) and self.awaits_repair(name):
            self.repair_children(name, f"a foreign key cascaded through {name}")
        for key in [key for key in self._values if key[0] == name]:
            del self._values[key]

    def on_foreign_keys_changed(
        self, name: TableName, old: TableDefinition, new: TableDefinition
    ) -> None:
        """Ask to repair a child whose parent's repair cannot be traced down a dropped key."""
        for key in set(old.foreign_keys) - set(new.foreign_keys):
            if (key.on_delete or key.on_update) and self.awaits_repair(key.parent):
                self.repair_child(
                    key.parent, name, key, None, self._writer.seq, self._writer.watermark
                )

    def save(self) -> None:
        for (name, stored), values in self._values.items():
            from cdc_assets.lake.files import write_file

            table, attempt = self._writer.tables[name], self._writer.attempt
            if values.rows > _MAX_VALUES or len(table.repairs) > _MAX_REQUESTS:
                self.repair_all(name, RepairRequest(values.seq, values.ts, values.reason))
                continue
            path = layout.repair_keys(table, attempt.unique())
            fields = [column.fields[0] for column in values.columns]
            file = write_file(
                self._writer.lake, values.tables, fields, values.version, path, attempt.stage(path)
            )
            request = RepairRequest(values.seq, values.ts, values.reason, columns=stored, file=file)
            self._writer.set_repairs(name, [*table.repairs, request])
        self._values.clear()

    def _propagate_key_change(
        self,
        name: TableName,
        moved: Mapping[str, "pa.Array"],
        seq: int,
        ts: int,
        path: tuple[TableName, ...] = (),
    ) -> None:
        """Ask to repair the rows that refer to columns which a cascade has changed.

        The table's own repair would miss a value that its rows had only in passing.
        """
        moved = {column.lower(): values for column, values in moved.items()}
        for child, key in self.children(name) if name not in path else ():
            pairs = zip(key.columns, key.parent_columns, strict=True)
            shared = {own: theirs.lower() for own, theirs in pairs if theirs.lower() in moved}
            if shared:
                part = replace(key, columns=tuple(shared), parent_columns=tuple(shared.values()))
                values = {own: moved[theirs] for own, theirs in shared.items()}
                self.repair_child(name, child, part, list(values.values()), seq, ts)
                self._propagate_key_change(child, values, seq, ts, (*path, name))

    def _repair_values(
        self,
        name: TableName,
        names: Sequence[str],
        values: Sequence["pa.Array"],
        seq: int,
        ts: int,
        reason: str,
    ) -> None:
        import pyarrow as pa

        schema = self._writer.schema(name)
        if not schema.key or self._masked(name, [*names, *schema.definition.key]):
            return self.repair_all(name, RepairRequest(seq, ts, reason))
        columns = _columns(schema, names)
        stored = tuple(column.stored for column in columns)
        noted = self._values.setdefault(
            (name, stored), _Values(seq, ts, reason, columns, schema.version)
        )
        noted.rows += len(values[0])
        if noted.rows <= _MAX_VALUES:
            noted.tables.append(pa.Table.from_arrays(list(values), list(stored)))
        return None

    def _comparable(self, parent: TableName, child: TableName, key: ForeignKey) -> bool:
        """Whether the lake's values match as InnoDB's bytes do, which go by an ENUM's number."""

        def kinds(table: TableDefinition, names: Sequence[str]) -> list[object]:
            types = (table.columns[table.index(name)].type for name in names)
            return [(kind.lake, kind.scale, kind.labels) for kind in types]

        theirs = self._watched.get(parent) or self._writer.schema(parent).definition
        own = kinds(self._writer.schema(child).definition, key.columns)
        masked = self._masked(parent, key.parent_columns)
        return not masked and own == kinds(theirs, key.parent_columns)

    def _masked(self, name: TableName, columns: Sequence[str]) -> bool:
        if name in self._watched:
            return False
        return any(column.mask for column in _columns(self._writer.schema(name), columns))

    def descendants(self, name: TableName) -> set[TableName]:
        found: set[TableName] = set()
        parents = [name]
        while parents:
            children = {child for child, _ in self.children(parents.pop())} - found
            found |= children
            parents += children
        return found

    def _edges(self) -> dict[TableName, list[tuple[TableName, ForeignKey]]]:
        if self._children is None:
            self._children = defaultdict(list)
            for name, definition in self._definitions():
                for key in definition.foreign_keys:
                    if key.on_delete or key.on_update:
                        self._children[key.parent].append((name, key))
        return self._children

    def _definitions(self) -> Iterator[tuple[TableName, TableDefinition]]:
        yield from self._watched.items()
        for name, table in self._writer.tables.items():
            if table.described and table.cascaded:
                yield name, self._writer.schema(name).definition


def _columns(schema: TableSchema, names: Sequence[str]) -> list[Column]:
    return [schema.columns[schema.definition.index(name)] for name in names]
