"""Giving a data file another path, with no read where the store can copy it itself."""

from msgspec.structs import replace

from cdc_assets.errors import DamagedFile
from cdc_assets.lake.lake import Lake
from cdc_assets.model.stream import DataFile
from cdc_assets.storage.log import Commit


def copied(lake: Lake, file: DataFile, path: str, commit: Commit) -> DataFile:
    """Have a copy of the file appear at `path` with the commit."""
    try:
        lake.store.copy(file.path, commit.stage(path))
    except FileNotFoundError:
        raise DamagedFile(lake.store.url(file.path), "is missing") from None
    return replace(file, path=path)
