"""A table as the lake stores it. A stored column never changes its id, name or type."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.model.definition import ColumnDefinition, Lineage, TableDefinition
from cdc_assets.model.names import stored_name
from cdc_assets.model.types import MOMENTS, ColumnType, LakeType

Mask = Literal["hash", "drop"]
TEXT = LakeType("text")
_RAW_IDS = 1_000_000
_OWN_IDS = 2_000_000


class Field(NamedTuple):
    """A column of a file."""

    id: int
    name: str
    type: LakeType


OP = Field(_OWN_IDS + 1, "_cdc_op", TEXT)
SEQ = Field(_OWN_IDS + 2, "_cdc_seq", LakeType("int64"))
TS = Field(_OWN_IDS + 3, "_cdc_ts", LakeType("timestamp"))
SOURCE_TS = Field(_OWN_IDS + 4, "_cdc_source_ts", LakeType("timestamp"))
GTID = Field(_OWN_IDS + 5, "_cdc_gtid", TEXT)
FILE = Field(_OWN_IDS + 6, "_cdc_file", TEXT)
POS = Field(_OWN_IDS + 7, "_cdc_pos", LakeType("int64"))
MISSING = Field(_OWN_IDS + 8, "_cdc_missing", TEXT)
REPAIR = Field(_OWN_IDS + 9, "_cdc_repair", LakeType("boolean"))
DELETED = Field(_OWN_IDS + 10, "_cdc_deleted", LakeType("boolean"))
ORIGIN = Field(_OWN_IDS + 11, "_cdc_origin", TEXT)
VALID_FROM = Field(_OWN_IDS + 12, "_cdc_valid_from", LakeType("timestamp"))
VALID_TO = Field(_OWN_IDS + 13, "_cdc_valid_to", LakeType("timestamp"))

# These come first in a file, so that a new column only ever appends.
CHANGE_FIELDS = (OP, SEQ, TS, SOURCE_TS, GTID, FILE, POS, MISSING, REPAIR)
ROW_FIELDS = (SEQ, MISSING, DELETED)


class Column(Struct, frozen=True, omit_defaults=True):
    id: int
    # The source's name for it in this version, and its name in files.
    name: str
    stored: str
    type: ColumnType
    mask: Mask | None = None
    # Whether a second field keeps what tells apart the values that the first cannot.
    keeps_raw: bool = False
    # In files older than the column: the values of the column it `replaces`, or else `fill`.
    replaces: int | None = None
    fill: str | None = None
    # For a retired column: another one has taken over all its values.
    continued: bool = False

    @property
    def value(self) -> Field | None:
        if self.mask == "drop":
            return None
        return Field(self.id, self.stored, TEXT if self.mask else self.type.lake)

    @property
    def raw(self) -> Field | None:
        return (
            Field(_RAW_IDS + self.id, f"_cdc_raw_{self.stored}", TEXT) if self.keeps_raw else None
        )

    @property
    def fields(self) -> list[Field]:
        return [field for field in (self.value, self.raw) if field]


class TableSchema(Struct, frozen=True, omit_defaults=True, dict=True):
    version: int
    definition: TableDefinition
    # One for each column of the definition.
    columns: tuple[Column, ...]
    retired: tuple[Column, ...] = ()
    # The table had an allow-list under an earlier name.
    drops_new_columns: bool = False

    @cached_property
    def ids(self) -> frozenset[int]:
        return frozenset(column.id for column in self.columns)

    @cached_property
    def by_name(self) -> dict[str, Column]:
        """The columns, by lower-case name."""
        return {column.name.lower(): column for column in self.columns}

    @cached_property
    def masks(self) -> dict[str, Mask]:
        """By lower-case name, the mask of the last column to have had it."""
        latest = {column.name.lower(): column.mask for column in self.retired + self.columns}
        return {name: mask for name, mask in latest.items() if mask}

    @property
    def fills_raw(self) -> bool:
        """Whether older rows get a raw value, such as a zero date, from an added column."""
        for column in (*self.columns, *self.retired):
            if column.type.name in MOMENTS and column.fill and not column.mask:
                try:
                    date.fromisoformat(column.fill[:10])
                except ValueError:
                    return True
        return False

    @property
    def last_id(self) -> int:
        return len(self.columns) + len(self.retired)

    @property
    def key(self) -> list[Column]:
        return [self.columns[self.definition.index(name)] for name in self.definition.key]

    @property
    def unstored(self) -> set[int]:
        """The places of the columns of which nothing is stored, and which need not be read."""
        return {at for at, column in enumerate(self.columns) if not column.fields}

    @property
    def key_fields(self) -> list[Field]:
        return [field for column in self.key for field in column.fields]

    @property
    def key_may_be_null(self) -> bool:
        """Whether one of `key_fields` may be NULL, as a raw value mostly is."""
        declared = (self.definition.columns[self.definition.index(n)] for n in self.definition.key)
        return any(each.keeps_raw for each in self.key) or any(each.nullable for each in declared)

    @property
    def fields(self) -> list[Field]:
        """The fields that hold the table's values today."""
        return [field for column in self.columns for field in column.fields]

    @property
    def stored_fields(self) -> list[Field]:
        """Every field that the table ever had, in the order of a file."""
        columns = sorted(self.columns + self.retired, key=lambda column: column.id)
        return [field for column in columns for field in column.fields]


