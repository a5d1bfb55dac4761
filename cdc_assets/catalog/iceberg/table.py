"""An Iceberg table's folder: its numbered metadata files, and the hint that names the latest.

Whoever creates the next metadata file has committed. All of it repeats the lake's commit logs, so
a folder that is damaged, or that someone else has written to, is simply written afresh.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import msgspec
from msgspec import Struct

from cdc_assets.catalog.iceberg.manifests import FileRecord
from cdc_assets.catalog.iceberg.metadata import (
    IcebergSnapshot,
    PartitionSpec,
    SchemaField,
    SnapshotLogEntry,
    SnapshotRef,
    TableMetadata,
    schema_among,
)
from cdc_assets.catalog.iceberg.snapshots import (
    DamagedManifest,
    Records,
    SnapshotWriter,
    files_of,
    latest_records,
)
from cdc_assets.errors import Conflict
from cdc_assets.model.days import now
from cdc_assets.storage.futures import at_once, together
from cdc_assets.storage.stores import Store

logger = logging.getLogger(__name__)
STATE = "cdc-assets.state"
# Each is listed in every metadata file, which readers parse whole.
MOST_SNAPSHOTS = 1000
# Of a table whose rows change, only the latest few are all listed, and the others thinned out.
MOST_THINNED, _NEVER_THINNED = 100, 20
# A sweep lists the folder, which is large when commits are frequent, and slow on a remote store.
_SWEEP_EVERY = 16
# A reader may be between the hint, or a catalog's answer, and the file that it names.
_SPARE_VERSIONS = 10
_HINT = "version-hint.text"
_METADATA_FILE, _AVRO_FILE = (
    re.compile(r"v(\d+)\.metadata\.json"),
    re.compile(r"(\d+)-\w+-\w+\.avro"),
)

# By table id: the last seq that is listed, and the record number of the archive at that time.
Cursors = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Contents:
    """What a table is to show."""

    uuid: str
    fields: tuple[SchemaField, ...]
    spec: PartitionSpec
    properties: dict[str, str]
    # It differs when earlier snapshots can no longer be read right.
    epoch: str
    table_ids: tuple[str, ...]
    # Set for a table that only grows, to tell where its next snapshot goes on.
    cursors: Cursors
    # Lists all files, or those that came after these cursors.
    files: Callable[[Cursors | None], Sequence[FileRecord]]
    # Lists the files that came after these cursors as capture wrote them, if that can be told.
    captured: Callable[[Cursors], Sequence[FileRecord] | None] = lambda _: None


class _OurCommit(Struct, frozen=True):
    """Our note in a table's properties. Others copy it unchanged into their own commits."""

    version: int
    epoch: str
    table_ids: tuple[str, ...]
    cursors: Cursors


