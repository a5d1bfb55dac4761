"""Asking a server for its binlog, as a replica does."""

import struct
import uuid
import zlib

from cdc_assets.model.gtid import GtidSet
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.connection import Connection, ServerError

CANNOT_SEND_LOG = 1236
FIRST_OFFSET = 4
# No dump can begin this far in. A file gets there by a huge transaction, and then ends.
MAX_OFFSET = 1 << 32

_BINLOG_DUMP, _BINLOG_DUMP_GTID = 0x12, 0x1E
# The server ends the dump at the end of its log, and leaves no thread waiting there.
_NON_BLOCK = 1
_MARIADB_STATEMENT_TEXTS = 2
_THROUGH_GTID = 4
_ROTATE, _FORMAT, _START_ENCRYPTION = 4, 15, 164
_GTID_EVENTS = (33, 42)


def dump_from_offset(conn: Connection, file: str, offset: int, *, wait: bool = False) -> None:
    """Begin a dump, after which the session is good for nothing else.

    With `wait`, it does not end with the log, and sends the later events as they are logged.
    """
    flags = (0 if wait else _NON_BLOCK) | (_MARIADB_STATEMENT_TEXTS if conn.mariadb else 0)
    header = struct.pack("<IHI", offset, flags, _introduce(conn, wait=wait))
    conn.send(_BINLOG_DUMP, header + file.encode())


def dump_after_gtids(conn: Connection, gtids: str) -> None:
    """Begin a dump of every transaction that is not among `gtids`."""
    if conn.mariadb:
        conn.query("SET @slave_connect_state = %s, @slave_gtid_strict_mode = 0", gtids)
        dump_from_offset(conn, "", FIRST_OFFSET)
        return
    known = _encode(GtidSet.parse(gtids))
    flags = _NON_BLOCK | _THROUGH_GTID
    header = struct.pack("<HIIQI", flags, _introduce(conn), 0, FIRST_OFFSET, len(known))
    conn.send(_BINLOG_DUMP_GTID, header + known)


def fingerprint(conn: Connection, file: str, offset: int = FIRST_OFFSET) -> tuple[int, int]:
    """Get a file's creation time, and the CRC-32 of its event at `offset`, or else zeros."""
    with conn.another() as probe:
        dump_from_offset(probe, file, offset)
        try:
            _rotation, description = probe.read_packet(), probe.read_packet()
            event = probe.read_packet() if offset > FIRST_OFFSET else b""
            # MariaDB repeats this event, with no offset, wherever a dump of its file begins.
            if event and struct.unpack_from("<5xB8xI", event.ljust(18)) == (_START_ENCRYPTION, 0):
                event = probe.read_packet()
        except ServerError as error:
            if error.code != CANNOT_SEND_LOG:
                raise
            return 0, 0
    # With its own checksum at its end, every event would have the same CRC.
    return int.from_bytes(description[1:5], "little"), zlib.crc32(event[1:-4])


def first_after_gtids(conn: Connection, gtids: str) -> BinlogPosition | None:
    """Find where MySQL's log has its first transaction that is not among `gtids`, if it has one."""
    with conn.another() as probe:
        dump_after_gtids(probe, gtids)
        file, checksum = "", 0
        while (event := probe.read_packet())[0] == 0:
            kind, size, after = struct.unpack_from("<5xB4xII", event)
            if kind == _ROTATE:
                file = event[28 : len(event) - checksum].decode(errors="replace")
            elif kind == _FORMAT:
                checksum = 4 if event[-5] else 0
            elif kind in _GTID_EVENTS:
                return BinlogPosition(file, after - size)
    return None


def _introduce(conn: Connection, *, wait: bool = False) -> int:
    """Say what this replica understands, and choose its server_id.

    A dump ends any other from the same replica. MySQL tells replicas apart by their UUID, where
    they give one. MariaDB goes by the id alone, so that follows from the session's own.
    """
    seconds = conn.source.timeout.total_seconds() / 4
    # Only a heartbeat tells a waiting thread that we have gone, and frees its connection.
    heartbeat = int((min(seconds, 1) if wait else seconds) * 1e9)
    conn.query(
        "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',"
        " @master_heartbeat_period = %s, @source_heartbeat_period = %s,"
        " @slave_uuid = %s, @replica_uuid = @slave_uuid, @mariadb_slave_capability = 4",
        *(heartbeat, heartbeat, str(uuid.uuid4())),
    )
    first, last = conn.source.server_ids
    return first + conn.id % (last - first + 1)


def _encode(gtids: GtidSet) -> bytes:
    tagged = any(":" in origin for origin in gtids.runs)
    count = len(gtids.runs)
    # The format with tags has its version in the first and last byte of the count.
    parts = [struct.pack("<Q", 1 << 56 | count << 8 | 1 if tagged else count)]
    for origin, runs in sorted(gtids.runs.items()):
        server, _, tag = origin.partition(":")
        parts.append(uuid.UUID(server).bytes)
        if tagged:
            parts.append(bytes([len(tag) << 1]) + tag.encode())
        parts.append(struct.pack("<Q", len(runs)))
        parts += [struct.pack("<QQ", first, last + 1) for first, last in runs]
    return b"".join(parts)
