"""Removing the copies of erased values that lie outside the tables' own files."""

from collections.abc import Collection, Iterator

from cdc_assets.errors import CdcError, Fault, FaultKind
from cdc_assets.lake import Lake, layout
from cdc_assets.model.stream import Table
from cdc_assets.storage.old_versions import remove_old_versions
from cdc_assets.storage.temporary import clear_temporary
from cdc_assets.tables.registry import DERIVED

# How long another command gets to be done with its temporary files.
WAIT_SECONDS = 20


def remove_leftovers(
    lake: Lake, tables: Collection[Table], source_ids: Collection[str] = ()
) -> list[Fault]:
    """Remove temporary files, Spark's scratch and old versions. Returns what is left."""
    left = [
        Fault(
            FaultKind.FAILED,
            f"The temporary folder {folder} may still hold those values.",
            "It is another user's, or goes when the command that is using it ends. Check that it "
            "does, or remove it.",
        )
        for folder in clear_temporary(lake.store.url(), WAIT_SECONDS)
    ]
    for name in lake.store.names(layout.SCRATCH):
        # The token goes first, since by its loss a run under way knows to start again.
        lake.store.remove(f"{layout.SCRATCH}/{name}/token")
        lake.store.remove(f"{layout.SCRATCH}/{name}")
    try:
        remove_old_versions(lake.store, sorted(set(_folders(tables, source_ids))))
    except CdcError as error:
        left.append(Fault.of(error))
    return left


def _folders(tables: Collection[Table], source_ids: Collection[str]) -> Iterator[str]:
    yield layout.SCRATCH
    # Glue's manifests name partitions, and its copies hold rows.
    yield layout.folder_of(layout.manifest_folder("*"))
    # The manifests of joined shards have bounds of keys, and lie under no shard's folders.
    yield "iceberg"
    yield from map(layout.source_log, {*source_ids, *(table.source for table in tables)})
    for table in tables:
        yield layout.table_folder(table)
        yield from (root for kind in DERIVED for root in kind.roots(table))
