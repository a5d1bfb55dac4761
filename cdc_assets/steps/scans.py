"""The rotating verify: each round compares the next share of every table, and notes the result."""

from collections.abc import Iterable, Mapping

from cdc_assets.lake import Lake
from cdc_assets.lake.checks import Scan, last_scans, save_scans
from cdc_assets.model.days import now
from cdc_assets.model.reports import Verdict, VerifyReport
from cdc_assets.model.stream import Table
from cdc_assets.sources import source_of
from cdc_assets.sources.mysql.repair import buckets
from cdc_assets.steps.verify import verify

_CHECK = "equals_source"


def next_rounds(
    lake: Lake, tables: Iterable[Table], scans: Mapping[str, Scan] | None = None
) -> dict[tuple[str, int], list[Table]]:
    """Group the tables that can be compared by their source's name and their next turn.

    `scans` are the check's last results, if they have been read.
    """
    scans = last_scans(lake, _CHECK) if scans is None else scans
    next_turn = 1 + max((each.turn for each in scans.values()), default=0)
    rounds: dict[tuple[str, int], list[Table]] = {}
    for name, own in lake.by_source(tables).items():
        source = source_of(lake.config, name)
        # A table that is still loading has nothing to compare, and its state speaks for it.
        for table in own if source.server and not source.closed_hours(lake) else ():
            # A share that failed is compared again, since another's pass would hide the failure.
            last = scans.get(table.id)
            turn = last.turn if last and last.fault else next_turn
            if not table.snapshot_request:
                rounds.setdefault((name, turn), []).append(table)
    return rounds


def verify_round(
    lake: Lake, tables: list[Table], turn: int, run_id: str = ""
) -> tuple[VerifyReport, dict[str, Scan]]:
    report = verify(lake, tables, turn=turn)
    scans = {each.table.id: _scan(lake, each, turn, run_id) for each in report.verdicts}
    save_scans(lake, _CHECK, scans)
    return report, scans


def _scan(lake: Lake, verdict: Verdict, turn: int, run_id: str) -> Scan:
    table, fault = verdict.table, None
    current = lake.current(table)
    rows = current.rows if current else 0
    if verdict.fault:
        fault = f"{table.name}: {verdict.fault}"
    elif verdict.differing:
        fault = f"Rows differ. Run: cdc-assets verify --repair --table {table.id}"
    if rows <= buckets.SHARE_ROWS and not verdict.fault:
        # It was compared whole, with the changes that have yet to be merged.
        rows = verdict.rows
    rows = max(rows, verdict.rows)
    return Scan(now(), run_id, rows, verdict.rows, verdict.differing, fault, turn)
