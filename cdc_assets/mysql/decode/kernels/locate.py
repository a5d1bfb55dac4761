"""Finding the cells of row images and of the binary protocol's rows."""

import numpy as np
import numpy.typing as npt

from cdc_assets.jit import Bytes, Int32s, Int64s, inline, kernel, load8
from cdc_assets.model.rows import DELETE as DELETED
from cdc_assets.model.rows import INSERT, UPDATE_AFTER, UPDATE_BEFORE
from cdc_assets.mysql.decode.kernels.cells import (
    DAMAGED,
    DIFF,
    MISSING,
    NULL,
    SIZE_BITS,
    bit,
    little,
    packed_integer,
)

WRITE, UPDATE, DELETE, PARTIAL_UPDATE = range(4)
# How a column is stored: the bytes of its length prefix, its size (the greatest, if it has a
# prefix), and its place among the JSON columns, counted from 1.
PREFIX, SIZE, JSON_NUMBER = range(3)
FULL_PACKET = 0xFFFFFF


@kernel
def locate_images(
    buffer: Bytes,
    starts: Int64s,
    ends: Int64s,
    kinds: Bytes,
    storage: Int64s,
    cells: Int64s,
    op: npt.NDArray[np.int8],
    images: Int32s,
) -> tuple[int, bool]:
    """Find the cells of row images. Return their count or DAMAGED, and whether any is partial.

    Images for which `cells` has no room are only counted.
    """
    width = len(storage)
    bitmap = (width + 7) >> 3
    json_bitmap = 0
    for column in range(width):
        json_bitmap = max(json_bitmap, (storage[column, JSON_NUMBER] + 7) >> 3)
    last = len(cells) - 1
    count = 0
    partial = False
    for event in range(len(starts)):
        end, kind, first = ends[event], kinds[event], count
        if starts[event] < 0 or end > len(buffer):
            return DAMAGED, False
        logged, before = packed_integer(buffer, starts[event], end)
        paired = kind in (UPDATE, PARTIAL_UPDATE)
        after = before + bitmap * paired
        at = after + bitmap
        if logged != width or at >= end:
            return DAMAGED, False
        before_count = _count_bits(buffer, before, width)
        after_count = _count_bits(buffer, after, width)
        if before_count == 0:
            return DAMAGED, False
        partial |= before_count < width or after_count < width
        second = False
        while at < end or second:
            row = min(count, last)
            diffs = -1
            if second and kind == PARTIAL_UPDATE:
                options, at = packed_integer(buffer, at, end)
                if options == 1:
                    diffs, at, partial = at, at + json_bitmap, True
                elif options != 0:
                    return DAMAGED, False
            present, values = (after, after_count) if second else (before, before_count)
            at = _locate_image(buffer, at, end, present, values, diffs, storage, cells, row)
            if at < 0:
                return DAMAGED, False
            if paired:
                op[row] = UPDATE_AFTER if second else UPDATE_BEFORE
            else:
                op[row] = INSERT if kind == WRITE else DELETED
            if second and values < width:
                for column in range(width):
                    if cells[row, column] == MISSING:
                        cells[row, column] = cells[row - 1, column]
            second = paired and not second
            count += 1
        images[event] = count - first
    return count, partial


@inline
def _count_bits(buffer: Bytes, at: int, width: int) -> int:
    count = index = 0
    while index < width:
        if index & 7 == 0 and index + 8 <= width and load8(buffer, at + (index >> 3)) == 0xFF:
            count, index = count + 8, index + 8
        else:
            count, index = count + bit(buffer, at, index), index + 1
    return count


@inline
def _locate_image(
    buffer: Bytes,
    at: int,
    end: int,
    present: int,
    values: int,
    diffs: int,
    storage: Int64s,
    cells: Int64s,
    row: int,
) -> int:
    nulls = at
    at += (values + 7) >> 3
    if at > end:
        return DAMAGED
    index = -1
    for column in range(len(storage)):
        if values < len(storage) and not bit(buffer, present, column):
            cells[row, column] = MISSING
            continue
        index += 1
        if bit(buffer, nulls, index):
            cells[row, column] = NULL
            continue
        prefix, size = storage[column, PREFIX], storage[column, SIZE]
        if prefix:
            if at + prefix > end:
                return DAMAGED
            greatest, size = size, little(buffer, at, prefix)
            at += prefix
            if size > greatest:
                return DAMAGED
        cell = at << SIZE_BITS | size
        if diffs >= 0:
            number = storage[column, JSON_NUMBER]
            if number and bit(buffer, diffs, number - 1):
                cell = DIFF - cell
        cells[row, column] = cell
        at += size
    return at if at <= end else DAMAGED


@kernel
def frame_rows(buffer: Bytes, at: int, end: int, starts: Int64s, ends: Int64s) -> tuple[int, int]:
    """Find the packets that each hold a whole row. Returns how many, and where they end."""
    count = 0
    while at + 5 <= end and count < len(starts):
        size = little(buffer, at, 3)
        if size == FULL_PACKET or at + 4 + size > end or load8(buffer, at + 4) != 0:
            break
        starts[count] = at + 4
        at += 4 + size
        ends[count] = at
        count += 1
    return count, at


@kernel
def locate_rows(buffer: Bytes, starts: Int64s, ends: Int64s, sizes: Int64s, cells: Int64s) -> int:
    """Find the cells of rows; `sizes` has 0 where values carry theirs. Return DAMAGED or 0."""
    for row in range(len(starts)):
        nulls, end = starts[row] + 1, ends[row]
        at = nulls + ((len(sizes) + 9) >> 3)
        if at > end:
            return DAMAGED
        for column in range(len(sizes)):
            if bit(buffer, nulls, column + 2):
                cells[row, column] = NULL
                continue
            size = sizes[column]
            if size == 0:
                size, at = packed_integer(buffer, at, end)
                if size < 0 or size > end:
                    return DAMAGED
            cells[row, column] = at << SIZE_BITS | size
            at += size
        if at != end:
            return DAMAGED
    return 0
