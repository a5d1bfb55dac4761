"""How `plan` is printed."""

from collections.abc import Iterator
from datetime import timedelta

from rich.filesize import decimal

from cdc_assets.cli.terminal import count, grid, visible
from cdc_assets.model.plans import PlannedTable, SourcePlan


def plan_lines(plan: SourcePlan) -> Iterator[str]:
    if not plan.tables:
        yield f"{plan.name}: no table needs a full read."
        return
    rows = [
        (each.name, f"{each.rows:,}", decimal(each.bytes), _time(each.seconds), _remarks(each))
        for each in plan.tables
    ]
    yield grid(("Table", "Rows", "Size", "Time", "Note"), rows, right=[1, 2, 3])
    tables = count(sum(each.readable for each in plan.tables), "table")
    yield f"\n{plan.name}: {tables} to read, in about {_time(plan.seconds)}. These are estimates."
    if plan.retention_hours is None:
        yield "The server keeps all its binlog."
    elif plan.outlasts_binlog:
        yield (
            f"The server keeps {plan.retention_hours:g} hours of binlog, which may not cover that. "
            "Have it keep more first: cdc-assets doctor says how."
        )
    else:
        yield f"The server keeps {plan.retention_hours:g} hours of binlog, which covers that."
    if masks := [each for each in plan.tables if each.private]:
        example = f"{masks[0].name}: {{drop: [{masks[0].private[0]}]}}"
        yield f"To keep a column out, write under tables in cdc.yaml: {visible(example)}"


def _remarks(table: PlannedTable) -> str:
    remarks = []
    if not table.readable:
        remarks.append("the account cannot read it")
    if not table.has_key:
        remarks.append("no key, so it is read in one transaction")
    if table.private:
        remarks.append(f"not masked, and may be private: {', '.join(table.private)}")
    return "; ".join(remarks)


def _time(seconds: float) -> str:
    return (
        f"{max(1, round(seconds))} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))
    )
