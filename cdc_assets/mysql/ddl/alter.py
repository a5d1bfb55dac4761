"""Applies an ALTER TABLE to a definition, in the order that the server does."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from cdc_assets.model.definition import (
    ColumnDefinition,
    ForeignKey,
    Index,
    Lineage,
    TableDefinition,
    TableName,
)
from cdc_assets.model.types import MOMENTS, TEXT, ColumnType
from cdc_assets.mysql.ddl.alter_clauses import Alteration
from cdc_assets.mysql.ddl.clauses import ColumnClause
from cdc_assets.mysql.ddl.column_types import (
    BLOB_BYTES,
    character_bytes,
    fitted,
    holds,
    with_collation,
)
from cdc_assets.mysql.ddl.columns import (
    apply_timestamp_rules,
    carried_over,
    define_column,
    with_default,
)
from cdc_assets.mysql.ddl.defaults import Form, Unsure, now_text
from cdc_assets.mysql.ddl.effects import Altered
from cdc_assets.mysql.ddl.expressions import inputs, recomputed
from cdc_assets.mysql.ddl.keys import named_foreign_keys, with_keys
from cdc_assets.mysql.ddl.session import DdlSession, Encoding
from cdc_assets.mysql.ddl.tokens import NotUnderstood, SqlMode
from cdc_assets.mysql.ddl.widening import keeps_values, same_storage

# Each holds whatever the others do.
_ORDINARY_ENGINES = frozenset({"innodb", "myisam", "aria"})
_WITHOUT_A_COPY = ("inplace", "instant", "nocopy")


@dataclass
class _Slot:
    """A column of the new table: an old one, a new clause, or an old one that a clause replaces."""

    name: str
    old: ColumnDefinition | None
    clause: ColumnClause | None

    @property
    def is_timestamp(self) -> bool:
        kind = self.clause.declared.type if self.clause else self.old and self.old.type
        return kind is not None and kind.name == "timestamp"


def unchanged_rows(name: TableName, table: TableDefinition) -> Altered:
    return Altered(name, table, tuple(Lineage(was=column.name) for column in table.columns))


def alter(
    table: TableDefinition, name: TableName, change: Alteration, session: DdlSession
) -> Altered:
    clauses = change.clauses
    if not change.redefines:
        return unchanged_rows(name, table)
    if clauses.versioned or (table.versioned and (clauses.columns or clauses.indexes)):
        raise NotUnderstood("the table is system-versioned")
    collation, forced = _collations(table, name, change, session)
    slots = _arrange(table, change)
    apply_timestamp_rules(next((slot.clause for slot in slots if slot.is_timestamp), None), session)

    columns = []
    for slot in slots:
        if slot.clause:
            columns.append(define_column(slot.clause, forced or collation, session, forced))
        elif slot.old:
            column = replace(_converted(carried_over(slot.old), forced), name=slot.name)
            if (was := slot.old.name.lower()) in change.defaults:
                column = with_default(column, change.defaults[was], session)
            columns.append(column)
    columns = [
        _following_renames(column, slot, change, session)
        for slot, column in zip(slots, columns, strict=True)
    ]

    foreign_keys = [*_kept_foreign_keys(table, name, change)]
    foreign_keys += named_foreign_keys(clauses.foreign_keys, name, table.foreign_keys)
    new = replace(
        table,
        columns=tuple(columns),
        indexes=(*_kept_indexes(table, slots, change), *clauses.indexes),
        foreign_keys=tuple(foreign_keys),
        engine=clauses.engine or table.engine,
        collation=collation,
    )
    new = with_keys(new, name, session)

    reasons = [*_resnapshot_reasons(table, new, slots, change, session)]
    lineage = []
    for slot, column in zip(slots, new.columns, strict=True):
        try:
            lineage.append(_lineage(slot, column, session))
        except Unsure:
            lineage.append(Lineage())
            reasons.append(f"the server computed the new column {column.name}")
    return Altered(name, new, tuple(lineage), reasons[0] if reasons else None)


def _collations(
    table: TableDefinition, name: TableName, change: Alteration, session: DdlSession
) -> tuple[str | None, str | None]:
    """Resolve the table's new default collation, and what CONVERT TO gives every column."""

    def resolve(given: Encoding) -> str:
        from_database = given.charset == "default"
        inherited = session.databases.get(name.database) if from_database else table.collation
        collation = session.collation(given, inherited)
        if not collation or given.collation == "default":
            raise NotUnderstood("the default character set is not known")
        return collation

    given, converted = change.clauses.encoding, change.convert_to
    forced = resolve(converted) if converted else None
    if given and forced and resolve(given) != forced:
        # A COLLATE option completes the conversion in some versions, and not in others.
        raise NotUnderstood("the table is given two collations")
    return (resolve(given) if given else forced or table.collation), forced


