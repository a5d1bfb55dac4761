"""Carrying out a change of masks, once a user has confirmed it."""

import logging
from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.errors import ConfigError
from cdc_assets.lake import Lake, mask_settings
from cdc_assets.lake.batches import row_groups
from cdc_assets.lake.mask_settings import MaskChange
from cdc_assets.lake.partitions import columns_by_level
from cdc_assets.lake.source_log import schema_key
from cdc_assets.lake.stream import Stream
from cdc_assets.lake.writer import StreamWriter
from cdc_assets.model.definition import Lineage
from cdc_assets.model.schema import Column, Field, TableSchema
from cdc_assets.model.stream import DataFile, Table
from cdc_assets.privacy import masks
from cdc_assets.steps.days import retried
from cdc_assets.steps.redact import Edit, redact

logger = logging.getLogger(__name__)


def confirm_masks(lake: Lake) -> list[Table]:
    """Give the lake the masks of cdc.yaml. Returns the tables that this changed.

    A newly masked column is blanked in the files that hold it. The next sync reads a table again
    where that is the only way to its new values.
    """
    lake.check_settings()
    changes: dict[str, list[MaskChange]] = {}
    blanking = dict(mask_settings.blanking(lake))
    for change in mask_settings.mask_changes(lake):
        changes.setdefault(change.table.id, []).append(change)
        if ids := _to_blank(lake, change):
            blanking[change.table.id] = sorted({*blanking.get(change.table.id, ()), *ids})
    mask_settings.note_blanking(lake, blanking)
    for table_id, each in changes.items():
        retried(_redefine, lake, each, blanking.get(table_id, ()))
    tables = [each for each in lake.tables(retired=True) if each.id in changes | blanking]
    for table in tables:
        if ids := blanking.get(table.id, []):
            redact(lake, table, _Blanker(Stream(lake, table), ids))
        logger.info("%s has its new masks", table.name)
    mask_settings.remember(lake)
    return tables


def _to_blank(lake: Lake, change: MaskChange) -> list[int]:
    """The ids of the column and its forerunners, if their values must not stay."""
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
    lake.refresh()
    source = lake.source_by_id(changes[0].table.source)
    with StreamWriter(lake, source) as writer:
        table = writer.tables[changes[0].table.name]
        definition = writer.schema(table.name).definition
        lineage = [Lineage(was=column.name) for column in definition.columns]
        plain = [change.column.name.lower() for change in changes if not change.mask]
        if not table.retired:
            reason = masks.CHANGED if _can_be_read(lake, table) else None
            if reason and any(change.mask == change.column.mask for change in changes):
                writer.gap(table.name, reason)
            writer.define(
                table.name, definition, lineage, lossless=True, or_resnapshot=reason, unmask=plain
            )
            writer.update(table.name, described=table.described, fault=table.fault)
        for version in range(1, table.schema + 1):
            schema = _without_defaults(source.schema(table, version), blanked)
            writer.attempt.set(schema_key(table.id, version), schema)
        latest = _without_defaults(writer.schema(table.name), blanked)
        writer.attempt.set(schema_key(table.id, latest.version), latest)
        writer.commit(source.checkpoint.position)
    lake.refresh()


def _can_be_read(lake: Lake, table: Table) -> bool:
    ids = lake.source_ids()
    return any(
        isinstance(source, MySQLSource) or source.snapshot_from
        for name, source in lake.config.sources.items()
        if ids.get(name) == table.source
    )


def _without_defaults(schema: TableSchema, ids: Collection[int]) -> TableSchema:
    def unfilled(columns: Sequence[Column]) -> tuple[Column, ...]:
        return tuple(replace(each, fill=None) if each.id in ids else each for each in columns)

    defined = tuple(
        replace(each, default=None) if column.id in ids else each
        for column, each in zip(schema.columns, schema.definition.columns, strict=True)
    )
    definition = replace(schema.definition, columns=defined)
    return TableSchema(
        schema.version, definition, unfilled(schema.columns), unfilled(schema.retired)
    )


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
        return edits