def evolve(
    previous: TableSchema | None,
    definition: TableDefinition,
    lineage: Sequence[Lineage] | None,
    masks: Mapping[str, Mask | None],
    *,
    lossless: bool,
) -> TableSchema:
    """Make the schema after a change. Without a lineage, columns are matched by name.

    `masks` go by lower-case name, and `privacy.masks` decides them.
    """
    before = {column.name.lower(): column for column in previous.columns} if previous else {}
    known = {
        column.id: column for column in (*before.values(), *(previous.retired if previous else ()))
    }
    key = {name.lower() for name in definition.key}
    columns = []
    for index, defined in enumerate(definition.columns):
        origin = lineage[index] if lineage else Lineage(was=defined.name)
        old = before.pop(origin.was.lower(), None) if origin.was else None
        mask = masks.get(defined.name.lower())
        column = _column(defined, mask, in_key=defined.name.lower() in key)
        if old and _same_storage(old, column):
            column = replace(old, name=defined.name, type=defined.type)
        else:
            column_id = len(known) + 1
            taken = {each.stored for each in known.values()}
            column = replace(
                column, id=column_id, stored=stored_name(defined.name, column_id, taken)
            )
            if old and _castable(old, column):
                column = replace(column, replaces=old.id)
                known[old.id] = replace(old, continued=lossless)
            elif not old:
                column = replace(column, fill=origin.fill)
        known[column.id] = column
        columns.append(column)
    live = {column.id for column in columns}
    retired = tuple(column for _, column in sorted(known.items()) if column.id not in live)
    return TableSchema(previous.version + 1 if previous else 1, definition, tuple(columns), retired)


def continues(previous: TableSchema, schema: TableSchema, lineage: Sequence[Lineage]) -> bool:
    """Tell whether old files say all that `schema` needs. If not, it takes a resnapshot."""
    before = {column.id: column for column in previous.columns}
    for column, origin in zip(schema.columns, lineage, strict=True):
        if origin.was is None or column.id in before or not column.fields:
            continue
        old = before.get(column.replaces or 0)
        if old is None or column.keeps_raw > old.keeps_raw:
            return False
    return True


def _column(defined: ColumnDefinition, mask: Mask | None, *, in_key: bool) -> Column:
    if mask:
        # A hash stands for the raw value too. A dropped key leaves one, to tell rows apart.
        keeps_raw = mask == "drop" and in_key
    else:
        keeps_raw = defined.type.name in MOMENTS or (in_key and defined.type.lossy_text)
    return Column(0, defined.name, "", defined.type, mask, keeps_raw)


def _same_storage(old: Column, new: Column) -> bool:
    return (old.type.lake, old.mask, old.keeps_raw) == (new.type.lake, new.mask, new.keeps_raw)


def _castable(old: Column, new: Column) -> bool:
    was, now = old.type.lake.name, new.type.lake.name
    if old.mask or new.mask:
        # Integers of any width have the same text, and so the same hash.
        return old.mask == new.mask and was.startswith("int") and now.startswith("int")
    return (was == "binary") == (now == "binary")
