"""A table's stream: its entries, and the state of the table and source that write it.

Times are microseconds since 1970, in UTC.
"""

from enum import StrEnum, auto
from typing import Literal

from msgspec import Raw, Struct

from cdc_assets.model.definition import TableName

_LONGEST_BOUND = 256
# Few files shrink more than this.
_ASSUMED_COMPRESSION = 20


class Cause(StrEnum):
    """Why a table was reset, retired, marked incomplete or asked to be read again."""

    NEW = auto()
    CREATED = auto()
    TRUNCATED = auto()
    DROPPED = auto()
    RENAMED = auto()
    DESELECTED = auto()
    GONE = auto()
    ALTERED = auto()
    MASKS_CHANGED = auto()
    LOG_LOST = auto()
    # Rows may have changed in a way that the log does not tell.
    UNLOGGED = auto()
    BEGINNING_UNSEEN = auto()
    REQUESTED = auto()
    RETENTION = auto()


class Reason(Struct, frozen=True):
    """A cause, which code goes by, with the words that people are shown."""

    cause: Cause
    text: str

    def __str__(self) -> str:
        return self.text


NEW = Reason(Cause.NEW, "it is new to the lake")
CREATED = Reason(Cause.CREATED, "created")
TRUNCATED = Reason(Cause.TRUNCATED, "truncated")


class FileKind(StrEnum):
    DATA = auto()
    # Beside a range's data files: the rows of one that no longer count, and those that came since.
    POSITION_DELETE = auto()
    DELTA = auto()
    # Format 1 named the deleted rows by key. The next merge writes such a range whole.
    KEY_DELETE = "delete"


class Bounds(Struct, frozen=True, array_like=True):
    """The least and the greatest value in a column that has no NULL, as value text."""

    field_id: int
    lower: str
    upper: str

    @classmethod
    def of(cls, field_id: int, lower: str | None, upper: str | None) -> "Bounds | None":
        """Make bounds, unless they are unknown or too long to repeat in every commit."""
        if lower is None or upper is None or max(len(lower), len(upper)) > _LONGEST_BOUND:
            return None
        return cls(field_id, lower, upper)


class FileReference(Struct, frozen=True, array_like=True):
    path: str
    # As a delete file has it. It goes out of date when the lake is moved.
    url: str


# Which characters a metastore keeps, as MySQL names that.
Charset = Literal["utf8mb4", "utf8mb3", "latin1"]


class DataFile(Struct, frozen=True, omit_defaults=True):
    # Relative to the lake.
    path: str
    rows: int
    size: int
    # The version of the table's schema that it was written in.
    schema: int
    # None for a file that an outside engine wrote.
    crc32: int | None = None
    # Some `_cdc_raw_*` value is set.
    raw: bool = False
    # For changes, the values of the table's `partition_by` columns.
    partition: tuple[str | None, ...] = ()
    kind: FileKind = FileKind.DATA
    # For derived tables, those of the key's unmasked columns and of `_cdc_seq`.
    bounds: tuple[Bounds, ...] = ()
    # For a delete file, the files whose rows it names, in the order of their URLs.
    deletes_from: tuple[FileReference, ...] = ()
    # Of its rows in memory. 0 for a file of an outside engine or of format 1.
    decoded_size: int = 0
    # A delta or delete file that was written for Hive's views. No other file joins its folder.
    own_folder: bool = False
    # For such a delete file, the keys of the rows that it names. It goes with that folder.
    tombstones: "DataFile | None" = None

    @property
    def suits_hive(self) -> bool:
        return self.kind is FileKind.DATA or self.own_folder

    @property
    def memory(self) -> int:
        """The bytes that its rows take once read, or a high guess."""
        return self.decoded_size or _ASSUMED_COMPRESSION * self.size

    @property
    def net_rows(self) -> int:
        """The rows that it adds to a table. A delete file takes them away."""
        deletes = self.kind in (FileKind.POSITION_DELETE, FileKind.KEY_DELETE)
        return -self.rows if deletes else self.rows

    # For other tools, it also has the columns that came later, up to this version of the schema.
    filled_to: int = 0


