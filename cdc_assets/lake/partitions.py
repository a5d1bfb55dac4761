"""Dividing a table's changes by the values of its `partition_by` columns.

A level goes by its column's first stored name, so that it outlasts a rename or a new type.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from cdc_assets.config import Config
from cdc_assets.errors import ConfigError
from cdc_assets.model.definition import TableName
from cdc_assets.model.schema import Column, TableSchema
from cdc_assets.model.stream import Charset
from cdc_assets.storage.log import Key

if TYPE_CHECKING:
    import pyarrow as pa

    from cdc_assets.lake.lake import Lake

Values = tuple[str | None, ...]
UNFINISHED_PARTITIONS = (
    "A change of partition_by, or of its folders' names, is not finished. Run: cdc-assets compact"
)


class Metastore(Struct, frozen=True):
    """What a trial found out about the catalog."""

    # A digest of its hosts.
    address: str
    charset: Charset


METASTORE = Key("metastore", Metastore)


def known_charset(lake: "Lake") -> Charset:
    metastore = lake.root.get(METASTORE)
    return metastore.charset if metastore else "utf8mb4"


def narrowest(*charsets: Charset) -> Charset:
    return min(charsets, key=("latin1", "utf8mb3", "utf8mb4").index)


def configured(
    config: Config, name: TableName, schema: TableSchema, had: Sequence[str] = ()
) -> tuple[str, ...]:
    """List the levels that cdc.yaml asks for. One that the table `had` may outlive its name."""
    live = {column.name.lower(): level for level, column in columns_by_level(schema).items()}
    known = {level: level for level in had} | live
    wanted = config.table(name).partition_by
    if unknown := [column for column in wanted if column.lower() not in known]:
        raise ConfigError(
            f"partition_by names {unknown[0]}, which {name} does not have or drops. "
            f"Its columns are {', '.join(live)}."
        )
    return tuple(dict.fromkeys(known[column.lower()] for column in wanted))


def split(
    rows: "pa.Table", levels: Sequence[str], schema: TableSchema
) -> Iterator[tuple[Values, "pa.Table"]]:
    """Yield each partition's rows, in their order. A column that the schema lacks is NULL."""
    import numpy as np

    from cdc_assets.model.arrow import from_numpy, to_text

    if not levels:
        yield (), rows
        return
    parts: Iterator[tuple[str | None, pa.Table]] = iter([(None, rows)])
    if column := columns_by_level(schema).get(levels[0]):
        values = rows[column.stored].combine_chunks().dictionary_encode(null_encoding="encode")
        # The empty string goes with NULL. Compaction relies on one file for each partition.
        texts = [text or None for text in to_text(values.dictionary)]
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        indices = np.array([numbers[text] for text in texts], np.int32)[values.indices.to_numpy()]
        groups = np.split(np.argsort(indices, kind="stable"), np.cumsum(np.bincount(indices))[:-1])
        taken = (rows.take(from_numpy(group)) for group in groups)
        parts = zip(numbers, taken, strict=True)
    for text, part in parts:
        for rest, piece in split(part, levels[1:], schema):
            yield (text, *rest), piece


def columns_by_level(schema: TableSchema) -> dict[str, Column]:
    retired = {column.id: column for column in schema.retired}

    def first(column: Column) -> Column:
        return first(retired[column.replaces]) if column.replaces else column

    return {first(column).stored: column for column in schema.columns if column.value}
