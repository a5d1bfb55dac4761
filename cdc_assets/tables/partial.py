"""Filling in the columns that partial row images leave out."""

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import FromItem, literal, names, quote, same, string
from cdc_assets.model.schema import CHANGE_FIELDS, MISSING, OP, SEQ, TableSchema
from cdc_assets.tables.select import live


def complete(engine: Engine, rows: str, changes: str, schema: TableSchema) -> str:
    """Fill in what changes leave out, from the same row's earlier images or from `rows`.

    A column that nothing tells stays in `_cdc_missing`.
    """
    if not schema.key:
        return changes
    images = engine.materialize(_in_runs(_with_prior_rows(rows, changes, schema), schema))
    texts = engine.rows(
        f"SELECT DISTINCT _cdc_missing FROM {images} WHERE _cdc_missing IS NOT NULL"
    )
    left_out = {name for (text,) in texts for name in text.split(",")}
    items = [field.name for field in CHANGE_FIELDS if field != MISSING]
    unknown = ["NULL"]
    for column in schema.columns:
        if column.stored not in left_out or not column.fields:
            items += [quote(field.name) for field in column.fields]
            continue
        absent = f"CONTAINS(',' || _cdc_missing || ',', {string(f',{column.stored},')})"
        for field in column.fields:
            name = quote(field.name)
            is_null = _latest(f"CASE WHEN {absent} THEN NULL ELSE {name} IS NULL END")
            items.append(f"CASE WHEN NOT {is_null} THEN {_latest(name)} END AS {name}")
        unknown.append(f"CASE WHEN {is_null} IS NULL THEN {string(column.stored)} END")
    # Joined as a table, its hidden `rowid` would clash with a column of that name.
    moves = f"SELECT * FROM {_moves(engine, images)}"
    filled = (
        f"SELECT {', '.join(items)}, "
        f"NULLIF(CONCAT_WS(',', {', '.join(unknown)}), '') AS _cdc_missing "
        f"FROM {images} LEFT JOIN ({moves}) AS moves ON _cdc_run = _cdc_moved"
    )
    fields = names([*CHANGE_FIELDS, *schema.fields])
    done = engine.materialize(f"SELECT {fields} FROM ({filled}) AS filled WHERE _cdc_seq > 0")
    return f"SELECT * FROM {done}"


def moved_keys(changes: str, schema: TableSchema) -> str:
    """Select the keys that a partial image moved a row to."""
    return (
        f"SELECT {names(schema.key_fields, 'came')} FROM ({changes}) AS came "
        f"JOIN ({changes}) AS went ON went._cdc_seq = came._cdc_seq - 1 "
        "WHERE came._cdc_op = 'update_after' AND came._cdc_missing IS NOT NULL "
        f"AND NOT ({same(schema.key_fields, 'came', 'went')})"
    )


def _latest(value: str) -> str:
    return (
        f"LAST_VALUE({value} IGNORE NULLS) OVER "
        "(PARTITION BY COALESCE(_cdc_root, _cdc_run) ORDER BY _cdc_seq ROWS UNBOUNDED PRECEDING)"
    )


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
