"""A copy-on-write Hudi table: its file groups, its timeline, and a commit to both.

Hudi's timeline cannot choose between two writers, since each names its own instant. So a commit
log inside the table does that, and holds the key range of every file group too. Data files stay
hidden until their record is in, and Hudi's commit file appears after them. No uncommitted file is
ever where a reader could take it for one of an archived instant.
"""

import itertools
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cdc_assets.errors import CdcError
from cdc_assets.model.days import now, to_datetime
from cdc_assets.sinks.hudi.schema import HudiSchema, avro_schema, properties
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.log import Commit, Key, Log
from cdc_assets.storage.stores import Store

_INSTANT = "%Y%m%d%H%M%S%f"
_PROPERTIES = ".hoodie/hoodie.properties"
# A table's index, and the timeline of Hudi 1: we would keep neither up to date.
_FOREIGN = ("metadata", "timeline")


class Version(Struct, frozen=True):
    """What the latest commit holds: the table's stream up to the entry with this seq and time."""

    seq: int
    ts: int
    schema: int
    shape: HudiSchema


class FileGroup(Struct, frozen=True):
    id: str
    partition: str
    # No row's place (see `keys`) lies outside these.
    low: str
    high: str
    # Of its latest base file.
    instant: str
    rows: int
    crc32: int = 0

    @property
    def file_name(self) -> str:
        return f"{self.id}_0-0-0_{self.instant}.parquet"

    @property
    def path(self) -> str:
        return f"{self.partition}/{self.file_name}".lstrip("/")


class _Instant(Struct, frozen=True):
    action: str
    # The base files that only earlier instants read.
    superseded: list[str]
    # The empty ones that end a file group, and hide its earlier files for as long as those exist.
    emptied: list[str]


@dataclass
class Counts:
    inserts: int = 0
    updates: int = 0
    deletes: int = 0


_VERSION, _PRUNED = Key("version", Version), Key("pruned", int)
_GROUPS, _INSTANTS = Key("group/", FileGroup), Key("instant/", _Instant)
_PARTITIONS = Key("partition/", bool)


class HudiTable:
    """A Hudi table as it was when opened, or last written through this object."""

    def __init__(self, store: Store, table_id: str, database: str) -> None:
        """Open the table. `database` is the one that it has in a catalog."""
        self.store = store
        self.database, self.name = database, table_id.partition(".")[2]
        self.folder = table_id.replace(".", "/")
        # Listed first, so that the log knows whatever a racing writer of ours has put there.
        names = store.names(self.path(".hoodie"))
        self.log = Log(store, self.path(".hoodie/.cdc-assets"), timedelta(0))
        self.log.finish()
        self._refuse_foreign(names)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    @property
    def url(self) -> str:
        return self.store.url(self.folder)

    @property
    def version(self) -> Version | None:
        return self.log.get(_VERSION)

    @property
    def pruned(self) -> int:
        """A number that changes whenever partitions are removed."""
        return self.log.get(_PRUNED) or 0

    def groups(self) -> list[FileGroup]:
        return [group for _, group in self.log.items(_GROUPS)]

    def partitions(self) -> list[str]:
        """List the paths of all that ever had rows. Without partitions the one path is ""."""
        return [path for path, _ in self.log.items(_PARTITIONS)]

    @contextmanager
    def write(self, version: Version, *, overwrite: bool, keep: int) -> Iterator["Write"]:
        """Commit what the block writes, and keep that many instants. May raise Conflict."""
        before, shape = self.version, version.shape
        if before and before.shape.partition_by != shape.partition_by:
            raise CdcError(
                f"Hudi cannot change a table's partitions, and {self.url} is partitioned by "
                f"{', '.join(before.shape.partition_by) or 'nothing'}. Set partition_by back, or "
                "remove that folder to have it loaded again."
            )
        with self.log.begin() as commit:
            write = Write(self, commit, self._next_instant(), version, overwrite)
            yield write
            self._set_properties(shape, [*self.partitions(), *write.partitions], anew=overwrite)
            self._clean(commit, keep - 1)
            write.finish()
            commit.commit()

    def drop_past(self) -> None:
        """Leave no trace of earlier versions, whoever may be reading them. May raise Conflict."""
        assert self.version
        # An empty commit, since the last one's file names the partitions that it replaced.
        with self.write(self.version, overwrite=False, keep=2):
            pass
        with self.log.begin() as commit:
            self._clean(commit, 1)
            used = {folder for group in self.groups() for folder in _folders(group.partition)}
            for path in set(filter(None, self.partitions())) - used:
                commit.set(_PARTITIONS + path, None)
                commit.set(_PRUNED, self.log.number)
                # The name of a folder holds a value, on any level.
                outermost = next(folder for folder in _folders(path) if folder not in used)
                commit.delete_now([self.path(outermost)])
            commit.commit()
        self.log.tidy(everything=True)

    def restore_properties(self) -> None:
        if self.version:
            self._set_properties(self.version.shape, self.partitions(), anew=False)

    def _set_properties(self, shape: HudiSchema, partitions: list[str], *, anew: bool) -> None:
        escaped = any("%" in path for path in partitions)
        # Spark writes the file again in its own way, so only what must hold is compared.
        needed = [f"hoodie.database.name={self.database}\n", "urlencode=true\n" if escaped else ""]
        with suppress(FileNotFoundError):
            found = "" if anew else self.store.read(self.path(_PROPERTIES)).decode("latin-1")
            if all(line in found for line in needed):
                return
        # On a local disk Hadoop keeps a checksum beside each file that it has written.
        self.store.remove(self.path(".hoodie/.hoodie.properties.crc"))
        text = properties(self.database, self.name, shape, escaped=escaped)
        self.store.replace(self.path(_PROPERTIES), text.encode())

    def _instants(self) -> dict[str, _Instant]:
        return dict(sorted(self.log.items(_INSTANTS)))

    def _next_instant(self) -> str:
        time = to_datetime(now()).replace(tzinfo=None)
        if last := max(self._instants(), default=None):
            # Another worker's clock may be ahead of ours.
            time = max(time, datetime.strptime(last, _INSTANT) + timedelta(milliseconds=1))
        return time.strftime(_INSTANT)[:-3]

    def _clean(self, commit: Commit, keep: int) -> None:
        # Oldest first, and data before timeline: a gap in the timeline would hide files, and
        # without its replacecommit a replaced file would be read again.
        for time, instant in list(self._instants().items())[:-keep]:
            at_once(self.store, self.store.remove, map(self.path, instant.superseded))
            for name in [*instant.emptied, *_timeline_files(time, instant.action)]:
                self.store.remove(self.path(name))
            commit.set(_INSTANTS + time, None)

    def _refuse_foreign(self, names: list[str]) -> None:
        ours = self._instants()
        oldest = next(iter(ours), "")
        for name in names:
            time = re.match(r"\d{14,}", name)
            if name in _FOREIGN or (time and time[0] > oldest and time[0] not in ours):
                raise CdcError(
                    f"Another program has written to the Hudi table {self.url} (.hoodie/{name}). "
                    "Point the sink's url at a folder of its own, or remove that table's folder "
                    "to have it loaded again."
                )


