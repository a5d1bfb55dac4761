"""A few sessions on one server, shared by threads."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

from cdc_assets.errors import CdcError, SourceUnavailable
from cdc_assets.mysql.connection import Connection, NoMoreConnections, ServerError
from cdc_assets.mysql.server import server_identity

T = TypeVar("T")
# Seconds before each further attempt at work whose connection broke.
_PAUSES = (0.1, 1.0)


class Sessions:
    """A pool of sessions that takes over `first`, and opens more as they are needed."""

    def __init__(self, first: Connection, most: int) -> None:
        self.server = server_identity(first)
        self._first = first
        self._idle = [first]
        self._busy: set[Connection] = set()
        self._slots, self._most, self._counting = threading.Semaphore(most), most, threading.Lock()
        # Once the server is lost, the remaining work fails at once and does not wait for it.
        self._lost: CdcError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lost = CdcError("The read was interrupted. Run again to go on from here.")
        busy = list(self._busy)
        for conn in busy:
            conn.interrupt()
        if busy:
            # The server notices a closed connection only when it next has a row to send.
            with suppress(CdcError), self._take() as spare:
                for conn in busy:
                    with suppress(ServerError):
                        spare.query(f"KILL {conn.id}")
        while self._idle:
            self._idle.pop().close()

    def run(self, work: Callable[[Connection], T]) -> T:
        """Do `work` on a free session, and again on a new one if that breaks."""
        with self._slots:
            pauses = list(_PAUSES)
            while True:
                if self._lost:
                    raise self._lost
                conn = None
                try:
                    conn = self._take()
                    return self._use(conn, work)
                except SourceUnavailable as error:
                    if isinstance(error, NoMoreConnections) and not conn and self._give_up_slot():
                        # This slot is never released, and the work waits for another.
                        self._slots.acquire()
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
        if server_identity(conn) != self.server:
            conn.close()
            self._lost = CdcError(f"Another server now answers at {conn.address}. Run sync again.")
            raise self._lost
        return conn

    def _use(self, conn: Connection, work: Callable[[Connection], T]) -> T:
        self._busy.add(conn)
        try:
            result = work(conn)
        except BaseException:
            conn.close()
            raise
        finally:
            self._busy.discard(conn)
        self._idle.append(conn)
        return result
