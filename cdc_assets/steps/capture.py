"""Reading a source's log into its tables' streams."""

from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import rereading
from cdc_assets.model.reports import CaptureReport
from cdc_assets.sinks import first_gtids
from cdc_assets.sources import source_of
from cdc_assets.sources.base import Source


def capture(lake: Lake, name: str) -> CaptureReport:
    """Bring a source's streams up to its position now, with its snapshots and repairs."""
    return capture_source(lake, source_of(lake.config, name))


def capture_source(lake: Lake, source: Source) -> CaptureReport:
    lake.migrate()
    return rereading(lake, lambda: source.capture(lake, lambda: first_gtids(lake, source.name)))
