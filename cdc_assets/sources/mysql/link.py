"""The connections of a MySQL source's captures, which a follower keeps from one to the next."""

import math
import time
from typing import TYPE_CHECKING

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.requirements import log_status
from cdc_assets.mysql.server import check_server
from cdc_assets.mysql.slots import connect_for_capture

if TYPE_CHECKING:
    from cdc_assets.mysql.binlog.tail import BinlogTail

# After a failover the host's name may lead to another server, while the old one still answers.
RECONNECT_SECONDS = 60.0
# A server may have a great many tables, and the log tells of nearly every new one.
_LISTING_SECONDS = 10.0


class ServerLink:
    def __init__(self, settings: MySQLSource, tail: "BinlogTail | None" = None) -> None:
        """With a `tail`, the binlog stays open too."""
        self._settings, self.tail = settings, tail
        self._conn: Connection | None = None
        self._opened, self._checked = 0.0, False
        self._listed = -math.inf
        # The file and offset that the last capture read to.
        self.reached: tuple[str, int] | None = None

    def connect(self, checkpoint: BinlogPosition | None) -> Connection:
        """Get the open connection, or a new one to a host that leads on from the checkpoint."""
        if not (self._conn and self._conn.open):
            self.close()
            self._conn = connect_for_capture(self._settings, checkpoint)
            self._opened, self._checked = time.monotonic(), False
            self._listed = -math.inf
        return self._conn

    def check_once(self) -> None:
        """Refuse a server that lacks a setting or grant. Trying the grants takes a connection."""
        assert self._conn
        if not self._checked:
            check_server(self._conn)
            self._checked = True

    def note_listing(self) -> None:
        self._listed = time.monotonic()

    @property
    def has_recent_listing(self) -> bool:
        """Whether a capture has just found the server's tables to be those that the lake knows."""
        return time.monotonic() < self._listed + _LISTING_SECONDS

    def close_if_old(self) -> None:
        if time.monotonic() > self._opened + RECONNECT_SECONDS:
            self.close()

    def has_moved(self, checkpoint: BinlogPosition | None) -> bool:
        """Tell whether there may be more to read than the last capture found."""
        self.close_if_old()
        return next((row[:2] for row in log_status(self.connect(checkpoint))), None) != self.reached

    def close(self) -> None:
        if self.tail:
            self.tail.close()
        if self._conn:
            self._conn.close()
