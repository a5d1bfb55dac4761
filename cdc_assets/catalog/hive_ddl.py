"""The statements for Hive and Spark. All but `add_columns` suit both, back to Hive 1.1."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from cdc_assets.catalog.base import (
    OWNER,
    CatalogPartition,
    ExternalTable,
    Name,
    RangeTable,
    UnionView,
)
from cdc_assets.hive.hiveql import hive_type, literal, location
from cdc_assets.lake import layout
from cdc_assets.model.deletes import TOMBSTONE_FOLDER
from cdc_assets.model.names import backticks as quote
from cdc_assets.model.schema import DELETED, ORIGIN, Field
from cdc_assets.model.types import MOMENTS

T = TypeVar("T")
# A metastore cannot filter by a name that starts with an underscore.
RANGE = "cdc_range_folder"
_PARTITIONS_EACH = 100


def named(name: Name) -> str:
    return f"{quote(name.database)}.{quote(name.table)}"


def ranges_name(view: Name) -> Name:
    """Name the table behind a view. No table of the lake starts with an underscore."""
    return Name(view.database, f"_cdc_{view.table}")


def ranges_of(table: RangeTable) -> ExternalTable:
    """Describe the table behind a view, with each folder as a partition."""
    folders = {**table.folders, **table.tombstones}
    partitions = [CatalogPartition((name,), place) for name, place in folders.items()]
    name = ranges_name(table.name)
    return ExternalTable(
        name, table.location, "parquet", table.fields, (RANGE,), partitions, table.timestamps
    )


def create_database(database: str) -> str:
    return f"CREATE DATABASE IF NOT EXISTS {quote(database)}"


def create_table(table: ExternalTable, owner: str) -> str:
    levels = ", ".join(f"{quote(level)} string" for level in table.partition_by)
    return (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {named(table.name)} "
        f"({_columns(table, table.fields)})\n"
        f"PARTITIONED BY ({levels})\n"
        f"STORED AS {table.format.upper()} LOCATION {literal(location(table.location))}\n"
        f"{_owned(owner)}"
    )


def add_columns(table: ExternalTable, fields: Sequence[Field], spark: bool) -> str:
    columns = _columns(table, fields)
    # Without CASCADE, Hive shows NULL in the partitions that exist. Spark does not know the word.
    return f"ALTER TABLE {named(table.name)} ADD COLUMNS ({columns}){'' if spark else ' CASCADE'}"


def add_partitions(table: ExternalTable, partitions: Sequence[CatalogPartition]) -> Iterator[str]:
    for some in _batches(partitions):
        yield f"ALTER TABLE {named(table.name)} ADD IF NOT EXISTS" + "".join(
            f"\n  {_spec(table, each.values)} LOCATION {literal(location(each.location))}"
            for each in some
        )


def move_partition(table: ExternalTable, partition: CatalogPartition) -> Iterator[str]:
    # For this statement, Hive 2 looks in the current database whatever the name says.
    yield f"USE {quote(table.name.database)}"
    yield (
        f"ALTER TABLE {quote(table.name.table)} {_spec(table, partition.values)} "
        f"SET LOCATION {literal(location(partition.location))}"
    )


def movable(partition: CatalogPartition) -> bool:
    """Tell whether Hive takes the location in SET LOCATION, which it parses as a URI."""
    return not layout.NOT_IN_URI.search(partition.location)


def replace_partition(table: ExternalTable, partition: CatalogPartition) -> Iterator[str]:
    """Move a partition that is not `movable`. Between the two statements, readers miss its rows."""
    yield from drop_partitions(table, [partition.values])
    yield from add_partitions(table, [partition])


def describe_partition(table: ExternalTable, values: tuple[str, ...]) -> str:
    return f"DESCRIBE FORMATTED {named(table.name)} {_spec(table, values)}"


def select_partition(table: ExternalTable, values: tuple[str, ...]) -> str:
    """Select in a way that Hive answers itself, with no job on the cluster."""
    return f"SELECT * FROM {named(table.name)} WHERE {' AND '.join(_equal(table, values))}"


def drop_partitions(table: ExternalTable, values: Sequence[tuple[str, ...]]) -> Iterator[str]:
    for some in _batches(values):
        specs = ", ".join(_spec(table, each) for each in some)
        yield f"ALTER TABLE {named(table.name)} DROP IF EXISTS {specs}"


def create_view(name: Name, select: str, owner: str) -> str:
    return f"CREATE VIEW IF NOT EXISTS {named(name)} {_owned(owner)} AS\n{select}"


def replace_view(name: Name, select: str, owner: str) -> str:
    """Create or alter a view in Hive. Version 3.1 ignores a view's IF NOT EXISTS."""
    return f"CREATE OR REPLACE VIEW {named(name)} {_owned(owner)} AS\n{select}"


