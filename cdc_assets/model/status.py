"""What `status` tells of sources, tables, sinks and jobs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Literal


class TableState(StrEnum):
    OK = auto()
    UNMERGED = auto()
    LOADING = auto()
    # Monitors match the values of `status --json`, so this one is not the state's name.
    REPAIRING = "in doubt"
    PARTIAL = auto()
    CHANGES_ONLY = auto()
    STALE = auto()
    RETIRED = auto()


@dataclass
class LostChanges:
    since: datetime
    until: datetime
    reason: str


@dataclass
class SourceStatus:
    name: str
    position: str | None = None
    # The lake has every change up to this time.
    complete_until: datetime | None = None
    # Both are 0 for a source with nothing to read, however long it has been quiet.
    lag_seconds: float | None = None
    # Bytes of binlog, or messages.
    backlog: int | None = None
    # The least time until the server may purge binlog that is not read yet. None if it never does.
    purge_in_seconds: float | None = None
    gtids: str | None = None
    gaps: list[LostChanges] = field(default_factory=list)
    # What the source's producer may leave out, with no sign of it.
    warnings: list[str] = field(default_factory=list)
    fault: str | None = None


@dataclass
class ReadProgress:
    """How far a read of the source has come."""

    rows: int = 0
    # The server's estimate.
    total: int = 0
    # Rows a second.
    rate: float = 0.0
    waits_for: str | None = None

    def __str__(self) -> str:
        parts = []
        if self.rate and self.rows < self.total:
            left = timedelta(seconds=round((self.total - self.rows) / self.rate))
            parts = [f"{self.rows:,} of about {self.total:,} rows, {self.rate:,.0f} a second"]
            parts.append(f"{left} left")
        elif self.rows:
            parts = [f"{self.rows:,} rows so far, {self.rate:,.0f} a second"]
        if self.waits_for:
            parts.append(f"waiting for {self.waits_for}")
        return ", ".join(parts) or "about to be read"


@dataclass
class TableStatus:
    name: str
    # Its name in Hive, and one that SQL always takes.
    id: str
    source: str
    state: TableState
    detail: str | None
    rows: int
    changes: int
    merged_at: datetime | None
    # Of the snapshot or repair that is under way.
    read: ReadProgress | None = None


@dataclass
class JobStatus:
    name: str
    # A job is waiting if its inputs have moved since its last run.
    state: Literal["ok", "waiting", "failing"] = "ok"
    last_run: datetime | None = None
    fault: str | None = None


@dataclass(frozen=True)
class SinkStatus:
    name: str
    type: str
    tables: int
    rows: int
    pending_tables: int
    pending_rows: int
    # The `_cdc_ts` of the oldest change that is not delivered.
    pending_since: int | None
    # By table id.
    faults: dict[str, str]


@dataclass
class Status:
    sources: list[SourceStatus]
    tables: list[TableStatus]
    sinks: list[SinkStatus]
    jobs: list[JobStatus]
    # Empty if all is well.
    faults: list[str]
    # What is worth knowing and no fault, such as why there is no Iceberg table.
    notes: list[str] = field(default_factory=list)
