"""What an Iceberg table shows of one kind of derived table: its columns and its files."""

import json
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from cdc_assets.catalog.base import OWNER, digest
from cdc_assets.catalog.iceberg.manifests import FileRecord, file_record
from cdc_assets.catalog.iceberg.metadata import PartitionField, PartitionSpec, SchemaField
from cdc_assets.catalog.iceberg.relations import IcebergRelation
from cdc_assets.catalog.iceberg.table import Contents, Cursors, IcebergTable
from cdc_assets.catalog.iceberg.types import bound_bytes, iceberg_type
from cdc_assets.errors import Conflict, DamagedFile
from cdc_assets.lake import Lake, layout, shards
from cdc_assets.lake.partitions import columns_by_level
from cdc_assets.lake.source_log import REPARTITIONING
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import to_datetime
from cdc_assets.model.deletes import DELETE_PATH
from cdc_assets.model.schema import DELETED, ORIGIN, SEQ, TEXT, TS, Field, TableSchema
from cdc_assets.model.stream import Bounds, ChangeSet, DataFile, Entry, NewSchema, RowSet, Table
from cdc_assets.model.types import LakeType
from cdc_assets.tables import labels
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.current import has_outdated_deletes
from cdc_assets.tables.daily import whole_days
from cdc_assets.tables.later_columns import outdated
from cdc_assets.tables.registry import CHANGES, CURRENT

# Far from the ids of the lake's own columns.
_DAY = Field(2_001_000, "dt", TEXT)
_DAY_ALIAS = "_cdc_dt"
_FIRST_PARTITION_ID = 1000
# Rewriting more bytes than this would hold up the run that publishes.
FILLED_AT_ONCE = 256 << 20
# Many tables are published at once, and rewriting one may take all the memory.
_filling = threading.Lock()


class NotShown(Exception):
    """Readers would get these files wrong, so they get no table. The text says why."""


@dataclass
class _Member:
    """One of the lake's tables, with what has been made of it."""

    stream: Stream
    schema: TableSchema
    # Empty for changes.
    parts: dict[str, RowSet]

    @property
    def table(self) -> Table:
        return self.stream.table


def contents_of(lake: Lake, relation: IcebergRelation, published: IcebergTable) -> Contents | None:
    """Describe the relation, or raise NotShown. None if nothing has been built yet."""
    kind = relation.kind
    found = [_member(lake, kind, table, published.cursors) for table in relation.tables]
    members = [each for each in found if each]
    # A joined table first appears with all its shards, and then stays while a new one loads.
    if not members or not (all(found) or published.metadata or kind.by_day):
        return None
    for rows in (rows for each in members for rows in each.parts.values()):
        unflagged = kind is CURRENT and rows.keeps_deleted is None
        if unflagged or has_outdated_deletes(lake, rows.files):
            raise NotShown("it waits for the next merge")
    if kind.by_day and kind is not CHANGES and relation.joined:
        whole = whole_days(lake, relation.tables, {each.table.id: each.parts for each in members})
        for each in members:
            each.parts = {dt: rows for dt, rows in each.parts.items() if dt in whole}
    for each in members:
        files = [file for rows in each.parts.values() for file in rows.files]
        if kind.by_day:
            _require_filled(kind, each.stream, files)
        elif kind is not CURRENT and outdated(each.stream, files, each.schema.version):
            raise NotShown("it waits for the next `sync`")
    columns = _columns(kind, members)
    levels = {_DAY_ALIAS if "dt" in map(str.lower, columns) else "dt": _DAY} if kind.by_day else {}
    levels |= {ORIGIN.name: ORIGIN} if relation.joined else {}
    location = lake.store.url(relation.path)
    return Contents(
        uuid=str(uuid.uuid5(uuid.NAMESPACE_URL, location)),
        fields=tuple(
            SchemaField(field.id, name, iceberg_type(field.type, lake.timestamps))
            for name, field in (columns | levels).items()
        ),
        spec=PartitionSpec(
            tuple(
                PartitionField(field.id, at, name)
                for at, (name, field) in enumerate(levels.items(), _FIRST_PARTITION_ID)
            )
        ),
        properties={
            OWNER: digest(lake.store.url()),
            # Without it, dropping or expiring the table elsewhere would delete the lake's files.
            "gc.enabled": "false",
            # The files that Spark writes have no field ids.
            "schema.name-mapping.default": _name_mapping(kind, members),
            # A REST catalog writes metadata files of its own, which must not pass for ours.
            "write.metadata.path": f"{location}/catalog",
            "write.metadata.delete-after-commit.enabled": "true",
            "write.metadata.previous-versions-max": "10",
        },
        epoch=_epoch(kind, members, columns),
        table_ids=tuple(each.table.id for each in members),
        cursors={
            each.table.id: (each.table.seq, each.stream.archive.log.number)
            for each in members
            if kind is CHANGES
        },
        files=partial(_files, kind, members, tuple(levels)),
        captured=partial(_captured, members, tuple(levels)),
    )


