"""Sorting large rows on disk by their keys alone, since DuckDB would hold thousands at once."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from cdc_assets.model.arrow import from_numpy

_PLACE = "_cdc_place"


def sorted_on_disk(
    tables: Iterator[pa.Table], key: Sequence[str], scratch: tuple[Path, Path], piece_bytes: int
) -> Iterator[pa.Table]:
    """Yield the rows of at least one table in pieces, sorted with NULL first."""
    unsorted, divided = scratch
    first, keys, sizes = next(tables), [], []
    with pa.ipc.new_file(str(unsorted), first.schema) as writer:
        for table in filter(len, itertools.chain([first], tables)):
            writer.write_table(table.combine_chunks())
            # A copy, which lets go of the other columns.
            keys.append(table.select(key).take(from_numpy(np.arange(len(table)))))
            sizes.append(table.nbytes)
    if not keys:
        unsorted.unlink()
        return
    count = sum(map(len, keys))
    numbered = pa.concat_tables(keys).append_column(_PLACE, from_numpy(np.arange(count)))
    ways = [(name, "ascending", "at_start") for name in key]
    places = np.argsort(np.from_dlpack(numbered.sort_by(ways)[_PLACE].combine_chunks()))
    rows_each = max(1, piece_bytes * count // sum(sizes))
    # By piece, the numbers of its batches in the second file.
    batches, serial, start = defaultdict(list), itertools.count(), 0
    schema = first.schema.append(pa.field(_PLACE, pa.int64()))
    with pa.OSFile(str(unsorted)) as file, pa.ipc.new_file(str(divided), schema) as writer:
        reader = pa.ipc.open_file(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            own, start = places[start : start + len(batch)], start + len(batch)
            batch = batch.append_column(_PLACE, from_numpy(own)).sort_by(_PLACE)
            pieces = np.unique(np.sort(own) // rows_each, return_index=True, return_counts=True)
            for piece, offset, length in zip(*pieces, strict=True):
                writer.write_batch(batch.slice(offset, length))
                batches[piece].append(next(serial))
    unsorted.unlink()
    with pa.OSFile(str(divided)) as file:
        reader = pa.ipc.open_file(file)
        for _, numbers in sorted(batches.items()):
            rows = pa.Table.from_batches(map(reader.get_batch, numbers))
            yield rows.sort_by(_PLACE).drop_columns(_PLACE)
    divided.unlink()
