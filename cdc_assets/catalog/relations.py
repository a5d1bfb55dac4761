"""The lake's tables as a catalog should have them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cdc_assets.catalog import hudi
from cdc_assets.catalog.base import (
    CatalogPartition,
    ExternalTable,
    HudiRelation,
    Member,
    Name,
    RangeTable,
    Relation,
    Shown,
    UnionView,
    digest,
)
from cdc_assets.hive.hiveql import StatementFailed
from cdc_assets.lake import Lake, layout, shards
from cdc_assets.lake.guards import GUARD
from cdc_assets.lake.partitions import UNFINISHED_PARTITIONS, known_charset, narrowest
from cdc_assets.lake.read_settings import catalog_prefix
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS, TEXT, Field, TableSchema
from cdc_assets.model.stream import ChangeSet, Progress, Table
from cdc_assets.storage import documents
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.changes_folder import has_partitions_in_catalog
from cdc_assets.tables.current import server_can_join
from cdc_assets.tables.registry import CHANGES, CURRENT, DERIVED

# Hive refuses some values, and a metastore on MySQL or Derby cannot tell others apart.
_AWKWARD = re.compile(r"^~|\s$|[\x00-\x1f]|__HIVE_|^.{200}", re.DOTALL)
# A metastore keeps 767 characters of a partition's name, which begins with the day.
_NAME_ROOM = 767 - len("dt=2027-01-31")


@dataclass(frozen=True)
class Wanted:
    """A relation, told cheaply enough to see whether the catalog has it already."""

    name: Name
    table_ids: tuple[str, ...]
    # It rises when partitions may have been added, and nothing else has changed.
    seq: int
    # It differs when anything else may have.
    revision: str
    # Given a seq, it leaves out the partitions that have nothing newer. None if there is no data.
    describe: Callable[[int], Relation | None]
    ranged: bool = False
    joins_ranged: bool = False


def wanted(lake: Lake) -> Iterator[Wanted]:
    """List the relations, each view after what it selects from, with no read for each table."""
    own = list(_own(lake))
    yield from own
    taken, ids = {each.name for each in own}, {each.table_ids for each in own}
    for table_id, name, told, path in hudi.announced(lake):
        if (table_id,) in ids:
            yield Wanted(
                name, (table_id,), 0, told, partial(_hudi, lake, name, path, name in taken)
            )
            taken.add(name)


def _own(lake: Lake) -> Iterator[Wanted]:
    # A kind's progress tells when a table's files have been replaced.
    progress = {kind: lake.progress(kind.consumer) for kind in DERIVED}
    for table in filter(lambda table: table.schema, lake.tables(retired=True)):
        for kind in DERIVED:
            name, done = name_of(lake, table.id, kind.suffix), progress[kind].get(table.id)
            if kind is CHANGES:
                told = "/".join([revision(done), *table.partition_by])
                yield Wanted(name, (table.id,), table.seq, told, partial(_changes, lake, table))
            elif done:
                told = "+".join([revision(done), *(f.name for f in _shown_own(lake, kind, table))])
                describe = partial(_days if kind.by_day else _ranges, lake, kind, table)
                yield Wanted(name, (table.id,), 0, told, describe, ranged=not kind.by_day)
    for kind, done_by_id in progress.items():
        # A dropped shard keeps its past.
        for joined, members in shards.joined(lake, retired=kind is not CURRENT).items():
            if kind in (CHANGES, CURRENT) or any(each.id in done_by_id for each in members):
                yield _joined(lake, kind, done_by_id, shards.joined_id(joined), members)


def name_of(lake: Lake, table_id: str, suffix: str = "") -> Name:
    database, table = table_id.split(".")
    return Name(catalog_prefix(lake.config) + database + suffix, table)


def revision(progress: Progress | None) -> str:
    return f"{progress.seq}-{progress.at}" if progress else ""


def _changes(lake: Lake, table: Table, after: int) -> ExternalTable:
    stream = Stream(lake, table)
    sets = [entry for entry in stream.entries(after) if isinstance(entry, ChangeSet)]
    # A trial may have found that the metastore needs other names than the table has yet.
    needed = replace(table, folder_charset=narrowest(table.folder_charset, known_charset(lake)))
    if not all(layout.fits(needed, each) for each in sets):
        raise StatementFailed(UNFINISHED_PARTITIONS)
    paths = {(each.dt, file.partition): file.path for each in sets for file in each.files}
    days = {dt: stream.archive.day(dt) for dt, _ in paths}
    compacted = {dt for dt, day in days.items() if day and day.compacted}

    def location(dt: str, path: str) -> str:
        # While a compacted day is switched, a catalog's readers are kept out of its folder.
        follows = dt in compacted and has_partitions_in_catalog(lake)
        if path.startswith(layout.PRIVATE) and not follows:
            path = f"{layout.shown_folder(table, path)}/{path.rpartition('/')[2]}"
        # A store may shorten a long path, so a file's URL tells where the folder is.
        return layout.folder_of(lake.store.url(path))

    partitions = {
        CatalogPartition(
            (dt, *map(partial(_partition_value, table), table.partition_by, values)),
            location(dt, path),
            moved=dt in compacted
            or layout.shown_folder(table, path) != layout.partition_folder(table, dt, values),
        )
        for (dt, values), path in paths.items()
    }
    return ExternalTable(
        name_of(lake, table.id, "_changes"),
        lake.store.url(layout.data_folder(table, "_changes")),
        lake.settings.format,
        [*CHANGE_FIELDS, *stream.schema().stored_fields],
        # The column itself stays in the files: a partition cannot tell '' from NULL.
        ("dt", *(f"by_{column}" for column in table.partition_by)),
        sorted(partitions),
        lake.timestamps,
    )


def _hudi(lake: Lake, name: Name, path: str, taken: bool, _: int) -> HudiRelation:
    if taken:
        raise StatementFailed(
            f"Two tables would both be {name}. Give the Hudi sink a database of its own, such as "
            "{database}_hudi."
        )
    return documents.require(lake.store, path, HudiRelation)


def _partition_value(table: Table, column: str, value: str | None) -> str:
    if value in (None, layout.NULL_PARTITION):
        return "~"
    assert value
    room = _NAME_ROOM // len(table.partition_by)
    long = len(f"/by_{column}={layout.hive_escaped(value)}") > room
    if long or _AWKWARD.search(value) or layout.OUTSIDE[table.folder_charset].search(value):
        return f"~{digest(value)}"
    return value


def _shown_own(lake: Lake, kind: DerivedTable, table: Table) -> Sequence[Field]:
    return kind.shown_fields(lake.config.table(table.name))


def _days(lake: Lake, kind: DerivedTable, table: Table, _: int) -> ExternalTable:
    return ExternalTable(
        name_of(lake, table.id, kind.suffix),
        lake.store.url(layout.data_folder(table, kind.suffix)),
        "parquet",
        [*kind.own_fields, *Stream(lake, table).schema().stored_fields],
        ("dt",),
        [
            CatalogPartition(
                (dt,), lake.store.url(layout.folder_of(rows.files[0].path)), moved=True
            )
            for dt, rows in kind.parts(lake, table).items()
            if rows.files
        ],
        lake.timestamps,
    )


def _joined(
    lake: Lake,
    kind: DerivedTable,
    progress: dict[str, Progress],
    joined_id: str,
    members: list[Table],
) -> Wanted:
    """Describe the union of the shards' own tables. It waits until each of them is there."""
    if any(each.id == joined_id for each in lake.tables(retired=True)):
        joined_id += "_all"
    name = name_of(lake, joined_id, kind.suffix)
    versions = [_version(lake, kind, progress.get(each.id), each) for each in members]
    shown_by_all = min((_shown_own(lake, kind, each) for each in members), key=len)
    own = [*(CHANGE_FIELDS if kind is CHANGES else shown_by_all)]
    own += [Field(0, "dt", TEXT)] if kind.by_day else []

    def describe(_: int) -> UnionView | None:
        if not all(versions):
            return None
        schemas = [
            Stream(lake, each).schema(at) for each, at in zip(members, versions, strict=True)
        ]
        columns, united = shards.union_columns(schemas), []
        for index, (table, schema) in enumerate(zip(members, schemas, strict=True)):
            viewed = [] if kind.by_day else shown(schema)
            renamed = {each.field.name: each.name for each in viewed}
            found = [column.members[index] for column in columns]
            names = [renamed.get(each.stored, each.stored) if each else None for each in found]
            member = name_of(lake, table.id, kind.suffix)
            united.append(Member(member, shards.origin(table), [*names, *(f.name for f in own)]))
        format = lake.settings.format if kind is CHANGES else "parquet"
        typed = [*((each.name, each.type) for each in columns), *((f.name, f.type) for f in own)]
        return UnionView(name, format, lake.timestamps, typed, united)

    ids = tuple(each.id for each in members)
    return Wanted(
        name,
        ids,
        0,
        digest(repr((ids, versions, len(own)))),
        describe,
        joins_ranged=not kind.by_day,
    )


