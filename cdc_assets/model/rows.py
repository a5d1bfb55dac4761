"""Rows on their way from a source to the lake, before any mask."""

from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from cdc_assets.model.definition import TableName

OPS = ("insert", "update_before", "update_after", "delete")
INSERT, UPDATE_BEFORE, UPDATE_AFTER, DELETE = range(4)


@dataclass
class Rows:
    # One for each column of the table's definition, in its lake type (see `model.arrow`).
    columns: list[pa.Array]
    # By column index, text for the values that the lake type cannot hold, and null for the
    # others: a zero date as MySQL writes it, or in hex a key's text that UTF-8 does not keep.
    raw: dict[int, pa.Array] = field(default_factory=dict)
    # They come from the lake, so their masks have been applied.
    masked: bool = False

    def __len__(self) -> int:
        return len(self.columns[0])


@dataclass
class Changes:
    """One table's row images in a block. An update's two images are neighbours."""

    table: TableName
    rows: Rows
    op: npt.NDArray[np.int8]
    # Each image's place among all those of the block, rising.
    ordinal: npt.NDArray[np.int64]
    # Each image's index into the block's events.
    event: npt.NDArray[np.int32]
    # Rows by columns: true where a partial image left the column out. None if all are whole.
    missing: npt.NDArray[np.bool_] | None = None
    # True for an update's second image if the columns that it left out may have changed too.
    unsure: npt.NDArray[np.bool_] | None = None


@dataclass
class Block:
    """A stretch of a source's log, with its images split by table."""

    # Every ordinal is below this.
    count: int
    tables: list[Changes]
    # These have one item for each event or message, in log order. Text may be in a dictionary.
    source_ts: npt.NDArray[np.int64]  # microseconds, UTC
    gtid: pa.Array
    file: pa.Array
    pos: npt.NDArray[np.int64]
    repair: bool = False
