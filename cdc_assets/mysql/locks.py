"""Named locks on the server, by which all the runs of one account share its limits.

They lock no data, reach every machine, and go with their session however its process ends.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress

from cdc_assets.errors import CdcError
from cdc_assets.mysql.connection import Connection, ServerError


def take(conn: Connection, name: str, seconds: int = 0) -> bool:
    try:
        return conn.query("SELECT GET_LOCK(%s, %s)", _full_name(conn, name), seconds) == [(1,)]
    except ServerError:
        # Some Galera clusters refuse named locks. There each run keeps to the limits by itself.
        return True


def take_any(conn: Connection, names: Iterable[str]) -> str | None:
    return next((name for name in names if take(conn, name)), None)


def release(conn: Connection, names: Iterable[str]) -> None:
    with suppress(CdcError):
        for name in names if conn.open else ():
            conn.query("DO RELEASE_LOCK(%s)", _full_name(conn, name))


def _full_name(conn: Connection, name: str) -> str:
    return f"cdc-assets/{zlib.crc32(conn.source.user.encode()):08x}/{name}"
