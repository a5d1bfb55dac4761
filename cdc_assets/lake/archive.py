"""A table's archive: the start of its stream, by day, in a log that capture never writes.

Up to the archive's `seq` the stream is read from here, and no longer from the segments. So files
can be replaced or removed without a commit that would hold up capture.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.lake import layout
from cdc_assets.lake.guards import place_guard
from cdc_assets.lake.lake import Lake
from cdc_assets.model.days import day_of
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Gap, Repaired, Reset, Table
from cdc_assets.storage.log import Commit, Key

# The progress noted under this name changes whenever files of a table's changes move or go.
CONSUMER = "archive"


class Switch(Struct, frozen=True):
    """Files that are to take the place of others in the changes folder, once nobody reads those."""

    at: int
    files: tuple[DataFile, ...]
    # The path of a list of paths. A busy day has thousands, which every reader would have to load.
    old_files: str


class Day(Struct, frozen=True, omit_defaults=True):
    entries: tuple[Entry, ...]
    # Those that lie among the rows of a compacted change set, and so cannot be among the entries.
    repaired: tuple[Repaired, ...] = ()
    compacted: bool = False
    # Folders that a catalog may still point at.
    replaced: tuple[str, ...] = ()
    switch: Switch | None = None

    @property
    def sets(self) -> list[ChangeSet]:
        return [entry for entry in self.entries if isinstance(entry, ChangeSet)]

    @property
    def files(self) -> list[DataFile]:
        return [file for each in self.sets for file in each.files]


class RetentionHorizon(Struct, frozen=True):
    """The last day that retention has removed, and the reset that stands for all up to it."""

    dt: str
    # A gap, for a table that had no rows under `snapshot: false`.
    reset: Reset | Gap


_SEQ, _HORIZON, _DAYS = Key("seq", int), Key("horizon", RetentionHorizon), Key("day/", Day)


class Archive:
    def __init__(self, lake: Lake, table: Table) -> None:
        self.table = table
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
            self.put(commit, dt, replace(day, entries=(*day.entries, *added), compacted=False))

    def outside(self, day: Day) -> list[DataFile]:
        """List the day's files that are not in the table's changes folder."""
        inside = f"{layout.changes_folder(self.table)}/"
        return [file for file in day.files if not file.path.startswith(inside)]

    def folders(self, day: Day | None = None) -> set[str]:
        """List the folders that a day, or any day, needs outside the table's changes folder."""
        days = [day] if day else self.days().values()
        waiting = (file for each in days if each.switch for file in each.switch.files)
        files = [*waiting, *(file for each in days for file in self.outside(each))]
        return {layout.split_day(file.path)[0] for file in files}

    @property
    def has_days_beside(self) -> bool:
        """Whether some days lie only in the folder beside the table's own."""
        beside = f"{layout.changes_beside(self.table)}/"
        return any(folder.startswith(beside) for folder in self.folders())

    def guard_days_beside(self) -> None:
        """Stop the plain readers of both folders, if each has only some of the days."""

        def change(commit: Commit) -> None:
            place_guard(commit, layout.changes_folder(self.table))
            place_guard(commit, layout.changes_beside(self.table))

        if self.has_days_beside:
            self.log.update(change)

    def is_being_removed(self, dt: str) -> bool:
        """Tell whether the day's own folder awaits removal, which would take new files with it."""
        day, folder = self.day(dt), layout.day_folder(self.table, dt)
        return folder in self.log.discards.paths() or bool(day and folder in day.replaced)

    def put(self, commit: Commit, dt: str, day: Day) -> Day:
        """Set a day, and let go of what only its earlier version needed."""
        before = self.day(dt) or Day(())
        gone = sorted(self.folders(before) - self.folders(day))
        if before.compacted:
            day = replace(day, replaced=(*day.replaced, *gone))
        else:
            # No catalog is pointed at these.
            commit.delete_after_grace(gone)
        if before.switch and before.switch != day.switch:
            commit.delete_now([before.switch.old_files])
        commit.set(_DAYS + dt, day)
        return day

    def remove(self, commit: Commit, dt: str) -> None:
        if day := self.day(dt):
            own = layout.day_folder(self.table, dt)
            commit.delete_after_grace([own, *sorted(self.folders(day)), *day.replaced])
            commit.delete_now([day.switch.old_files] if day.switch else [])
            commit.set(_DAYS + dt, None)

    def release(self, folders: Iterable[str]) -> None:
        """Start the grace period of replaced folders. May raise Conflict."""
        wanted = set(folders)
        with self.log.begin() as commit:
            for dt, day in self.days().items():
                if going := wanted.intersection(day.replaced):
                    commit.delete_after_grace(sorted(going))
                    left = tuple(folder for folder in day.replaced if folder not in going)
                    self.put(commit, dt, replace(day, replaced=left))
            commit.commit()

    def put_horizon(self, commit: Commit, horizon: RetentionHorizon) -> None:
        commit.set(_HORIZON, horizon)


def prune_partitions(lake: Lake, removed: Iterable[str]) -> None:
    """Remove the folders that these files have left empty, since their names hold values."""
    for folder in sorted({layout.folder_of(path) for path in removed}):
        while layout.split_day(folder)[2]:
            lake.store.remove_if_empty(folder)
            folder = layout.folder_of(folder)
