"""Filling in the columns that partial row images leave out."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import FromItem, literal, names, same, string
from cdc_assets.model.schema import CHANGE_FIELDS, MISSING, OP, SEQ, Column, Field, TableSchema
from cdc_assets.tables.select import live

# Each group of columns costs a window and a join, and one query has no more than this.
_GROUPS_AT_ONCE = 24


def complete(engine: Engine, rows: str, changes: str, schema: TableSchema) -> str:
    """Fill in what changes leave out, from the same row's earlier images or from `rows`.

    A column that nothing tells stays in `_cdc_missing`. Columns that are always left out together
    are a group, and come from the same image, so the work does not grow with a table's width.
    The SELECT joins those images each time that it is run.
    """
    if not schema.key:
        return changes
    patterns = _patterns(engine, rows, changes)
    texts = (text for (text,) in engine.rows(f"SELECT _cdc_text FROM {patterns}"))
    groups = _groups(texts, schema)
    fields = [field for field in (*CHANGE_FIELDS, *schema.fields) if field != MISSING]
    images = engine.materialize(
        f"SELECT {names(fields)}, _cdc_pattern FROM ({_with_prior_rows(rows, changes, schema)}) "
        f"AS images LEFT JOIN (SELECT * FROM {patterns}) AS patterns ON _cdc_missing = _cdc_text"
    )
    versions = _by_row(engine, images, schema)
    numbered, joins = list(enumerate(groups)), ""
    for start in range(0, len(groups), _GROUPS_AT_ONCE):
        filled = _filled(engine, images, versions, patterns, numbered[start:][:_GROUPS_AT_ONCE])
        if len(groups) > _GROUPS_AT_ONCE:
            filled = f"SELECT * FROM {engine.materialize(filled)}"
        joins += f" JOIN ({filled}) AS part_{start} ON part_{start}._cdc_image = _cdc_seq"
    grouped = set(_fields(itertools.chain(*groups)))
    own = names(field for field in fields if field not in grouped)
    missing = _still_missing(groups, schema)
    items = (
        f"{missing} AS _cdc_missing" if field == MISSING else names([field])
        for field in (*CHANGE_FIELDS, *schema.fields)
    )
    return (
        f"SELECT {', '.join(items)} FROM (SELECT {own} FROM {images} WHERE _cdc_seq > 0) "
        f"AS images{joins}"
    )


def moved_keys(changes: str, schema: TableSchema) -> str:
    """Select the keys that a partial image moved a row to."""
    return (
        f"SELECT {names(schema.key_fields, 'came')} FROM ({changes}) AS came "
        f"JOIN ({changes}) AS went ON went._cdc_seq = came._cdc_seq - 1 "
        "WHERE came._cdc_op = 'update_after' AND came._cdc_missing IS NOT NULL "
        f"AND NOT ({same(schema.key_fields, 'came', 'went')})"
    )


def _patterns(engine: Engine, rows: str, changes: str) -> FromItem:
    """Number the values of `_cdc_missing`, which are long in a wide table."""
    both = " UNION ".join(f"SELECT _cdc_missing FROM ({each}) AS part" for each in (rows, changes))
    return engine.materialize(
        "SELECT _cdc_missing AS _cdc_text, ROW_NUMBER() OVER (ORDER BY _cdc_missing) AS "
        f"_cdc_pattern FROM ({both}) AS patterns WHERE _cdc_missing IS NOT NULL"
    )


def _groups(patterns: Iterable[str], schema: TableSchema) -> list[list[Column]]:
    """Group the columns that are ever left out by the patterns that name them."""
    naming, groups = defaultdict(list), defaultdict(list)
    for at, text in enumerate(patterns):
        for name in text.split(","):
            naming[name].append(at)
    for column in schema.columns:
        if column.fields and column.stored in naming:
            groups[tuple(naming[column.stored])].append(column)
    return list(groups.values())


def _fields(columns: Iterable[Column]) -> list[Field]:
    return [field for column in columns for field in column.fields]


def _by_row(engine: Engine, images: FromItem, schema: TableSchema) -> FromItem:
    """Give each image's seq and pattern with `_cdc_row`, which is the same for all of one row."""
    own = "_cdc_op, _cdc_seq, _cdc_pattern"
    narrow = f"SELECT {own}, {names(schema.key_fields)} FROM {images}"
    runs = engine.materialize(f"SELECT {own}, _cdc_run FROM ({_in_runs(narrow, schema)}) AS runs")
    return engine.materialize(
        f"SELECT _cdc_seq, _cdc_pattern, COALESCE(_cdc_root, _cdc_run) AS _cdc_row FROM {runs} "
        f"LEFT JOIN {_moves(engine, runs)} ON _cdc_run = _cdc_moved"
    )


