"""The SELECTs that everything derived is made of.

A SELECT of *rows* gives ROW_FIELDS and then a schema's fields, by stored name. A SELECT of
*changes* gives CHANGE_FIELDS and then the same.
"""

import itertools
from collections.abc import Iterable, Sequence

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import (
    FromItem,
    literal,
    names,
    quote,
    same,
    signs,
    string,
    subquery,
    type_name,
    union,
)
from cdc_assets.lake.stream import Stream
from cdc_assets.model.deletes import DELETE_PATH, DELETE_POSITION
from cdc_assets.model.schema import (
    CHANGE_FIELDS,
    DELETED,
    ROW_FIELDS,
    Column,
    Field,
    TableSchema,
)
from cdc_assets.model.stream import ChangeSet, DataFile, FileKind

ADDS = "_cdc_op IN ('insert', 'update_after')"


def project(
    source: FromItem,
    old: TableSchema,
    new: TableSchema,
    own: Sequence[Field],
    columns: Sequence[Column] | None = None,
) -> str:
    """Map a FROM item in one schema to any later one: to its columns, or to `columns`."""
    items = [f"CAST({quote(each.name)} AS {type_name(each.type)}) AS {each.name}" for each in own]
    for column in columns or new.columns:
        items += [
            f"{expression(old, new, column, raw=field is not value)} AS {quote(field.name)}"
            for value in [column.value]
            for field in (value, column.raw)
            if field
        ]
    return f"SELECT {', '.join(items)} FROM {source} AS stored"


def expression(old: TableSchema, new: TableSchema, column: Column, *, raw: bool) -> str:
    """Build the value, or the raw value, of one of `new`'s columns in a row of `old`."""
    field = column.raw if raw else column.value
    if field is None:
        return "NULL"
    if column.id in old.ids:
        return f"CAST({quote(field.name)} AS {type_name(field.type)})"
    if column.replaces:
        replaced = next(each for each in new.retired if each.id == column.replaces)
        return f"TRY_CAST({expression(old, new, replaced, raw=raw)} AS {type_name(field.type)})"
    # A column that came and went before the row was written never had a value in it.
    fill = column.fill if column.id > old.last_id else None
    if raw and column.value and fill is not None:
        unfit = f"{literal(fill, column.value.type)} IS NULL"
        return f"CASE WHEN {unfit} THEN {literal(fill, field.type)} END"
    return literal(fill, field.type)


def stored(
    engine: Engine,
    stream: Stream,
    files: Iterable[DataFile],
    schema: TableSchema,
    own: Sequence[Field],
    columns: Sequence[Column] | None = None,
) -> str:
    """Select files of any versions, which begin with the fields `own`, in one schema."""
    selects = []
    for version, group in itertools.groupby(sorted(files, key=_version), _version):
        old = stream.schema(version)
        source = engine.scan(list(group), [*own, *old.fields])
        selects.append(project(source, old, schema, own, columns))
    fields = [field for column in columns or schema.columns for field in column.fields]
    return union(selects, [*own, *fields])


def rows(
    engine: Engine,
    stream: Stream,
    files: Iterable[DataFile],
    schema: TableSchema,
    own: Sequence[Field] = ROW_FIELDS,
) -> str:
    """Select the files of a snapshot, or data and delta files with all their delete files."""
    files = list(files)
    if of_kind(files, FileKind.KEY_DELETE):
        return _without_deleted_keys(engine, stream, files, schema)
    targets = {each.path for file in files for each in file.deletes_from}
    data = of_kind(files, FileKind.DATA, FileKind.DELTA)
    whole = [file for file in data if file.path not in targets]
    selects = [stored(engine, stream, whole, schema, own)]
    partly = sorted((file for file in data if file.path in targets), key=_version)
    for version, group in itertools.groupby(partly, _version):
        old, bases = stream.schema(version), list(group)
        remaining = subquery(
            f"SELECT base.* FROM {engine.numbered(bases, [*own, *old.fields])} AS base "
            f"ANTI JOIN ({_deleted(engine, files, bases)}) AS deleted "
            "ON base._cdc_file_index = deleted._cdc_file_index "
            f"AND base._cdc_position = deleted.{DELETE_POSITION.name}"
        )
        selects.append(project(remaining, old, schema, own))
    return union(selects, [*own, *schema.fields]) if partly else selects[0]


