"""Tables joined with `from`. Each shard keeps its own stream, and the joined table is a union."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from cdc_assets.errors import ConfigError
from cdc_assets.lake.lake import Lake
from cdc_assets.model.definition import TableName
from cdc_assets.model.names import stored_name, table_ids
from cdc_assets.model.schema import TEXT, Column, TableSchema
from cdc_assets.model.stream import Table
from cdc_assets.model.types import LakeType, common_decimal

_DIGITS = {"boolean": 1, "int8": 3, "int16": 5, "int32": 10, "int64": 19}


@dataclass(frozen=True)
class JoinedColumn:
    # Its name in the first shard that has it, and one that a catalog takes.
    label: str
    name: str
    type: LakeType
    # One for each shard. None where an ALTER has yet to add it, or has dropped it.
    members: list[Column | None]


def joined(lake: Lake, *, retired: bool = False) -> dict[TableName, list[Table]]:
    """Find the shards of each joined table that has any so far."""
    found: dict[TableName, list[Table]] = {}
    if not any(settings.shards for settings in lake.config.tables.values()):
        return found
    tables = sorted(lake.tables(retired=retired), key=origin)
    for table in tables:
        for name in lake.config.joined_into(table.name) if table.schema else ():
            found.setdefault(name, []).append(table)
    for table in tables:
        if table.name in found and not table.retired and table not in found[table.name]:
            raise ConfigError(
                f"tables.{table.name} joins shards under a name that {origin(table)} has too. "
                "Choose another name, or add that table to `from`."
            )
    return found


def joined_id(name: TableName) -> str:
    return table_ids("", name)[0]


def origin(table: Table) -> str:
    """Give a shard's `_cdc_origin`."""
    return f"{table.source}:{table.name}"


def union_columns(schemas: Sequence[TableSchema]) -> list[JoinedColumn]:
    """List every column of any shard, matched by name, in a type that holds them all."""
    by_name: dict[str, list[Column | None]] = {}
    for index, schema in enumerate(schemas):
        for column in schema.columns:
            if column.value:
                by_name.setdefault(column.name.lower(), [None] * len(schemas))[index] = column
    columns: list[JoinedColumn] = []
    for members in by_name.values():
        present = [column for column in members if column]
        kind = reduce(_common, (column.value.type for column in present if column.value))
        name = stored_name(present[0].name, len(columns) + 1, {each.name for each in columns})
        columns.append(JoinedColumn(present[0].name, name, kind, members))
    return columns


def _common(one: LakeType, other: LakeType) -> LakeType:
    names = {one.name, other.name}
    if one == other:
        return one
    if names <= _DIGITS.keys():
        return max(one, other, key=lambda each: _DIGITS[each.name])
    if names <= {"decimal", *_DIGITS} and (exact := common_decimal(_digits(one), _digits(other))):
        return exact.lake
    if names <= {"float", "double", "int8", "int16", "int32"}:
        return LakeType("double")
    if names == {"date", "datetime"}:
        return LakeType("datetime")
    return LakeType("binary") if "binary" in names else TEXT


def _digits(kind: LakeType) -> tuple[int, int]:
    return _DIGITS.get(kind.name, kind.precision - kind.scale), kind.scale
