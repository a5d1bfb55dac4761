"""Turning cells into Arrow buffers, as a table with one row for each column directs."""

import numpy as np

from cdc_assets.jit import (
    Bytes,
    Int64s,
    below,
    copy,
    inline,
    kernel,
    load8,
    load32,
    routine,
    shift_right,
    store8,
    store16,
    store32,
    store64,
)
from cdc_assets.mysql.decode.kernels.addresses import put_inet4, put_inet6, put_uuid
from cdc_assets.mysql.decode.kernels.cells import DAMAGED, MAX_SIZE, big, little, signed, span
from cdc_assets.mysql.decode.kernels.moments import (
    DAY,
    NO_SUCH_DAY,
    days_since_epoch,
    put_moment,
    put_time,
    read_moment,
    read_time,
)
from cdc_assets.mysql.decode.kernels.numbers import (
    put,
    put_decimal_text,
    put_packed_decimal,
    store_decimal_text,
    store_packed_decimal,
)

# Conversions to values of a fixed WIDTH. A float is copied as UNSIGNED.
SIGNED, UNSIGNED, BITS, YEAR, PACKED_DECIMAL, DECIMAL_TEXT, MOMENT = range(7)
# Conversions to text and bytes. For those from PADDED on, WIDTH is the most that a value takes.
BYTES, UTF8, UNFILLED, ENUM, SET = range(7, 12)
PADDED, WIDE_DECIMAL, TIME_TEXT, IMPOSSIBLE_MOMENT, UUID, INET4, INET6 = range(12, 19)
# Only the validity bitmap: another kernel writes the values.
DEFERRED = 19

# The fields of a plan's row. DETAIL is a decimal's precision, a moment's encoding, or where
# the labels begin. SCALE is also the number of labels.
COLUMN, CONVERSION, WIDTH, DETAIL, SCALE = range(5)
# The fields of a layout's row: three places in the output, then what was found. ODD counts
# impossible dates and unknown labels, and is not 0 for UTF8 that is not all ASCII.
VALIDITY, VALUES, DATA, DATA_SIZE, NULLS, ODD = range(6)

# So many rows at a time stay in the processor's cache while each column is taken from them.
_TILE = 128
# Copying a fixed number of bytes is much faster, so each buffer has this much room to spare.
_SHORT = 32
_COMMA = ord(",")
_ONES_IN = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@kernel
def lay_out(buffer: Bytes, cells: Int64s, plan: Int64s, labels: Bytes, layout: Int64s) -> int:
    """Place each column's buffers in one output, and returns its size. `layout` comes zeroed."""
    rows = len(cells)
    for first in range(0, rows, _TILE):
        for index in range(len(plan)):
            column, conversion = plan[index, COLUMN], plan[index, CONVERSION]
            if conversion < BYTES:
                continue
            total = 0
            for row in range(first, min(first + _TILE, rows)):
                cell = cells[row, column]
                if cell < 0:
                    continue
                at, size = span(cell)
                if conversion in (ENUM, SET):
                    size = _put_labels(labels, -1, little(buffer, at, size), plan, index, labels)
                elif PADDED <= conversion < DEFERRED:
                    size = plan[index, WIDTH]
                total += max(size, 0)
            layout[index, DATA_SIZE] += total
    end = 0
    for index in range(len(plan)):
        conversion = plan[index, CONVERSION]
        if layout[index, DATA_SIZE] > MAX_SIZE:
            return DAMAGED
        layout[index, VALIDITY] = end
        layout[index, VALUES] = end = _align(end + ((rows + 7) >> 3))
        end += rows * plan[index, WIDTH] if conversion < BYTES else 4 * (rows + 1)
        layout[index, DATA] = end = _align(end)
        if BYTES <= conversion < DEFERRED:
            end = _align(end + layout[index, DATA_SIZE] + _SHORT)
            layout[index, DATA_SIZE] = 0
    return end


@inline
def _align(at: int) -> int:
    return (at + 63) & -64


