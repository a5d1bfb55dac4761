"""The steps of a follower, each in its own thread, so that a slow or failing one stops no other."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from cdc_assets.catalog import register
from cdc_assets.errors import Fault
from cdc_assets.lake import Lake, snapshots
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.reports import CaptureReport, faults_of
from cdc_assets.model.stream import Table
from cdc_assets.service import chores
from cdc_assets.service.capturing import CaptureWorker
from cdc_assets.service.delivering import SinkWorker
from cdc_assets.service.merging import MergeWorker
from cdc_assets.service.worker import Worker
from cdc_assets.sinks.base import Connections
from cdc_assets.sources import source_of
from cdc_assets.steps.derive import update
from cdc_assets.steps.open import open_lake
from cdc_assets.steps.publish import publish
from cdc_assets.tables.registry import HISTORY

# Seconds between commits. Each costs a remote store some dozens of calls.
LOCAL_PACE, REMOTE_PACE = 0.25, 10.0
# How often a step looks for work that another process has left.
IDLE_SECONDS = 300.0
# How often a sink that gathers changes into larger files is asked again.
GATHERING_SECONDS = 30.0
CATALOG_SECONDS, HISTORY_SECONDS = 5.0, 60.0
# The open day's files are joined once a table has had this many commits, and at most this often.
JOINED_COMMITS, JOIN_SECONDS = 32, 30.0
UPKEEP_SECONDS = VERIFY_SECONDS = 3600.0
# Well within the time that systemd gives a service to stop. No commit is lost after it.
STOP_SECONDS = 25.0


class LiveTables:
    """Captures, merges and registers as changes arrive."""

    def __init__(
        self,
        lake: Lake,
        source: str | None,
        every: float | None,
        on_capture: Callable[[CaptureReport], None],
    ) -> None:
        self._config, self._store, self._source = lake.config, lake.store, source
        self.pace = every or (LOCAL_PACE if lake.store.folder else REMOTE_PACE)
        self._stopping = threading.Event()
        self._tables: dict[str, list[Table]] = {}
        # The captures set the pace, and the steps after them follow at once.
        self.captures = {
            name: CaptureWorker(
                source_of(lake.config, name),
                self._fresh_lake,
                self._committed,
                on_capture,
                pace=self.pace,
                period=IDLE_SECONDS,
            )
            for name in ([source] if source else lake.config.sources)
        }
        self._merge = MergeWorker(self._fresh_lake, source, self._merged, period=IDLE_SECONDS)
        self.catalog = self._worker("catalog", self._register, CATALOG_SECONDS)
        self._consumers: list[Worker] = [self._merge]
        self._chores = chores.ChoreProcesses(lake.config, source)
        # By table id, since the files were last joined.
        self._commits: Counter[str] = Counter()
        self._joining = Worker(
            "compaction", self._join, pace=JOIN_SECONDS, period=UPKEEP_SECONDS, at_once=False
        )
        # These get no last run at the end.
        self._others = [self._joining, self._merge.folding]

    @property
    def all(self) -> list[Worker]:
        return [*self.captures.values(), *self._consumers, self.catalog, *self._others]

    def start(self) -> None:
        for each in self.all:
            each.start()

    def stop(self, *, finish: bool) -> None:
        """End every step. With `finish`, what the sources have now first goes all the way."""
        deadline = time.monotonic() + STOP_SECONDS
        self._stopping.set()
        self._chores.close()
        for each in self._others:
            each.stop()
        for stage in (self.captures.values(), self._consumers, [self.catalog]):
            for each in stage:
                each.stop(finish=finish)
            for each in stage:
                each.join(deadline)
        for each in self._others:
            each.join(deadline)

    def _worker(
        self, name: str, step: Callable[[Lake], Iterable[Fault]], pace: float = 0
    ) -> Worker:
        return Worker(name, lambda: step(self._fresh_lake()), pace=pace, period=IDLE_SECONDS)

    def _fresh_lake(self) -> Lake:
        return open_lake(self._config, store=self._store)

    def _committed(self, log: SourceLog) -> None:
        # Another process may have committed too, so this compares with the last commit's tables.
        before, after = self._tables.get(log.id, []), log.tables()
        self._tables[log.id] = after
        if before != after:
            self._on_change(before, after)

    def _on_change(self, before: list[Table], after: list[Table]) -> None:
        for each in self._consumers:
            each.wake()
        seqs = {table.id: table.seq for table in before}
        changed = [each.id for each in after if each.seq != seqs.get(each.id)]
        self._commits.update(changed)
        if any(self._commits[each] >= JOINED_COMMITS for each in changed):
            self._joining.wake()

    def _join(self) -> list[Fault]:
        self._commits.clear()
        faults = self._chores.run(chores.join_open_days)
        # It publishes the Iceberg tables.
        self._merge.wake()
        return faults

    def _merged(self) -> None:
        if self._config.catalog:
            self.catalog.wake()

    def _register(self, lake: Lake) -> Iterable[Fault]:
        return register(lake).values() if self._config.catalog else ()


class WholeLake(LiveTables):
    """Adds all that Dagster or cron would otherwise run: sinks, snapshots, upkeep and verify."""

    def __init__(
        self,
        lake: Lake,
        source: str | None,
        every: float | None,
        on_capture: Callable[[CaptureReport], None],
    ) -> None:
        super().__init__(lake, source, every, on_capture)
        self._sinks = {
            name: SinkWorker(name, partial(self._publish, name), pace=0, period=IDLE_SECONDS)
            for name in lake.config.sinks
        }
        self._consumers += self._sinks.values()
        self._history = self._worker("history", self._add_history, HISTORY_SECONDS)
        self._snapshots = self._worker("snapshots", self._read_tables)
        upkeep, verify = (
            partial(self._chores.run, each) for each in (chores.keep_up, chores.verify_shares)
        )
        self._others += [
            self._history,
            self._snapshots,
            Worker("upkeep", upkeep, pace=0, period=UPKEEP_SECONDS),
            Worker("verify", verify, pace=0, period=VERIFY_SECONDS, at_once=False),
        ]

    def _on_change(self, before: list[Table], after: list[Table]) -> None:
        super()._on_change(before, after)
        self._history.wake()
        if _requests(after) - _requests(before):
            self._snapshots.wake()

    def _publish(self, name: str, connections: Connections) -> Iterable[Fault]:
        finish = self._stopping.is_set()
        report = publish(self._fresh_lake(), [name], finish=finish, connections=connections)
        if report.gathering:
            self._sinks[name].wake_in(GATHERING_SECONDS)
        return report.faults.values()

    def _add_history(self, lake: Lake) -> list[Fault]:
        outcomes = update(HISTORY, lake, lake.tables(self._source, retired=True))
        if outcomes:
            self._merge.wake()
        return faults_of(outcomes)

    def _read_tables(self, lake: Lake) -> list[Fault]:
        waiting = filter(snapshots.wanted, lake.tables(self._source))
        if all(snapshots.finished(lake, table) for table in waiting):
            return []
        faults = self._chores.run(chores.read_tables)
        for each in self.captures.values():
            each.wake()
        return faults


def _requests(tables: list[Table]) -> set[tuple[str, object]]:
    return {(table.id, table.snapshot_request) for table in tables if snapshots.wanted(table)}
