"""The least and greatest values of a data file's columns, by which readers pass over it."""

from collections.abc import Sequence

import pyarrow as pa

from cdc_assets.model.arrow import to_text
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
    # Capture writes files too, and does without this import.
    import pyarrow.compute as pc

    return pa.concat_arrays([pa.repeat(each, 1) for each in pc.min_max(values).values()])
