"""The workers that keep the current rows and the Iceberg tables up with the captures."""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta

from cdc_assets.catalog.iceberg import publish_tables
from cdc_assets.errors import Fault
from cdc_assets.lake import Lake
from cdc_assets.model.reports import faults_of
from cdc_assets.model.stream import Table
from cdc_assets.service.budget import WriteBudget
from cdc_assets.service.worker import Worker
from cdc_assets.steps.ahead import reading_ahead
from cdc_assets.steps.merge import fold, merge, merge_waits
from cdc_assets.tables.registry import CHANGES

# Every snapshot of the changes stays listed, for readers that follow them, so they come less often.
CHANGES_SECONDS = 1.0
FOLD_SECONDS = 5.0
# A table that has had no change for so long is left with no delete files.
QUIET = timedelta(hours=1)


class MergeWorker(Worker):
    """Merges as far as its budget allows, and publishes the Iceberg tables either way."""

    def __init__(
        self,
        fresh_lake: Callable[[], Lake],
        source: str | None,
        on_merge: Callable[[], None],
        *,
        period: float,
    ) -> None:
        super().__init__("merge", self._merge, pace=0, period=period)
        self._fresh_lake, self._source, self._on_merge = fresh_lake, source, on_merge
        self._budget, self._changes_due = WriteBudget(), 0.0
        self._seqs: dict[str, int] = {}
        self.folding = FoldWorker(fresh_lake, source, self.wake, period=period)

    def _merge(self) -> list[Fault]:
        lake = self._fresh_lake()
        tables = lake.tables(self._source, retired=True)
        seqs, self._seqs = self._seqs, {table.id: table.seq for table in tables}
        changed = [table for table in tables if table.seq > seqs.get(table.id, table.seq)]
        with reading_ahead(lake, changed):
            outcomes = merge(lake, self._due(lake, tables))
            self._budget.spend(outcomes)
            faults = [*faults_of(outcomes), *self._publish(lake)]
        self.folding.consider(each.table for each in outcomes)
        self._on_merge()
        return faults

    def _due(self, lake: Lake, tables: list[Table]) -> list[Table]:
        if self.is_stopping:
            return tables
        pause = self._budget.pause()
        waits = [
            (table, max(pause, wait.total_seconds())) for table, wait in merge_waits(lake, tables)
        ]
        for _, seconds in waits:
            if seconds:
                self.wake_in(seconds)
        return [table for table, seconds in waits if not seconds]

    def _publish(self, lake: Lake) -> Iterable[Fault]:
        if (wait := self._changes_due - time.monotonic()) > 0 and not self.is_stopping:
            self.wake_in(wait + CHANGES_SECONDS)
            return publish_tables(lake, but=CHANGES).values()
        # Captures that come each second must not miss their turn by a hair.
        self._changes_due = time.monotonic() + 0.9 * CHANGES_SECONDS
        return publish_tables(lake).values()


class FoldWorker(Worker):
    """Writes ranges whole in the background, so that no merge has to."""

    def __init__(
        self,
        fresh_lake: Callable[[], Lake],
        source: str | None,
        on_fold: Callable[[], None],
        *,
        period: float,
    ) -> None:
        super().__init__("folding", self._fold, pace=FOLD_SECONDS, period=period, at_once=False)
        self._fresh_lake, self._source, self._on_fold = fresh_lake, source, on_fold
        self._budget = WriteBudget()
        # By id, when to look at a table next.
        self._due: dict[str, float] = {}

    def consider(self, merged: Iterable[Table]) -> None:
        for table in merged:
            self._due[table.id] = 0
            self.wake()

    def _fold(self) -> list[Fault]:
        now = time.monotonic()
        due = {id: at for id, at in dict(self._due).items() if at <= now}
        if pause := self._budget.pause():
            self.wake_in(pause)
        if pause or not due:
            return []
        for id, at in due.items():
            # After its last merge a table gets one more look, once it is quiet.
            if at:
                del self._due[id]
            else:
                self._due[id] = now + QUIET.total_seconds()
        lake = self._fresh_lake()
        outcomes = fold(lake, [each for each in lake.tables(self._source) if each.id in due], QUIET)
        self._budget.spend(outcomes)
        if outcomes:
            self.consider(each.table for each in outcomes if not each.fault)
            self._on_fold()
        return faults_of(outcomes)
