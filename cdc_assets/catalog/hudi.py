"""Hive sync: how a Hudi sink's tables reach the catalog, and what the catalog is told of them.

The sink leaves a description of each table in the lake. Registration takes it from there, so a
catalog that was down, or lost, catches up as it does for the lake's own tables.
"""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cdc_assets.catalog.base import OWNER, HudiRelation, Name, digest
from cdc_assets.catalog.hive_ddl import named
from cdc_assets.config.hudi import HudiSink
from cdc_assets.hive.hiveql import hive_type, literal, location
from cdc_assets.lake import Lake, layout
from cdc_assets.model.names import backticks as quote
from cdc_assets.model.schema import Field
from cdc_assets.storage import documents
from cdc_assets.storage.log import Commit, Key, Log

INPUT_FORMAT = "org.apache.hudi.hadoop.HoodieParquetInputFormat"
PARQUET_OUTPUT = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat"
PARQUET_SERDE = "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe"
# The table property that tells whether its columns are still those of the description.
SHAPE = "cdc_assets.shape"
# A metastore's limit on the value of a property.
_PROPERTY_LENGTH = 4000
_SPARK_TYPES = {"int": "integer", "bigint": "long"}


class _Revision(NamedTuple):
    name: Name
    digest: str


_REVISIONS = Key("hive_sync/", _Revision)


def name_of(settings: HudiSink, table_id: str) -> Name:
    database, table = table_id.split(".")
    return Name(settings.database.replace("{database}", database), table)


def announce(log: Log, tables: Mapping[str, HudiRelation]) -> None:
    """In a sink's log, describe its tables, by id. Those that have not changed cost nothing."""
    changed = {}
    for table_id, table in tables.items():
        key, document = _REVISIONS + table_id, documents.encode(table)
        if (revision := _Revision(table.name, digest(document.decode()))) != log.get(key):
            log.store.replace(_document(log, table_id), document)
            changed[key] = revision

    def change(commit: Commit) -> None:
        for key, revision in changed.items():
            commit.set(key, revision)

    if changed:
        log.update(change)


def announced(lake: Lake) -> Iterator[tuple[str, Name, str, str]]:
    """For each table that a sink syncs: its id, name and revision, and its description's path."""
    for sink, settings in lake.config.sinks.items():
        if isinstance(settings, HudiSink) and settings.hive_sync:
            log = lake.log(layout.sink_log(sink))
            for table_id, (name, revision) in log.items(_REVISIONS):
                yield table_id, name, revision, _document(log, table_id)


def shape(table: HudiRelation) -> str:
    return digest(repr((table.location, table.fields, table.partition_by, table.pruned)))


def columns(table: HudiRelation) -> tuple[list[Field], list[Field]]:
    """As a metastore divides them: those of the data, and those of the partitions."""
    by_name = {field.name: field for field in table.fields}
    levels = [by_name.pop(name) for name in table.partition_by]
    return list(by_name.values()), levels


def serde_properties(table: HudiRelation) -> dict[str, str]:
    return {"path": location(table.location), "hoodie.query.as.ro.table": "false"}


def properties(table: HudiRelation, owner: str) -> dict[str, str]:
    """With those by which Spark knows to hand the table to Hudi."""
    data, levels = columns(table)
    fields = [
        {"name": field.name, "type": _SPARK_TYPES.get(kind, kind), "nullable": True, "metadata": {}}
        for field in data + levels
        for kind in [hive_type(field.type, "micros")]
    ]
    schema = json.dumps({"type": "struct", "fields": fields}, separators=(",", ":"))
    parts = [schema[at : at + _PROPERTY_LENGTH] for at in range(0, len(schema), _PROPERTY_LENGTH)]
    spark = {"provider": "hudi", "schema.numParts": str(len(parts))}
    spark |= {f"schema.part.{at}": part for at, part in enumerate(parts)}
    if levels:
        spark["schema.numPartCols"] = str(len(levels))
        spark |= {f"schema.partCol.{at}": field.name for at, field in enumerate(levels)}
    own = {OWNER: owner, SHAPE: shape(table)}
    return own | {f"spark.sql.sources.{key}": value for key, value in spark.items()}


def create_table(table: HudiRelation, owner: str, spark: bool) -> str:
    name, place = named(table.name), literal(location(table.location))
    if spark:
        # Spark sets its own properties, from Hudi's timeline, and lets nobody else.
        own = _pairs({OWNER: owner, SHAPE: shape(table)})
        return f"CREATE TABLE IF NOT EXISTS {name} USING hudi LOCATION {place} TBLPROPERTIES {own}"
    data, levels = (
        ", ".join(f"{quote(field.name)} {hive_type(field.type, 'micros')}" for field in fields)
        for fields in columns(table)
    )
    return (
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {name} ({data})\n"
        + (f"PARTITIONED BY ({levels})\n" if levels else "")
        + f"ROW FORMAT SERDE {literal(PARQUET_SERDE)} "
        f"WITH SERDEPROPERTIES {_pairs(serde_properties(table))}\n"
        f"STORED AS INPUTFORMAT {literal(INPUT_FORMAT)} OUTPUTFORMAT {literal(PARQUET_OUTPUT)}\n"
        f"LOCATION {place}\nTBLPROPERTIES {_pairs(properties(table, owner))}"
    )


def add_partitions(table: HudiRelation) -> list[str]:
    # ADD PARTITION refuses the folder of the NULLs.
    return [f"MSCK REPAIR TABLE {named(table.name)}"] if table.partition_by else []


def _pairs(settings: Mapping[str, str]) -> str:
    return f"({', '.join(f'{literal(key)} = {literal(text)}' for key, text in settings.items())})"


def _document(log: Log, table_id: str) -> str:
    return f"{log.path}/{_REVISIONS.name}{table_id}"
