"""Manifests and manifest lists: the Avro files that name a snapshot's data and delete files."""

import io
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import fastavro
import msgspec

from cdc_assets.catalog.iceberg.metadata import IcebergSchema, IcebergSnapshot, PartitionSpec

# Avro records, with the field names of Iceberg's specification.
FileRecord = dict[str, Any]
EntryRecord = dict[str, Any]
ManifestRecord = dict[str, Any]


class Content(IntEnum):
    DATA = 0
    DELETES = 1


class EntryStatus(IntEnum):
    EXISTING = 0
    ADDED = 1
    DELETED = 2


def file_record(
    url: str,
    rows: int,
    size: int,
    partition: Mapping[str, str],
    bounds: Mapping[int, tuple[bytes, bytes]],
    deletes_from: Sequence[str] = (),
) -> FileRecord:
    """Describe a data file, or a file of position deletes. A column with bounds has no NULL."""
    return {
        "content": Content.DELETES if deletes_from else Content.DATA,
        "file_path": url,
        "file_format": "PARQUET",
        "partition": partition,
        "record_count": rows,
        "file_size_in_bytes": size,
        "value_counts": [{"key": id, "value": rows} for id in bounds],
        "null_value_counts": [{"key": id, "value": 0} for id in bounds],
        "lower_bounds": [{"key": id, "value": lower} for id, (lower, _) in bounds.items()],
        "upper_bounds": [{"key": id, "value": upper} for id, (_, upper) in bounds.items()],
        "referenced_data_file": deletes_from[0] if len(deletes_from) == 1 else None,
    }


def added_entry(file: FileRecord, snapshot_id: int, sequence: int) -> EntryRecord:
    return {
        "status": EntryStatus.ADDED,
        "snapshot_id": snapshot_id,
        "sequence_number": sequence,
        "file_sequence_number": sequence,
        "data_file": file,
    }


def live_files(manifest: ManifestRecord) -> int:
    return int(manifest["added_files_count"] + manifest["existing_files_count"])


def live_rows(manifest: ManifestRecord) -> int:
    return int(manifest["added_rows_count"] + manifest["existing_rows_count"])


def read_records(data: bytes) -> list[Any]:
    return list(fastavro.reader(io.BytesIO(data)))


def encode_manifest(
    entries: Sequence[EntryRecord], content: Content, schema: IcebergSchema, spec: PartitionSpec
) -> bytes:
    header = {
        "schema": msgspec.json.encode(schema).decode(),
        "schema-id": str(schema.schema_id),
        "partition-spec": msgspec.json.encode(spec.fields).decode(),
        "partition-spec-id": str(spec.spec_id),
        "content": content.name.lower(),
    }
    return _encode(_entry_schema(spec), entries, header)


def manifest_record(
    url: str,
    size: int,
    entries: Sequence[EntryRecord],
    content: Content,
    spec: PartitionSpec,
    snapshot_id: int,
    sequence: int,
) -> ManifestRecord:
    """Sum a manifest up for the manifest list."""
    live = [each["sequence_number"] for each in entries if each["status"] != EntryStatus.DELETED]
    record: ManifestRecord = {
        "manifest_path": url,
        "manifest_length": size,
        "partition_spec_id": spec.spec_id,
        "content": content,
        "sequence_number": sequence,
        "min_sequence_number": min(live, default=sequence),
        "added_snapshot_id": snapshot_id,
        "partitions": [],
    }
    for status in EntryStatus:
        rows = [each["data_file"]["record_count"] for each in entries if each["status"] == status]
        record[f"{status.name.lower()}_files_count"] = len(rows)
        record[f"{status.name.lower()}_rows_count"] = sum(rows)
    for field in spec.fields:
        values = [each["data_file"]["partition"][field.name].encode() for each in entries]
        record["partitions"].append(
            {"contains_null": False, "lower_bound": min(values), "upper_bound": max(values)}
        )
    return record


def encode_manifest_list(manifests: Iterable[ManifestRecord], snapshot: IcebergSnapshot) -> bytes:
    header = {
        "snapshot-id": str(snapshot.snapshot_id),
        "parent-snapshot-id": str(snapshot.parent_snapshot_id or "null"),
        "sequence-number": str(snapshot.sequence_number),
    }
    return _encode(_list_schema(), manifests, header)


def _encode(schema: Any, records: Iterable[Any], header: dict[str, str]) -> bytes:
    sink = io.BytesIO()
    fastavro.writer(sink, schema, records, "deflate", metadata=header | {"format-version": "2"})
    return sink.getvalue()


def _required(id: int, name: str, type: Any) -> dict[str, Any]:
    return {"name": name, "type": type, "field-id": id}


def _optional(id: int, name: str, type: Any) -> dict[str, Any]:
    return {"name": name, "type": ["null", type], "default": None, "field-id": id}


def _record(name: str, *fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": list(fields)}


def _by_column(key_id: int, value_id: int, type: str) -> dict[str, Any]:
    """Make the type of a map from column ids, which Avro's own maps cannot have as keys."""
    key, value = _required(key_id, "key", "int"), _required(value_id, "value", type)
    pair = _record(f"k{key_id}_v{value_id}", key, value)
    return {"type": "array", "logicalType": "map", "items": pair}


@cache
def _entry_schema(spec: PartitionSpec) -> Any:
    levels = (_optional(each.field_id, each.name, "string") for each in spec.fields)
    file = _record(
        "r2",
        _required(134, "content", "int"),
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", _record("r102", *levels)),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        _optional(109, "value_counts", _by_column(119, 120, "long")),
        _optional(110, "null_value_counts", _by_column(121, 122, "long")),
        _optional(125, "lower_bounds", _by_column(126, 127, "bytes")),
        _optional(128, "upper_bounds", _by_column(129, 130, "bytes")),
        _optional(135, "equality_ids", {"type": "array", "items": "int", "element-id": 136}),
        _optional(140, "sort_order_id", "int"),
        _optional(143, "referenced_data_file", "string"),
    )
    return fastavro.parse_schema(
        _record(
            "manifest_entry",
            _required(0, "status", "int"),
            _optional(1, "snapshot_id", "long"),
            _optional(3, "sequence_number", "long"),
            _optional(4, "file_sequence_number", "long"),
            _required(2, "data_file", file),
        )
    )


@cache
def _list_schema() -> Any:
    summary = _record(
        "r508",
        _required(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    )
    return fastavro.parse_schema(
        _record(
            "manifest_file",
            _required(500, "manifest_path", "string"),
            _required(501, "manifest_length", "long"),
            _required(502, "partition_spec_id", "int"),
            _required(517, "content", "int"),
            _required(515, "sequence_number", "long"),
            _required(516, "min_sequence_number", "long"),
            _required(503, "added_snapshot_id", "long"),
            _required(504, "added_files_count", "int"),
            _required(505, "existing_files_count", "int"),
            _required(506, "deleted_files_count", "int"),
            _required(512, "added_rows_count", "long"),
            _required(513, "existing_rows_count", "long"),
            _required(514, "deleted_rows_count", "long"),
            _optional(507, "partitions", {"type": "array", "items": summary, "element-id": 508}),
        )
    )
