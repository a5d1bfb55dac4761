"""Indexes and foreign keys as the server completes them: names, order, and the rows' identity."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, count

from msgspec.structs import replace

from cdc_assets.model.definition import (
    ColumnDefinition,
    ForeignKey,
    Index,
    TableDefinition,
    TableName,
)
from cdc_assets.model.types import GEOMETRY
from cdc_assets.mysql.ddl.clauses import PRIMARY
from cdc_assets.mysql.ddl.column_types import BLOB_BYTES, character_bytes
from cdc_assets.mysql.ddl.columns import not_null
from cdc_assets.mysql.ddl.session import DdlSession
from cdc_assets.mysql.ddl.tokens import NotUnderstood

# The servers allow 64, or 128 by a build option.
MAX_INDEXES = 512
# The size of a point, which is all that an index holds of a shape by default.
_GEOMETRY_PREFIX = 25
_MAX_KEY_BYTES = {"innodb": 3072, "myisam": 1000}


def with_keys(table: TableDefinition, name: TableName, session: DdlSession) -> TableDefinition:
    """Complete a definition whose indexes and foreign keys are as they were declared."""
    if max(len(table.indexes), len(table.foreign_keys)) > MAX_INDEXES:
        raise NotUnderstood("it has too many indexes")
    columns = {column.name.lower(): column for column in table.columns}
    if len(columns) != len(table.columns) or not columns:
        raise NotUnderstood("its columns are not those expected")
    for key, column in columns.items():
        if column.derives_from:
            mentioned = columns.keys() & column.derives_from
            columns[key] = replace(
                column,
                derives_from=tuple(sorted(mentioned - {key})),
                null_tested=tuple(sorted(mentioned.intersection(column.null_tested))),
            )
    indexes = [_resolved(index, columns, table.engine, session) for index in table.indexes]
    indexes = _named(_without_spares(indexes))
    for index in indexes:
        if index.name == PRIMARY:
            parts = {part.lower() for part in index.columns} & columns.keys()
            columns |= {part: not_null(columns[part]) for part in parts}

    def nullable(index: Index) -> bool:
        parts = [columns.get(part.lower()) for part in index.columns]
        return any(column is None or column.nullable for column in parts)

    def virtual(index: Index) -> bool:
        return any(columns[part.lower()].generated == "virtual" for part in index.columns)

    def rank(index: Index) -> tuple[bool, ...]:
        if not index.unique:
            return (True,)
        return False, index.hashed, nullable(index), index.name != PRIMARY, bool(index.prefixes)

    def identifies(index: Index) -> bool:
        if index.name == PRIMARY:
            return all(part.lower() in columns for part in index.columns)
        return index.unique and not (
            index.prefixes or index.hashed or nullable(index) or virtual(index)
        )

    if not session.printed:
        indexes.sort(key=rank)
    hidden = sum(index.columns.count("") + index.hashed for index in indexes)
    if table.versioned and not any(column.generated == "row" for column in table.columns):
        hidden += 2
    # Other engines take the clause and ignore it.
    foreign_keys = table.foreign_keys if table.engine in ("innodb", "ndbcluster") else ()
    return replace(
        table,
        columns=tuple(columns.values()),
        key=next((index.columns for index in indexes if identifies(index)), ()),
        indexes=tuple(indexes),
        foreign_keys=_foreign_keys(foreign_keys, name, columns, session),
        hidden_columns=hidden,
    )


def _resolved(
    index: Index, columns: dict[str, ColumnDefinition], engine: str, session: DdlSession
) -> Index:
    """Name an index's columns as the table does, and drop a prefix that covers a whole one."""
    names, prefixes, size, unbounded = [], [], 0, False
    for part, prefix in zip(index.columns, index.prefixes or [0] * len(index.columns), strict=True):
        column = columns.get(part.lower())
        if column is None:
            if part and not session.printed:
                raise NotUnderstood("an index is on a column that is not known")
            names.append(part)
            prefixes.append(prefix)
            continue
        kind = column.type
        blob = kind.name in BLOB_BYTES or kind.name in GEOMETRY
        if not blob and (kind.name == "bit" or prefix >= (kind.length or 0)):
            prefix = 0
        unbounded |= blob and not prefix and kind.name != "point"
        names.append(column.name)
        prefixes.append(_GEOMETRY_PREFIX if kind.name in GEOMETRY else prefix)
        size += (prefix or kind.length or 0) * character_bytes(kind.charset)
    hashed = index.hashed or (
        not session.printed and (unbounded or size > _MAX_KEY_BYTES.get(engine, size))
    )
    can_hash = session.server.mariadb and index.unique and index.name != PRIMARY
    return replace(
        index,
        columns=tuple(names),
        prefixes=tuple(prefixes) if any(prefixes) else (),
        hashed=hashed and can_hash and engine != "memory",
    )


