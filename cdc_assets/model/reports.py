"""What the steps return."""

from dataclasses import dataclass, field

from cdc_assets.model.stream import ChangeSet, Table


@dataclass
class Outcome:
    """What a step did with one table."""

    table: Table
    rows: int = 0
    bytes: int = 0
    # Why the table could not be done, and the fix.
    fault: str | None = None


@dataclass
class CaptureReport:
    # Its name in cdc.yaml.
    source: str
    position: str = ""
    # Seconds from the oldest captured change's commit to its arrival in the lake.
    lag: float = 0.0
    changes: list[tuple[Table, ChangeSet]] = field(default_factory=list)
    # Those that are stale, and the source's own faults, each with its fix.
    faults: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(changes.rows for _, changes in self.changes)

    def days(self) -> dict[tuple[str, str], Outcome]:
        """The new rows and bytes by table id and day."""
        days: dict[tuple[str, str], Outcome] = {}
        for table, changes in self.changes:
            day = days.setdefault((table.id, changes.dt), Outcome(table))
            day.rows += changes.rows
            day.bytes += sum(file.size for file in changes.files)
        return days
