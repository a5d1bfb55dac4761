"""Pinning down where in the log a read lies, for a table without a key.

Replaying a change over such a table's rows is not harmless, so the read is of use only if no
commit touched the table between the positions around its start.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from msgspec.structs import replace

from cdc_assets.model.definition import TableName
from cdc_assets.model.position import BinlogPosition
from cdc_assets.mysql.connection import Connection, ServerError, quote_table
from cdc_assets.mysql.server import committed_position, log_end, wait_until_visible


def begin_transaction(conn: Connection) -> None:
    conn.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")


def begin_read(
    conn: Connection, name: TableName, patience: float, *, lock: bool
) -> tuple[BinlogPosition, BinlogPosition]:
    """Start a transaction that sees all before the first position and nothing after the second.

    It spends up to `patience` seconds looking for a moment when the two are the same.
    """
    if conn.mariadb:
        begin_transaction(conn)
        seen = committed_position(conn)
        # Its GTIDs may be ahead. They count only after a failover, which spoils the read anyway.
        exact = replace(log_end(conn), file=seen.file, offset=seen.offset)
        return exact, exact
    deadline = time.monotonic() + patience
    with _held_still(conn, name) if lock else nullcontext():
        while True:
            start = log_end(conn)
            wait_until_visible(conn, start)
            begin_transaction(conn)
            end = log_end(conn)
            if lock or start.covers(end) or time.monotonic() > deadline:
                return start, end
            time.sleep(0.005)


@contextmanager
def _held_still(conn: Connection, name: TableName) -> Iterator[None]:
    with conn.another() as holder:
        # Writers queue behind a lock that is waited for, so the wait is short.
        holder.query("SET lock_wait_timeout = 5, innodb_lock_wait_timeout = 5")
        try:
            holder.query(f"LOCK TABLES {quote_table(name)} READ")
        except ServerError:
            # Slower, as it locks row by row, but SELECT is the only grant that it needs.
            holder.query("START TRANSACTION")
            holder.query(
                f"SELECT COUNT(*) FROM {quote_table(name)} USE INDEX () LOCK IN SHARE MODE"
            )
        yield
