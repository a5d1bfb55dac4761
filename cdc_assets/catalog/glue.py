"""AWS Glue, for Trino and Athena. It has current rows and history as Iceberg tables."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from cdc_assets.catalog import hudi
from cdc_assets.catalog.base import (
    OWNER,
    Catalog,
    CatalogPartition,
    ExternalTable,
    HudiRelation,
    Member,
    Name,
    Unfit,
    UnionView,
    digest,
    partition_values,
)
from cdc_assets.engines.sql import quote, string
from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.hive.hiveql import StatementFailed, hive_type
from cdc_assets.lake import Lake, layout
from cdc_assets.model.schema import ORIGIN, TEXT, Field
from cdc_assets.model.types import LakeType
from cdc_assets.storage.stores.s3 import aws_client

_IO = "org.apache.hadoop.hive.ql.io"
# The classes for input, output and rows.
_FORMATS = {
    "parquet": (f"{_IO}.parquet.MapredParquetInputFormat", hudi.PARQUET_OUTPUT, hudi.PARQUET_SERDE),
    "avro": (
        f"{_IO}.avro.AvroContainerInputFormat",
        f"{_IO}.avro.AvroContainerOutputFormat",
        "org.apache.hadoop.hive.serde2.avro.AvroSerDe",
    ),
    "hudi": (hudi.INPUT_FORMAT, hudi.PARQUET_OUTPUT, hudi.PARQUET_SERDE),
}
# Trino fails on a table that leaves these out.
_PLAIN = {"NumberOfBuckets": -1, "StoredAsSubDirectories": False, "SerdeInfo": {}}
_TRINO_TYPES = {"string": "varchar", "binary": "varbinary", "float": "real", "int": "integer"}
# Glue's limits on one call.
_ADDED_EACH, _DROPPED_EACH = 100, 25
# A view's text may have 409,600 characters, and is in base 64.
_VIEW_BYTES = 300_000
_UNION = " UNION ALL "
_PARTS = "cdc_assets.parts"
# A call may find its work done by a racing run, or by its own first try.
_EXISTS, _MISSING = "AlreadyExistsException", "EntityNotFoundException"
_DENIED = "AccessDeniedException"
_OF_ONE_TABLE = (
    _MISSING,
    _DENIED,
    "ConcurrentModificationException",
    "InvalidInputException",
    "ResourceNumberLimitExceededException",
    "ValidationException",
)


class GlueCatalog(Catalog):
    has_iceberg = True

    def __init__(self, lake: Lake) -> None:
        super().__init__(lake.store.url())
        assert lake.config.catalog
        url = urlsplit(lake.config.catalog.url.get_secret_value())
        options = parse_qs(url.query)
        if not re.fullmatch(r"([a-z]+(-[a-z]+)+-\d+)?", url.netloc) or options.keys() - {"catalog"}:
            raise ConfigError("Write catalog.url as glue://REGION, such as glue://eu-west-1.")
        self._lake = lake
        self._reader_catalog = options.get("catalog", ["awsdatacatalog"])[0]
        self._client = aws_client("glue", lake.config, url.netloc or None)

    def databases(self) -> set[str]:
        return {each["Name"] for each in self._list("get_databases", "DatabaseList")}

    def tables(self, database: str) -> set[str]:
        found = self._list("get_tables", "TableList", DatabaseName=database)
        return {each["Name"] for each in found}

    def owner_of(self, name: Name) -> str | None:
        owner: str | None = self._table(name).get("Parameters", {}).get(OWNER)
        return owner

    def create_database(self, database: str) -> None:
        self._call("create_database", _EXISTS, DatabaseInput={"Name": database})

    def create(self, table: ExternalTable) -> None:
        self._put(table.name, self._external(table), exists=False)

    def add_columns(self, table: ExternalTable) -> None:
        storage = _storage(table.format, table.timestamps, table.location, table.fields)
        found = self._table(table.name)
        known, wanted = _typed(found["StorageDescriptor"]["Columns"]), _typed(storage["Columns"])
        if (
            known[: len(wanted)] != wanted[: len(known)]
            or tuple(each["Name"] for each in found["PartitionKeys"]) != table.partition_by
            or found["StorageDescriptor"]["InputFormat"] != storage["InputFormat"]
        ):
            raise Unfit
        parameters = found["StorageDescriptor"]["SerdeInfo"].get("Parameters", {})
        outdated = known != wanted or parameters != storage["SerdeInfo"]["Parameters"]
        # A racing run may know more columns than this one.
        if outdated and len(known) <= len(wanted):
            self._retype_partitions(table.name, storage)
            self._put(table.name, self._external(table), exists=True)

    def partitions(self, name: Name) -> set[tuple[str, ...]]:
        return {tuple(each["Values"]) for each in self._partitions(name)}

    def add_partitions(self, table: ExternalTable, partitions: Sequence[CatalogPartition]) -> None:
        self._add(
            table.name, _storage(table.format, table.timestamps, "", table.fields), partitions
        )

    def move_partition(self, table: ExternalTable, partition: CatalogPartition) -> None:
        storage = _storage(table.format, table.timestamps, "", table.fields)
        self._call("update_partition", **_of(table.name), **_update(storage, partition))

    def drop_partitions(self, table: ExternalTable, values: Sequence[tuple[str, ...]]) -> None:
        self._drop_partitions(table.name, values)

    def unite(self, view: UnionView, *, exists: bool) -> None:
        columns = _columns([*view.columns, (ORIGIN.name, TEXT)], view.format, view.timestamps)
        selects = [_select_member(member, columns) for member in view.members]
        earlier, parts = self._parts(view.name) if exists else [], []
        if len(groups := _fitting(selects, columns)) > 1:
            # A part's name follows its text, so readers switch to all the new parts at once.
            for group in groups:
                part = Name(view.name.database, f"_cdc_{digest(repr((view.name, group)))}")
                self._put(part, self._view(part, group, columns), exists=False)
                parts.append(part)
            selects = [f"SELECT * FROM {_qualified(part)}" for part in parts]
        definition = self._view(view.name, selects, columns)
        definition["Parameters"][_PARTS] = ",".join(part.table for part in parts)
        self._put(view.name, definition, exists=exists)
        self._delete(part for part in earlier if part not in parts)

    def sync_hudi(self, table: HudiRelation, *, exists: bool) -> None:
        data, levels = hudi.columns(table)
        # A Hudi table's fields already have the types of its files.
        storage = _storage("hudi", "micros", table.location, data)
        storage["SerdeInfo"]["Parameters"] = hudi.serde_properties(table) | {"path": table.location}
        known = self._table(table.name) if exists else {}
        keys = _columns([(field.name, field.type) for field in levels], "hudi", "micros")
        # Its partitions would keep an earlier location or type.
        place = (table.location, keys)
        if known and (known["StorageDescriptor"]["Location"], known["PartitionKeys"]) != place:
            self.drop(table.name)
            known = {}
        if known.get("Parameters", {}).get(hudi.SHAPE) != hudi.shape(table):
            if known and levels:
                self._retype_partitions(table.name, storage)
            properties = hudi.properties(table, self.owner)
            definition = {"StorageDescriptor": storage, "PartitionKeys": keys}
            self._put(table.name, definition | {"Parameters": properties}, exists=bool(known))
        listed = self.partitions(table.name) if levels else set()
        partitions = [
            CatalogPartition(partition_values(path), f"{table.location}/{path}")
            for path in table.partitions
        ]
        self._add(table.name, storage, [each for each in partitions if each.values not in listed])
        if table.pruned:
            self._drop_partitions(table.name, listed - {each.values for each in partitions})

    def drop(self, name: Name) -> None:
        # An Iceberg table may have taken the name since.
        if (self._found(name) or {}).get("Parameters", {}).get("table_type") == "ICEBERG":
            return
        # Glue would remove these only at some later time, and the name may be used again at once.
        with suppress(StatementFailed):
            self._drop_partitions(name, self.partitions(name))
        self._delete([*self._parts(name), name])
        # The first release listed a table's files there, and kept renamed copies of them.
        self._lake.store.remove(layout.manifest_folder(str(name)))

    def _found(self, name: Name) -> Any:
        answer = self._call("get_table", _MISSING, DatabaseName=name.database, Name=name.table)
        return answer and answer["Table"]

    def _delete(self, names: Iterable[Name]) -> None:
        for name in names:
            self._call("delete_table", _MISSING, DatabaseName=name.database, Name=name.table)

    def _parts(self, name: Name) -> list[Name]:
        """List the views that a view too long for Glue was split into."""
        parts = (self._found(name) or {}).get("Parameters", {}).get(_PARTS, "")
        return [Name(name.database, part) for part in parts.split(",") if part]

    def _view(self, name: Name, selects: list[str], columns: list[Any]) -> dict[str, Any]:
        definition = {
            "originalSql": _UNION.join(selects),
            "catalog": self._reader_catalog,
            "schema": name.database,
            "columns": [{"name": each["Name"], "type": _trino_type(each)} for each in columns],
            "runAsInvoker": True,
        }
        encoded = base64.b64encode(json.dumps(definition).encode()).decode()
        return {
            "TableType": "VIRTUAL_VIEW",
            "ViewOriginalText": f"/* Presto View: {encoded} */",
            "ViewExpandedText": "/* Presto View */",
            "Parameters": {"presto_view": "true", "comment": "Presto View"},
            "StorageDescriptor": {**_PLAIN, "Columns": columns},
        }

    def _external(self, table: ExternalTable) -> dict[str, Any]:
        return {
            "StorageDescriptor": _storage(
                table.format, table.timestamps, table.location, table.fields
            ),
            "PartitionKeys": [{"Name": level, "Type": "string"} for level in table.partition_by],
        }

    def _table(self, name: Name) -> Any:
        return self._call("get_table", DatabaseName=name.database, Name=name.table)["Table"]

    def _put(self, name: Name, definition: dict[str, Any], *, exists: bool) -> None:
        table = {"Name": name.table, "TableType": "EXTERNAL_TABLE", "PartitionKeys": []}
        table |= definition
        own = {"EXTERNAL": "TRUE", OWNER: self.owner}
        table["Parameters"] = own | definition.get("Parameters", {})
        call = "update_table" if exists else "create_table"
        self._call(call, _EXISTS, DatabaseName=name.database, TableInput=table)

    def _partitions(self, name: Name) -> Iterator[Any]:
        return self._list("get_partitions", "Partitions", **_of(name), ExcludeColumnSchema=True)

    def _add(
        self, name: Name, storage: dict[str, Any], partitions: Iterable[CatalogPartition]
    ) -> None:
        new = [_partition(storage, each) for each in partitions]
        self._batch("batch_create_partition", name, "PartitionInputList", new, _ADDED_EACH)

    def _drop_partitions(self, name: Name, values: Iterable[tuple[str, ...]]) -> None:
        gone = [{"Values": list(each)} for each in values]
        self._batch("batch_delete_partition", name, "PartitionsToDelete", gone, _DROPPED_EACH)

    def _retype_partitions(self, name: Name, storage: dict[str, Any]) -> None:
        """Update each partition's own copy of the columns."""
        entries = [
            _update(storage, CatalogPartition(old["Values"], old["StorageDescriptor"]["Location"]))
            for old in self._partitions(name)
        ]
        self._batch("batch_update_partition", name, "Entries", entries, _ADDED_EACH)

    def _batch(self, call: str, name: Name, key: str, items: list[Any], each: int) -> None:
        for at in range(0, len(items), each):
            answer = self._call(call, "", **_of(name), **{key: items[at : at + each]})
            # The call succeeds even if all its items fail.
            for error in (failed["ErrorDetail"] for failed in answer.get("Errors", [])):
                if error["ErrorCode"] not in (_EXISTS, _MISSING):
                    raise StatementFailed(f"Glue failed {call} for {name}: {error['ErrorMessage']}")

    def _list(self, call: str, key: str, **arguments: Any) -> Iterator[Any]:
        with _explained(call):
            for page in self._client.get_paginator(call).paginate(**arguments):
                yield from page[key]

    def _call(self, call: str, harmless: str = "", **arguments: Any) -> Any:
        with _explained(call, harmless):
            return getattr(self._client, call)(**arguments)