def _deleted(engine: Engine, files: Sequence[DataFile], bases: Sequence[DataFile]) -> str:
    """Select what the delete files among `files` name, with each row's index in `bases`."""
    indices = {file.path: index for index, file in enumerate(bases)}
    named = [(file, each) for file in files for each in file.deletes_from if each.path in indices]
    pairs = dict.fromkeys(f"({string(each.url)}, {indices[each.path]})" for _, each in named)
    source = engine.scan(list(dict(named)), [DELETE_PATH, DELETE_POSITION])
    return (
        f"SELECT _cdc_file_index, {DELETE_POSITION.name} FROM {source} AS listed "
        f"JOIN (VALUES {', '.join(pairs)}) AS named(url, _cdc_file_index) "
        f"ON {DELETE_PATH.name} = url"
    )


def _without_deleted_keys(
    engine: Engine, stream: Stream, files: Sequence[DataFile], schema: TableSchema
) -> str:
    # By the key that the delete files were made with, which `schema` may no longer have.
    keyed = stream.schema(max(map(_version, files)))
    base, added = (
        stored(engine, stream, of_kind(files, kind), keyed, ROW_FIELDS)
        for kind in (FileKind.DATA, FileKind.DELTA)
    )
    keys = stored(engine, stream, of_kind(files, FileKind.KEY_DELETE), keyed, (), keyed.key)
    merged = subquery(
        f"SELECT base.* FROM ({base}) AS base ANTI JOIN ({keys}) AS deleted "
        f"ON {same(keyed.key_fields, 'base', 'deleted')} UNION ALL {added}"
    )
    return project(merged, keyed, schema, ROW_FIELDS)


def of_kind(files: Iterable[DataFile], *kinds: FileKind) -> list[DataFile]:
    return [file for file in files if file.kind in kinds]


def live(rows: str) -> str:
    return f"SELECT * FROM ({rows}) AS kept WHERE NOT COALESCE(_cdc_deleted, FALSE)"


def changes(
    engine: Engine,
    stream: Stream,
    sets: Iterable[ChangeSet],
    schema: TableSchema,
    after: int = 0,
    until: int | None = None,
) -> str:
    select = stored(
        engine, stream, [file for each in sets for file in each.files], schema, CHANGE_FIELDS
    )
    limit = "" if until is None else f" AND _cdc_seq <= {until}"
    return f"SELECT * FROM ({select}) AS changed WHERE _cdc_seq > {after}{limit}"


def apply(
    rows: str,
    latest: str,
    schema: TableSchema,
    *,
    keep_deleted: bool = False,
    keys: str | None = None,
) -> str:
    """Select the rows after the latest changes. `keep_deleted` flags and keeps deleted ones.

    `keys` selects the keys of `latest`, if there is a quicker way to them.
    """
    values, fields = names(schema.fields), names([*ROW_FIELDS, *schema.fields])
    changed = f"SELECT _cdc_seq, _cdc_missing, _cdc_op = 'delete' AS {DELETED.name}, {values}"
    if schema.key:
        wanted = "_cdc_op <> 'update_before'" if keep_deleted else ADDS
        return (
            f"SELECT {names([*ROW_FIELDS, *schema.fields], 'earlier')} FROM ({rows}) AS earlier "
            f"ANTI JOIN ({keys or latest}) AS later "
            f"ON {same(schema.key_fields, 'earlier', 'later')} "
            f"UNION ALL {changed} FROM ({latest}) AS later WHERE {wanted}"
        )
    # Without a key the table is a multiset: a row stays as often as it came more than it went.
    weighed = (
        f"SELECT {fields}, 1 AS _cdc_weight FROM ({live(rows)}) AS earlier UNION ALL "
        f"{changed}, CASE WHEN {ADDS} THEN 1 ELSE -1 END FROM ({latest}) AS later"
    )
    alike = ", ".join([values, *signs(schema.fields)])
    counted = (
        f"SELECT *, SUM(_cdc_weight) OVER (PARTITION BY {alike}) AS _cdc_count, ROW_NUMBER() OVER "
        f"(PARTITION BY {alike} ORDER BY _cdc_weight DESC, _cdc_seq DESC) AS _cdc_copy "
        f"FROM ({weighed}) AS weighed"
    )
    select = f"SELECT {fields} FROM ({counted}) AS counted WHERE _cdc_copy <= _cdc_count"
    if not keep_deleted:
        return select
    return (
        f"{select} UNION ALL SELECT {fields} FROM ({rows}) AS earlier WHERE _cdc_deleted "
        f"UNION ALL {changed} FROM ({latest}) AS later WHERE _cdc_op = 'delete'"
    )


def _version(file: DataFile) -> int:
    return file.schema
