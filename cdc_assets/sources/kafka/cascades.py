"""Rows that a foreign key's cascade changes, which are not in the binlog and so in no topic."""

import numpy as np
import pyarrow.compute as pc

from cdc_assets.kafka.messages import mask
from cdc_assets.model.definition import ForeignKey, TableDefinition
from cdc_assets.model.rows import DELETE, INSERT, UPDATE_BEFORE, Changes
from cdc_assets.sources.kafka.columns import names_of
from cdc_assets.sources.kafka.tables import TopicTables


def mark_cascades(tables: TopicTables, changes: Changes) -> None:
    """Mark as partial the tables that these changes may have cascaded into.

    They are not read again, which could mean a large table at each of its parent's deletes.
    """
    if (changes.op == INSERT).all():
        return
    children = [each for each in tables.live() if each.cascaded and each.described]
    reached, parents = {changes.table}, [changes.table]
    while parents:
        parent = parents.pop()
        for table in children:
            keys = (
                key for key in tables.definition(table.name).foreign_keys if key.parent == parent
            )
            if not any(
                _fires(key, tables.definition(parent), changes)
                if parent == changes.table
                else key.on_delete or key.on_update
                for key in keys
            ):
                continue
            if table.name not in reached:
                reached.add(table.name)
                parents.append(table.name)
            why = f"a change of {changes.table} may have cascaded into it, which no message tells"
            tables.mark(table.name, why)


def _fires(key: ForeignKey, parent: TableDefinition, changes: Changes) -> bool:
    # Debezium sends the change of a key as a delete and an insert.
    if (changes.op == DELETE).any() and (
        key.on_delete or (key.on_update and (changes.op == INSERT).any())
    ):
        return True
    before = np.flatnonzero(changes.op == UPDATE_BEFORE)
    if not key.on_update or not len(before):
        return False
    for name in key.parent_columns:
        if name.lower() not in names_of(parent):
            return True
        values = changes.rows.columns[parent.index(name)]
        old, new = values.take(before), values.take(before + 1)
        if (mask(old.is_valid()) & ~mask(pc.equal(old, new))).any():
            return True
    return False