def _storage(
    format: str, timestamps: str, location: str, fields: Sequence[Field]
) -> dict[str, Any]:
    reader, writer, serde = _FORMATS[format]
    parameters = {}
    if format == "avro":
        from cdc_assets.lake.formats.avro import schema_of

        # Athena does not derive the schema from the columns.
        parameters["avro.schema.literal"] = json.dumps(schema_of(fields, timestamps))
    return {
        **_PLAIN,
        "Columns": _columns([(field.name, field.type) for field in fields], format, timestamps),
        "Location": location,
        "InputFormat": reader,
        "OutputFormat": writer,
        "SerdeInfo": {"SerializationLibrary": serde, "Parameters": parameters},
    }


def _columns(columns: Iterable[tuple[str, LakeType]], format: str, timestamps: str) -> list[Any]:
    return [
        {"Name": name.lower(), "Type": hive_type(type, timestamps, format)}
        for name, type in columns
    ]


def _select_member(member: Member, columns: list[Any]) -> str:
    values = [*(quote(own) if own else "NULL" for own in member.columns), string(member.origin)]
    items = ", ".join(
        f"CAST({value} AS {_trino_type(column)}) AS {quote(column['Name'])}"
        for value, column in zip(values, columns, strict=True)
    )
    return f"SELECT {items} FROM {_qualified(member.name)}"


