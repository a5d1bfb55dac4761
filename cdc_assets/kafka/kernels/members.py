"""Finding the members of JSON documents, and copying their values into Arrow's buffers.

An array's items count as members without a name. A span is a start, an end and a name's index.
"""

from cdc_assets.jit import (
    Bytes,
    Int32s,
    Int64s,
    copy,
    inline,
    kernel,
    load8,
    load64,
    store8,
    store64,
)
from cdc_assets.jit.text import put_utf8
from cdc_assets.kafka.kernels.tokens import (
    ARRAY,
    BACKSLASH,
    CLOSING,
    COMMA,
    MALFORMED,
    NULL,
    OBJECT,
    QUOTE,
    after_name,
    escape,
    peek,
    plain_end,
    skip_space,
    string_end,
    value_end,
)

START, END, NAME = 0, 1, 2
# `gather` may write this many bytes past a value.
SLACK = 32


@inline
def _repeat_end(data: Bytes, at: int, end: int, spans: Int32s, index: int) -> int:
    """Find where the bytes of that span end if they come again here, or else return 0."""
    start = spans[index, START]
    size = int(spans[index, END] - start)
    if at + size > end:
        return 0
    done = 0
    while done + 8 <= size and load64(data, at + done) == load64(data, start + done):
        done += 8
    while done < size and load8(data, at + done) == load8(data, start + done):
        done += 1
    return at + size if done == size else 0


@kernel
def split(
    data: Bytes,
    bounds: Int32s,
    stack: Bytes,
    kinds: Int32s,
    firsts: Int32s,
    spans: Int32s,
    names: Int32s,
) -> int:
    """Find each document's first byte or fault, and first member. Return how many names there
    are, or -1 if `spans` or `names` is too short.

    A name, object or array that the document before has in the same place is not read again, and
    keeps that span. So a schema in every message costs little.
    """
    count, named, last, last_end = 0, 0, 0, 0
    firsts[0] = 0
    for row in range(len(kinds)):
        end, first = int(bounds[row + 1]), count
        at = skip_space(data, int(bounds[row]), end)
        kind = peek(data, at, end)
        more = kind in (OBJECT, ARRAY)
        at = skip_space(data, at + 1, end) if more else value_end(data, at, end, stack)
        if more and peek(data, at, end) == kind + CLOSING:
            at, more = at + 1, False
        while more:
            if count == len(spans) or named == len(names):
                return -1
            like, name, stop = last + count - first, -1, 0
            if kind == OBJECT:
                if like < last_end and spans[like, NAME] >= 0:
                    name = spans[like, NAME]
                    stop = _repeat_end(data, at, end, names, name)
                if not stop:
                    name, stop = named, string_end(data, at, end)
                    names[name, START], names[name, END] = at, stop
                    named += stop > 0
                at = after_name(data, stop, end)
                if at < 0:
                    break
            stop = 0
            if like < last_end and peek(data, at, end) in (OBJECT, ARRAY):
                stop = _repeat_end(data, at, end, spans, like)
            if stop:
                spans[count, START], spans[count, END] = spans[like, START], spans[like, END]
            else:
                stop = value_end(data, at, end, stack)
                spans[count, START], spans[count, END] = at, stop
            spans[count, NAME], count, at = name, count + 1, stop
            if at < 0:
                break
            at = skip_space(data, at, end)
            byte = peek(data, at, end)
            more = byte == COMMA
            at = skip_space(data, at + 1, end) if more or byte == kind + CLOSING else MALFORMED
        if at >= 0 and skip_space(data, at, end) == end:
            kinds[row] = kind
            if count > first:
                last, last_end = first, count
        else:
            kinds[row], count = min(at, MALFORMED), first
        firsts[row + 1] = count
    return named


@kernel
def list_names(
    firsts: Int32s, spans: Int32s, rows: Int64s, codes: Int32s, slots: Int32s, found: Int32s
) -> int:
    """Give a slot to each code of these objects' names as it first comes, while `found` has room
    for that name. Returns how many there are."""
    count = 0
    for row in rows:
        for member in range(firsts[row], firsts[row + 1]):
            name = spans[member, NAME]
            if name >= 0 and slots[codes[name]] < 0 and count < len(found):
                slots[codes[name]], found[count] = count, name
                count += 1
    return count


@kernel
def place(
    firsts: Int32s, spans: Int32s, rows: Int64s, codes: Int32s, slots: Int32s, places: Int32s
) -> int:
    """Find the member of each slot and row. Return how many found no place of their own."""
    left = 0
    for index in range(len(rows)):
        for member in range(firsts[rows[index]], firsts[rows[index] + 1]):
            slot = slots[codes[spans[member, NAME]]] if spans[member, NAME] >= 0 else -1
            if slot >= 0 and places[slot, index] < 0:
                places[slot, index] = member
            else:
                left += 1
    return left


@kernel
def measure(data: Bytes, spans: Int32s, members: Int32s, kinds: Bytes) -> int:
    """Note each value's first byte, or 0 for member -1. Return the size of them all.

    In a loop this short the cache misses overlap, which spares `gather` most of its time.
    """
    size = 0
    for index in range(len(members)):
        member, kind = members[index], 0
        if member >= 0:
            size += spans[member, END] - spans[member, START]
            kind = load8(data, spans[member, START])
        kinds[index] = kind
    return size


@inline
def _put(out: Bytes, to: int, data: Bytes, at: int, size: int) -> None:
    """Copy bytes. Most values are short, and a call to memcpy would cost more than they do."""
    if size <= SLACK and at + SLACK <= len(data):
        for step in range(0, SLACK, 8):
            store64(out, to + step, load64(data, at + step))
    else:
        copy(out, to, data, at, size)


@inline
def _put_content(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    """Copy a string's content, from after its opening quote."""
    while True:
        stop = plain_end(data, at, len(data))
        _put(out, to, data, at, stop - at)
        to, byte = to + stop - at, load8(data, stop)
        if byte == QUOTE:
            return to
        if byte == BACKSLASH:
            code, at = escape(data, stop, end)
            to = put_utf8(out, to, code)
        else:
            store8(out, to, byte)
            to, at = to + 1, stop + 1


@inline
def _put_compact(out: Bytes, to: int, data: Bytes, at: int, end: int) -> int:
    """Copy JSON without spaces, and with no escapes for characters beyond ASCII."""
    quoted = False
    while at < end:
        byte = load8(data, at)
        code, stop = escape(data, at, end) if byte == BACKSLASH else (0, at + 1)
        quoted ^= byte == QUOTE
        if code >= 0x80:
            to = put_utf8(out, to, code)
        elif quoted or byte > 32:
            copy(out, to, data, at, stop - at)
            to += stop - at
        at = stop
    return to


@kernel
def gather(
    data: Bytes,
    spans: Int32s,
    members: Int32s,
    as_sent: int,
    kinds: Bytes,
    ends: Int32s,
    out: Bytes,
) -> int:
    """Copy each value's text. A null has none."""
    to = 0
    ends[0] = 0
    for index in range(len(members)):
        member, kind = members[index], kinds[index]
        if kind:
            at, end = int(spans[member, START]), int(spans[member, END])
            if kind == QUOTE and not as_sent:
                to = _put_content(out, to, data, at + 1, end)
            elif kind in (OBJECT, ARRAY) and not as_sent:
                to = _put_compact(out, to, data, at, end)
            elif kind != NULL:
                _put(out, to, data, at, end - at)
                to += end - at
        ends[index + 1] = to
    return to