def alter_view(name: Name, select: str) -> str:
    # Spark would carry out CREATE OR REPLACE as a drop and a create.
    return f"ALTER VIEW {named(name)} AS\n{select}"


def select_ranges(table: RangeTable) -> str:
    columns = []
    for name, field, digits in table.shown:
        value = _stored(field.name)
        if (
            table.timestamps == "text"
            and field.type.name in ("datetime", "timestamp")
            and digits < 6
        ):
            # As MySQL prints it, so that it equals the literal that a user would type.
            value = f"substr({value}, 1, {20 + digits if digits else 19})"
        elif field == DELETED:
            # In a job, Hive 3.1 lets every row pass a filter that is only a coalesce.
            value = f"({value} IS NOT NULL AND {value})"
        columns.append(f"{value} AS {quote(name)}")
    source = f"{named(ranges_name(table.name))} `stored`"
    chosen = _is_among(_stored(RANGE), table.folders)
    if table.tombstones:
        # A subquery in WHERE would limit the queries that can use the view.
        source += _join_tombstones(table)
        chosen += " AND `tombstones`.`folder` IS NULL"
    if DELETED in table.fields and DELETED not in (each.field for each in table.shown):
        # Left by an earlier `deletes: keep`.
        chosen += f" AND NOT coalesce({_stored(DELETED.name)}, false)"
    return f"SELECT {', '.join(columns)}\nFROM {source}\nWHERE {chosen}"


def _join_tombstones(table: RangeTable) -> str:
    # Hive takes an alias that begins with _c for one of its own.
    items = [f"{quote(TOMBSTONE_FOLDER.name)} AS `folder`"]
    matches = [f"{_stored(RANGE)} = `tombstones`.`folder`"]
    for at, field in enumerate(table.key):
        items.append(f"{quote(field.name)} AS `key_{at}`")
        sides = _stored(field.name), f"`tombstones`.`key_{at}`"
        if not table.key_may_be_null:
            matches.append(" = ".join(sides))
            continue
        # For <=>, Hive 3.1 gives up its optimizer, without which many queries do not compile.
        any_value = "1970-01-01 00:00:00" if field.type.name in MOMENTS else "0"
        filler = f"CAST('{any_value}' AS {hive_type(field.type, table.timestamps)})"
        matches.append(" = ".join(f"coalesce({side}, {filler})" for side in sides))
        matches.append(" = ".join(f"({side} IS NULL)" for side in sides))
    return (
        f"\nLEFT JOIN (SELECT {', '.join(items)} FROM {named(ranges_name(table.name))}\n"
        f"  WHERE {_is_among(quote(RANGE), table.tombstones)}) `tombstones`\n"
        f"ON {' AND '.join(matches)}"
    )


def _stored(column: str) -> str:
    return f"`stored`.{quote(column)}"


def _is_among(column: str, folders: Collection[str]) -> str:
    # No folder has the name "-", and an empty list is not SQL.
    listed = ", ".join(map(literal, folders or ["-"]))
    # The function keeps the list from the metastore, whose stack overflows at some 500 names.
    return f"lower({column}) IN ({listed})"


def select_union(view: UnionView) -> str:
    typed = [(name, hive_type(type, view.timestamps, view.format)) for name, type in view.columns]
    selects = []
    for member in view.members:
        columns = [
            f"CAST({quote(own) if own else 'NULL'} AS {type}) AS {quote(name)}"
            for (name, type), own in zip(typed, member.columns, strict=True)
        ]
        columns.append(f"{literal(member.origin)} AS {quote(ORIGIN.name)}")
        selects.append(f"SELECT {', '.join(columns)} FROM {named(member.name)}")
    return "\nUNION ALL ".join(selects)


def _columns(table: ExternalTable, fields: Iterable[Field]) -> str:
    return ", ".join(
        f"{quote(each.name)} {hive_type(each.type, table.timestamps, table.format)}"
        for each in fields
    )


def _owned(owner: str) -> str:
    return f"TBLPROPERTIES ({literal(OWNER)} = {literal(owner)})"


def _spec(table: ExternalTable, values: tuple[str, ...]) -> str:
    return f"PARTITION ({', '.join(_equal(table, values))})"


def _equal(table: ExternalTable, values: tuple[str, ...]) -> list[str]:
    pairs = zip(table.partition_by, values, strict=True)
    return [f"{quote(level)} = {literal(value)}" for level, value in pairs]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + _PARTITIONS_EACH] for at in range(0, len(items), _PARTITIONS_EACH))
