"""Reading a source's log into its tables' streams."""

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake, snapshots
from cdc_assets.model.days import day_of
from cdc_assets.model.position import BinlogPosition
from cdc_assets.model.reports import CaptureReport
from cdc_assets.mysql.server import connect_at, log_end, server_clock
from cdc_assets.sources.mysql.session import open_capture
from cdc_assets.sources.mysql.state import load_state, selection


def capture(lake: Lake, name: str) -> CaptureReport:
    """Bring a source's streams up to its position now. Publishes finished snapshots, and mends
    the rows in doubt."""
    settings = lake.config.sources[name]
    if not isinstance(settings, MySQLSource):
        from cdc_assets.sources.kafka import consume

        return consume(lake, name)
    with open_capture(lake, name, settings) as session:
        session.catch_up()
        if any(table.repairs and not table.snapshot_request for table in session.source.tables()):
            from cdc_assets.sources.mysql.repair.rounds import mend

            mend(session)
        return session.report


def capture_due(lake: Lake, name: str) -> str | None:
    """Why a capture would have something to do, if it would."""
    settings = lake.config.sources[name]
    if not isinstance(settings, MySQLSource):
        from cdc_assets.sources.kafka import consume_due

        return "there are new messages" if consume_due(lake, name) else None
    source = lake.source(name)
    position = source.position(BinlogPosition) if source else None
    if not source or not position or load_state(source).selection != selection(settings):
        return "the tables to capture are new"
    with connect_at(settings, position) as conn:
        end, clock = log_end(conn), server_clock(conn)
    if (end.server, end.file, end.offset) != (position.server, position.file, position.offset):
        return f"the binlog is at {end}"
    for table in source.tables():
        if table.repairs and not table.snapshot_request:
            return f"{table.name} has rows in doubt"
        if snapshots.wanted(table) and snapshots.finished(lake, table):
            return f"the snapshot of {table.name} is ready"
        if not (table.described or table.retired or table.fault):
            return f"{table.name} has yet to be described"
    zone = lake.config.lake.timezone
    return (
        "a day has ended"
        if day_of(clock, zone) > day_of(source.checkpoint.watermark, zone)
        else None
    )
