"""Sorting and finding keys in Arrow, in the order and with the equality that SQL gives them."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.lake.deletes import Positions
from cdc_assets.model.arrow import arrow_type, from_numpy, from_text
from cdc_assets.model.schema import Field, TableSchema
from cdc_assets.model.stream import Range


def is_comparable(schema: TableSchema) -> bool:
    """Tell whether a table has a key that Arrow compares as SQL does. Floats differ in -0.0."""
    names = {field.type.name for field in schema.key_fields}
    return bool(names) and names.isdisjoint({"float", "double"})


def key_order(keys: pa.Table) -> Positions:
    """Give the indices that sort keys, with NULL first. Equal ones keep their order."""
    ways = [(name, "ascending", "at_start") for name in keys.column_names]
    return _numpy(pc.sort_indices(keys, ways))


def last_of_each(keys: pa.Table) -> Positions:
    """Give the index of each key's last row, in the order of the keys."""
    order = key_order(keys)
    if len(order) < 2:
        return order
    differences = []
    for column in keys.take(from_numpy(order)).columns:
        this, following = column[:-1], column[1:]
        one_is_null = pc.xor(pc.is_null(this), pc.is_null(following))
        differences.append(pc.or_kleene(pc.not_equal(this, following), one_is_null))
    return np.append(order[where(reduce(pc.or_kleene, differences))], order[-1])


def where(condition: pa.ChunkedArray) -> Positions:
    """Give the indices at which a condition is true."""
    return _numpy(pc.indices_nonzero(condition.combine_chunks()))


def lower_limits(ranges: Sequence[Range], key: Sequence[Field]) -> pa.Table:
    """Give the first key of each range but the first. Raises ValueError for unreadable text."""
    columns = [
        from_text([each.low[at] for each in ranges[1:]], arrow_type(field.type))
        for at, field in enumerate(key)
    ]
    return pa.Table.from_arrays(columns, [field.name for field in key])


def range_starts(keys: pa.Table, limits: pa.Table) -> list[int]:
    """Find where each range begins in sorted keys, and where the last one ends."""
    both = pa.concat_tables([limits, pa.Table.from_arrays(keys.columns, limits.column_names)])
    places = np.flatnonzero(key_order(both) < len(limits))
    return [0, *(places - np.arange(len(limits))).tolist(), len(keys)]


class KeyColumns:
    """The keys of some rows, among which others can be found."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def find(self, wanted: "KeyColumns") -> Positions:
        """Give the positions of the rows that have a wanted key. Those are sorted and distinct."""
        if not len(self) or not len(wanted):
            return np.empty(0, np.int64)
        own, others = self._rising_integers, wanted._rising_integers
        if own is not None and others is not None:
            places = np.minimum(np.searchsorted(own, others), len(own) - 1)
            return np.compress(own[places] == others, places)
        return self._find_by_hash(wanted.table)

    @cached_property
    def _rising_integers(self) -> Positions | None:
        """The key as numbers, if it is one integer column in order, as most are."""
        column, *more = self.table.columns
        if more or column.null_count or not pa.types.is_integer(column.type):
            return None
        self.table = self.table.combine_chunks()
        values = cast(Positions, np.from_dlpack(self.table[0].chunk(0)))
        return values if (values[1:] > values[:-1]).all() else None

    def _find_by_hash(self, wanted: pa.Table) -> Positions:
        # Column by column, rows and wanted keys get one number for their key so far.
        places = np.arange(len(self))
        own, others = np.zeros(len(self), np.int64), np.zeros(len(wanted), np.int64)
        for at, column in enumerate(self.table.columns):
            values = wanted[at].combine_chunks()
            if len(places) < len(self):
                column = column.take(from_numpy(places))
            indices = pc.index_in(column, values).combine_chunks()
            found = _numpy(pc.indices_nonzero(indices.is_valid()))
            own = own[found] * len(values) + _numpy(indices.drop_null())
            others = others * len(values) + _numpy(pc.index_in(values, values))
            known, others = np.unique(others, return_inverse=True)
            numbers = np.minimum(np.searchsorted(known, own), len(known) - 1)
            matches = known[numbers] == own
            places, own = places[found][matches], numbers[matches]
        return places


def _numpy(indices: pa.Array) -> Positions:
    # Arrow's own `to_numpy` would import pandas.
    return np.from_dlpack(indices).astype(np.int64) if len(indices) else np.empty(0, np.int64)
