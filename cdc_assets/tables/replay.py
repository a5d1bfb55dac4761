"""The one definition of a table's rows at a `_cdc_seq`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cdc_assets.engines.base import Engine
from cdc_assets.engines.sql import names
from cdc_assets.errors import CdcError
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import MISSING, OP, ROW_FIELDS, SEQ, TableSchema
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Gap, NewSchema, Reset, RowSet
from cdc_assets.tables import select
from cdc_assets.tables.partial import complete


@dataclass
class ReplaySegment:
    """Changes that can be applied at once, since one key tells their rows apart."""

    schema: TableSchema
    after: int
    until: int
    sets: list[ChangeSet] = field(default_factory=list)

    @property
    def has_partial_images(self) -> bool:
        return any(each.has_partial_images for each in self.sets)

    def changes(self, engine: Engine, stream: Stream) -> str:
        return select.changes(engine, stream, self.sets, self.schema, self.after, self.until)

    def whole_changes(self, engine: Engine, stream: Stream, rows: str) -> str:
        """Select the changes, with partial images filled in from the rows that they apply to."""
        changes = self.changes(engine, stream)
        return complete(engine, rows, changes, self.schema) if self.has_partial_images else changes

    def last_changes(self, engine: Engine, stream: Stream) -> str:
        """Select each changed key, with the `_cdc_seq` of its last change."""
        key = names(self.schema.key_fields)
        return (
            f"SELECT {key}, MAX(_cdc_seq) AS _cdc_seq "
            f"FROM ({self.changes(engine, stream)}) AS changed GROUP BY {key}"
        )

    def latest(self, engine: Engine, stream: Stream, rows: str, last: str | None = None) -> str:
        """Select the whole changes that decide the rows: each key's last, or all without a key.

        `last` selects the `last_changes`, if they have been worked out.
        """
        fields = names([OP, SEQ, MISSING, *self.schema.fields])
        every = f"SELECT {fields} FROM ({self.whole_changes(engine, stream, rows)}) AS changed"
        if not self.schema.key:
            return every
        last = last or self.last_changes(engine, stream)
        return f"{every} WHERE _cdc_seq IN (SELECT _cdc_seq FROM ({last}) AS last_changes)"


@dataclass
class Plan:
    """Files of rows, and the changes that bring them to `seq`."""

    base: Sequence[DataFile]
    # Where the base comes from, if not from the rows that the plan started at.
    reset: Reset | None
    # At least one. The last has the schema in force at `seq`.
    segments: list[ReplaySegment]
    seq: int
    ts: int
    # What stopped the plan short of where it was meant to go.
    gap: Gap | None

    @property
    def schema(self) -> TableSchema:
        return self.segments[-1].schema

    @property
    def changes_memory(self) -> int:
        return sum(file.memory for file in self.files[len(self.base) :])

    @property
    def changes_size(self) -> int:
        return sum(file.size for file in self.files[len(self.base) :])

    @property
    def files(self) -> list[DataFile]:
        return [
            *self.base,
            *(file for segment in self.segments for each in segment.sets for file in each.files),
        ]


def plan(
    stream: Stream, start: RowSet | None, until: int | None = None, *, through_gaps: bool = False
) -> Plan | None:
    """Plan the way to the last known rows up to `until`. None before the first reset.

    `through_gaps` gives what a consumer holds who has applied every change, right or not.
    """
    until = stream.table.seq if until is None else until
    if start and start.seq > until:
        start = None
    # Nothing before the last reset is read, so a new snapshot gets past any damage there.
    latest = stream.backwards(start.seq if start else 0)
    reset = next((each for each in latest if isinstance(each, Reset) and each.seq <= until), None)
    origin = reset or start
    if origin is None:
        return None
    after = reset.replay_from if reset else origin.seq
    seq, ts, version, gap, sets = origin.seq, origin.ts, origin.schema, None, []
    for entry in _between(stream, after, until):
        if isinstance(entry, Gap) and entry.seq > origin.seq and not through_gaps:
            gap = entry
            break
        if isinstance(entry, ChangeSet) and entry.seq > after and not entry.restates:
            sets.append(entry)
        if entry.seq > seq:
            seq, ts = min(entry.seq, until), entry.ts
            version = entry.version if isinstance(entry, NewSchema) else version
    base = stream.snapshot(origin) if isinstance(origin, Reset) else origin.files
    return Plan(base, reset, segments(stream, sets, after, seq, version), seq, ts, gap)


def segments(
    stream: Stream, sets: Sequence[ChangeSet], after: int, until: int, version: int
) -> list[ReplaySegment]:
    found: list[ReplaySegment] = []
    for changes in [*sets, None]:
        schema = stream.schema(changes.files[0].schema if changes else version)
        if not found or not _goes_on(found[-1], schema):
            found.append(ReplaySegment(schema, after, until))
        found[-1].schema = schema
        found[-1].sets += [changes] if changes else []
    return found


def replay(
    engine: Engine,
    stream: Stream,
    rows: str,
    segments: Sequence[ReplaySegment],
    *,
    keep_deleted: bool = False,
) -> str:
    """Apply segments to a SELECT of rows in the first one's schema."""
    schema = segments[0].schema
    for segment in segments:
        if segment.schema is not schema:
            rows = select.project(engine.materialize(rows), schema, segment.schema, ROW_FIELDS)
            schema = segment.schema
        if not segment.sets:
            continue
        last = None
        if schema.key:
            # Only keys are held, so a query reads no other column of the changes than it needs.
            last = f"SELECT * FROM {engine.materialize(segment.last_changes(engine, stream))}"
        latest = segment.latest(engine, stream, rows, last)
        rows = select.apply(rows, latest, schema, keep_deleted=keep_deleted, keys=last)
    return rows


def rows_of(engine: Engine, stream: Stream, plan: Plan, *, keep_deleted: bool = False) -> str:
    rows = select.rows(engine, stream, plan.base, plan.segments[0].schema)
    rows = rows if keep_deleted else select.live(rows)
    return replay(engine, stream, rows, plan.segments, keep_deleted=keep_deleted)


def rows_at(
    engine: Engine, stream: Stream, seq: int | None = None, *, through_gaps: bool = False
) -> tuple[str, TableSchema]:
    """Select the rows at a seq, or at the stream's end, and give their schema."""
    found = plan(stream, stream.lake.current(stream.table), seq, through_gaps=through_gaps)
    if found is None or found.gap:
        reason = found.gap.reason if found and found.gap else "its first snapshot came later"
        raise CdcError(f"The rows of {stream.table.name} are not known at that point: {reason}.")
    return rows_of(engine, stream, found), found.schema


def _between(stream: Stream, after: int, until: int) -> list[Entry]:
    return [
        entry
        for entry in stream.entries(after)
        if (entry.first_seq if isinstance(entry, ChangeSet) else entry.seq) <= until
    ]


def _goes_on(segment: ReplaySegment, schema: TableSchema) -> bool:
    if schema is segment.schema:
        return True
    # `_cdc_missing` has stored names, which a new type changes.
    retyped = any(each.replaces and each.id not in segment.schema.ids for each in schema.columns)
    return schema.key_fields == segment.schema.key_fields and not (
        segment.has_partial_images and retyped
    )