def _arrange(table: TableDefinition, change: Alteration) -> list[_Slot]:
    """Order the new columns. A clause finds its column by old name, and its place by new."""
    clauses = change.clauses.columns
    replacing = {clause.was.lower(): clause for clause in clauses if clause.was}
    names = {column.name.lower() for column in table.columns}
    touched = [clause.was.lower() for clause in clauses if clause.was]
    touched += [*change.dropped_columns, *change.renamed_columns, *change.defaults]
    if not names.issuperset(touched):
        raise NotUnderstood("it names a column that is not known")
    if len(set(touched)) < len(touched):
        raise NotUnderstood("it changes a column twice")

    new_names = change.column_names
    kept = {
        was: _Slot(new_names.get(was, column.name), column, replacing.get(was))
        for column in table.columns
        if (was := column.name.lower()) not in change.dropped_columns
    }
    slots = list(kept.values())
    for clause in clauses:
        if clause.was and clause.after is None:
            continue
        slot = kept[clause.was.lower()] if clause.was else _Slot(clause.name, None, clause)
        place = len(slots)
        if clause.after is not None:
            slots = [each for each in slots if each is not slot]
            order = ["", *(each.name.lower() for each in slots)]
            if clause.after.lower() not in order:
                raise NotUnderstood("it names a column that is not known")
            place = order.index(clause.after.lower())
        slots.insert(place, slot)
    return slots


def _following_renames(
    column: ColumnDefinition, slot: _Slot, change: Alteration, session: DdlSession
) -> ColumnDefinition:
    """Update the names that a column's expression mentions. Where it may mean either, both stay."""
    if not column.derives_from:
        return column
    renames = change.column_names
    names = {renames.get(name, name).lower() for name in column.derives_from}
    # Only MariaDB rewrites an expression, and only one that the statement does not give.
    given = slot.clause or (slot.old and slot.old.name.lower() in change.defaults)
    if given or not session.server.mariadb:
        names.update(column.derives_from)
    renamed = {
        name.lower() for pair in renames.items() if pair[0] != pair[1].lower() for name in pair
    }
    null_tested = tuple(name for name in column.null_tested if name not in renamed)
    return replace(column, derives_from=tuple(sorted(names)), null_tested=null_tested)


