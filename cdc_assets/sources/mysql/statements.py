"""Applying what a logged statement did to the tables."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cdc_assets.model.definition import TableDefinition, TableName
from cdc_assets.model.schema import TableSchema
from cdc_assets.model.stream import CopyOf
from cdc_assets.mysql.ddl import effects
from cdc_assets.mysql.ddl.effects import (
    Altered,
    Created,
    DatabaseDefault,
    Dropped,
    Renamed,
    Rewritten,
    Truncated,
    Unknown,
)
from cdc_assets.mysql.events import Statement
from cdc_assets.privacy.masks import originals
from cdc_assets.sources.mysql import state
from cdc_assets.sources.mysql.batch import Batch


@dataclass
class _Moving:
    """A table between its old name and its new one."""

    origin: TableName
    # The table whose masks it inherits.
    like: TableName
    definition: TableDefinition | None
    rows: CopyOf | None = None
    schema: TableSchema | None = None


def apply_statement(batch: Batch, statement: Statement) -> None:
    # A name that the same statement fills again is a cut-over: its table goes on, never empty.
    vacated: dict[TableName, TableName | None] = {}
    found = effects(statement, batch, batch.databases, batch.traits, partial(_children, batch))
    # A name that the statement gives and takes away again, as in a swap, never reaches the lake.
    leaves = {effect.old: at for at, effect in enumerate(found) if isinstance(effect, Renamed)}
    passing: dict[TableName, _Moving] = {}
    for at, effect in enumerate(found):
        if isinstance(effect, Created | Unknown) and effect.like:
            _inherit_masks(batch, effect.name, batch.likes.get(effect.like, effect.like))
        match effect:
            case DatabaseDefault(database, None):
                batch.databases.pop(database, None)
            case DatabaseDefault(database, str(collation)):
                batch.databases[database] = collation
            case Rewritten(name, reason):
                _rewritten(batch, [name] if name else list(batch), reason)
            case Renamed(old, new):
                if (moving := passing.pop(old, None)) is None:
                    moving, vacated[old] = _leave(batch, old), new
                if leaves.get(new, at) > at:
                    passing[new] = moving
                    continue
                if moving.origin in vacated:
                    vacated[moving.origin] = new
                vacated.pop(new, None)
                _arrive(batch, new, moving)
                _redefined(batch, new)
            case Dropped(name):
                _leave(batch, name)
                vacated[name] = None
            case Created():
                vacated.pop(effect.name, None)
                _created(batch, effect)
            case Altered(name, definition) if name in passing:
                passing[name].definition = definition
            case Altered():
                _altered(batch, effect)
            case Truncated(name) if batch.followed(name):
                _emptied(batch, name, "truncated")
            case Truncated(name):
                batch.cascades.propagate_to_children(name)
            case Unknown(name, reason):
                batch.forget_definitions(name, reason)
                _leave_to_catalog(batch, name)
    for name, renamed_to in vacated.items():
        if _is_live(batch, name):
            batch.untouched.discard(name)
            batch.writer.vacate(name, renamed_to)


def _children(batch: Batch, parent: TableName) -> list[TableName]:
    return [child for child, _ in batch.cascades.children(parent)]


def _is_live(batch: Batch, name: TableName) -> bool:
    table = batch.writer.tables.get(name)
    return table is not None and not table.retired


def _leave_to_catalog(batch: Batch, name: TableName) -> None:
    """There may now be a table that the lake lacks, which IF NOT EXISTS would not create."""
    if batch.settings.selects(name) and not _is_live(batch, name):
        batch.state = replace(batch.state, selection=None)


def _inherit_masks(batch: Batch, name: TableName, like: TableName) -> None:
    if batch.writer.lake.config.tables:
        batch.likes[name] = like


def _rewritten(batch: Batch, names: list[TableName], reason: str) -> None:
    for name in names:
        batch.cascades.repair_children(name, reason)
    for name in filter(batch.followed, names):
        # Such writes come by the thousand, and one gap does for those with no rows between.
        if name not in batch.rewritten or not batch.writer.tables[name].snapshot_request:
            batch.resnapshot(name, reason)
            batch.rewritten.add(name)


def _emptied(batch: Batch, name: TableName, reason: str) -> None:
    batch.cascades.propagate_to_children(name)
    batch.untouched.discard(name)
    batch.writer.empty(name, reason)


def _redefined(batch: Batch, name: TableName) -> None:
    batch.named.add(name)
    batch.altered.add(name)
    batch.cascades.changed()


def _created(batch: Batch, effect: Created) -> None:
    name, live = effect.name, _is_live(batch, effect.name)
    if not batch.settings.selects(name):
        if not effect.conditional and any(each in batch for each in originals(name)):
            # An online schema change builds it, to rename it to the original.
            batch.watched[name] = effect.definition
    elif not live and _is_full(batch):
        batch.state = replace(batch.state, refused=batch.state.refused + 1)
    elif effect.conditional and (live or batch.state.refused or not batch.knows_every_table):
        # It may have been there before, unknown to us.
        batch.forget_definitions(name, "it may have been created anew")
    elif batch.define(name, effect.definition):
        _emptied(batch, name, "created")
    _redefined(batch, name)


def _is_full(batch: Batch) -> bool:
    limit = state.MAX_TABLES
    return len(batch.writer.tables) >= limit and len(batch.live()) >= limit


def _altered(batch: Batch, effect: Altered) -> None:
    name, table = effect.name, batch.followed(effect.name)
    if name in batch:
        batch.cascades.cut(name, batch[name], effect.definition)
    if name in batch.watched:
        batch.watched[name] = effect.definition
    elif table:
        old, new = batch[name], effect.definition
        moved = [origin.was for origin in effect.lineage] != [column.name for column in new.columns]
        reshaped = moved or (old.columns, old.key) != (new.columns, new.key)
        if effect.resnapshot_reason:
            batch.resnapshot(name, effect.resnapshot_reason)
        elif table.snapshot_request and not table.snapshot_request.copy_of and reshaped:
            batch.resnapshot(name, table.snapshot_request.reason)
        elif old.key != new.key and batch.cascades.awaits_repair(name):
            # A row that a cascade deleted may share the new key with one that is still there.
            batch.resnapshot(name, "its key changed while some of its rows were in doubt")
        if reshaped:
            batch.untouched.discard(name)
        batch.define(name, new, effect.lineage, lossless=not effect.resnapshot_reason)
    _redefined(batch, name)


def _leave(batch: Batch, name: TableName) -> _Moving:
    moving = _Moving(name, batch.likes.pop(name, name), batch.get(name))
    if table := batch.followed(name):
        moving.schema = batch.writer.schema(name)
        if not batch.cascades.awaits_repair(name):
            if not table.snapshot_request:
                moving.rows = CopyOf(table.id, batch.writer.seq, 0)
            elif name in batch.untouched:
                moving.rows = table.snapshot_request.copy_of
    batch.cascades.propagate_to_children(name)
    if table:
        batch.writer.update(name, described=False)
    batch.watched.pop(name, None)
    _redefined(batch, name)
    return moving


def _arrive(batch: Batch, name: TableName, moving: _Moving) -> None:
    _inherit_masks(batch, name, moving.like)
    if not batch.settings.selects(name):
        if moving.definition:
            batch.watched[name] = moving.definition
        return
    if not (moving.definition or _is_live(batch, name) or _is_live(batch, moving.origin)):
        # It may be a view or a sequence.
        _leave_to_catalog(batch, name)
        return
    batch.writer.update(name, retired=None)
    batch.resnapshot(name, f"{moving.origin} was renamed to it", renamed_from=moving.origin)
    if not moving.definition or not batch.define(name, moving.definition):
        return
    schema, snapshot_request = batch.writer.schema(name), batch.writer.tables[name].snapshot_request
    if (
        snapshot_request
        and moving.rows
        and moving.schema
        and _storage(schema) == _storage(moving.schema)
    ):
        rows = replace(moving.rows, schema=schema.version)
        batch.writer.update(name, snapshot_request=replace(snapshot_request, copy_of=rows))
        batch.untouched.add(name)


def _storage(schema: TableSchema) -> list[object]:
    return [(column.mask, column.keeps_raw) for column in schema.columns]
