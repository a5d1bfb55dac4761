"""A table's metadata file, in version 2 of Iceberg's format."""

from typing import Any

from msgspec import Struct, field


class _Json(Struct, frozen=True, rename="kebab"):
    pass


class SchemaField(_Json, frozen=True):
    id: int
    name: str
    type: str
    required: bool = False


class IcebergSchema(_Json, frozen=True):
    schema_id: int
    fields: tuple[SchemaField, ...]
    type: str = "struct"

    def agrees_with(self, fields: tuple[SchemaField, ...]) -> bool:
        """Tell whether the ids that both have are of the same types."""
        types = {each.id: each.type for each in fields}
        return all(types.get(each.id, each.type) == each.type for each in self.fields)


class PartitionField(_Json, frozen=True):
    """A column of text whose value the manifests give, since no file holds it."""

    source_id: int
    field_id: int
    name: str
    transform: str = "identity"


class PartitionSpec(_Json, frozen=True):
    fields: tuple[PartitionField, ...]
    spec_id: int = 0


class IcebergSnapshot(_Json, frozen=True, omit_defaults=True):
    snapshot_id: int
    sequence_number: int
    timestamp_ms: int
    manifest_list: str
    summary: dict[str, str]
    schema_id: int
    parent_snapshot_id: int | None = None


class SnapshotLogEntry(_Json, frozen=True):
    snapshot_id: int
    timestamp_ms: int


class SnapshotRef(_Json, frozen=True):
    snapshot_id: int
    type: str = "branch"


class TableMetadata(_Json, frozen=True, kw_only=True):
    format_version: int = 2
    table_uuid: str
    location: str
    last_sequence_number: int
    last_updated_ms: int
    last_column_id: int
    schemas: tuple[IcebergSchema, ...]
    current_schema_id: int
    partition_specs: tuple[PartitionSpec, ...]
    default_spec_id: int = 0
    last_partition_id: int
    sort_orders: tuple[dict[str, Any], ...] = field(
        default_factory=lambda: ({"order-id": 0, "fields": []},)
    )
    default_sort_order_id: int = 0
    properties: dict[str, str] = {}
    current_snapshot_id: int | None = None
    # From the oldest to the current one.
    snapshots: tuple[IcebergSnapshot, ...] = ()
    snapshot_log: tuple[SnapshotLogEntry, ...] = ()
    metadata_log: tuple[dict[str, Any], ...] = ()
    refs: dict[str, SnapshotRef] = {}

    @property
    def schema(self) -> IcebergSchema:
        return next(each for each in self.schemas if each.schema_id == self.current_schema_id)


def schema_among(
    known: tuple[IcebergSchema, ...], fields: tuple[SchemaField, ...]
) -> IcebergSchema:
    """Find the schema with these fields, or number a new one as a catalog would."""
    next_id = max((each.schema_id for each in known), default=-1) + 1
    return next((each for each in known if each.fields == fields), IcebergSchema(next_id, fields))