class Write:
    """One instant in the making. `put` may be called from several threads."""

    def __init__(
        self, table: HudiTable, commit: Commit, instant: str, version: Version, overwrite: bool
    ) -> None:
        self.table = table
        self.shape = version.shape
        self.instant = instant
        self.tasks = itertools.count()
        self._commit = commit
        self._version = version
        self._replacing = overwrite and table.version is not None
        self._operation = "BULK_INSERT" if overwrite else "UPSERT"
        self._written: list[tuple[FileGroup, FileGroup | None, Counts, int]] = []

    def put(
        self, group: FileGroup, earlier: FileGroup | None, data: memoryview, counts: Counts
    ) -> None:
        self._stage(group.path, data)
        self._written.append((replace(group, crc32=zlib.crc32(data)), earlier, counts, len(data)))

    @property
    def partitions(self) -> set[str]:
        return {group.partition for group, *_ in self._written}

    def finish(self) -> None:
        replaced = self.table.groups() if self._replacing else []
        for group in replaced:
            self._commit.set(_GROUPS + group.id, None)
        groups = [group for group, *_ in self._written]
        for group in groups:
            self._commit.set(_GROUPS + group.id, group if group.rows else None)
        for path in self.partitions - set(self.table.partitions()):
            marker = f"commitTime={self.instant}\npartitionDepth={len(self.shape.partition_by)}\n"
            self._stage(f"{path}/.hoodie_partition_metadata".lstrip("/"), marker.encode())
            self._commit.set(_PARTITIONS + path, True)
        instant = _Instant(
            "replacecommit" if self._replacing else "commit",
            [group.path for group in [*replaced, *(each[1] for each in self._written)] if group],
            [group.path for group in groups if not group.rows],
        )
        self._commit.set(_INSTANTS + self.instant, instant)
        self._commit.set(_VERSION, self._version)
        *pending, completed = _timeline_files(self.instant, instant.action)
        for name in pending:
            self._stage(name, b"")
        staged = self._commit.stage_last(self.table.path(completed))
        self._commit.upload(staged, json.dumps(self._metadata(replaced)).encode())

    def _stage(self, name: str, data: bytes | memoryview) -> None:
        self._commit.upload(self._commit.stage(self.table.path(name)), data)

    def _metadata(self, replaced: list[FileGroup]) -> dict[str, Any]:
        stats = defaultdict(list)
        for group, earlier, counts, size in self._written:
            stats[group.partition].append(
                {
                    "fileId": group.id,
                    "path": group.path,
                    "partitionPath": group.partition,
                    "prevCommit": earlier.instant if earlier else "null",
                    "numWrites": group.rows,
                    "numInserts": counts.inserts,
                    "numUpdateWrites": counts.updates,
                    "numDeletes": counts.deletes,
                    "totalWriteBytes": size,
                    "fileSizeInBytes": size,
                    "totalWriteErrors": 0,
                }
            )
        metadata = {
            "partitionToWriteStats": stats,
            "compacted": False,
            "extraMetadata": {
                "schema": json.dumps(avro_schema(self.table.name, self.shape)),
                "cdc-assets.seq": str(self._version.seq),
            },
            "operationType": "INSERT_OVERWRITE_TABLE" if self._replacing else self._operation,
        }
        if self._replacing:
            ids = metadata["partitionToReplaceFileIds"] = defaultdict(list)
            for group in replaced:
                ids[group.partition].append(group.id)
        return metadata


def _folders(path: str) -> list[str]:
    """List the folders from the outermost to the partition's own."""
    return list(itertools.accumulate(path.split("/"), "{}/{}".format))


def _timeline_files(instant: str, action: str) -> list[str]:
    inflight = "inflight" if action == "commit" else f"{action}.inflight"
    return [f".hoodie/{instant}.{end}" for end in (f"{action}.requested", inflight, action)]
