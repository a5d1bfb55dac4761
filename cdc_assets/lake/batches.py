"""Reading change files piece by piece, since a compacted one is too large to decode at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cdc_assets.lake.files import read_bytes
from cdc_assets.lake.formats import format_of, parquet
from cdc_assets.model.schema import OP, SEQ, Field
from cdc_assets.model.stream import DataFile

if TYPE_CHECKING:
    from cdc_assets.lake.lake import Lake


def row_groups(lake: "Lake", file: DataFile, fields: Sequence[Field]) -> Iterator[pa.Table]:
    yield from _decoded(file, read_bytes(lake, file), fields)


def _decoded(file: DataFile, data: bytes, fields: Sequence[Field]) -> Iterator[pa.Table]:
    if file.path.endswith(".parquet"):
        yield from parquet.row_groups(data, fields)
    else:
        yield format_of(file.path).decode(data, fields)


def _sorted_groups(lake: "Lake", file: DataFile, fields: Sequence[Field]) -> Iterator[pa.Table]:
    data, decode = read_bytes(lake, file), format_of(file.path).decode
    # Format 1 has separate files for NULL and the empty string, which are joined end to end.
    if None in file.partition and (np.diff(decode(data, [SEQ])[SEQ.name].to_numpy()) < 0).any():
        yield decode(data, fields).sort_by(SEQ.name)
    else:
        yield from _decoded(file, data, fields)


class _Cursor:
    """A place among a file's rows, in the order of seq."""

    def __init__(self, lake: "Lake", file: DataFile, fields: Sequence[Field]) -> None:
        self.unread = file.rows
        self._groups = _sorted_groups(lake, file, fields)
        self._rows = self._next()

    def _next(self) -> pa.Table:
        rows = next(self._groups)
        self.unread -= len(rows)
        return rows

    @property
    def last(self) -> int:
        """The last seq of the rows at hand."""
        while self.unread and not len(self._rows):
            self._rows = self._next()
        return int(self._rows[SEQ.name][-1].as_py()) if len(self._rows) else 0

    def take(self, after: int, until: int) -> pa.Table:
        start, end = np.searchsorted(self._rows[SEQ.name].to_numpy(), [after, until], "right")
        taken, self._rows = self._rows.slice(start, max(end - start, 0)), self._rows.slice(end)
        return taken


def in_order(
    lake: "Lake", files: Sequence[DataFile], fields: Sequence[Field], after: int, end: int
) -> Iterator[pa.Table]:
    """Merge the rows of a change set between two seqs, in order. No batch is empty."""
    cursors = [_Cursor(lake, file, fields) for file in files if file.rows]
    return whole_updates(_merged(cursors, after, end))


def _merged(cursors: list[_Cursor], after: int, end: int) -> Iterator[pa.Table]:
    more = bool(cursors)
    while more:
        lasts = [(cursor.last, cursor.unread) for cursor in cursors]
        limits = [last for last, unread in lasts if unread]
        until = min(end, min(limits, default=max(lasts)[0]))
        more = bool(limits) and until < end
        rows = pa.concat_tables(cursor.take(after, until) for cursor in cursors)
        yield rows.sort_by(SEQ.name) if len(cursors) > 1 else rows


def whole_updates(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the same changes in pieces that are not empty, and never split an update."""
    held: list[pa.Table] = []
    for piece in filter(len, pieces):
        rows, held = pa.concat_tables([*held, piece]), []
        if rows[OP.name][-1].as_py() == "update_before":
            rows, held = rows.slice(0, len(rows) - 1), [rows.slice(len(rows) - 1)]
        if len(rows):
            yield rows
    yield from held
