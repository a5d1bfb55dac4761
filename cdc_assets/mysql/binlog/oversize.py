"""Passing over an event that is too large to hold. A stub takes its place."""

from collections.abc import Callable

import numpy as np

from cdc_assets.jit import Bytes
from cdc_assets.mysql.binlog.kernels import layout
from cdc_assets.mysql.binlog.kernels.layout import HEADER, TYPE_AT
from cdc_assets.mysql.binlog.kernels.splicing import unzipped_kind

# No server writes this type. It stands for a statement.
LONG_STATEMENT = 255
# So much of an event tells what its stub needs.
HEAD_BYTES = 1 << 10
# A row takes a little more in the log than in a SELECT's answer, which must refuse it too.
_SLACK = 1 << 16
_ROWS = (*range(layout.WRITE_V1, layout.DELETE_V1 + 1), layout.PARTIAL_ROWS)
_ROWS += (*range(layout.WRITE_V2, layout.DELETE_V2 + 1),)
_UPDATES = (layout.WRITE_V1 + 1, layout.WRITE_V2 + 1, layout.PARTIAL_ROWS)


def stub_of(head: Bytes, size: int, max_row_size: int) -> Bytes | None:
    """Make the stub of an oversized event, or return None if the event is to be read."""
    kind = int(head[TYPE_AT])
    if layout.ZIPPED_QUERY <= kind <= layout.ZIPPED_LAST:
        kind = unzipped_kind(kind)
    images = 2 if kind in _UPDATES else 1
    # A compressed transaction's size is not that of a row.
    if kind == layout.PAYLOAD or size <= max_row_size * images + _SLACK:
        return None
    stub = head[:HEAD_BYTES].copy()
    stub[TYPE_AT] = LONG_STATEMENT if kind in (layout.QUERY, layout.LOAD_QUERY) else kind
    if kind in _ROWS:
        extra = int.from_bytes(stub[HEADER + 8 : HEADER + 10].tobytes(), "little")
        return stub[: HEADER + 8 + (extra if kind >= layout.WRITE_V2 else 0)]
    return stub


def discard(read_into: Callable[[memoryview], int], count: int) -> bool:
    """Skip `count` bytes. Return False if there were not so many."""
    scratch = np.empty(1 << 20, np.uint8).data
    while count and (read := read_into(scratch[:count])):
        count -= read
    return not count
