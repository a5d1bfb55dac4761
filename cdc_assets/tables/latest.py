"""Each key's last change, found in memory. `ReplaySegment.latest` does the same in SQL."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import arrow_schema, from_numpy, from_strings
from cdc_assets.model.schema import CHANGE_FIELDS, DELETED, MISSING, OP, SEQ, Field
from cdc_assets.model.stream import RowSet
from cdc_assets.tables import ranges
from cdc_assets.tables.deltas import RowChanges
from cdc_assets.tables.keys import KeyColumns, is_comparable, last_of_each, where
from cdc_assets.tables.memory import MEMORY_BYTES
from cdc_assets.tables.replay import Plan, ReplaySegment
from cdc_assets.tables.row_files import RowFiles, SortedRows, reads_as_is


def can_apply_in_memory(stream: Stream, start: RowSet, found: Plan) -> bool:
    """Tell whether a plan has few enough changes by one key, and no file needs converting."""
    versions = {file.schema for file in (*start.files, *found.files)}
    return (
        not found.reset
        and len(found.segments) == 1
        and is_comparable(found.schema)
        and start.order == ranges.order_ids(found.schema)
        and found.changes_memory <= 2 * MEMORY_BYTES
        and all(reads_as_is(stream.schema(version), found.schema) for version in versions)
    )


def changed_keys(files: RowFiles, segment: ReplaySegment) -> KeyColumns:
    keys = files.keys(_in_order(files, segment, [SEQ, *files.key]))
    return KeyColumns(keys.take(from_numpy(last_of_each(keys))))


def read_changes(files: RowFiles, segment: ReplaySegment) -> pa.Table:
    """Read a segment's changes in order, with the columns of `ReplaySegment.latest`."""
    return _in_order(files, segment, [OP, SEQ, MISSING, *files.schema.fields])


def _in_order(files: RowFiles, segment: ReplaySegment, fields: Sequence[Field]) -> pa.Table:
    reader = RowFiles(files.stream, files.schema, CHANGE_FIELDS)
    tables = reader.read(
        [file for each in segment.sets for file in each.files if file.rows], fields
    )
    if not tables:
        return arrow_schema(fields).empty_table()
    changes = pa.concat_tables(tables)
    seqs = np.from_dlpack(changes[SEQ.name].combine_chunks())
    wanted = (seqs > segment.after) & (seqs <= segment.until)
    if wanted.all() and (seqs[1:] > seqs[:-1]).all():
        return changes
    order = np.argsort(seqs)
    return SortedRows.of(changes, order[wanted[order]]).table()


def row_changes(files: RowFiles, changes: pa.Table, *, keep_deleted: bool) -> RowChanges:
    """Work out what changes, which are in order, do to the rows."""
    keys = files.keys(changes)
    last = last_of_each(keys)
    ops = changes[OP.name].take(from_numpy(last))
    adding = ["insert", "update_after", "delete"] if keep_deleted else ["insert", "update_after"]
    rows = SortedRows.of(changes, last[where(pc.is_in(ops, from_strings(adding)))]).table()
    rows = rows.append_column(DELETED.name, pc.is_in(rows[OP.name], from_strings(["delete"])))
    rows = rows.select([field.name for field in files.fields])
    return RowChanges(KeyColumns(keys.take(from_numpy(last))), rows)
