"""Binlog events, and where they lie in a buffer."""

from typing import Any

import numpy as np
import numpy.typing as npt

from cdc_assets.jit import Bytes, inline, load8

# The header: seconds (4), type (1), server_id (4), size (4), next offset (4), flags (2).
HEADER, TYPE_AT, SERVER_AT, SIZE_AT, NEXT_AT, FLAGS_AT = 19, 4, 5, 9, 13, 17
ARTIFICIAL, IGNORABLE = 0x20, 0x80
# No server sends more than max_allowed_packet, which ends at 1 GB.
MAX_EVENT = 2**30 + 2**20

QUERY, STOP, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP = 2, 3, 4, 15, 16, 18, 19
WRITE_V1, DELETE_V1, INCIDENT, HEARTBEAT, WRITE_V2, DELETE_V2 = 23, 25, 26, 27, 30, 32
GTID, ANONYMOUS_GTID, XA_PREPARE, PARTIAL_ROWS, PAYLOAD, TAGGED_GTID = 33, 34, 38, 39, 40, 42
ANNOTATE, START_ENCRYPTION = 160, 164
MARIADB_GTID, ZIPPED_QUERY, ZIPPED_WRITE_V1, ZIPPED_WRITE_V2, ZIPPED_LAST = 162, 165, 166, 169, 171

# One record of a structured array, which a kernel can change in place.
Record = Any
Records = npt.NDArray[np.void]


def fields(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names.split()])


# `start` and `end` are in the buffer, without the checksum. `next` and `size` are of the event in
# the log's file that holds this one. `crc` is -1 for one that is no good as a fingerprint.
EVENT = fields("start end next size crc")


@inline
def little_endian(buffer: Bytes, at: int, size: int) -> int:
    value = 0
    for index in range(size):
        value |= load8(buffer, at + index) << 8 * index
    return value


@inline
def packed(buffer: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read a length-encoded integer. The offset after it is past `end` if it is damaged."""
    if at >= end:
        return 0, end + 1
    first = load8(buffer, at)
    if first < 251:
        return first, at + 1
    size = 2 if first == 252 else 3 if first == 253 else 8
    if at + 1 + size > end or (size == 8 and load8(buffer, at + 8)):
        return 0, end + 1
    return little_endian(buffer, at + 1, size), at + 1 + size


@inline
def query_text(buffer: Bytes, start: int, end: int) -> int:
    """Find where a query event's SQL begins: past `end` if the event is damaged."""
    at = start + HEADER
    if at + 13 > end:
        return end + 1
    return at + 13 + little_endian(buffer, at + 11, 2) + load8(buffer, at + 8) + 1


@inline
def rows_body(buffer: Bytes, start: int, end: int, has_extra: bool) -> int:
    """Find a rows event's column count: past `end` if the event is damaged."""
    at = start + HEADER + 8
    if not has_extra:
        return at
    return at + max(little_endian(buffer, at, 2), 2) if at + 2 <= end else end + 1