def _member(lake: Lake, kind: DerivedTable, table: Table, listed: Cursors) -> _Member | None:
    stream = Stream(lake, table)
    if kind is CHANGES:
        # Others may have come further than `table`, and the table must never go back.
        if max(stream.archive.seq, listed.get(table.id, (0, 0))[0]) > table.seq:
            stream = Stream(lake, lake.latest(table), stream.archive)
        return _Member(stream, stream.schema(), {})
    if not (parts := kind.parts(lake, table)):
        return None
    versions = [rows.schema for rows in parts.values()]
    latest = max(*versions, table.schema) if kind.by_day else max(versions)
    return _Member(stream, stream.schema(latest), parts)


def _require_filled(kind: DerivedTable, stream: Stream, files: Iterable[DataFile]) -> None:
    """Refuse files that lack a retyped or defaulted column. If they are few, fill it in first."""
    if not (lacking := outdated(stream, files)):
        return
    if sum(file.size for file in lacking) > FILLED_AT_ONCE:
        raise NotShown(
            "its older files lack a column that was retyped or added with a default. "
            "`cdc-assets compact` writes it into them"
        )
    with _filling:
        kind.fill(stream.lake, stream.table)
    raise Conflict(f"The files of {stream.table.name} have been rewritten.")


def _columns(kind: DerivedTable, members: Sequence[_Member]) -> dict[str, Field]:
    """Find the columns by their names. Shards must agree, since readers go by field id."""
    raw = any(each.table.raw or each.schema.fills_raw for each in members) or any(
        file.raw for each in members for rows in each.parts.values() for file in rows.files
    )
    shown = [_shown(kind, each, raw=raw) for each in members]
    united = {name: field for each in shown for name, field in each.items()}
    by_id = {field.id: (name, field) for name, field in united.items()}
    stored = {field.name: field for field in united.values()}
    agree = len(by_id) == len(stored) == len(united) == len(set(map(str.lower, united)))
    for member, own in zip(members, shown, strict=True):
        agree &= own.items() <= united.items()
        for field in member.schema.stored_fields:
            if field.id in by_id or field.name in stored:
                name, wanted = by_id.get(field.id, ("", None))
                agree &= own.get(name) == wanted == field
    if not agree:
        raise NotShown("its shards' columns differ, so read each shard's own table")
    return united


def _shown(kind: DerivedTable, member: _Member, *, raw: bool) -> dict[str, Field]:
    schema = member.schema
    if kind is CURRENT:
        own: Sequence[Field] = [DELETED] if member.parts[""].keeps_deleted else []
        retired = []
    elif kind is CHANGES:
        own, retired = kind.own_fields, [each for each in schema.retired if not each.continued]
    else:
        own, retired = kind.shown_fields(member.stream.lake.config.table(member.table.name)), []
    named = [
        *labels.shown(schema, raw=raw),
        *((labels.former_name(each), each.value) for each in retired if each.value),
    ]
    columns, taken = {}, {_DAY_ALIAS, *(field.name for field in own)}
    for name, field in named:
        unique = f"{name}_{field.id}" if name.lower() in taken else name
        taken.add(unique.lower())
        columns[unique] = field
    return columns | {field.name: field for field in own}


def _name_mapping(kind: DerivedTable, members: Sequence[_Member]) -> str:
    """Give the id of every column in the files. PyIceberg needs the hidden ones too."""
    stored = (field for each in members for field in each.schema.stored_fields)
    names: dict[int, list[str]] = {}
    for name, id in {field.name: field.id for field in (*kind.own_fields, *stored)}.items():
        names.setdefault(id, []).append(name)
    return json.dumps([{"field-id": id, "names": each} for id, each in names.items()])


