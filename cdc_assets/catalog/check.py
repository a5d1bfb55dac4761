"""`doctor`'s check of the catalog: a table is written, registered, read back and dropped."""

import secrets
from contextlib import ExitStack, suppress
from datetime import datetime

import pyarrow as pa

from cdc_assets.catalog import default_timestamps, open_catalog, refuse_distortion
from cdc_assets.catalog.base import Catalog, CatalogPartition, ExternalTable, Name
from cdc_assets.catalog.relations import name_of
from cdc_assets.errors import CdcError
from cdc_assets.hive.hiveql import hive_type
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.formats import format_of
from cdc_assets.model.arrow import arrow_schema
from cdc_assets.model.schema import TEXT, Field
from cdc_assets.model.types import LakeType

_FIELDS = (Field(1, "word", TEXT), Field(2, "moment", LakeType("datetime")))
_WORD, _MOMENT = "naïve 数据", datetime(2001, 2, 3, 4, 5, 6, 789012)


def check_catalog(lake: Lake) -> str:
    """Register a trial table and read it back. The lake need not exist yet."""
    timestamps = lake.timestamps if lake.exists else default_timestamps(lake.config)
    token = secrets.token_hex(4)
    # Hive would skip a folder whose name starts with an underscore.
    folder = f"cdc_doctor_{token}"
    with open_catalog(lake, timestamps) as catalog, ExitStack() as undo:
        refuse_distortion(lake, catalog)
        undo.callback(lake.store.remove, folder)
        # Where it can, it uses a database that real tables go to, for the rights are by database.
        tables = lake.tables() if lake.exists else []
        database = name_of(lake, tables[0].id, "_changes").database if tables else "default"
        if database not in catalog.databases():
            catalog.create_database(database)
        # Current rows are Parquet in any lake.
        for format in sorted({"parquet", lake.config.lake.format}):
            name, root = Name(database, f"{folder}_{format}"), f"{folder}/{format}"
            rows = pa.table([[_WORD], [_MOMENT]], schema=arrow_schema(_FIELDS))
            path = layout.data_file(f"{root}/dt=1", token, format)
            lake.store.write(path, format_of(path).encode([rows], _FIELDS, timestamps))
            table = ExternalTable(name, lake.store.url(root), format, _FIELDS, ("dt",))
            catalog.create(table)
            undo.callback(_drop, catalog, name)
            catalog.add_partitions(table, [CatalogPartition(("1",), f"{table.location}/dt=1")])
            _read_back(catalog, table, exact=lake.config.lake.timestamps is None)
    return f"registered and dropped a trial table in {database}, with timestamps as {timestamps}"


def _read_back(catalog: Catalog, table: ExternalTable, *, exact: bool) -> None:
    if catalog.partitions(table.name) != {("1",)}:
        raise CdcError(f"The catalog did not keep the partition that was added to {table.name}.")
    rows = catalog.rows(table.name)
    if rows is None:
        return
    if [row[0] for row in rows] != [_WORD]:
        raise CdcError(
            f"The catalog's server does not see the row just written to {table.location}. It must "
            "reach the lake at that same URL, which a folder on this machine's own disk is not."
        )
    number = hive_type(_FIELDS[1].type, catalog.timestamps, table.format) == "bigint"
    if exact and not number and str(rows[0][1]) != str(_MOMENT):
        raise CdcError(
            f"The catalog's server reads {_MOMENT} as {rows[0][1]}. Make a new lake with "
            f"lake.timestamps: text. To accept it, set lake.timestamps: {catalog.timestamps}."
        )


def _drop(catalog: Catalog, name: Name) -> None:
    # The first fault is the one to report.
    with suppress(CdcError):
        catalog.drop(name)
