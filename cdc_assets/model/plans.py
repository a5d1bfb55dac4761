"""What `plan` tells of the full reads that are to come."""

from dataclasses import dataclass

# For the process to start, and for the captures before and after the reads.
_START_SECONDS = 0.5


@dataclass
class PlannedTable:
    name: str
    # The server's estimates, and the time that follows from them.
    rows: int
    bytes: int
    seconds: float
    has_key: bool
    readable: bool
    # Columns with no mask whose names suggest private values.
    private: list[str]


@dataclass
class SourcePlan:
    name: str
    tables: list[PlannedTable]
    # None if the server keeps its binlog for ever.
    retention_hours: float | None

    @property
    def seconds(self) -> float:
        return _START_SECONDS + sum(table.seconds for table in self.tables if table.readable)

    @property
    def outlasts_binlog(self) -> bool:
        """Whether the reads, at twice their estimate, take longer than the binlog is kept."""
        return self.retention_hours is not None and 2 * self.seconds > self.retention_hours * 3600
