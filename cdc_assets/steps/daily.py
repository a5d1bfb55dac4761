"""A table's rows as of each day's end."""

import logging
from collections.abc import Iterable
from datetime import date, timedelta
from functools import partial

from cdc_assets.errors import CdcError, DamagedFile
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import end_of, now
from cdc_assets.model.schema import ROW_FIELDS
from cdc_assets.model.stream import Progress, Range, Reset, RowSet, Table
from cdc_assets.steps.days import DayOutcome, guarded, in_order, open_day, outcome_of, registered
from cdc_assets.storage.log import Commit
from cdc_assets.tables import derived

logger = logging.getLogger(__name__)
# The last day of those that have all been built, or found to be unknown.
_THROUGH = "through"


def daily(
    lake: Lake, tables: Iterable[Table] | None = None, days: Iterable[str] | None = None
) -> list[DayOutcome]:
    """Build these days, or the sealed ones that are new, for the tables with `daily: true`."""
    if not any(settings.daily for settings in lake.config.tables.values()):
        return []
    wanted = None if days is None else in_order(days)
    noted = lake.progress(derived.DAILY)
    outcomes, progress = [], {}
    for table in lake.tables(retired=True) if tables is None else tables:
        if not lake.config.table(table.name).daily:
            continue
        stream, before = Stream(lake, table), noted.get(table.id, Progress())
        if wanted is None:
            done = _catch_up(stream)
        else:
            done = [guarded(table, dt, _build, stream, dt) for dt in wanted]
        outcomes += done
        through = derived.daily_log(lake, table).get(_THROUGH, tuple[str, int])
        if (seq := through[1] if through else 0) != before.seq or done:
            fault = next((each.fault for each in done if each.fault and wanted is None), None)
            progress[table.id] = Progress(seq, now(), fault=fault)
    lake.note_progress(derived.DAILY, progress)
    return registered(lake, outcomes)


def _catch_up(stream: Stream) -> list[DayOutcome]:
    log, outcomes = derived.daily_log(stream.lake, stream.table), []
    if through := log.get(_THROUGH, tuple[str, int]):
        dt = _next(through[0])
    else:
        resets = (entry for entry in stream.entries() if isinstance(entry, Reset))
        dt = next(map(stream.archive.dt_of, resets), open_day(stream))
    end = open_day(stream)
    if stream.table.retired and stream.table.recent:
        end = min(end, stream.archive.dt_of(stream.table.recent[-1]))
    while dt < end:
        outcomes.append(guarded(stream.table, dt, _build_if_known, stream, dt))
        if outcomes[-1].fault:
            break
        seq = stream.seq_at(end_of(dt, stream.archive.zone) - 1)
        log.refresh()
        log.update(partial(Commit.set, key=_THROUGH, value=(dt, seq)))
        dt = _next(dt)
    return [each for each in outcomes if each.dt]


def _next(dt: str) -> str:
    return (date.fromisoformat(dt) + timedelta(days=1)).isoformat()


def _build_if_known(stream: Stream, dt: str) -> DayOutcome:
    from cdc_assets.tables.as_of import RowsUnknown

    try:
        return _build(stream, dt)
    except RowsUnknown as error:
        logger.warning("There will be no daily rows for %s. %s", dt, error)
        return DayOutcome(stream.table)


def _build(stream: Stream, dt: str) -> DayOutcome:
    lake, table = stream.lake, stream.table
    log = derived.daily_log(lake, table)
    if built := log.get(derived.DAYS + dt, RowSet):
        if _whole(lake, built):
            return outcome_of(table, dt, built.files, changed=False)
        # It must not be the start of its own rebuilding.
        with log.begin() as commit:
            commit.set(derived.DAYS + dt, None)
            commit.delete_after_grace({layout.folder_of(file.path) for file in built.files})
            commit.commit()
    if dt >= open_day(stream):
        raise CdcError(f"{dt} has not ended, as far as the source has been read.")
    with log.begin() as commit:
        built = _rows_at_end(stream, dt, commit)
        commit.set(derived.DAYS + dt, built)
        commit.commit()
    logger.info("Built the rows of %s at the end of %s", table.name, dt)
    return outcome_of(table, dt, built.files, changed=True)


def _whole(lake: Lake, built: RowSet) -> bool:
    from cdc_assets.lake.files import read_bytes

    try:
        for file in built.files:
            read_bytes(lake, file)
    except DamagedFile as error:
        logger.warning("%s is damaged, so its day is built again.", error.path)
        return False
    return True


def _rows_at_end(stream: Stream, dt: str, commit: Commit) -> RowSet:
    from cdc_assets.engines import engine_for
    from cdc_assets.tables.as_of import plan_at, write_folder
    from cdc_assets.tables.replay import rows_of

    end = end_of(dt, stream.archive.zone) - 1
    found = plan_at(stream, end)
    folder = derived.day_folder(stream.table, dt, commit.unique())
    with engine_for(stream.lake, sum(file.size for file in found.files)) as engine:
        rows = rows_of(engine, stream, found)
        files = write_folder(engine, rows, found.schema, ROW_FIELDS, commit, folder, found.files)
    return RowSet(found.seq, end, found.schema.version, (), (Range((), files),))