def _converted(column: ColumnDefinition, collation: str | None) -> ColumnDefinition:
    old = column.type
    if not collation or not old.charset or old.charset == "binary":
        return column
    if collation == "binary":
        raise NotUnderstood("it converts the table to binary")
    kind = with_collation(old, collation)
    if kind.charset == old.charset:
        return replace(column, type=kind)
    if old.labels and (column.unsure_labels or not _same_bytes(old, kind)):
        # The servers keep a label's bytes, and read them in the new character set.
        raise NotUnderstood("it converts labels to another character set")
    if old.name in BLOB_BYTES:
        # The column must hold as many characters as before.
        kind = replace(kind, length=BLOB_BYTES[old.name] // character_bytes(old.charset))
    if old.name in TEXT:
        kind = fitted(kind)
    if column.default and not holds(kind.charset, column.default):
        return replace(column, type=kind, default=None, computed=True)
    return replace(column, type=kind)


def _same_bytes(old: ColumnType, new: ColumnType) -> bool:
    if (old.charset, new.charset) == ("utf8mb3", "utf8mb4"):
        return True
    plain = {old.charset, new.charset} <= {"ascii", "latin1", "utf8mb3", "utf8mb4"}
    return plain and all(label.isascii() for label in old.labels)


def _kept_indexes(
    table: TableDefinition, slots: list[_Slot], change: Alteration
) -> Iterator[Index]:
    foreign_keys = {key.name.lower() for key in table.foreign_keys}
    named = {name for kind, name in change.dropped_keys if kind == "INDEX"}
    constraints = {
        name for kind, name in change.dropped_keys if kind == "CONSTRAINT"
    } - foreign_keys
    if not {*named, *change.renamed_indexes} <= {index.name.lower() for index in table.indexes}:
        raise NotUnderstood("it names an index that is not known")

    # A column that is added under a dropped one's name takes its place in the indexes.
    heirs: dict[str, str] = {"": ""}
    for slot in slots:
        heirs.setdefault((slot.old.name if slot.old else slot.name).lower(), slot.name)
    for index in table.indexes:
        name = index.name.lower()
        if name in named or (index.unique and name in constraints):
            continue
        parts = zip(index.columns, index.prefixes or [0] * len(index.columns), strict=True)
        kept = [(heirs[part.lower()], prefix) for part, prefix in parts if part.lower() in heirs]
        if kept:
            columns, prefixes = zip(*kept, strict=True)
            yield replace(
                index,
                name=change.renamed_indexes.get(name, index.name),
                columns=columns,
                prefixes=prefixes,
                # MariaDB decides anew which keys need a hash.
                hashed=False,
                implicit=index.implicit and name not in change.renamed_indexes,
            )


def _kept_foreign_keys(
    table: TableDefinition, name: TableName, change: Alteration
) -> Iterator[ForeignKey]:
    known = {key.name.lower() for key in table.foreign_keys}
    if known and any(
        kind == "FOREIGN KEY" and key not in known for kind, key in change.dropped_keys
    ):
        raise NotUnderstood("it names a foreign key that is not known")
    dropped = {key for kind, key in change.dropped_keys if kind != "INDEX"}
    names = change.column_names
    for key in table.foreign_keys:
        if key.name.lower() not in dropped:
            columns = tuple(names.get(column.lower(), column) for column in key.columns)
            yield following(replace(key, columns=columns), name, names)


def following(key: ForeignKey, parent: TableName, names: dict[str, str]) -> ForeignKey:
    """Update a foreign key for the new names of its parent's columns."""
    if key.parent != parent:
        return key
    return replace(key, parent_columns=tuple(names.get(c.lower(), c) for c in key.parent_columns))


def _lineage(slot: _Slot, column: ColumnDefinition, session: DdlSession) -> Lineage:
    if slot.old:
        return Lineage(was=slot.old.name)
    if not column.computed:
        return Lineage(fill=column.default)
    default = slot.clause and slot.clause.default
    if default and default.form is Form.NOW:
        return Lineage(fill=now_text(default, column.type, session))
    raise Unsure


def _resnapshot_reasons(
    old: TableDefinition,
    new: TableDefinition,
    slots: list[_Slot],
    change: Alteration,
    session: DdlSession,
) -> Iterator[str]:
    if change.ignore and _may_refuse_rows(change):
        yield "ALTER IGNORE can drop rows"
    if change.clauses.algorithm not in _WITHOUT_A_COPY and (stored := recomputed(new)):
        yield f"the server may have computed {stored[0].name} again, under other settings"
    if old.engine != new.engine and not _ORDINARY_ENGINES.issuperset((old.engine, new.engine)):
        yield "the storage engine changed"
    strict = session.mode(SqlMode.STRICT_ALL_TABLES) or (
        session.mode(SqlMode.STRICT_TRANS_TABLES) and old.engine == new.engine == "innodb"
    )
    padded = session.mode(SqlMode.PAD_CHAR_TO_FULL_LENGTH)
    generated = [column for column in new.columns if column.generated]
    read = {each.name.lower() for column in generated for each in inputs(new, column)}
    for slot, column in zip(slots, new.columns, strict=True):
        was = slot.old
        if was is None or (
            not slot.clause and (was.type, was.nullable) == (column.type, column.nullable)
        ):
            continue
        retyped = not same_storage(was.type, column.type)
        if not keeps_values(was, column, strict) or (
            retyped and padded and was.type.name == "char"
        ):
            yield f"the change of column {column.name} can alter its values"
        elif (
            retyped
            and _raw_text_changes(was, column, strict)
            and column.name in (new.key or [column.name])
        ):
            yield f"the change of column {column.name} can alter how rows are told apart"
        elif column.name.lower() in read and was.type != column.type:
            yield f"the change of column {column.name} can alter a generated column"
    # The server computes these anew, from whichever column now has the name that they read.
    if read & change.dropped_columns:
        yield "a column that a generated one may read was replaced"


def _raw_text_changes(old: ColumnDefinition, new: ColumnDefinition, strict: bool) -> bool:
    """Tell whether a zero date, or bytes that are no text, are stored otherwise after a change."""
    converted = old.type.lossy_text and old.type.charset != new.type.charset
    return old.type.name in MOMENTS or (converted and not strict)


def _may_refuse_rows(change: Alteration) -> bool:
    """Tell whether a row may fail a key or a constraint, new or old, as the table is altered."""
    clauses = change.clauses
    copies = change.rebuilds or change.convert_to or clauses.engine or clauses.algorithm == "copy"
    constrains = clauses.has_check or any(each.unique or each.implicit for each in clauses.indexes)
    # A unique key that loses a column, or compares one otherwise, may find duplicates.
    reshapes = change.dropped_columns or any(column.was for column in clauses.columns)
    return bool(copies or constrains or reshapes)
