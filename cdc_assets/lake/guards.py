"""Files that stop plain Parquet readers, in a folder whose files are not the table's rows."""

from cdc_assets.storage.log import Commit

GUARD = "READ_THE_ICEBERG_TABLE_INSTEAD"
_TEXT = b"""This is not a Parquet file, so that a reader of the whole folder fails.
The folder's files would give it wrong rows. Read the table of the same name in the lake's
iceberg/ folder, or use a catalog, `cdc-assets sql` or `cdc-assets export`.
"""
_SWITCHING = "READ_AGAIN_FILES_ARE_BEING_SWITCHED"
_SWITCHING_TEXT = b"""This is not a data file, so that a reader fails while files here are replaced.
Read again in a moment. If this file stays, a run was killed. Then run: cdc-assets compact
"""


def guard_folder(folder: str) -> str:
    # The file lies as deep as the data files do, so that every glob that finds those finds it too.
    return f"{folder}/{GUARD}"


def place_guard(commit: Commit, folder: str) -> None:
    """Have the file appear with this commit, unless it is there."""
    path, store = f"{guard_folder(folder)}/{GUARD}.parquet", commit.log.store
    if not store.exists(path):
        store.write(commit.stage(path), _TEXT)


def guard_while_switching(commit: Commit, folder: str, format: str) -> None:
    """Stop the folder's readers for as long as this commit's files are coming and going."""
    path = f"{folder}/{_SWITCHING}-{commit.unique()}.{format}"
    commit.log.store.write(commit.stage_transient(path), _SWITCHING_TEXT)