def _fitting(selects: list[str], columns: list[Any]) -> list[list[str]]:
    """Divide SELECTs into groups that each fit the text of one view."""
    room = _VIEW_BYTES - len(json.dumps(columns))
    each = max(1, room // max(len(json.dumps(select + _UNION)) for select in selects))
    return [selects[at : at + each] for at in range(0, len(selects), each)]


def _qualified(name: Name) -> str:
    return f"{quote(name.database)}.{quote(name.table)}"


def _trino_type(column: dict[str, str]) -> str:
    return _TRINO_TYPES.get(column["Type"], column["Type"])


def _typed(columns: Iterable[Any]) -> list[tuple[str, str]]:
    return [(each["Name"], each["Type"]) for each in columns]


def _of(name: Name) -> dict[str, Any]:
    return {"DatabaseName": name.database, "TableName": name.table}


def _partition(storage: dict[str, Any], partition: CatalogPartition) -> dict[str, Any]:
    storage = storage | {"Location": partition.location}
    return {"Values": list(partition.values), "StorageDescriptor": storage}


def _update(storage: dict[str, Any], partition: CatalogPartition) -> dict[str, Any]:
    new = _partition(storage, partition)
    return {"PartitionValueList": new["Values"], "PartitionInput": new}


@contextmanager
def _explained(call: str, harmless: str = "") -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        code = error.response["Error"]["Code"]
        if code == harmless:
            return
        message = f"Glue failed {call}: {str(error).rstrip('.')}."
        if code == _DENIED:
            message += f" Allow glue:{error.operation_name}, in Lake Formation too if it is used."
        elif code not in _OF_ONE_TABLE:
            message += " Check the account's credentials."
        # Rights are given by database and table, and every other call names one.
        if code in _OF_ONE_TABLE and call != "get_databases":
            raise StatementFailed(message) from None
        raise CdcError(message) from None
    except BotoCoreError as error:
        raise CdcError(
            f"Could not call Glue: {error}. Check the region in catalog.url, the network and the "
            "AWS credentials."
        ) from None
