"""Writing a table's next snapshot, with new manifests only where its files have changed."""

import itertools
import secrets
import zlib
from collections.abc import Sequence

from cdc_assets.catalog.iceberg import manifests
from cdc_assets.catalog.iceberg.manifests import (
    Content,
    EntryRecord,
    EntryStatus,
    FileRecord,
    ManifestRecord,
    live_files,
    live_rows,
    read_records,
)
from cdc_assets.catalog.iceberg.metadata import IcebergSchema, IcebergSnapshot, PartitionSpec
from cdc_assets.storage.futures import at_once
from cdc_assets.storage.stores import Store

# A key of a snapshot's summary, which those of other writers lack.
OUR_VERSION = "cdc-assets.version"
MANIFEST_FILES = 1000
_READ_AHEAD = 4
# What manifests and manifest lists hold, by URL.
Records = dict[str, list[ManifestRecord | EntryRecord]]


class DamagedManifest(Exception):
    """The manifest or manifest list at this URL is missing, or is not whole."""


def file_name(url: str) -> str:
    return url.rpartition("/")[2]


def files_of(store: Store, folder: str, snapshot: IcebergSnapshot) -> list[str]:
    """Name a snapshot's manifest list and manifests."""
    listed = (each["manifest_path"] for each in _records(store, folder, snapshot.manifest_list))
    return [file_name(url) for url in (snapshot.manifest_list, *listed)]


def latest_records(store: Store, folder: str, snapshot: IcebergSnapshot) -> Records:
    """Read a snapshot's manifest list, and the manifests that were written last."""
    listed = _records(store, folder, snapshot.manifest_list)
    latest = sorted(listed, key=lambda each: each["sequence_number"])[-_READ_AHEAD:]
    urls = [each["manifest_path"] for each in latest]
    records = at_once(store, lambda url: _records(store, folder, url), urls)
    return {snapshot.manifest_list: listed, **dict(zip(urls, records, strict=True))}


class SnapshotWriter:
    """One attempt at a snapshot. The names of its files begin with the version that it aims at."""

    def __init__(
        self,
        store: Store,
        folder: str,
        version: int,
        parent: IcebergSnapshot | None,
        schema: IcebergSchema,
        spec: PartitionSpec,
        known: Records,
    ) -> None:
        self._known = known
        self._store, self._folder, self._version = store, folder, version
        self._parent, self._schema, self._spec = parent, schema, spec
        self._id = secrets.randbits(62) + 1
        self._serial = itertools.count()
        self._before: list[ManifestRecord] = self._read(parent.manifest_list) if parent else []
        # Those of the snapshot: the parent's, until files are added or removed.
        self.manifests = self._before
        self._added = self._removed = 0
        self._entries: dict[str, list[EntryRecord]] = {}
        self._unwritten: dict[str, bytes] = {}

    @property
    def changed(self) -> bool:
        if self._parent is None or self._parent.schema_id != self._schema.schema_id:
            return True
        return bool(self._added or self._removed)

    def append(self, files: Sequence[FileRecord]) -> None:
        """Add files. Only the last few manifests are read, however many files the table has."""
        self._change(files, set())

    def replace(self, files: Sequence[FileRecord]) -> None:
        """Make these the table's only files."""
        had = {
            _url(entry) for live in at_once(self._store, self._live, self._before) for entry in live
        }
        added = [file for file in files if file["file_path"] not in had]
        self._change(added, had - {file["file_path"] for file in files})

    def write(self, timestamp_ms: int, *, append_only: bool) -> IcebergSnapshot:
        """Write its files. The rows of a table that is `append_only` never change."""
        data, deletes = ([m for m in self.manifests if m["content"] == each] for each in Content)
        rows = sum(map(live_rows, data))
        operation = "overwrite" if self._removed or deletes else "append"
        if append_only and self._removed and rows == sum(map(live_rows, self._before)):
            # Readers that follow a table pass over such a snapshot.
            operation = "replace"
        summary = {
            "operation": operation,
            "total-records": rows,
            "total-data-files": sum(map(live_files, data)),
            "total-delete-files": sum(map(live_files, deletes)),
            "total-position-deletes": sum(map(live_rows, deletes)),
            "total-equality-deletes": 0,
            OUR_VERSION: self._version,
        }
        path = self._path("list")
        snapshot = IcebergSnapshot(
            self._id,
            self._version,
            timestamp_ms,
            self._store.url(path),
            {key: str(value) for key, value in summary.items()},
            self._schema.schema_id,
            self._parent.snapshot_id if self._parent else None,
        )
        self._unwritten[path] = manifests.encode_manifest_list(self.manifests, snapshot)
        at_once(self._store, lambda file: self._store.write(*file), self._unwritten.items())
        return snapshot

    def _change(self, added: Sequence[FileRecord], removed: set[str]) -> None:
        self._added, self._removed = len(added), len(removed)
        if added or removed:
            self.manifests = [
                manifest
                for content in Content
                for manifest in self._changed(
                    content, [file for file in added if file["content"] == content], removed
                )
            ]

    def _changed(
        self, content: Content, added: list[FileRecord], removed: set[str]
    ) -> list[ManifestRecord]:
        kept: list[ManifestRecord] = []
        rewritten: list[ManifestRecord] = []
        for each in self._before:
            if each["content"] == content and live_files(each):
                touched = removed and not removed.isdisjoint(map(_url, self._live(each)))
                (rewritten if touched else kept).append(each)
        # A manifest joins the new one unless it is much larger, so that a table has few of them.
        count = len(added) + sum(map(live_files, rewritten))
        while kept and live_files(kept[-1]) <= min(4 * count, MANIFEST_FILES - count):
            count += live_files(kept[-1])
            rewritten.insert(0, kept.pop())
        gone = {"status": EntryStatus.DELETED, "snapshot_id": self._id}
        entries = [
            entry | (gone if _url(entry) in removed else {"status": EntryStatus.EXISTING})
            for each in rewritten
            for entry in self._live(each)
        ]
        entries += [manifests.added_entry(file, self._id, self._version) for file in added]
        starts = range(0, len(entries), MANIFEST_FILES)
        return kept + [self._write(entries[at : at + MANIFEST_FILES], content) for at in starts]

    def _write(self, entries: list[EntryRecord], content: Content) -> ManifestRecord:
        path = self._path(f"m{next(self._serial)}")
        data = manifests.encode_manifest(entries, content, self._schema, self._spec)
        self._unwritten[path] = data
        return manifests.manifest_record(
            self._store.url(path), len(data), entries, content, self._spec, self._id, self._version
        )

    def _live(self, manifest: ManifestRecord) -> list[EntryRecord]:
        url = manifest["manifest_path"]
        if url not in self._entries:
            entries = self._read(url)
            self._entries[url] = [each for each in entries if each["status"] != EntryStatus.DELETED]
        return self._entries[url]

    def _read(self, url: str) -> list[ManifestRecord | EntryRecord]:
        return self._known[url] if url in self._known else _records(self._store, self._folder, url)

    def _path(self, part: str) -> str:
        return f"{self._folder}/{self._version}-{self._id:x}-{part}.avro"


def _url(entry: EntryRecord) -> str:
    return str(entry["data_file"]["file_path"])


def _records(store: Store, folder: str, url: str) -> list[ManifestRecord | EntryRecord]:
    path = f"{folder}/{file_name(url)}"
    try:
        return read_records(store.read(path))
    except (FileNotFoundError, ValueError, EOFError, IndexError, zlib.error) as error:
        raise DamagedManifest(store.url(path)) from error
