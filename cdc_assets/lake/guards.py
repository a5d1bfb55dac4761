"""A file that stops plain Parquet readers, in a folder whose files are not the table's rows."""

from cdc_assets.storage.log import Commit

GUARD = "READ_THE_ICEBERG_TABLE_INSTEAD"
_TEXT = b"""This is not a Parquet file, so that a reader of the whole folder fails.
The folder's files would give it wrong rows. Read the table of the same name in the lake's
iceberg/ folder, or use a catalog, `cdc-assets sql` or `cdc-assets export`.
"""


def place_guard(commit: Commit, folder: str) -> None:
    """Have the file appear with this commit, unless it is there."""
    # It lies as deep as the data files do, so that every glob that finds those finds it too.
    path, store = f"{folder}/{GUARD}/{GUARD}.parquet", commit.log.store
    if not store.exists(path):
        store.write(commit.stage(path), _TEXT)
