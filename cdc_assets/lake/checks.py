"""The last results of the checks that read whole tables. They hold no value of any row."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from cdc_assets.lake.lake import Lake
from cdc_assets.storage.log import Commit, Key

SCANS = ("equals_source", "unique_key")
_LOG = "_cdc/checks"


class Scan(Struct, frozen=True, omit_defaults=True):
    """What one check found in one table."""

    at: int
    run_id: str
    # The rows of the table, those that were read, and those that were wrong.
    rows: int
    checked: int
    differing: int = 0
    fault: str | None = None
    # Decides which share of a large table is compared.
    turn: int = 0


def last_scans(lake: Lake, check: str) -> dict[str, Scan]:
    """Read a check's last results, by table id."""
    return dict(lake.log(_LOG).items(Key(f"{check}/", Scan)))


def save_scans(lake: Lake, check: str, scans: Mapping[str, Scan | None]) -> None:
    def change(commit: Commit) -> None:
        for table_id, scan in scans.items():
            commit.set(Key(f"{check}/{table_id}", Scan), scan)

    if scans:
        lake.log(_LOG).update(change)


def forget_scans(lake: Lake, table_ids: Iterable[str]) -> None:
    gone = set(table_ids)
    for check in SCANS:
        save_scans(lake, check, dict.fromkeys(gone & last_scans(lake, check).keys()))
