"""Trying a MySQL source for `doctor`."""

from cdc_assets.config import Config
from cdc_assets.config.base import unmatched
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import Findings
from cdc_assets.mysql import requirements
from cdc_assets.mysql.catalog import list_tables
from cdc_assets.mysql.connection import Connection, ServerError, connect, quote_table
from cdc_assets.mysql.server import check_position
from cdc_assets.sources.mysql.discovery import check_patterns

_UNREADABLE_SHOWN = 10


def check_source(config: Config, name: str, settings: MySQLSource) -> Findings:
    with connect(settings) as conn:
        if faults := requirements.faults(conn):
            yield from (("fault", str(fault)) for fault in faults)
            return
        server = f"{'MariaDB' if conn.mariadb else 'MySQL'} {'.'.join(map(str, conn.version))}"
        yield "ok", f"{server} at {conn.address} logs rows, and {settings.user} may read them."
        yield from _tables(conn, settings)
        yield from (("warning", str(warning)) for warning in requirements.warnings(conn))
        source = Lake(config).source(name)
        if position := source and source.position(BinlogPosition):
            check_position(conn, position)
            yield "ok", f"The binlog leads on from the checkpoint, {position}."


def _tables(conn: Connection, settings: MySQLSource) -> Findings:
    check_patterns(conn, settings)
    listed = list_tables(conn)
    yield from unmatched("exclude", settings.exclude, listed)
    tables = list(filter(settings.selects, listed))
    unreadable = []
    for name in tables:
        try:
            conn.query(f"SELECT * FROM {quote_table(name)} LIMIT 0")
        except ServerError as error:
            unreadable.append(f"{name}: {error}")
    yield from (("fault", fault) for fault in unreadable[:_UNREADABLE_SHOWN])
    if tables:
        yield (
            "ok",
            f"Tables that can be read: {len(tables) - len(unreadable):,} of {len(tables):,}.",
        )
    else:
        yield "warning", "No table is selected. Check include, exclude and the SELECT grant."
