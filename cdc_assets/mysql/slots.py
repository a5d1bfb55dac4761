"""Keeping all runs within `max_connections`: a session works only while it holds a slot.

Capture's session holds a pair, the second for its dump. Reads leave the first pair to capture,
unless there is no other slot.
"""

from collections.abc import Callable

from cdc_assets.config.mysql import CAPTURE_CONNECTIONS, MySQLSource
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql import locks
from cdc_assets.mysql.connection import Connection, NoMoreConnections
from cdc_assets.mysql.server import connect_at
from cdc_assets.mysql.throttle import Wait

NO_SLOT = "a connection, since other runs have all of max_connections"
# The pause between two logins that look for a free slot.
RETRY_SECONDS = 0.5
_QUEUE_SECONDS = 5


def connect_for_capture(
    source: MySQLSource,
    checkpoint: BinlogPosition | None,
    tell: Callable[[str], None] = lambda _: None,
) -> Connection:
    """Open a session that may also open a dump, once `max_connections` allows that."""
    if source.max_connections is None:
        return connect_at(source, checkpoint)
    wait = Wait(tell)
    while True:
        try:
            conn = connect_at(source, checkpoint)
        except NoMoreConnections:
            wait.pause(f"a connection, since the server gives {source.user} no more", RETRY_SECONDS)
            continue
        if _take_pair(conn):
            return conn
        conn.close()
        wait.pause(NO_SLOT, RETRY_SECONDS)


def take_read_slot(conn: Connection) -> bool:
    slots = _slots(conn)
    return not slots or bool(locks.take_any(conn, slots[CAPTURE_CONNECTIONS:] or slots[1:]))


def release_slots(conn: Connection) -> None:
    locks.release(conn, _slots(conn))


def _take_pair(conn: Connection) -> bool:
    slots = _slots(conn)
    for first, second in zip(slots[::2], slots[1::2], strict=False):
        if locks.take(conn, first):
            # Only where there are two slots can a read have the first pair's. It soon gives way.
            if locks.take(conn, second, _QUEUE_SECONDS if first == slots[0] else 0):
                return True
            locks.release(conn, [first])
    return False


def _slots(conn: Connection) -> list[str]:
    return [f"connection/{number}" for number in range(conn.source.max_connections or 0)]
