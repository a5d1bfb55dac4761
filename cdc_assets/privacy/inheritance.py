"""Which masks a column inherits. One that may hold a masked value is withheld until `unmask`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cdc_assets.config import Config
from cdc_assets.model.definition import (
    QUERIED,
    ColumnDefinition,
    Lineage,
    TableDefinition,
    TableName,
    Volatility,
)
from cdc_assets.model.schema import Column, Mask, TableSchema, evolve
from cdc_assets.model.types import MOMENTS
from cdc_assets.privacy import masks

logger = logging.getLogger(__name__)
# A mask that follows from a guess, with the words for that guess.
_Guess = tuple[Mask, str]


@dataclass(frozen=True)
class Relatives:
    """The tables of a source that a definition may have got its values from."""

    # The table itself, the one that it is a copy or the new name of, or QUERIED if that is unknown.
    masks_from: TableName
    # Every table that has a schema.
    names: Callable[[], Iterable[TableName]]
    schema_of: Callable[[TableName], TableSchema | None]
    # That of `masks_from` as it left its name, which another table may have taken since.
    arriving: TableSchema | None = None


def masked_schema(
    config: Config,
    name: TableName,
    definition: TableDefinition,
    lineage: Sequence[Lineage] | None,
    relatives: Relatives,
    *,
    lossless: bool,
    confirmed: Mapping[str, Mask | None],
) -> TableSchema:
    """Evolve a table's schema, with every mask that applies and no trace of a masked default.

    `confirmed` are masks that a user has changed, by lower-case column name.
    """
    keys = [column.name.lower() for column in definition.columns]
    stated = {
        **masks.configured(config, name, keys),
        **dict.fromkeys(masks.unmasked(config, name, keys)),
    }
    stated |= confirmed
    heir = _Heir(config, name, definition, lineage, relatives)
    chosen = {key: stated[key] if key in stated else heir.mask(at) for at, key in enumerate(keys)}
    for key in (derived := derived_masks(config, name, definition, chosen)):
        _warn(name, key, "is computed from a masked column")
    chosen |= derived
    columns, origins = list(definition.columns), list(lineage or ())
    for index, (column, mask) in enumerate(zip(columns, chosen.values(), strict=True)):
        if mask == "hash" or (mask and keys[index] in map(str.lower, definition.key)):
            masks.secret(config, f"{name}.{column.name}")
        if mask and column.default is not None:
            columns[index] = replace(column, default=None, computed=True)
        if mask and origins and (fill := origins[index].fill) is not None:
            fill = masks.hashed_text(config, column, fill) if mask == "hash" else None
            origins[index] = replace(origins[index], fill=fill)
    definition = replace(definition, columns=tuple(columns))
    schema = evolve(heir.previous, definition, origins or None, chosen, lossless=lossless)
    return replace(schema, drops_new_columns=heir.drops_new_columns)


def derived_masks(
    config: Config, name: TableName, definition: TableDefinition, chosen: Mapping[str, Mask | None]
) -> dict[str, Mask]:
    """Find the plain columns whose expression reads a masked one, by lower-case name."""
    masked = {key for key, mask in chosen.items() if mask}
    if not masked:
        return {}
    columns = {column.name.lower(): column for column in definition.columns}
    cleared = masks.unmasked(config, name, columns)
    found: dict[str, Mask] = {}
    while more := [
        key
        for key, column in columns.items()
        if key not in masked | cleared and _reads(column, masked)
    ]:
        masked.update(more)
        found |= dict.fromkeys(more, "drop")
    return found


def _reads(column: ColumnDefinition, names: set[str]) -> bool:
    # A generated column whose inputs were never recorded may read any.
    unknown = (
        bool(column.generated and not column.derives_from)
        and column.volatility is Volatility.UNKNOWN
    )
    return bool(names.intersection(column.derives_from)) or unknown


class _Heir:
    """Decides the mask of each column that cdc.yaml does not name."""

    def __init__(
        self,
        config: Config,
        name: TableName,
        definition: TableDefinition,
        lineage: Sequence[Lineage] | None,
        relatives: Relatives,
    ) -> None:
        self._config, self._name, self._lineage = config, name, lineage
        self._columns, self._relatives = definition.columns, relatives
        self.previous = relatives.schema_of(name)
        donors = [*masks.originals(name), relatives.masks_from]
        donors = [each for each in donors if each not in (name, QUERIED)]
        schemas = {donor: relatives.schema_of(donor) for donor in donors}
        if relatives.arriving:
            schemas[relatives.masks_from] = relatives.arriving
        self._by_name: dict[str, Mask] = {}
        names = [column.name for column in definition.columns]
        for donor, schema in schemas.items():
            self._by_name |= _masks_in(schema) | masks.configured(config, donor, names)
        # An allow-list follows its table to a name that has none.
        self.drops_new_columns = not masks.has_allow_list(config, name) and (
            any(masks.has_allow_list(config, donor) for donor in donors)
            or any(each.drops_new_columns for each in (self.previous, *schemas.values()) if each)
        )
        # The schema that its rows had last, as far as the lake knows.
        self._model = next(filter(None, reversed(schemas.values())), self.previous)

    def mask(self, index: int) -> Mask | None:
        column, lineage = self._columns[index], self._lineage
        key = column.name.lower()
        before = _find(self.previous, (lineage[index].was or "") if lineage else key)
        if before and (lineage or before.mask):
            return before.mask
        inherited = self._by_name.get(key) or (
            None if before else _masks_in(self.previous).get(key)
        )
        if self.drops_new_columns and self._model and not (before or _find(self._model, key)):
            _warn(self._name, column.name, "was not in the allow-list of its former name")
            return "drop"
        if inherited or lineage or not self._config.tables:
            return inherited
        if guess := self._guess(column, is_new=before is None):
            _warn(self._name, column.name, guess[1])
        return guess[0] if guess else None

    def _guess(self, column: ColumnDefinition, *, is_new: bool) -> _Guess | None:
        """Judge a column whose way here no DDL has told."""
        if self._relatives.masks_from == QUERIED:
            return self._from_any_table(column)
        model = self._model
        if model and model.masks and not self._unchanged(column, model):
            return (
                "hash" if self._config.hash_key else "drop",
                "may be a masked column under a new name",
            )
        if is_new and self.previous and self._relatives.masks_from == self._name:
            # Two tables may have swapped their names.
            return _strictest(each for each in self._masked if each.name == column.name.lower())
        return None

    def _unchanged(self, column: ColumnDefinition, model: TableSchema) -> bool:
        """Whether the model has this plain column, with no sign that a masked one took its name."""
        was = _find(model, column.name)
        if was is None:
            return False
        masked = [each for each in model.columns if each.mask]
        if was.type != column.type and any(each.type == column.type for each in masked):
            return False
        then = [each.name.lower() for each in model.columns]
        now = [each.name.lower() for each in self._columns]
        then, now = [key for key in then if key in now], [key for key in now if key in then]
        return then[now.index(column.name.lower())] not in {each.name.lower() for each in masked}

    def _from_any_table(self, column: ColumnDefinition) -> _Guess | None:
        """Judge a column of a table that a query filled, or that came where the log was lost."""
        masked, key = self._masked, column.name.lower()
        shape = [(each.name.lower(), each.type) for each in self._columns]
        schemas = self._schemas
        twins = {
            table
            for table, schema in schemas.items()
            if [(each.name.lower(), each.type) for each in schema.columns] == shape
        }
        same_type = [each for each in masked if each.column and each.column.type == column.type]
        if any(schemas[table].masks for table in twins):
            return _strictest(
                each for each in masked if each.table in map(str, twins) and each.name == key
            )
        if not masked or (twins and not same_type):
            return None
        if guess := _strictest(each for each in masked if each.name == key):
            return guess
        plain = [
            schema
            for schema in schemas.values()
            if (each := _find(schema, key)) and each.type == column.type
        ]
        alike = [
            each for each in masked if each.column is None or _kind(each.column) == _kind(column)
        ]
        is_id = column.type.lake.name.startswith("int")
        if plain and (not alike or (is_id and any(_find(s, key) in s.key for s in plain))):
            return None
        return _strictest(same_type) or ("drop", "may be computed from a masked column")

    @cached_property
    def _schemas(self) -> dict[TableName, TableSchema]:
        found = {name: self._relatives.schema_of(name) for name in self._relatives.names()}
        return {name: schema for name, schema in found.items() if schema}

    @cached_property
    def _masked(self) -> list["_MaskedColumn"]:
        """The source's masked columns. Of a table that is not captured, only the names."""
        schemas = self._schemas
        seen = {pattern for table in schemas for pattern in self._config.entries(table)}
        found = [
            _MaskedColumn(str(table), column.name.lower(), column.mask, column)
            for table, schema in schemas.items()
            for column in schema.columns
            if column.mask
        ]
        return found + [
            _MaskedColumn(pattern, column.lower(), mask, None)
            for pattern, settings in self._config.tables.items()
            for mask in masks.MASKS
            for column in (() if pattern in seen else getattr(settings, mask))
        ]


class _MaskedColumn(NamedTuple):
    table: str
    name: str
    mask: Mask
    column: Column | None


def _strictest(models: Iterable[_MaskedColumn]) -> _Guess | None:
    model = max(models, key=lambda each: masks.MASKS.index(each.mask), default=None)
    return (model.mask, f"may be a copy of {model.table}.{model.name}") if model else None


def _kind(column: Column | ColumnDefinition) -> str:
    """Name the family of types among which a value is readily converted."""
    name = column.type.lake.name
    if name in ("text", "binary"):
        return "text"
    return "time" if name in MOMENTS else "number"


def _find(schema: TableSchema | None, name: str) -> Column | None:
    return schema.by_name.get(name.lower()) if schema else None


def _masks_in(schema: TableSchema | None) -> dict[str, Mask]:
    return schema.masks if schema else {}


def _warn(table: TableName, column: str, why: str) -> None:
    logger.warning(
        "%s: its column %s %s, so it is masked too. If it need not be, list it under unmask in "
        "cdc.yaml, and run: cdc-assets confirm-masks",
        table,
        column,
        why,
    )
