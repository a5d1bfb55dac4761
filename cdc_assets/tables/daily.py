"""A table's rows as of each day's end."""

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from functools import partial

from msgspec.structs import replace

from cdc_assets.config.tables import TableSettings
from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.consumer import each_day
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import end_of
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import Progress, Range, Reset, RowSet, Table
from cdc_assets.storage.log import Commit, Key
from cdc_assets.tables.base import DerivedTable, Update
from cdc_assets.tables.later_columns import filled, outdated

logger = logging.getLogger(__name__)
# The last day of those that have all been built, or found to be unknown, with its seq.
_THROUGH = Key("through", tuple[str, int])
# The seq up to which resnapshots have been looked for.
_CHECKED = Key("checked", int)


class DailyRows(DerivedTable):
    name, suffix, key = "daily", "_daily", Key("day/", RowSet)
    by_day = True

    def enabled(self, settings: TableSettings) -> bool:
        return settings.daily

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        # A day ends also for a table that has not changed.
        return True

    def update(self, run: Update) -> list[Outcome]:
        stream, table = run.stream, run.stream.table
        if run.days is None:
            done = _rebuild_lost(stream) + _catch_up(stream)
        else:
            done = each_day(table, run.days, partial(_build, stream))
        rewritten = self.fill(stream.lake, table)
        _, seq = self.log(stream.lake, table).get(_THROUGH) or ("", 0)
        if done or rewritten or seq != run.consumer.position(table).seq:
            run.consumer.advance(table, seq)
        if run.days is None and done and done[-1].fault:
            run.consumer.fail(table, done[-1].fault.text)
        return done

    def fill(self, lake: Lake, table: Table) -> bool:
        stream = Stream(lake, table)
        parts = self.parts(lake, table) if table.schema > 1 else {}
        days = [dt for dt, rows in parts.items() if outdated(stream, rows.files)]
        for dt in days:
            _fill(stream, dt)
        return bool(days)


DAILY = DailyRows()


def whole_days(
    lake: Lake, shards: Sequence[Table], built: Mapping[str, Collection[str]]
) -> set[str]:
    """Pick the built days that lack no shard which was in the lake at their end."""
    whole = {dt for days in built.values() for dt in days}
    for table in shards if len(shards) > 1 else ():
        stream = Stream(lake, table)
        entries = stream.entries()
        first, last = stream.archive.dt_of(entries[0]), stream.archive.dt_of(entries[-1])
        owed = {dt for dt in whole if first <= dt and not (table.retired and dt >= last)}
        whole -= owed.difference(built.get(table.id, ()))
    return whole


def _rebuild_lost(stream: Stream) -> list[Outcome]:
    """Check every day after a resnapshot, which is the remedy for a lost file."""
    log, table = DAILY.log(stream.lake, stream.table), stream.table
    # Only the last entries are looked at, so that this costs a quiet table nothing.
    resets = (each for each in table.recent if isinstance(each, Reset) and each.snapshot)
    if max((each.seq for each in resets), default=0) <= (log.get(_CHECKED) or 0):
        return []
    days = each_day(table, DAILY.parts(stream.lake, table), partial(_build_if_known, stream))
    outcomes = [each for each in days if each.changed or each.fault]
    if not any(each.fault for each in outcomes):
        log.update(partial(Commit.set, key=_CHECKED, value=table.seq), hold=True)
    return outcomes


def _catch_up(stream: Stream) -> list[Outcome]:
    log, outcomes = DAILY.log(stream.lake, stream.table), []
    if through := log.get(_THROUGH):
        dt = _next(through[0])
    else:
        resets = (entry for entry in stream.entries() if isinstance(entry, Reset))
        dt = next(map(stream.archive.dt_of, resets), stream.open_day)
    end = stream.open_day
    if stream.table.retired and stream.table.recent:
        end = min(end, stream.archive.dt_of(stream.table.recent[-1]))
    while dt < end:
        outcomes += each_day(stream.table, [dt], partial(_build_if_known, stream))
        if outcomes[-1].fault:
            break
        seq = stream.seq_at(end_of(dt, stream.archive.zone) - 1)
        log.refresh()
        log.update(partial(Commit.set, key=_THROUGH, value=(dt, seq)), hold=True)
        dt = _next(dt)
    return [each for each in outcomes if each.dt]


def _next(dt: str) -> str:
    return (date.fromisoformat(dt) + timedelta(days=1)).isoformat()


def _build_if_known(stream: Stream, dt: str) -> Outcome:
    from cdc_assets.tables.as_of import RowsUnknown

    try:
        return _build(stream, dt)
    except RowsUnknown as error:
        logger.warning("There will be no daily rows for %s. %s", dt, error)
        return Outcome(stream.table)


def _build(stream: Stream, dt: str) -> Outcome:
    lake, table = stream.lake, stream.table
    log = DAILY.log(lake, table)
    if built := log.get(DAILY.key + dt):
        if _whole(lake, built):
            return Outcome.of(table, built.files, dt, changed=False)
        # It must not be the start of its own rebuilding.
        with log.begin(hold=True) as commit:
            commit.set(DAILY.key + dt, None)
            _discard(commit, built)
            commit.commit()
    if dt >= stream.open_day:
        raise CdcError(f"{dt} has not ended, as far as the source has been read.")
    with log.begin(hold=True) as commit:
        built = _rows_at_end(stream, dt, commit)
        commit.set(DAILY.key + dt, built)
        commit.commit()
    logger.info("Built the rows of %s at the end of %s", table.name, dt)
    return Outcome.of(table, built.files, dt, changed=True)


def _fill(stream: Stream, dt: str) -> None:
    from cdc_assets.engines import engine_for

    log = DAILY.log(stream.lake, stream.table)
    if not (built := log.get(DAILY.key + dt)) or not outdated(stream, built.files):
        return
    size = sum(file.size for file in built.files)
    with log.begin(hold=True) as commit, engine_for(stream.lake, size) as engine:
        folder = DAILY.folder(stream.table, commit.unique(), dt)
        written = (filled(engine, stream, [f], ROW_FIELDS, commit, folder) for f in built.files)
        files = tuple(file for each in written for file in each)
        commit.set(DAILY.key + dt, replace(built, ranges=(Range((), files),)))
        _discard(commit, built)
        commit.commit()


def _discard(commit: Commit, built: RowSet) -> None:
    """Let go of a version of a day. Until it has gone, a plain reader would get the day twice.

    Every commit here holds such files, which `clean` removes once the catalog has been told.
    """
    for version in {layout.split_day(file.path)[0] for file in built.files}:
        place_guard(commit, version)
        commit.delete_after_grace([version])


def _whole(lake: Lake, built: RowSet) -> bool:
    from cdc_assets.lake.files import require_files

    try:
        require_files(lake, built.files)
    except DamagedFile as error:
        logger.warning("%s is damaged, so its day is built again.", error.path)
        return False
    return True


def _rows_at_end(stream: Stream, dt: str, commit: Commit) -> RowSet:
    from cdc_assets.tables.as_of import plan_at, write_rows

    end = end_of(dt, stream.archive.zone) - 1
    found = plan_at(stream, end)
    folder = DAILY.folder(stream.table, commit.unique(), dt)
    files = write_rows(stream, found, commit, folder)
    return RowSet(found.seq, end, found.schema.version, (), (Range((), files),))
