"""Iceberg tables in AWS Glue, where each is a pointer to its latest metadata file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from cdc_assets.catalog.base import OWNER, Name
from cdc_assets.catalog.glue import GlueCatalog
from cdc_assets.catalog.iceberg.base import TableRefused, not_ours
from cdc_assets.catalog.iceberg.metadata import TableMetadata
from cdc_assets.errors import Conflict
from cdc_assets.hive.hiveql import StatementFailed

_OUR_FILE = re.compile(r"/metadata/v\d+\.metadata\.json$")
_TAKEN, _RACED = "AlreadyExistsException", "ConcurrentModificationException"
_COLUMN_TYPES = {"long": "bigint", "timestamptz": "timestamp"}


class GlueIcebergCatalog(GlueCatalog):
    def put_iceberg(self, name: Name, metadata: TableMetadata, url: str, *, known: bool) -> bool:
        with _of_one_table():
            found = self._found(name)
            parameters = found.get("Parameters", {}) if found else {}
            if found and parameters.get(OWNER) != self.owner:
                raise not_ours(name)
            if found and parameters.get("table_type") != "ICEBERG":
                # Glue does not let a table change its format.
                self.drop(name)
                found = None
            earlier = parameters.get("metadata_location")
            if earlier != url:
                self._point(name, self._definition(name, metadata, url), found)
        return bool(earlier and not _OUR_FILE.search(earlier))

    def drop_iceberg(self, name: Name) -> None:
        with _of_one_table():
            found = self._found(name)
            if found and found.get("Parameters", {}).get(OWNER) == self.owner:
                self._delete([name])

    @cached_property
    def _databases(self) -> set[str]:
        return self.databases()

    def _point(self, name: Name, table: dict[str, Any], found: Any) -> None:
        arguments: dict[str, Any] = {"DatabaseName": name.database, "TableInput": table}
        if found:
            # Glue would keep every version of the table, up to a limit for the whole account.
            arguments |= {"SkipArchive": True, "VersionId": found["VersionId"]}
            answer = self._call("update_table", _RACED, **arguments)
        else:
            if name.database not in self._databases:
                self.create_database(name.database)
                self._databases.add(name.database)
            answer = self._call("create_table", _TAKEN, **arguments)
        if answer is None:
            raise Conflict(f"Another writer has committed to {name} in Glue.")

    def _definition(self, name: Name, metadata: TableMetadata, url: str) -> dict[str, Any]:
        # Readers take the columns from the metadata. These are for the console and Lake Formation.
        columns = [
            {
                "Name": each.name.lower(),
                "Type": _COLUMN_TYPES.get(each.type, each.type.replace(" ", "")),
                "Parameters": {"iceberg.field.id": str(each.id), "iceberg.field.current": "true"},
            }
            for each in metadata.schema.fields
        ]
        return {
            "Name": name.table,
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"table_type": "ICEBERG", "metadata_location": url, OWNER: self.owner},
            "StorageDescriptor": {"Location": metadata.location, "Columns": columns},
        }


@contextmanager
def _of_one_table() -> Iterator[None]:
    try:
        yield
    except StatementFailed as error:
        raise TableRefused(str(error)) from None
