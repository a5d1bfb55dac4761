"""Leaving a request for the capture loop, and waiting until it is committed."""

import time
from collections.abc import Iterable
from contextlib import suppress

from cdc_assets.errors import CdcError, ConfigError
from cdc_assets.lake import Lake
from cdc_assets.model.stream import Reason, Table
from cdc_assets.sources import loop, source_of
from cdc_assets.sources.requests import Purge, Request, Resnapshot, leave_request
from cdc_assets.sources.tables import SourceTables
from cdc_assets.storage.retry import retry

_POLL_SECONDS = 0.2


def submit(lake: Lake, source_id: str, request: Request) -> None:
    """Have a request committed by a running capture, or else by a loop that reads no log."""
    lake.refresh()
    lake.migrate()
    log, name = lake.source_by_id(source_id), lake.source_name(source_id)
    tables_of = source_of(lake.config, name).tables if name in lake.config.sources else SourceTables
    path = leave_request(log, request)
    try:
        # A commit now would throw away the files that a running capture has staged.
        deadline = time.monotonic() + loop.BATCH_SECONDS + 2
        while time.monotonic() < deadline and lake.store.exists(path):
            if max(log.log.attempts().values(), default=0) <= log.log.number:
                break
            time.sleep(_POLL_SECONDS)
            log.log.refresh()
        own = loop.CaptureLoop(lake, log, name, tables_of)
        retry(lambda: own.take_requests(path))
    except BaseException:
        with suppress(CdcError):
            lake.store.remove(path)
        raise
    lake.refresh()


def purge(lake: Lake, source_id: str) -> None:
    """Leave no discarded file and no earlier state in a source's log."""
    # Twice, since the state before the last one is kept as a spare.
    for _ in range(2):
        submit(lake, source_id, Purge(()))


def request_snapshots(lake: Lake, tables: Iterable[Table], reason: Reason) -> None:
    """Have tables read again from their sources."""
    groups = lake.by_source(tables)
    for name, own in groups.items():
        if source_of(lake.config, name).server is None:
            raise ConfigError(
                f"To read {own[0].name} again, give the source {name} a snapshot_from."
            )
    for own in groups.values():
        submit(lake, own[0].source, Resnapshot(tuple(table.name for table in own), reason))
