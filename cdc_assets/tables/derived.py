"""Where a table's daily rows and its history are kept. Each has a log and a consumer name."""

from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.model.schema import MISSING, REPAIR, SEQ, VALID_FROM, VALID_TO
from cdc_assets.model.stream import RowSet, Table
from cdc_assets.storage.log import Log

DAILY, HISTORY = "daily", "history"
# Keys of their logs.
DAYS, VERSIONS = "day/", "versions/"
VALID, PAST = f"{VERSIONS}valid", f"{VERSIONS}past"
HISTORY_FIELDS = (SEQ, MISSING, REPAIR, VALID_FROM, VALID_TO)


def daily_log(lake: Lake, table: Table) -> Log:
    return lake.log(layout.table_log(table, DAILY))


def days(lake: Lake, table: Table) -> dict[str, RowSet]:
    """By day, in order, the rows at its end. A day's files are in one folder."""
    return dict(sorted(daily_log(lake, table).items(DAYS, RowSet), key=lambda item: item[0]))


def history_log(lake: Lake, table: Table) -> Log:
    return lake.log(layout.table_log(table, HISTORY))


def history(lake: Lake, table: Table) -> RowSet | None:
    """All the versions: the ranges of those that are valid, then the folders of past ones."""
    log = history_log(lake, table)
    valid, past = log.get(VALID, RowSet), log.get(PAST, RowSet)
    return replace(valid, order=(), ranges=valid.ranges + past.ranges) if valid and past else None


def day_folder(table: Table, dt: str, name: str) -> str:
    return f"{layout.data_folder(table, '_daily')}/{name}/dt={dt}"


def history_folder(table: Table, name: str) -> str:
    return f"{layout.data_folder(table, '_history')}/{name}"
