"""Which columns are dropped or hashed, and what is stored in their place."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.model.definition import (
    QUERIED,
    ColumnDefinition,
    Lineage,
    TableDefinition,
    TableName,
)
from cdc_assets.model.schema import Mask, TableSchema, evolve
from cdc_assets.model.stream import Table

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

# The stricter one is last.
_MASKS: tuple[Mask, ...] = ("hash", "drop")
# The working copies of gh-ost, of pt-online-schema-change (which adds underscores until the name
# is free) and of Large Hadron Migrator.
_SHADOWS = (
    re.compile(r"_+(.+?)(?:_\d{14})?_(?:gho|del|new|old)"),
    re.compile(r"_(.+)_(?:gho|del|new|old)"),
    re.compile(r"lhm(?:n|a(?:_\d+){7})_(.+)"),
)


def originals(name: TableName) -> list[TableName]:
    """The tables that this one would be a shadow of, to judge by its name."""
    found = (pattern.fullmatch(name.table) for pattern in _SHADOWS)
    return [TableName(name.database, each[1]) for each in found if each]


def configured(config: Config, name: TableName) -> dict[str, Mask]:
    """The masks that cdc.yaml gives a table or its shadows, by lower-case column name."""
    settings = [config.table(each) for each in (name, *originals(name))]
    hashes: dict[str, Mask] = {column.lower(): "hash" for each in settings for column in each.hash}
    return hashes | {column.lower(): "drop" for each in settings for column in each.drop}


def unmasked(config: Config, name: TableName) -> set[str]:
    tables = (name, *originals(name))
    return {column.lower() for each in tables for column in config.table(each).unmask}


def masked_schema(
    config: Config,
    name: TableName,
    previous: TableSchema | None,
    definition: TableDefinition,
    lineage: Sequence[Lineage] | None,
    like: TableName,
    tables: Mapping[TableName, Table],
    schema_of: Callable[[TableName], TableSchema],
    *,
    lossless: bool,
    confirmed: Mapping[str, Mask | None],
) -> TableSchema:
    """Evolve a schema, with every mask that applies and no trace of a masked default.

    `like` is the table itself, or the one of its source's `tables` that it is a copy or the new
    name of. `confirmed` are masks that a user has changed, by lower-case column name.
    """
    relatives = {
        other: schema_of(other) if other in tables and tables[other].schema else None
        for other in [*originals(name), like]
        if other not in (name, QUERIED)
    }
    old = {column.name.lower(): column for column in previous.columns} if previous else {}
    inherited: dict[str, Mask] = {}
    for relative, schema in relatives.items():
        inherited |= _masks_in(schema) | configured(config, relative)
    wanted, plain = configured(config, name), unmasked(config, name)
    if like == QUERIED:
        schemas = {each: schema_of(each) for each, table in tables.items() if table.schema}
        settled = plain | wanted.keys()
        open_columns = [each for each in definition.columns if each.name.lower() not in settled]
        inherited |= _queried_masks(config, name, open_columns, schemas)
    names = [column.name.lower() for column in definition.columns]
    # Without a lineage, a masked column that is gone may be any of the new ones.
    nearest = next(filter(_masks_in, [*reversed(relatives.values()), previous]), None)
    known = {each.name.lower(): each for each in nearest.columns} if nearest and not lineage else {}
    gone = [each for key, each in known.items() if each.mask and key not in names]

    masks: dict[str, Mask | None] = {}
    columns, origins = list(definition.columns), list(lineage or ())
    for index, (key, column) in enumerate(zip(names, columns, strict=True)):
        before = old.get((lineage[index].was or "").lower() if lineage else key)
        if key in confirmed:
            mask = confirmed[key]
        elif key in wanted or key in plain:
            mask = None if key in plain else wanted[key]
        elif before and (lineage or before.mask):
            mask = before.mask
        else:
            mask = inherited.get(key) or (None if before else _masks_in(previous).get(key))
            if gone and not (mask or before or key in known):
                mask = "hash" if config.hash_key else "drop"
                logger.warning(
                    "%s: the masked column %s is gone, and %s may be its new name, so it is "
                    "masked too. If it need not be, list it under unmask in cdc.yaml.",
                    *(name, gone[0].name, column.name),
                )
        masks[key] = mask
        if mask == "hash" or (mask and key in map(str.lower, definition.key)):
            secret(config, f"{name}.{column.name}")
        if mask and column.default is not None:
            columns[index] = replace(column, default=None, computed=True)
        if mask and origins and (fill := origins[index].fill) is not None:
            fill = hashed_text(config, column, fill) if mask == "hash" else None
            origins[index] = replace(origins[index], fill=fill)
    definition = replace(definition, columns=tuple(columns))
    return evolve(previous, definition, origins or None, masks, lossless=lossless)


def _queried_masks(
    config: Config,
    name: TableName,
    columns: Sequence[ColumnDefinition],
    schemas: Mapping[TableName, TableSchema],
) -> dict[str, Mask]:
    """The log does not say what filled these columns, so each is masked if it may be a copy of a
    masked one: of those with its name and type, else with its name, else with its type."""
    known = [(table, column) for table, schema in schemas.items() for column in schema.columns]
    seen = {pattern for table in schemas for pattern in config.entries(table)}
    # Of a table that is not captured, only the names of the masked columns are known.
    unseen: dict[str, tuple[str, Mask]] = {
        column.lower(): (f"{pattern}.{column}", mask)
        for mask in _MASKS
        for pattern, settings in config.tables.items()
        for column in (() if pattern in seen else getattr(settings, mask))
    }
    found: dict[str, Mask] = {}
    for column in columns:
        key = column.name.lower()
        named = [pair for pair in known if pair[1].name.lower() == key]
        typed = [pair for pair in named or known if pair[1].type == column.type]
        models = [
            (f"{table}.{each.name}", each.mask) for table, each in typed or named if each.mask
        ]
        if models := [*models, *filter(None, [unseen.get(key)])]:
            model, found[key] = max(models, key=lambda pair: _MASKS.index(pair[1]))
            logger.warning(
                "%s was made by a query, and its column %s may be a copy of %s, so it is masked "
                "too. If it need not be, list it under unmask in cdc.yaml.",
                *(name, column.name, model),
            )
    return found


def _masks_in(schema: TableSchema | None) -> dict[str, Mask]:
    columns = schema.retired + schema.columns if schema else ()
    latest = {column.name.lower(): column.mask for column in columns}
    return {name: mask for name, mask in latest.items() if mask}


def hashed(config: Config, values: "pa.Array", raw: "pa.Array | None") -> "pa.Array":
    """HMAC-SHA256 of each value's bytes or text, in hex. NULL stays NULL."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from cdc_assets.model.arrow import to_text
    from cdc_assets.privacy.hashing import hmac_hex

    kind = values.type
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 6):
        # Arrow's text for these has exponents that nobody could repeat in SQL.
        values = pa.array(to_text(values), pa.string())
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp("us")).cast(pa.string())
    elif not pa.types.is_binary(kind):
        values = values.cast(pa.string())
    if raw is not None:
        values = pc.coalesce(raw, values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return hmac_hex(secret(config, "a column"), values)


def hashed_text(config: Config, column: ColumnDefinition, text: str) -> str:
    """The hash that a column stores for this value text."""
    from cdc_assets.model.arrow import from_strings, typed

    value = typed(column, text)
    digest = hashed(config, from_strings([text]) if value is None else value, None)
    return str(digest[0].as_py())


def secret(config: Config, subject: str) -> bytes:
    if not (config.hash_key and config.hash_key.get_secret_value()):
        raise ConfigError(
            f"Masking {subject} needs a secret to hash it with. Add to cdc.yaml: "
            "hash_key: ${CDC_HASH_KEY}, and set that to the output of: openssl rand -hex 32"
        )
    return config.hash_key.get_secret_value().encode()