class _Entry(Struct, frozen=True, omit_defaults=True, tag_field="entry", tag=str.lower):
    # Of the entry itself, or of the last of its rows.
    seq: int
    ts: int


class ChangeSet(_Entry, frozen=True):
    """Change rows of one day and one schema, with no other entry of the table among them."""

    first_seq: int
    first_ts: int
    dt: str
    files: tuple[DataFile, ...]
    # Some row has `_cdc_missing`.
    has_partial_images: bool = False
    # The rows only say what a reset does, so that the changes add up. No replay applies them.
    restates: bool = False

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


class NewSchema(_Entry, frozen=True):
    version: int


class Gap(_Entry, frozen=True):
    """From here to the next reset, the changes do not tell the table's rows."""

    reason: Reason
    # The table that took this one's name here.
    renamed_from: TableName | None = None


class Reset(_Entry, frozen=True):
    """From here the table holds a snapshot, with the changes after `replay_from` applied."""

    reason: Reason
    # The version in force here.
    schema: int
    replay_from: int
    # The snapshot's manifest. None for an empty table.
    snapshot: str | None = None
    # Where the rows went, if the table is empty because it has another name now.
    renamed_to: TableName | None = None
    # Change rows say what it did, unless it is the first load or was written in format 1.
    restated: bool = True


class Repaired(_Entry, frozen=True):
    """Repair rows just before this made up for changes that the log left out at `since`."""

    since: int


Entry = ChangeSet | NewSchema | Gap | Reset | Repaired


class Snapshot(Struct, frozen=True, omit_defaults=True):
    files: tuple[DataFile, ...]
    # The source's positions around the read. A copy from the lake has neither.
    start: Raw = Raw(b"null")
    end: Raw = Raw(b"null")


class CopyOf(Struct, frozen=True, omit_defaults=True):
    """Another table's rows, as a RENAME hands them over, or its own for a withdrawn snapshot."""

    table: str
    seq: int
    # The receiving table's schema version. Its columns are the other's, in the same order.
    schema: int
    # The other table was itself waiting for these rows, and has changes from after `replay_from`.
    base: "CopyOf | None" = None
    replay_from: int = 0
    # The gaps before `seq` only asked for a snapshot, and the changes in them tell the rows.
    through_gaps: bool = False

    def chain(self) -> "list[CopyOf]":
        """List this copy, and those that it needs first."""
        return [self, *(self.base.chain() if self.base else ())]


class SnapshotRequest(Struct, frozen=True, omit_defaults=True):
    """A snapshot that the table waits for. It is void once `seq` has moved on."""

    seq: int
    reason: Reason
    since: int
    copy_of: CopyOf | None = None
    # Reads that were finished, and spoiled by what happened meanwhile.
    retries: int = 0
    # Only a user wants it: the stream still tells the rows, so it can be withdrawn.
    optional: bool = False


class RepairRequest(Struct, frozen=True, omit_defaults=True):
    """Rows to read again, since they may have changed unlogged at `seq` or later.

    They are those whose `columns` hold one of the values in `file`. Without a file, any row.
    """

    seq: int
    ts: int
    reason: str
    # Tells it from an earlier one that may already have been answered.
    id: str = ""
    # Stored names.
    columns: tuple[str, ...] = ()
    file: DataFile | None = None
    # It is for writes that may never stop, so the source decides how often it is answered.
    deferrable: bool = False


class Skipped(Struct, frozen=True):
    """A time whose changes are not in a table's stream. It has no end while it goes on."""

    since: int
    until: int | None
    reason: str


