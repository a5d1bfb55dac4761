"""The least and greatest values of a data file's columns, by which readers pass over it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cdc_assets.model.arrow import from_numpy, to_text
from cdc_assets.model.schema import Field
from cdc_assets.model.stream import Bounds


class BoundsFinder:
    """Follows the tables that a file is written from."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._ends: dict[Field, list[pa.Array]] = {field: [] for field in fields}

    def add(self, table: pa.Table) -> None:
        for field in list(self._ends) if len(table) else ():
            if table[field.name].null_count:
                del self._ends[field]
            else:
                self._ends[field].append(_ends(table[field.name]))

    def found(self) -> tuple[Bounds, ...]:
        found = (
            Bounds.of(field.id, *to_text(_ends(pa.chunked_array(ends))))
            for field, ends in self._ends.items()
            if ends
        )
        return tuple(filter(None, found))


def _ends(values: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_integer(values.type):
        # Arrow's own `to_numpy` would import pandas.
        chunks = [np.from_dlpack(chunk) for chunk in values.chunks if len(chunk)]
        return from_numpy(np.array([min(map(np.min, chunks)), max(map(np.max, chunks))]))
    # Most keys are integers, and a small merge would notice this import.
    import pyarrow.compute as pc

    return pa.concat_arrays([pa.repeat(each, 1) for each in pc.min_max(values).values()])