def _epoch(kind: DerivedTable, members: Sequence[_Member], columns: dict[str, Field]) -> str:
    if kind is not CHANGES:
        # A reader may take a column that a file's own snapshot hid for one that it lacks.
        return DELETED.name if DELETED.name in columns else ""
    # Repartitioning removes the old files at once.
    unfinished = [
        each.stream.archive.log.number
        for each in members
        if each.stream.source.log.get(REPARTITIONING + each.table.id)
    ]
    return repr((sorted({each.table.partition_by for each in members}), unfinished))


def _captured(
    members: Sequence[_Member], levels: Sequence[str], after: Cursors
) -> list[FileRecord] | None:
    """List new change files from capture's own entries. The listed snapshot keeps those."""
    entries = {}
    for each in members:
        seq = after[each.table.id][0]
        try:
            segments = [segment for _, segment in each.stream.segments(seq)]
        except DamagedFile:
            return None
        later = [
            entry for segment in segments[::-1] for entry in segment.entries if entry.seq > seq
        ]
        # Capture's entries may have been cut off, and a new schema may outdate their files.
        whole = segments[-1].entries[0].seq <= seq
        if not whole or any(isinstance(entry, NewSchema) for entry in later):
            return None
        entries[each.table.id] = later
    return _files(CHANGES, members, levels, after, entries)


def _files(
    kind: DerivedTable,
    members: Sequence[_Member],
    levels: Sequence[str],
    after: Cursors | None,
    captured: Mapping[str, list[Entry]] | None = None,
) -> list[FileRecord]:
    records = []
    for member in members:
        lake, origin = member.stream.lake, shards.origin(member.table)
        types = {each.id: each.type for each in (*kind.own_fields, *member.schema.stored_fields)}
        if kind is CHANGES:
            seq = after[member.table.id][0] if after else 0
            entries = captured[member.table.id] if captured else member.stream.entries(seq)
            found = _change_files(member.stream, entries)
        else:
            found = ((dt, f, f.bounds) for dt, rows in member.parts.items() for f in rows.files)
        for dt, file, bounds in found:
            partition = {name: origin if name == ORIGIN.name else dt for name in levels}
            if file.rows:
                url, encoded = lake.store.url(file.path), _encoded(lake, file, bounds, types)
                targets = [each.url for each in file.deletes_from]
                records.append(file_record(url, file.rows, file.size, partition, encoded, targets))
    return records


def _change_files(
    stream: Stream, entries: Sequence[Entry]
) -> Iterator[tuple[str, DataFile, Sequence[Bounds]]]:
    # Only a new schema can outdate the files that are listed already.
    checked = stream.entries() if any(isinstance(e, NewSchema) for e in entries) else entries
    files = (file for each in checked if isinstance(each, ChangeSet) for file in each.files)
    _require_filled(CHANGES, stream, files)
    for each in (entry for entry in entries if isinstance(entry, ChangeSet)):
        for file in each.files:
            times = (to_datetime(ts).isoformat() for ts in (each.first_ts, each.ts))
            bounds = [Bounds(SEQ.id, str(each.first_seq), str(each.seq)), Bounds(TS.id, *times)]
            if file.partition:
                columns = columns_by_level(stream.schema(file.schema))
                for level, value in zip(layout.partitioned_by(file), file.partition, strict=True):
                    if value and (column := columns.get(level)) and not column.mask:
                        bounds.append(Bounds(column.id, value, value))
            yield each.dt, file, bounds


def _encoded(
    lake: Lake, file: DataFile, bounds: Sequence[Bounds], types: dict[int, LakeType]
) -> dict[int, tuple[bytes, bytes]]:
    if file.deletes_from:
        first, last = file.deletes_from[0], file.deletes_from[-1]
        return {DELETE_PATH.id: (first.url.encode(), last.url.encode())}
    encoded = {}
    for each in bounds:
        type = types[each.field_id]
        lower = bound_bytes(each.lower, type, lake.timestamps)
        upper = bound_bytes(each.upper, type, lake.timestamps)
        if lower is not None and upper is not None:
            encoded[each.field_id] = lower, upper
    return encoded
