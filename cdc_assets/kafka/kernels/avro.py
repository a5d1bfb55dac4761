"""Transcoding Avro records to JSON, by a program that is made from their schema.

Each step of a program is an operation, its argument, and the start and size of the text that is
written before it, such as a field's name. Bytes become base64.
"""

from cdc_assets.jit import (
    Bytes,
    Int32s,
    Int64s,
    copy,
    inline,
    kernel,
    load8,
    load32,
    load64,
    quotient,
    routine,
    shift_right,
    store8,
    store32,
    store64,
)
from cdc_assets.kafka.kernels.codings import put_base64
from cdc_assets.kafka.kernels.tokens import BACKSLASH, COMMA, QUOTE, plain_end

# FIXED's argument is its size, and JUMP's a step. SWITCH reads which of the so many steps that
# follow it comes next. OPEN begins an array or a map, and ITEM jumps once it has no more items.
STOP, LONG, FLOAT, DOUBLE, STRING, BYTES, FIXED, BOOLEAN, SWITCH, JUMP, OPEN, ITEM = range(12)
# A float is left as this many spaces, for Arrow to format it and `fill_floats` to put it there.
FLOAT_WIDTH = 32
MALFORMED, NO_ROOM = -1, -2
_TRUE, _FALSE, _SPACES, _UNICODE = (
    int.from_bytes(word, "little") for word in (b"true", b"false", b" " * 8, b"\\u00")
)
_MINUS, _ZERO, _A = b"-0a"


@inline
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read an integer and where it ends, which is past `end` if it is malformed."""
    bits, shift = 0, 0
    while at < end and shift < 64:
        byte = load8(data, at)
        bits, shift, at = bits | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return shift_right(bits, 1) ^ -(bits & 1), at
    return 0, end + 1


@inline
def _put_integer(out: Bytes, to: int, number: int) -> int:
    if number < 0:
        store8(out, to, _MINUS)
        to, number = to + 1, -number
    end, rest = to + 1, quotient(number, 10)
    while rest:
        end, rest = end + 1, quotient(rest, 10)
    for at in range(end - 1, to - 1, -1):
        rest = quotient(number, 10)
        store8(out, at, _ZERO + number - 10 * rest)
        number = rest
    return end


@inline
def _put_escaped(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    while True:
        stop = min(end, plain_end(data, at, min(end + 7, len(data))))
        copy(out, to, data, at, stop - at)
        to += stop - at
        if stop == end:
            return to
        byte, at = load8(data, stop), stop + 1
        if byte < 32:
            store32(out, to, _UNICODE)
            store8(out, to + 4, _ZERO + (byte >> 4))
            to, byte = to + 5, byte & 15
            byte += _ZERO if byte < 10 else _A - 10
        elif byte in (QUOTE, BACKSLASH):
            store8(out, to, BACKSLASH)
            to += 1
        store8(out, to, byte)
        to += 1


@routine
def _record(
    data: Bytes,
    at: int,
    end: int,
    program: Int32s,
    texts: Bytes,
    stack: Int64s,
    floats: Int64s,
    count: int,
    out: Bytes,
    to: int,
) -> tuple[int, int]:
    """Transcode one record. Return where its JSON ends or a fault, and the count of floats."""
    step, depth = 0, 0
    while at <= end:
        operation, argument, size = program[step, 0], int(program[step, 1]), int(program[step, 3])
        if to + size + 2 * FLOAT_WIDTH > len(out) or count == len(floats):
            return NO_ROOM, count
        copy(out, to, texts, int(program[step, 2]), size)
        to, step = to + size, step + 1
        if operation == JUMP:
            step = argument
        elif operation == LONG:
            number, at = _varint(data, at, end)
            to = _put_integer(out, to, number)
        elif operation == SWITCH:
            number, at = _varint(data, at, end)
            if not 0 <= number < argument:
                break
            step += number
        elif operation in (STRING, BYTES, FIXED):
            size, at = (argument, at) if operation == FIXED else _varint(data, at, end)
            if not 0 <= size <= end - at:
                break
            if to + 6 * size + FLOAT_WIDTH > len(out):
                return NO_ROOM, count
            store8(out, to, QUOTE)
            if operation == STRING:
                to = _put_escaped(out, to + 1, data, at, at + size)
            else:
                to = put_base64(out, to + 1, data, at, at + size)
            store8(out, to, QUOTE)
            at, to = at + size, to + 1
        elif operation in (FLOAT, DOUBLE):
            size = 4 if operation == FLOAT else 8
            if at + size > end:
                break
            floats[count, 0], floats[count, 1] = to, size
            floats[count, 2] = load32(data, at) if operation == FLOAT else load64(data, at)
            for index in range(0, FLOAT_WIDTH, 8):
                store64(out, to + index, _SPACES)
            at, to, count = at + size, to + FLOAT_WIDTH, count + 1
        elif operation == BOOLEAN:
            if at == end or load8(data, at) > 1:
                break
            store64(out, to, _TRUE if load8(data, at) else _FALSE)
            at, to = at + 1, to + (4 if load8(data, at) else 5)
        elif operation == OPEN:
            # The items left in this block, and where the first item's JSON starts.
            depth += 1
            stack[depth, 0], stack[depth, 1] = 0, to
        elif operation == ITEM:
            if not stack[depth, 0]:
                number, at = _varint(data, at, end)
                if number < 0:
                    # The block's size in bytes follows.
                    number, at = -number, _varint(data, at, end)[1]
                if not 0 <= number <= end - at:
                    break
                stack[depth, 0] = number
            if not stack[depth, 0]:
                step, depth = argument, depth - 1
                continue
            stack[depth, 0] -= 1
            if to > stack[depth, 1]:
                store8(out, to, COMMA)
                to += 1
        else:
            return (to if at == end else MALFORMED), count
    return MALFORMED, count


@kernel
def to_json(
    data: Bytes,
    bounds: Int32s,
    skipped: int,
    program: Int32s,
    texts: Bytes,
    stack: Int64s,
    floats: Int64s,
    ends: Int32s,
    out: Bytes,
) -> int:
    """Transcode each record, from `skipped` bytes in. A malformed one gives no text.

    `floats` gets each one's place, size and bits. Returns how many there are, or NO_ROOM.
    """
    to, count = 0, 0
    for row in range(1, len(bounds)):
        at, end = int(bounds[row - 1]) + skipped, int(bounds[row])
        stop, more = _record(data, at, end, program, texts, stack, floats, count, out, to)
        if stop == NO_ROOM:
            return NO_ROOM
        if stop != MALFORMED:
            to, count = stop, more
        ends[row] = to
    return count


@kernel
def fill_floats(data: Bytes, bounds: Int32s, places: Int64s, out: Bytes) -> int:
    for row in range(len(places)):
        size = min(FLOAT_WIDTH, int(bounds[row + 1] - bounds[row]))
        copy(out, places[row], data, int(bounds[row]), size)
    return 0
