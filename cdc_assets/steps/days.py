"""What the steps that go day by day share, and the check of a day's change files."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from msgspec.structs import replace

from cdc_assets.catalog import register
from cdc_assets.errors import CdcError, ConfigError, Conflict
from cdc_assets.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import day_of, now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Gap, Progress, Reset, Table

T = TypeVar("T")


@dataclass
class DayOutcome(Outcome):
    dt: str | None = None
    files: int = 0
    # False if all was as it should be already.
    changed: bool = False


def outcome_of(
    table: Table, dt: str | None, files: Collection[DataFile], *, changed: bool
) -> DayOutcome:
    rows, size = sum(file.rows for file in files), sum(file.size for file in files)
    return DayOutcome(table, rows, size, None, dt, len(files), changed)


def retried(work: Callable[..., T], *arguments: object) -> T:
    """`work` must read the log that it commits to anew each time."""
    while True:
        with suppress(Conflict):
            return work(*arguments)


def fresh(lake: Lake, table: Table) -> Table:
    """The table as it is now."""
    lake.refresh()
    if found := lake.source_by_id(table.source).table(table.id):
        return found
    raise CdcError(f"{table.name} has been forgotten meanwhile.")


def guarded(
    table: Table, dt: str | None, work: Callable[..., DayOutcome], *arguments: object
) -> DayOutcome:
    """One table's or day's fault does not stop the others."""
    try:
        return retried(work, *arguments)
    except CdcError as error:
        return DayOutcome(table, fault=f"{table.name}: {error}", dt=dt)


def in_order(days: Iterable[str]) -> list[str]:
    try:
        return sorted({date.fromisoformat(dt).isoformat() for dt in days})
    except ValueError as error:
        raise ConfigError(f"{error}. Write a day as 2027-01-31.") from None


def open_day(stream: Stream) -> str:
    """The first day that may still get changes."""
    return day_of(stream.source.checkpoint.watermark, stream.lake.config.lake.timezone)


def note_moved(lake: Lake, consumer: str, tables: Iterable[Table]) -> None:
    """Tell the catalog that files have moved, though the consumer has come no further."""
    noted = lake.progress(consumer)
    lake.note_progress(
        consumer, {table.id: replace(noted.get(table.id, Progress()), at=now()) for table in tables}
    )


def registered(lake: Lake, outcomes: list[DayOutcome], *, again: bool = False) -> list[DayOutcome]:
    """Bring the catalog up to date. If that fails, so has the work, as its readers see it."""
    tables = {each.table.id: each.table for each in outcomes if not each.fault}
    if tables and (faults := register(lake, list(tables.values()), again=again)):
        for each in outcomes:
            each.fault = each.fault or faults.get(each.table.id) or faults.get("catalog")
    return outcomes


def check_days(lake: Lake, tables: Iterable[Table] | None, days: Iterable[str]) -> list[DayOutcome]:
    """Read each day's change files against their checksums, and register them again."""
    tables, days = lake.tables() if tables is None else list(tables), in_order(days)
    outcomes = []
    for table in tables:
        stream = Stream(lake, table)
        outcomes += [guarded(table, dt, checked_day, stream, dt) for dt in days]
    return registered(lake, outcomes, again=True)


def checked_day(stream: Stream, dt: str) -> DayOutcome:
    from cdc_assets.lake.files import read_bytes

    entries = stream.entries()
    require_captured(stream, entries, dt)
    sets = [entry for entry in entries if isinstance(entry, ChangeSet) and entry.dt == dt]
    files = [file for each in sets for file in each.files]
    for file in files:
        read_bytes(stream.lake, file)
    return outcome_of(stream.table, dt, files, changed=False)


def require_captured(stream: Stream, entries: list[Entry], dt: str) -> None:
    """A day without files may be a quiet one. This tells it from one that nobody saw."""
    floor, dt_of = stream.archive.horizon, stream.archive.dt_of
    if floor and dt <= floor.dt:
        raise CdcError(f"retention has removed the changes of {dt}, with all up to {floor.dt}.")
    never = f"{dt} was never captured"
    if not entries or dt < dt_of(entries[0]):
        began = f"began on {dt_of(entries[0])}" if entries else "has not begun"
        raise CdcError(f"{never}: the table's stream {began}, and earlier changes are not known.")
    if dt > open_day(stream):
        raise CdcError(
            f"{dt} is not captured yet: the source has been read up to {open_day(stream)}. "
            "Once that day has come, run: cdc-assets sync"
        )
    if stream.table.retired and dt > dt_of(entries[-1]):
        raise CdcError(f"{never}: the table is retired ({stream.table.retired}).")
    if all(dt_of(entry) != dt for entry in entries):
        marks = [each for each in entries if isinstance(each, Gap | Reset) and dt_of(each) < dt]
        if marks and isinstance(gap := marks[-1], Gap):
            raise CdcError(f"{never}: it lies in a gap that began on {dt_of(gap)} ({gap.reason}).")
