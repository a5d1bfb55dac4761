"""A few sessions on one server, shared by threads."""

import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from cdc_assets.config.mysql import CAPTURE_CONNECTIONS
from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.mysql import slots
from cdc_assets.mysql.connection import Connection, NoMoreConnections
from cdc_assets.mysql.server import server_identity
from cdc_assets.mysql.throttle import Wait

T = TypeVar("T")
# Seconds before each further attempt at work whose connection broke.
_PAUSES = (0.1, 1.0)


class _GiveWay(Exception):
    """A read that has to wait leaves its connection to capture. It holds the reason."""


class Sessions:
    """A pool of sessions that takes over `first`, and opens more as they are needed.

    `tell` is each session's `between_reads`.
    """

    def __init__(
        self, first: Connection, most: int, tell: Callable[[str | None], None] = lambda _: None
    ) -> None:
        self.server = server_identity(first)
        self._first, self._tell = first, tell
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._slots, self._most, self._counting = threading.Semaphore(most), most, threading.Lock()
        self._shares_with_capture = first.source.max_connections == CAPTURE_CONNECTIONS
        # Once the server is lost, the remaining work fails at once and does not wait for it.
        self._lost: CdcError | None = None
        slots.release_slots(first)
        if self._admit(first):
            self._idle.append(first)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lost = CdcError("The read was interrupted. Run again to go on from here.")
        for conn in list(self._busy):
            conn.interrupt()
        while self._idle:
            self._idle.pop().close()

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do `work` on a free session, and again on a new one if that breaks."""
        with self._slots:
            pauses, wait = list(_PAUSES), Wait(self._tell)
            while True:
                if self._lost:
                    raise self._lost
                conn = None
                try:
                    conn = self._take()
                    return self._use(conn, work)
                except _GiveWay as reason:
                    wait.pause(str(reason), 2 * slots.RETRY_SECONDS)
                except SourceUnavailable as error:
                    full = isinstance(error, NoMoreConnections) and not conn
                    if full and self._give_up_slot():
                        # This slot is never released, and the work waits for another.
                        self._slots.acquire()
                    elif full and self._first.source.max_connections:
                        wait.pause(slots.NO_SLOT, slots.RETRY_SECONDS)
                    elif pauses:
                        time.sleep(pauses.pop(0))
                    else:
                        self._lost = self._lost if conn else error
                        raise

    def _give_up_slot(self) -> bool:
        """Make do with one session less, unless this is the last."""
        with self._counting:
            if self._most == 1:
                return False
            self._most -= 1
            return True

    def _take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            conn = self._first.another()
        if not self._admit(conn):
            raise NoMoreConnections(slots.NO_SLOT)
        if server_identity(conn) != self.server:
            conn.close()
            self._lost = CdcError(f"Another server now answers at {conn.address}. Run sync again.")
            raise self._lost
        return conn

    def _admit(self, conn: Connection) -> bool:
        """Give a session its slot, or else close it."""
        conn.between_reads = self._between_reads
        if not slots.take_read_slot(conn):
            conn.close()
        return conn.open

    def _between_reads(self, reason: str | None) -> None:
        if self._lost:
            raise self._lost
        self._tell(reason)
        if reason and self._shares_with_capture:
            raise _GiveWay(reason)

    def _use(self, conn: Connection, work: Callable[[Connection], T]) -> T:
        self._busy.add(conn)
        try:
            result = work(conn)
        except BaseException:
            conn.close()
            raise
        finally:
            self._busy.discard(conn)
        if self._shares_with_capture:
            conn.close()
        else:
            self._idle.append(conn)
        return result
