"""The lake's tables as a catalog should have them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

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
from cdc_assets.lake.partitions import UNFINISHED_PARTITIONS
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import CHANGE_FIELDS, DELETED, ROW_FIELDS, TEXT, Field, TableSchema
from cdc_assets.model.stream import ChangeSet, Progress, RowSet, Table
from cdc_assets.storage import documents
from cdc_assets.tables import derived
from cdc_assets.tables.derived import DAILY, HISTORY, HISTORY_FIELDS

MERGE, ARCHIVE = "merge", "archive"
# By the step whose progress tells when a table's files have been replaced.
SUFFIXES = {ARCHIVE: "_changes", MERGE: "", DAILY: "_daily", HISTORY: "_history"}
# An empty file that keeps a table's folder in being.
MARKER = "_cdc_table"
# Hive refuses some values, and a metastore on MySQL or Derby cannot tell others apart.
_AWKWARD = re.compile(r"^~|\s$|[\x00-\x1f]|__HIVE_|^.{200}", re.DOTALL)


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


def wanted(lake: Lake) -> Iterator[Wanted]:
    """A table that is up to date costs no read. A view comes after what it selects from."""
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
    steps = {step: lake.progress(step) for step in (ARCHIVE, MERGE, DAILY, HISTORY)}
    for table in lake.tables(retired=True):
        if not table.schema:
            continue
        for step, describe in _DESCRIBE.items():
            done = steps[step].get(table.id)
            if done or step == ARCHIVE:
                flagged = step == MERGE and _flags(lake, table)
                levels = table.partition_by if step == ARCHIVE else ()
                yield Wanted(
                    name_of(lake, table.id, SUFFIXES[step]),
                    (table.id,),
                    table.seq if step == ARCHIVE else 0,
                    "/".join([revision(done) + ("+" if flagged else ""), *levels]),
                    partial(describe, lake, table),
                    ranged=step in (MERGE, HISTORY),
                )
    for step, progress in steps.items():
        # A dropped shard keeps its past.
        for name, members in shards.joined(lake, retired=step != MERGE).items():
            if step in (ARCHIVE, MERGE) or any(each.id in progress for each in members):
                yield _joined(lake, step, progress, shards.joined_id(name), members)


def name_of(lake: Lake, table_id: str, suffix: str = "") -> Name:
    database, table = table_id.split(".")
    prefix = lake.config.catalog.prefix if lake.config.catalog else ""
    return Name(prefix + database + suffix, table)


def revision(progress: Progress | None) -> str:
    return f"{progress.seq}-{progress.at}" if progress else ""


def _changes(lake: Lake, table: Table, after: int) -> ExternalTable:
    stream = Stream(lake, table)
    sets = [entry for entry in stream.entries(after) if isinstance(entry, ChangeSet)]
    if not all(layout.fits(table, each) for each in sets):
        raise StatementFailed(UNFINISHED_PARTITIONS)
    folders = {
        (each.dt, file.partition): layout.folder_of(file.path)
        for each in sets
        for file in each.files
    }
    partitions = {
        CatalogPartition(
            (dt, *map(_partition_value, values)),
            lake.store.url(folder),
            moved=folder != layout.partition_folder(table, dt, values),
        )
        for (dt, values), folder in folders.items()
    }
    return ExternalTable(
        name_of(lake, table.id, "_changes"),
        lake.store.url(layout.data_folder(table, "_changes")),
        lake.settings.format,
        [*CHANGE_FIELDS, *stream.schema().stored_fields],
        # The column itself stays in the files: a partition cannot tell '' from NULL.
        ("dt", *(f"by_{column}" for column in table.partition_by)),
        sorted(partitions),
    )


def _hudi(lake: Lake, name: Name, path: str, taken: bool, _: int) -> HudiRelation:
    if taken:
        raise StatementFailed(
            f"Two tables would both be {name}. Give the Hudi sink a database of its own, such as "
            "{database}_hudi."
        )
    return documents.require(lake.store, path, HudiRelation)


def _partition_value(value: str | None) -> str:
    if value in (None, layout.NULL_PARTITION):
        return "~"
    assert value
    return f"~{digest(value)}" if _AWKWARD.search(value) else value


def _current(lake: Lake, table: Table, _: int) -> RangeTable | None:
    rows = lake.current(table)
    # Outside readers know nothing of patches. The next merge writes such ranges whole.
    if rows and rows.patched:
        return None
    return _ranges(lake, table, "", rows, ROW_FIELDS, _flags(lake, table))


def _flags(lake: Lake, table: Table) -> list[Field]:
    return [DELETED] if lake.config.table(table.name).deletes == "keep" else []


def _history(lake: Lake, table: Table, _: int) -> RangeTable | None:
    rows = derived.history(lake, table)
    return _ranges(lake, table, "_history", rows, HISTORY_FIELDS, HISTORY_FIELDS)


def _daily(lake: Lake, table: Table, _: int) -> ExternalTable:
    return ExternalTable(
        name_of(lake, table.id, "_daily"),
        lake.store.url(layout.data_folder(table, "_daily")),
        "parquet",
        [*ROW_FIELDS, *Stream(lake, table).schema().stored_fields],
        ("dt",),
        [
            CatalogPartition(
                (dt,), lake.store.url(layout.folder_of(rows.files[0].path)), moved=True
            )
            for dt, rows in derived.days(lake, table).items()
            if rows.files
        ],
    )


_DESCRIBE = {ARCHIVE: _changes, MERGE: _current, DAILY: _daily, HISTORY: _history}


def _joined(
    lake: Lake, step: str, progress: dict[str, Progress], joined_id: str, members: list[Table]
) -> Wanted:
    """The union of the shards' own tables. It waits until each of them is there."""
    if any(each.id == joined_id for each in lake.tables(retired=True)):
        joined_id += "_all"
    name = name_of(lake, joined_id, SUFFIXES[step])
    versions = [_version(lake, step, progress.get(each.id), each) for each in members]
    flags = _flags(lake, members[0]) if all(_flags(lake, each) for each in members) else []
    day = Field(0, "dt", TEXT)
    own = {ARCHIVE: [*CHANGE_FIELDS, day], MERGE: flags, DAILY: [day], HISTORY: HISTORY_FIELDS}[
        step
    ]

    def describe(_: int) -> UnionView | None:
        if not all(versions):
            return None
        schemas = [
            Stream(lake, each).schema(at) for each, at in zip(members, versions, strict=True)
        ]
        columns, united = shards.union_columns(schemas), []
        for index, (table, schema) in enumerate(zip(members, schemas, strict=True)):
            viewed = shown(schema) if step in (MERGE, HISTORY) else []
            renamed = {each.field.name: each.name for each in viewed}
            found = [column.members[index] for column in columns]
            names = [renamed.get(each.stored, each.stored) if each else None for each in found]
            member = name_of(lake, table.id, SUFFIXES[step])
            united.append(Member(member, shards.origin(table), [*names, *(f.name for f in own)]))
        format = lake.settings.format if step == ARCHIVE else "parquet"
        typed = [*((each.name, each.type) for each in columns), *((f.name, f.type) for f in own)]
        return UnionView(name, format, typed, united)

    ids = tuple(each.id for each in members)
    return Wanted(name, ids, 0, digest(repr((ids, versions, len(own)))), describe)


