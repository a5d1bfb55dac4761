"""What the steps return."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from cdc_assets.errors import Fault, FaultKind
from cdc_assets.model.stream import ChangeSet, DataFile, Table

Level = Literal["ok", "warning", "fault"]
# What `doctor` finds out about one system.
Findings = Iterator[tuple[Level, str]]


@dataclass
class Outcome:
    """What a step did with one table, or with one day of it."""

    table: Table
    rows: int = 0
    bytes: int = 0
    fault: Fault | None = None
    dt: str | None = None
    files: int = 0
    # False if all was as it should be already.
    changed: bool = False
    # The bytes of the files that a merge added.
    written: int = 0

    @classmethod
    def of(
        cls, table: Table, files: Collection[DataFile], dt: str | None = None, changed: bool = True
    ) -> Self:
        rows, size = sum(file.rows for file in files), sum(file.size for file in files)
        return cls(table, rows, size, None, dt, len(files), changed)


def faults_of(outcomes: Iterable[Outcome]) -> list[Fault]:
    return [each.fault for each in outcomes if each.fault]


def stale(table: Table, cause: str, fix: str = "") -> Fault:
    return Fault(FaultKind.STALE, cause, fix, str(table.name))


@dataclass
class CaptureReport:
    # Its name in cdc.yaml.
    source: str
    position: str = ""
    # Seconds from the oldest captured change's commit to its arrival in the lake.
    lag: float = 0.0
    rows: int = 0
    # The new rows and bytes by table id and day. This does not grow with the number of commits.
    days: dict[tuple[str, str], Outcome] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def add(self, table: Table, changes: ChangeSet) -> None:
        day = self.days.setdefault((table.id, changes.dt), Outcome(table, dt=changes.dt))
        day.rows += changes.rows
        day.bytes += sum(file.size for file in changes.files)
        self.rows += changes.rows


@dataclass
class Verdict:
    table: Table
    # Of the lake, that were checked.
    rows: int = 0
    differing: int = 0
    # The first keys that differ, each with how. No value but the key's is shown.
    examples: list[str] = field(default_factory=list)
    repaired: bool = False
    # Why the table could not be checked, and the fix.
    fault: str | None = None
    # The fault is a damaged file, which a resnapshot replaces.
    damaged: bool = False


@dataclass
class VerifyReport:
    verdicts: list[Verdict] = field(default_factory=list)
    # Verifying captures as it goes.
    captures: list[CaptureReport] = field(default_factory=list)