@kernel
def fill(
    buffer: Bytes, cells: Int64s, plan: Int64s, labels: Bytes, layout: Int64s, out: Bytes
) -> int:
    """Convert the cells. Return the index of a damaged column, or else the number of columns."""
    for index in range(len(plan)):
        if plan[index, CONVERSION] >= BYTES:
            store32(out, layout[index, VALUES], 0)
    for first in range(0, len(cells), _TILE):
        last = min(first + _TILE, len(cells))
        for index in range(len(plan)):
            conversion = plan[index, CONVERSION]
            _fill_validity(cells, first, last, plan[index, COLUMN], layout, index, out)
            sound = True
            if conversion <= YEAR:
                _fill_integers(buffer, cells, first, last, plan, layout, index, out)
            elif conversion <= DECIMAL_TEXT:
                sound = _fill_decimals(buffer, cells, first, last, plan, layout, index, out)
            elif conversion == MOMENT:
                _fill_moments(buffer, cells, first, last, plan, layout, index, out)
            elif conversion <= UTF8:
                _fill_bytes(buffer, cells, first, last, plan, layout, index, out)
            elif conversion != DEFERRED:
                sound = _fill_text(buffer, cells, first, last, plan, labels, layout, index, out)
            if not sound:
                return index
    return len(plan)


@inline
def _fill_validity(
    cells: Int64s, first: int, last: int, column: int, layout: Int64s, index: int, out: Bytes
) -> None:
    # With a fixed count, the inner loop is unrolled rather than made into slow vector gathers.
    nulls, start = 0, first
    while start < last:
        byte = 0
        if start + 8 <= last:
            for offset in range(8):
                byte |= (cells[start + offset, column] < 0) << offset
        else:
            for row in range(start, last):
                byte |= (cells[row, column] < 0) << (row - start)
        store8(out, layout[index, VALIDITY] + (start >> 3), ~byte)
        nulls, start = nulls + _ONES_IN[byte], start + 8
    layout[index, NULLS] += nulls


@inline
def _set_null(layout: Int64s, index: int, row: int, out: Bytes) -> None:
    at = layout[index, VALIDITY] + (row >> 3)
    store8(out, at, load8(out, at) & ~(1 << (row & 7)))
    layout[index, NULLS] += 1
    layout[index, ODD] += 1


@inline
def _store(out: Bytes, to: int, width: int, value: int) -> None:
    if width >= 8:
        store64(out, to, value)
        if width == 16:
            store64(out, to + 8, 0)
    elif width == 4:
        store32(out, to, value)
    elif width == 2:
        store16(out, to, value)
    else:
        store8(out, to, value)


@routine
def _fill_integers(
    buffer: Bytes,
    cells: Int64s,
    first: int,
    last: int,
    plan: Int64s,
    layout: Int64s,
    index: int,
    out: Bytes,
) -> None:
    column, conversion, width = plan[index, COLUMN], plan[index, CONVERSION], plan[index, WIDTH]
    values = layout[index, VALUES]
    for row in range(first, last):
        value = 0
        if cells[row, column] >= 0:
            at, size = span(cells[row, column])
            size = min(size, 8)
            value = big(buffer, at, size) if conversion == BITS else little(buffer, at, size)
            if conversion == SIGNED:
                value = signed(value, size)
            elif conversion == YEAR and value:
                value += 1900
        _store(out, values + row * width, width, value)


@routine
def _fill_decimals(
    buffer: Bytes,
    cells: Int64s,
    first: int,
    last: int,
    plan: Int64s,
    layout: Int64s,
    index: int,
    out: Bytes,
) -> bool:
    column, precision, scale = plan[index, COLUMN], plan[index, DETAIL], plan[index, SCALE]
    packed, values = plan[index, CONVERSION] == PACKED_DECIMAL, layout[index, VALUES]
    sound = True
    for row in range(first, last):
        at, size = span(cells[row, column])
        if at < 0:
            _store(out, values + row * 16, 16, 0)
        elif packed:
            sound &= store_packed_decimal(out, values + row * 16, buffer, at, precision, scale)
        else:
            sound &= store_decimal_text(out, values + row * 16, buffer, at, size, precision, scale)
    return sound


@routine
def _fill_moments(
    buffer: Bytes,
    cells: Int64s,
    first: int,
    last: int,
    plan: Int64s,
    layout: Int64s,
    index: int,
    out: Bytes,
) -> None:
    column, encoding, scale = plan[index, COLUMN], plan[index, DETAIL], plan[index, SCALE]
    width, values = plan[index, WIDTH], layout[index, VALUES]
    for row in range(first, last):
        value = 0
        at, size = span(cells[row, column])
        if at >= 0:
            date, clock = read_moment(encoding, buffer, at, size, scale)
            days = days_since_epoch(date)
            if days == NO_SUCH_DAY:
                _set_null(layout, index, row, out)
            else:
                value = days if width == 4 else days * DAY + clock
        _store(out, values + row * width, width, value)