def _version(lake: Lake, kind: DerivedTable, done: Progress | None, table: Table) -> int:
    """Find the schema version of what has been made of a table, or 0 if there is nothing yet."""
    if kind is CHANGES or (done and kind.by_day):
        return table.schema
    if done and done.seq >= table.seq and not table.snapshot_request:
        return table.schema
    rows = kind.rows(lake, table) if done else None
    return rows.schema if rows else 0


def _ranges(lake: Lake, kind: DerivedTable, table: Table, _: int) -> RangeTable | None:
    rows, suffix = kind.rows(lake, table), kind.suffix
    # Delete files from before the catalog was set are of no use to it. The next merge folds them.
    if rows is None or not all(file.suits_hive for file in rows.files):
        return None
    schema = Stream(lake, table).schema(rows.schema)
    # The same goes for tombstones from before the server was known to be too old for them.
    if any(file.tombstones for file in rows.files) and not server_can_join(lake, lambda: schema):
        return None
    roots = layout.data_folder(table, suffix), layout.private_folder(table, suffix)
    folders: dict[str, str] = {}
    tombstones: dict[str, str] = {}
    for file in rows.files:
        location = lake.store.url(layout.folder_of((file.tombstones or file).path))
        (tombstones if file.tombstones else folders)[layout.folder_name(file.path)] = location
    there = {name for root in roots for name in lake.store.names(root)} - {layout.MARKER, GUARD}
    return RangeTable(
        name_of(lake, table.id, suffix),
        lake.store.url(roots[0]),
        lake.timestamps,
        [*kind.own_fields, *schema.stored_fields],
        [*shown(schema), *(Shown(field.name, field) for field in _shown_own(lake, kind, table))],
        dict(sorted(folders.items())),
        {*folders, *tombstones, *there},
        rows.files,
        dict(sorted(tombstones.items())),
        schema.key_fields,
        schema.key_may_be_null,
    )


def shown(schema: TableSchema) -> list[Shown]:
    """Name each column as MySQL does if every metastore can hold that, else as it is stored."""
    plain = [re.fullmatch(r"(?!_cdc_)[a-z0-9_]+", each.name.lower()) for each in schema.columns]
    taken = {found[0] for found in plain if found}
    columns = []
    for column, found in zip(schema.columns, plain, strict=True):
        name = found[0] if found else column.stored
        while not found and name in taken:
            name = f"{name}_{column.id}"
        taken.add(name)
        if column.value:
            columns.append(Shown(name, column.value, column.type.scale or 0))
    return columns
