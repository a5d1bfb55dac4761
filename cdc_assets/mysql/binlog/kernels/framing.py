"""Finding the events in a dump's packets, and checking their checksums."""

import zlib

import numpy as np

from cdc_assets.jit import Bytes, inline, kernel, load8, load32, load64, store8, store64
from cdc_assets.mysql.binlog.kernels.layout import (
    FORMAT,
    HEADER,
    MAX_EVENT,
    NEXT_AT,
    PAYLOAD,
    SIZE_AT,
    TYPE_AT,
    ZIPPED_LAST,
    ZIPPED_QUERY,
    Record,
    Records,
    fields,
)
from cdc_assets.mysql.connection import MAX_PACKET

# `at` is the first packet not yet framed. `packed` is the type of any compressed event framed.
FRAMING = fields("at count sequence checksums packed")
MORE, ENDED, REFUSED, BAD_PACKET, BAD_CHECKSUM = range(5)

_MAX_FINGERPRINTED = 1 << 16


def _crc_tables() -> Bytes:
    """Compute what each byte adds to the CRC, at each of 32 distances from the end."""
    tables = np.empty((32, 256), np.uint32)
    tables[0] = [zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)]
    for distance in range(1, 32):
        tables[distance] = tables[distance - 1] >> 8 ^ tables[0][tables[distance - 1] & 255]
    return tables.view(np.uint8).ravel()


CRC_TABLES = _crc_tables()


@inline
def _crc_of_word(tables: Bytes, word: int, distance: int) -> int:
    crc = 0
    for index in range(8):
        crc ^= load32(tables, (distance + 7 - index) * 1024 + (word >> 8 * index & 255) * 4)
    return crc


@inline
def crc32(tables: Bytes, buffer: Bytes, at: int, end: int) -> int:
    crc = 0xFFFFFFFF
    if at + 512 <= end:
        # Four braids, each of every fourth word, need not wait for each other.
        first, second, third, fourth = crc, 0, 0, 0
        while at + 64 <= end:
            first = _crc_of_word(tables, load64(buffer, at) ^ first, 24)
            second = _crc_of_word(tables, load64(buffer, at + 8) ^ second, 24)
            third = _crc_of_word(tables, load64(buffer, at + 16) ^ third, 24)
            fourth = _crc_of_word(tables, load64(buffer, at + 24) ^ fourth, 24)
            at += 32
        crc = 0
        for braid in (first, second, third, fourth):
            crc = _crc_of_word(tables, load64(buffer, at) ^ braid ^ crc, 0)
            at += 8
    while at + 16 <= end:
        later = _crc_of_word(tables, load64(buffer, at + 8), 0)
        crc = _crc_of_word(tables, load64(buffer, at) ^ crc, 8) ^ later
        at += 16
    if at + 8 <= end:
        crc = _crc_of_word(tables, load64(buffer, at) ^ crc, 0)
        at += 8
    while at < end:
        crc = load32(tables, ((crc ^ load8(buffer, at)) & 255) * 4) ^ crc >> 8
        at += 1
    return crc ^ 0xFFFFFFFF


@inline
def _join(buffer: Bytes, first: int, after: int) -> None:
    """Close the gaps that the headers of a large event's further packets leave in it."""
    to = at = first + 4 + MAX_PACKET
    while at < after:
        end = min(at + 4 + MAX_PACKET, after)
        at += 4
        while at + 8 <= end:
            store64(buffer, to, load64(buffer, at))
            at, to = at + 8, to + 8
        while at < end:
            store8(buffer, to, load8(buffer, at))
            at, to = at + 1, to + 1


@kernel
def frame(state: Record, buffer: Bytes, events: Records, tables: Bytes) -> int:
    """List the buffer's whole events. There must be room for one in every HEADER bytes."""
    state.at = state.count = state.packed = 0
    while True:
        first = after = state.at
        sequence, total, size = state.sequence, 0, MAX_PACKET
        while size == MAX_PACKET:
            if after + 4 > len(buffer):
                return MORE
            size = load32(buffer, after) & MAX_PACKET
            # A server that shuts down numbers its last words anew.
            if total == 0 and after + 4 < len(buffer) and load8(buffer, after + 4) == 0xFF:
                return REFUSED if after + 4 + size <= len(buffer) else MORE
            if load8(buffer, after + 3) != sequence & 255 or total > MAX_EVENT:
                return BAD_PACKET
            sequence, total, after = sequence + 1, total + size, after + 4 + size
        if after > len(buffer):
            return MORE
        if 0 < total < 9 and load8(buffer, first + 4) == 0xFE:
            return ENDED
        start, size = first + 5, total - 1
        if size < HEADER or load8(buffer, first + 4) or load32(buffer, start + SIZE_AT) != size:
            return BAD_PACKET
        _join(buffer, first, after)

        end, kind = start + size, load8(buffer, start + TYPE_AT)
        if kind == FORMAT:
            state.checksums = load8(buffer, end - 5) != 0
        crc = crc32(tables, buffer, start, end - 4)
        if state.checksums:
            end -= 4
            if crc != load32(buffer, end) or end < start + HEADER:
                return BAD_CHECKSUM
        if kind == PAYLOAD or ZIPPED_QUERY <= kind <= ZIPPED_LAST:
            state.packed = kind

        event = events[state.count]
        event["start"], event["end"], event["size"] = start, end, size
        event["next"] = load32(buffer, start + NEXT_AT)
        event["crc"] = crc if size <= _MAX_FINGERPRINTED else -1
        state.at, state.sequence = after, sequence
        state.count += 1