def _version(lake: Lake, step: str, done: Progress | None, table: Table) -> int:
    """The schema version of what a step has made of a table, or 0 if there is nothing yet."""
    if step == ARCHIVE or (
        done and (step == DAILY or (done.seq >= table.seq and not table.snapshot_request))
    ):
        return table.schema
    rows = done and (lake.current(table) if step == MERGE else derived.history(lake, table))
    return rows.schema if rows else 0


def _ranges(
    lake: Lake,
    table: Table,
    suffix: str,
    rows: RowSet | None,
    own: Sequence[Field],
    own_shown: Sequence[Field],
) -> RangeTable | None:
    if rows is None:
        return None
    schema = Stream(lake, table).schema(rows.schema)
    folder = layout.data_folder(table, suffix)
    folders = {layout.folder_of(file.path).removeprefix(f"{folder}/") for file in rows.files}
    return RangeTable(
        name_of(lake, table.id, suffix),
        lake.store.url(folder),
        [*own, *schema.stored_fields],
        [*shown(schema), *(Shown(field.name, field) for field in own_shown)],
        sorted(folders),
        {*folders, *(name for name in lake.store.names(folder) if name != MARKER)},
        rows.files,
    )


def shown(schema: TableSchema) -> list[Shown]:
    """Each column under MySQL's name if every metastore can hold that, else its stored one."""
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
