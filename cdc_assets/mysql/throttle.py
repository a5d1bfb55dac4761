"""Holding bulk reads back: to a rate, and while the server is struggling."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from cdc_assets.config.mysql import Address, MySQLSource, PauseAbove
from cdc_assets.errors import CdcError
from cdc_assets.mysql import locks
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.replica import replica_status

logger = logging.getLogger(__name__)
# Without `pause_above`, reads pause for half of the time, since a server may always be so busy.
STRUGGLING_THREADS, BACKOFF_SECONDS = 32, 10.0
LONGEST_PAUSE_SECONDS = 300.0
_LOOK_SECONDS = 0.25
# The running threads of a saturated server come and go, so one low count means little.
_SETTLE_SECONDS, _SAMPLES = 2.0, 3
# A query may be this far ahead of its rate. So a small one is paid for on an idle session.
_BURST_ROWS = 2048
_LOG_SECONDS = 10.0
_BETWEEN_SECONDS = 0.5
# When each session's last query was paid for, unless it has since waited for another's.
_ended: WeakKeyDictionary[Connection, float] = WeakKeyDictionary()


class Paused(CdcError):
    """A read must wait for longer than this run does. A later one goes on."""


class Wait:
    """One wait for the server, which is given up after some minutes."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._began, self._logged = tell, time.monotonic(), -math.inf

    def pause(self, reason: str, seconds: float = _LOOK_SECONDS) -> None:
        if time.monotonic() > self._began + LONGEST_PAUSE_SECONDS:
            raise Paused(f"It waits for {reason}.", "A later run goes on.")
        if time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged = time.monotonic()
            logger.info("Waiting for %s", reason)
        self._tell(reason)
        time.sleep(seconds)


class Pace:
    """Holds one query to its share of `max_rows_per_second`."""

    def __init__(self, source: MySQLSource, since: float) -> None:
        self._rate = (source.max_rows_per_second or math.inf) / source.read_connections
        self._due = since

    def count(self, rows: int) -> None:
        """Count rows of a query that is still under way."""
        self._due += rows / self._rate
        if (ahead := self.seconds_owed - _BURST_ROWS / self._rate) > 0:
            time.sleep(ahead)

    def owe(self, rows: float) -> None:
        """Count the rows that a finished query has scanned."""
        self._due += rows / self._rate

    @property
    def seconds_owed(self) -> float:
        return self._due - time.monotonic()


@contextmanager
def bulk_read(conn: Connection) -> Iterator[Pace]:
    """Wait until the limits allow one query, and afterwards until its rows are within the rate."""
    wait_for_calm(conn)
    with _share_of_rate(conn):
        conn.between_reads(None)
        # The moment spent on writing the last query's rows counts, and an idle time does not.
        now, ended = time.monotonic(), _ended.get(conn, -math.inf)
        yield (pace := Pace(conn.source, ended if now - ended < _BETWEEN_SECONDS else now))
        while (owed := pace.seconds_owed) > 0:
            time.sleep(min(owed, _LOOK_SECONDS))
            conn.between_reads(None)
        _ended[conn] = time.monotonic()


def rows_a_query(source: MySQLSource, most: int, seconds: float) -> int:
    """Size a query so that under a rate it stays open for only about so long."""
    if not source.max_rows_per_second:
        return most
    return max(1, min(most, int(source.max_rows_per_second / source.read_connections * seconds)))


def wait_for_calm(conn: Connection) -> None:
    load = _loads.setdefault((conn.address, conn.source.pause_above), _ServerLoad())
    wait = Wait(conn.between_reads)
    while strain := load.strain(conn):
        wait.pause(f"{conn.address}, which {strain}")


@contextmanager
def _share_of_rate(conn: Connection) -> Iterator[None]:
    """Hold one of the equal shares that the rate is divided into, among all runs."""
    if not conn.source.max_rows_per_second:
        yield
        return
    shares = [f"rate/{number}" for number in range(conn.source.read_connections)]
    wait = Wait(conn.between_reads)
    while not (share := locks.take_any(conn, shares)):
        _ended.pop(conn, None)
        # The server queues those who wait, so that a long read cannot starve a short one.
        if locks.take(conn, share := shares[conn.id % len(shares)], seconds=1):
            break
        wait.pause("other reads, under max_rows_per_second", 0)
    try:
        yield
    finally:
        locks.release(conn, [share])


class _ServerLoad:
    """What a process's reads of one server have seen of its load."""

    def __init__(self) -> None:
        self._strain: str | None = None
        # When the strain was first and last seen, and until when reads need not look again.
        self._first = self._last = self._free_until = -math.inf

    def strain(self, conn: Connection) -> str | None:
        now = time.monotonic()
        if now < self._free_until:
            return None
        if strain := _strain(conn):
            if now > self._last + _SETTLE_SECONDS:
                self._first = now
            self._strain, self._last = strain, now
        if now > self._last + _SETTLE_SECONDS:
            self._free_until = now + _LOOK_SECONDS
        elif conn.source.pause_above is None and now > self._first + BACKOFF_SECONDS:
            self._free_until, self._last = now + BACKOFF_SECONDS, -math.inf
        else:
            return self._strain
        return None


_loads: dict[tuple[Address, PauseAbove | None], _ServerLoad] = {}


def _strain(conn: Connection) -> str | None:
    limits = conn.source.pause_above
    most = limits.threads_running if limits else STRUGGLING_THREADS + conn.source.read_connections
    for _ in range(_SAMPLES if limits else 1) if most else ():
        [(_, running)] = conn.query("SHOW GLOBAL STATUS LIKE 'Threads_running'")
        if most and int(running) > most:
            return f"has {running} running threads, more than {most}"
    if limits and limits.replica_delay:
        delay = replica_status(conn).delay
        if delay is None:
            return "is a replica whose delay is not known"
        # The delay is an upper bound, a second above the server's own count.
        if delay - 1 > limits.replica_delay.total_seconds():
            return f"is {delay - 1} s behind its primary"
    return None
