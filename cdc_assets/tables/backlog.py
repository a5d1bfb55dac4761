"""Applying a backlog of large rows in several steps, since DuckDB holds 2,048 rows at once."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_assets.engines import wants_spark
from cdc_assets.errors import OutOfMemory
from cdc_assets.lake.files import read_file
from cdc_assets.lake.stream import Stream
from cdc_assets.model.arrow import from_strings
from cdc_assets.model.schema import OP, SEQ
from cdc_assets.model.stream import ChangeSet, RowSet
from cdc_assets.tables.keys import is_comparable
from cdc_assets.tables.replay import Plan, plan

logger = logging.getLogger(__name__)
LARGE_ROW_BYTES, STEP_BYTES = 4 << 10, 64 << 20


class Advance(Protocol):
    def __call__(self, until: int, /, *, deltas: bool) -> None:
        """Stage the rows up to a seq, unless they are past it. Without `deltas`, fold them."""


def in_steps(
    stream: Stream, start: RowSet | None, until: int, advance: Advance, *, deltas: bool
) -> None:
    """Have `advance` stage the rows up to `until`, and first up to earlier seqs if need be.

    A step may end within a transaction, so only the last one's rows may be committed.
    """
    found = plan(stream, start, until)
    if found is None:
        advance(until, deltas=deltas)
        return
    between = partial(advance, deltas=True)
    # Where there can be no delta files, each step might rewrite the whole table.
    cheap = is_comparable(found.schema) and not wants_spark(stream.lake, found.changes_size)
    if cheap and has_large_rows(found):
        for end in _ends(stream, found)[:-1]:
            between(end)
    try:
        advance(until, deltas=deltas)
    except OutOfMemory:
        logger.info("The changes of %s are too large to apply at once.", stream.table.name)
        _in_halves(_ends(stream, found), between)
        advance(until, deltas=deltas)


def has_large_rows(found: Plan) -> bool:
    return _row_bytes(found) > LARGE_ROW_BYTES


def _in_halves(ends: list[int], advance: Callable[[int], None]) -> None:
    step = max(1, len(ends) // 2)
    while ends:
        try:
            advance(ends[:step][-1])
            ends = ends[step:]
        except OutOfMemory:
            if step == 1:
                raise
            step //= 2


def _row_bytes(found: Plan) -> int:
    """Give the average size of the table's rows or of its changes, whichever is more."""
    sides = found.base, found.files[len(found.base) :]
    data = [[file for file in side if not file.deletes_from] for side in sides]
    return max(
        sum(file.decoded_size or file.size for file in side) // (sum(f.rows for f in side) or 1)
        for side in data
    )


def _ends(stream: Stream, found: Plan) -> list[int]:
    """List the seqs that cut a plan's changes into steps of about STEP_BYTES."""
    first = found.reset.seq if found.reset else found.segments[0].after
    ends, size, row_bytes = [first] if found.reset else [], 0, _row_bytes(found)
    for changes in (each for segment in found.segments for each in segment.sets):
        stored = sum(file.memory for file in changes.files)
        # A partial image takes a whole row's memory once it is filled in.
        memory = max(stored, changes.rows * row_bytes) if changes.has_partial_images else stored
        if size and size + memory > STEP_BYTES:
            ends.append(changes.first_seq - 1)
            size = 0
        size += memory
        if memory > 2 * STEP_BYTES:
            ends += _cuts(stream, changes, max(1, STEP_BYTES // max(row_bytes, 1)))
    return [*(end for end in ends if first <= end < found.seq), found.seq]


def _cuts(stream: Stream, changes: ChangeSet, rows_each: int) -> Iterator[int]:
    """Yield seqs within a change set, none of them between an update's two images."""
    rows = pa.concat_tables(read_file(stream.lake, file, [OP, SEQ]) for file in changes.files)
    lasts = rows.filter(pc.invert(pc.is_in(rows[OP.name], from_strings(["update_before"]))))
    seqs = np.sort(np.from_dlpack(lasts[SEQ.name].combine_chunks()))
    each = max(1, rows_each * len(lasts) // len(rows))
    yield from seqs[each - 1 :: each].tolist()