def _without_spares(indexes: Sequence[Index]) -> list[Index]:
    """Leave out each index made for a foreign key that another index serves."""

    def serves(other: Index, index: Index, later: bool) -> bool:
        size = len(index.columns)
        if other.columns[:size] != index.columns or any(other.prefixes[:size]):
            return False
        return not other.implicit or len(other.columns) > size or later

    return [
        index
        for i, index in enumerate(indexes)
        if not index.implicit
        or not any(serves(other, index, j > i) for j, other in enumerate(indexes) if j != i)
    ]


def _named(indexes: Iterable[Index]) -> list[Index]:
    named, taken = [], {"primary"}
    for index in indexes:
        if not index.name:
            stem = index.columns[0] or "functional_index"
            names = chain([stem], (f"{stem}_{number}" for number in count(2)))
            index = replace(index, name=next(name for name in names if name.lower() not in taken))
        taken.add(index.name.lower())
        named.append(index)
    return named


def _foreign_keys(
    keys: Sequence[ForeignKey],
    table: TableName,
    columns: dict[str, ColumnDefinition],
    session: DdlSession,
) -> tuple[ForeignKey, ...]:
    completed = []
    for key in named_foreign_keys(keys, table, keys):
        if any(name.lower() not in columns for name in key.columns):
            if session.printed:
                # MariaDB can drop the column and go on printing its key.
                continue
            raise NotUnderstood("a foreign key is on a column that is not known")
        parent = session.definitions.get(key.parent)
        theirs = columns.values() if key.parent == table else parent.columns if parent else ()
        exact = {column.name.lower(): column.name for column in theirs}
        completed.append(
            replace(
                key,
                columns=tuple(columns[name.lower()].name for name in key.columns),
                parent_columns=tuple(exact.get(name.lower(), name) for name in key.parent_columns),
            )
        )
    return tuple(sorted(completed, key=lambda key: key.name))


def named_foreign_keys(
    keys: Iterable[ForeignKey], table: TableName, existing: Iterable[ForeignKey]
) -> list[ForeignKey]:
    """Number those without a name on from the highest that `existing` has."""
    pattern = re.compile(re.escape(table.table) + r"_ibfk_([1-9][0-9]{0,9})")
    used = [int(found[1]) for key in existing if (found := pattern.fullmatch(key.name))]
    numbers = count(max(used, default=0) + 1)
    return [
        key if key.name else replace(key, name=f"{table.table}_ibfk_{next(numbers)}")
        for key in keys
    ]


def after_rename(
    table: TableDefinition, own: bool, old: TableName, new: TableName
) -> TableDefinition:
    """Update a table's foreign keys after a rename. `own` says that it was this table's."""
    keys, stem = [], f"{old.table}_ibfk_"
    for key in table.foreign_keys:
        if own and key.name.startswith(stem):
            key = replace(key, name=f"{new.table}_ibfk_{key.name.removeprefix(stem)}")
        keys.append(replace(key, parent=new) if key.parent == old else key)
    return replace(table, foreign_keys=tuple(sorted(keys, key=lambda key: key.name)))
