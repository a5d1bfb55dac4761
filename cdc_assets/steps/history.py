"""Every version of a table's rows, with the times between which it was valid."""

import logging
from collections.abc import Iterable
from datetime import timedelta

from cdc_assets.catalog import holds
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.stream import Stream
from cdc_assets.model.days import now
from cdc_assets.model.stream import Progress, RowSet, Table
from cdc_assets.steps.days import DayOutcome, guarded, outcome_of, registered
from cdc_assets.tables import derived
from cdc_assets.tables.derived import HISTORY, PAST, VALID

logger = logging.getLogger(__name__)


def history(lake: Lake, tables: Iterable[Table] | None = None) -> list[DayOutcome]:
    """Bring the tables with `history: true` up to the end of their streams."""
    if not any(settings.history for settings in lake.config.tables.values()):
        return []
    noted, held = lake.progress(HISTORY), holds(lake, HISTORY, "_history")
    outcomes, progress = [], {}
    for table in lake.tables(retired=True) if tables is None else tables:
        before = noted.get(table.id, Progress())
        if before.seq < table.seq and lake.config.table(table.name).history:
            outcome = guarded(table, None, _update, lake, table, table.id in held)
            built = derived.history(lake, table)
            rows = sum(file.rows for file in built.files) if built else 0
            progress[table.id] = Progress(built.seq if built else 0, now(), rows, outcome.fault)
            outcomes.append(outcome)
    lake.note_progress(HISTORY, progress)
    return registered(lake, outcomes)


def _update(lake: Lake, table: Table, held: bool) -> DayOutcome:
    from cdc_assets.tables.history_writer import advanced

    log = derived.history_log(lake, table)
    if held:
        # The catalog is behind, and may still point at replaced files.
        log.grace = timedelta(days=36500)
    before = log.get(VALID, RowSet), log.get(PAST, RowSet)
    old = {file for each in before if each for file in each.files}
    with log.begin() as commit:
        after = advanced(Stream(lake, table), *before, commit)
        if after is None:
            return outcome_of(table, None, old, changed=False)
        new = {file for each in after for file in each.files}
        commit.delete_after_grace({layout.folder_of(file.path) for file in old - new})
        commit.set(VALID, after[0])
        commit.set(PAST, after[1])
        commit.commit()
    logger.info("Brought the history of %s up to date", table.name)
    return outcome_of(table, None, new, changed=True)
