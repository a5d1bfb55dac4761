"""An Iceberg REST catalog, kept equal to the tables' own metadata."""

from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace

from cdc_assets.catalog.base import OWNER, Name, digest
from cdc_assets.catalog.iceberg.base import not_ours
from cdc_assets.catalog.iceberg.metadata import TableMetadata, schema_among
from cdc_assets.catalog.iceberg.rest_client import RestClient
from cdc_assets.catalog.iceberg.snapshots import OUR_VERSION
from cdc_assets.errors import Conflict
from cdc_assets.lake import Lake

_MISSING, _TAKEN = HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT


class RestCatalog:
    def __init__(self, lake: Lake) -> None:
        self._client = RestClient(lake.config)
        self._owner = digest(lake.store.url())

    def check(self) -> str:
        _, answer = self._client.call("GET", "namespaces")
        return f"logged in, and sees {len(answer['namespaces'])} namespaces"

    def put_iceberg(self, name: Name, metadata: TableMetadata, url: str, *, known: bool) -> bool:
        found = self._load(name)
        if found is None:
            if known:
                # It may be there, with a metadata file that has gone with the table's folder.
                self.drop_iceberg(name)
            if not self._register(name, metadata, url):
                raise Conflict(f"{name} appeared in the catalog, which cannot load it.")
            return False
        if found.get("properties", {}).get(OWNER) != self._owner:
            raise not_ours(name)
        summaries = (each.get("summary", {}) for each in found.get("snapshots", ()))
        foreign = any(OUR_VERSION not in each for each in summaries)
        if theirs := _if_compatible(found, metadata):
            self._commit(name, theirs, _updates(theirs, metadata))
        else:
            self.drop_iceberg(name)
            self.put_iceberg(name, metadata, url, known=False)
        return foreign

    def drop_iceberg(self, name: Name) -> None:
        found = self._load(name)
        if found is None or found.get("properties", {}).get(OWNER) == self._owner:
            self._client.call("DELETE", f"{_path(name)}?purgeRequested=false", None, [_MISSING])

    def _load(self, name: Name) -> dict[str, Any] | None:
        status, answer = self._client.call("GET", _path(name), None, [_MISSING])
        return None if status == _MISSING else dict(answer["metadata"])

    def _register(self, name: Name, metadata: TableMetadata, url: str) -> bool:
        """Register the metadata as it is: creating a table would give its fields other ids."""
        namespace = f"namespaces/{name.database}"
        if self._client.call("GET", namespace, None, [_MISSING])[0] == _MISSING:
            self._client.call("POST", "namespaces", {"namespace": [name.database]}, [_TAKEN])
        body = {"name": name.table, "metadata-location": url}
        if self._client.call("POST", f"{namespace}/register", body, [_TAKEN])[0] == _TAKEN:
            return False
        # With a commit the catalog gets a metadata file of its own, and no longer needs ours.
        self._commit(name, metadata, [_set_properties({"cdc-assets.registered": url})])
        return True

    def _commit(self, name: Name, base: TableMetadata, updates: list[dict[str, Any]]) -> None:
        main = base.refs["main"].snapshot_id if "main" in base.refs else None
        body = {
            "requirements": [
                {"type": "assert-table-uuid", "uuid": base.table_uuid},
                {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": main},
            ],
            "updates": msgspec.to_builtins(updates),
        }
        lost = [_TAKEN, _MISSING]
        if updates and self._client.call("POST", _path(name), body, lost)[0] in lost:
            raise Conflict(f"Another writer has committed to {name} in the catalog.")


def _path(name: Name) -> str:
    # Ids and prefixes have only letters, digits and underscores.
    return f"namespaces/{name.database}/tables/{name.table}"


def _if_compatible(found: dict[str, Any], ours: TableMetadata) -> TableMetadata | None:
    """Read the catalog's metadata, if commits can make it equal to ours."""
    try:
        theirs = msgspec.convert(found, TableMetadata)
    except msgspec.ValidationError:
        return None
    same = all(
        getattr(theirs, each) == getattr(ours, each)
        for each in ("format_version", "table_uuid", "location", "partition_specs")
    )
    fields = ours.schema.fields
    return theirs if same and all(each.agrees_with(fields) for each in theirs.schemas) else None


def _updates(theirs: TableMetadata, ours: TableMetadata) -> list[dict[str, Any]]:
    updates: list[dict[str, Any]] = []
    schema, current = schema_among(theirs.schemas, ours.schema.fields), ours.snapshots[-1]
    if schema not in theirs.schemas:
        last_id = max(theirs.last_column_id, ours.last_column_id)
        updates.append({"action": "add-schema", "schema": schema, "last-column-id": last_id})
    if schema.schema_id != theirs.current_schema_id:
        updates.append({"action": "set-current-schema", "schema-id": schema.schema_id})
    listed = {each.snapshot_id for each in theirs.snapshots}
    if current.snapshot_id not in listed:
        # Someone else's commits may have used the number.
        sequence = max(current.sequence_number, theirs.last_sequence_number + 1)
        added = replace(current, sequence_number=sequence, schema_id=schema.schema_id)
        updates.append({"action": "add-snapshot", "snapshot": added})
    if current.snapshot_id != theirs.current_snapshot_id:
        main = {"ref-name": "main", "type": "branch", "snapshot-id": current.snapshot_id}
        updates.append({"action": "set-snapshot-ref", **main})
    # Some servers take only one snapshot in each of these.
    for expired in listed - {each.snapshot_id for each in ours.snapshots}:
        updates.append({"action": "remove-snapshots", "snapshot-ids": [expired]})
    if properties := dict(ours.properties.items() - theirs.properties.items()):
        updates.append(_set_properties(properties))
    return updates


def _set_properties(properties: dict[str, str]) -> dict[str, Any]:
    return {"action": "set-properties", "updates": properties}
