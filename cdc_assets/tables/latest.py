"""Each key's last change, found in memory. `select.latest_per_key` does the same in SQL."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.model.arrow import arrow_schema, from_numpy, from_strings
from cdc_assets.model.schema import DELETED, MISSING, OP, SEQ
from cdc_assets.tables.deltas import RowChanges
from cdc_assets.tables.keys import KeyColumns, last_of_each, where
from cdc_assets.tables.replay import ReplaySegment
from cdc_assets.tables.row_files import RowFiles


def read_changes(files: RowFiles, segment: ReplaySegment) -> pa.Table:
    """Read a segment's changes in order, with the columns of `select.latest_per_key`."""
    reader = RowFiles(files.stream, files.schema, (OP, SEQ, MISSING))
    tables = reader.read([file for each in segment.sets for file in each.files if file.rows])
    if not tables:
        return arrow_schema(reader.fields).empty_table()
    changes = pa.concat_tables(tables)
    seqs = np.from_dlpack(changes[SEQ.name].combine_chunks())
    wanted = (seqs > segment.after) & (seqs <= segment.until)
    if wanted.all() and (seqs[1:] > seqs[:-1]).all():
        return changes
    order = np.argsort(seqs)
    return changes.take(from_numpy(order[wanted[order]]))


def row_changes(files: RowFiles, changes: pa.Table, *, keep_deleted: bool) -> RowChanges:
    """Work out what changes, which are in order, do to the rows."""
    keys = files.keys(changes)
    last = last_of_each(keys)
    ops = changes[OP.name].take(from_numpy(last))
    adding = ["insert", "update_after", "delete"] if keep_deleted else ["insert", "update_after"]
    rows = changes.take(from_numpy(last[where(pc.is_in(ops, from_strings(adding)))]))
    rows = rows.append_column(DELETED.name, pc.is_in(rows[OP.name], from_strings(["delete"])))
    rows = rows.select([field.name for field in files.fields])
    return RowChanges(KeyColumns(keys.take(from_numpy(last))), rows)
