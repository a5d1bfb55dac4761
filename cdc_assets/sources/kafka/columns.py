"""Fitting a table's columns to its messages and to DDL, which may each be ahead of the other."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.kafka.formats.connect_schemas import avro_name
from cdc_assets.kafka.formats.documents import Documents
from cdc_assets.kafka.formats.reading import Images
from cdc_assets.kafka.formats.values import Wire, decode
from cdc_assets.kafka.widening import DOUBLE, INFERRED, UNDECIDED, wider
from cdc_assets.model.arrow import to_text
from cdc_assets.model.definition import ColumnDefinition, Lineage, TableDefinition
from cdc_assets.model.kafka import SchemaHistory
from cdc_assets.model.rows import INSERT
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.types import BINARY, INTEGER_BITS, MOMENTS, TEXT, ColumnType
from cdc_assets.mysql.ddl.effects import Altered

# Stands for the collation that DDL leaves to the database or the server, which no message tells.
UNSTATED_COLLATION = "utf8mb4_general_ci"


def is_unicode(kind: ColumnType) -> bool:
    return (kind.charset or "").startswith(("utf", "ucs"))


def names_of(definition: TableDefinition) -> set[str]:
    return {column.name.lower() for column in definition.columns}


def matched(
    names: Iterable[str], definition: TableDefinition, history: SchemaHistory
) -> dict[str, str]:
    """Map each column's lower-case name to the one that messages have for it.

    That may be from before a rename, or as Debezium adjusts it for Avro.
    """
    known = names_of(definition)
    found = {history.renamed.get(name.lower(), name.lower()): name for name in names}
    if found.keys() - known:
        for column in (each.name for each in definition.columns if each.name.lower() not in found):
            for adjusted in (avro_name(column).lower(), avro_name(column, unicode=True).lower()):
                if adjusted in found and adjusted not in known:
                    found[column.lower()] = found.pop(adjusted)
    return found


def stands_for(wire: Wire, kind: ColumnType, history: SchemaHistory) -> bool:
    """Whether values on this wire are simply those of the column's type."""
    if wire.inferred:
        return kind not in INFERRED or (history.exact and kind == DOUBLE)
    scaled = wire.coding != "unscaled" or (wire.type.scale or 0) == (kind.scale or 0)
    return history.exact and kind.name in wire.also and scaled


def is_complete(images: Images, keyed: bool) -> bool:
    """Tell whether images have every column. With a key, only an insert is sure to."""
    return images.whole or not keyed or bool((images.op == INSERT).any())


def fitted(
    images: Images,
    old: TableDefinition,
    history: SchemaHistory,
    key: Collection[str],
    later: Callable[[int], bool],
    *,
    drops: bool,
) -> tuple[TableDefinition, bool]:
    """Find the definition that images ask for, and whether newer ones would ask the same.

    `later` tells whether they are newer than a change of that time. With `drops`, a column that
    they lack is gone.
    """
    sent = matched(images.wires, old, history)
    key = list(matched(key, old, history))
    outdated = any(name.lower() in history.renamed for name in images.wires)
    drops = drops and is_complete(images, bool(key)) and not history.sparse and not outdated
    columns, settled = [], True
    for column in old.columns:
        wire = images.wires.get(sent.pop(column.name.lower(), ""))
        if wire and not stands_for(wire, column.type, history):
            column = replace(column, type=wider(column.type, wire.type))
        if not wire and drops and column.name.lower() not in key:
            if later(history.since):
                continue
            settled = False
        columns.append(column)
    for lower, name in sent.items():
        if lower not in history.dropped or later(history.dropped[lower]):
            columns.append(ColumnDefinition(name, images.wires[name].type))
        else:
            settled = False
    named = {column.name.lower(): column.name for column in columns}
    found = tuple(named.get(name, "") for name in key)
    return replace(old, columns=tuple(columns), key=found if all(found) else old.key), settled


def default_of(wire: Wire) -> tuple[str | None, bool]:
    """Find in Debezium's schema what a new column holds in older rows, and whether it tells."""
    if wire.default is None:
        return None, wire.nullable and not wire.inferred
    cell = Documents(pa.array([f'{{"default":{wire.default}}}'])).cells()[0]["default"]
    [text] = to_text(decode(cell, wire.type, wire.coding, "UTC").values)
    # CURRENT_TIMESTAMP is given as 1970.
    if text is None or (wire.type.name in MOMENTS and text.startswith("1970-01-01")):
        return None, False
    return text, True


def agreed(guessed: ColumnType, declared: ColumnType) -> ColumnType | None:
    """Choose a column's type once DDL has come. None if the guess has stored other values."""
    if guessed == UNDECIDED:
        return declared
    if guessed.name == "time" or declared.name == "time":
        # Without a scale, a fraction was stored only where there was one.
        same = guessed.name == declared.name and (guessed.scale or 0) == (declared.scale or 0)
        return declared if same else None
    families = (TEXT, BINARY, {declared.name})
    if guessed.lake == declared.lake and any(
        {guessed.name, declared.name} <= each for each in families
    ):
        return declared
    wraps = declared.name == "bigint" and declared.unsigned
    if guessed.name in INTEGER_BITS and declared.name in INTEGER_BITS and not wraps:
        return replace(wider(guessed, declared), precision=None)
    return None


@dataclass
class Reconciled:
    definition: TableDefinition
    lineage: list[Lineage]
    # Why the rows that came ahead of the statement were stored wrongly, if they were.
    conflict: str | None = None


def reconciled(effect: Altered, declared: TableDefinition, schema: TableSchema) -> Reconciled:
    """Carry what a statement did to the `declared` definition over to the table as it is.

    The table may lack columns that the producer leaves out, or have those of later rows already.
    """
    own = {column.name.lower(): column for column in schema.definition.columns}
    fills = {column.name.lower(): (column.fill, column.mask) for column in schema.columns}
    ahead = {name: column for name, column in own.items() if name not in names_of(declared)}
    columns, lineage, conflict = [], [], None
    for origin, column in zip(effect.lineage, effect.definition.columns, strict=True):
        lower, was = column.name.lower(), own.get((origin.was or "").lower())
        if guess := ahead.pop(lower, None):
            kind, (fill, masked) = agreed(guess.type, column.type), fills[lower]
            if origin.was or not kind or (fill != origin.fill and not masked):
                conflict = f"rows with its column {column.name} came before the DDL that made it"
            column, origin = replace(column, type=kind or guess.type), Lineage(guess.name)
        elif origin.was and not was:
            continue
        elif origin.was and was:
            if column.type == declared.columns[declared.index(origin.was)].type:
                column = replace(column, type=was.type)
            elif effect.resnapshot_reason:
                column = replace(column, type=wider(was.type, column.type))
        columns.append(column)
        lineage.append(origin)
    columns += ahead.values()
    lineage += [Lineage(column.name) for column in ahead.values()]
    definition = replace(effect.definition, columns=tuple(columns))
    if not {name.lower() for name in definition.key} <= names_of(definition):
        definition, conflict = replace(definition, key=()), "its rows lack a column of its new key"
    return Reconciled(definition, lineage, conflict)
