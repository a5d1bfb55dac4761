"""The one reader of a table's stream."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.lake.archive import Archive
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.source_log import SourceLog
from cdc_assets.model.days import day_of
from cdc_assets.model.schema import CHANGE_FIELDS, SEQ, TS, TableSchema
from cdc_assets.model.stream import ChangeSet, DataFile, Entry, Repaired, Reset, Snapshot, Table
from cdc_assets.storage import documents

if TYPE_CHECKING:
    import pyarrow as pa


class Segment(Struct):
    """Entries that have left the table's state, with the way to those before them."""

    entries: tuple[Entry, ...]
    earlier: str | None


class Stream:
    """A table's entries and rows, up to where the stream ended when `table` was read."""

    def __init__(self, lake: Lake, table: Table, archive: Archive | None = None) -> None:
        self.lake = lake
        self.table = table
        self._archive = archive
        self.source = lake.source_by_id(table.source)
        self._segments: dict[str, Segment] = {}

    @property
    def archive(self) -> Archive:
        # On Python 3.11 a cached_property has one lock for all tables, which would wait in turn.
        self._archive = self._archive or Archive(self.lake, self.table)
        return self._archive

    @property
    def open_day(self) -> str:
        """The first day that may still get changes."""
        return day_of(self.source.checkpoint.watermark, self.lake.config.lake.timezone)

    def schema(self, version: int | None = None) -> TableSchema:
        try:
            return self.source.schema(self.table, version)
        except KeyError:
            # Rows that were built since `table` was read can be of a later version.
            latest = SourceLog(self.source.id, self.lake.log(self.source.log.path))
            return latest.schema(self.table, version)

    def entries(self, after: int = 0) -> list[Entry]:
        """List the later entries in order.

        The files of the first may also hold rows up to `after`, and those of the last later rows.
        """
        return list(self.backwards(after))[::-1]

    def backwards(self, after: int = 0) -> Iterator[Entry]:
        """Yield the later entries from the last one on, reading segments only as needed."""
        if after >= self.table.seq:
            return
        archived = self.archive.entries() if after < self.archive.seq else []
        archived = list(self._until_end(entry for entry in archived if entry.seq > after))
        after = archived[-1].seq if archived else after
        for _, segment in self.segments(after):
            yield from (entry for entry in reversed(segment.entries) if entry.seq > after)
        yield from reversed(archived)

    def _until_end(self, archived: Iterable[Entry]) -> Iterator[Entry]:
        """Cut off what is newer than `table`, also where compaction has joined it to older rows."""
        last = self.table.recent[-1]
        for entry in archived:
            if entry.seq <= last.seq:
                yield entry
            elif isinstance(entry, ChangeSet) and entry.first_seq <= last.seq:
                yield replace(entry, seq=last.seq, ts=last.ts)

    def segments(self, after: int) -> Iterator[tuple[str | None, Segment]]:
        """Yield the segments with their paths, from the last to the one that reaches `after`."""
        path, segment = None, Segment(self.table.recent, self.table.earlier)
        yield path, segment
        while (path := segment.earlier) and segment.entries[0].seq > after:
            if path not in self._segments:
                self._segments[path] = documents.require(self.lake.store, path, Segment)
            segment = self._segments[path]
            yield path, segment

    def repaired(self) -> list[Repaired]:
        """List the repairs, also those that compaction has taken out from among the rows."""
        folded = [each for day in self.archive.days().values() for each in day.repaired]
        return folded + [entry for entry in self.entries() if isinstance(entry, Repaired)]

    def snapshot(self, reset: Reset) -> tuple[DataFile, ...]:
        if reset.snapshot is None:
            return ()
        return documents.require(self.lake.store, reset.snapshot, Snapshot).files

    def batches(self, changes: ChangeSet, after: int = 0) -> Iterator["pa.Table"]:
        """Yield the rows in order, by stored name, in the schema that they were written in.

        Each batch is of bounded size, and none ends between an update's two images.
        """
        from cdc_assets.lake.batches import in_order

        fields = [*CHANGE_FIELDS, *self.schema(changes.files[0].schema).fields]
        return in_order(self.lake, changes.files, fields, after, changes.seq)

    def seq_at(self, ts: int) -> int:
        """Find the seq of the last row or entry up to this time, or 0."""
        seq = 0
        for entry in self.entries():
            if entry.ts <= ts:
                seq = entry.seq
            elif isinstance(entry, ChangeSet) and entry.first_ts <= ts:
                from cdc_assets.lake.files import read_file

                for file in entry.files:
                    rows = read_file(self.lake, file, [SEQ, TS])
                    earlier = rows[TS.name].cast("int64").to_numpy() <= ts
                    seq = int(rows[SEQ.name].to_numpy().max(where=earlier, initial=seq))
        return seq
