"""Following a table through each of its resets, where a plan would skip to the last."""

from itertools import takewhile

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import FromItem, names, same
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import MISSING, ROW_FIELDS, TableSchema
from cdc_assets.model.stream import Cause, Gap, Reset, RowSet
from cdc_assets.tables import select
from cdc_assets.tables.difference import only_in
from cdc_assets.tables.replay import Plan, plan, replay, rows_of


def split_at_resets(stream: Stream, start: RowSet | None, until: int) -> list[Plan]:
    """Plan by turns the changes up to a reset, with no base, and the rows at that reset."""
    at = RowSet(start.seq, start.ts, start.schema, (), ()) if start else None
    entries = stream.entries(at.seq if at else 0)
    found = []
    for reset in [*(e for e in entries if isinstance(e, Reset) and e.seq <= until), None]:
        end = reset.seq - 1 if reset else until
        if at and (changes := plan(stream, at, end, through_gaps=True)) and changes.seq > at.seq:
            found.append(changes)
        if reset and (snapshot := plan(stream, None, reset.seq)):
            found.append(snapshot)
            at = RowSet(reset.seq, reset.ts, reset.schema, (), ())
    return found


def keeping_deleted(engine: Engine, stream: Stream, start: RowSet | None, until: int) -> str | None:
    """Select the rows with every deleted one flagged, also those that a reset took away.

    None if no reset comes after earlier rows, so that a plain plan gives the same.
    """
    steps = split_at_resets(stream, start, until)
    if start:
        schema = stream.schema(start.schema)
        rows = select.rows(engine, stream, start.files, schema)
    elif any(step.reset for step in steps[1:]):
        first = steps.pop(0)
        rows, schema = rows_of(engine, stream, first, keep_deleted=True), first.schema
    else:
        return None
    known = schema
    for step in steps:
        after = step.schema if step.reset else step.segments[0].schema
        rows = select.project(engine.materialize(rows), schema, after, ROW_FIELDS)
        if step.reset:
            rows = _with_gone(
                stream, rows, engine.materialize(rows_of(engine, stream, step)), known, step
            )
            known = step.schema
        else:
            rows = replay(engine, stream, rows, step.segments, keep_deleted=True)
        schema = step.schema
    return rows


def _with_gone(stream: Stream, old: str, new: FromItem, known: TableSchema, step: Plan) -> str:
    """Add the rows that a reset took away, flagged. They were last read whole in `known`."""
    assert step.reset
    schema, values = step.schema, names(step.schema.fields)
    flagged = f"SELECT * FROM ({old}) AS earlier WHERE _cdc_deleted"
    own = f"CAST({step.seq} AS BIGINT) AS _cdc_seq, _cdc_missing, TRUE AS _cdc_deleted"
    # Where the rows of both sides cannot be matched, none is taken for deleted.
    if step.reset.snapshot and (
        _masks_changed(stream, step.reset) or not _identified_alike(known, schema)
    ):
        gone = flagged
    elif schema.key:
        gone = f"{flagged} UNION ALL SELECT {own}, {values} FROM ({select.live(old)}) AS earlier"
    else:
        lost = only_in(select.live(old), f"SELECT * FROM {new}", [MISSING, *schema.fields])
        gone = f"{flagged} UNION ALL SELECT {own}, {values} FROM ({lost}) AS lost"
    if schema.key:
        gone = (
            f"SELECT {names([*ROW_FIELDS, *schema.fields], 'earlier')} FROM ({gone}) AS earlier "
            f"ANTI JOIN {new} AS later ON {same(schema.key_fields, 'earlier', 'later')}"
        )
    return f"SELECT * FROM {new} UNION ALL SELECT * FROM ({gone}) AS gone"


def _masks_changed(stream: Stream, reset: Reset) -> bool:
    """Tell whether any of the gaps that this reset closes was for a change of masks."""
    earlier = (each for each in stream.backwards() if each.seq < reset.seq)
    gaps = takewhile(lambda each: not isinstance(each, Reset), earlier)
    return any(isinstance(each, Gap) and each.reason.cause is Cause.MASKS_CHANGED for each in gaps)


def _identified_alike(before: TableSchema, schema: TableSchema) -> bool:
    if not schema.key:
        return not before.key and before.fields == schema.fields
    ids = {column.id for column in before.key}
    kept = [column for column in schema.key if column.id in ids or column.replaces in ids]
    return len(kept) == len(schema.key) == len(ids)
