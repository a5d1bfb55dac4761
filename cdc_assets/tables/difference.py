"""The changes that turn one set of rows into another."""

from collections.abc import Sequence

from cdc_assets.engines import Engine
from cdc_assets.engines.sql import ascending, names, same, subquery, with_signs
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import Field, TableSchema
from cdc_assets.tables import select
from cdc_assets.tables.replay import Plan, plan, rows_of


def only_in(rows: str, other: str, fields: Sequence[Field]) -> str:
    """Select these fields of each row as often as `rows` has it more than `other` does."""
    exact = f"SELECT {with_signs(fields)}"
    return f"{exact} FROM ({rows}) AS side EXCEPT ALL {exact} FROM ({other}) AS side"


def difference(engine: Engine, old: str, new: str, schema: TableSchema) -> str:
    """Select `_cdc_op` and the schema's fields, in an order that can be applied."""
    went = engine.materialize(only_in(old, new, schema.fields))
    came = engine.materialize(only_in(new, old, schema.fields))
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


def as_applied(stream: Stream, seq: int) -> Plan | None:
    """Plan the rows of a reader who has applied every change up to a seq, those in a gap too."""
    return plan(stream, stream.lake.current(stream.table), seq, through_gaps=True)


def between(engine: Engine, stream: Stream, old: Plan, new: Plan) -> str:
    """Select the changes that lead from one plan's rows to another's, in the later schema."""
    had = select.project(subquery(rows_of(engine, stream, old)), old.schema, new.schema, ())
    return difference(engine, had, rows_of(engine, stream, new), new.schema)