@routine
def _fill_bytes(
    buffer: Bytes,
    cells: Int64s,
    first: int,
    last: int,
    plan: Int64s,
    layout: Int64s,
    index: int,
    out: Bytes,
) -> None:
    column, offsets, data = plan[index, COLUMN], layout[index, VALUES], layout[index, DATA]
    to = start = data + layout[index, DATA_SIZE]
    for row in range(first, last):
        at, size = span(cells[row, column])
        if at >= 0:
            if size <= _SHORT and at + _SHORT <= len(buffer):
                copy(out, to, buffer, at, _SHORT)
            else:
                copy(out, to, buffer, at, size)
            to += size
        store32(out, offsets + 4 * row + 4, to - data)
    layout[index, DATA_SIZE] = to - data
    if plan[index, CONVERSION] == UTF8:
        store32(out, to, 0)
        seen = 0
        for word in range((to - start + 3) >> 2):
            seen |= load32(out, start + 4 * word)
        layout[index, ODD] |= seen & 0x80808080


@routine
def _fill_text(
    buffer: Bytes,
    cells: Int64s,
    first: int,
    last: int,
    plan: Int64s,
    labels: Bytes,
    layout: Int64s,
    index: int,
    out: Bytes,
) -> bool:
    column, conversion, width = plan[index, COLUMN], plan[index, CONVERSION], plan[index, WIDTH]
    detail, scale = plan[index, DETAIL], plan[index, SCALE]
    offsets, data = layout[index, VALUES], layout[index, DATA]
    to = data + layout[index, DATA_SIZE]
    for row in range(first, last):
        at, size = span(cells[row, column])
        if at < 0:
            pass
        elif conversion in (ENUM, SET):
            size = _put_labels(out, to, little(buffer, at, size), plan, index, labels)
            if size < 0:
                _set_null(layout, index, row, out)
            to += max(size, 0)
        elif conversion == PADDED:
            copy(out, to, buffer, at, size)
            for pad in range(size, width):
                store8(out, to + pad, 0)
            to += width
        elif conversion == UNFILLED:
            to = put_decimal_text(out, to, buffer, at, size)
        elif conversion == WIDE_DECIMAL:
            to = put_packed_decimal(out, to, buffer, at, detail, scale)
        elif conversion == TIME_TEXT:
            to = put_time(out, to, read_time(detail, buffer, at, size, scale), scale)
        elif conversion == IMPOSSIBLE_MOMENT:
            date, clock = read_moment(detail, buffer, at, size, scale)
            if days_since_epoch(date) == NO_SUCH_DAY:
                to = put_moment(out, to, date, clock, scale)
            else:
                _set_null(layout, index, row, out)
        elif conversion == UUID:
            to = put_uuid(out, to, buffer, at, size)
        elif conversion == INET4:
            to = put_inet4(out, to, buffer, at, size)
        else:
            to = put_inet6(out, to, buffer, at, size)
        if to < 0:
            return False
        store32(out, offsets + 4 * row + 4, to - data)
    layout[index, DATA_SIZE] = to - data
    return True


@inline
def _put_labels(out: Bytes, to: int, value: int, plan: Int64s, index: int, labels: Bytes) -> int:
    """Write an ENUM's or SET's text, unless `to` is negative, and return its size.

    `labels` holds, for each label, its place in `labels` and its size. DAMAGED means unknown.
    """
    is_set, count = plan[index, CONVERSION] == SET, plan[index, SCALE]
    total, number, first = 0, 0 if is_set else value - 1, True
    members = value if is_set else min(value, 1)
    while members:
        if members & 1:
            if not below(number, count):
                return DAMAGED
            entry = plan[index, DETAIL] + 8 * number
            at, size = load32(labels, entry), load32(labels, entry + 4)
            if size > MAX_SIZE:
                return DAMAGED
            if not first:
                total += 1
                if to >= 0:
                    put(out, to + total - 1, _COMMA)
            if to >= 0:
                copy(out, to + total, labels, at, size)
            total += size
            first = total == 0
        members, number = shift_right(members, 1), number + 1
    return total
