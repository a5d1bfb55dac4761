"""A table's columns, key and partitions, in Hudi's terms."""

import re
import zlib
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from cdc_assets.errors import CdcError
from cdc_assets.model.names import stored_name
from cdc_assets.model.schema import SEQ, TEXT, Column, Field, TableSchema
from cdc_assets.model.types import LakeType

META_FIELDS = tuple(
    Field(0, f"_hoodie_{name}", TEXT)
    for name in ("commit_time", "commit_seqno", "record_key", "partition_path", "file_name")
)
COMMIT_TIME, COMMIT_SEQNO, RECORD_KEY = META_FIELDS[:3]
_AVRO_NAME = re.compile(r"(?!_cdc_|_hoodie_)[A-Za-z_][A-Za-z0-9_]*", re.IGNORECASE | re.ASCII)
# Hudi's readers turn a folder's name back into a value, and agree on how only for these.
_PARTITION_TYPES = ("text", "int32", "int64", "date", "boolean")


class HudiSchema(Struct, frozen=True):
    # After the meta columns. Each has the id of the lake's field that it shows.
    fields: tuple[Field, ...]
    # Names among the fields. Without a key, the table is a multiset of rows.
    key: tuple[str, ...]
    partition_by: tuple[str, ...]

    def after(self, earlier: "HudiSchema") -> "HudiSchema | None":
        """Put the new columns last. None if files of the earlier schema would not fit."""
        added = tuple(field for field in self.fields if field not in earlier.fields)
        fits = (
            set(earlier.fields) <= set(self.fields)
            and (self.key, self.partition_by) == (earlier.key, earlier.partition_by)
            # Without a key, every column goes into the record key.
            and (self.key or not added)
        )
        return HudiSchema(earlier.fields + added, self.key, self.partition_by) if fits else None


def shape_of(
    schema: TableSchema, partition_by: Sequence[str], timestamps: str, raw: bool
) -> HudiSchema:
    """Lay a table out. With `raw`, it has zero dates, whose originals stand beside their NULLs."""
    fields, names = [SEQ], column_names(schema)
    for column in schema.columns:
        if column.value:
            kind = _hudi_type(column.value.type, timestamps)
            fields.append(Field(column.id, names[column.id], kind))
        # Where it tells rows apart, the next upsert needs it.
        if column.raw and (raw or not schema.key or column in schema.key):
            fields.append(column.raw._replace(name=f"_cdc_raw_{names[column.id]}"))
    by_id = {field.id: field for field in fields}
    key = tuple(by_id[column.fields[0].id].name for column in schema.key)
    shown = {column.name.lower(): by_id[column.id] for column in schema.columns if column.value}
    for name in partition_by:
        field = shown.get(name.lower())
        if field is None or field.type.name not in _PARTITION_TYPES:
            found = f"which is a {field.type}" if field else "which the table no longer has"
            raise CdcError(
                f"Hudi cannot partition by {name}, {found}. Name a text, integer or date column "
                "in partition_by, or exclude the table from this sink."
            )
    partitions = tuple(shown[name.lower()].name for name in partition_by)
    return HudiSchema(tuple(fields), key, partitions)


def avro_schema(table: str, shape: HudiSchema) -> dict[str, Any]:
    fields = [
        {"name": field.name, "type": ["null", _avro_type(field)], "default": None}
        for field in shape.fields
    ]
    name = {"name": f"{table}_record", "namespace": f"hoodie.{table}"}
    return {"type": "record", **name, "fields": fields}


def properties(database: str, table: str, shape: HudiSchema, *, escaped: bool) -> str:
    """Make hoodie.properties. Version 6 is the newest that Hudi 0.14 and 0.15 read."""
    if not shape.partition_by:
        generator = "Nonpartitioned"
    else:
        generator = "Simple" if len(shape.key) == len(shape.partition_by) == 1 else "Complex"
    settings = {
        "database.name": database,
        "table.name": table,
        "table.checksum": zlib.crc32(f"{database}.{table}".encode()),
        "table.type": "COPY_ON_WRITE",
        "table.version": 6,
        "table.base.file.format": "PARQUET",
        "table.recordkey.fields": ",".join(shape.key),
        "table.precombine.field": SEQ.name,
        "table.partition.fields": ",".join(shape.partition_by),
        "table.keygenerator.class": f"org.apache.hudi.keygen.{generator}KeyGenerator",
        "table.timeline.timezone": "UTC",
        "timeline.layout.version": 1,
        "archivelog.folder": "archived",
        "populate.meta.fields": "true",
        "datasource.write.hive_style_partitioning": "true",
        # Only once some folder needs it: with it, Hudi 0.15 fails on filters over a NULL partition.
        "datasource.write.partitionpath.urlencode": str(escaped).lower(),
        "datasource.write.drop.partition.columns": "false",
    }
    return "".join(f"hoodie.{key}={value}\n" for key, value in settings.items() if value != "")


def column_names(schema: TableSchema) -> dict[int, str]:
    """Name each column, by id: as the source does if Avro takes that, or else as the lake."""

    def plain(column: Column) -> bool:
        return _AVRO_NAME.fullmatch(column.name) is not None

    names = {column.id: column.name for column in schema.columns if plain(column)}
    for column in schema.columns:
        if not plain(column):
            taken = {name.lower() for name in names.values()}
            names[column.id] = stored_name(column.name, column.id, taken)
    return names


def _hudi_type(lake: LakeType, timestamps: str) -> LakeType:
    if lake.name in ("int8", "int16"):
        return LakeType("int32")
    if lake.name in ("datetime", "timestamp"):
        return TEXT if timestamps == "text" else LakeType("timestamp")
    return lake


def _avro_type(field: Field) -> Any:
    if field.type.name != "decimal":
        return field.type.avro
    return {
        "type": "fixed",
        "name": f"{field.name}_fixed",
        # The fewest bytes that hold the digits and a sign, as in the Parquet files.
        "size": (10**field.type.precision).bit_length() // 8 + 1,
        "logicalType": "decimal",
        "precision": field.type.precision,
        "scale": field.type.scale,
    }
