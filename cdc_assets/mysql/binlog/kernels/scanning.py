"""Following transactions through the events, and keeping the rows events of wanted tables."""

import numpy as np

from cdc_assets.jit import Bytes, Int64s, copy, inline, kernel, load8, load64, routine
from cdc_assets.mysql.binlog.kernels.gtids import announce
from cdc_assets.mysql.binlog.kernels.keys import UNASKED, UNWANTED, key_of
from cdc_assets.mysql.binlog.kernels.layout import (
    ANNOTATE,
    ANONYMOUS_GTID,
    ARTIFICIAL,
    DELETE_V1,
    DELETE_V2,
    FLAGS_AT,
    FORMAT,
    GTID,
    HEADER,
    HEARTBEAT,
    IGNORABLE,
    MARIADB_GTID,
    PARTIAL_ROWS,
    QUERY,
    ROTATE,
    START_ENCRYPTION,
    STOP,
    TABLE_MAP,
    TAGGED_GTID,
    TYPE_AT,
    WRITE_V1,
    WRITE_V2,
    XID,
    Record,
    Records,
    fields,
    little_endian,
    packed,
    query_text,
    rows_body,
)

SCAN = fields(
    # The next event, the offset in the log's file, and the offset to stop at.
    "at offset stop"
    # The latest event that can serve as a fingerprint, then that and the offset at the last commit.
    " mark mark_crc safe_mark safe_crc safe_offset"
    # The transaction. `nth` counts its events. `exposed` says that some of it has been yielded.
    " phase began nth time origin number exposed"
    # The statement's table maps.
    " maps statement_ended"
    # Whether it may be a REPLACE on MariaDB.
    " mariadb may_replace"
    # How much of each array is in use. Events before `committed` are of ended transactions.
    " kept committed stored done keys pooled"
)
IDLE, ANNOUNCED, BEGUN, ENDING = range(4)

# A rows event, or a savepoint's name. `start` and `end` are in the store.
BUFFERED = fields("start end kind table nth pos time origin number partial")
SAVEPOINT = -1
# MariaDB logs a REPLACE as an update without the columns that went back to their defaults. So its
# partial updates are marked: as those of an UPDATE or INSERT that writes one table, or as others.
WHOLE, PLAIN, UNSURE = range(3)
MAP = fields("id table")
DONE = fields("origin number")

# Why a scan returns. The last three concern the event before `at`, but CUT_SHORT the one at it.
SCANNED, REACHED, CUT_SHORT, NEW_TABLE, FOR_PYTHON, DAMAGED = range(6)

_STATEMENT_END, _STANDALONE = 1, 1
_UPDATE, _PARTIAL_UPDATE = 1, 3
_NO_TABLE = 0xFFFFFF
_BEGIN, _COMMIT, _SAVEPOINT = (
    int.from_bytes(word, "little") for word in (b"BEGIN", b"COMMIT", b"SAVEPOIN")
)
_UPDATE_VERB, _INSERT_VERB, _LOWER_CASE, _COMMENT, _COMMENT_END = (
    int.from_bytes(word, "little") for word in (b"update", b"insert", b" " * 6, b"/*", b"*/")
)
# What statements in statement format need, notes, and the log's own bookkeeping.
_HARMLESS = np.zeros(256, np.bool_)
_HARMLESS[[STOP, 5, 9, 11, 13, 14, 17, HEARTBEAT, 28, 29, 35, 36, 37, 161, 163, 164]] = True


@inline
def _advance(state: Record, event: Record, artificial: bool) -> None:
    if event["next"] == 0:
        # MariaDB 11.4 leaves it out inside a transaction.
        state.offset += 0 if artificial else event["size"]
    elif artificial:
        state.offset = max(state.offset, event["next"])
    else:
        # The header has only the low 32 bits, and a huge transaction makes a larger file.
        state.offset += event["next"] - state.offset & 0xFFFFFFFF
        if event["crc"] >= 0:
            state.mark, state.mark_crc = state.offset - event["size"], event["crc"]


@routine
def _keep(
    state: Record, kept: Records, store: Bytes, buffer: Bytes, at: int, end: int, kind: int
) -> Record:
    entry = kept[state.kept]
    entry["start"], entry["end"] = state.stored, state.stored + end - at
    entry["kind"], entry["table"], entry["nth"], entry["partial"] = kind, 0, state.nth, WHOLE
    entry["time"], entry["origin"], entry["number"] = state.time, state.origin, state.number
    copy(store, state.stored, buffer, at, end - at)
    state.stored += end - at
    state.kept += 1
    return entry


@inline
def _table_of(state: Record, maps: Records, table_id: int) -> int:
    for index in range(state.maps - 1, -1, -1):
        if maps[index]["id"] == table_id:
            return int(maps[index]["table"])
    return 0


@routine
def _may_replace(buffer: Bytes, at: int, end: int) -> bool:
    """Tell whether this SQL is anything but an UPDATE or an INSERT."""
    in_comment = False
    while at + 6 <= end:
        if little_endian(buffer, at, 2) == (_COMMENT_END if in_comment else _COMMENT):
            in_comment, at = not in_comment, at + 2
        elif in_comment or load8(buffer, at) <= 0x20:
            at += 1
        else:
            return little_endian(buffer, at, 6) | _LOWER_CASE not in (_UPDATE_VERB, _INSERT_VERB)
    return True


