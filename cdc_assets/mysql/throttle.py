"""Holding bulk reads back: to a rate, and while the server is struggling."""

import logging
import threading
import time

from cdc_assets.config.mysql import Address, MySQLSource
from cdc_assets.errors import CdcError
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.replica import replica_status

logger = logging.getLogger(__name__)
# Without `pause_above`, a query waits only briefly, since a server may always be this busy.
STRUGGLING_THREADS, BACKOFF_SECONDS = 100, 10.0
LONGEST_PAUSE_SECONDS = 300.0
_LOOK_SECONDS = 0.25


class Overloaded(CdcError):
    """The server has stayed above `pause_above`."""


class Throttle:
    """It is shared by a process's reads of one server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # When the rows so far are within the rate, and until when the server counts as calm.
        self._due = self._calm_until = 0.0

    def count(self, source: MySQLSource, rows: int) -> None:
        """Wait until these rows are within `max_rows_per_second`."""
        if rate := source.max_rows_per_second:
            with self._lock:
                # The time that was spent on reading them counts, and an idle time does not.
                due = self._due = max(self._due, time.monotonic() - 0.5) + rows / rate
            time.sleep(max(0.0, due - time.monotonic()))

    def wait_for_calm(self, conn: Connection) -> None:
        limited, began = conn.source.pause_above is not None, time.monotonic()
        while time.monotonic() >= self._calm_until:
            strain, waited = _strain(conn), time.monotonic() - began
            if strain is None or (waited > BACKOFF_SECONDS and not limited):
                self._calm_until = time.monotonic() + (BACKOFF_SECONDS if strain else _LOOK_SECONDS)
                return
            if limited and waited > LONGEST_PAUSE_SECONDS:
                raise Overloaded(
                    f"It waits for {conn.address}, which {strain}.",
                    "A later run goes on. To read it now, raise pause_above.",
                )
            logger.info("Waiting for %s, which %s", conn.address, strain)
            time.sleep(4 * _LOOK_SECONDS)


_throttles: dict[Address, Throttle] = {}


def throttle_of(conn: Connection) -> Throttle:
    return _throttles.setdefault(conn.address, Throttle())


def _strain(conn: Connection) -> str | None:
    limits = conn.source.pause_above
    most = limits.threads_running if limits else STRUGGLING_THREADS
    if most:
        [(_, running)] = conn.query("SHOW GLOBAL STATUS LIKE 'Threads_running'")
        if int(running) > most:
            return f"has {running} running threads"
    if limits and limits.replica_delay:
        delay = replica_status(conn).delay
        if delay is None:
            return "is a replica whose delay is not known"
        if delay > limits.replica_delay.total_seconds():
            return f"is {delay} s behind its primary"
    return None
