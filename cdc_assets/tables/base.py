"""What erasing, cleaning, forgetting and the catalogs need to know of a derived table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cdc_assets.config.tables import TableSettings
from cdc_assets.lake import Lake, layout
from cdc_assets.lake.consumer import Consumer
from cdc_assets.lake.stream import Stream
from cdc_assets.model.reports import Outcome
from cdc_assets.model.schema import ROW_FIELDS, Field
from cdc_assets.model.stream import Progress, RowSet, Table
from cdc_assets.storage.log import Key, Log


@dataclass(frozen=True)
class Update:
    """One table's turn to be brought up to its stream."""

    stream: Stream
    consumer: Consumer
    # The days that were asked for. None for whatever is new.
    days: Sequence[str] | None
    # A catalog is behind, and may still name replaced files.
    hold: bool


class DerivedTable(ABC):
    """A kind of table that is made from each stream, and kept as row sets in a log of its own."""

    # Of its log in each table's folder.
    name: str
    # Added to the database's name, in SQL and in the folders.
    suffix: str
    # The key of its row sets, or their prefix.
    key: Key[RowSet]
    # What its files hold before the table's own columns.
    own_fields: Sequence[Field] = ROW_FIELDS
    # Each row set is one day's, and a partition in a catalog.
    by_day = False

    @property
    def consumer(self) -> str:
        """The name that its progress is noted under."""
        return self.name

    @abstractmethod
    def enabled(self, settings: TableSettings) -> bool: ...

    @abstractmethod
    def update(self, run: Update) -> list[Outcome]:
        """Commit what is new, and advance the consumer. It is called again after a Conflict."""

    def due(self, lake: Lake, table: Table, done: Progress) -> bool:
        return done.seq < table.seq

    def fill(self, lake: Lake, table: Table) -> bool:
        """Write retyped and defaulted columns into older files, unless `update` always does.

        True if any file was rewritten. May raise Conflict.
        """
        return False

    def shown_fields(self, settings: TableSettings) -> Sequence[Field]:
        """List those of `own_fields` that users see."""
        return ()

    def log(self, lake: Lake, table: Table) -> Log:
        return lake.log(layout.table_log(table, self.name))

    def parts(self, lake: Lake, table: Table) -> dict[str, RowSet]:
        """Read the row sets, in the order of their keys."""
        return self.parts_in(self.log(lake, table))

    def parts_in(self, log: Log) -> dict[str, RowSet]:
        return dict(sorted(log.items(self.key), key=lambda item: item[0]))

    def rows(self, lake: Lake, table: Table) -> RowSet | None:
        """Read all the row sets as one."""
        parts = list(self.parts(lake, table).values())
        ranges = tuple(each for part in parts for each in part.ranges)
        recent = tuple(file for part in parts for file in part.recent)
        return replace(parts[-1], ranges=ranges, recent=recent) if parts else None

    def folder(self, table: Table, name: str, part: str = "") -> str:
        """Name the folder for one version of some of a row set's files."""
        if self.by_day:
            return f"{layout.data_folder(table, self.suffix)}/{name}/dt={part}"
        # A plain Parquet reader would take one range's files for the table.
        return f"{layout.private_folder(table, self.suffix)}/{name}"

    def roots(self, table: Table) -> list[str]:
        """List the folders that hold all its files."""
        data = layout.data_folder(table, self.suffix), layout.private_folder(table, self.suffix)
        return [*data, self.iceberg_folder(table.id)]

    def iceberg_folder(self, table_id: str) -> str:
        """Name the folder of its Iceberg table, which holds only metadata."""
        database, name = table_id.split(".")
        return f"iceberg/{database}{self.suffix}/{name}"
