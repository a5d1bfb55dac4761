"""The changes that turn one set of rows into another."""

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import ascending, names, same, with_signs
from cdc_assets.model.schema import TableSchema


def difference(engine: Engine, old: str, new: str, schema: TableSchema) -> str:
    """`_cdc_op` and the schema's fields, in an order that can be applied."""
    fields = with_signs(schema.fields)
    old, new = (f"SELECT {fields} FROM ({rows}) AS side" for rows in (old, new))
    went, came = (
        engine.materialize(f"{old} EXCEPT ALL {new}"),
        engine.materialize(f"{new} EXCEPT ALL {old}"),
    )
    match = same(schema.key_fields, "this", "other") or "FALSE"
    selects = [
        f"SELECT '{op}' AS _cdc_op, {names(schema.fields, 'this')} "
        f"FROM {this} AS this {join} JOIN {other} AS other ON {match}"
        for op, this, join, other in (
            ("delete", went, "ANTI", came),
            ("update_before", went, "SEMI", came),
            ("update_after", came, "SEMI", went),
            ("insert", came, "ANTI", went),
        )
    ]
    # Deletes come first: to MySQL, a key that differs only in case may be the same one.
    order = f"_cdc_op <> 'delete', {ascending(schema.key_fields or schema.fields)}, _cdc_op DESC"
    return f"SELECT * FROM ({' UNION ALL '.join(selects)}) AS changed ORDER BY {order}"
