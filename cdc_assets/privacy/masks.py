"""Which columns are dropped or hashed, and what is stored in their place."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.model.definition import (
    ColumnDefinition,
    TableName,
)
from cdc_assets.model.schema import Mask

if TYPE_CHECKING:
    import pyarrow as pa


# The stricter one is last.
MASKS: tuple[Mask, ...] = ("hash", "drop")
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


def configured(config: Config, name: TableName, columns: Iterable[str] = ()) -> dict[str, Mask]:
    """The masks that cdc.yaml gives a table or its shadows, by lower-case column name.

    Those of `columns` that an allow-list leaves out are dropped too.
    """
    settings = [config.table(each) for each in (name, *originals(name))]
    hashes: dict[str, Mask] = {column.lower(): "hash" for each in settings for column in each.hash}
    dropped = [column.lower() for each in settings for column in each.drop]
    return hashes | dict.fromkeys([*dropped, *_not_allowed(config, name, columns)], "drop")


def has_allow_list(config: Config, name: TableName) -> bool:
    return any(config.table(each).columns for each in (name, *originals(name)))


def _not_allowed(config: Config, name: TableName, columns: Iterable[str]) -> set[str]:
    """Pick the columns that any matching entry's allow-list leaves out, in lower case."""
    entries = (
        each for table in (name, *originals(name)) for each in config.entries(table).values()
    )
    lists = [set(map(str.lower, each.columns)) for each in entries if each.columns]
    return {key for key in map(str.lower, columns) if any(key not in each for each in lists)}


def unmasked(config: Config, name: TableName, columns: Collection[str]) -> set[str]:
    """Pick those of a table's lower-case column names that inherit no mask. `*` is all of them."""
    tables = (name, *originals(name))
    listed = {column.lower() for each in tables for column in config.table(each).unmask}
    if "*" in listed:
        return set(columns) - configured(config, name, columns).keys()
    return listed - _not_allowed(config, name, listed)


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
