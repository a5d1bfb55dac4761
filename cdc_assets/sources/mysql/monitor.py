"""What happens between the queries of a snapshot, a verify or a repair."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from cdc_assets.config.mysql import MySQLSource
from cdc_assets.lake import Lake
from cdc_assets.lake.read_progress import ProgressNotes
from cdc_assets.model.status import ReadProgress
from cdc_assets.model.stream import Table
from cdc_assets.mysql.connection import Connection
from cdc_assets.mysql.throttle import Paused


class ReadMonitor:
    """A session's `between_reads`: it keeps to `snapshot_hours`, and lets `meanwhile` run.

    As a context manager, it also tells `status` how far the reads are, and what they wait for.
    """

    def __init__(
        self,
        lake: Lake,
        settings: MySQLSource,
        tables: Sequence[Table],
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        self._hours, self._zone = settings.snapshot_hours, lake.config.lake.timezone
        self._meanwhile, self._waits_for = meanwhile, ""
        self._notes = ProgressNotes(lake, tables[0].source)
        self._notes.tables = {table.id: ReadProgress() for table in tables}

    def __enter__(self) -> Self:
        self._notes.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._notes.__exit__()

    def __call__(self, waits_for: str | None) -> None:
        self.check_hours()
        if self._waits_for != (waits_for or ""):
            self._waits_for = waits_for or ""
            for each in self._notes.tables.values():
                each.waits_for = waits_for
        if self._meanwhile:
            self._meanwhile()

    def progress(self, table: Table) -> ReadProgress:
        return self._notes.tables[table.id]

    def check_hours(self) -> None:
        if self._hours and not self._hours.are_now(self._zone):
            raise Paused(
                f"It waits for snapshot_hours, {self._hours} in {self._zone}.",
                "The first run in them goes on.",
            )

    @contextmanager
    def watching(self, conn: Connection) -> Iterator[None]:
        before, conn.between_reads = conn.between_reads, self
        try:
            yield
        finally:
            conn.between_reads = before
