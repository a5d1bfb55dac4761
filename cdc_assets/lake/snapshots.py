"""Where a snapshot is handed over to capture.

Capture commits a snapshot request. Whoever reads the table waits until the source shows all that
capture has seen, writes files of ROW_FIELDS and the stored fields under `folder`, and calls
`finish`. Capture publishes the snapshot as a reset once it has passed the snapshot's end, unless
the request has moved on. It then discards the void snapshot's folder.
"""

import zlib

from cdc_assets.errors import DamagedFile
from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.lake.stream import Stream
from cdc_assets.model.stream import Reset, Snapshot, Table
from cdc_assets.storage import documents

# The faults of reads are noted under this name.
CONSUMER = "snapshot"
# How often the read of a busy table without a key is begun, before that is a fault.
KEYLESS_TRIES = 4


def wanted(table: Table) -> bool:
    waits = table.snapshot_request is not None and not table.changes_only
    return waits and table.described and not table.retired


def is_turn(table: Table, chunk: int, part: tuple[int, int]) -> bool:
    """Tell whether this part reads that chunk. Tables of one chunk are spread over parts too."""
    return (zlib.crc32(table.id.encode()) + chunk) % part[1] == part[0]


def folder(table: Table) -> str:
    assert table.snapshot_request
    return layout.snapshot_folder(table, table.snapshot_request.seq)


def finish(lake: Lake, table: Table, snapshot: Snapshot) -> bool:
    """Hand a snapshot over. False if another reader was first, whose snapshot then counts."""
    assert table.snapshot_request
    path = layout.snapshot_manifest(table, table.snapshot_request.seq)
    return lake.store.put_if_absent(path, documents.encode(snapshot))


def finished(lake: Lake, table: Table) -> Snapshot | None:
    assert table.snapshot_request
    path = layout.snapshot_manifest(table, table.snapshot_request.seq)
    try:
        return documents.load(lake.store, path, Snapshot)
    except FileNotFoundError:
        return None
    except DamagedFile:
        lake.store.remove(path)
        return None


def remove_overtaken(lake: Lake, tables: list[Table]) -> None:
    """Remove what readers wrote for requests that have moved on, which nothing else would name."""
    lake.refresh()
    for was in tables:
        assert was.snapshot_request
        seq, table = was.snapshot_request.seq, lake.source_by_id(was.source).table(was.id)
        if table and table.snapshot_request and table.snapshot_request.seq == seq:
            continue
        own = folder(was)
        names = lake.store.names(own)
        entries = Stream(lake, table).entries(seq) if table else []
        paths = [each.snapshot or "" for each in entries if isinstance(each, Reset)]
        if own not in map(layout.folder_of, paths):
            lake.store.remove(own)
            lake.store.remove_if_empty(layout.folder_of(own))
            lake.store.remove_if_empty(layout.table_folder(was))
        elif published := finished(lake, was):
            needed = {file.path for file in published.files}
            for name in names:
                if name == "notes" or (name.endswith(".parquet") and f"{own}/{name}" not in needed):
                    lake.store.remove(f"{own}/{name}")