class Table(Struct, frozen=True, omit_defaults=True):
    # Permanent, and unique in the lake: the database and table as Hive and the folders name them.
    id: str
    source: str
    name: TableName
    # The current version, or 0 before the first.
    schema: int = 0
    # False while the definition is not known. The table's rows in the log are passed over.
    described: bool = False
    # Some foreign key cascades into it. This spares reading every table's schema to find out.
    cascaded: bool = False
    # Why the table is no longer followed. It keeps its data.
    retired: Reason | None = None
    # Why the table cannot be made right.
    fault: str | None = None
    # Why the table may lack rows from before its source's log began.
    incomplete: Reason | None = None
    snapshot_request: SnapshotRequest | None = None
    # Under `snapshot: false`, its first request is never answered, so it has no current rows.
    changes_only: bool = False
    repairs: tuple[RepairRequest, ...] = ()
    # The last few of them.
    skipped: tuple[Skipped, ...] = ()
    # Stored names of the columns that its changes are partitioned by, after `dt`.
    partition_by: tuple[str, ...] = ()
    # Characters outside it are escaped in the names of its partitions' folders.
    folder_charset: Charset = "utf8mb4"
    # Some file has a `_cdc_raw_*` value.
    raw: bool = False
    changes: int = 0
    # The last entries. Those before them are in a chain of segment files.
    recent: tuple[Entry, ...] = ()
    earlier: str | None = None

    @property
    def seq(self) -> int:
        return self.recent[-1].seq if self.recent else 0

    @property
    def rows_seq(self) -> int:
        """The seq that tables of rows go up to. A dropped table keeps the rows that it had last."""
        last = self.recent[-1] if self.recent else None
        dropped = self.retired and isinstance(last, Reset) and last.snapshot is None
        return self.seq - 1 if dropped else self.seq

    @property
    def renamed_to(self) -> TableName | None:
        """Where its rows went, if it was retired by a rename."""
        last = self.recent[-1] if self.recent else None
        return last.renamed_to if self.retired and isinstance(last, Reset) else None

    @property
    def stale(self) -> str | None:
        """Why the stream does not tell the table's rows."""
        if self.snapshot_request and not (self.fault or self.changes_only):
            return f"It waits for a snapshot ({self.snapshot_request.reason}). Run: cdc-assets sync"
        return self.fault

    @property
    def why_no_rows(self) -> str:
        """Why a table that is `changes_only` cannot be read, and the fix."""
        return (
            f"The lake has only the changes of {self.name}, which has snapshot: false. "
            "To load its rows, remove that and run: cdc-assets sync"
        )


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    # The last `_cdc_seq` given out.
    seq: int = 0
    # No later change gets an earlier `_cdc_ts`, so the days before this one are sealed.
    watermark: int = 0
    # In the source's own terms.
    position: Raw = Raw(b"null")
    # Of the source's first entry.
    first_ts: int = 0


class Range(Struct, frozen=True, omit_defaults=True):
    """The current rows from `low` up to the next range's. The first has no lower limit."""

    low: tuple[str | None, ...]
    # The data files are all in one directory, which never changes.
    files: tuple[DataFile, ...]

    @property
    def rows(self) -> int:
        return sum(file.net_rows for file in self.files)

    @property
    def has_deltas(self) -> bool:
        return any(file.kind is not FileKind.DATA for file in self.files)


class RowSet(Struct, frozen=True, omit_defaults=True):
    """A table's rows at `seq`."""

    seq: int
    ts: int
    schema: int
    # Ids of the fields that the ranges go by.
    order: tuple[int, ...]
    ranges: tuple[Range, ...]
    # Of current rows. If True `_cdc_deleted` is never NULL, and if False it is never true.
    keeps_deleted: bool | None = None
    # The last small merges' delta files and their one delete file, for keys of any range.
    recent: tuple[DataFile, ...] = ()

    @property
    def files(self) -> list[DataFile]:
        return [*(file for each in self.ranges for file in each.files), *self.recent]

    @property
    def rows(self) -> int:
        return sum(file.net_rows for file in self.files)

    @property
    def has_deltas(self) -> bool:
        return bool(self.recent) or any(each.has_deltas for each in self.ranges)


class Progress(Struct, frozen=True, omit_defaults=True):
    """How far a consumer has come with one table. It may lag behind the consumer's own log."""

    seq: int = 0
    # By the worker's clock.
    at: int = 0
    rows: int = 0
    fault: str | None = None
    # Stands for the settings that the work was done under.
    settings: str = ""
    # For the history: the schema version whose stored columns show all its values.
    schema: int = 0
    # The rows have tombstones, which make a join of Hive's view.
    has_tombstones: bool = False
