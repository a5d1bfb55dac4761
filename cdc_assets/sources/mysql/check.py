"""Trying a MySQL source for `doctor`."""

from cdc_assets.config import Config
from cdc_assets.config.base import unmatched
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import Findings
from cdc_assets.mysql import requirements
from cdc_assets.mysql.catalog import describe, folds_names, list_tables, may_select
from cdc_assets.mysql.connection import Connection, connect
from cdc_assets.mysql.replica import replica_status
from cdc_assets.mysql.server import check_position, connect_at
from cdc_assets.sources.mysql.discovery import check_patterns, why_unreadable
from cdc_assets.sources.mysql.from_replica import check_replica

_UNREADABLE_SHOWN = 10


def check_source(config: Config, name: str, settings: MySQLSource) -> Findings:
    source = Lake(config).source(name)
    position = source.position(BinlogPosition) if source else None
    with connect_at(settings, position) as conn:
        if faults := requirements.faults(conn):
            yield from (("fault", str(fault)) for fault in faults)
            return
        server = f"{'MariaDB' if conn.mariadb else 'MySQL'} {'.'.join(map(str, conn.version))}"
        yield "ok", f"{server} at {conn.address} logs rows, and {settings.user} may read them."
        if fault := replica_status(conn).fault:
            yield "fault", fault
        yield from _tables(conn, config, settings)
        yield from (("warning", str(warning)) for warning in requirements.warnings(conn))
        if position:
            check_position(conn, position)
            yield "ok", f"The binlog leads on from the checkpoint, {position}."
        elif settings.start:
            yield "ok", f"Capture can begin at start, {_check_start(conn, config, settings)}."
        if replica := settings.replica:
            with connect(replica) as other:
                check_replica(conn, other)
            yield "ok", f"Full reads go to the replica {other.address}."


def _check_start(conn: Connection, config: Config, settings: MySQLSource) -> BinlogPosition:
    from cdc_assets.sources.mysql.start import check_ddl_since, position_of

    position = position_of(conn, settings, config.lake.timezone)
    settings = settings.folded() if folds_names(conn) else settings
    names = list(filter(settings.selects, list_tables(conn)))
    partly = {name for name in names if not may_select(conn, name)}
    names = [name for name in names if name not in partly or not why_unreadable(conn, config, name)]
    definitions = describe(conn, names, exact=False, partly_granted=partly)
    check_ddl_since(conn, settings, position, definitions)
    return position


def _tables(conn: Connection, config: Config, settings: MySQLSource) -> Findings:
    check_patterns(conn, settings)
    listed = list_tables(conn)
    if fold := folds_names(conn):
        settings = settings.folded()
    yield from unmatched("exclude", settings.exclude, listed, fold)
    tables = list(filter(settings.selects, listed))
    denied = [name for name in tables if not may_select(conn, name)]
    faults = {name: fault for name in denied if (fault := why_unreadable(conn, config, name))}
    yield from (("fault", str(fault)) for fault in list(faults.values())[:_UNREADABLE_SHOWN])
    if tables:
        yield (
            "ok",
            f"Tables that can be read: {len(tables) - len(faults):,} of {len(tables):,}.",
        )
    else:
        yield "warning", "No table is selected. Check include, exclude and the SELECT grant."
