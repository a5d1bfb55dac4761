"""How `status` is printed."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from cdc_assets.cli.terminal import grid
from cdc_assets.model.status import SourceStatus, Status


def as_json(status: Status) -> str:
    found = {"healthy": not status.faults, **msgspec.to_builtins(status)}
    return msgspec.json.format(msgspec.json.encode(found)).decode()


def as_text(status: Status) -> str:
    sources = [
        (
            each.name,
            each.position or "not captured",
            _time(each.complete_until),
            _lag(each.lag_seconds),
        )
        for each in status.sources
    ]
    tables = [
        (
            *(each.name, f"{each.rows:,}", f"{each.changes:,}", _time(each.merged_at)),
            ": ".join(filter(None, [each.state.name.lower(), each.detail])),
        )
        for each in status.tables
    ]
    sinks = [
        (
            *(each.name, each.type, f"{each.rows:,}", f"{each.pending_rows:,}"),
            "failing" if each.faults else "ok",
        )
        for each in status.sinks
    ]
    jobs = [(each.name, _time(each.last_run), each.state) for each in status.jobs]
    parts = [
        grid(("Source", "Position", "Complete until", "Lag"), sources, right=[3]),
        tables and grid(("Table", "Rows", "Changes", "Merged", "State"), tables, right=[1, 2]),
        sinks and grid(("Sink", "Type", "Rows", "Waiting", "State"), sinks, right=[2, 3]),
        jobs and grid(("Job", "Last run", "State"), jobs),
        "\n".join(
            f"{source.name} has a gap from {_time(gap.since)} to {_time(gap.until)}: {gap.reason}"
            for source in status.sources
            for gap in source.gaps
        ),
        "\n".join(line for each in status.sources for line in _binlog(each)),
        "\n".join(status.notes),
        "\n".join(f"{each.name}: {text}" for each in status.sources for text in each.warnings),
    ]
    return "\n\n".join(str(part) for part in parts if part)


def _binlog(source: SourceStatus) -> Iterator[str]:
    if source.gtids:
        yield f"{source.name} has the GTIDs {source.gtids}"
    if source.purge_in_seconds is not None:
        left = _lag(source.purge_in_seconds)
        yield f"{source.name}: if capture stopped, the binlog it needs could be purged in {left}"


def _time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" if moment else "never"


def _lag(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{seconds:.0f} s" if seconds < 600 else str(timedelta(seconds=round(seconds)))
