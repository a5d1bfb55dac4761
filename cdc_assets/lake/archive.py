"""A table's archive: the start of its stream, by day, in a log that capture never writes.

Up to the archive's `seq` the stream is read from here, and no longer from the segments. So files
can be replaced or removed without a commit that would hold up capture.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.model.days import day_of
from cdc_assets.model.stream import ChangeSet, Entry, Repaired, Reset, Table
from cdc_assets.storage.log import Commit, Key

# The progress noted under this name changes whenever files of a table's changes move or go.
CONSUMER = "archive"
_DAY_FOLDER = re.compile(r"[^/]+/[^/]+/[^/]+")


class Day(Struct, frozen=True, omit_defaults=True):
    entries: tuple[Entry, ...]
    # Those that lie among the rows of a compacted change set, and so cannot be among the entries.
    repaired: tuple[Repaired, ...] = ()
    compacted: bool = False
    # Folders that a catalog may still point at.
    replaced: tuple[str, ...] = ()

    @property
    def sets(self) -> list[ChangeSet]:
        return [entry for entry in self.entries if isinstance(entry, ChangeSet)]

    @property
    def folders(self) -> list[str]:
        """The folders that hold the day's files, and nothing of another day."""
        paths = (file.path for each in self.sets for file in each.files)
        return sorted({found[0] for path in paths if (found := _DAY_FOLDER.match(path))})


class RetentionHorizon(Struct, frozen=True):
    """The last day that retention has removed, and the reset that stands for all up to it."""

    dt: str
    reset: Reset


_SEQ, _HORIZON, _DAYS = Key("seq", int), Key("horizon", RetentionHorizon), Key("day/", Day)


class Archive:
    def __init__(self, lake: Lake, table: Table) -> None:
        self.zone = lake.config.lake.timezone
        self.log = lake.log(layout.table_log(table, CONSUMER))

    @property
    def seq(self) -> int:
        return self.log.get(_SEQ) or 0

    @property
    def horizon(self) -> RetentionHorizon | None:
        return self.log.get(_HORIZON)

    def day(self, dt: str) -> Day | None:
        return self.log.get(_DAYS + dt)

    def days(self) -> dict[str, Day]:
        return dict(sorted(self.log.items(_DAYS), key=lambda item: item[0]))

    def entries(self) -> list[Entry]:
        first: list[Entry] = [self.horizon.reset] if self.horizon else []
        return first + [entry for day in self.days().values() for entry in day.entries]

    def dt_of(self, entry: Entry) -> str:
        return entry.dt if isinstance(entry, ChangeSet) else day_of(entry.ts, self.zone)

    def extend(self, commit: Commit, entries: Iterable[Entry]) -> None:
        """Add the entries that come next in the stream."""
        by_day: dict[str, list[Entry]] = {}
        for entry in entries:
            by_day.setdefault(self.dt_of(entry), []).append(entry)
            commit.set(_SEQ, entry.seq)
        for dt, added in by_day.items():
            day = self.day(dt) or Day(())
            self.put(commit, dt, Day((*day.entries, *added), day.repaired, False, day.replaced))

    def put(self, commit: Commit, dt: str, day: Day | None) -> None:
        commit.set(_DAYS + dt, day)

    def put_horizon(self, commit: Commit, horizon: RetentionHorizon) -> None:
        commit.set(_HORIZON, horizon)


def compacted_root(table: Table) -> str:
    """Name the folder of compacted days. It lies beside the fresh ones, so no row shows twice."""
    return f"{layout.data_folder(table, '_changes')}{layout.COMPACTED}"


def compacted_folder(table: Table, name: str, folder: str) -> str:
    """Name the same partition as `folder`, in a new version of its day."""
    _, day, levels = layout.split_day(folder)
    return layout.join_day(f"{compacted_root(table)}/{name}", day, levels)


def prune_partitions(lake: Lake, removed: Iterable[str]) -> None:
    """Remove the folders that these files have left empty, since their names hold values."""
    for folder in sorted({layout.folder_of(path) for path in removed}):
        while layout.split_day(folder)[2]:
            lake.store.remove_if_empty(folder)
            folder = layout.folder_of(folder)
