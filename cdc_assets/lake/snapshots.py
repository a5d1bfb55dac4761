"""Where a snapshot is handed over to capture.

Capture commits a snapshot request. Whoever reads the table waits until the source shows all that
capture has seen, writes files of ROW_FIELDS and the stored fields under `folder`, and calls
`finish`. Capture publishes the snapshot as a reset once it has passed the snapshot's end, unless
the need has moved on. It then discards the void snapshot's folder.
"""

from cdc_assets.errors import DamagedFile
from cdc_assets.lake import layout
from cdc_assets.lake.lake import Lake
from cdc_assets.model.stream import Snapshot, Table
from cdc_assets.storage import documents


def wanted(table: Table) -> bool:
    return table.snapshot_request is not None and table.described and not table.retired


def folder(table: Table) -> str:
    assert table.snapshot_request
    return layout.snapshot_folder(table, table.snapshot_request.seq)


def finish(lake: Lake, table: Table, snapshot: Snapshot) -> bool:
    """False if another reader finished first. Its snapshot is the one that counts."""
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
