"""The one runner of all that reads the streams: merges, derived tables, sinks and jobs."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain

from msgspec.structs import replace

from cdc_assets.errors import CdcError, Fault
from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.open_logs import PROGRESS
from cdc_assets.model.days import now
from cdc_assets.model.reports import Outcome
from cdc_assets.model.stream import Progress, Table
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.log import Commit
from cdc_assets.storage.retry import retry
from cdc_assets.storage.stores import Store

Work = Callable[[Table], Iterable[Outcome]]


def each_table(
    tables: Iterable[Table], work: Work, waits_for: Store | None = None
) -> list[Outcome]:
    """Do the work on each table, again after a lost commit. A fault stops its table alone.

    Work that needs little memory and mostly `waits_for` a remote store is done on many at once.
    """

    def one(table: Table) -> Iterable[Outcome]:
        try:
            return retry(partial(work, table))
        except CdcError as error:
            return [Outcome(table, fault=Fault.of(error, table.name))]

    return list(chain(*(at_once(waits_for, one, tables) if waits_for else map(one, tables))))


def each_day(table: Table, days: Iterable[str], work: Callable[[str], Outcome]) -> list[Outcome]:
    """Do the work on each day of a table. A fault stops its day alone."""

    def one(dt: str) -> Outcome:
        [outcome] = each_table([table], lambda _: [work(dt)])
        outcome.dt = dt if outcome.fault else outcome.dt
        return outcome

    return list(map(one, days))


class Consumer:
    """A reader's position and fault in each table. One read tells which tables need work."""

    def __init__(self, lake: Lake, name: str) -> None:
        self._log = lake.log(layout.progress_log(name))
        self._lake, self._name = lake, name
        self.progress = lake.logs.progress(name, self._log)
        self._unsaved: dict[str, Progress | None] = {}

    def position(self, table: Table) -> Progress:
        return self.progress.get(table.id, Progress())

    def run(
        self, tables: Iterable[Table], work: Work, waits_for: Store | None = None
    ) -> list[Outcome]:
        """Do the work on each table, and save the positions that it reached and its faults."""
        outcomes = each_table(tables, work, waits_for)
        for each in outcomes:
            if each.fault and not each.dt:
                self.fail(each.table, each.fault.text)
        self.save()
        return outcomes

    def advance(self, table: Table, seq: int, rows: int = 0) -> None:
        self.put({table.id: Progress(seq, now(), rows)})

    def fail(self, table: Table, fault: str) -> None:
        """Leave the table where it is, with the reason for `status` to show."""
        if self.position(table).fault != fault:
            self.put({table.id: replace(self.position(table), fault=fault)})

    def touch(self, *tables: Table) -> None:
        """Tell the catalog that files have moved, though the consumer has come no further."""
        self.put({table.id: replace(self.position(table), at=now()) for table in tables})
        self.save()

    def put(self, progress: Mapping[str, Progress | None]) -> None:
        """Set positions by table id. None forgets one."""
        self._unsaved |= progress
        self.progress |= {key: each or Progress() for key, each in progress.items()}

    def save(self) -> None:
        unsaved = dict(self._unsaved)

        def change(commit: Commit) -> None:
            for table_id, each in unsaved.items():
                commit.set(PROGRESS + table_id, each)

        if unsaved:
            self._lake.logs.save_progress(self._name, unsaved, partial(self._log.update, change))
            self._unsaved.clear()
