"""Comparing the lake with its live source, and repairing what differs."""

from collections.abc import Iterable, Sequence

from cdc_assets.lake import Lake
from cdc_assets.lake.rereading import SeenDamage
from cdc_assets.model.reports import Verdict, VerifyReport
from cdc_assets.model.stream import Cause, Reason, Table
from cdc_assets.sources import source_of
from cdc_assets.sources.requests import Repair
from cdc_assets.sources.submit import request_snapshots, submit
from cdc_assets.steps.sync import sync

_WRONG = "verify found it wrong"


def verify(
    lake: Lake, tables: Iterable[Table], *, repair: bool = False, turn: int | None = None
) -> VerifyReport:
    """Compare tables with MySQL. A `turn`, which rises by one each time, takes a share of each."""
    report, tables = VerifyReport(), list(tables)
    comparable = [table for table in tables if not table.changes_only]
    if not comparable:
        report.verdicts = [Verdict(table, fault=table.why_no_rows) for table in tables]
    for name, own in lake.by_source(comparable).items():
        source = source_of(lake.config, name)
        verdicts = source.verify(lake, own, report, repair, turn)
        for at, verdict in enumerate(verdicts):
            seen = SeenDamage(lake)
            while verdict.damaged and seen.is_new([verdict.fault]):
                [verdict] = source.verify(lake, [verdict.table], report, repair, turn)
            verdicts[at] = verdict
        report.verdicts += verdicts
        if repair and (wrong := [each for each in verdicts if each.differing or each.damaged]):
            _finish_repairs(lake, name, wrong, report)
    return report


def _finish_repairs(lake: Lake, name: str, wrong: Sequence[Verdict], report: VerifyReport) -> None:
    damaged = [each.table for each in wrong if each.damaged]
    request_snapshots(lake, damaged, Reason(Cause.REQUESTED, _WRONG))
    if left := tuple(each.table.name for each in wrong if not (each.repaired or each.damaged)):
        submit(lake, wrong[0].table.source, Repair(left, _WRONG))
    report.captures += sync(lake, name).captures
    for verdict in wrong:
        table = lake.source_by_id(verdict.table.source).table(verdict.table.id)
        verdict.fault = table.stale if table else None
        verdict.repaired = not verdict.fault