@routine
def _after_image_is_partial(buffer: Bytes, at: int, end: int) -> bool:
    count, at = packed(buffer, at, end)
    size = (count + 7) // 8
    if not 0 < size <= (end - at) // 2:
        return False
    for index in range(size):
        columns = (1 << min(8, count - 8 * index)) - 1
        if load8(buffer, at + size + index) & columns != columns:
            return True
    return False


@kernel
def scan(
    state: Record,
    buffer: Bytes,
    events: Records,
    kept: Records,
    store: Bytes,
    done: Records,
    maps: Records,
    buckets: Int64s,
    keys: Records,
    pool: Bytes,
    origin: Bytes,
) -> int:
    """Go on to the next event that Python must see.

    Each array of records must have room for all the events, and each of bytes for the buffer.
    """
    while True:
        if state.phase == ENDING:
            if state.origin:
                done[state.done]["origin"], done[state.done]["number"] = state.origin, state.number
                state.done += 1
            state.phase, state.committed = IDLE, state.kept
            state.origin = state.number = state.exposed = state.maps = 0
        if state.phase == IDLE:
            state.safe_offset = state.began = state.offset
            state.safe_mark, state.safe_crc = state.mark, state.mark_crc
            if state.stop <= state.offset:
                return REACHED
        if state.at == len(events):
            return SCANNED

        event = events[state.at]
        start, end = event["start"], event["end"]
        kind, flags = load8(buffer, start + TYPE_AT), load8(buffer, start + FLAGS_AT)
        body = start + HEADER
        announces = kind in (GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID)
        if (announces or kind == ROTATE) and state.phase != IDLE:
            return CUT_SHORT
        state.at += 1
        if kind in (ROTATE, FORMAT):
            return FOR_PYTHON
        # MariaDB repeats the event that starts encryption, wherever in its file a dump begins.
        _advance(state, event, flags & ARTIFICIAL != 0 or kind in (HEARTBEAT, START_ENCRYPTION))
        state.nth += kind != HEARTBEAT

        if announces:
            size = announce(state, buffer, start, end, kind, origin)
            if size < 0:
                return DAMAGED
            state.origin = key_of(state, buckets, keys, pool, origin, 0, size) if size else 0
            state.began, state.nth = state.offset - event["size"], 0
            begun = kind == MARIADB_GTID and not load8(buffer, body + 12) & _STANDALONE
            state.phase = BEGUN if begun else ANNOUNCED
            state.mariadb = state.may_replace = kind == MARIADB_GTID
        elif kind == ANNOTATE:
            state.may_replace = _may_replace(buffer, body, end)
        elif kind == TABLE_MAP:
            if state.statement_ended:
                state.maps = state.statement_ended = 0
            if body + 8 > end or state.maps == len(maps) or state.phase == IDLE:
                return DAMAGED
            table = key_of(state, buckets, keys, pool, buffer, body + 8, end)
            maps[state.maps]["id"], maps[state.maps]["table"] = (
                little_endian(buffer, body, 6),
                table,
            )
            state.maps += 1
            if keys[table]["wanted"] == UNASKED:
                return NEW_TABLE
        elif WRITE_V1 <= kind <= DELETE_V1 or WRITE_V2 <= kind <= DELETE_V2 or kind == PARTIAL_ROWS:
            at = rows_body(buffer, start, end, kind >= WRITE_V2)
            if at > end:
                return DAMAGED
            state.statement_ended = load8(buffer, body + 6) & _STATEMENT_END
            may_replace = state.may_replace
            if state.statement_ended:
                state.may_replace = state.mariadb
            table_id = little_endian(buffer, body, 6)
            table = _table_of(state, maps, table_id)
            if table == 0 and table_id & _NO_TABLE != _NO_TABLE:
                return DAMAGED
            if table and keys[table]["wanted"] != UNWANTED:
                first = WRITE_V1 if kind < WRITE_V2 else WRITE_V2
                change = min(kind - first, _PARTIAL_UPDATE)
                entry = _keep(state, kept, store, buffer, at, end, change)
                entry["table"], entry["pos"] = table, state.offset - event["size"]
                if state.mariadb and change == _UPDATE and _after_image_is_partial(buffer, at, end):
                    entry["partial"] = UNSURE if may_replace or state.maps > 1 else PLAIN
        elif kind == XID:
            state.phase = ENDING
        elif kind == QUERY:
            at = query_text(buffer, start, end)
            if at > end:
                return DAMAGED
            if end - at == 5 and little_endian(buffer, at, 5) == _BEGIN:
                state.phase = BEGUN
            elif end - at == 6 and little_endian(buffer, at, 6) == _COMMIT:
                state.phase = ENDING
            elif end - at > 10 and load64(buffer, at) == _SAVEPOINT and state.phase == BEGUN:
                _keep(state, kept, store, buffer, at + 10, end, SAVEPOINT)
            else:
                return FOR_PYTHON
        elif not (_HARMLESS[kind] or flags & IGNORABLE):
            return FOR_PYTHON
