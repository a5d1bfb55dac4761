"""Carrying out a change of masks, once a user has confirmed it."""

import logging
from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa

from cdc_assets.errors import ConfigError, StepFailed
from cdc_assets.lake import Lake, mask_settings
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.mask_settings import MaskChange
from cdc_assets.lake.partitions import columns_by_level
from cdc_assets.lake.stream import Stream
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import DataFile, Table
from cdc_assets.privacy import masks
from cdc_assets.sources import source_of
from cdc_assets.sources.requests import ChangeMasks
from cdc_assets.sources.submit import purge, submit
from cdc_assets.steps import unreadable
from cdc_assets.steps.leftovers import remove_leftovers
from cdc_assets.steps.redact import Edit, redact
from cdc_assets.storage.retry import retry

logger = logging.getLogger(__name__)


def confirm_masks(lake: Lake) -> list[Table]:
    """Give the lake the masks of cdc.yaml. Returns the tables that this changed.

    A newly masked column is blanked in the files that hold it. The next sync reads a table again
    where that is the only way to its new values.
    """
    lake.check_settings()
    mask_settings.check_hash_key(lake)

    def begin() -> None:
        lake.refresh()
        lake.fence.adopt(lake.root)
        # Planned first, so that a change which is refused stops no other run.
        mask_settings.begin_change(lake, always=any(_plan(lake)))

    retry(begin)
    changes, blanking = _plan(lake)
    mask_settings.note_blanking(lake, blanking)
    for table_id, each in changes.items():
        _redefine(lake, each, blanking.get(table_id, ()))
    tables = [each for each in lake.tables(retired=True) if each.id in changes | blanking]
    for table in tables:
        if ids := blanking.get(table.id, []):
            redact(lake, table, _Blanker(Stream(lake, table), ids))
        logger.info("%s has its new masks", table.name)
    sources = [lake.source_ids()[name] for name in mask_settings.plain_dead_letters(lake)]
    for source_id in sources:
        unreadable.blank(lake, source_id, None)
        purge(lake, source_id)
    mask_settings.remember(lake)
    blanked = [table for table in tables if table.id in blanking]
    if (blanked or sources) and (left := remove_leftovers(lake, blanked, sources)):
        raise StepFailed(left, tables)
    return tables


def _plan(lake: Lake) -> tuple[dict[str, list[MaskChange]], dict[str, list[int]]]:
    """Find the changes, and the ids of the columns to blank, both by table id."""
    changes: dict[str, list[MaskChange]] = {}
    blanking = dict(mask_settings.blanking(lake))
    for change in mask_settings.mask_changes(lake):
        changes.setdefault(change.table.id, []).append(change)
        if ids := _to_blank(lake, change):
            blanking[change.table.id] = sorted({*blanking.get(change.table.id, ()), *ids})
    return changes, blanking


def _to_blank(lake: Lake, change: MaskChange) -> list[int]:
    """List the ids of the column and its forerunners, if their values must not stay."""
    table, column = change.table, change.column
    schema = Stream(lake, table).schema()
    if change.mask and (change.mask == "hash" or column in schema.key):
        masks.secret(lake.config, f"{table.name}.{column.name}")
    if not change.mask or change.mask == column.mask or column.mask == "drop":
        return []
    if column in map(columns_by_level(schema).get, table.partition_by):
        raise ConfigError(
            f"{table.name}.{column.name} names the folders of the table's partitions. Set the "
            "masks back, take it out of partition_by, run cdc-assets sync, and mask it then."
        )
    if column in schema.key and not column.mask:
        raise ConfigError(
            f"{table.name}.{column.name} is part of the table's key, so its old "
            "files cannot do without it. To start the table afresh: set the masks back, exclude "
            f"the table, run cdc-assets sync and cdc-assets forget {table.name}, then include it "
            "with its new masks."
        )
    if column in schema.key:
        return []
    ids = [column.id]
    for old in reversed(schema.retired):
        replaced = any(
            each.replaces == old.id for each in (column, *schema.retired) if each.id in ids
        )
        if replaced or old.name.lower() == column.name.lower():
            ids.append(old.id)
    return ids


def _redefine(lake: Lake, changes: list[MaskChange], blanked: Collection[int]) -> None:
    table = changes[0].table
    name, columns = lake.source_name(table.source), Stream(lake, table).schema().columns
    request = ChangeMasks(
        (table.name,),
        {change.column.name.lower(): change.mask for change in changes if change.column in columns},
        tuple(blanked),
        can_resnapshot=name in lake.config.sources and bool(source_of(lake.config, name).server),
        new_hash_key=any(change.mask == change.column.mask for change in changes),
    )
    submit(lake, table.source, request)


class _Blanker:
    def __init__(self, stream: Stream, ids: Collection[int]) -> None:
        self._stream, self._ids = stream, ids

    def edits(self, files: Sequence[DataFile], own: Sequence[Field]) -> dict[DataFile, Edit]:
        edits: dict[DataFile, Edit] = {}
        for file in files:
            columns = self._stream.schema(file.schema).columns
            fields = [field for each in columns if each.id in self._ids for field in each.fields]
            groups = row_groups(self._stream.lake, file, fields) if fields else ()
            if any(each.null_count < len(rows) for rows in groups for each in rows.columns):
                edits[file] = partial(pa.Table.drop_columns, columns=[each.name for each in fields])
            elif file.filled_to and max(self._ids) > self._stream.schema(file.schema).last_id:
                # A later column's default was written into it, which a rewrite leaves out.
                edits[file] = lambda rows: rows
        return edits