def _filled(
    engine: Engine,
    images: FromItem,
    versions: FromItem,
    patterns: FromItem,
    groups: Sequence[tuple[int, list[Column]]],
) -> str:
    """Select each change's values of some groups, with `_cdc_from_N`, the seq that they are of."""
    flags = (
        f"CONTAINS(',' || _cdc_text || ',', {string(f',{group[0].stored},')}) AS _cdc_lacks_{at}"
        for at, group in groups
    )
    flagged = engine.materialize(f"SELECT _cdc_pattern, {', '.join(flags)} FROM {patterns}")
    latest = (
        f"LAST_VALUE(CASE WHEN _cdc_lacks_{at} THEN NULL ELSE _cdc_seq END IGNORE NULLS) OVER "
        f"(PARTITION BY _cdc_row ORDER BY _cdc_seq ROWS UNBOUNDED PRECEDING) AS _cdc_from_{at}"
        for at, _ in groups
    )
    sources = engine.materialize(
        f"SELECT * FROM (SELECT _cdc_seq AS _cdc_image, {', '.join(latest)} FROM {versions} "
        f"LEFT JOIN {flagged} USING (_cdc_pattern)) AS sources WHERE _cdc_image > 0"
    )
    joins = (
        f"LEFT JOIN (SELECT _cdc_seq AS _cdc_of_{at}, {names(_fields(group))} FROM {images} "
        f"WHERE _cdc_seq IN (SELECT _cdc_from_{at} FROM {sources})) AS group_{at} "
        f"ON _cdc_from_{at} = _cdc_of_{at}"
        for at, group in groups
    )
    # Joined as a table, its hidden `rowid` would clash with a column of that name.
    return f"SELECT * FROM (SELECT * FROM {sources}) AS sources {' '.join(joins)}"


def _still_missing(groups: Sequence[list[Column]], schema: TableSchema) -> str:
    group_of = {column.id: at for at, group in enumerate(groups) for column in group}
    columns = (column for column in schema.columns if column.id in group_of)
    unknown = (
        f"CASE WHEN _cdc_from_{at} IS NULL THEN {string(','.join(each.stored for each in run))} END"
        for at, run in itertools.groupby(columns, lambda column: group_of[column.id])
    )
    return f"NULLIF(CONCAT_WS(',', {', '.join(['NULL', *unknown])}), '')"


def _with_prior_rows(rows: str, changes: str, schema: TableSchema) -> str:
    """Select the changes, after an insert for each of the rows that they touch."""
    own = {
        OP: "'insert'",
        SEQ: f"-ROW_NUMBER() OVER (ORDER BY {names(schema.key_fields, 'earlier')})",
        MISSING: "earlier._cdc_missing",
    }
    items = ", ".join(own.get(field) or literal(None, field.type) for field in CHANGE_FIELDS)
    return (
        f"SELECT * FROM ({changes}) AS later UNION ALL "
        f"SELECT {items}, {names(schema.fields, 'earlier')} FROM ({live(rows)}) AS earlier "
        f"SEMI JOIN ({changes}) AS later ON {same(schema.key_fields, 'earlier', 'later')}"
    )


def _in_runs(images: str, schema: TableSchema) -> str:
    """Add `_cdc_run`, the seq of the first image of one row's stay under one key."""
    by_key = f"PARTITION BY {names(schema.key_fields)} ORDER BY _cdc_seq"
    goes_on = (
        f"CASE _cdc_op WHEN 'insert' THEN FALSE "
        f"WHEN 'update_after' THEN LAG(_cdc_seq) OVER ({by_key}) = _cdc_seq - 1 "
        f"ELSE LAG(_cdc_op) OVER ({by_key}) IN ('insert', 'update_after') END"
    )
    return (
        f"SELECT *, MAX(CASE WHEN _cdc_goes_on THEN NULL ELSE _cdc_seq END) OVER ({by_key}) "
        "AS _cdc_run "
        f"FROM (SELECT *, {goes_on} AS _cdc_goes_on FROM ({images}) AS images) AS marked"
    )


def _moves(engine: Engine, images: FromItem) -> FromItem:
    """Find, for each run that began with a change of key, the same row's first run."""
    moves = engine.materialize(
        f"SELECT came._cdc_run AS _cdc_moved, went._cdc_run AS _cdc_root FROM {images} AS came "
        f"JOIN {images} AS went ON went._cdc_seq = came._cdc_seq - 1 "
        "WHERE came._cdc_run = came._cdc_seq AND came._cdc_op = 'update_after' "
        "AND went._cdc_op = 'update_before'"
    )
    while True:
        # Each round halves the longest chain of moves.
        chained = (
            f"FROM {moves} AS later LEFT JOIN {moves} AS sooner "
            "ON later._cdc_root = sooner._cdc_moved"
        )
        if not engine.rows(f"SELECT 1 {chained} WHERE sooner._cdc_moved IS NOT NULL LIMIT 1"):
            return moves
        root = "COALESCE(sooner._cdc_root, later._cdc_root)"
        moves = engine.materialize(f"SELECT later._cdc_moved, {root} AS _cdc_root {chained}")
