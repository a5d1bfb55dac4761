"""Picking from row images the values that name the rows to repair."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.model.arrow import from_numpy
from cdc_assets.model.definition import ForeignKey, TableDefinition
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_BEFORE, Changes


def referenced_values(
    changes: Changes, definition: TableDefinition, key: ForeignKey
) -> list[pa.Array] | None:
    """Pick the parent's values that went or changed, old and new. None if images do not tell."""
    if not {name.lower() for name in key.parent_columns} <= {
        c.name.lower() for c in definition.columns
    }:
        return None
    indexes = [definition.index(name) for name in key.parent_columns]
    columns = [changes.rows.columns[index] for index in indexes]
    chosen = (changes.op == DELETE) & key.on_delete
    if changes.rows.masked:
        # A repair shows a key that a cascade changed as a delete and an insert.
        chosen |= np.isin(changes.op, (DELETE, INSERT)) & key.on_update
    before = np.flatnonzero((changes.op == UPDATE_BEFORE) & key.on_update)
    for index, column in zip(indexes, columns, strict=True) if len(before) else ():
        old, new = column.take(from_numpy(before)), column.take(from_numpy(before + 1))
        differs = pc.coalesce(pc.not_equal(old, new), pc.or_(old.is_valid(), new.is_valid()))
        changed = differs.to_numpy(zero_copy_only=False)
        if changes.missing is not None:
            changed = changed | (
                changes.missing[before, index] != changes.missing[before + 1, index]
            )
        chosen[before[changed]] = chosen[before[changed] + 1] = True
    if changes.missing is not None and changes.missing[chosen][:, indexes].any():
        return None
    raws = [changes.rows.raw[index] for index in indexes if index in changes.rows.raw]
    if any(raw.null_count < len(raw) for raw in raws) and (chosen.any() or len(before)):
        return None
    return [column.filter(from_numpy(chosen)) for column in columns]


def incomplete_inserts(changes: Changes, definition: TableDefinition) -> list[pa.Array] | None:
    """Pick the keys of inserts that lack a value. None if an image lacks what identifies it."""
    assert changes.missing is not None
    key = [definition.index(name) for name in definition.key]
    if changes.missing[:, key or slice(None)].any():
        return None
    chosen = from_numpy((changes.op == INSERT) & changes.missing.any(axis=1))
    return [changes.rows.columns[index].filter(chosen) for index in key]
