"""Every kind of derived table. Whatever must reach all of a table's files goes through here."""

from cdc_assets.lake import layout
from cdc_assets.tables.base import DerivedTable
from cdc_assets.tables.changes import CHANGES
from cdc_assets.tables.current import CURRENT
from cdc_assets.tables.daily import DAILY
from cdc_assets.tables.history import HISTORY

__all__ = ["CHANGES", "CURRENT", "DAILY", "DERIVED", "HISTORY", "of_rows"]

DERIVED: list[DerivedTable] = [CHANGES, CURRENT, DAILY, HISTORY]


def of_rows() -> list[DerivedTable]:
    """List those that read the stream, which is all but the stream's own compacted form."""
    return [kind for kind in DERIVED if kind is not CHANGES]


def progress_logs() -> list[str]:
    """List the logs that tell which derived tables are due."""
    return [layout.progress_log(kind.consumer) for kind in DERIVED]