class IcebergTable:
    """A table as it was when opened. Open it before reading what it is to show."""

    def __init__(
        self, store: Store, path: str, last_version: int = 0, *, early: bool = False
    ) -> None:
        """`last_version` is not used again even if its file is gone, since readers cache them.

        Opened `early`, it looks for no later version. One may come anyway, and `update` finds it.
        """
        self._store, self._path, self._folder = store, path, f"{path}/metadata"
        self.opened_at = now()
        found, data = self._latest(last_version, early=early)
        self.version = max(found, last_version)
        self.metadata: TableMetadata | None = None
        self._state: _OurCommit | None = None
        self._sweep_is_due = False
        self._records: Records = {}
        with suppress(KeyError, msgspec.DecodeError, UnicodeDecodeError):
            if data:
                self.metadata = msgspec.json.decode(data, type=TableMetadata)
                self._state = msgspec.json.decode(self.metadata.properties[STATE], type=_OurCommit)
        # Someone else has made the last commit.
        self.foreign = bool(self._state and self._state.version != found)

    @property
    def cursors(self) -> Cursors:
        return self._state.cursors if self._state else {}

    @property
    def metadata_url(self) -> str:
        return self._store.url(self._file(self.version))

    @property
    def oldest_read(self) -> int:
        """When the state of the oldest snapshot was read from the lake."""
        assert self.metadata
        oldest, *later = self.metadata.snapshots
        return oldest.timestamp_ms * 1000 if later else self.opened_at

    def read_ahead(self) -> None:
        """Read the manifests that the next snapshot is likely to need."""
        if self.metadata and self.metadata.snapshots:
            self._records = latest_records(self._store, self._folder, self.metadata.snapshots[-1])

    def update(self, contents: Contents, keep: timedelta, *, again: bool, afresh: bool) -> None:
        """Commit the contents, or raise Conflict.

        `again` checks every manifest, and `afresh` carries no earlier snapshot over.
        """
        afresh = afresh or not self._continues(contents)
        if not afresh and (appended := self._appended(contents)):
            self.update(appended, keep, again=False, afresh=False)
        self._sweep_is_due = again or (afresh and self.version > 0)
        try:
            metadata = self._next(contents, keep, again=again, afresh=afresh)
        except DamagedManifest as error:
            self.require_latest()
            logger.warning("%s is damaged. Writing its Iceberg table afresh.", error)
            metadata = self._next(contents, keep, again=True, afresh=True)
            self._sweep_is_due = True
        try:
            if metadata:
                path = self._file(self.version + 1)
                if not self._store.put_if_absent(path, msgspec.json.encode(metadata)):
                    raise self._lost()
                self.version, self.metadata = self.version + 1, metadata
                self._state = msgspec.json.decode(metadata.properties[STATE], type=_OurCommit)
                cheap = bool(self._store.folder) and len(metadata.snapshots) < _SWEEP_EVERY
                self._sweep_is_due |= cheap or self.version % _SWEEP_EVERY == 0
            # Also with nothing new, since the last writer may have died before this.
            self._store.replace(f"{self._folder}/{_HINT}", str(self.version).encode())
        except FileNotFoundError:
            raise self._lost() from None
        # A later writer's hint may have just been replaced. The next attempt puts that right.
        self.require_latest()

    def sweep(self, *, purge: bool = False, always: bool = False) -> None:
        """Remove what no snapshot needs. With `purge`, also all that other writers left."""
        assert self.metadata
        if not (purge or always or self._sweep_is_due):
            return
        oldest, names = self.metadata.snapshots[0], self._store.names(self._folder)
        try:
            needed = {_HINT, *files_of(self._store, self._folder, oldest)}
            # A later snapshot, listed or thinned out, has no earlier file that this one lacks.
            up_to = oldest.sequence_number
        except DamagedManifest:
            self.require_latest()
            needed, up_to = {_HINT}, 0
        going = [
            f"{self._folder}/{name}"
            for name in set(names) - needed
            if not _METADATA_FILE.fullmatch(name)
            if (int(found[1]) <= up_to if (found := _AVRO_FILE.fullmatch(name)) else purge)
        ]
        at_once(self._store, self._store.remove if purge else self._store.remove_file, going)
        # In order, so that a version which is there and has no successor is the latest.
        for version in sorted(_versions(names)):
            if version < self.version - (0 if purge else _SPARE_VERSIONS):
                self._store.remove_file(self._file(version))
        if purge:
            self._store.remove(f"{self._path}/data")
            for name in self._store.names(f"{self._path}/catalog"):
                if not name.endswith(".metadata.json"):
                    self._store.remove(f"{self._path}/catalog/{name}")

    def _appended(self, contents: Contents) -> Contents | None:
        """Describe the new rows alone, if files have been replaced too.

        Readers that follow a table stop at a snapshot that does both.
        """
        before = self.cursors
        if before.keys() != contents.cursors.keys() or _only_grown(before, contents.cursors):
            return None
        grown = {id: (seq, before[id][1]) for id, (seq, _) in contents.cursors.items()}
        if not _only_grown(before, grown) or not (files := contents.captured(before)):
            return None
        # With a damaged manifest the table starts afresh, and asks for all files.
        return replace(
            contents, cursors=grown, files=lambda at: files if at else contents.files(at)
        )

    def _continues(self, contents: Contents) -> bool:
        old, state = self.metadata, self._state
        if old is None or state is None or state.version != self.version:
            return False
        return (
            (old.location, old.table_uuid) == (self._store.url(self._path), contents.uuid)
            and (old.partition_specs, state.epoch) == ((contents.spec,), contents.epoch)
            and set(state.table_ids) <= set(contents.table_ids)
            and all(each.agrees_with(contents.fields) for each in old.schemas)
        )

    def _next(
        self, contents: Contents, keep: timedelta, *, again: bool, afresh: bool
    ) -> TableMetadata | None:
        """Write a snapshot if one is needed, and make the metadata. None if it is as it was."""
        old, version = self.metadata, self.version + 1
        known = old.schemas if old else ()
        schema = schema_among(known, contents.fields)
        before = old.snapshots if old and not afresh else ()
        parent = before[-1] if before else None
        writer = SnapshotWriter(
            self._store,
            self._folder,
            version,
            parent,
            schema,
            contents.spec,
            {} if again else self._records,
        )
        cursors = self.cursors if parent else {}
        if not again and _only_grown(cursors, contents.cursors):
            writer.append(contents.files(cursors))
        else:
            writer.replace(contents.files(None))
        timestamp = max(self.opened_at // 1000, old.last_updated_ms if old else 0)
        snapshots = before
        if writer.changed:
            snapshots += (writer.write(timestamp, append_only=bool(contents.cursors)),)
        snapshots = _unexpired(snapshots, keep)
        if not contents.cursors:
            snapshots = _thinned(snapshots)
        same_properties = old and contents.properties.items() <= old.properties.items()
        if same_properties and (snapshots, cursors) == (before, contents.cursors):
            return None
        schemas = tuple(each for each in {*known, schema} if each.agrees_with(schema.fields))
        state = _OurCommit(version, contents.epoch, contents.table_ids, contents.cursors)
        return TableMetadata(
            table_uuid=contents.uuid,
            location=self._store.url(self._path),
            last_sequence_number=snapshots[-1].sequence_number,
            last_updated_ms=timestamp,
            last_column_id=max(field.id for each in schemas for field in each.fields),
            schemas=tuple(sorted(schemas, key=lambda each: each.schema_id)),
            current_schema_id=schema.schema_id,
            partition_specs=(contents.spec,),
            last_partition_id=max((each.field_id for each in contents.spec.fields), default=999),
            properties=contents.properties | {STATE: msgspec.json.encode(state).decode()},
            current_snapshot_id=snapshots[-1].snapshot_id,
            snapshots=snapshots,
            snapshot_log=tuple(SnapshotLogEntry(s.snapshot_id, s.timestamp_ms) for s in snapshots),
            refs={"main": SnapshotRef(snapshots[-1].snapshot_id)},
        )

    def require_latest(self) -> None:
        """Raise Conflict if another writer has come further."""
        has_earlier, has_later = together(
            self._store,
            partial(self._store.exists, self._file(self.version - 1)),
            partial(self._store.exists, self._file(self.version + 1)),
        )
        # Without the earlier one, ours may have taken a number that was swept long ago.
        if has_later or (not has_earlier and self._listed_version() > self.version):
            raise self._lost()

    def _latest(self, guess: int, *, early: bool) -> tuple[int, bytes | None]:
        """Find the latest version, and read its file. A right guess spares a listing."""
        if guess and early:
            if (data := self._read(guess)) is not None:
                return guess, data
        elif guess:
            has_later = partial(self._store.exists, self._file(guess + 1))
            data, passed = together(self._store, partial(self._read, guess), has_later)
            if data is not None and not passed:
                return guess, data
        found = self._listed_version()
        return found, self._read(found) if found else None

    def _listed_version(self) -> int:
        return max(_versions(self._store.names(self._folder)), default=0)

    def _read(self, version: int) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._store.read(self._file(version))
        return None

    def _file(self, version: int) -> str:
        return f"{self._folder}/v{version}.metadata.json"

    def _lost(self) -> Conflict:
        return Conflict(f"Another writer has committed to {self._store.url(self._path)}.")


def remove_table(store: Store, path: str) -> None:
    # The hint goes first, so that readers find no table and not a part of one.
    store.remove(f"{path}/metadata/{_HINT}")
    store.remove(path)


def _versions(names: list[str]) -> list[int]:
    return [int(found[1]) for found in map(_METADATA_FILE.fullmatch, names) if found]


def _only_grown(before: Cursors, after: Cursors) -> bool:
    """Whether the files that were listed at `before` all still count."""
    if not before or before.keys() != after.keys():
        return False
    return all(seq <= after[id][0] and at == after[id][1] for id, (seq, at) in before.items())


def _unexpired(
    snapshots: tuple[IcebergSnapshot, ...], keep: timedelta
) -> tuple[IcebergSnapshot, ...]:
    """Leave out the snapshots that were replaced longer ago than `keep`."""
    limit = now() // 1000 - keep // timedelta(milliseconds=1)
    replaced = sum(successor.timestamp_ms <= limit for successor in snapshots[1:])
    return snapshots[replaced:][-MOST_SNAPSHOTS:]


def _thinned(snapshots: tuple[IcebergSnapshot, ...]) -> tuple[IcebergSnapshot, ...]:
    """Leave out those whose neighbours are closest in time, so that the rest spread evenly."""
    kept = list(snapshots)
    while len(kept) > MOST_THINNED:
        older = range(1, len(kept) - _NEVER_THINNED)
        del kept[min(older, key=lambda at: kept[at + 1].timestamp_ms - kept[at - 1].timestamp_ms)]
    return tuple(kept)
